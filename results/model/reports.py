"""Records for the result of a run: its verdict, its findings and its figures."""

from dataclasses import dataclass
from enum import StrEnum

from results.model.cases import CONFORMANCE, Case, Closeness
from results.model.environments import Environment, EnvironmentChange, Origin
from results.model.executed_lines import KernelSight
from results.model.job_kinds import JobKind
from results.model.measurements import Work
from results.model.problems import Problem, uncoded_problem
from results.model.progress import EarlyFailure, TimeSpent, UnfinishedOp
from results.model.replays import REPLAY, OpChecks
from results.model.runs import FaultCode, Run


class Verdict(StrEnum):
    PASS = "pass"
    REGRESSED = "regressed"
    INCOMPLETE = "incomplete"
    NOTHING_TO_RUN = "nothing-to-run"


class Kind(StrEnum):
    """The kinds of finding, the most serious first. `results.rules.findings` describes each."""

    FAILURE = "failure"
    CRASH = "crash"
    TIMEOUT = "timeout"
    MISMATCH = "mismatch"
    COMPILE_ERROR = "compile-error"
    LOST_TEST = "lost-test"
    SLOWDOWN = "slowdown"
    MORE_WORK = "more-work"
    MORE_MEMORY = "more-memory"
    DRIFT = "drift"
    SPILL = "spill"
    WEAK_TEST = "weak-test"
    CHANGED_TEST = "changed-test"
    COVERAGE_DROP = "coverage-drop"
    FLAKY = "flaky"


class Excuse(StrEnum):
    """The kinds of decision that keep a finding from counting."""

    ACCEPTED = "accepted"
    QUARANTINED = "quarantined"
    KNOWN = "known failure"


class Standing(StrEnum):
    """How a benchmark case's time compares with the base's."""

    NEW = "new"  # The base has no such case.
    SAME_CODE = "same code"
    SAME = "same"
    SLOWER = "slower"
    FASTER = "faster"
    UNDECIDED = "undecided"


class Clock(StrEnum):
    DEVICE = "device"
    HOST = "host"


@dataclass(frozen=True, kw_only=True)
class Slowdown:
    """What a later run needs to tell that a slowdown is gone."""

    clock: Clock
    base_us: float
    head_us: float
    interval: tuple[float, float]  # The confidence interval of the change, as fractions.
    base_code: str | None = None  # The digest of what the base ran, if the head's differed.


# The ways in which a case can fail. If a case changes from one to another, it is still the same finding.
FAILURES = (Kind.FAILURE, Kind.CRASH, Kind.TIMEOUT, Kind.MISMATCH)
BREAKAGES = (*FAILURES, Kind.COMPILE_ERROR)  # The kinds of finding that need no base to be seen.


@dataclass(frozen=True, kw_only=True)
class Finding:
    kind: Kind
    op: str | None  # None if it belongs to no single op, like a broken conftest.py.
    device: str
    case: str  # For a coverage drop, the file and its lines.
    new: bool  # The base did not have it.
    job: JobKind
    message: str
    detail: str = ""  # For a mismatch, the script that shows it.
    test: str | None = None  # The case that reproduces it, if running one case is enough.
    cold: bool = False  # It failed only with empty caches.
    samples: tuple[str, ...] = ()  # For a conformance case, the ids of the samples that mismatched.
    missed: bool = False  # A sweep found it in an op that selection had not chosen.
    command: str = ""  # The command line that reproduces it.
    excuse: str | None = None  # Who accepted or quarantined it, and why. It is not stored, as decisions can come later.
    excused_as: Excuse | None = None  # The kind of that decision.
    baseline: Work | None = None  # For more work, the base's counts.
    base_peak_bytes: int | None = None  # For more memory.
    slowdown: Slowdown | None = None
    closeness: tuple[Closeness, ...] = ()  # For drift, the base's errors and tolerances.
    fell_back: bool = False  # For a lost test: it still passes, but launches no kernel any more.
    file: str | None = None  # For a coverage drop.
    lines: tuple[int, ...] = ()
    statements: tuple[str, ...] = ()  # Those lines' text, by which they are found again after edits.
    context: str | None = None  # For a case that fails only after others: the `--ops` that runs them all.
    passed_on_base: bool = False  # For a failure. It is False for a case that the commit added.
    base_case: Case | None = None  # For a failure, the base's case, if the commit changed its id or its ops.
    test_files: tuple[tuple[str, str], ...] = ()  # For a weakened test: the changed files, with the base's blobs.
    is_setting: bool = False  # For a lost test: `case` is not a test, but an entry of the settings.
    since: str | None = None  # It is new compared with this earlier base, the last commit at which its op was judged.
    is_on_base: bool = False  # With `since`: the run's own base has it too, so the head did not introduce it.
    # A later commit removed or weakened this failing case without fixing the op. It is not stored.
    is_untested: bool = False
    cause: str = ""  # What it has in common with other ops' findings, if the toolchain changed. See `rules.causes`.
    # For a failure that is not `new`: the change of the device's environment since the case last passed, in words.
    environment_change: str | None = None

    @property
    def is_replay(self) -> bool:
        """Whether it comes from replaying or spoiling the tests' calls, so that `case` is not one of the tests."""
        return self.case.startswith(REPLAY)

    @property
    def is_generated(self) -> bool:
        """Whether Kernelfarm made up its case, which a commit therefore cannot rename."""
        return self.case.startswith((REPLAY, CONFORMANCE))

    @property
    def identity(self) -> tuple[object, ...]:
        """A key that is equal when a later run finds the same thing again."""
        kind = Kind.FAILURE if self.kind in FAILURES else self.kind
        return kind, self.op, self.device, (self.file, self.statements) if self.file else self.case


TALLIES = ("passed", "failed", "skipped", "flaky", "unsupported")  # The fields of `OpSummary` that count test cases.


@dataclass(frozen=True, kw_only=True)
class OpSummary:
    """The figures of one op on one device. A figure that was not measured is None."""

    op: str
    device: str
    origin: Origin
    passed: int | None = None  # Includes the flaky cases.
    failed: int | None = None  # Includes crashes and timeouts.
    skipped: int | None = None  # Includes the unsupported cases.
    flaky: int | None = None
    unsupported: int | None = None
    # Only on a compile-only device. There no case passes, `failed` counts the cases with a compile error, and `skipped`
    # includes those that were not reached.
    compiled: int | None = None
    benchmarks: int | None = None  # The number of benchmark cases that were timed or counted.
    speedup: float | None = None  # The geometric mean of its cases' speedups over the reference.
    worst_speedup: float | None = None
    statements: int | None = None  # The number of statements in the functions that its cases entered.
    executed: int | None = None
    status: str | None = None  # How an imported file rates its accuracy: "passed", "timeout", "not found" and so on.
    fallbacks: tuple[str, ...] | None = None  # The dtypes whose cases pass without launching any kernel, or "all".
    error: float | None = None  # The largest absolute error in its tests' comparisons.
    tolerance_used: float | None = None  # The largest share of a tolerance that an error took.
    tolerance_by_dtype: dict[str, float] | None = None  # The same by dtype, with "" for cases that name none.
    conforming: int | None = None  # Conformance cases that passed. The other counts leave those out.
    mismatching: int | None = None
    # The `TALLIES` that are not zero, by dtype, with "" for cases that name none.
    cases_by_dtype: dict[str, dict[str, int]] | None = None

    @property
    def is_wrong(self) -> bool:
        """Whether the op failed its accuracy tests, in which case it is given no speedup."""
        return not earns_speedup(self.failed, self.status)


@dataclass(frozen=True, kw_only=True)
class Carried:
    """The figures of an op that did not run, from the last commit at which it did."""

    summary: OpSummary
    commit: str
    commits_ago: int
    seconds_ago: float  # Between the two commits' dates.


@dataclass(frozen=True, kw_only=True)
class FileCoverage:
    file: str
    device: str
    blob: str  # The store keeps the text under this hash.
    executed: tuple[int, ...]
    missed: tuple[int, ...]
    unmeasured: tuple[int, ...] = ()  # Kernel lines, if the device cannot measure their coverage.
    kernel: tuple[int, ...] = ()  # Those of the lines above that are in kernel bodies.
    unreached: tuple[int, ...] = ()  # Missed kernel lines that were compiled.
    uncompiled: tuple[int, ...] = ()  # Missed kernel lines that were not compiled. The interpreter reports neither.
    kernel_lines: KernelSight | None = None


@dataclass(frozen=True, kw_only=True)
class Benchmark:
    """One benchmark case of the head: medians on a card, counts under the interpreter."""

    op: str
    device: str
    case: str
    dtype: str | None = None
    shape: str | None = None
    device_us: float | None = None
    host_us: float | None = None
    reference_us: float | None = None
    reference: str | None = None  # In a script, the name of the reference's call.
    speedup: float | None = None
    caller_speedup: float | None = None  # By host time. Only where that is longer than device time.
    gigabytes_per_second: float | None = None
    teraflops: float | None = None
    peak_bytes: int | None = None
    reference_peak_bytes: int | None = None
    launches: int | None = None
    bytes_moved: int | None = None
    torch_ops: int | None = None
    standing: Standing | None = None  # How its device time compares. None without a base or a time.
    change: float | None = None  # From base to head, by paired timing: 0.05 is 5% slower.
    interval: tuple[float, float] | None = None  # The 99% confidence interval of that change.
    host_standing: Standing | None = None
    host_change: float | None = None
    host_interval: tuple[float, float] | None = None
    pairs: int = 0  # The number of pairs of processes in which those changes were measured.
    is_represented: bool = False  # Other cases of its op were timed in pairs in its place.


@dataclass(frozen=True, kw_only=True)
class Report:
    run: Run
    verdict: Verdict
    findings: tuple[Finding, ...] = ()  # New ones first.
    ops: tuple[OpSummary, ...] = ()
    coverage: tuple[FileCoverage, ...] = ()
    benchmarks: tuple[Benchmark, ...] = ()
    checks: tuple[OpChecks, ...] = ()
    environments: tuple[tuple[str, Environment], ...] = ()  # By device.
    toolchains: tuple[EnvironmentChange, ...] = ()  # From the base's to the head's, if the run compares toolchains.
    environment_changes: tuple[EnvironmentChange, ...] = ()  # Since earlier runs in the branch's history.
    problems: tuple[str, ...] = ()  # Why the run is incomplete, in sentences for people.
    problem_codes: tuple[Problem, ...] = ()  # The same problems in the same order. Read them as `coded_problems`.
    fault_codes: tuple[FaultCode, ...] = ()  # The codes of its jobs' faults, even on devices that were left out.
    notes: tuple[str, ...] = ()
    selection_misses: int | None = None  # For a sweep, the number of its findings that are marked as `missed`.
    time_spent: tuple[TimeSpent, ...] = ()
    # What a run that was stopped had seen and could not judge. Neither counts for or against the commit.
    unconfirmed: tuple[EarlyFailure, ...] = ()
    unfinished: tuple[UnfinishedOp, ...] = ()
    carried: tuple[Carried, ...] = ()  # These are other runs' figures, so they are not stored with this report.

    @property
    def key_checks(self) -> list[OpChecks]:
        """The checks of the ops that are new, were changed or were named."""
        own = {device: {*plan.changed, *plan.required} for device, plan in self.run.plans.items()}
        return [each for each in self.checks if each.is_new or each.op in own[each.device]]

    @property
    def coded_problems(self) -> tuple[Problem, ...]:
        """A record for each of `problems`, even if the report was stored or imported without codes."""
        return self.problem_codes or tuple(uncoded_problem(text, self.run.vendors) for text in self.problems)


def earns_speedup(failed: int | None, status: str | None = None) -> bool:
    """Whether an op's speedup may be shown or averaged. A fast kernel that gives wrong results has no speedup.

    `failed` counts the op's failing accuracy cases, and `status` is how an imported file rates its accuracy. Both are
    None if the op's accuracy was not tested, which does not withhold the speedup.
    """
    return not failed and status in (None, "passed")
