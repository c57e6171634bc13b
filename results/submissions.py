"""A request for a run, from the moment the farm takes it, and the workers that serve it."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from results.records import Environment, JobKind
from results.report import Verdict
from results.runs import Progress, Source


class SubmissionState(StrEnum):
    WAITING = "waiting"
    RUNNING = "running"
    DONE = "done"
    CANCELLED = "cancelled"
    REFUSED = "refused"  # No run could be made of it; `problem` says why.

    @property
    def is_final(self) -> bool:
        return self not in (SubmissionState.WAITING, SubmissionState.RUNNING)


@dataclass(frozen=True, kw_only=True)
class Submission:
    id: int = 0  # Given by the store.
    library: str
    source: Source
    head: str  # A full hash that the library's mirror has.
    base: str | None = None  # The run is against the merge base with this; by default against the first parent.
    ops: str | None = None  # "a,b" or "all"; by default those that the change can affect.
    devices: tuple[str, ...] = ()  # By default all of the library's.
    jobs: tuple[JobKind, ...] = ()  # By default all.
    cases: tuple[str, ...] = ()
    cold: bool = False
    budget: float | None = None
    untrusted: bool = False  # A fork's code, for isolated workers only.
    key: str | None = None  # Adding a submission of the same library and key again changes nothing.
    line: str | None = None  # Like "pull/12": a newer submission of the same library and line cancels this one.
    branch: str | None = None  # The watched branch that it belongs to.
    who: str | None = None
    note: str | None = None  # For its report.
    retry_of: int | None = None
    state: SubmissionState = SubmissionState.WAITING
    run: int | None = None
    problem: str | None = None  # Why it was cancelled or refused.
    created_at: datetime | None = None


@dataclass(frozen=True, kw_only=True)
class Status:
    submission: Submission
    verdict: Verdict | None
    jobs: list[Progress]
    offline: list[str]  # Devices that have jobs left and no worker.


@dataclass(frozen=True, kw_only=True)
class Pulse:
    """What a worker says of itself, every few seconds."""

    worker: str
    device: str
    vendor: str
    isolated: bool = False  # Its jobs cannot read its secrets.
    environment: Environment | None = None
    problem: str | None = None  # Why it stands down.
    job: int | None = None  # That it is doing, or still delivering.


@dataclass(frozen=True, kw_only=True)
class Reply:
    """The coordinator's answer to a pulse."""

    wait: str | None  # Why the worker is to take no job.
    forks: bool  # It may take forks' code.
    pause: float  # Seconds until the next pulse, and at most between two signs of life of a job.


@dataclass(frozen=True, kw_only=True)
class WorkerStatus:
    state: str
    seen_at: datetime
    pulse: Pulse


@dataclass(frozen=True, kw_only=True)
class Worker:
    pulse: Pulse  # The latest.
    seen_at: datetime
    draining: bool = False  # It ends its job and takes no other.
