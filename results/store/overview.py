"""How a library stands at one run: the latest figures of each op, and the findings opened and fixed on the way there.

A run covers only some ops, so this follows its line of earlier runs. Runs on other branches are not in that line.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cached_property
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, func, select

from results.overview import STALE, Cell, DeviceSummary, FileState, Totals, TrendPoint, Trouble
from results.records import Environment, KernelSight, Origin, from_data
from results.report import Carried, Kind, OpSummary, Report
from results.rules.performance import summarise_speedups
from results.runs import Run
from results.store.database import Database, chunks, is_among
from results.store.runs import finding_of, run_of
from results.store.states import State, advance, is_on, is_wrong, line_sets, line_to, state_at, totals
from results.store.tables import findings, fixes, runs, snapshots, sources, trends

RECENT_POINTS = 30  # A trend has each of the latest runs, and before them those with a snapshot.
ORIGINS = {origin.value: origin for origin in Origin}
NOTHING = [None] * 9


@dataclass(frozen=True, kw_only=True)
class Overview:
    run: Run
    runs: dict[int, Run]  # It, and those that the cells come from.
    finished: dict[int, datetime]  # When each of those did.
    devices: list[DeviceSummary]
    cells: dict[tuple[str, str], Cell]  # By op and device.
    selection_misses: int  # Of all sweeps in the line.

    @cached_property
    def ops(self) -> list[str]:
        return sorted({op for op, _ in self.cells})

    def is_stale(self, run_id: int) -> bool:
        """Whether the branch has long moved on from the figures of that run."""
        then = self.runs[run_id]
        return not then.imported and self.run.head.time - then.head.time > STALE


class Overviews:
    def __init__(self, database: Database) -> None:
        self._database = database

    def libraries(self, *, unfinished: bool = False) -> list[str]:
        """The most recently run first, and recordings last. With `unfinished`, also those with no verdict yet."""
        query = select(runs.c.library).group_by(runs.c.library)
        query = query if unfinished else query.where(runs.c.verdict.is_not(None))
        with self._database.read() as connection:
            return list(connection.scalars(query.order_by(func.count(runs.c.recorded) > 0, func.max(runs.c.id).desc())))

    def line(self, run_id: int) -> list[int]:
        """The newest first."""
        with self._database.read() as connection:
            return sorted(connection.scalars(select(line_to(run_id).c.id)), reverse=True)

    def troubles(self, run_id: int) -> list[Trouble]:
        """The newest first."""
        with self._database.read() as connection:
            return _troubles(connection, _opened(run_id))

    def unfixed(self, run_id: int, kinds: Collection[Kind] = (), *, op: str | None = None) -> list[Trouble]:
        query = _opened(run_id).where(findings.c.op == op) if op else _opened(run_id)
        query = query.where((findings.c.kind + "").in_(kinds)) if kinds else query
        with self._database.read() as connection:
            return _troubles(connection, query.where(query.selected_columns.fixed_in.is_(None)))

    def brought(self, run_id: int, max_fixed: int | None = None) -> list[Trouble]:
        """Those that were new. With `max_fixed`, of the runs whose findings are all fixed only the last so many."""
        query = _opened(run_id).where(findings.c.new)
        with self._database.read() as connection:
            if max_fixed is not None:
                fixed_in = query.selected_columns.fixed_in
                by_run = query.with_only_columns(
                    findings.c.run, func.count() - func.count(fixed_in), func.max(fixed_in)
                )
                rows = connection.execute(by_run.group_by(findings.c.run)).all()
                fixed = sorted(((last, run) for run, left, last in rows if not left), reverse=True)[:max_fixed]
                query = query.where(findings.c.run.in_([run for run, left, _ in rows if left] + [r for _, r in fixed]))
            return _troubles(connection, query)

    def at(self, run_id: int) -> Overview:
        with self._database.read() as connection:
            run = run_of(connection.execute(select(runs.c.id, runs.c.request).where(runs.c.id == run_id)).one())
            imports = _runs(connection, (runs.c.library == run.library) & runs.c.imported)[0]
            # What the farm measured itself goes before what was imported, and the run asked for before all.
            by_date = sorted(imports, key=lambda number: (number == run_id, imports[number].head.time, number))
            rows = advance(connection, State(), by_date).cells
            state = State() if run.imported else state_at(connection, run_id)
            rows |= {device: rows.get(device, {}) | own for device, own in state.cells.items()}
            cells = _cells(rows)
            used = {n for c in cells.values() for n in (c.run, c.accuracy_run, c.speed_run, c.coverage_run) if n}
            seen, finished = _runs(connection, is_among(connection, runs.c.id, [run_id, *used]))
        environments = _environments(state)
        devices = [_device(device, own, environments.get(device)) for device, own in rows.items() if own]
        return Overview(
            run=run,
            runs=seen,
            finished=finished,
            devices=sorted(devices, key=lambda each: (list(Origin).index(each.origin), each.device)),
            cells=cells,
            selection_misses=state.misses,
        )

    def speedups(self, run_id: int, dtype: str | None) -> tuple[dict[tuple[str, str], float], dict[str, Environment]]:
        """By op and device, with each device's environment. It takes half the time of a whole overview."""
        with self._database.read() as connection:
            state = state_at(connection, run_id)
        found = {
            (op, device): speedup
            for device, own in state.cells.items()
            for op, (_, _, accuracy, speed, _) in own.items()
            if speed and not is_wrong(accuracy) and (speedup := speed[4].get(dtype) if dtype else speed[2])
        }
        return found, _environments(state)

    def trend(self, run_id: int) -> list[TrendPoint]:
        """The oldest first."""
        line = self.line(run_id)
        with self._database.read() as connection:
            kept = set(connection.scalars(select(snapshots.c.run))).intersection(line)
            return [
                TrendPoint(run=row.run, time=row.time, devices={d: Totals(**own) for d, own in row.devices.items()})
                for chunk in chunks(sorted({*kept, *line[:RECENT_POINTS], line[-1]}))
                for row in connection.execute(select(trends).where(trends.c.run.in_(chunk)).order_by(trends.c.run))
            ]

    def run_before(self, run_id: int, time: datetime) -> int:
        """The last of the line whose commit is no later than then, or else its first."""
        line = line_to(run_id)
        query = select(func.max(trends.c.run)).where(is_on(line, trends.c.run), trends.c.time <= time)
        with self._database.read() as connection:
            return int(connection.scalar(query) or connection.execute(select(func.min(line.c.id))).scalar_one())

    def files(self, run_id: int) -> dict[str, dict[str, FileState]]:
        """By path and device."""
        with self._database.read() as connection:
            state = state_at(connection, run_id, files=True)
        found: dict[str, dict[str, FileState]] = defaultdict(dict)
        for device, own in (state.files or {}).items():
            for path, (run, blob, is_whole, *rest) in own.items():
                is_by_compiling = rest[-1] == KernelSight.COMPILED
                found[path][device] = FileState(
                    run=run, blob=blob, is_whole=is_whole, is_by_compiling=is_by_compiling, **line_sets(rest)
                )
        return dict(found)

    def source(self, blob: str) -> str | None:
        with self._database.read() as connection:
            text: str | None = connection.scalar(select(sources.c.text).where(sources.c.blob == blob))
        return text

    def environments(self, run_id: int) -> dict[str, Environment]:
        """The latest of each device, up to this run."""
        with self._database.read() as connection:
            return _environments(state_at(connection, run_id))

    def with_carried(self, report: Report) -> Report:
        """Adds, for the run's devices, the figures of ops that it did not run."""
        run = report.run
        with self._database.read() as connection:
            rows = {device: own for device, own in state_at(connection, run.id).cells.items() if device in run.vendors}
            cells = [cell for _, cell in sorted(_cells(rows).items()) if cell.run != run.id]
            seen = _runs(connection, is_among(connection, runs.c.id, list({cell.run for cell in cells})))[0]
        return replace(report, carried=tuple(carried(cell.summary, seen[cell.run], run) for cell in cells))


def carried(summary: OpSummary, then: Run, now: Run) -> Carried:
    return Carried(
        summary=summary,
        commit=then.head.sha,
        commits_ago=max(0, now.head.depth - then.head.depth),
        seconds_ago=max(0, (now.head.time - then.head.time).total_seconds()),
    )


def _runs(connection: Connection, which: ColumnElement[bool]) -> tuple[dict[int, Run], dict[int, datetime]]:
    rows = connection.execute(select(runs.c.id, runs.c.request, runs.c.finished_at).where(which)).all()
    return {row.id: run_of(row) for row in rows}, {row.id: row.finished_at for row in rows}


def _opened(run_id: int) -> Select[Any]:
    line = line_to(run_id)
    fixed_in = select(func.min(fixes.c.run)).where(fixes.c.finding == findings.c.id, is_on(line, fixes.c.run))
    query = select(findings, fixed_in.scalar_subquery().label("fixed_in"))
    return query.where(findings.c.opens, is_on(line, findings.c.run))


def _troubles(connection: Connection, query: Select[Any]) -> list[Trouble]:
    rows = sorted(connection.execute(query), key=lambda row: (-row.run, row.id))
    return [Trouble(id=row.id, finding=finding_of(row), opened_in=row.run, fixed_in=row.fixed_in) for row in rows]


def _cells(rows: dict[str, dict[str, list[Any]]]) -> dict[tuple[str, str], Cell]:
    return {(op, device): _cell(op, device, *row) for device, own in rows.items() for op, row in own.items()}


def _cell(op: str, device: str, origin: str, run: int, *jobs: list[Any] | None) -> Cell:
    accuracy, speed, coverage = (figures or NOTHING for figures in jobs)
    fallbacks, tolerance_used = accuracy[7:] or (None, None)  # An older snapshot has neither.
    if is_wrong(accuracy):  # A speedup from an earlier run does not outlive the op's accuracy.
        speed = [*speed[:2], *NOTHING]
    summary = OpSummary(
        op=op,
        device=device,
        origin=ORIGINS[origin],
        passed=accuracy[1],
        failed=accuracy[2],
        skipped=accuracy[3],
        flaky=accuracy[4],
        unsupported=accuracy[5],
        status=accuracy[6],
        fallbacks=None if fallbacks is None else tuple(fallbacks),
        tolerance_used=tolerance_used,
        benchmarks=speed[1],
        speedup=speed[2],
        worst_speedup=speed[3],
        statements=coverage[1],
        executed=coverage[2],
    )
    return Cell(
        summary=summary,
        run=run,
        accuracy_run=accuracy[0],
        speed_run=speed[0],
        coverage_run=coverage[0],
        by_dtype=speed[4] or {},
        bandwidth=speed[5],
    )


def _environments(state: State) -> dict[str, Environment]:
    return {device: from_data(Environment, seen) for device, seen in state.environments.items()}


def _device(device: str, rows: dict[str, list[Any]], environment: Environment | None) -> DeviceSummary:
    right = [row for row in rows.values() if not is_wrong(row[2])]
    return DeviceSummary(
        device=device,
        origin=environment.origin if environment else ORIGINS[next(iter(rows.values()))[0]],
        environment=environment,
        ops=len(rows),
        wrong_ops=len(rows) - len(right),
        by_dtype=_by_dtype(row[3][4] for row in right if row[3]),
        last_run=max(row[1] for row in rows.values()),
        **totals(rows),
    )


def _by_dtype(ops: Iterable[dict[str, float]]) -> dict[str, tuple[float, int]]:
    speedups = defaultdict(list)
    for op in ops:
        for dtype, speedup in op.items():
            speedups[dtype].append(speedup)
    commonest = sorted(speedups.items(), key=lambda item: (-len(item[1]), item[0]))
    return {dtype: (summarise_speedups(own)[0] or 0, len(own)) for dtype, own in commonest}
