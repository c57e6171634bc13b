"""Everything that a job reports to the coordinator."""

from dataclasses import dataclass, field
from enum import StrEnum

from results.model.cases import Operand, Try
from results.model.executed_lines import Executed, KernelSight
from results.model.measurements import Measurement, Pair, TimingRule
from results.model.replays import RecordedCall


class Phase(StrEnum):
    """What a job spends its time on."""

    IMPORT = "import"  # Checking out the commit, importing the library and collecting its tests.
    COMPILE = "compile"
    TEST = "test"
    TIMING = "timing"


@dataclass(kw_only=True)
class Results:
    """The results of one attempt at a job, or one batch of them."""

    tries: list[Try] = field(default_factory=list)
    measurements: list[Measurement] = field(default_factory=list)
    executed: list[Executed] = field(default_factory=list)
    suite_ops: list[str] = field(default_factory=list)  # Every op that the suite has, selected or not.
    seconds: dict[str, float] = field(default_factory=dict)  # The time that each op took on the card.
    expected: int = 0  # The number of tries that the job has announced, for progress bars.
    pairs: list[Pair] = field(default_factory=list)
    timing_rule: TimingRule | None = None
    kernel_lines: KernelSight | None = None  # Only for a coverage job on a card.
    operands: list[Operand] = field(default_factory=list)  # Only if the job's task is `for_accuracy`.
    # Seconds of wall-clock time. Processes that run at once share it, so the sum is about the job's duration.
    phases: dict[Phase, float] = field(default_factory=dict)
    calls: list[RecordedCall] = field(default_factory=list)
    # None of the next three is among `tries`, because they are not outcomes of the library's own tests.
    replays: list[Try] = field(default_factory=list)
    spot_checks: list[Try] = field(default_factory=list)  # Single samples of conformance cases.
    spoiled: list[Try] = field(default_factory=list)  # The tests that ran while their op's result was spoiled.
    unshared_import: str | None = None  # What the library's import does that keeps processes from sharing it.

    def extend(self, other: "Results") -> None:
        self.tries += other.tries
        self.measurements += other.measurements
        self.executed += other.executed
        self.operands += other.operands
        self.calls += other.calls
        self.replays += other.replays
        self.spot_checks += other.spot_checks
        self.spoiled += other.spoiled
        if other.suite_ops:
            self.suite_ops = sorted({*self.suite_ops, *other.suite_ops})
        for op, seconds in other.seconds.items():
            self.seconds[op] = self.seconds.get(op, 0) + seconds
        for phase, seconds in other.phases.items():
            self.phases[phase] = self.phases.get(phase, 0) + seconds
        self.expected += other.expected
        self.unshared_import = self.unshared_import or other.unshared_import
        self.pairs += other.pairs
        self.timing_rule = self.timing_rule or other.timing_rule
        sights = self.kernel_lines, other.kernel_lines
        self.kernel_lines = next((sight for sight in KernelSight if sight in sights), None)
