"""Records for regressions, which group the findings that have one culprit, and for decisions about them."""

from dataclasses import dataclass
from datetime import date, datetime
from enum import StrEnum

from results.model.reports import Finding
from results.model.runs import Commit, Run


class RegressionState(StrEnum):
    OPEN = "open"
    ACCEPTED = "accepted"
    FIXED = "fixed"


@dataclass(frozen=True, kw_only=True)
class FailurePattern:
    """The test cases that are known to fail on a vendor's devices. A case must match every field that is set."""

    vendor: str
    device: str | None = None
    op: str | None = None
    cases: str | None = None  # A folder, a file, a test or a case's id, in which `*` stands for any text.

    def __str__(self) -> str:
        return f"{' of '.join(filter(None, [self.cases, self.op and f'op {self.op}']))} on {self.device or self.vendor}"


@dataclass(frozen=True, kw_only=True)
class Decision:
    """A maintainer's decision to accept a commit's findings, to quarantine a case, or to mark known failures."""

    library: str
    who: str
    reason: str
    commit: str | None = None  # The full hash of the accepted commit.
    case: str | None = None  # The case in quarantine.
    device: str | None = None  # The device on which the quarantine applies. None for all devices.
    until: date | None = None  # The last day, in UTC. None lifts a case's quarantine, but a known failure has no end.
    known_failure: FailurePattern | None = None
    is_lifted: bool = False  # It ends the earlier decision with the same `commit` or `known_failure`.
    key: str | None = None  # An idempotency key: a second decision with the same library and key is ignored.
    at: datetime | None = None  # Set by the store.


@dataclass(frozen=True, kw_only=True)
class KnownFailure:
    """A decision that marks known failures, with the state of its cases on a branch."""

    decision: Decision
    failing: tuple[str, ...]  # The cases that still fail on some device.
    fixed: tuple[str, ...]  # The cases that have passed again, or been removed, since the decision.


@dataclass(frozen=True, kw_only=True)
class Blame:
    """Which commit introduced a finding, or which change of a device's environment."""

    commit: Commit | None  # None if several candidates remain, for example because some of them cannot run.
    candidates: tuple[str, ...]  # The commits that may have introduced it, the oldest first.
    environment_change: str | None = None  # As in `Finding`. No commit is a candidate then.


def presumed_blame(run: Run, finding: Finding) -> Blame:
    """The blame that follows from the run alone, without bisection."""
    if finding.environment_change:
        return Blame(commit=None, candidates=(), environment_change=finding.environment_change)
    commits, last = run.against(finding.since).commits or (run.head.sha,), run.head
    if finding.is_on_base and run.base and run.base.sha in commits:
        commits, last = commits[: commits.index(run.base.sha) + 1], run.base
    return Blame(commit=last if len(commits) == 1 else None, candidates=commits)


@dataclass(frozen=True, kw_only=True)
class Regression:
    library: str
    blame: Blame
    is_bisecting: bool  # The search for the commit that introduced it has not finished.
    state: RegressionState
    run: int  # The run that first showed it.
    opened_at: datetime
    findings: tuple[Finding, ...]  # Those not yet fixed, each with its excuse if it has one.
    fixed: tuple[Finding, ...]
    fixed_in: str | None  # The commit at which its last finding was seen to be fixed.
    decision: Decision | None
