"""Records for test cases, and for the result of each try of a case."""

from dataclasses import dataclass
from enum import StrEnum

from results.model.compiling import CompiledKernel
from results.model.replays import REPLAY

CONFORMANCE = "(conformance)"  # The pseudo file name of the cases that compare ops with torch's own results.
BUILD = "(build)"  # The pseudo file name of a failed build, which is reported like a failed import.
ALL_SAMPLES = "all"  # In place of a sample's id, it stands for all samples of a conformance case.


class Outcome(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    CRASHED = "crashed"
    TIMED_OUT = "timed-out"
    SKIPPED = "skipped"
    UNSUPPORTED = "unsupported"
    # A compile-only device has these two in place of a pass.
    COMPILED = "compiled"
    NOT_REACHED = "not-reached"  # It stopped early, for a reason that says nothing about a real card.

    @property
    def is_bad(self) -> bool:
        return self is Outcome.FAILED or self.ends_process

    @property
    def ends_process(self) -> bool:
        return self in (Outcome.CRASHED, Outcome.TIMED_OUT)


class Cause(StrEnum):
    """Why a case failed, as far as the verdict depends on it."""

    VALUES = "values"  # A check of the result failed.
    INTERFACE = "interface"  # The test expects a name, a signature or an exception that the library does not have.
    ERROR = "error"  # The library raised an exception, or returned something that the test could not use.
    COMPILE = "compile"  # On a compile-only device: an error that a real card would give too.
    KILLED = "killed"  # The process got SIGKILL, which always comes from outside it.


@dataclass(frozen=True, kw_only=True)
class Case:
    """One test with its parameters. A case with an empty `test` represents the import of `file`."""

    id: str  # File, test and parameters in one readable line.
    file: str
    test: str = ""  # The test's name, with its class if it has one: `TestAdd::test_empty`.
    params: tuple[tuple[str, str], ...] = ()  # Names and canonical values, sorted by name.
    ops: tuple[str, ...] = ()
    drawn: bool = False  # Its file draws random numbers at import, so any edit there can change its parameters.
    parent: str = ""  # For a subtest, the id of the case that ran it.

    def __hash__(self) -> int:
        return hash(self.id)

    @property
    def is_import(self) -> bool:
        return not self.test

    @property
    def is_conformance(self) -> bool:
        return self.file == CONFORMANCE and not self.is_import

    @property
    def is_generated(self) -> bool:
        """Whether Kernelfarm made it up. Such a case runs a script."""
        return self.file in (CONFORMANCE, REPLAY) and not self.is_import

    @property
    def is_library_test(self) -> bool:
        """Whether it is one of the library's own tests, as opposed to an import or a conformance case."""
        return not (self.is_import or self.is_conformance)


@dataclass(frozen=True, kw_only=True)
class Closeness:
    """The worst result among those of a case's comparisons that use the same tolerance."""

    rtol: float
    atol: float
    calls: int
    elements: int
    error: float  # The absolute error.
    share: float  # The error as a share of the tolerance. Above 1, the comparison fails.
    step: float  # The share of the tolerance that one unit in the last place of the largest value would take.
    # A helper's tolerance, if we do not know how it is applied. Then `rtol` and `atol` are 0, and `share` is the
    # relative RMS error.
    limit: float = 0


@dataclass(frozen=True, kw_only=True)
class Try:
    """The result of running one case once."""

    case: Case
    outcome: Outcome
    message: str = ""  # The error, or the reason for a skip.
    detail: str = ""  # The traceback or the stack. For a conformance case, a script that reproduces it.
    cold: bool = False  # It ran with empty compile and tuning caches.
    launched: bool | None = None  # Whether it launched one of the library's kernels. None if that is unknown.
    closeness: tuple[Closeness, ...] = ()  # Only if it passed.
    largest: int = 0  # If it passed, the number of elements in the largest tensor that a kernel was given.
    cause: Cause | None = None  # Only if it failed, and the cause is known.
    seeded_as: str | None = None  # The case whose random seed it used, if not its own. See `Task.seeds`.
    kernels: tuple[CompiledKernel, ...] = ()  # Only on a compile-only device.
    failing_samples: tuple[str, ...] = ()  # For a conformance case, the ids of the samples that mismatched.


@dataclass(frozen=True, kw_only=True)
class Operand:
    """A kind of tensor that an op's cases gave to its kernels."""

    op: str
    dtype: str
    elements: int
    contiguous: bool
