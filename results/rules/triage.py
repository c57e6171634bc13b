"""What people's decisions make of findings and verdicts."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import date

from results.regressions import ACCEPTABLE, Decision, RegressionState
from results.report import FAILURES, Finding, Kind, Report, Verdict, counts_against


def excuse(finding: Finding, decisions: Sequence[Decision], culprit: str | None, day: date) -> Finding:
    """`decisions` are the newest first, and a newer quarantine of a case replaces an older one."""
    if finding.kind in ACCEPTABLE and (accepted := acceptance(decisions, culprit)):
        return replace(finding, excuse=f"accepted by {accepted.who}: {accepted.reason}")
    if finding.kind in (*FAILURES, Kind.FLAKY):
        about_it = (each for each in decisions if each.case == finding.case and each.device in (None, finding.device))
        if (held := next(about_it, None)) and held.until and day <= held.until:
            return replace(finding, excuse=f"quarantined by {held.who} until {held.until}: {held.reason}")
    return finding


def acceptance(decisions: Sequence[Decision], commit: str | None) -> Decision | None:
    return next((each for each in decisions if commit and each.commit == commit), None)


def excused(
    report: Report, decisions: Sequence[Decision], culprit: Callable[[Finding], str | None], day: date
) -> Report:
    """`day` is the run's, so that a report does not turn red when a quarantine runs out."""
    findings = tuple(excuse(finding, decisions, culprit(finding), day) for finding in report.findings)
    verdict = report.verdict
    if verdict is Verdict.REGRESSED and not any(counts_against(finding, report.run) for finding in findings):
        verdict = Verdict.INCOMPLETE if report.problems else Verdict.PASS
    return replace(report, findings=findings, verdict=verdict)


def state_of(unfixed: Sequence[Finding]) -> RegressionState:
    if not unfixed:
        return RegressionState.FIXED
    return RegressionState.ACCEPTED if all(finding.excuse for finding in unfixed) else RegressionState.OPEN
