"""Jobs, their leases and their results. Every write names its attempt, so a late or repeated message does no harm."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, delete, insert, select, update

from results.records import Claim, Ending, JobKind, Lease, Results, Task, from_data, to_data
from results.runs import Comparison, Job, JobState, Run, Side, Suite
from results.store.database import Database, insert_missing, now
from results.store.packing import pack, unpack
from results.store.tables import attempts, batches, jobs

LEASE = timedelta(seconds=30)
MAX_ATTEMPTS = 3


@dataclass(frozen=True, kw_only=True)
class Progress:
    job: Job
    tried: int
    expected: int


class JobStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, new: Iterable[Job]) -> list[Job]:
        with self._database.write() as connection:
            return [
                replace(job, id=connection.execute(insert(jobs).returning(jobs.c.id), _columns(job)).scalar_one())
                for job in new
            ]

    def get(self, job_id: int) -> Job | None:
        with self._database.read() as connection:
            row = connection.execute(select(jobs).where(jobs.c.id == job_id)).first()
        return _job(row) if row else None

    def lease(self, job: Job, run: Run, claim: Claim) -> Lease | None:
        """None if the job is taken or over, or if an earlier job's results now stand for it."""
        conditions = _conditions(job, run, claim)
        seen = {"conditions": conditions, "environment": claim.environment and to_data(claim.environment)}
        is_queued = (jobs.c.id == job.id) & (jobs.c.state == JobState.QUEUED)
        with self._database.write() as connection:
            if job.reusable and claim.environment and (earlier := _earlier_job(connection, job, conditions)):
                connection.execute(
                    update(jobs).where(is_queued).values(state=JobState.DONE, reused_from=earlier, **seen)
                )
                return None
            leased = {"state": JobState.LEASED, "attempt": jobs.c.attempt + 1, "leased_until": now() + LEASE}
            attempt = connection.scalar(
                update(jobs).where(is_queued).values(**leased, **seen).returning(jobs.c.attempt)
            )
            if attempt is None:
                return None
            row = {"job": job.id, "number": attempt, "worker": claim.worker, "environment": seen["environment"]}
            connection.execute(insert(attempts).values(**row, started_at=now(), expected=0, tried=0))
        return Lease(job=job.id, attempt=attempt, root=run.root, settings=run.settings, task=job.task)

    def record(self, job_id: int, attempt: int, number: int, batch: Results) -> bool:
        """Keeps a batch and renews the lease. False if the attempt no longer counts."""
        with self._database.write() as connection:
            if not connection.execute(
                update(jobs).where(_held(job_id, attempt)).values(leased_until=now() + LEASE)
            ).rowcount:
                return False
            row = {"job": job_id, "attempt": attempt, "number": number, "results": to_data(batch)}
            if batch != Results() and insert_missing(connection, batches, [row]):
                counts = {
                    "tried": attempts.c.tried + len(batch.tries),
                    "expected": attempts.c.expected + batch.expected,
                }
                connection.execute(update(attempts).where(_attempt(job_id, attempt)).values(**counts))
        return True

    def end(self, job_id: int, attempt: int, ending: Ending) -> bool:
        state = JobState.FAULT if ending.fault else JobState.DONE
        with self._database.write() as connection:
            return _end_attempt(connection, job_id, attempt, ending, state)

    def reclaim(self, run_id: int, *, worker: str | None = None) -> list[Job]:
        """Takes back leases that expired, or whose `worker` is known to be dead. Returns the jobs to send again."""
        is_lost = attempts.c.worker == worker if worker else jobs.c.leased_until < now()
        query = select(jobs).join(attempts, _attempt(jobs.c.id, jobs.c.attempt))
        with self._database.read() as connection:
            lost = connection.execute(query.where(jobs.c.run == run_id, jobs.c.state == JobState.LEASED, is_lost)).all()
        again = []
        for row in lost:
            is_last = row.attempt >= MAX_ATTEMPTS
            ending = Ending(fault=f"the worker was lost in attempt {row.attempt} of {MAX_ATTEMPTS}")
            with self._database.write() as connection:
                state = JobState.FAULT if is_last else JobState.QUEUED
                if _end_attempt(connection, row.id, row.attempt, ending, state) and not is_last:
                    again.append(_job(row))
        return again

    def abandon(self, run_id: int, reason: str, *, device: str | None = None) -> None:
        """Ends a run's unfinished jobs, on one device or on all. What they found so far stays on record."""
        where = [jobs.c.run == run_id, *([jobs.c.device == device] if device else [])]
        with self._database.write() as connection:
            queued = update(jobs).where(*where, jobs.c.state == JobState.QUEUED)
            connection.execute(queued.values(state=JobState.FAULT, fault=reason))
            for row in connection.execute(select(jobs).where(*where, jobs.c.state == JobState.LEASED)).all():
                _end_attempt(connection, row.id, row.attempt, Ending(fault=reason), JobState.FAULT)

    def progress(self, run_id: int) -> list[Progress]:
        query = select(jobs, attempts.c.tried, attempts.c.expected).outerjoin(
            attempts, _attempt(jobs.c.id, jobs.c.attempt)
        )
        with self._database.read() as connection:
            rows = connection.execute(query.where(jobs.c.run == run_id).order_by(jobs.c.id))
            return [Progress(job=_job(row), tried=row.tried or 0, expected=row.expected or 0) for row in rows]

    def comparison(self, own_jobs: list[Job]) -> Comparison:
        """From a run's jobs of one kind on one device."""
        results: dict[Side, Results] = defaultdict(Results)
        with self._database.read() as connection:
            for job in own_jobs:
                if job.state is JobState.DONE:
                    results[job.side].extend(_results(connection, job))
        head, base = (Suite(jobs=tuple(j for j in own_jobs if j.side is side), results=results[side]) for side in Side)
        return Comparison(device=own_jobs[0].device, kind=own_jobs[0].task.kind, head=head, base=base)

    def logs(self, run_id: int) -> list[tuple[Job, int, str]]:
        """Each attempt's number and output."""
        query = select(jobs, attempts.c.number, attempts.c.log).join(attempts, attempts.c.job == jobs.c.id)
        with self._database.read() as connection:
            rows = connection.execute(query.where(jobs.c.run == run_id).order_by(jobs.c.id, attempts.c.number))
            return [(_job(row), row.number, row.log or "") for row in rows]


def by_comparison(all_jobs: Iterable[Job]) -> dict[tuple[str, JobKind], list[Job]]:
    grouped = defaultdict(list)
    for job in all_jobs:
        grouped[job.device, job.task.kind].append(job)
    return grouped


def _columns(job: Job) -> dict[str, Any]:
    return {name: value for name, value in to_data(job).items() if name != "id"}


def _job(row: Row[Any]) -> Job:
    return from_data(Job, dict(row._mapping))


def _held(job_id: int, attempt: int) -> ColumnElement[bool]:
    return (jobs.c.id == job_id) & (jobs.c.attempt == attempt) & (jobs.c.state == JobState.LEASED)


def _attempt(job_id: Any, number: Any) -> ColumnElement[bool]:
    return (attempts.c.job == job_id) & (attempts.c.number == number)  # type: ignore[no-any-return]


def _end_attempt(connection: Connection, job_id: int, attempt: int, ending: Ending, state: JobState) -> bool:
    fault = ending.fault if state is JobState.FAULT else None
    if not connection.execute(update(jobs).where(_held(job_id, attempt)).values(state=state, fault=fault)).rowcount:
        return False
    its_batches = (batches.c.job == job_id) & (batches.c.attempt == attempt)
    results = Results()
    for data in connection.scalars(select(batches.c.results).where(its_batches).order_by(batches.c.number)):
        results.extend(from_data(Results, data))
    connection.execute(delete(batches).where(its_batches))
    ended = {"ended_at": now(), "fault": ending.fault, "log": ending.log, "results": pack(connection, results)}
    connection.execute(update(attempts).where(_attempt(job_id, attempt)).values(**ended))
    return True


def _conditions(job: Job, run: Run, claim: Claim) -> str:
    """All that decides a job's results, except which ops it runs."""
    parts = [
        run.commit(job.side).tree,
        run.root,
        to_data(run.settings),
        to_data(replace(job.task, ops=None)),
        job.is_retry,
    ]
    parts += [job.device, claim.probe, claim.environment and to_data(claim.environment)]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def _earlier_job(connection: Connection, job: Job, conditions: str) -> int | None:
    same = (jobs.c.conditions == conditions) & (jobs.c.state == JobState.DONE) & jobs.c.reused_from.is_(None)
    for row in connection.execute(
        select(jobs.c.id, jobs.c.task).where(same, jobs.c.run != job.run).order_by(-jobs.c.id)
    ):
        if _includes(from_data(Task, row.task), job.task):
            return int(row.id)
    return None


def _includes(earlier: Task, wanted: Task) -> bool:
    return earlier.ops is None or (wanted.ops is not None and set(wanted.ops) <= set(earlier.ops))


def _results(connection: Connection, job: Job) -> Results:
    query = select(attempts.c.results).join(jobs, _attempt(jobs.c.id, jobs.c.attempt))
    results = unpack(connection, connection.execute(query.where(jobs.c.id == (job.reused_from or job.id))).scalar_one())
    if job.reused_from and job.task.ops is not None:  # The earlier job may have run more ops.
        ops = set(job.task.ops)
        results.tries = [each for each in results.tries if each.case.is_import or not ops.isdisjoint(each.case.ops)]
        results.measurements = [each for each in results.measurements if not ops.isdisjoint(each.case.ops)]
        results.executed = [each for each in results.executed if each.op is None or each.op in ops]
    return results
