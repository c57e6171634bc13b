"""Finds what this machine offers a run: the library's Python, and a slot for each card or interpreter."""

import json
import logging
import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from farm.config.home import VENDORS_FILE, home
from farm.errors import BadInput
from jobs.faults import JobFault
from jobs.machines.cards import cards_of, find_cards
from jobs.machines.vendors import INTERPRETER, VENDORS, Card, Slot, Vendor, compile_slots, slot_of, stand_ins

log = logging.getLogger(__name__)

NEEDED = ("torch", "triton", "pytest")
OLDEST_PYTHON = (3, 10)
# This script only looks for the packages, because importing torch would take seconds.
SURVEY = f"""
import importlib.util, json, sys
sys.path[:] = [entry for entry in sys.path if entry]
print(json.dumps([sys.version_info[:2], [n for n in {NEEDED} if not importlib.util.find_spec(n)]]))
"""


@dataclass(frozen=True, kw_only=True)
class Python:
    executable: str
    version: tuple[int, ...]
    missing: tuple[str, ...]  # The packages that a job needs and that this Python lacks.


def _known_vendors() -> dict[str, Vendor]:
    """Imports pydantic only if there is a file to read, because a local run's workers start after this."""
    if not (home() / VENDORS_FILE).exists():
        return VENDORS.copy()
    from farm.config.vendor_tables import known_vendors

    return known_vendors()


def _find_python(named: str | None, option: str) -> Python:
    if named:
        if not (executable := shutil.which(os.path.expanduser(named))):
            raise BadInput(f"{option} {named}: there is no such program")
        if not (python := _survey(os.path.abspath(executable))):
            raise BadInput(f"{option} {named}: it is not Python 3.10 or later")
        return python
    on_path = (_survey(os.path.abspath(path)) for path in filter(None, map(shutil.which, ("python", "python3"))))
    python = next((python for python in on_path if python and "torch" not in python.missing), None)
    return python or _survey(sys.executable) or Python(executable=sys.executable, version=(3, 11), missing=NEEDED)


def usable_python(named: str | None, vendors: Mapping[str, Vendor] | None = None, *, option: str = "--python") -> str:
    """`option` is where the user named this Python, for error messages."""
    python = _find_python(named, option)
    executable, missing = python.executable, list(python.missing)
    if python.version < OLDEST_PYTHON:
        raise BadInput(f"{executable} is older than Python {'.'.join(map(str, OLDEST_PYTHON))}")
    if "triton" in missing and any(map(_runs_on_these_cores, (vendors or _known_vendors()).values())):
        missing.remove("triton")
    if missing:
        install = f"`{executable} -m pip install {' '.join(missing)}`"
        if executable == sys.executable:
            install = f"Kernelfarm's `demo` extra (`pip install '.[demo]'` in its checkout), or with {install}"
        raise BadInput(
            f"{executable} has no {' and no '.join(missing)}. "
            f"Name the library's own Python with {option}, or get what is missing with {install}."
        )
    return executable


def _runs_on_these_cores(vendor: Vendor) -> bool:
    """Whether the vendor's device is this machine's CPU, where a library may need torch but not Triton."""
    return vendor.is_cpu and (not vendor.machines or platform.machine() in vendor.machines)


def _survey(executable: str) -> Python | None:
    try:
        done = subprocess.run([executable, "-c", SURVEY], stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
        version, missing = json.loads(done.stdout.splitlines()[-1])
    except (OSError, subprocess.TimeoutExpired, ValueError, IndexError, TypeError):
        return None
    # The given path is kept, because it may be a wrapper script that sets up a vendor's libraries.
    return Python(executable=executable, version=tuple(version), missing=tuple(missing))


def card_slots(cards: list[Card], vendors: Mapping[str, Vendor] | None = None) -> list[Slot]:
    """Each model of card is one device. It is named after its vendor, unless the machine has several of its models."""
    vendors = vendors or _known_vendors()

    def device(card: Card) -> str:
        if len({other.name for other in cards if other.vendor == card.vendor}) == 1:
            return card.vendor
        model = re.sub(r"[^a-z0-9]+", "-", card.name.lower()).strip("-")
        return f"{card.vendor}-{model.removeprefix(f'{card.vendor}-')}"

    return [slot_of(device(card), vendors[card.vendor], card, len(cards)) for card in cards]


def vendors_of(devices: Sequence[str]) -> dict[str, str]:
    """Maps devices to vendors for `plan`, which needs no card and so accepts any vendor's name as a device."""
    names, vendors = _names(devices), _known_vendors()
    others = [name for name in names if name not in vendors]
    slots, missing = find_slots(others, vendors) if others or not names else ([], [])
    if missing and not names:
        raise BadInput(missing[0])
    return {name: name for name in names if name in vendors} | {slot.device: slot.vendor for slot in slots}


def _names(devices: Sequence[str]) -> list[str]:
    return list(dict.fromkeys(name.strip().lower() for device in devices for name in device.split(",")))


def _default_slots(vendors: Mapping[str, Vendor]) -> tuple[list[Slot], list[str]]:
    """The interpreter stands in only on a machine without cards, and not for cards that cannot be listed."""
    cards, problems = find_cards({name: vendor for name, vendor in vendors.items() if not vendor.is_cpu})
    if cards:
        for problem in problems:
            log.warning("Leaving out %s", problem)
        return card_slots(cards, vendors), []
    if problems:
        return [], [f"{problem.rstrip('.')}. `--device {INTERPRETER}` runs without a card." for problem in problems]
    return [stand_ins(vendors)[INTERPRETER]], []


def announce_interpreter(devices: Sequence[str] | None, slots: Sequence[Slot]) -> None:
    """Says so if a run is about to use the interpreter although its `devices` did not ask for it."""
    if not devices and any(not slot.card for slot in slots):
        log.warning("No card was found, so Triton's interpreter is used. It compiles no kernel, and measures no time.")


def find_slots(devices: Sequence[str], vendors: Mapping[str, Vendor] | None = None) -> tuple[list[Slot], list[str]]:
    """Returns the slots for these devices, and a message for each device that this machine lacks.

    The default is every accelerator. A CPU is used only when named, since few Triton builds can compile for one.
    """
    vendors = vendors or _known_vendors()
    without_card = stand_ins(vendors) | compile_slots(vendors)
    if not (names := _names(devices)):
        return _default_slots(vendors)
    cards, absent = [], {}
    for vendor in dict.fromkeys(name.partition("-")[0] for name in names):
        try:
            cards += cards_of(vendors[vendor]) if vendor in vendors else []
        except JobFault as error:
            absent[vendor] = str(error)
    real = card_slots(cards, vendors)
    slots, missing = [], []
    for name in names:
        if slot := without_card.get(name):
            slots.append(replace(slot, cards_here=len(names)) if slot.target else slot)
        elif matching := [slot for slot in real if name in (slot.device, slot.vendor)]:
            slots += matching
        elif name in absent:
            missing.append(f"{name}: {absent[name]}. `--device {INTERPRETER}-{name}` runs its kernels on the CPU.")
        else:
            known = dict.fromkeys([*vendors, *(slot.device for slot in real), *without_card])
            raise BadInput(f"unknown device {name!r}. The devices are {', '.join(known)}.")
    return list(dict.fromkeys(slots)), missing
