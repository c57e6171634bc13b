"""A run and its jobs, as the coordinator keeps them."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from results.plan import Plan
from results.records import Environment, JobKind, Results, Settings, Task


class Side(StrEnum):
    HEAD = "head"
    BASE = "base"


class Source(StrEnum):
    """What asked for a run."""

    LOCAL = "local"  # A command, on a farm of its own.
    PULL_REQUEST = "pull-request"
    MANUAL = "manual"  # A person, through the API.
    BISECTION = "bisection"
    BRANCH = "branch"
    CONFIRMATION = "confirmation"  # A step or creep in a branch's times, to be measured in pairs.
    SWEEP = "sweep"

    @property
    def priority(self) -> int:
        """Lower goes first."""
        return {Source.BISECTION: 3, Source.BRANCH: 6, Source.CONFIRMATION: 6, Source.SWEEP: 9}.get(self, 0)


class JobState(StrEnum):
    QUEUED = "queued"
    LEASED = "leased"
    DONE = "done"
    FAULT = "fault"

    @property
    def is_final(self) -> bool:
        return self in (JobState.DONE, JobState.FAULT)


@dataclass(frozen=True, kw_only=True)
class Commit:
    sha: str
    tree: str
    subject: str
    time: datetime
    depth: int = 0  # How many commits lead to it along first parents.

    @property
    def short(self) -> str:
        return self.sha[:10]


@dataclass(frozen=True, kw_only=True)
class Run:
    """One commit to be judged against its base."""

    id: int = 0  # Given by the store.
    repository: str
    root: str  # The library's folder in the repository.
    settings: Settings
    head: Commit  # With `working_tree`, the commit under the edits, with the edits' tree.
    base: Commit | None  # None for a root commit.
    commits: tuple[str, ...] = ()  # From the base to the head along first parents, the oldest first, without the base.
    source: Source = Source.LOCAL
    untrusted: bool = False  # The head is a fork's code.
    working_tree: bool = False
    kinds: tuple[JobKind, ...]
    vendors: dict[str, str]  # Of each device.
    plans: dict[str, Plan] = field(default_factory=dict)  # For each device. Left empty, selection makes them.
    is_sweep: bool = False  # `--ops all`.
    budget: float | None = None  # Seconds of a device's time for what selection picks.
    imported: bool = False  # It holds results from files, and judges nothing.
    cases: tuple[str, ...] | None = None  # Ids; none for all of those ops.
    cold: bool = False  # Every process starts with empty caches.
    options: tuple[str, ...] = ()  # What a command needs to reproduce a finding: --repo, --config, --python.
    notes: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()  # Known before any job starts, like a missing device.

    @property
    def library(self) -> str:
        return self.settings.name

    @property
    def ops(self) -> dict[str, tuple[str, ...] | None]:
        """For each device that has work; none for all."""
        return {device: plan.ops for device, plan in self.plans.items() if plan.ops != ()}

    @property
    def conforms(self) -> bool:
        """Whether its accuracy jobs also check ops against torch itself."""
        when = self.settings.conformance.when if self.settings.conformance else "never"
        return self.cases is None and (when == "always" or (when == "sweeps" and self.is_sweep))

    def commit(self, side: Side) -> Commit:
        return self.base if side is Side.BASE and self.base else self.head

    @property
    def is_history(self) -> bool:
        """Whether it says how ops stand at a commit of a branch."""
        if self.source is not Source.LOCAL:
            return self.source in (Source.BRANCH, Source.CONFIRMATION, Source.SWEEP)
        return not self.working_tree and self.cases is None and not self.imported


@dataclass(frozen=True, kw_only=True)
class Job:
    id: int = 0  # Given by the store.
    run: int
    device: str
    side: Side
    task: Task
    is_retry: bool = False  # It tries again some cases of an earlier job.
    reusable: bool = False  # An earlier job's results may stand for it.
    state: JobState = JobState.QUEUED
    attempt: int = 0
    fault: str | None = None
    environment: Environment | None = None
    reused_from: int | None = None


@dataclass(frozen=True, kw_only=True)
class Progress:
    job: Job
    tried: int
    expected: int


@dataclass(frozen=True, kw_only=True)
class Suite:
    """All that the jobs of one kind found for one side on one device."""

    jobs: tuple[Job, ...] = ()
    results: Results = field(default_factory=Results)


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """Head and base of one kind of job on one device."""

    device: str
    kind: JobKind
    head: Suite
    base: Suite

    @property
    def is_usable(self) -> bool:
        """Whether every job of both sides ran to its end, in one environment."""
        return all(job.state is JobState.DONE for job in self.jobs) and len({job.environment for job in self.jobs}) == 1

    @property
    def jobs(self) -> tuple[Job, ...]:
        return self.head.jobs + self.base.jobs

    @property
    def environment(self) -> Environment | None:
        return next((job.environment for job in self.jobs if job.environment), None)
