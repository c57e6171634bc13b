"""The checks of an accuracy comparison that go beyond the library's tests: replays, spoiled results, spot checks."""

from collections.abc import Iterator

from results.model.replays import OpChecks
from results.model.reports import Finding
from results.model.runs import Comparison, Job, Run
from results.rules.replays import Replays
from results.rules.spot_checks import SpotChecks
from results.rules.weak_tests import WeakTests, case_name


class BeyondTests:
    def __init__(self, run: Run, comparison: Comparison, spot_checks: SpotChecks) -> None:
        self._run, self._comparison, self._spot_checks = run, comparison, spot_checks
        self._applies = comparison.kind.traits.checks_accuracy and run.cases is None
        self._replays, self._weak_tests = Replays(run, comparison), WeakTests(run, comparison)

    def jobs(self) -> list[Job]:
        own = [*self._replays.jobs(), *self._weak_tests.jobs()] if self._applies else []
        return own + self._spot_checks.jobs()

    def findings(self) -> Iterator[Finding]:
        yield from self._replays.findings()
        yield from self._weak_tests.findings()

    def is_fixed(self, finding: Finding) -> bool:
        if finding.case == case_name(finding.op):
            return bool(self._weak_tests.noticed.get(finding.op or ""))
        return self._replays.is_fixed(finding)

    def notes(self) -> Iterator[str]:
        yield from self._replays.notes() if self._applies else ()
        yield from self._spot_checks.notes()

    def checks(self) -> Iterator[OpChecks]:
        """A record for each op whose calls were replayed, and for each that was changed or named."""
        if not self._applies:
            return
        run, comparison = self._run, self._comparison
        plan = run.plans[comparison.device]
        tested, before = (
            {op for each in suite.results.tries for op in each.case.ops} for suite in (comparison.head, comparison.base)
        )
        for op in sorted(tested.intersection([*plan.changed, *plan.required, *self._replays.ops])):
            yield OpChecks(
                op=op,
                device=comparison.device,
                is_new=bool(run.base) and op not in before and comparison.has_judged_op(op),
                tests_notice=self._weak_tests.noticed.get(op),
                **self._replays.figures(op),
                **self._spot_checks.figures(op),
            )
