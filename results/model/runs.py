"""Records for a run, its jobs, and the comparison of their results between head and base."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from enum import StrEnum
from functools import cached_property

from results.model.cases import Case
from results.model.environments import Environment
from results.model.job_kinds import JobKind
from results.model.job_results import Results
from results.model.plans import Plan
from results.model.settings import Settings, moved_path
from results.model.tasks import Task, Variant


class Side(StrEnum):
    """A side of a run. Its commit is `Run.commit(side)`, and its toolchain is `Run.toolchain_of(side)`."""

    HEAD = "head"
    BASE = "base"


class Source(StrEnum):
    """What asked for a run."""

    LOCAL = "local"  # A command that starts its own coordinator and workers.
    PULL_REQUEST = "pull-request"
    MANUAL = "manual"  # A person, through the API.
    BISECTION = "bisection"
    BRANCH = "branch"
    CONFIRMATION = "confirmation"  # Paired timing, to confirm a suspected rise in a branch's benchmark times.
    SWEEP = "sweep"
    CATCH_UP = "catch-up"  # A run of the ops that an earlier run of the branch could not judge because of a fault.
    SCHEDULE = "schedule"  # A comparison of two toolchains that the farm's settings ask for.

    @property
    def priority(self) -> int:
        """The queue priority of its jobs. A lower number goes first."""
        later = {Source.BISECTION: 3, Source.BRANCH: 6, Source.CONFIRMATION: 6, Source.CATCH_UP: 8, Source.SWEEP: 9}
        return (later | {Source.SCHEDULE: 9}).get(self, 0)


class JobState(StrEnum):
    QUEUED = "queued"
    LEASED = "leased"
    DONE = "done"
    FAULT = "fault"

    @property
    def is_final(self) -> bool:
        return self in (JobState.DONE, JobState.FAULT)


class FaultCode(StrEnum):
    """The causes of a job's fault that decisions depend on. Other faults have only their message."""

    NO_WORKER = "no-worker"  # No worker that may take the job was online for too long.


@dataclass(frozen=True, kw_only=True)
class Commit:
    sha: str
    tree: str
    subject: str
    time: datetime
    depth: int = 0  # The length of its first-parent history.

    @property
    def short(self) -> str:
        return self.sha[:10]


@dataclass(frozen=True, kw_only=True)
class Narrowing:
    """A new entry in a commit's settings that keeps later commits from being tested."""

    entry: str  # The entry as `selection_entries` writes it.
    ops: tuple[str, ...]  # Empty where it concerns the whole library.
    effect: str  # What will no longer be tested, in words.


@dataclass(frozen=True, kw_only=True)
class Run:
    """One commit, the head, to be judged by comparing it with its base."""

    id: int = 0  # Set by the store.
    repository: str
    root: str  # The library's folder in the repository.
    # The base's settings, so that a commit cannot excuse itself. Paths that the head moved are updated.
    settings: Settings
    base_settings: Settings | None = None  # The base's settings with the old paths, if the head moved any.
    next_settings: Settings | None = None  # The head's settings, if they differ. They apply from the next commit.
    has_fixed_settings: bool = False  # The settings come from a file outside both commits.
    has_heads_settings: bool = False  # The base has no usable settings, so its jobs run with the head's.
    head: Commit  # With `working_tree`, the checked-out commit, but with a tree that has the uncommitted changes.
    base: Commit | None  # None for a root commit.
    commits: tuple[str, ...] = ()  # The first-parent history after the base up to the head, the oldest first.
    toolchain: str | None = None  # The name of the head's toolchain on the workers. None for their default one.
    base_toolchain: str | None = None
    source: Source = Source.LOCAL
    untrusted: bool = False  # The head is a fork's code.
    untrusted_base: bool = False  # The base is a fork's code too, or runs with a fork's settings.
    has_chosen_base: bool = False  # A person named the base, so no earlier base is added.
    working_tree: bool = False
    kinds: tuple[JobKind, ...]
    vendors: dict[str, str]  # The vendor of each device.
    cards: dict[str, int] = field(default_factory=dict)  # How many workers each device had when the run started.
    plans: dict[str, Plan] = field(default_factory=dict)  # By device. If empty, selection fills them in.
    is_sweep: bool = False  # It runs all ops, as with `--ops all`.
    budget: float | None = None  # The seconds that the selected ops may take on each device.
    imported: bool = False  # It holds results from files, and judges nothing.
    cases: tuple[str, ...] | None = None  # The ids of the cases to run. None for all cases of the planned ops.
    cold: bool = False  # Every process starts with empty caches.
    options: tuple[str, ...] = ()  # Options that a command needs to reproduce a finding: --repo, --config, --python.
    notes: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()  # Problems that are known before any job starts, like a missing device.
    unfetched: tuple[str, ...] = ()  # The submodules and LFS files that its jobs have to do without.
    retested: tuple[str, ...] | None = ()  # The ops whose tests the commit changed. None for all ops.
    changes_benchmarks: bool = False
    same_source: bool = False  # The commit changes only tests, so the base's tests need not be run on its source.
    narrowings: tuple[Narrowing, ...] = ()
    earlier: dict[str, "Run"] = field(default_factory=dict)  # The same head with an earlier base, by `Task.since`.

    @property
    def library(self) -> str:
        return self.settings.name

    @property
    def ops(self) -> dict[str, tuple[str, ...] | None]:
        """The planned ops of each device that has work to do. None stands for all ops."""
        return {device: plan.ops for device, plan in self.plans.items() if plan.ops != ()}

    @property
    def conforms(self) -> bool:
        """Whether its accuracy jobs also compare ops with torch's own results."""
        when = self.settings.conformance.when if self.settings.conformance else "never"
        is_thorough = self.is_sweep or self.source is Source.CATCH_UP  # A catch-up may stand in for part of a sweep.
        return self.cases is None and (when == "always" or (when != "never" and is_thorough))

    def kinds_on(self, device: str) -> tuple[JobKind, ...]:
        return tuple(kind for kind in self.kinds if kind.runs_on(device))

    def commit(self, side: Side) -> Commit:
        return self.base if side is Side.BASE and self.base else self.head

    def toolchain_of(self, side: Side) -> str | None:
        return self.base_toolchain if side is Side.BASE else self.toolchain

    @property
    def named_toolchains(self) -> frozenset[str]:
        return frozenset(filter(None, [self.toolchain, self.base_toolchain]))

    @property
    def compares_toolchains(self) -> bool:
        return self.toolchain != self.base_toolchain

    @property
    def compares_only_toolchains(self) -> bool:
        """Whether both sides have the same files, so that every difference in results is the toolchain's."""
        return self.compares_toolchains and self.commit(Side.BASE).tree == self.head.tree

    def against(self, since: str | None) -> "Run":
        """The part of this run that compares the head with the earlier base `since`. For None, the run itself."""
        return self.earlier[since] if since else self

    def settings_for(self, side: Side, variant: Variant | None = None) -> Settings:
        before, settings = self.base_settings or self.settings, self.settings
        if side is Side.BASE:
            settings = before
        elif variant is Variant.OLD_TESTS:
            tests, benchmarks = (
                tuple(moved_path(path, before, settings) for path in paths)
                for paths in (before.tests, before.benchmarks)
            )
            settings = replace(settings, tests=tests, benchmarks=benchmarks)
        elif variant is Variant.NEW_SETTINGS and self.next_settings:  # Ops must keep their names to be compared.
            naming = {key: getattr(settings, key) for key in ("ops", "ignore_markers", "op_names", "ignore_ops")}
            settings = replace(self.next_settings, **naming)
        return replace(settings, name=self.library)

    @property
    def is_history(self) -> bool:
        """Whether its results become part of a branch's history."""
        if self.named_toolchains:
            return False
        if self.source is not Source.LOCAL:
            return self.source in (Source.BRANCH, Source.CONFIRMATION, Source.SWEEP, Source.CATCH_UP)
        return not self.working_tree and self.cases is None and not self.imported


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """How long some work should take."""

    seconds: float
    is_guess: bool = False  # There were no measured times to go by.


@dataclass(frozen=True, kw_only=True)
class Job:
    id: int = 0  # Set by the store.
    run: int
    device: str
    side: Side
    task: Task
    is_retry: bool = False  # It reruns some cases of an earlier job.
    reusable: bool = False  # It may take an equal, earlier job's results instead of running.
    state: JobState = JobState.QUEUED
    attempt: int = 0
    fault: str | None = None
    fault_code: FaultCode | None = None
    environment: Environment | None = None
    reused_from: int | None = None  # The earlier job whose results it took instead of running.
    estimate: Estimate | None = None  # From earlier runs. Only a run's first jobs have one.

    def follow_up(self, task: Task, *, is_retry: bool = False, reusable: bool = False) -> "Job":
        """A new job for the same run, device and side."""
        return Job(run=self.run, device=self.device, side=self.side, task=task, is_retry=is_retry, reusable=reusable)


@dataclass(frozen=True, kw_only=True)
class Progress:
    job: Job
    tried: int
    expected: int
    seconds: float = 0  # How long its latest attempt has taken so far.


@dataclass(frozen=True, kw_only=True)
class Suite:
    """The jobs of one kind for one side on one device, with their combined results."""

    jobs: tuple[Job, ...] = ()
    results: Results = field(default_factory=Results)

    @property
    def first_jobs(self) -> list[Job]:
        return [job for job in self.jobs if not job.is_retry]

    @property
    def environment(self) -> Environment | None:
        finished_first = sorted(self.jobs, key=lambda job: job.state is not JobState.DONE)
        return next((job.environment for job in finished_first if job.environment), None)


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """The head's and the base's results for one kind of job on one device. Most rules work on one comparison."""

    device: str
    kind: JobKind
    head: Suite
    base: Suite
    old_tests: Suite = field(default_factory=Suite)  # See `Variant`.
    new_settings: Suite = field(default_factory=Suite)
    since: str | None = None  # See `Task.since`.

    @property
    def jobs(self) -> tuple[Job, ...]:
        return self.head.jobs + self.base.jobs + self.old_tests.jobs + self.new_settings.jobs

    @cached_property
    def unfinished(self) -> list[Job]:
        """The jobs that gave no results. The results of the other jobs remain valid."""
        return [job for job in self.jobs if job.state is not JobState.DONE]

    @cached_property
    def environments(self) -> list[Environment | None]:
        return list(dict.fromkeys(job.environment for job in self.jobs if job.state is JobState.DONE))

    @property
    def has_one_toolchain(self) -> bool:
        """Whether the sides differ only in their commits. Otherwise a difference in results may be the toolchain's."""
        return len(self.environments) <= 1

    @property
    def is_consistent(self) -> bool:
        """Whether all jobs of each toolchain saw the same environment. They do not if a worker was upgraded."""
        return len({each and each.toolchain for each in self.environments}) == len(self.environments)

    @property
    def is_usable(self) -> bool:
        """Whether the head has results that can be compared with the base's."""
        return any(job.state is JobState.DONE for job in self.head.jobs) and self.is_consistent

    @property
    def has_tries(self) -> bool:
        return bool(self.head.results.tries or self.base.results.tries)

    @property
    def environment(self) -> Environment | None:
        """The head's environment, or the base's if no job of the head has started."""
        return self.head.environment or self.base.environment

    def has_judged(self, case: Case) -> bool:
        """Whether every job that was to run this case has finished."""
        return not any(job.task.includes(case) for job in self.unfinished)

    def has_judged_op(self, op: str) -> bool:
        return self.is_usable and not any(job.task.covers([op]) for job in self.unfinished)


@dataclass(frozen=True, kw_only=True)
class Unjudged:
    """An op that a run of a branch was to compare with a base on one device, and could not."""

    device: str
    kind: JobKind
    op: str
    base: str
    is_due: bool  # A fault was the cause, so another run may succeed without any change to the library.
    head: str | None = None  # The commit that went unjudged, if the op is yet to be run there.
    run: int = 0  # The run that left it unjudged.
    tries: int = 1
