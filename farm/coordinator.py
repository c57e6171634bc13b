"""Takes a run from its first jobs, through the retries that their results call for, to its verdict.

All that matters is in the store, so a coordinator that starts anew adopts unfinished runs where they stand.
"""

import contextlib
import threading
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace

from sqlalchemy import Connection

from farm.conclusion import Conclusion
from farm.git import Repository
from farm.planning import Planner
from farm.presets import catalogue
from farm.sizing import expected_seconds, split_follow_ups, split_task
from results.records import Claim, Ending, Environment, JobKind, Lease, Task
from results.report import Report, Verdict
from results.rules.retries import retries
from results.runs import Comparison, Job, JobState, Run, Side, Suite
from results.store.database import Database
from results.store.jobs import JobStore, by_comparison, insert_jobs
from results.store.leases import Leases
from results.store.observations import Observations, Observed
from results.store.runs import RunStore, insert_report, insert_run

OFFLINE = "no worker has been online"


@dataclass
class Active:
    run: Run
    repository: Repository
    size: int  # Its first jobs.
    environments: dict[str, Environment] = field(default_factory=dict)  # That each device's first job had.
    settled: dict[object, Comparison] = field(default_factory=dict)  # Comparisons that need no more jobs.
    has_news: bool = True  # A job ended since the last look.


class Coordinator:
    def __init__(
        self,
        database: Database,
        send: Callable[[Job], None],
        *,
        leases: Leases | None = None,
        job_seconds: float | None = None,
        optional: Collection[str] = (),
    ) -> None:
        """Without `job_seconds` work is not split. An `optional` device that is offline leaves no gap."""
        self.jobs = JobStore(database)
        self.leases = leases or Leases(database)
        self.changed = threading.Event()  # Set when a job ends.
        self.active: dict[int, Active] = {}
        self._database = database
        self._send = send
        self._job_seconds = job_seconds
        self._optional = optional
        self._one_in_history = threading.Lock()  # A run's place depends on which others have finished.

    def start(
        self, run: Run, repository: Repository, store: Callable[[Connection, Run], Run | None] = insert_run
    ) -> Run | None:
        """None if `store` declines it."""
        is_needed = self._job_seconds or not run.plans
        observed = Observations(self._database).of(run.library) if is_needed else {}
        planner = Planner(repository, run, observed)
        run = run if run.plans else planner.planned(run.budget)
        first = self._first_jobs(run, planner, observed)
        with self._database.write() as connection:
            if not (stored := store(connection, run)):
                return None
            added = insert_jobs(connection, (replace(job, run=stored.id) for job in first))
        self.active.setdefault(stored.id, Active(stored, repository, len(added)))
        for job in added:
            self._send(job)
        self.changed.set()
        return stored

    def adopt(self, run: Run, repository: Repository) -> None:
        jobs = self.jobs.of_run(run.id)
        seen = {job.device: job.environment for job in reversed(jobs) if job.environment}
        self.active.setdefault(run.id, Active(run, repository, len(jobs), seen))

    def advance(self, run: Run) -> Report | None:
        """Does what is due, and returns the report once there is one."""
        active = self.active[run.id]
        active.has_news = False
        grouped = by_comparison(self.jobs.of_run(run.id))
        for key, jobs in grouped.items():
            if key not in active.settled and all(job.state.is_final for job in jobs):
                comparison = self.jobs.comparison(jobs)
                more = retries(comparison)
                if more and self._job_seconds:
                    more = split_follow_ups(more, comparison, self._job_seconds)
                for job in self.jobs.add(more) if more else ():
                    self._send(job)
                if not more:
                    active.settled[key] = comparison
        if len(active.settled) < len(grouped):
            return None
        return self._conclude(active, [active.settled[key] for key in grouped])

    def cancel(self, run: Run, reason: str) -> Report:
        self.leases.abandon(run.id, reason)
        active = self.active[run.id]
        grouped = by_comparison(self.jobs.of_run(run.id))
        # Failures that still lack their retries must not be blamed on the commit.
        comparisons = [active.settled.get(key) or _unusable(jobs, reason) for key, jobs in grouped.items()]
        return self._conclude(active, comparisons)

    def give_up(self, run: Run, reason: str) -> None:
        """For a run that cannot even be judged."""
        self.leases.abandon(run.id, reason)
        report = Report(run=run, verdict=Verdict.INCOMPLETE, problems=(reason,))
        with self._database.write() as connection:
            insert_report(
                connection,
                report,
                RunStore(self._database).nearest(run, self.active[run.id].repository.ancestry(run.head)),
                set(),
            )
        del self.active[run.id]

    def abandon(self, run_id: int, device: str, reason: str) -> None:
        self.leases.abandon(run_id, reason, device=device)
        self._note_news(run_id)

    def reclaim(self, *, worker: str | None = None) -> list[Job]:
        lost = self.leases.reclaim(list(self.active), worker=worker)
        for job in lost:
            self._note_news(job.run)
            if job.state is JobState.QUEUED:
                self._send(job)
        return lost

    def lease(self, job: Job, claim: Claim) -> Lease | None:
        if not (active := self.active.get(job.run)):
            return None
        listed = catalogue(active.repository, active.run.commit(job.side).tree, active.run.root, active.run.settings)
        if not (lease := self.leases.take(job, active.run, claim)):
            self._note_news(job.run)
            return None
        return replace(
            lease,
            plain_ops=(*lease.settings.plain_ops, *(op for op in listed if listed[op].is_plain)),
            stands_for=tuple((op, listed[op].stands_for) for op in listed if job.task.conforms),
        )

    def end(self, job_id: int, attempt: int, ending: Ending) -> bool:
        """False if the attempt no longer counts."""
        job = self.jobs.get(job_id)
        if not job or not (state := self.leases.end(job_id, attempt, ending)):
            return False
        if state is JobState.QUEUED:
            self._send(job)
        self._note_news(job.run)
        return True

    def source(self, job_id: int, *, base: bool = False) -> tuple[Repository, str] | None:
        """The repository and tree of a job, or of its run's base."""
        job = self.jobs.get(job_id)
        if not job or not (active := self.active.get(job.run)):
            return None
        return active.repository, active.run.commit(Side.BASE if base else job.side).tree

    def _note_news(self, run_id: int) -> None:
        if active := self.active.get(run_id):
            active.has_news = True
        self.changed.set()

    def _first_jobs(self, run: Run, planner: Planner, observed: Observed) -> list[Job]:
        is_large = self._job_seconds and None in run.ops.values() and not run.cases
        all_ops = planner.all_ops() if is_large else []
        swept = self._tasks_of_sweep(run) if is_large else {}
        jobs = []
        for kind in run.kinds:
            for side in Side if run.base else [Side.HEAD]:
                for device, ops in run.ops.items():
                    whole = Task(kind=kind, ops=ops, cases=run.cases, cold_rounds=int(run.cold))
                    tasks = [whole]
                    if side is Side.BASE and ops is None and (device, kind) in swept:
                        tasks = swept[device, kind]
                    elif self._job_seconds:
                        seconds = expected_seconds(observed, device, kind, ops or all_ops)
                        tasks = split_task(whole, seconds, self._job_seconds)
                    tasks = [replace(task, conformance=run.conforms and kind is JobKind.ACCURACY) for task in tasks]
                    jobs += [Job(run=0, device=device, side=side, task=t, reusable=side is Side.BASE) for t in tasks]
        return jobs

    def _tasks_of_sweep(self, run: Run) -> dict[tuple[str, JobKind], list[Task]]:
        """How an earlier run of all ops at the base was cut. Cut alike, the base's results can be reused."""
        found: dict[tuple[str, JobKind], list[Task]] = {}
        for earlier in RunStore(self._database).at(run.library, run.base.sha) if run.base and not run.cold else ():
            own = [job for job in self.jobs.of_run(earlier) if job.side is Side.HEAD and not job.is_retry]
            for key, jobs in by_comparison(own).items():
                if any(job.task.ops is None and not job.task.cases and not job.task.cold_rounds for job in jobs):
                    found[key] = [job.task for job in jobs]
        return found

    def _conclude(self, active: Active, comparisons: list[Comparison]) -> Report:
        offline = {
            job.device: job.fault
            for each in comparisons
            for job in each.jobs
            if job.device in self._optional and job.fault and job.fault.startswith(OFFLINE)
        }
        notes = [f"{device} is optional, and was left out: {reason}." for device, reason in offline.items()]
        run = replace(active.run, notes=(*active.run.notes, *notes))
        kept = [each for each in comparisons if each.is_usable or each.device not in offline]
        with self._one_in_history if run.is_history else contextlib.nullcontext():
            report = Conclusion(self._database, active.repository).store(run, kept)
        del self.active[run.id]
        return report


def _unusable(jobs: list[Job], reason: str) -> Comparison:
    faulted = tuple(replace(job, state=JobState.FAULT, fault=reason) for job in jobs)
    return Comparison(device=jobs[0].device, kind=jobs[0].task.kind, head=Suite(jobs=faulted), base=Suite())
