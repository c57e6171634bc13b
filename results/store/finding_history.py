"""Tracks findings through a branch history: which run opened each, which fixed it, and how its case was renamed."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from sqlalchemy import ColumnElement, Select, func, select, union

from results.model.figures import TrackedFinding
from results.store.branch_history import history_to, is_in, rows_in_history
from results.store.database import Database
from results.store.run_store import finding_of
from results.store.tables import blames, findings, fixes, renames


def opened_findings(run_id: int, *where: ColumnElement[bool], new_or: Select[Any] | None = None) -> Select[Any]:
    """Selects the findings that this run or an earlier one opened, each with the run that fixed it as `fixed_in`.

    With `new_or`, it keeps only those that were new in their run, and those whose id that query selects.
    """
    history = history_to(run_id)
    fixed_in = select(func.min(fixes.c.run)).where(fixes.c.finding == findings.c.id, is_in(history, fixes.c.run))
    query = select(findings, fixed_in.scalar_subquery().label("fixed_in"))
    query = query.where(is_in(history, findings.c.run), *where)
    if new_or is None:
        return query.where(findings.c.opens)
    # Pull requests and comparisons of toolchains have most of the new findings. Probing the index for each run of the
    # history skips those, and `IS NOT` keeps the planner from scanning that index instead of looking up the ids.
    new = select(findings.c.id).where(findings.c.opens, findings.c.new, findings.c.run.in_(select(history.c.id)))
    return query.where(findings.c.id.in_(union(new, new_or)), findings.c.opens.is_not(False))


def track(database: Database, run_id: int, query: Select[Any]) -> list[TrackedFinding]:
    """Runs a query made by `opened_findings`, and returns the newest findings first.

    Each finding names its case by the id that the case has at this run, or had when the finding was fixed.
    """
    renamed = defaultdict(list)
    with database.read() as connection:
        rows = sorted(connection.execute(query), key=lambda row: (-row.run, row.id))
        for row in rows_in_history(connection, renames, run_id) if rows else ():
            for entry in row.entries:
                renamed[entry["op"], entry["device"]].append((row.run, entry))
    tracked = []
    for row in rows:
        finding, last = finding_of(row), row.run
        for run, entry in renamed.get((finding.op, finding.device), ()):
            if last < run <= (row.fixed_in or run) and entry["old"] == finding.case:
                test = finding.test and entry["new"].removesuffix(finding.case.removeprefix(finding.test))
                is_untested = entry["is_untested"] and finding.passed_on_base
                finding, last = replace(finding, case=entry["new"], test=test, is_untested=is_untested), run
        tracked.append(TrackedFinding(id=row.id, finding=finding, opened_in=row.run, fixed_in=row.fixed_in))
    return tracked


def new_findings(database: Database, run_id: int, max_fixed: int | None) -> list[TrackedFinding]:
    """Returns the findings, up to this run, that were new against their run's base or came with a new environment.

    Of the runs whose findings are all fixed, only the `max_fixed` most recently fixed are included. None includes all.
    """
    query = opened_findings(run_id, new_or=select(blames.c.finding))
    if max_fixed is not None:
        fixed_in = query.selected_columns.fixed_in
        by_run = query.with_only_columns(findings.c.run, func.count() - func.count(fixed_in), func.max(fixed_in))
        rows = database.rows(by_run.group_by(findings.c.run))
        fixed = sorted(((last, run) for run, left, last in rows if not left), reverse=True)[:max_fixed]
        query = query.where(findings.c.run.in_([run for run, left, _ in rows if left] + [run for _, run in fixed]))
    return track(database, run_id, query)
