"""The records that the messages in `protocol.py` contain. Import them from there."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class TargetSpec:
    """The card that a compile-only device stands in for. It has the fields of `Target`."""

    name: str
    backend: str
    arch: int | str
    warp_size: int
    shared_memory: int
    properties: Mapping[str, int | str]
    torch_device: str


@dataclass(frozen=True)
class DeviceSpec:
    """The device that the cases run on."""

    vendor: str
    torch_device: str | None  # None under Triton's interpreter.
    lacks: Sequence[str] = ()  # The dtypes that the vendor does not support.
    threads: int | None = None  # For torch on the CPU; None keeps torch's default.
    target: TargetSpec | None = None  # Set on a compile-only device, where `torch_device` is None.


@dataclass(frozen=True)
class LibrarySpec:
    """Where the library's files are."""

    checkout: str
    root: str  # The library's folder in the checkout. All other paths are relative to it.
    source: Sequence[str]
    suites: Sequence[str] = ()  # Both tests and benchmarks.
    comparators: Sequence[str] = ()  # The dotted names of its own comparison helpers.


@dataclass(frozen=True)
class PairedCases:
    """The benchmark cases of one test that a paired job times."""

    names: Sequence[str]
    has_reference: bool  # Each case is preceded by a call of its reference, which need not be timed again.


@dataclass(frozen=True, kw_only=True)
class ScriptOptions:
    """The `benchmarks` setting, and the fields of the library's `[scripts]` settings."""

    benchmarks: Sequence[str]
    commands: Sequence[tuple[str, Sequence[str]]]
    reference: Sequence[str]
    skip: Sequence[str]
    sizes: int
    seconds: float


@dataclass(frozen=True)
class ProbeTensor:
    """An operand of a recorded call. It has the fields of `RecordedTensor`."""

    name: str
    shape: Sequence[int]
    dtype: str
    source: str
    requires_grad: bool = False


@dataclass(frozen=True)
class ProbeCall:
    """A call that a test made into the library. It has the fields of `RecordedCall`."""

    id: str
    op: str
    file: str
    module: str
    function: str
    arguments: str
    tensors: Sequence[ProbeTensor]
    variations: Sequence[str] = ()
    seconds: float | None = None


@dataclass(frozen=True)
class ProbeCase:
    """A test case, or the import of a file if `test` is empty. It becomes a `Case`."""

    id: str
    file: str
    test: str = ""
    params: Sequence[tuple[str, str]] = ()
    ops: Sequence[str] = ()
    drawn: bool = False
    parent: str = ""
