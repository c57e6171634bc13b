"""Records for how far a run has come, what has failed so far, and where its time went."""

from dataclasses import dataclass, field
from enum import StrEnum

from results.model.job_kinds import JobKind
from results.model.job_results import Phase
from results.model.runs import Progress


class Confirmation(StrEnum):
    PENDING = "pending"  # The retries and the base have yet to show whether the commit is to blame.
    CONFIRMED = "confirmed"
    DISMISSED = "dismissed"  # The case is flaky or quarantined, or fails on the base too.


@dataclass(frozen=True, kw_only=True)
class EarlyFailure:
    """The first failing case of an op on the head, which is shown before the run has a verdict."""

    device: str
    job: JobKind
    op: str | None  # None if it belongs to no single op, like a broken conftest.py.
    case: str
    message: str
    confirmation: Confirmation = Confirmation.PENDING


@dataclass(frozen=True, kw_only=True)
class RunProgress:
    jobs: list[Progress] = field(default_factory=list)  # Empty until the run is planned.
    failures: list[EarlyFailure] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class UnfinishedOp:
    """The cases of an op that a job of the head had run when it was stopped. Others may not have run."""

    op: str
    device: str
    job: JobKind
    passed: int
    failed: int
    skipped: int
    compiled: int = 0


@dataclass(frozen=True, kw_only=True)
class TimeSpent:
    """Where a run's wall-clock time on one device went, in seconds. Jobs that ran at once share their time."""

    device: str
    jobs: int  # How many attempts at jobs ran. A job whose results came from the cache has none.
    phases: dict[Phase, float]
    unreported: float  # In jobs that reported no phases, because they were stopped or their worker is older.
    waiting: float  # The rest of the time from the run's start to the end of its last job on this device.

    @property
    def parts(self) -> dict[str, float]:
        phases = {phase.value: self.phases.get(phase, 0.0) for phase in Phase}
        return phases | {"waiting": self.waiting, "unreported": self.unreported}
