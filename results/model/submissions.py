"""A request for a run, from the command line or a pull request to the farm's queue."""

from dataclasses import dataclass, field, fields
from datetime import datetime
from enum import StrEnum
from typing import Any

from results.model.job_kinds import JobKind
from results.model.progress import EarlyFailure
from results.model.reports import Verdict
from results.model.runs import Estimate, Progress, Source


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
class RunRequest:
    """What to run. Commands, the API, pull requests and bisection all ask for a run with this record."""

    head: str = "HEAD"  # A git revision.
    base: str | None = None  # The head is compared with its merge base with this. Default: its first parent.
    ops: str | None = None  # "a,b" or "all". Default: the ops that the change can affect.
    devices: tuple[str, ...] = ()  # Default: all of the library's devices.
    jobs: tuple[JobKind, ...] = ()  # Default: every kind of job.
    cases: tuple[str, ...] = ()  # Default: every test case of those ops.
    cold: bool = False  # Every job starts with empty compile and tuning caches.
    budget: float | None = None  # Seconds of each device's time for the selected ops.
    # The names of each side's toolchain on the workers. Default: their default one. If the two differ, `base` defaults
    # to the head itself, and `ops` to all.
    toolchain: str | None = None
    base_toolchain: str | None = None

    @property
    def named_toolchains(self) -> frozenset[str]:
        return frozenset(filter(None, [self.toolchain, self.base_toolchain]))

    def to_submission(self, **more: Any) -> "Submission":
        """Returns this request as an entry for a farm's queue, with the fields that only a `Submission` has."""
        return Submission(**{each.name: getattr(self, each.name) for each in fields(RunRequest)} | more)


@dataclass(frozen=True, kw_only=True)
class Submission(RunRequest):
    """A request in a farm's queue: what to run, who asked for it, and how far it has come."""

    id: int = 0  # The store assigns it.
    library: str
    source: Source
    head: str = field()  # Required here, as a full hash that is in the library's mirror.
    untrusted: bool = False  # The head is a fork's code, which only isolated workers may run.
    key: str | None = None  # An idempotency key: a second submission with the same library and key is not added.
    # A concurrency group, like "pull/12": a newer submission with the same library and line cancels this one.
    line: str | None = None
    branch: str | None = None  # The watched branch that the head belongs to.
    who: str | None = None
    note: str | None = None  # It is shown in the run's report.
    retry_of: int | None = None
    state: SubmissionState = SubmissionState.WAITING
    run: int | None = None
    problem: str | None = None  # Why the submission was cancelled or refused.
    created_at: datetime | None = None


@dataclass(frozen=True, kw_only=True)
class Status:
    """A submission's progress, as the API returns it."""

    submission: Submission
    verdict: Verdict | None
    jobs: list[Progress]
    offline: list[str]  # The devices that have jobs left and no worker.
    time_left: Estimate | None = None  # None before the run has jobs, and once they have all ended.
    failures: list[EarlyFailure] = field(default_factory=list)  # Only until the run has a verdict.
