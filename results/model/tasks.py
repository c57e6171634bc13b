"""What a job is asked to do, and the messages with which a worker takes and ends it."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum

from results.model.cases import CONFORMANCE, Case
from results.model.environments import Environment
from results.model.job_kinds import JobKind
from results.model.replays import RecordedCall
from results.model.settings import Settings


class Variant(StrEnum):
    """An additional way to run the head's source, for a commit that changes its tests or its settings."""

    OLD_TESTS = "old-tests"  # With the base's tests.
    NEW_SETTINGS = "new-settings"  # With the head's own kernelfarm.toml, which applies from the next commit.


@dataclass(frozen=True, kw_only=True)
class PairedTest:
    """The cases of one benchmark test that a paired job times."""

    head: str  # The test's id on each side.
    base: str
    ops: tuple[str, ...]
    names: tuple[tuple[str, str], ...]  # Each case's name on the head and on the base.
    has_reference: bool = False  # All of these cases already have a time for torch, which is not measured again.


@dataclass(frozen=True, kw_only=True)
class Task:
    """The work of one job, whichever card does it."""

    kind: JobKind
    ops: tuple[str, ...] | None = None  # None for all ops.
    without: tuple[str, ...] = ()  # Ops to leave out, because other jobs of the run cover them.
    cases: tuple[str, ...] | None = None  # The ids of the cases to run. None for all cases of those ops.
    shard: int = 0  # The cases are divided among `shards` jobs, so that several cards can share one op.
    shards: int = 1
    rounds: int = 1  # How often to try each case, every time in a fresh process.
    cold_rounds: int = 0  # The first this many rounds start with empty caches, and ignore `in_context`.
    in_context: bool = False  # Before each case, replay the cases of `ops` that preceded it, without recording them.
    paired: bool = False  # Base and head take turns on the card, so the job needs both commits.
    timed: tuple[PairedTest, ...] = ()  # What a paired job times, in `rounds` pairs of processes.
    look: int = 0  # How many rounds of paired jobs came before it.
    conformance: bool = False  # It also compares its ops with torch's own results.
    omitted: tuple[str, ...] = ()  # Cases that `in_context` does not replay, because they always end their process.
    seeds: tuple[tuple[str, str], ...] = ()  # Cases of the base, each with the head's case whose seed it takes.
    variant: Variant | None = None
    # It is a coverage job that tells the accuracy rules whether a test was rewritten or lost.
    for_accuracy: bool = False
    calls: tuple[RecordedCall, ...] = ()  # If there are any, the job replays these calls instead of running tests.
    # Functions, each after its op. If there are any, the job spoils their results to see whether the tests notice.
    spoils: tuple[tuple[str, str], ...] = ()
    # Conformance cases, each with the id of a sample. If there are any, the job runs only those samples.
    samples: tuple[tuple[str, str], ...] = ()
    since: str | None = None  # A base older than the run's, used because these ops were not judged after it.

    @property
    def conforms(self) -> bool:
        """Whether the job runs any conformance cases."""
        if self.cases:
            return self.kind.traits.checks_accuracy and any(case.startswith(CONFORMANCE) for case in self.cases)
        return self.conformance

    @property
    def is_beyond_tests(self) -> bool:
        """Whether it replays calls, spoils results or runs samples, and so says nothing of the tests' outcomes."""
        return bool(self.calls or self.spoils or self.samples)

    @property
    def may_overlap(self) -> bool:
        """Whether it can run beside the run's other jobs, which needs the same checkouts and caches as theirs."""
        return not (self.variant or self.since or self.cold_rounds)

    def covers(self, ops: Collection[str]) -> bool:
        """Whether a case that has these ops belongs to this job."""
        return (self.ops is None or any(op in self.ops for op in ops)) and not any(op in self.without for op in ops)

    def includes(self, case: Case) -> bool:
        """Whether the job, or another shard of it, is asked to run this case.

        The import of a conftest.py has no op, and is part of any job.
        """
        is_named = self.cases is None or not {case.id, case.parent, case.file}.isdisjoint(self.cases)
        return is_named and not self.is_beyond_tests and (not case.ops or self.covers(case.ops))


@dataclass(frozen=True, kw_only=True)
class UpcomingJob:
    """A queued job of the same run and device. A worker may import the library for it ahead of time."""

    task: Task
    is_base: bool = False


@dataclass(frozen=True, kw_only=True)
class Lease:
    """A worker's right to do a job. Its results count while `attempt` is the job's latest."""

    job: int
    attempt: int
    root: str  # The library's folder in its repository.
    settings: Settings
    task: Task
    plain_ops: tuple[str, ...] = ()  # `settings.plain_ops`, plus those that the preset finds in this commit.
    stands_for: tuple[tuple[str, tuple[str, ...]], ...] = ()  # Entries for `Conformance.ops` that the preset finds.
    spot_seconds: tuple[tuple[str, float], ...] = ()  # The ops that get spot checks in this job, with their budgets.
    base_source: tuple[str, ...] = ()  # For a paired job: `settings.source` as the base has it.
    base_settings: Settings | None = None  # The base's settings, if they differ. Its checkout is built with them.
    untrusted: bool = False  # The job runs a fork's code. Only an isolated worker gets it, and uses separate caches.
    run: int = 0  # Jobs of one run may share an import of the library.
    is_base: bool = False
    upcoming: tuple[UpcomingJob, ...] = ()
    toolchain: str | None = None  # The name of the toolchain that the job runs under. None for the default one.
    base_toolchain: str | None = None  # The same for the base's processes of a paired job.
    may_overlap: bool = False  # The worker may ask for other jobs of the run, and do them beside this one.


@dataclass(frozen=True, kw_only=True)
class Claim:
    """A worker's request for a lease."""

    worker: str
    probe: str  # A digest of the probe's code.
    environment: Environment | None  # None if the library's Python would not start; the job then ends in a fault.
    toolchains: tuple[Environment, ...] = ()  # The worker's named toolchains.

    def environment_of(self, toolchain: str | None) -> Environment | None:
        return next(
            (each for each in (self.environment, *self.toolchains) if each and each.toolchain == toolchain), None
        )


@dataclass(frozen=True, kw_only=True)
class Ending:
    """A worker's message that its attempt is over."""

    fault: str | None = None  # Why the job could not be done. A fault never becomes a finding.
    log: str = ""


@dataclass(frozen=True, kw_only=True)
class TreeEntry:
    path: str
    mode: str  # Git's file mode: 100644, 100755, or 120000 for a link.
    blob: str
