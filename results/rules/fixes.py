"""Decides whether each finding that was open before a run is now fixed, renamed or still open.

A finding is fixed only if the run shows that. A run that did not test its case leaves it open.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from results.model.cases import Cause
from results.model.plans import ops_option
from results.model.reports import FAILURES, Finding, Report
from results.model.runs import Comparison
from results.model.settings import selection_entries
from results.rules.analysis import Analysis
from results.rules.base_tests import BaseTests
from results.rules.case_history import History
from results.rules.findings import FINDING_KINDS, counts_against
from results.rules.line_coverage import CommitSource


@dataclass(frozen=True, kw_only=True)
class Rename:
    """An open finding's case has another id from this run on, or has stopped or resumed testing what failed."""

    op: str | None
    device: str
    old: str
    new: str
    is_untested: bool


@dataclass(kw_only=True)
class FindingChanges:
    """How a run changes the open findings, which are given by their ids."""

    fixed: list[int] = field(default_factory=list)
    renames: list[Rename] = field(default_factory=list)
    repeated: list[Finding] = field(default_factory=list)  # The run's findings that are open already.


def finding_changes(
    open_findings: Mapping[int, Finding],
    report: Report,
    comparisons: Sequence[Comparison],
    code: CommitSource,
    predates: Callable[[int, str], bool],
) -> FindingChanges:
    """`predates(id, commit)` says whether that open finding was opened at or before that commit."""
    run, found = report.run, FindingChanges()
    usable = (each for each in comparisons if each.is_usable and not each.since and run.cases is None)
    trackers = {(c.device, c.kind): _Tracker(Analysis(run, c, code), report, open_findings) for c in usable}
    again = {finding.identity: finding for finding in report.findings}
    for number, before in open_findings.items():
        tracker = trackers.get((before.device, before.job))
        finding = tracker.follow(before) if tracker else before
        if now := again.get(finding.identity):
            finding, base = replace(finding, is_untested=False), run.against(now.since).base
            # It is a separate regression if it is new compared with a base that came after the open finding, or if the
            # open finding was only known as a failure on both sides.
            counts = counts_against(replace(now, new=now.new or bool(now.since)), run)
            if not (counts and base and (not finding.new or predates(number, base.sha))):
                found.repeated.append(now)
            elif not FINDING_KINDS[finding.kind].accumulates:
                found.fixed.append(number)
        elif (finding.op in code.removed_ops and run.cases is None) or (tracker and tracker.is_fixed(finding)):
            found.fixed.append(number)
        if (finding.case, finding.is_untested) != (before.case, before.is_untested):
            op, device, old, new = before.op, before.device, before.case, finding.case
            found.renames.append(Rename(op=op, device=device, old=old, new=new, is_untested=finding.is_untested))
    return found


class _Tracker:
    """Follows the open findings of one kind of job on one device into this run."""

    def __init__(self, analysis: Analysis, report: Report, open_findings: Mapping[int, Finding]) -> None:
        self._analysis = analysis
        self._run, self._comparison = analysis.run, analysis.comparison
        self._report = report
        self._open = open_findings

    @cached_property
    def _base_tests(self) -> BaseTests:
        return BaseTests(self._analysis)

    @cached_property
    def _unreported(self) -> list[Finding]:
        """Failures that both sides have, and that no earlier run reported under their present ids."""
        known = {finding.identity for finding in self._open.values()}
        here = (self._comparison.device, self._comparison.kind)
        failures = (each for each in self._report.findings if each.kind in FAILURES and (each.device, each.job) == here)
        return [
            each
            for each in failures
            if (each.since or not each.new) and each.identity not in known and not each.is_generated
        ]

    def follow(self, finding: Finding) -> Finding:
        """Updates a finding with the id that its case has on the head, and with whether it is still tested."""
        was_run = self._comparison.kind.traits.has_outcomes and self._analysis.has_judged(finding.op)
        if finding.file or finding.is_setting or finding.is_replay or not was_run:
            return finding
        # A benchmark's finding names the test, and then the call that it timed.
        test = finding.test if finding.test and finding.case.startswith(f"{finding.test}::") else finding.case
        cases = self._analysis.cases
        now = cases.successors.get(test, [])
        if finding.kind in FAILURES and self._was_silenced(finding, now):
            return replace(finding, is_untested=True)
        if test in cases.head:
            return replace(finding, is_untested=finding.is_untested and test in cases.base)
        if now:
            case = next((each for each in now if each.bad), now[0]).case.id
            return replace(finding, case=case + finding.case.removeprefix(test), test=finding.test and case)
        if finding.kind in FAILURES and test not in cases.base and not (finding.is_untested or finding.is_generated):
            # It was renamed in a commit at which its op was not judged.
            alike = [
                each for each in self._unreported if each.op == finding.op and ("::" in each.case) == ("::" in test)
            ]
            if match := min(alike, key=lambda each: _params(each.case) != _params(test), default=None):
                self._unreported.remove(match)
                return replace(finding, case=match.case)
        return finding

    def _was_silenced(self, finding: Finding, now: list[History]) -> bool:
        """Whether a regression's failing case was removed, skipped or weakened without the op being fixed."""
        base = self._analysis.cases.base.get(finding.case)
        if not (finding.new and finding.passed_on_base and base and base.bad) or any(each.bad for each in now):
            return False
        old, is_passing = self._base_tests.rerun(finding.case), any(each.ever_passed for each in now)
        if not is_passing:
            return not self._analysis.cases.broken_imports and not (old and old.ever_passed)
        was_edited = self._run.retested is None or finding.op in self._run.retested
        return bool(was_edited and old and not old.ever_passed and old.bad and old.bad[0].cause is not Cause.INTERFACE)

    def is_fixed(self, finding: Finding) -> bool:
        if finding.is_setting:
            return finding.case not in selection_entries(self._run.next_settings or self._run.settings)
        if finding.is_replay:
            return self._analysis.beyond_tests.is_fixed(finding)
        if any(self._analysis.code.blobs.get(path, "") != blob for path, blob in finding.test_files):
            return False  # A test that was weakened shows nothing by passing.
        if finding.is_untested or not self._ran_context(finding):
            return False
        return FINDING_KINDS[finding.kind].is_fixed(self._analysis, finding)

    def _ran_context(self, finding: Finding) -> bool:
        """Whether the run included the ops that must run first for the case to fail.

        Otherwise its pass proves nothing.
        """
        ops = self._analysis.selected_ops
        if not finding.context or ops is None:
            return True
        return finding.context != ops_option(None) and set(finding.context.split(",")) <= {*ops, ""}


def _params(case: str) -> str:
    return case.partition("[")[2]
