"""What several rules derive from one comparison. Each part is computed once, when a rule first asks for it."""

from dataclasses import dataclass, field
from functools import cached_property

from results.model.measurements import Measurement
from results.model.runs import Comparison, Run
from results.rules.beyond_tests import BeyondTests
from results.rules.compiling import Compilations
from results.rules.line_coverage import CommitSource, DeviceCoverage
from results.rules.retries import SuiteComparison
from results.rules.spot_checks import SpotChecks
from results.rules.timing_comparison import Timing, timings


@dataclass(frozen=True)
class Analysis:
    run: Run
    comparison: Comparison
    code: CommitSource = field(default_factory=CommitSource)  # Deciding on further jobs needs no source.

    @cached_property
    def cases(self) -> SuiteComparison:
        """The head's cases, each with the same case on the base."""
        return SuiteComparison(self.comparison, self.comparison.head, self.comparison.base)

    @cached_property
    def beyond_tests(self) -> BeyondTests:
        return BeyondTests(self.run, self.comparison, self.spot_checks)

    @cached_property
    def spot_checks(self) -> SpotChecks:
        return SpotChecks(self.run, self.comparison)

    @cached_property
    def compilations(self) -> Compilations:
        return Compilations(self.run, self.comparison)

    @cached_property
    def measurements(self) -> dict[str, Measurement]:
        """The head's measurements, by their ids."""
        return {each.id: each for each in self.comparison.head.results.measurements}

    @cached_property
    def timings(self) -> dict[str, Timing]:
        """The benchmark cases that both sides timed, by the id of the head's measurement."""
        return {each.head.id: each for each in timings(self.comparison)}

    @cached_property
    def missed_statements(self) -> dict[str, set[str]]:
        """For each file of the head, the text of the statements that no case executed."""
        files = DeviceCoverage(self.comparison, self.code).files()
        return {each.file: {self.code.files[each.file].text[n - 1].strip() for n in each.missed} for each in files}

    @cached_property
    def selected_ops(self) -> tuple[str, ...] | None:
        """The ops that this comparison's jobs were to run, or None for all ops."""
        return self.run.plans[self.comparison.device].ops_for(self.comparison.kind)

    def has_selected(self, op: str | None) -> bool:
        return self.selected_ops is None or op in self.selected_ops

    def has_judged(self, op: str | None) -> bool:
        """Whether the op was selected and all of its jobs finished. For None, whether every job finished."""
        if op is None:
            return not self.comparison.unfinished
        return self.has_selected(op) and self.comparison.has_judged_op(op)
