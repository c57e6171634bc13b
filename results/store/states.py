"""Works out the latest figures of every op and file as of a run, in a time that does not grow with the history.

A run covers only some ops, so its state is the previous run's state, updated with the run's own figures. Every few runs
the state is stored as a snapshot, and reading starts from the nearest snapshot.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain, repeat
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, delete, exists, insert, select

from results.model.reports import Kind, earns_speedup
from results.rules.performance import summarise_speedups
from results.store.branch_history import history_to
from results.store.database import Database, chunks, parse_json
from results.store.details import LINE_SETS, mask, records
from results.store.tables import (
    IS_FINISHED,
    benchmarks,
    coverages,
    findings,
    op_summaries,
    removals,
    runs,
    snapshots,
    trends,
)

SNAPSHOT_RUNS = 25
SNAPSHOT_ROWS = 2_000  # This many op summaries also trigger a snapshot, so a large sweep gets one at once.
RUNS_AT_ONCE = 50
IS_SUMMED_UP = runs.c.is_history & IS_FINISHED
NOT_SUMMED_UP = ~exists().where(trends.c.run == runs.c.id)

# The fields of a cell's three lists. Each list starts with the run that measured it. Snapshots store these lists, so
# their order must not change.
ACCURACY: tuple[str, ...] = (
    "run",
    "passed",
    "failed",
    "skipped",
    "flaky",
    "unsupported",
    "status",
    "fallbacks",
    "tolerance_used",
)
ACCURACY += ("compiled",)
SPEED = ("run", "benchmarks", "speedup", "worst_speedup", "by_dtype", "bandwidth")
COVERAGE = ("run", "statements", "executed")
FIELDS = ("run", "op", "device", "origin", *ACCURACY[1:], *COVERAGE[1:], *SPEED[1:])
SUMMARIES = select(*op_summaries.c[FIELDS[:-2]])  # The last two fields come from the `benchmarks` table.


@dataclass(kw_only=True)
class State:
    """The figures as of one run. They are plain lists and not records, because a page reads thousands."""

    # By device and op: [origin, latest run, ACCURACY, SPEED, COVERAGE]. A job that never ran has None.
    cells: dict[str, dict[str, list[Any]]] = field(default_factory=dict)
    # By device and file: [run, blob, whether all ops ran on this blob, *LINE_SETS as hex masks, `KernelSight`].
    files: dict[str, dict[str, list[Any]]] | None = None  # None unless the caller asked for files.
    environments: dict[str, Any] = field(default_factory=dict)
    misses: int = 0
    runs_since: int = 0  # Runs and op summaries since the last snapshot.
    rows_since: int = 0


def state_at(connection: Connection, run_id: int, *, files: bool = False) -> State:
    ids = sorted(connection.scalars(select(history_to(run_id, to_snapshot=True).c.id)))
    wanted = [snapshots.c.figures, *([snapshots.c.files] if files else [])]
    kept = connection.execute(select(*wanted).where(snapshots.c.run.in_(ids[:1]))).first()
    state = State(**kept.figures, files=kept.files if files else None) if kept else State(files={} if files else None)
    return advance(connection, state, ids[1:] if kept else ids)


def advance(connection: Connection, state: State, ids: Sequence[int]) -> State:
    """Updates the state with the figures of these runs, in the given order."""
    for part in chunks(ids, RUNS_AT_ONCE):
        summaries, removed = _by_run(connection, SUMMARIES, part), _by_run(connection, select(removals), part)
        timed = select(*benchmarks.c["run", "op", "device", "by_dtype", "bandwidth"]).where(benchmarks.c.run.in_(part))
        speeds = {row[:3]: (parse_json(row[3]), row[4]) for row in connection.execute(timed).all()}
        conclusions = dict(connection.execute(select(runs.c.id, runs.c.conclusion).where(runs.c.id.in_(part))).all())
        for run_id in part:
            for row in summaries[run_id]:
                _apply_summary(state, row, speeds.get(row[:3], ({}, None)))
            for row in removed[run_id]:
                for cells in state.cells.values():
                    cells.pop(row.op, None)
            conclusion = conclusions[run_id] or {}
            state.environments |= dict(conclusion.get("environments", ()))
            state.misses += conclusion.get("selection_misses") or 0
            state.runs_since += 1
            state.rows_since += len(summaries[run_id])
        if state.files is not None:
            _apply_coverage(connection, state.files, part)
    return state


def _by_run(connection: Connection, query: Select[Any], ids: Sequence[int]) -> dict[int, list[Any]]:
    rows = defaultdict(list)
    for row in connection.execute(query.where(query.selected_columns.run.in_(ids))).all():
        rows[row.run].append(row)
    return rows


def _apply_summary(state: State, summary: Sequence[Any], speed: Sequence[Any]) -> None:
    row = dict(zip(FIELDS, (*summary, *speed), strict=True))
    cell = state.cells.setdefault(row["device"], {}).setdefault(row["op"], [None] * 5)
    cell[:2] = row["origin"], row["run"]
    for index, names in enumerate((ACCURACY, SPEED, COVERAGE), 2):
        if row[names[1]] is not None:  # The run had this kind of job.
            cell[index] = [row[name] for name in names]


def _apply_coverage(connection: Connection, files: dict[str, dict[str, list[Any]]], ids: Sequence[int]) -> None:
    """Updates the files with the coverage of these runs.

    A run of all ops replaces a device's files. A run of some ops adds to what earlier runs executed in the same version
    of a file, except for the lines that it reported as a coverage drop.
    """
    drops = _by_run(connection, select(findings).where(findings.c.kind + "" == Kind.COVERAGE_DROP), ids)
    query = select(coverages, runs.c.request).join(runs).where(coverages.c.run.in_(ids))
    for row in connection.execute(query.order_by(coverages.c.run)):
        whole = {device for device, plan in row.request["plans"].items() if plan.get("everything")}
        whole = set() if row.request.get("cases") else whole & set(row.files["device"])
        files |= {device: {} for device in whole}
        lost: dict[tuple[str, str], int] = defaultdict(int)
        for drop in drops[row.run]:
            lost[drop.device, drop.rest.get("file")] |= mask(drop.rest.get("lines", ()))
        for each in records(row.files):
            device, path = each["device"], each["file"]
            masks, is_whole = [each.get(name, "0") for name in LINE_SETS], device in whole
            if (old := files.setdefault(device, {}).get(path)) and old[1] == each["blob"]:
                masks, is_whole = _merged(masks, old[3:], lost.get((device, path), 0)), old[2]
            files[device][path] = [row.run, each["blob"], is_whole, *masks, each.get("kernel_lines")]


def _merged(masks: list[str], earlier: list[str], lost: int) -> list[str]:
    now, old = line_sets(masks), line_sets(earlier)
    ran = now["executed"] | old["executed"] & ~lost
    unreached = (now["unreached"] | old["unreached"]) & now["missed"] & ~ran
    now |= {"executed": ran, "unreached": unreached, "uncompiled": now["uncompiled"] & ~ran & ~unreached}
    now |= {name: now[name] & ~ran for name in ("missed", "unmeasured")}
    return [f"{bits:x}" for bits in now.values()]


def line_sets(masks: Sequence[str]) -> dict[str, int]:
    """Parses hex masks in the order of LINE_SETS. Snapshots of earlier versions have only the first three."""
    return {name: int(bits, 16) for name, bits in zip(LINE_SETS, chain(masks, repeat("0")), strict=False)}


def is_right(accuracy: Sequence[Any] | None) -> bool:
    """Applies `earns_speedup` to a cell's ACCURACY list."""
    return not accuracy or earns_speedup(accuracy[2], accuracy[6])


def shown_speed(cell: Sequence[Any]) -> Any:
    """Returns the cell's SPEED list, or None if the op's latest accuracy, which may be newer, withholds it."""
    return cell[3] if is_right(cell[2]) else None


def totals(cells: dict[str, list[Any]]) -> dict[str, Any]:
    """Adds up the cells of one device into the fields of `Totals`."""
    accuracy = [cell[2] for cell in cells.values() if cell[2]]
    coverage = [cell[4] for cell in cells.values() if cell[4]]
    return {
        "passed": sum(each[1] for each in accuracy),
        "failed": sum(each[2] or 0 for each in accuracy),
        "compiled": sum(each[9] or 0 for each in accuracy if each[9:]),
        "speedup": summarise_speedups(speed[2] for speed in map(shown_speed, cells.values()) if speed)[0],
        "statements": sum(each[1] for each in coverage),
        "executed": sum(each[2] or 0 for each in coverage),
    }


def sum_up(connection: Connection, which: ColumnElement[bool]) -> None:
    """Writes a trend point for each of these runs, and the snapshots that are due."""
    query = select(runs.c.id, runs.c.previous, runs.c.request).where(which, IS_SUMMED_UP).order_by(runs.c.id)
    state, last = State(), -1
    for run in connection.execute(query).all():
        for table in (snapshots, trends):
            connection.execute(delete(table).where(table.c.run == run.id))
        follows = run.previous == last
        state = advance(connection, state, [run.id]) if follows else state_at(connection, run.id, files=True)
        last = run.id
        devices = {device: totals(cells) for device, cells in state.cells.items() if cells}
        time = datetime.fromisoformat(run.request["head"]["time"])
        connection.execute(insert(trends), {"run": run.id, "time": time, "devices": devices})
        if state.runs_since >= SNAPSHOT_RUNS or state.rows_since >= SNAPSHOT_ROWS:
            figures = {"cells": state.cells, "environments": state.environments, "misses": state.misses}
            connection.execute(insert(snapshots), {"run": run.id, "figures": figures, "files": state.files})
            state.runs_since = state.rows_since = 0


def summarise_old_runs(database: Database) -> None:
    """Sums up the runs that an earlier version stored. Until then they read correctly, but slowly and with no trend."""
    ids = database.scalars(select(runs.c.id).where(IS_SUMMED_UP, NOT_SUMMED_UP).order_by(runs.c.id))
    for part in chunks(ids, RUNS_AT_ONCE):  # Small transactions keep the write lock short.
        with database.write() as connection:
            sum_up(connection, runs.c.id.in_(part))
