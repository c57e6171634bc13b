"""Leases decide which worker may write a job's results.

Every write names its attempt, so a late or repeated message does no harm.
"""

import hashlib
import json
import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any

from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    LargeBinary,
    MetaData,
    Table,
    bindparam,
    delete,
    insert,
    select,
    type_coerce,
    update,
)

from results.model.cases import Try
from results.model.job_results import Results
from results.model.runs import FaultCode, Job, JobState, Run, Side
from results.model.serialization import from_data, from_json, to_data
from results.model.tasks import Claim, Ending, Lease, Task
from results.rules.early_results import first_failures
from results.store.database import Database, is_among, new_keys, now
from results.store.early_failures import add_early_failures
from results.store.job_store import IS_UNFINISHED, job_of, of_attempt
from results.store.package_lists import save_packages
from results.store.packing import pack
from results.store.tables import attempts, batches, jobs

LEASE = timedelta(seconds=30)
MAX_ATTEMPTS = 3
MAX_EXPECTED = 10_000_000

# A job whose lease expired is queued again, but keeps `leased_until`, so that its worker may come back until another
# worker takes the job.
IS_OPEN = ((jobs.c.state == JobState.LEASED) | (jobs.c.state == JobState.QUEUED)) & jobs.c.leased_until.is_not(None)
HELD = (jobs.c.id == bindparam("job_id")) & (jobs.c.attempt == bindparam("attempt_number")) & IS_OPEN
# The `batches` table without its `Packed` column type, to insert results that are already compressed.
PACKED_BATCHES = Table(
    batches.name,
    MetaData(),
    *(Column(key.name, key.type, primary_key=True) for key in batches.primary_key),
    Column("results", LargeBinary),
)
COUNT = (
    update(attempts)
    .where(of_attempt(bindparam("job_id"), bindparam("attempt_number")))
    .values(tried=attempts.c.tried + bindparam("more"), expected=attempts.c.expected + bindparam("announced"))
)


@dataclass(frozen=True, kw_only=True)
class Batch:
    job: int
    attempt: int
    number: int
    packed: bytes | None  # None for an empty batch, which only renews the lease.
    tried: int
    expected: int
    failing: dict[str | None, Try] = field(default_factory=dict)  # The first failing try of each op.

    @classmethod
    def of(cls, job: int, attempt: int, number: int, text: bytes) -> "Batch":
        """Makes a batch from `Results` as JSON. Raises `ValueError` for any other text."""
        results = from_json(Results, text)
        if not -MAX_EXPECTED < results.expected < MAX_EXPECTED:
            raise ValueError(f"a job may have at most {MAX_EXPECTED:,} tries")
        tried = len(results.tries) + len(results.replays) + len(results.spoiled)
        packed = None if results == Results() else zlib.compress(text, 1)
        return cls(
            job=job,
            attempt=attempt,
            number=number,
            packed=packed,
            tried=tried,
            expected=results.expected,
            failing=first_failures(results.tries),
        )


class Leases:
    def __init__(
        self, database: Database, *, lease: timedelta = LEASE, attempts: int = MAX_ATTEMPTS, retry_faults: bool = False
    ) -> None:
        """With `retry_faults`, a job that ends in a fault is queued again until it has used up its attempts."""
        self._database = database
        self._lease = lease
        self._attempts = attempts
        self._retry_faults = retry_faults

    def take(self, job: Job, run: Run, claim: Claim) -> Lease | None:
        """Leases the job to a worker. Returns None if it is not queued, or if it reuses an earlier job's results."""
        run = run.against(job.task.since)
        # Recorded calls are source code that the head's job wrote, so they are no more trusted than the head.
        untrusted = run.untrusted if job.side is Side.HEAD or job.task.calls else run.untrusted_base
        observed = claim.environment_of(run.toolchain_of(job.side))
        claim = replace(claim, environment=observed and observed.brief)
        conditions = _conditions(job, run, claim, untrusted)
        seen = {"conditions": conditions, "environment": claim.environment and to_data(claim.environment)}
        is_queued = (jobs.c.id == job.id) & (jobs.c.state == JobState.QUEUED)
        with self._database.write() as connection:
            if not (row := connection.execute(select(jobs).where(is_queued).with_for_update()).first()):
                return None
            if row.leased_until:
                self._close(connection, job.id, row.attempt, self._lost(row.attempt), JobState.QUEUED)
            if observed:
                save_packages(connection, observed)
            if job.reusable and claim.environment and (earlier := _earlier_job(connection, job, conditions)):
                reused = {"state": JobState.DONE, "reused_from": earlier}
                connection.execute(update(jobs).where(is_queued).values(**reused, **seen))
                return None
            attempt = row.attempt + 1
            leased = {"state": JobState.LEASED, "attempt": attempt, "leased_until": now() + self._lease}
            connection.execute(update(jobs).where(is_queued).values(**leased, **seen))
            own = {"job": job.id, "number": attempt, "worker": claim.worker, "environment": seen["environment"]}
            connection.execute(insert(attempts).values(**own, started_at=now(), expected=0, tried=0))
        return Lease(
            job=job.id,
            attempt=attempt,
            root=run.root,
            settings=run.settings_for(job.side, job.task.variant),
            base_source=run.settings_for(Side.BASE).source,
            base_settings=run.base_settings,
            task=job.task,
            untrusted=untrusted,
            toolchain=run.toolchain_of(job.side),
            base_toolchain=run.base_toolchain,
        )

    def holder(self, job_id: int, attempt: int) -> str | None:
        """Returns the worker of an attempt, or None if the attempt no longer holds the job."""
        query = select(attempts.c.worker).join(jobs, of_attempt(jobs.c.id, jobs.c.attempt)).where(HELD)
        return self._database.scalar(query.params(_parameters(job_id, attempt)))

    def record(self, job_id: int, attempt: int, number: int, results: Results) -> bool:
        """Stores a batch and renews the lease. Returns False if the attempt no longer holds the job."""
        return bool(self.record_all([Batch.of(job_id, attempt, number, json.dumps(to_data(results)).encode())]))

    def record_all(self, arrived: Sequence[Batch]) -> set[tuple[int, int]]:
        """Stores batches and renews their leases. Returns the (job, attempt) pairs that still hold a lease."""
        with self._database.write() as connection:
            open_jobs = select(jobs.c.id, jobs.c.attempt).where(
                is_among(connection, jobs.c.id, [b.job for b in arrived]), IS_OPEN
            )
            held = {
                (row.id, row.attempt) for row in connection.execute(open_jobs.order_by(jobs.c.id).with_for_update())
            }
            held &= {(batch.job, batch.attempt) for batch in arrived}
            renewed = {"state": JobState.LEASED, "leased_until": now() + self._lease}
            connection.execute(
                update(jobs).where(is_among(connection, jobs.c.id, [job for job, _ in held])).values(renewed)
            )
            full = {(b.job, b.attempt, b.number): b for b in arrived if b.packed and (b.job, b.attempt) in held}
            rows = [
                {"job": b.job, "attempt": b.attempt, "number": b.number, "results": b.packed} for b in full.values()
            ]
            counts = [
                _parameters(batch.job, batch.attempt) | {"more": batch.tried, "announced": batch.expected}
                for batch in map(full.__getitem__, new_keys(connection, PACKED_BATCHES, rows))
            ]
            if counts:
                connection.execute(COUNT, counts)
            for batch in (each for each in full.values() if each.failing):
                job = job_of(connection.execute(select(jobs).where(jobs.c.id == batch.job)).one())
                add_early_failures(connection, job, batch.failing)
        return held

    def end(self, job_id: int, attempt: int, ending: Ending) -> JobState | None:
        """Ends an attempt and returns the job's new state, or None if the attempt no longer holds the job."""
        state = JobState.DONE
        if ending.fault:
            state = JobState.QUEUED if self._retry_faults and attempt < self._attempts else JobState.FAULT
        with self._database.write() as connection:
            return state if self._close(connection, job_id, attempt, ending, state) else None

    def reclaim(self, run_ids: Collection[int], *, worker: str | None = None) -> list[Job]:
        """Takes back the expired leases, or those of a `worker` known to be dead. Returns the updated jobs."""
        is_lost = attempts.c.worker == worker if worker else jobs.c.leased_until < now()
        query = select(jobs).join(attempts, of_attempt(jobs.c.id, jobs.c.attempt))
        query = query.where(jobs.c.state == JobState.LEASED, is_lost)
        lost = [row for row in self._database.rows(query) if row.run in run_ids]
        taken = []
        for row in lost:
            with self._database.write() as connection:
                if not connection.execute(query.where(jobs.c.id == row.id).with_for_update(of=jobs)).first():
                    continue
                state = JobState.FAULT if row.attempt >= self._attempts else JobState.QUEUED
                if state is JobState.FAULT or worker:
                    self._close(connection, row.id, row.attempt, self._lost(row.attempt), state)
                else:
                    connection.execute(update(jobs).where(jobs.c.id == row.id).values(state=state, queued_at=now()))
            taken.append(replace(job_of(row), state=state))
        return taken

    def abandon(self, run_id: int, reason: str, *, device: str | None = None, code: FaultCode | None = None) -> None:
        """Ends a run's unfinished jobs as faults, on one device or on all. Their results so far are kept."""
        where = [jobs.c.run == run_id, *([jobs.c.device == device] if device else []), IS_UNFINISHED]
        with self._database.write() as connection:
            rows = connection.execute(select(jobs).where(*where).order_by(jobs.c.id).with_for_update()).all()
            connection.execute(update(jobs).where(*where).values(fault_code=code))
            for row in rows:
                if row.leased_until:
                    self._close(connection, row.id, row.attempt, Ending(fault=reason), JobState.FAULT)
            connection.execute(update(jobs).where(*where).values(state=JobState.FAULT, fault=reason))

    def _lost(self, attempt: int) -> Ending:
        return Ending(fault=f"the worker was lost in attempt {attempt} of {self._attempts}")

    def _close(self, connection: Connection, job_id: int, attempt: int, ending: Ending, state: JobState) -> bool:
        closed: dict[str, Any] = {"state": state, "leased_until": None}
        closed |= {"fault": ending.fault} if state is JobState.FAULT else {}
        closed |= {"environment": None, "queued_at": now()} if state is JobState.QUEUED else {}
        if not connection.execute(update(jobs).where(HELD).values(closed), _parameters(job_id, attempt)).rowcount:
            return False
        its_batches = (batches.c.job == job_id) & (batches.c.attempt == attempt)
        results = Results()
        raw = type_coerce(batches.c.results, LargeBinary)
        for packed in connection.scalars(select(raw).where(its_batches).order_by(batches.c.number)):
            results.extend(from_json(Results, zlib.decompress(packed)))
        connection.execute(delete(batches).where(its_batches))
        ended = {"ended_at": now(), "fault": ending.fault, "log": ending.log, "results": pack(connection, results)}
        connection.execute(update(attempts).where(of_attempt(job_id, attempt)).values(**ended))
        return True


def _parameters(job_id: int, attempt: int) -> dict[str, Any]:
    return {"job_id": job_id, "attempt_number": attempt}


def _conditions(job: Job, run: Run, claim: Claim, untrusted: bool) -> str:
    """Returns a digest of everything that decides a job's results, except which ops it runs.

    Results are reused only between jobs with the same digest. It includes `untrusted`, so a trusted job never reuses
    results from a fork's code.
    """
    parts = [
        run.commit(job.side).tree,
        run.root,
        run.unfetched,
        to_data(run.settings_for(job.side, job.task.variant)),
        to_data(replace(job.task, ops=None, conformance=False, since=None)),
    ]
    parts += [job.is_retry, job.device, claim.probe, claim.environment and to_data(claim.environment), untrusted]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def _earlier_job(connection: Connection, job: Job, conditions: str) -> int | None:
    same: ColumnElement[bool] = (jobs.c.conditions == conditions) & (jobs.c.state == JobState.DONE)
    query = select(jobs.c.id, jobs.c.task).where(same, jobs.c.reused_from.is_(None))
    query = query if job.task.since else query.where(jobs.c.run != job.run)
    for row in connection.execute(query.order_by(-jobs.c.id)):
        if _includes(from_data(Task, row.task), job.task):
            return int(row.id)
    return None


def _includes(earlier: Task, wanted: Task) -> bool:
    if wanted.conformance and not earlier.conformance:
        return False
    return earlier.ops is None or (wanted.ops is not None and set(wanted.ops) <= set(earlier.ops))
