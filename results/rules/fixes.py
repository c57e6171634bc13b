"""Whether a later run shows that an open finding is gone. Not having looked is no fix."""

from collections.abc import Iterable, Iterator, Sequence

from results.records import CONFORMANCE, JobKind, Outcome
from results.report import Finding, Kind, Report
from results.rules.accuracy import broken_imports
from results.rules.drift import drift
from results.rules.history import histories
from results.rules.lines import Code
from results.rules.performance import added_work
from results.rules.slowdowns import is_gone
from results.rules.timing import timings
from results.runs import Comparison


def fixed(
    open_findings: Iterable[tuple[int, Finding]], report: Report, comparisons: Sequence[Comparison], code: Code
) -> Iterator[int]:
    """The ids of those findings that this run no longer has."""
    looks = {(each.device, each.kind): _Look(each, report, code) for each in comparisons if each.is_usable}
    again = {finding.identity for finding in report.findings}
    for number, finding in open_findings:
        look = looks.get((finding.device, finding.job))
        if finding.op in code.removed_ops or (look and finding.identity not in again and look.lacks(finding)):
            yield number


class _Look:
    def __init__(self, comparison: Comparison, report: Report, code: Code) -> None:
        self._cases = histories(comparison.head.results.tries)
        self._all_imported = not broken_imports(self._cases)
        self._ops = report.run.ops[comparison.device]
        self._conforms = report.run.conforms
        self._work = {each.id: each.work for each in comparison.head.results.measurements}
        self._timings = {each.head.id: each for each in timings(comparison)}
        self._least_change = report.run.settings.least_change
        self._missed = {
            each.file: {code.files[each.file].text[line - 1].strip() for line in each.missed}
            for each in report.coverage
            if each.device == comparison.device and comparison.kind is JobKind.COVERAGE
        }

    def lacks(self, finding: Finding) -> bool:
        covered = self._ops is None or finding.op in self._ops
        if finding.kind is Kind.MORE_WORK:
            work = self._work.get(finding.case)
            return bool(work and finding.baseline and not added_work(work, finding.baseline))
        if finding.kind is Kind.SLOWDOWN:
            timing = self._timings.get(finding.case)
            return bool(timing and finding.slowdown and is_gone(finding.slowdown, timing, self._least_change))
        if finding.kind is Kind.COVERAGE_DROP:
            return (
                covered
                and self._all_imported
                and self._missed.get(finding.file or "", set()).isdisjoint(finding.statements)
            )
        if history := self._cases.get(finding.case):
            if finding.kind is Kind.MISMATCH and history.never_ran:  # A clear refusal is no mismatch.
                return history.tries[0].outcome is Outcome.UNSUPPORTED
            is_weak = drift(history.closeness, finding.closeness) or (finding.fell_back and not history.launched)
            return history.ever_passed and not history.bad and not is_weak
        if finding.case.startswith(CONFORMANCE) and not self._conforms:
            return False
        # A failing case that is gone fails no more; a lost one is still lost.
        is_about_all = finding.op is None
        return finding.kind is not Kind.LOST_TEST and (covered or is_about_all) and self._all_imported
