"""Stores jobs, and reads back their attempts and results."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, insert, select

from results.model.cases import CONFORMANCE
from results.model.job_kinds import JobKind
from results.model.job_results import Phase, Results
from results.model.progress import RunProgress, TimeSpent
from results.model.runs import Comparison, Job, JobState, Progress, Side, Suite
from results.model.serialization import from_data, to_data
from results.model.tasks import Variant
from results.rules.time_spent import TimedAttempt, time_spent
from results.store.database import Database, now
from results.store.early_failures import EarlyFailures
from results.store.packing import unpack
from results.store.tables import attempts, jobs, runs

IS_UNFINISHED = jobs.c.state.in_([JobState.QUEUED, JobState.LEASED])


@dataclass(frozen=True, kw_only=True)
class Waiting:
    """A queued job, without its task, which only the worker needs."""

    id: int
    run: int
    device: str
    since: datetime


@dataclass(frozen=True, kw_only=True)
class AttemptRecord:
    job: Job
    number: int
    worker: str
    started_at: datetime
    ended_at: datetime | None
    fault: str | None
    log: str


class JobStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, new: Iterable[Job]) -> list[Job]:
        with self._database.write() as connection:
            return insert_jobs(connection, new)

    def get(self, job_id: int) -> Job | None:
        return next(map(job_of, self._database.rows(select(jobs).where(jobs.c.id == job_id))), None)

    def waiting(self) -> list[Waiting]:
        query = select(jobs.c.id, jobs.c.run, jobs.c.device, jobs.c.queued_at).where(jobs.c.state == JobState.QUEUED)
        rows = self._database.rows(query.order_by(jobs.c.id))
        return [Waiting(id=row.id, run=row.run, device=row.device, since=row.queued_at or now()) for row in rows]

    def unfinished(self) -> set[tuple[int, str]]:
        """Returns each pair of run and device that has a queued or leased job."""
        return set(map(tuple, self._database.rows(select(jobs.c.run, jobs.c.device).where(IS_UNFINISHED).distinct())))

    def progress(self, run_id: int) -> list[Progress]:
        query = select(jobs, *attempts.c["tried", "expected", "started_at", "ended_at"])
        query = query.outerjoin(attempts, of_attempt(jobs.c.id, jobs.c.attempt))
        rows = self._database.rows(query.where(jobs.c.run == run_id).order_by(jobs.c.id))
        return [
            Progress(
                job=job_of(row),
                tried=row.tried or 0,
                expected=row.expected or 0,
                seconds=max(0, ((row.ended_at or now()) - row.started_at).total_seconds()) if row.started_at else 0,
            )
            for row in rows
        ]

    def run_progress(self, run_id: int) -> RunProgress:
        return RunProgress(jobs=self.progress(run_id), failures=EarlyFailures(self._database).of(run_id))

    def of_run(self, run_id: int) -> list[Job]:
        return [progress.job for progress in self.progress(run_id)]

    def comparison(self, own_jobs: list[Job]) -> Comparison:
        """Loads the results of one group of `by_comparison`: a run's jobs of one kind on one device."""
        parts: dict[Side | Variant, list[Job]] = defaultdict(list)
        for job in own_jobs:
            parts[job.task.variant or job.side].append(job)
        with self._database.read() as connection:
            head, base, old, new = (_suite(connection, parts[part]) for part in (*Side, *Variant))
        device, kind, since = _comparison_of(own_jobs[0])
        return Comparison(device=device, kind=kind, since=since, head=head, base=base, old_tests=old, new_settings=new)

    def results_so_far(self, job: Job) -> Results:
        """Returns what the job's latest attempt had sent when it ended in a fault. No verdict may rest on it."""
        with self._database.read() as connection:
            return _results(connection, job) if job.attempt else Results()

    def time_spent(self, run_id: int) -> tuple[TimeSpent, ...]:
        """Returns where the run's time went, on each device on which a job ran."""
        own = attempts.c["started_at", "ended_at", "results", "worker", "fault"]
        query = select(jobs.c.device, runs.c.created_at, *own)
        query = query.select_from(attempts.join(jobs).join(runs)).where(runs.c.id == run_id)
        by_device = defaultdict(list)
        with self._database.read() as connection:
            for row in connection.execute(query.where(attempts.c.ended_at.is_not(None)).order_by(jobs.c.id)):
                start, end = ((time - row.created_at).total_seconds() for time in (row.started_at, row.ended_at))
                phases = from_data(dict[Phase, float], (row.results or {}).get("phases", {}))
                by_device[row.device].append(TimedAttempt(start, end, phases, row.worker, bool(row.fault)))
        return tuple(time_spent(device, own) for device, own in by_device.items())

    def attempts(self, run_id: int) -> list[AttemptRecord]:
        own = attempts.c["number", "worker", "started_at", "ended_at", "log"]
        query = select(jobs, *own, attempts.c.fault.label("its_fault")).join(attempts, attempts.c.job == jobs.c.id)
        rows = self._database.rows(query.where(jobs.c.run == run_id).order_by(jobs.c.id, attempts.c.number))
        return [
            from_data(AttemptRecord, row._asdict() | {"job": job_of(row), "fault": row.its_fault, "log": row.log or ""})
            for row in rows
        ]


def insert_jobs(connection: Connection, new: Iterable[Job]) -> list[Job]:
    added = []
    for job in new:
        columns = {name: value for name, value in to_data(job).items() if name != "id"} | {"queued_at": now()}
        added.append(replace(job, id=connection.execute(insert(jobs).returning(jobs.c.id), columns).scalar_one()))
    return added


def by_comparison(all_jobs: Iterable[Job]) -> dict[tuple[str, JobKind, str | None], list[Job]]:
    """Groups jobs by device, kind and earlier base. Each group makes one `Comparison`."""
    grouped = defaultdict(list)
    for job in all_jobs:
        grouped[_comparison_of(job)].append(job)
    return grouped


def _comparison_of(job: Job) -> tuple[str, JobKind, str | None]:
    return job.device, JobKind.ACCURACY if job.task.for_accuracy else job.task.kind, job.task.since


def job_of(row: Row[Any]) -> Job:
    return from_data(Job, row._asdict())


def of_attempt(job_id: Any, number: Any) -> ColumnElement[bool]:
    return (attempts.c.job == job_id) & (attempts.c.number == number)  # type: ignore[no-any-return]


def _suite(connection: Connection, own_jobs: list[Job]) -> Suite:
    results = Results()
    for job in own_jobs:
        if job.state is JobState.DONE:
            results.extend(_results(connection, job))
    return Suite(jobs=tuple(own_jobs), results=results)


def _results(connection: Connection, job: Job) -> Results:
    query = select(attempts.c.results).join(jobs, of_attempt(jobs.c.id, jobs.c.attempt))
    packed = connection.execute(query.where(jobs.c.id == (job.reused_from or job.id))).scalar_one()
    results = unpack(connection, packed) if packed else Results()  # Retention may have deleted them.
    if job.task.for_accuracy:  # Instrumented kernels never decide whether a case passes.
        return Results(executed=results.executed, operands=results.operands)
    if seeds := dict(job.task.seeds):
        # With another case's seed, a test may run subtests that were not asked for. Their tries are dropped.
        kept = (each for each in results.tries if each.case.id in seeds or each.case.parent not in seeds)
        results.tries = [replace(each, seeded_as=seeds.get(each.case.id)) for each in kept]
    if job.reused_from and not job.task.conforms:
        results.tries = [each for each in results.tries if each.case.file != CONFORMANCE]
    if job.reused_from:  # The earlier job's spot checks were chosen for its own run.
        results.spot_checks = []
    if job.reused_from and job.task.ops is not None:  # The earlier job may have run more ops.
        ops = set(job.task.ops)
        results.tries = [each for each in results.tries if each.case.is_import or not ops.isdisjoint(each.case.ops)]
        results.measurements = [each for each in results.measurements if not ops.isdisjoint(each.case.ops)]
        results.calls = [each for each in results.calls if each.op in ops]
        results.executed = [each for each in results.executed if each.op is None or each.op in ops]
    return results
