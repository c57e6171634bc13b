"""Records for the calls that a library's tests make, which are replayed to check an op beyond those tests."""

from dataclasses import dataclass
from math import prod

REPLAY = "(replay)"  # The pseudo file name of the cases that replay calls.
PLAIN = "repeated"  # The call as it is, which every other variation is compared with.
VARIATIONS = (
    *(PLAIN, "fresh-memory", "changed-input", "transposed", "sliced", "padded", "offset", "expanded"),
    *("autotuning", "huge"),
)
BACKWARD = "backward"
SPOILED = "spoiled"
ALL = "all"
CHECKS = (*VARIATIONS, BACKWARD, SPOILED, ALL)  # What the settings can turn off.


@dataclass(frozen=True, kw_only=True)
class RecordedTensor:
    name: str  # Its variable in the call's arguments.
    shape: tuple[int, ...]
    dtype: str
    source: str  # A Python expression that makes a contiguous tensor with the same or with similar values.
    requires_grad: bool = False


@dataclass(frozen=True, kw_only=True)
class RecordedCall:
    """A call that a passing test made into the library. It is Python source, so any commit can run it."""

    id: str
    op: str
    file: str  # The test's file.
    module: str
    function: str  # A name in that module. For an autograd function, it ends in `.apply`.
    arguments: str
    tensors: tuple[RecordedTensor, ...] = ()
    variations: tuple[str, ...] = ()  # What a job is to check. The coordinator sets it.
    seconds: float | None = None  # After this long, no further variation of the call starts.

    @property
    def elements(self) -> int:
        return max((prod(tensor.shape) for tensor in self.tensors), default=0)

    @property
    def scalars(self) -> int:
        """How many operands have at most one element, so that no layout can show whether their strides are ignored."""
        return sum(prod(tensor.shape) <= 1 for tensor in self.tensors)

    @property
    def has_matrix(self) -> bool:
        """Whether an operand has two dimensions that can be swapped, without which most layouts are the same."""
        return any(sum(size > 1 for size in tensor.shape) > 1 for tensor in self.tensors)


@dataclass(frozen=True, kw_only=True)
class OpChecks:
    """What a run checked of one op on one device, beyond the op's own tests."""

    op: str
    device: str
    is_new: bool = False  # The base has no tests of it.
    agreeing: int = 0  # Replayed variations that gave the expected result.
    mismatching: int = 0
    refused: int = 0  # Variations that the op rejected with a clear error.
    out_of_time: int = 0  # Variations that the time budget left out.
    not_replayed: str | None = None  # Why no call could be replayed, if none could.
    tests_notice: bool | None = None  # Whether a test fails when the op's result is spoiled. None if not checked.
    samples_agreeing: int = 0  # Spot checks against torch's own results.
    samples_mismatching: int = 0
    cases_unfinished: int = 0  # Conformance cases of which the budget left out some or all samples.
    not_compared: str | None = None  # Why no sample was compared with torch, although spot checks are on.
