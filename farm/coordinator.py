"""Takes a run from its first jobs, through the retries that their results call for, to its verdict."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from farm.code import read_code
from farm.git import Repository
from farm.planning import Planner, observe
from farm.presets import catalogue
from results.records import Claim, Lease, Task
from results.report import FAILURES, Finding, Report
from results.rules.fixes import fixed
from results.rules.retries import retries
from results.rules.verdict import judge
from results.runs import Comparison, Job, JobState, Run, Side, Suite
from results.store.database import Database
from results.store.jobs import JobStore, by_comparison
from results.store.observations import Observations
from results.store.overview import Overviews
from results.store.runs import RunStore


@dataclass
class _Active:
    run: Run
    repository: Repository
    planner: Planner
    settled: dict[object, Comparison] = field(default_factory=dict)  # Comparisons that need no more jobs.


class Coordinator:
    def __init__(self, database: Database, send: Callable[[Job], None]) -> None:
        self.jobs = JobStore(database)
        self.changed = threading.Event()  # Set when a job ends.
        self._runs = RunStore(database)
        self._overviews = Overviews(database)
        self._observations = Observations(database)
        self._send = send
        self._active: dict[int, _Active] = {}

    def start(self, run: Run, repository: Repository) -> Run:
        planner = Planner(repository, run, {} if run.plans and not run.is_sweep else self._observations.of(run.library))
        run = self._runs.add(run if run.plans else planner.planned(run.budget))
        self._active[run.id] = _Active(run, repository, planner)
        self._queue(
            [
                Job(
                    run=run.id,
                    device=device,
                    side=side,
                    task=Task(kind=kind, ops=ops, cases=run.cases, cold_rounds=int(run.cold)),
                    reusable=side is Side.BASE,
                )
                for kind in run.kinds
                for side in (Side if run.base else [Side.HEAD])
                for device, ops in run.ops.items()
            ]
        )
        return run

    def advance(self, run: Run) -> Report | None:
        """Does what is due, and returns the report once there is one."""
        active = self._active[run.id]
        self.reclaim(run)
        grouped = by_comparison(progress.job for progress in self.jobs.progress(run.id))
        for key, jobs in grouped.items():
            if key not in active.settled and all(job.state.is_final for job in jobs):
                comparison = self.jobs.comparison(jobs)
                if not self._queue(retries(comparison)):
                    active.settled[key] = comparison
        if len(active.settled) < len(grouped):
            return None
        return self._conclude(active, [active.settled[key] for key in grouped])

    def cancel(self, run: Run, reason: str) -> Report:
        self.jobs.abandon(run.id, reason)
        grouped = by_comparison(progress.job for progress in self.jobs.progress(run.id))
        active = self._active[run.id]
        # Failures that still lack their retries must not be blamed on the commit.
        comparisons = [active.settled.get(key) or _unusable(jobs, reason) for key, jobs in grouped.items()]
        return self._conclude(active, comparisons)

    def reclaim(self, run: Run, *, worker: str | None = None) -> None:
        for job in self.jobs.reclaim(run.id, worker=worker):
            self._send(job)

    def resend(self, run: Run) -> None:
        """For a broker that lost its messages. A message too many is harmless: only one gets the lease."""
        jobs = [progress.job for progress in self.jobs.progress(run.id)]
        busy = {job.device for job in jobs if job.state is JobState.LEASED}
        for job in jobs:
            if job.state is JobState.QUEUED and job.device not in busy:
                self._send(job)

    def lease(self, job_id: int, claim: Claim) -> Lease | None:
        job = self.jobs.get(job_id)
        active = self._active.get(job.run) if job else None
        lease = self.jobs.lease(job, active.run, claim) if job and active else None
        self.changed.set()
        if not (lease and job and active):
            return None
        listed = catalogue(active.repository, active.run.commit(job.side).tree, lease.root, lease.settings)
        return replace(lease, plain_ops=(*lease.settings.plain_ops, *(op for op in listed if listed[op].is_plain)))

    def source(self, job_id: int, attempt: int, *, base: bool = False) -> tuple[Repository, str] | None:
        """The repository and tree of a job, for the attempt that holds it."""
        job = self.jobs.get(job_id)
        if (
            not job
            or (job.state, job.attempt) != (JobState.LEASED, attempt)
            or not (active := self._active.get(job.run))
        ):
            return None
        return active.repository, active.run.commit(Side.BASE if base else job.side).tree

    def _queue(self, jobs: list[Job]) -> bool:
        for job in self.jobs.add(jobs) if jobs else ():
            self._send(job)
        return bool(jobs)

    def _conclude(self, active: _Active, comparisons: list[Comparison]) -> Report:
        run, repository = active.run, active.repository
        code = read_code(repository, run, [each for each in comparisons if each.is_usable])
        report = judge(run, comparisons, code)
        previous = self._runs.nearest(run.library, repository.ancestry(run.head))
        troubles = self._overviews.troubles(previous) if previous else []
        still_open = {trouble.id: trouble.finding for trouble in troubles if trouble.fixed_in is None}
        if run.is_sweep and run.base:
            report = self._count_misses(active, report, previous, {finding.identity for finding in still_open.values()})
        gone = list(fixed(still_open.items(), report, comparisons, code)) if run.cases is None else []
        self._runs.finish(report, code, previous=previous, still_open=list(still_open.values()), fixed=gone)
        if run.cases is None:
            self._observations.add(run.library, observe(comparisons, code), is_sweep=run.is_sweep and run.is_history)
        del self._active[run.id]
        return self._overviews.with_carried(report)

    def _count_misses(self, active: _Active, report: Report, previous: int | None, already_open: set[object]) -> Report:
        """Marks the failures that selection would not have run, since the base or since their op last ran."""
        earlier = self._overviews.at(previous) if previous else None

        def is_missed(finding: Finding) -> bool:
            if finding.kind not in FAILURES or not finding.op or finding.identity in already_open:
                return False
            cell = earlier.cells.get((finding.op, finding.device)) if earlier else None
            last = (
                earlier.runs[cell.accuracy_run].head if earlier and cell and cell.accuracy_run in earlier.line else None
            )
            since = active.run.base if finding.new else last
            return bool(
                since and active.repository.has_tree(since.tree) and active.planner.was_passed_over(finding, since.tree)
            )

        findings = tuple(replace(finding, missed=is_missed(finding)) for finding in report.findings)
        return replace(report, findings=findings, selection_misses=sum(finding.missed for finding in findings))


def _unusable(jobs: list[Job], reason: str) -> Comparison:
    faulted = tuple(replace(job, state=JobState.FAULT, fault=reason) for job in jobs)
    return Comparison(device=jobs[0].device, kind=jobs[0].task.kind, head=Suite(jobs=faulted), base=Suite())
