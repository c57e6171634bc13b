"""Stores runs and their reports, and links each finished run into its branch history."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from sqlalchemy import ColumnElement, Connection, delete, func, insert, literal, select, update

from results.model.progress import TimeSpent
from results.model.regressions import presumed_blame
from results.model.reports import Finding, Report, Verdict
from results.model.runs import Run, Source, Unjudged
from results.model.serialization import from_data, to_data
from results.rules.fixes import FindingChanges, Rename
from results.rules.line_coverage import CommitSource
from results.rules.timing_trends import Times
from results.store import details, history_changes, states
from results.store.database import AnyRow, Database, chunks, insert_missing, now
from results.store.integration_tables import marks
from results.store.tables import (
    IS_FINISHED,
    blames,
    early_failures,
    findings,
    fixes,
    op_summaries,
    removals,
    runs,
    sources,
    submissions,
    timings,
)

FINDING_COLUMNS = ("kind", "op", "device", "new", "missed")
COMMITS_AT_ONCE = 200
RECENT_RUNS = 5
OUTDATED = "(outdated run) "  # The start of the name of the saved value that marks such a run.


class RunStore:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, run: Run) -> Run:
        with self._database.write() as connection:
            return insert_run(connection, run)

    def get(self, run_id: int) -> Run | None:
        return next(iter(self._where(runs.c.id == run_id)), None)

    def uid(self, run_id: int) -> str | None:
        return self._database.scalar(select(runs.c.uid).where(runs.c.id == run_id))

    def with_uid(self, uid: str) -> Run | None:
        return next(iter(self._where(runs.c.uid == uid)), None)

    def is_finished(self, run_id: int) -> bool:
        return self._database.scalar(select(runs.c.verdict).where(runs.c.id == run_id)) is not None

    def latest(
        self, *, commit: str | None = None, repository: str | None = None, library: str | None = None
    ) -> int | None:
        """Returns the id of the latest run that matches.

        `commit` may be a prefix of the hash, and so may the commit that a file was imported for. With `commit`, runs in
        a branch history are preferred to runs of uncommitted changes or single cases. Without it, the farm's own runs
        are preferred to imported ones.
        """
        query = select(runs.c.id).order_by(runs.c.is_history.desc() if commit else runs.c.imported, runs.c.id.desc())
        query = query.where(runs.c.library == library if library else runs.c.recorded.is_(None))
        if commit:
            is_shorter = runs.c.imported & (runs.c.commit != "") & literal(commit).startswith(runs.c.commit)
            query = query.where(runs.c.commit.startswith(commit, autoescape=True) | is_shorter)
        elif not library:
            query = query.where(~runs.c.imported)
        if repository:
            query = query.where(runs.c.repository == repository)
        return self._database.scalar(query.limit(1))

    def at(self, library: str, commit: str) -> list[int]:
        """Returns the runs of this commit that are part of a branch history, the oldest first."""
        query = select(runs.c.id).where(runs.c.library == library, runs.c.commit == commit, runs.c.is_history)
        return self._database.scalars(query.order_by(runs.c.id))

    def recent_time_spent(self, library: str) -> list[TimeSpent]:
        """Returns where the time of the library's last few runs went, the newest first."""
        query = select(runs.c.conclusion).where(runs.c.library == library, ~runs.c.imported, IS_FINISHED)
        conclusions = self._database.scalars(query.order_by(runs.c.id.desc()).limit(RECENT_RUNS))
        return [from_data(TimeSpent, each) for own in conclusions for each in own.get("time_spent", ())]

    def is_overtaking(self, run: Run) -> bool:
        """Whether an earlier run of one of the library's watched branches has not finished yet."""
        query = select(runs.c.id).join(submissions, submissions.c.run == runs.c.id).filter_by(source=Source.BRANCH)
        query = query.where(runs.c.library == run.library, runs.c.id < run.id, runs.c.verdict.is_(None))
        return self._database.scalar(query.limit(1)) is not None

    def nearest(self, run: Run, ancestry: Sequence[str]) -> int | None:
        """Finds the first of these commits that has a finished run older than `run`, and returns its latest one."""
        query = select(runs.c.commit, func.max(runs.c.id)).group_by(runs.c.commit)
        query = query.where(runs.c.library == run.library, runs.c.is_history, IS_FINISHED, runs.c.id < run.id)
        for commits in chunks(ancestry, COMMITS_AT_ONCE):
            if latest := {row[0]: row[1] for row in self._database.rows(query.where(runs.c.commit.in_(commits)))}:
                return next(int(latest[commit]) for commit in commits if commit in latest)
        return None

    def last_before(self, run: Run) -> int | None:
        """Returns the latest finished run of the same branch that is older than `run`. It needs no repository."""
        branch = select(submissions.c.branch).where(submissions.c.run == run.id).correlate(None).scalar_subquery()
        query = select(func.max(runs.c.id)).outerjoin(submissions, submissions.c.run == runs.c.id)
        query = query.where(runs.c.library == run.library, runs.c.is_history, IS_FINISHED, runs.c.id < run.id)
        return self._database.scalar(query.where(submissions.c.branch.is_not_distinct_from(branch)))

    def finish(
        self,
        report: Report,
        code: CommitSource,
        *,
        previous: int | None,
        still_open: Sequence[Finding],
        fixed: Sequence[int],
        renames: Sequence[Rename] = (),
        unjudged: tuple[Sequence[Unjudged], Sequence[Unjudged]] = ((), ()),
        times: Mapping[tuple[str, str], Times] | None = None,
        follows: Callable[[str], bool] = lambda _: True,
    ) -> None:
        """Stores a run's report, and adds the run to its branch history after `previous`.

        Later runs of the branch may have finished first. The run is then inserted before them, and they become
        `outdated`. `follows` says whether a commit descends from the run's commit, which is no longer so after a force
        push. `unjudged` holds the entries that the run adds, and the earlier entries that it closes.
        """
        texts = {source.blob: "\n".join(source.text) for source in code.files.values()}
        run_id = report.run.id
        repeated: set[object] = {finding.identity for finding in still_open}
        with self._database.write() as connection:
            if not insert_report(connection, report, previous, repeated):
                return
            insert_missing(connection, fixes, [{"run": run_id, "finding": finding} for finding in fixed])
            insert_missing(connection, removals, [{"run": run_id, "op": op} for op in code.removed_ops])
            insert_missing(connection, sources, [{"blob": blob, "text": texts[blob]} for blob in sorted(texts)])
            rows = [
                {"run": run_id, "op": op, "device": device, "environment": each.environment, "times": each.by_test}
                for (op, device), each in (times or {}).items()
            ]
            insert_missing(connection, timings, rows)
            if not report.run.is_history:
                return
            history_changes.store(connection, run_id, renames, *unjudged)
            overtakers = []
            if report.run.source is not Source.LOCAL:
                connection.execute(update(runs).where(runs.c.id == run_id).values(followed_up=False))
                overtakers = _splice(connection, report.run, previous, follows)
            if len(repeated) < len(report.findings) or fixed or renames or any(unjudged):
                insert_missing(connection, marks, [{"name": f"{OUTDATED}{each}", "value": each} for each in overtakers])
            # Other branches may have forked from one of those runs, so all later runs are summed up again.
            later = (runs.c.library == report.run.library) & (runs.c.id >= run_id)
            states.sum_up(connection, later if overtakers else runs.c.id == run_id)

    def outdated(self, library: str) -> list[tuple[int, int]]:
        """Returns the runs that have to be amended, the oldest first, each with its previous run."""
        numbers = self._database.scalars(select(marks.c.value).where(marks.c.name.startswith(OUTDATED)))
        query = select(runs.c.id, runs.c.previous).where(runs.c.library == library, runs.c.id.in_(numbers))
        return [(row.id, row.previous) for row in self._database.rows(query.order_by(runs.c.id))] if numbers else []

    def mark_up_to_date(self, run_id: int) -> None:
        self._database.execute(delete(marks).where(marks.c.name == f"{OUTDATED}{run_id}"))

    def amend(
        self, run_id: int, finding_changes: FindingChanges, unjudged: tuple[Sequence[Unjudged], Sequence[Unjudged]]
    ) -> None:
        """Replaces what a run opened, fixed, renamed and left unjudged, after a run was inserted before it."""
        repeated = {finding.identity for finding in finding_changes.repeated}
        with self._database.write() as connection:
            for row in connection.execute(select(findings).where(findings.c.run == run_id)).all():
                finding = finding_of(row)
                if row.opens != (opens := finding.identity not in repeated):
                    changed = {"opens": opens, "new": opens if finding.since else finding.new}
                    connection.execute(update(findings).where(findings.c.id == row.id).values(changed))
                    connection.execute(update(runs).where(runs.c.id == run_id).values(followed_up=False))
            connection.execute(delete(fixes).where(fixes.c.run == run_id))
            insert_missing(
                connection, fixes, [{"run": run_id, "finding": finding} for finding in finding_changes.fixed]
            )
            history_changes.store(connection, run_id, finding_changes.renames, *unjudged)

    def awaiting_follow_up(self, library: str) -> list[Run]:
        return self._where(runs.c.library == library, runs.c.followed_up.is_(False))

    def mark_followed_up(self, run_id: int) -> None:
        self._database.execute(update(runs).where(runs.c.id == run_id).values(followed_up=True))

    def report(self, run_id: int) -> Report | None:
        with self._database.read() as connection:
            return load_report(connection, run_id)

    def _where(self, *conditions: ColumnElement[bool]) -> list[Run]:
        query = select(runs.c.id, runs.c.request).where(*conditions).order_by(runs.c.id)
        return list(map(run_of, self._database.rows(query)))


def _splice(connection: Connection, run: Run, previous: int | None, follows: Callable[[str], bool]) -> list[int]:
    """Inserts a run before the later runs of its branch that finished first, and returns their ids."""
    branch = select(submissions.c.branch).where(submissions.c.run == run.id).scalar_subquery()
    later = select(runs.c.id, runs.c.previous, runs.c.commit).join(submissions, submissions.c.run == runs.c.id)
    later = later.where(runs.c.library == run.library, submissions.c.branch == branch, runs.c.id > run.id)
    rows = connection.execute(later.where(runs.c.is_history, IS_FINISHED).order_by(runs.c.id))
    overtakers: list[int] = []
    for row in rows.all():
        if row.previous == (overtakers[-1] if overtakers else previous) and follows(row.commit):
            overtakers.append(row.id)
    if overtakers:
        connection.execute(update(runs).where(runs.c.id == overtakers[0]).values(previous=run.id))
    return overtakers


def finished_runs(connection: Connection, library: str | None) -> Sequence[int]:
    """Returns the ids of the finished runs of one library, or of all, the oldest first."""
    query = select(runs.c.id).where(IS_FINISHED).order_by(runs.c.id)
    return connection.scalars(query.filter_by(library=library) if library else query).all()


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
    parts["ops"] = [each._asdict() for each in sorted(summaries, key=lambda each: (each.op, each.device))]
    return from_data(Report, details.load(connection, run_id, row.conclusion) | parts)


def insert_run(connection: Connection, run: Run) -> Run:
    row = {"library": run.library, "repository": run.repository, "commit": run.head.sha, "request": to_data(run)}
    row |= {"uid": uuid.uuid4().hex, "imported": run.imported, "is_history": run.is_history, "created_at": now()}
    return replace(run, id=connection.execute(insert(runs).values(row).returning(runs.c.id)).scalar_one())


def update_run(connection: Connection, run: Run) -> None:
    connection.execute(update(runs).where(runs.c.id == run.id).values(request=to_data(run)))


def insert_report(connection: Connection, report: Report, previous: int | None, already_open: set[object]) -> bool:
    """Stores the report. Returns False, and stores nothing, if the run already has one."""
    run_id = report.run.id
    whole = to_data(replace(report, findings=(), ops=(), carried=()))
    del whole["run"]
    ended = {"verdict": report.verdict, "conclusion": details.without(whole), "finished_at": now()}
    unfinished = update(runs).where(runs.c.id == run_id, runs.c.verdict.is_(None))
    if not connection.execute(unfinished.values(**ended, previous=previous)).rowcount:
        return False
    connection.execute(delete(early_failures).filter_by(run=run_id))
    rows = {
        findings: [_finding_row(each) | {"opens": each.identity not in already_open} for each in report.findings],
        op_summaries: [to_data(summary) for summary in report.ops],
    }
    for table, its_rows in rows.items():
        if its_rows:
            connection.execute(insert(table), [row | {"run": run_id} for row in its_rows])
    if any(each.environment_change for each in report.findings):
        _blame_environment(connection, report.run)
    details.store(connection, run_id, whole)
    return True


def _blame_environment(connection: Connection, run: Run) -> None:
    """These findings are not `new`, so it is their row in `blames` that makes them part of a regression."""
    found = {row.id: finding_of(row) for row in connection.execute(select(findings).filter_by(run=run.id, new=False))}
    rows = [
        {"finding": number, "library": run.library, "commit": None, "blame": to_data(presumed_blame(run, each))}
        for number, each in found.items()
        if each.environment_change
    ]
    insert_missing(connection, blames, rows)


def run_of(row: AnyRow) -> Run:
    return from_data(Run, row.request | {"id": row.id})


def finding_of(row: AnyRow) -> Finding:
    return from_data(Finding, row.rest | {name: getattr(row, name) for name in FINDING_COLUMNS})


def _finding_row(finding: Finding) -> dict[str, Any]:
    rest = to_data(finding)
    return {name: rest.pop(name) for name in FINDING_COLUMNS} | {"rest": rest}
