"""How a library stands at one run: the latest figures of each op, and the findings opened and fixed on the way there.

A run covers only some ops, so this follows its line of earlier runs. Runs on other branches are not in that line.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import CTE, ColumnElement, Connection, Row, func, select

from results.records import Environment, Origin, from_data
from results.report import Carried, Finding, OpSummary, Report, Verdict
from results.rules.performance import summarise_speedups
from results.runs import Run
from results.store.database import Database
from results.store.runs import finding_of, run_of
from results.store.tables import findings, fixes, jobs, op_summaries, removals, runs

# Figures that come from one job, under the one that says whether that job ran.
FIGURES = {
    "passed": ("passed", "failed", "skipped", "flaky", "unsupported", "status"),
    "benchmarks": ("benchmarks", "speedup", "worst_speedup"),
    "statements": ("statements", "executed"),
}


@dataclass(frozen=True, kw_only=True)
class RunEntry:
    run: Run
    verdict: Verdict


@dataclass(frozen=True, kw_only=True)
class Cell:
    summary: OpSummary
    run: int  # The latest one that measured it.
    accuracy_run: int | None


@dataclass(frozen=True, kw_only=True)
class Trouble:
    id: int
    finding: Finding
    opened_in: int
    fixed_in: int | None


@dataclass(frozen=True, kw_only=True)
class DeviceSummary:
    device: str
    origin: Origin
    environment: Environment | None
    passed: int
    failed: int
    speedup: float | None
    worst_speedup: float | None
    executed: int
    statements: int


@dataclass(frozen=True, kw_only=True)
class Overview:
    run: Run
    line: dict[int, RunEntry]  # By id, the newest first.
    runs: dict[int, Run]  # Those, and the imported ones.
    devices: list[DeviceSummary]
    cells: dict[tuple[str, str], Cell]  # By op and device.
    troubles: list[Trouble]
    problems: tuple[str, ...]  # Of the newest run.
    selection_misses: int  # Of all sweeps in the line.


class Overviews:
    def __init__(self, database: Database) -> None:
        self._database = database

    def libraries(self) -> list[str]:
        """The most recently run first."""
        query = select(runs.c.library).where(runs.c.verdict.is_not(None)).group_by(runs.c.library)
        with self._database.read() as connection:
            return list(connection.scalars(query.order_by(func.max(runs.c.id).desc())))

    def runs(self, library: str) -> list[RunEntry]:
        """Its finished runs, the newest first."""
        with self._database.read() as connection:
            return list(_entries(connection, runs.c.library == library).values())

    def troubles(self, run_id: int) -> list[Trouble]:
        line = line_to(run_id)
        fixed_here = select(fixes).join(line, fixes.c.run == line.c.id).subquery()
        query = select(findings, fixed_here.c.run.label("fixed_in")).join(line, findings.c.run == line.c.id)
        query = query.outerjoin(fixed_here, fixed_here.c.finding == findings.c.id).where(findings.c.opens)
        with self._database.read() as connection:
            rows = connection.execute(query.order_by(findings.c.run.desc(), findings.c.id))
            return [Trouble(id=r.id, finding=finding_of(r), opened_in=r.run, fixed_in=r.fixed_in) for r in rows]

    def at(self, run_id: int) -> Overview:
        line = line_to(run_id)
        with self._database.read() as connection:
            entries = _entries(connection, runs.c.id.in_(select(line.c.id)))
            run = entries[run_id].run
            imports = _entries(connection, (runs.c.library == run.library) & runs.c.imported)
            # What the farm measured itself goes before what was imported, and the run asked for before all.
            by_date = sorted(imports, key=lambda number: (number == run_id, imports[number].run.head.time, number))
            cells = _imported_cells(connection, by_date) | ({} if run.imported else _cells(connection, line))
            environments = _environments(connection, line)
            conclusion = connection.execute(select(runs.c.conclusion).where(runs.c.id == run_id)).scalar_one()
            missed = select(func.count()).select_from(findings).join(line, findings.c.run == line.c.id)
            selection_misses = connection.execute(missed.where(findings.c.missed)).scalar_one()
        by_device = defaultdict(list)
        for cell in cells.values():
            by_device[cell.summary.device].append(cell.summary)
        devices = [_device(ops, environments.get(device)) for device, ops in by_device.items()]
        return Overview(
            run=run,
            line=entries,
            runs={number: entry.run for number, entry in (imports | entries).items()},
            devices=sorted(devices, key=lambda each: (list(Origin).index(each.origin), each.device)),
            cells=cells,
            troubles=self.troubles(run_id),
            problems=tuple(conclusion["problems"]),
            selection_misses=selection_misses,
        )

    def environments(self, run_id: int) -> dict[str, Environment]:
        """The latest of each device, up to this run."""
        with self._database.read() as connection:
            return _environments(connection, line_to(run_id))

    def with_carried(self, report: Report) -> Report:
        """Adds, for the run's devices, the figures of ops that it did not run."""
        line, run = line_to(report.run.id), report.run
        with self._database.read() as connection:
            cells = [
                cell
                for cell in _cells(connection, line).values()
                if cell.run != run.id and cell.summary.device in run.vendors
            ]
            entries = _entries(connection, runs.c.id.in_({cell.run for cell in cells}))
        return replace(report, carried=tuple(carried(cell.summary, entries[cell.run].run, run) for cell in cells))


def carried(summary: OpSummary, then: Run, now: Run) -> Carried:
    return Carried(
        summary=summary,
        commit=then.head.sha,
        commits_ago=max(0, now.head.depth - then.head.depth),
        seconds_ago=max(0, (now.head.time - then.head.time).total_seconds()),
    )


def _entries(connection: Connection, which: ColumnElement[bool]) -> dict[int, RunEntry]:
    """Finished runs, the newest first."""
    query = select(runs.c.id, runs.c.request, runs.c.verdict).where(which, runs.c.verdict.is_not(None))
    rows = connection.execute(query.order_by(runs.c.id.desc()))
    return {row.id: RunEntry(run=run_of(row), verdict=Verdict(row.verdict)) for row in rows}


def line_to(run_id: int) -> CTE:
    """The run, and those before it on its branch."""
    line = select(runs.c.id, runs.c.previous).where(runs.c.id == run_id).cte("line", recursive=True)
    return line.union_all(select(runs.c.id, runs.c.previous).join(line, runs.c.id == line.c.previous))


def _cells(connection: Connection, line: CTE) -> dict[tuple[str, str], Cell]:
    removed = select(removals.c.op, func.max(removals.c.run)).join(line, removals.c.run == line.c.id)
    removed_in = dict(connection.execute(removed.group_by(removals.c.op)).all())
    rows = []
    for witness in FIGURES:
        key = op_summaries.c.op, op_summaries.c.device
        newest = select(*key, func.max(op_summaries.c.run).label("run")).join(line, op_summaries.c.run == line.c.id)
        latest = newest.where(op_summaries.c[witness].is_not(None)).group_by(*key).subquery()
        same = (latest.c.run == op_summaries.c.run) & (latest.c.op == key[0]) & (latest.c.device == key[1])
        rows += [
            row
            for row in connection.execute(select(op_summaries).join(latest, same))
            if row.run > removed_in.get(row.op, 0)
        ]
    return _merged(sorted(rows, key=lambda row: row.run))


def _imported_cells(connection: Connection, in_order: list[int]) -> dict[tuple[str, str], Cell]:
    position = {run_id: number for number, run_id in enumerate(in_order)}
    rows = connection.execute(select(op_summaries).where(op_summaries.c.run.in_(in_order)))
    return _merged(sorted(rows, key=lambda row: position[row.run]))


def _merged(rows: Sequence[Row[*tuple[Any, ...]]]) -> dict[tuple[str, str], Cell]:
    """Each job's figures from the last row that has them."""
    figures: dict[tuple[str, str], dict[str, Any]] = defaultdict(dict)
    for row in rows:
        own = figures[row.op, row.device]
        own |= {"op": row.op, "device": row.device, "origin": row.origin, "run": row.run}
        for witness, names in FIGURES.items():
            if row._mapping[witness] is not None:
                own |= {name: row._mapping[name] for name in names} | {f"{witness} in": row.run}
    return {
        key: Cell(summary=_honest(from_data(OpSummary, own)), run=own["run"], accuracy_run=own.get("passed in"))
        for key, own in sorted(figures.items())
    }


def _honest(summary: OpSummary) -> OpSummary:
    """A speedup from an earlier run does not outlive the op's accuracy."""
    return replace(summary, speedup=None, worst_speedup=None) if summary.is_wrong else summary


def _environments(connection: Connection, line: CTE) -> dict[str, Environment]:
    newest = select(func.max(jobs.c.id)).join(line, jobs.c.run == line.c.id).where(jobs.c.environment.is_not(None))
    rows = connection.execute(
        select(jobs.c.device, jobs.c.environment).where(jobs.c.id.in_(newest.group_by(jobs.c.device)))
    )
    return {row.device: from_data(Environment, row.environment) for row in rows}


def _device(ops: list[OpSummary], environment: Environment | None) -> DeviceSummary:
    totals: Counter[str] = Counter()
    for op in ops:
        totals.update({name: getattr(op, name) or 0 for name in ("passed", "failed", "executed", "statements")})
    return DeviceSummary(
        device=ops[0].device,
        origin=ops[0].origin,
        environment=environment,
        speedup=summarise_speedups(op.speedup for op in ops)[0],
        worst_speedup=summarise_speedups(op.worst_speedup for op in ops)[1],
        **totals,
    )
