"""Combines all runs of one commit into one state, for a pull request's comment and statuses.

A run of only some ops or devices can add findings. It cannot remove any, and it cannot make the commit pass.
"""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property

from farm.render.summary import headline
from results.model.job_kinds import JobKind
from results.model.reports import Finding, OpSummary, Report, Verdict
from results.rules.findings import counts_against
from results.wording import some


class CommitState(StrEnum):
    """A verdict, or the reason why there is none."""

    PASS = "pass"
    REGRESSED = "regressed"
    INCOMPLETE = "incomplete"
    NOTHING_TO_RUN = "nothing-to-run"
    PENDING = "pending"
    LEFT_OUT = "left out"  # Only for a device: it had work to do, but it is optional and was offline.


@dataclass(frozen=True, kw_only=True)
class Digest:
    head: str
    whole: Report | None = None  # The report of the newest run that covers every affected op and device.
    parts: tuple[Report, ...] = ()  # The reports of the other runs.
    is_running: bool = False
    out: dict[str, tuple[JobKind, ...]] = field(default_factory=dict)  # The unfinished jobs of each device.
    offline: tuple[str, ...] = ()
    needs_approval: bool = False
    problem: str | None = None  # Why the whole run was refused or cancelled.
    asides: tuple[str, ...] = ()  # The problems of the other runs. They do not count against the commit.

    @property
    def reports(self) -> tuple[Report, ...]:
        return (self.whole, *self.parts) if self.whole else self.parts

    @cached_property
    def findings(self) -> list[tuple[Finding, Report]]:
        """Each finding once, with its report. Of several runs that found it, one in which it counts is preferred."""
        found = [(finding, report) for report in self.reports for finding in report.findings]
        found.sort(key=lambda pair: not counts_against(pair[0], pair[1].run))
        first: dict[object, Report] = {}
        return [(each, report) for each, report in found if first.setdefault(each.identity, report) is report]

    @cached_property
    def ops(self) -> list[OpSummary]:
        """One summary for each op and device. If an op ran twice on a device, this has the worse result."""
        summaries = sorted((op for report in self.reports for op in report.ops), key=lambda op: op.is_wrong)
        return sorted({(op.op, op.device): op for op in summaries}.values(), key=lambda op: (op.op, op.device))

    @cached_property
    def devices(self) -> list[str]:
        named = [device for report in self.reports for device in report.run.vendors]
        return sorted({*named, *self.out, *(op.device for op in self.ops)})

    def blocking(self, device: str | None = None) -> list[Finding]:
        counting = (finding for finding, report in self.findings if counts_against(finding, report.run))
        return [finding for finding in counting if device in (None, finding.device)]

    def problems(self, device: str | None = None) -> list[str]:
        """The problems of the whole run. For a device, only its own and those that concern every device."""
        coded = zip(self.whole.problems, self.whole.coded_problems, strict=True) if self.whole else ()
        own = [text for text, problem in coded if not device or problem.device in (None, device)]
        return [self.problem, *own] if self.problem else own

    def state(self, device: str | None = None) -> CommitState:
        if self.blocking(device):
            return CommitState.REGRESSED
        if device in self.out if device else self.is_running:
            return CommitState.PENDING
        if self.problems(device):
            return CommitState.INCOMPLETE
        if not self.whole:
            return CommitState.PENDING
        if device:
            if any(op.device == device for op in self.ops):
                return CommitState.PASS
            is_missed = device in self.whole.run.ops and device not in dict(self.whole.environments)
            return CommitState.LEFT_OUT if is_missed else CommitState.NOTHING_TO_RUN
        has_pass = any(each.verdict is Verdict.PASS for each in self.reports)
        return CommitState.PASS if has_pass else CommitState(self.whole.verdict)

    def summary(self, device: str | None = None) -> str:
        """A few words that explain the state. They hold no text from the library, so they need no escaping."""
        state = self.state(device)
        if state is CommitState.PENDING:
            return self._why_pending(device)
        if not self.reports:
            return "the run did not take place"
        findings = tuple(finding for finding, _ in self.findings if device in (None, finding.device))
        ops = tuple(op for op in self.ops if device in (None, op.device))
        return headline(replace(self.reports[0], verdict=Verdict(state), findings=findings, ops=ops))

    def _why_pending(self, device: str | None) -> str:
        if self.needs_approval:
            return "a fork's commit needs approval"
        if offline := [each for each in self.offline if device in (None, each)]:
            return f"{some(offline, 3)} {'is' if len(offline) == 1 else 'are'} offline"
        if device in self.out if device else self.is_running:
            return "jobs are in progress" if self.out else "queued"
        return "only some of the affected ops and devices have run"


def digest_of(report: Report) -> Digest:
    return Digest(head=report.run.head.sha, whole=report)
