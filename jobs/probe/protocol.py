"""The messages between a worker and the probe: commands and requests go to the probe, and events come back.

Both sides import this module, so it uses only the standard library and must run on Python 3.10. Records travel as
JSON, which turns tuples into lists. The probe cannot import `results.model`, so an event that carries a result has the
fields of the record there, and the worker validates it when it converts it to that record.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, is_dataclass
from typing import Any

from .message_parts import DeviceSpec as DeviceSpec
from .message_parts import LibrarySpec as LibrarySpec
from .message_parts import PairedCases as PairedCases
from .message_parts import ProbeCall as ProbeCall
from .message_parts import ProbeCase as ProbeCase
from .message_parts import ProbeTensor as ProbeTensor
from .message_parts import ScriptOptions as ScriptOptions
from .message_parts import TargetSpec as TargetSpec

# The worker's commands, one byte each. FORK goes to a fork server, and a `ForkCommand` follows, preceded by its length.
# It carries open files: the log, the pipe for events, the socket for the other two commands, and a fourth if there is
# one. That is the card's lock or, for a template, the socket on which it is to serve.
FORK = b"f"
DUMP_STACK = b"s"  # Make the process print its stack to the log.
KILL = b"e"  # Kill the process and everything that it started.
# A template imports the library with this path as `{cache}`. Each fork of it opens its own folder as that descriptor.
CACHE_DESCRIPTOR = 199
SHARED_CACHE_PATH = f"/proc/self/fd/{CACHE_DESCRIPTOR}"
# Error messages that mean a lack of memory. Linux kills a test's subprocess with signal 9 for that reason.
NO_MEMORY = re.compile(r"out of memory|MemoryError|ALLOC_FAILED|can't allocate memory|by signal 9 ", re.IGNORECASE)
LENGTH_BYTES = 8
ALL_SAMPLES = "all"  # In place of a sample's id, it stands for all samples of a conformance case.
TYPE_KEY = "\0type"  # The NUL keeps it apart from keys that users choose, such as names of ops and variables.


@dataclass(frozen=True)
class ObserveRequest:
    """Check that the device works, and report the environment."""

    torch_device: str | None
    variables: Mapping[str, str]
    launch: bool  # Also check a Triton kernel, not only a torch op.
    target: TargetSpec | None = None


@dataclass(frozen=True, kw_only=True)
class SuiteRequest:
    """What every request to run test cases has in common."""

    device: DeviceSpec
    library: LibrarySpec
    paths: Sequence[str] = ()
    ignore: Sequence[str] = ()
    cases: Sequence[str] | None = None  # Ids of cases or files; None for all.
    in_context: bool = False  # Also run the cases that precede these, without recording them.
    done: Sequence[str] = ()  # Cases that an earlier process finished before it died.
    lane: int = 0  # The cases are divided among `lanes` processes, and this one runs share number `lane`.
    lanes: int = 1
    shares_per_lane: int = 1  # A lane's cases are cut into so many shares: `lane`, `lane + lanes`, and so on.
    shares_folder: str | None = None  # If set, the process goes on with the shares that the worker names there.
    shard: int = 0  # Before that, they are divided in the same way among `shards` jobs.
    shards: int = 1
    variables: Mapping[str, str] = field(default_factory=dict)
    cache_folder: str = ""  # This process's own folder for tuning results, which `{cache}` stands for.


@dataclass(frozen=True, kw_only=True)
class ConformanceRequest(SuiteRequest):
    """Check ops against torch itself. `module` and `context` are those of the library's `[conformance]` settings."""

    module: str | None
    context: str | None
    ops: Mapping[str, Sequence[str]]  # The ops to check, each with the torch ops that it implements, if those differ.
    all_ops: Sequence[str]

    samples_folder: str | None = None  # Where the ops' samples are kept, which spares importing torch's database.
    only_store: bool = False  # Only put the samples there, and report which ops have any.

    # For spot checks, which run single samples.
    ledger_folder: str = ""  # Where the processes of one job note how much of a budget they have spent.
    seconds: Mapping[str, float] = field(default_factory=dict)  # Each op's budget.
    samples: Mapping[str, Sequence[str]] = field(default_factory=dict)  # If any are named, by case, only they run.


@dataclass(frozen=True, kw_only=True)
class BuildRequest(SuiteRequest):
    """Run the library's build command in its root. Only the exit status comes back."""

    command: str


@dataclass(frozen=True, kw_only=True)
class PytestRequest(SuiteRequest):
    """Run the library's own pytest suite."""

    # The library's conventions, from its settings.
    arguments: Sequence[str] = ()
    ops_by_marker: bool = True  # Otherwise a test's file names its op.
    ignore_markers: Sequence[str] = ()
    op_names: Sequence[tuple[str, Sequence[str]]] = ()
    ignore_ops: Sequence[str] = ()
    reference_first: bool = False  # Calls of `do_bench` come in pairs: first for torch, then for the op.
    scripts: ScriptOptions | None = None  # Only for benchmarks.

    # Which cases to run.
    ops: Sequence[str] | None = None  # None for all.
    with_ops: Sequence[str] = ()  # If not empty, a case must also belong to one of these.
    without_ops: Sequence[str] = ()
    omitted: Sequence[str] = ()  # Ids of cases to leave out.
    unneeded: Sequence[str] = ()  # Test files that cannot hold a case of `ops`, and so are not imported.
    import_only: bool = False  # No test file is needed, so only check that the library imports.
    seeds: Sequence[tuple[str, str]] = ()  # Cases, each with the case whose random seed it takes.

    # What to record besides each case's outcome.
    record_margins: bool = False
    record_lines: bool = False
    record_operands: bool = False  # Takes effect only with `record_lines`.
    record_benchmarks: bool = False
    record_calls: bool = False  # Takes effect only with `record_margins`.

    # Checks beyond the tests: see `replay/`.
    calls: Sequence[ProbeCall] = ()  # If there are any, they are replayed and no test runs.
    is_baseline: bool = False  # This is the base, whose results serve only for comparison with the head's.
    huge_elements: int | None = None
    conformance: ConformanceRequest | None = None  # If set, its spot checks run and no test does.
    spoils: Sequence[tuple[str, str]] = ()  # Functions whose results are spoiled, each after its op.

    # How benchmark processes cooperate: see `compile_helpers.py` and `turn_barrier.py`.
    claims_folder: str | None = None  # Set in a compile helper: where helpers claim cases.
    helpers_done_file: str | None = None  # Set if helpers are available. The worker creates it when they are done.
    paired: Mapping[str, PairedCases] | None = None  # Set in a paired job: the cases to time, by the id of their test.
    turn_file: str | None = None  # The worker creates it when this process may use the card.

    # A template stops after collection, and forks the processes that run the cases: see `template.py`.
    is_template: bool = False
    device_answers: Mapping[str, Any] = field(default_factory=dict)  # From `EnvironmentObserved`.


@dataclass(frozen=True)
class ForkCommand:
    """Tells the zygote or a template to fork a child that serves `request`."""

    request: ObserveRequest | SuiteRequest
    vendor_imports: Sequence[str]  # Modules that add the vendor's device to torch. The child imports them.
    preload: Sequence[str]  # Slow modules that earlier children needed. The server imports them before it forks.
    max_output_bytes: int


@dataclass(frozen=True)
class ProbeEvent:
    """Something that a process of the probe reports to the worker."""


@dataclass(frozen=True)
class ServerReady(ProbeEvent):
    """The zygote has imported torch, or a template has collected its tests. It now takes commands."""

    wrote_files: bool = False  # The import added files to the checkout, which the next job's checkout removes.


@dataclass(frozen=True)
class TemplateRefused(ProbeEvent):
    """Importing the library left the process in a state that is not safe to fork."""

    reason: str  # It completes the sentence "Importing the library ...".


@dataclass(frozen=True)
class ChildStarted(ProbeEvent):
    """The first event of every request."""

    pid: int


@dataclass(frozen=True)
class ChildExited(ProbeEvent):
    """The last event of every request."""

    status: int  # The exit status, or minus the number of the signal.


@dataclass(frozen=True)
class ProbeFault(ProbeEvent):
    """The job cannot give valid results. The worker raises it as a `JobFault`."""

    message: str


@dataclass(frozen=True)
class EnvironmentObserved(ProbeEvent):
    """The answer to an `ObserveRequest`. It becomes an `Environment`."""

    card: str | None
    python: str
    torch: str
    triton: str | None
    installed: Sequence[str]  # The names of the packages' metadata folders, in the order of the import path.
    variables: Mapping[str, str]  # All environment variables. The worker keeps those that describe the toolchain.
    at_start: Sequence[str]  # The names of the variables that were set before Python started.
    device_answers: Mapping[str, Any] = field(default_factory=dict)  # Lets a template do without the card.


@dataclass(frozen=True)
class CaseBoundary(ProbeEvent):
    """The start or the end of a test case, or of a file's import."""

    case: ProbeCase
    # The log's size when the event was sent. By the time that the worker reads it, more may have been printed.
    log_size: int = field(default=0, kw_only=True)


@dataclass(frozen=True)
class CaseStarted(CaseBoundary):
    """A test case, or the import of a file, is about to start."""

    recorded: bool = True  # False for a case that runs only as the context of later ones.


@dataclass(frozen=True)
class CaseEnded(CaseBoundary):
    """A test case has ended, or an import has failed. It becomes a `Try`."""

    outcome: str
    message: str = ""
    detail: str = ""
    cause: str | None = None
    launched: bool | None = None
    largest: int = 0
    closeness: Sequence[Mapping[str, float]] = ()
    subtests: Sequence["CaseEnded"] = ()
    compile_seconds: float = 0
    kernels: Sequence[Mapping[str, Any]] = ()
    failing_samples: Sequence[str] = ()


class ImportSucceeded(ProbeEvent):
    """The file of the last `CaseStarted` has been imported."""


@dataclass(frozen=True)
class CasesCollected(ProbeEvent):
    """Collection has ended, and the cases are about to run."""

    count: int  # The cases that this process is going to run and record.
    suite_ops: Sequence[str]  # The ops of all collected cases, selected or not.
    in_all: int | None = None  # The cases of all lanes together. Only a first lane that may take over others says so.


class StillAlive(ProbeEvent):
    """Restarts the timeout, which thus applies to each measurement of a benchmark and not to all of them together."""


class ProcessPaused(ProbeEvent):
    """The process waits for compile helpers, its turn or its next share, until the worker creates the agreed file."""


@dataclass(frozen=True)
class CallMeasured(ProbeEvent):
    """One call of `farm_bench` or `do_bench` in the current case. It becomes a `Measurement`."""

    name: str
    dtype: str | None
    shape: str | None
    bytes: int | None = None
    flops: int | None = None
    work: dict[str, Any] | None = None
    samples: dict[str, Any] | None = None
    footprint: dict[str, Any] | None = None
    skips_library: bool = False
    input_makers: Sequence[str] = ()
    reference: str | None = None
    left_out: Sequence[tuple[str, str]] = ()


@dataclass(frozen=True)
class CallRecorded(ProbeEvent):
    """A call that the current case made, which has passed."""

    call: ProbeCall


@dataclass(frozen=True)
class ScriptRunning(ProbeEvent):
    """Tells the worker which generated script to blame if the process dies now."""

    script: str | None  # None once the library's call has returned.


@dataclass(frozen=True)
class LinesExecuted(ProbeEvent):
    """Coverage of one file by one op. It becomes an `Executed`."""

    op: str | None
    file: str
    lines: Sequence[int] = ()
    unreached: Sequence[int] = ()
    loaded: bool = False


@dataclass(frozen=True)
class OperandSeen(ProbeEvent):
    """A kind of tensor that an op passed to a kernel. It becomes an `Operand`."""

    op: str
    dtype: str
    elements: int
    contiguous: bool


@dataclass(frozen=True)
class KernelSightFound(ProbeEvent):
    """How much of kernel bodies coverage can see on this card."""

    sight: str  # A value of `KernelSight`.


@dataclass(frozen=True)
class SessionFinished(ProbeEvent):
    """The process has served its request without dying."""

    status: int  # pytest's exit code.
    collected: bool  # Whether pytest got to the end of collection.
    preload: Sequence[str] = ()  # For the next `ForkCommand`.


_RECORDS: dict[str, Any] = {name: kind for name, kind in globals().items() if is_dataclass(kind)}


def encode(message: ForkCommand | ProbeEvent) -> bytes:
    """Returns the message as JSON on one line."""
    return json.dumps(message, default=lambda record: {TYPE_KEY: type(record).__name__, **vars(record)}).encode()


def decode(data: bytes) -> Any:
    """Returns the message that `encode` wrote. Raises `ValueError`, `KeyError` or `TypeError` for any other data."""
    return json.loads(data, object_hook=lambda raw: _RECORDS[raw.pop(TYPE_KEY)](**raw) if TYPE_KEY in raw else raw)
