"""Runs and their reports."""

import uuid
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import Connection, Row, func, insert, select, update

from results.records import from_data, to_data
from results.report import Finding, Report, Verdict
from results.rules.lines import Code
from results.runs import Run
from results.store.database import Database, insert_missing, now
from results.store.tables import findings, fixes, op_summaries, removals, runs, sources

FINDING_COLUMNS = ("kind", "op", "device", "new", "missed")


class RunStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, run: Run) -> Run:
        with self._database.write() as connection:
            return insert_run(connection, run)

    def get(self, run_id: int) -> Run | None:
        with self._database.read() as connection:
            row = connection.execute(select(runs.c.id, runs.c.request).where(runs.c.id == run_id)).first()
        return run_of(row) if row else None

    def is_finished(self, run_id: int) -> bool:
        with self._database.read() as connection:
            return connection.scalar(select(runs.c.verdict).where(runs.c.id == run_id)) is not None

    def latest(self, *, commit: str | None = None, repository: str | None = None) -> int | None:
        """`commit` may be a prefix. Runs of whole commits go before those of edits or single cases on it."""
        query = select(runs.c.id).order_by(*([runs.c.is_history.desc()] if commit else []), runs.c.id.desc())
        if commit:
            query = query.where(runs.c.commit.startswith(commit, autoescape=True))
        else:
            query = query.where(~runs.c.imported)
        if repository:
            query = query.where(runs.c.repository == repository)
        with self._database.read() as connection:
            found: int | None = connection.scalar(query.limit(1))
        return found

    def nearest(self, library: str, ancestry: Iterable[str]) -> int | None:
        """The latest finished run on the first of these commits that has one."""
        is_history = (runs.c.library == library) & runs.c.is_history & runs.c.verdict.is_not(None)
        with self._database.read() as connection:
            rows = connection.execute(
                select(runs.c.commit, func.max(runs.c.id)).where(is_history).group_by(runs.c.commit)
            )
            latest: dict[str, int] = dict(rows.all())
        return next((latest[commit] for commit in ancestry if commit in latest), None)

    def finish(
        self, report: Report, code: Code, *, previous: int | None, still_open: Sequence[Finding], fixed: Sequence[int]
    ) -> None:
        texts = {source.blob: "\n".join(source.text) for source in code.files.values()}
        run_id = report.run.id
        with self._database.write() as connection:
            if not insert_report(connection, report, previous, {finding.identity for finding in still_open}):
                return
            insert_missing(connection, fixes, [{"run": run_id, "finding": finding} for finding in fixed])
            insert_missing(connection, removals, [{"run": run_id, "op": op} for op in code.removed_ops])
            insert_missing(connection, sources, [{"blob": blob, "text": texts[blob]} for blob in sorted(texts)])

    def report(self, run_id: int) -> Report | None:
        with self._database.read() as connection:
            return load_report(connection, run_id)


def load_report(connection: Connection, run_id: int) -> Report | None:
    row = connection.execute(select(runs).where(runs.c.id == run_id)).first()
    if not row:
        return None
    if row.verdict is None:
        problem = "the run has not finished: it is still going, or its process was killed"
        return Report(run=run_of(row), verdict=Verdict.INCOMPLETE, problems=(problem,))
    found = connection.execute(select(findings).where(findings.c.run == run_id).order_by(findings.c.id))
    parts: dict[str, Any] = {"run": run_of(row), "findings": [finding_of(each) for each in found]}
    summaries = connection.execute(select(op_summaries).where(op_summaries.c.run == run_id))
    parts["ops"] = [dict(each._mapping) for each in sorted(summaries, key=lambda each: (each.op, each.device))]
    return from_data(Report, row.conclusion | parts)


def insert_run(connection: Connection, run: Run) -> Run:
    row = {"library": run.library, "repository": run.repository, "commit": run.head.sha, "request": to_data(run)}
    row |= {"uid": uuid.uuid4().hex, "imported": run.imported, "is_history": run.is_history, "created_at": now()}
    return replace(run, id=connection.execute(insert(runs).values(row).returning(runs.c.id)).scalar_one())


def insert_report(connection: Connection, report: Report, previous: int | None, already_open: set[object]) -> bool:
    """False if the run has one already."""
    run_id = report.run.id
    conclusion = to_data(replace(report, findings=(), ops=(), carried=()))
    del conclusion["run"]
    ended = {"verdict": report.verdict, "conclusion": conclusion, "finished_at": now(), "previous": previous}
    if not connection.execute(update(runs).where(runs.c.id == run_id, runs.c.verdict.is_(None)).values(ended)).rowcount:
        return False
    rows = {
        findings: [_finding_row(each) | {"opens": each.identity not in already_open} for each in report.findings],
        op_summaries: [to_data(summary) for summary in report.ops],
    }
    for table, its_rows in rows.items():
        if its_rows:
            connection.execute(insert(table), [row | {"run": run_id} for row in its_rows])
    return True


def run_of(row: Row[*tuple[Any, ...]]) -> Run:
    return from_data(Run, row.request | {"id": row.id})


def finding_of(row: Row[*tuple[Any, ...]]) -> Finding:
    return from_data(Finding, row.rest | {name: row._mapping[name] for name in FINDING_COLUMNS})


def _finding_row(finding: Finding) -> dict[str, Any]:
    rest = to_data(finding)
    return {name: rest.pop(name) for name in FINDING_COLUMNS} | {"rest": rest}
