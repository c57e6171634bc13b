"""What this machine offers a run: the library's Python, and a seat for each worker."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass

from farm.errors import BadInput
from jobs.vendors import INTERPRETER, VENDORS, Card, Seat, find_cards, stand_ins

NEEDED = ("torch", "triton", "pytest")
OLDEST_PYTHON = (3, 10)
# Looks without importing: torch would take seconds.
SURVEY = f"""
import importlib.util, json, sys
sys.path[:] = [entry for entry in sys.path if entry]
print(json.dumps([sys.executable, sys.version_info[:2], [n for n in {NEEDED} if not importlib.util.find_spec(n)]]))
"""


@dataclass(frozen=True, kw_only=True)
class Python:
    executable: str
    version: tuple[int, ...]
    missing: tuple[str, ...]  # Of the packages that a job needs.

    @property
    def problem(self) -> str | None:
        if self.version < OLDEST_PYTHON:
            return f"{self.executable} is older than Python {'.'.join(map(str, OLDEST_PYTHON))}"
        if not self.missing:
            return None
        install = f"`{self.executable} -m pip install {' '.join(self.missing)}`"
        if self.executable == sys.executable:
            install = f"Kernelfarm's `demo` extra (`pip install '.[demo]'` in its checkout), or with {install}"
        return (
            f"{self.executable} has no {' and no '.join(self.missing)}. "
            f"Name the library's own Python with --python, or get what is missing with {install}."
        )


def find_python(named: str | None) -> Python:
    if named:
        if not (executable := shutil.which(os.path.expanduser(named))):
            raise BadInput(f"--python {named}: there is no such program")
        if not (python := _survey(os.path.abspath(executable))):
            raise BadInput(f"--python {named}: it does not answer like a Python of version 3.10 or later")
        return python
    on_path = (_survey(os.path.abspath(path)) for path in filter(None, map(shutil.which, ("python", "python3"))))
    python = next((python for python in on_path if python and "torch" not in python.missing), None)
    return python or _survey(sys.executable) or Python(executable=sys.executable, version=(3, 11), missing=NEEDED)


def usable_python(named: str | None) -> str:
    python = find_python(named)
    if python.problem:
        raise BadInput(python.problem)
    return python.executable


def _survey(executable: str) -> Python | None:
    try:
        done = subprocess.run([executable, "-c", SURVEY], stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
        _, version, missing = json.loads(done.stdout.splitlines()[-1])
    except (OSError, subprocess.TimeoutExpired, ValueError, IndexError, TypeError):
        return None
    # Keeps the name it was given: that may be a wrapper which sets up a vendor's libraries.
    return Python(executable=executable, version=tuple(version), missing=tuple(missing))


def card_seats(cards: list[Card]) -> list[Seat]:
    """A device is one model. It goes by its vendor's name unless this machine has several."""

    def device(card: Card) -> str:
        if len({other.name for other in cards if other.vendor == card.vendor}) == 1:
            return card.vendor
        return f"{card.vendor}-{re.sub(r'[^a-z0-9]+', '-', card.name.lower()).removeprefix(f'{card.vendor}-')}"

    return [Seat(device=device(card), vendor=card.vendor, card=card, cards_here=len(cards)) for card in cards]


def vendors_of(devices: list[str]) -> dict[str, str]:
    """For planning, which needs no card: a vendor's name is a device."""
    names = _names(devices)
    others = [name for name in names if name not in VENDORS]
    seats = find_seats(others)[0] if others or not names else []
    return {name: name for name in names if name in VENDORS} | {seat.device: seat.vendor for seat in seats}


def _names(devices: list[str]) -> list[str]:
    return list(dict.fromkeys(name.strip().lower() for device in devices for name in device.split(",")))


def find_seats(devices: list[str]) -> tuple[list[Seat], list[str]]:
    """The seats for these devices (by default, for all cards found), and the devices that are missing."""
    interpreters = stand_ins()
    names = _names(devices)
    cards, trouble = find_cards() if not names or set(names) - interpreters.keys() else ([], [])
    real = card_seats(cards)
    if not names:
        return real or [interpreters[INTERPRETER]], []
    seats, missing = [], []
    for name in names:
        if name in interpreters:
            seats.append(interpreters[name])
        elif matching := [seat for seat in real if name in (seat.device, seat.vendor)]:
            seats += matching
        elif name in VENDORS:
            why = "; ".join(trouble) or "no such card found" if name == "nvidia" else "only NVIDIA cards can be driven"
            missing.append(f"{name}: {why}. `--device {INTERPRETER}-{name}` runs its kernels on the CPU.")
        else:
            known = dict.fromkeys([*VENDORS, *(seat.device for seat in real), *interpreters])
            raise BadInput(f"unknown device {name!r}. The devices are {', '.join(known)}.")
    return list(dict.fromkeys(seats)), missing
