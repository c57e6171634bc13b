"""What benchmarks measure: times on a card, and counts of work under the interpreter."""

from dataclasses import dataclass
from enum import StrEnum

from results.model.cases import Case
from results.model.settings import Settings


@dataclass(frozen=True, kw_only=True)
class Work:
    """The work that one call of an op gives a device, counted exactly under the interpreter."""

    launches: int
    bytes_moved: int  # Loaded and stored by its kernels.
    torch_ops: tuple[str, ...]  # The torch ops in the order of their dispatch, leaving out views.


@dataclass(frozen=True, kw_only=True)
class Samples:
    """Microseconds per call, measured in one process. Each sample is the median of one round of calls."""

    process: str  # Samples of one process share its bias, so they are not independent.
    device_us: tuple[float, ...]
    host_us: tuple[float, ...]  # Empty where the host is the device.
    reference_us: tuple[float, ...] = ()  # The reference's device time, from the same rounds.
    reference_host_us: tuple[float, ...] = ()
    peak_bytes: int | None = None  # The most memory that one call holds at once, apart from its inputs.
    reference_peak_bytes: int | None = None


@dataclass(frozen=True, kw_only=True)
class Launch:
    """The properties of one kernel launch that can explain a change in time.

    None if the backend does not report one.
    """

    kernel: str
    code: str | None = None  # A digest of the compiled code, without debug information.
    grid: tuple[int, ...] = ()
    warps: int | None = None
    stages: int | None = None
    registers: int | None = None
    spills: int | None = None
    shared_bytes: int | None = None
    code_bytes: int | None = None  # The size of its machine code.
    constants: tuple[tuple[str, str], ...] = ()  # Its `tl.constexpr` arguments.
    tuned: bool = False  # An autotuner chose among several configurations.


@dataclass(frozen=True, kw_only=True)
class Footprint:
    """The code that one call runs on the card and on the host.

    Equal digests mean that the code is the same. A digest of None means that the code could not be read.
    """

    device: str | None = None  # A digest of the torch ops, and of each launch's code, grid, options and arguments.
    python: str | None = None  # A digest of the Python code that ran.
    launches: int = 0
    kernels: tuple[Launch, ...] = ()  # The first launch of each of the first few kernels.
    torch_ops: tuple[tuple[str, int], ...] = ()  # How often each torch op was dispatched, leaving out views.
    python_calls: int = 0
    python_lines: int = 0  # The number of the library's lines that ran.


class Omission(StrEnum):
    """Why a part of a benchmark script was left out."""

    SIZES = "sizes"
    SECONDS = "seconds"
    PROVIDER = "provider"  # The `skip` setting names it.
    PACKAGE = "package"  # It needs a package that is not installed.
    ERROR = "error"  # It raised an exception, and the script went on.
    REPORT = "report"  # The script's own report failed on incomplete results.


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """One call of `farm_bench` or `do_bench`: counts under the interpreter, times on a card."""

    case: Case  # The test that made the call.
    name: str  # Tells the calls of one test apart.
    dtype: str | None = None  # The dtype of its inputs, if the call reveals it.
    shape: str | None = None
    work: Work | None = None
    samples: Samples | None = None
    bytes: int | None = None  # The benchmark itself declares this and `flops`.
    flops: int | None = None
    footprint: Footprint | None = None  # Only on a card.
    skips_library: bool = False  # The call neither runs any of the library's code nor launches a kernel.
    input_makers: tuple[str, ...] = ()  # The torch ops with which the call makes its own inputs.
    reference: str | None = None  # In a script, the name of the call that was taken for its reference.
    left_out: tuple[tuple[Omission, str], ...] = ()  # On a script's first case: each part that was not measured.

    @property
    def id(self) -> str:
        return f"{self.case.id}::{self.name}"


@dataclass(frozen=True, kw_only=True)
class Pair:
    """One benchmark case, timed in a fresh process of the base and in one of the head, one right after the other."""

    benchmark: str  # The id of the head's measurement.
    base: Samples | None = None
    head: Samples | None = None
    void: str | None = None  # The reason why this pair is discarded, if it is. It then has no samples.
    footprints: tuple[Footprint, Footprint] | None = None  # Base and head. Only a job's first valid pair has them.
    seconds: float = 0  # Its share of the card's time.


@dataclass(frozen=True, kw_only=True)
class TimingRule:
    """The settings by which a job's times are judged.

    They are stored with the times, so that a comparison has all it needs to decide on further timing jobs.
    """

    least_change: float = Settings.least_change
    budget: float = Settings.timing_budget
    same_code: bool = Settings.same_code
