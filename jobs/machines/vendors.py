"""The built-in vendors, and the records for a vendor, a card and a worker's slot."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from jobs.machines.targets import GFX942, SM80, SM90, Target
from jobs.probe.protocol import TargetSpec
from results.model.compiling import COMPILE_ONLY

INTERPRETER = "interpreter"
VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?::-([^}]*))?\})")  # $NAME, ${NAME} or ${NAME:-default}


@dataclass(frozen=True, kw_only=True)
class Query:
    """A command that lists cards, and how to parse its output."""

    command: tuple[str, ...]
    # Matches once for each card. Its named groups may be index, name, memory (MiB) or memory_kib, uuid and driver.
    pattern: str
    header: str = ""  # Matches once in the output. Its named groups apply to every card.


@dataclass(frozen=True, kw_only=True)
class Vendor:
    """A hardware family: how its cards are found, and what a job needs in order to use one."""

    name: str
    torch_device: str = "cuda"
    imports: tuple[str, ...] = ()  # Modules that add the device to torch.
    queries: tuple[Query, ...] = ()  # The first lists the cards. The others add details, and may fail.
    visible: tuple[str, ...] = ()  # Variables that select a card, like CUDA_VISIBLE_DEVICES.
    # Variables that select among the cards that `visible` leaves, numbered from 0 again. The first that is set counts.
    renumbered: tuple[str, ...] = ()
    env: tuple[tuple[str, str], ...] = ()  # Variables for its tools and its jobs, set in this order.
    lacks: tuple[str, ...] = ()  # The dtypes that it does not support, by torch's names.
    # Several vendors' builds of torch call their cards `cuda`. To tell them apart, these regular expressions are
    # matched with torch's version and the card's name.
    must_match: str = ""
    must_not_match: str = ""
    machines: tuple[str, ...] = ()  # A CPU vendor's architectures, as `uname -m` names them; empty for any.
    cores: int | None = None  # For a CPU vendor, how many cores make one card; by default all.
    targets: tuple[Target, ...] = ()  # The cards that a compile-only device can stand in for.

    @property
    def is_cpu(self) -> bool:
        return self.torch_device == "cpu"

    def rules_out(self, description: str) -> bool:
        """Whether a card's name or torch's version shows that the card is another vendor's."""
        return bool(self.must_not_match and re.search(self.must_not_match, description, re.IGNORECASE))

    def recognises(self, description: str) -> bool:
        return bool(re.search(self.must_match, description, re.IGNORECASE)) and not self.rules_out(description)

    def variables(self) -> dict[str, str]:
        own: dict[str, str] = {}

        def value_of(match: re.Match[str]) -> str:
            return {**os.environ, **own}.get(match[1] or match[2]) or match[3] or ""

        for name, template in self.env:
            value = VARIABLE.sub(value_of, template)
            # An empty entry in a search path would mean the working directory, which is the library's.
            own[name] = ":".join(filter(None, value.split(":"))) if name.endswith("PATH") else value
        return own


def _csv(program: str, fields: str, pattern: str) -> Query:
    return Query(command=(program, f"--query-gpu={fields}", "--format=csv,noheader,nounits"), pattern=pattern)


NVIDIA = Vendor(
    name="nvidia",
    queries=(
        _csv(
            "nvidia-smi",
            "index,name,memory.total,uuid,driver_version",
            r"^ *(?P<index>\d+),(?P<name>.+),(?P<memory>.+),(?P<uuid>.+),(?P<driver>.+)$",
        ),
    ),
    visible=("CUDA_VISIBLE_DEVICES",),
    must_not_match=r"corex|iluvatar|\b(BI|MR)-V\d|rocm|\bAMD\b|metax",
    targets=(SM80, SM90),
)
AMD = Vendor(
    name="amd",
    # rocminfo lists cards in the order in which ROCR_VISIBLE_DEVICES numbers them. amd-smi and rocm-smi need not.
    queries=(
        Query(
            command=("rocminfo",),
            pattern=(
                r"^ +Name: +gfx.*\n"  # The CPUs are listed too, under other names.
                r"(?: +Uuid: +(?P<uuid>GPU-[0-9a-f]{16})?.*\n)?"  # A card without a UUID has "GPU-XX".
                r" +Marketing Name:(?P<name>.*)\n"
                r"(?:.*\n)*? +Size: +(?P<memory_kib>\d+)"  # The first memory pool is the card's own memory.
            ),
            header=r"ROCk module version (?P<driver>\S+)",
        ),
    ),
    visible=("ROCR_VISIBLE_DEVICES",),
    renumbered=("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
    env=(("PATH", "$PATH:${ROCM_PATH:-/opt/rocm}/bin"),),
    must_match=r"rocm|\bAMD\b|radeon|instinct",  # A torch built from source has no "rocm" in its version.
    must_not_match="nvidia",
    targets=(GFX942,),
)
ILUVATAR = Vendor(
    name="iluvatar",
    # Like FlagGems, we ask for one field at a time, so that a field that some release lacks hides no card.
    queries=(
        Query(command=("ixsmi", "--query-gpu=name", "--format=csv,noheader"), pattern=r"^(?P<name>.*\S.*)$"),
        _csv("ixsmi", "memory.total", r"^(?P<memory>.*\S.*)$"),
        _csv("ixsmi", "driver_version", r"^ *(?P<driver>\d\S*) *$"),
    ),
    visible=("ILUVATAR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"),
    env=(
        ("COREX_ROOT", "${COREX_ROOT:-/usr/local/corex}"),
        ("PATH", "$COREX_ROOT/bin:$PATH"),
        ("LD_LIBRARY_PATH", "$COREX_ROOT/lib:$LD_LIBRARY_PATH"),
        ("CPATH", "$CPATH:/usr/local/cuda-10.2/include"),  # FlagGems gives CoreX's compiler these headers.
    ),
    lacks=("float64",),
    must_match="corex|iluvatar",
    must_not_match="nvidia",
)
ARM = Vendor(name="arm", torch_device="cpu", machines=("aarch64", "arm64"))
SUNRISE = Vendor(
    name="sunrise",
    torch_device="ptpu",
    imports=("torch_ptpu",),
    queries=(Query(command=("pt_smi",), pattern=r"\d *[KMG]?i?B */ *(?P<memory>\d+) *MiB"),),
    visible=("TANG_VISIBLE_DEVICES",),
    env=(("LD_LIBRARY_PATH", "/usr/local/tangrt/targets/linux-x86_64/lib:$LD_LIBRARY_PATH"),),
    lacks=("float64", "bfloat16", "int64"),
)
GENERIC = Vendor(name="generic")
VENDORS = {vendor.name: vendor for vendor in (NVIDIA, AMD, ILUVATAR, ARM, SUNRISE)}


@dataclass(frozen=True, kw_only=True)
class Card:
    vendor: str
    index: int
    name: str
    memory_mib: int | None
    uuid: str  # Identifies the card on this machine.
    driver: str
    torch_device: str = "cuda"
    # Select the card by its index, since its tool reports no UUID. A UUID is safer, because CUDA and nvidia-smi number
    # cards differently.
    by_index: bool = False
    cores: tuple[int, ...] = ()  # The cores that make up a CPU vendor's card.
    parent: str = ""  # For a MIG instance, the UUID of the GPU that it is part of. It also has that GPU's index.


@dataclass(frozen=True, kw_only=True)
class Slot:
    """What one worker runs its jobs on: a card, Triton's interpreter as a stand-in for a vendor, or a compiler."""

    device: str
    vendor: str
    card: Card | None = None
    cards_here: int = 1  # How many cards share this machine's cores and memory.
    configured: Vendor | None = None  # The vendor's definition, unless it is the built-in one.
    target: Target | None = None  # Set for a compile-only device, which has no card.

    @property
    def definition(self) -> Vendor:
        return self.configured or VENDORS.get(self.vendor, GENERIC)

    @property
    def torch_device(self) -> str | None:
        return self.card.torch_device if self.card else None

    @property
    def target_spec(self) -> TargetSpec | None:
        if not (target := self.target):
            return None
        fields: dict[str, Any] = vars(target) | {"properties": dict(target.properties)}
        return TargetSpec(**fields, torch_device=self.definition.torch_device)

    @property
    def lacks(self) -> tuple[str, ...]:
        return self.definition.lacks

    def variables(self) -> dict[str, str]:
        """Returns the environment variables that point the library's process at this slot."""
        variables = {"KERNELFARM_VENDOR": self.vendor, "PYTHONHASHSEED": "0", "PYTHONUNBUFFERED": "1"}
        variables["CUDA_VISIBLE_DEVICES"] = ""  # Any other card in the machine belongs to another slot.
        if self.target:
            return self.definition.variables() | variables | {"TRITON_INTERPRET": "0", "OMP_NUM_THREADS": "1"}
        if not (card := self.card):
            return variables | {"TRITON_INTERPRET": "1", "OMP_NUM_THREADS": "1"}
        variables |= dict.fromkeys(self.definition.renumbered, "0")
        variables |= dict.fromkeys(self.definition.visible, str(card.index) if card.by_index else card.uuid)
        threads = {"OMP_NUM_THREADS": str(len(card.cores))} if card.cores else {}
        return threads | self.definition.variables() | variables | {"TRITON_INTERPRET": "0"}


def slot_of(device: str, vendor: Vendor, card: Card | None = None, cards_here: int = 1) -> Slot:
    configured = None if vendor in (GENERIC, *VENDORS.values()) else vendor
    return Slot(device=device, vendor=vendor.name, card=card, cards_here=cards_here, configured=configured)


def stand_ins(vendors: Mapping[str, Vendor] = VENDORS) -> dict[str, Slot]:
    """Returns the interpreter's slots by device name: the generic one, and one for each vendor."""
    devices = {INTERPRETER: GENERIC} | {f"{INTERPRETER}-{name}": vendor for name, vendor in vendors.items()}
    return {device: slot_of(device, vendor) for device, vendor in devices.items()}


def compile_slots(vendors: Mapping[str, Vendor] = VENDORS) -> dict[str, Slot]:
    """Returns the slot of each compile-only device, by its name."""
    targets = {COMPILE_ONLY + target.name: (vendor, target) for vendor in vendors.values() for target in vendor.targets}
    return {device: replace(slot_of(device, vendor), target=target) for device, (vendor, target) in targets.items()}
