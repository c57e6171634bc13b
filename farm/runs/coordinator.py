"""Takes a run from its first jobs, through the retries that their results call for, to its verdict.

All state that matters is in the store, so a restarted coordinator resumes unfinished runs where they stopped.
"""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import timedelta
from itertools import chain

from sqlalchemy import Connection

from farm.config.farm_file import FarmConfig
from farm.git.op_list import read_op_list
from farm.git.overlay import job_files
from farm.git.repository import Repository
from farm.git.sources import read_code
from farm.planning.catch_up import earlier_parts
from farm.planning.estimates import with_estimates
from farm.planning.first_jobs import first_jobs
from farm.planning.planner import Planner
from farm.planning.sizing import split_follow_ups
from farm.runs.conclusion import Conclusion
from farm.runs.early_results import confirm_failures, failing_ops
from results.model.environments import Environment
from results.model.reports import Report
from results.model.runs import Comparison, FaultCode, Job, JobState, Run, Side
from results.model.tasks import Claim, Ending, Lease, TreeEntry, UpcomingJob
from results.rules.early_results import jobs_giving_way
from results.rules.next_jobs import follow_ups
from results.rules.spot_checks import budgets_of
from results.store.database import Database
from results.store.job_store import JobStore, by_comparison, insert_jobs
from results.store.leases import Leases
from results.store.observations import Observations
from results.store.run_store import insert_run, update_run


@dataclass
class ActiveRun:
    """A run without a verdict. The scheduler advances it from one thread at a time."""

    run: Run
    repository: Repository
    size: int  # How many jobs it started with.
    environments: dict[str, Environment] = field(default_factory=dict)  # Of the first job on each device.
    # For a run with named toolchains: all environments of the workers that run its jobs, by device.
    offers: dict[str, frozenset[Environment]] = field(default_factory=dict)
    settled: dict[object, Comparison] = field(default_factory=dict)  # The comparisons that need no more jobs.
    giving_way: set[int] = field(default_factory=set)  # The jobs whose messages are ahead of a retry's in the queue.
    needs_look: threading.Event = field(default_factory=threading.Event)  # Set when one of its jobs ends.

    @property
    def is_small(self) -> bool:
        """Whether it was not split into many jobs, so that one worker may prepare for all of them and take them."""
        return self.size <= len(Side) * len(self.run.kinds) * len(self.run.ops)


class Coordinator:
    def __init__(
        self, database: Database, config: FarmConfig, *, splits_work: bool = True, retries_faults: bool = True
    ) -> None:
        """A local run turns off `retries_faults`, since it has no other worker that could do better."""
        self.database = database
        self.jobs = JobStore(database)
        self.retries_faults = retries_faults
        lease = timedelta(seconds=config.lease_seconds)
        self.leases = Leases(database, lease=lease, attempts=config.attempts, retry_faults=retries_faults)
        self.unsent: queue.SimpleQueue[Job] = queue.SimpleQueue()  # So that no API request waits for the broker.
        self.changed = threading.Event()  # Set when any run needs a look.
        self._job_seconds = config.job_seconds if splits_work else None
        self._optional = {name for name, device in config.devices.items() if device.optional}
        self._active: dict[int, ActiveRun] = {}
        self._active_lock = threading.Lock()

    def active(self) -> dict[int, ActiveRun]:
        """Returns a snapshot of the runs that have no verdict yet, by id."""
        with self._active_lock:
            return dict(self._active)

    def forget(self, run_id: int) -> None:
        with self._active_lock:
            del self._active[run_id]

    def start(
        self, run: Run, repository: Repository, store: Callable[[Connection, Run], Run | None] = insert_run
    ) -> Run | None:
        """Plans the run, and stores it with its first jobs. Returns None if `store` declines it."""
        planner = self._planner(repository, run)
        run = planner.with_test_changes(run if run.plans else planner.planned(run.budget))
        jobs = list(first_jobs(self.database, run, planner, self._job_seconds))
        jobs = list(with_estimates(self.database, run, planner, jobs))
        with self.database.write() as connection:
            if not (stored := store(connection, run)):
                return None
            added = insert_jobs(connection, (replace(job, run=stored.id) for job in jobs))
        self._activate(ActiveRun(stored, repository, len(added)))
        self._send(added)
        return stored

    def resume(self, run: Run, repository: Repository) -> None:
        jobs = self.jobs.of_run(run.id)
        environments = {job.device: job.environment for job in reversed(jobs) if job.environment}
        self._activate(ActiveRun(run, repository, len(jobs), environments))

    def advance(self, active: ActiveRun) -> Report | None:
        """Adds the jobs that are due. Once there are no more, it judges the run and returns the report."""
        comparisons = self._settle(active)
        if comparisons is None or self._add_earlier_bases(active, comparisons):
            return None
        return self._conclude(active, comparisons)

    def cancel(self, active: ActiveRun, reason: str) -> Report:
        """Ends the run. Retries that were due are stored as abandoned, so that no unconfirmed failure is blamed."""
        comparisons = None
        while comparisons is None:
            self.leases.abandon(active.run.id, reason)
            comparisons = self._settle(active, send=False)
        return self._conclude(active, comparisons, is_stopped=True)

    def give_up(self, active: ActiveRun, reason: str) -> Report:
        """Ends a run that cannot be judged at all, as incomplete."""
        self.leases.abandon(active.run.id, reason)
        return Conclusion(self.database, active.repository).store_unjudged(active.run, reason)

    def abandon(self, run_id: int, device: str, reason: str, code: FaultCode | None = None) -> None:
        """Ends the run's unfinished jobs on one device, as faults."""
        self.leases.abandon(run_id, reason, device=device, code=code)
        self._wake(run_id)

    def reclaim(self, *, worker: str | None = None) -> list[Job]:
        """Takes back the jobs whose lease has expired, or those of one worker that is known to be dead."""
        lost = self.leases.reclaim(list(self.active()), worker=worker)
        self._send(job for job in lost if job.state is JobState.QUEUED)
        for job in lost:
            self._wake(job.run)
        return lost

    def lease(self, active: ActiveRun, job: Job, claim: Claim) -> Lease | None:
        if job.id in active.giving_way:
            active.giving_way.discard(job.id)
            self.unsent.put(job)
            return None
        run = active.run.against(job.task.since)
        listed = read_op_list(
            active.repository, run.commit(job.side).tree, run.root, run.settings_for(job.side, job.task.variant)
        )
        if not (lease := self.leases.take(job, active.run, claim)):
            self._wake(job.run)  # Cached results may have completed the job.
            return None
        # The base is asked about the head's samples, so it needs the head's names for them.
        named = read_op_list(active.repository, run.head.tree, run.root, run.settings) if job.task.samples else listed
        spot_seconds = budgets_of(active.run, job)
        needs_names = job.task.conforms or job.task.samples or spot_seconds
        return replace(
            lease,
            plain_ops=(*lease.settings.plain_ops, *(op for op in listed if listed[op].is_plain)),
            stands_for=tuple((op, named[op].stands_for) for op in named if needs_names),
            spot_seconds=spot_seconds,
            run=job.run,
            is_base=job.side is Side.BASE,
            upcoming=tuple(self._upcoming(active, job)),
            may_overlap=active.is_small and job.task.may_overlap and not run.named_toolchains,
        )

    def overlapping(self, job_id: int) -> list[int]:
        """Returns the ids of the queued jobs that a worker may run beside this one."""
        if not (job := self.jobs.get(job_id)):
            return []
        queued = (each for each in self.jobs.of_run(job.run) if each.state is JobState.QUEUED)
        return [each.id for each in queued if each.device == job.device and each.task.may_overlap]

    def _upcoming(self, active: ActiveRun, job: Job) -> Iterator[UpcomingJob]:
        """Lists the device's other first jobs under the same toolchain."""
        if not active.is_small or job.is_retry or job.task.since:
            return
        run = active.run
        # Spot checks often meet an old mismatch, and then need the base even if its tests do not run.
        needs_base = bool(run.base and not run.compares_toolchains and budgets_of(run, job))
        for other in self.jobs.of_run(job.run):
            is_first = not (other.is_retry or other.task.variant or other.task.since)
            is_alike = other.device == job.device and (other.side is job.side or not run.compares_toolchains)
            if is_first and is_alike and other.state is JobState.QUEUED:
                yield UpcomingJob(task=other.task, is_base=other.side is Side.BASE)
                needs_base &= other.side is Side.HEAD or other.task.kind.traits.runs_benchmarks
        if needs_base:
            yield UpcomingJob(task=job.task, is_base=True)

    def end(self, job_id: int, attempt: int, ending: Ending) -> bool:
        """Ends an attempt at a job. Returns False if that attempt no longer holds the lease."""
        job = self.jobs.get(job_id)
        if not job or not (state := self.leases.end(job_id, attempt, ending)):
            return False
        if state is JobState.QUEUED:
            self.unsent.put(job)
        self._wake(job.run)
        return True

    def source(self, job_id: int, *, base: bool = False) -> tuple[Repository, dict[str, TreeEntry]] | None:
        """Returns the repository and the files that the job runs, or with `base` the files of its run's base."""
        job = self.jobs.get(job_id)
        if not job or not (active := self.active().get(job.run)):
            return None
        run, side = active.run.against(job.task.since), Side.BASE if base else job.side
        return active.repository, job_files(active.repository, run, side, job.task.variant)

    def _planner(self, repository: Repository, run: Run) -> Planner:
        return Planner(repository, run, Observations(self.database).of(run.library))

    def _activate(self, active: ActiveRun) -> None:
        with self._active_lock:
            self._active.setdefault(active.run.id, active)
        self._wake(active.run.id)

    def _send(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            self.unsent.put(job)

    def _wake(self, run_id: int) -> None:
        if active := self.active().get(run_id):
            active.needs_look.set()
        self.changed.set()

    def _settle(self, active: ActiveRun, *, send: bool = True) -> list[Comparison] | None:
        """Adds the jobs that the results so far call for. Returns the comparisons once none needs another job."""
        grouped = by_comparison(self.jobs.of_run(active.run.id))
        for key, jobs in grouped.items():
            if key not in active.settled and all(job.state.is_final for job in jobs):
                comparison = self.jobs.comparison(jobs)
                is_timed = comparison.kind.traits.is_timed
                failing = failing_ops(self.database, active.run, comparison.device) if is_timed else ()
                if more := follow_ups(active.run.against(comparison.since), comparison, failing):
                    limit = self._job_seconds
                    added = self.jobs.add(split_follow_ups(more, comparison, limit) if limit else more)
                    self._send(added if send else ())
                    active.giving_way.update(jobs_giving_way(chain(*grouped.values()), added))
                else:
                    active.settled[key] = comparison
                confirm_failures(self.database, active.run, comparison, more)
                if send and not more and len(active.settled) < len(grouped):
                    self._parse_sources_early(active, comparison)
        return [active.settled[key] for key in grouped] if len(active.settled) == len(grouped) else None

    def _parse_sources_early(self, active: ActiveRun, comparison: Comparison) -> None:
        """Fills the cache of parsed files while other jobs still run, so that the verdict need not wait for it."""
        run = active.run
        is_short = active.is_small and None not in run.ops.values()
        if comparison.kind.traits.records_lines and comparison.is_usable and is_short and not comparison.since:
            read_code(active.repository, run, [comparison])

    def _add_earlier_bases(self, active: ActiveRun, comparisons: list[Comparison]) -> bool:
        """Adds jobs for ops that earlier runs left unjudged, and returns whether there were any.

        This step comes last, because by then the runs of earlier commits have most likely ended.
        """
        run = active.run
        if run.earlier or not (parts := earlier_parts(self.database, active.repository, run, comparisons)):
            return False
        jobs = [
            replace(job, task=replace(job.task, since=since), reusable=True)
            for since, part in parts.items()
            for job in first_jobs(self.database, part, self._planner(active.repository, part), self._job_seconds)
        ]
        with self.database.write() as connection:
            update_run(connection, run := replace(run, earlier=parts))
            added = insert_jobs(connection, jobs)
        active.run = run
        self._send(added)
        return True

    def _conclude(self, active: ActiveRun, comparisons: list[Comparison], *, is_stopped: bool = False) -> Report:
        offline = {
            job.device: job.fault
            for each in comparisons
            for job in each.jobs
            if job.device in self._optional and job.fault_code is FaultCode.NO_WORKER
        }
        notes = [f"{device} is optional, and was left out: {reason}." for device, reason in offline.items()]
        run = replace(active.run, notes=(*active.run.notes, *notes))
        return Conclusion(self.database, active.repository).store(run, comparisons, offline, is_stopped=is_stopped)
