"""Hardware families, how to find their cards, and the interpreter that stands in for them."""

import os
import shutil
import subprocess
from dataclasses import dataclass

INTERPRETER = "interpreter"


class JobFault(Exception):
    """The job could not be done. That is the farm's trouble, and never a finding."""


@dataclass(frozen=True, kw_only=True)
class Vendor:
    name: str
    lacks: tuple[str, ...] = ()  # Dtypes, by torch's names.


GENERIC = Vendor(name="generic")
VENDORS = {
    vendor.name: vendor
    for vendor in (
        Vendor(name="nvidia"),
        Vendor(name="iluvatar", lacks=("float64",)),
        Vendor(name="arm"),
        Vendor(name="sunrise", lacks=("float64", "bfloat16", "int64")),
    )
}


@dataclass(frozen=True, kw_only=True)
class Card:
    vendor: str
    index: int
    name: str
    memory_mib: int | None
    uuid: str  # Picks it: CUDA numbers cards differently from nvidia-smi.
    driver: str
    torch_device: str = "cuda"


@dataclass(frozen=True, kw_only=True)
class Seat:
    """What one worker drives: a card, or the interpreter as a vendor's stand-in."""

    device: str
    vendor: str
    card: Card | None = None
    cards_here: int = 1  # How many share this machine's cores and memory.

    @property
    def torch_device(self) -> str | None:
        return self.card.torch_device if self.card else None

    @property
    def lacks(self) -> tuple[str, ...]:
        return VENDORS.get(self.vendor, GENERIC).lacks

    def variables(self) -> dict[str, str]:
        """What the library's process sees."""
        variables = {"KERNELFARM_VENDOR": self.vendor, "PYTHONHASHSEED": "0", "PYTHONUNBUFFERED": "1"}
        if self.card:
            return variables | {"CUDA_VISIBLE_DEVICES": self.card.uuid, "TRITON_INTERPRET": "0"}
        return variables | {"CUDA_VISIBLE_DEVICES": "", "TRITON_INTERPRET": "1", "OMP_NUM_THREADS": "1"}


def stand_ins() -> dict[str, Seat]:
    seats = [Seat(device=INTERPRETER, vendor=GENERIC.name)]
    seats += [Seat(device=f"{INTERPRETER}-{vendor}", vendor=vendor) for vendor in VENDORS]
    return {seat.device: seat for seat in seats}


def is_really(vendor: str, *, card: str, torch: str) -> bool:
    """Other vendors' builds of torch call their cards `cuda` too."""
    return vendor == "nvidia" and "corex" not in torch and "rocm" not in torch and "iluvatar" not in card.lower()


def find_cards() -> tuple[list[Card], list[str]]:
    """This machine's cards, and what went wrong in looking for them. `CUDA_VISIBLE_DEVICES` is obeyed."""
    if not shutil.which("nvidia-smi"):
        return [], []
    query = ["nvidia-smi", "--query-gpu=index,name,memory.total,uuid,driver_version", "--format=csv,noheader,nounits"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, errors="replace", timeout=20)
    except (OSError, subprocess.TimeoutExpired) as error:
        return [], [f"nvidia-smi did not answer: {error}"]
    if answer.returncode:
        return [], [f"nvidia-smi failed: {(answer.stdout + answer.stderr).strip()}"]
    cards, problems = [], []
    for line in filter(str.strip, answer.stdout.splitlines()):
        try:
            index, name, memory, uuid, driver = (cell.strip() for cell in line.split(","))
            memory_mib = int(memory) if memory.isdigit() else None
            cards.append(
                Card(vendor="nvidia", index=int(index), name=name, memory_mib=memory_mib, uuid=uuid, driver=driver)
            )
        except ValueError:
            problems.append(f"nvidia-smi printed a line that describes no card: {line!r}")
    return [card for card in cards if _is_visible(card)], problems


def _is_visible(card: Card) -> bool:
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return True
    entries = filter(None, map(str.strip, visible.split(",")))
    return any(entry == str(card.index) or card.uuid.startswith(entry) for entry in entries)
