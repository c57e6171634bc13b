"""Reads a library's support matrix at one commit, and what differs between two commits or two devices."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta
from functools import cache

from sqlalchemy import Text, cast, select

from results.model.changes import Change, ChangeKind, DeviceChanges, DeviceTotals, ReleaseNotes
from results.model.environments import Environment, Origin
from results.model.figures import STALE
from results.model.grouping import group_values
from results.model.reports import Finding, Kind, OpSummary
from results.model.runs import Run
from results.model.serialization import from_data
from results.model.support import Age, MatrixDevice, SupportMatrix, SupportRow
from results.queries.cells import Rows, cells_of
from results.rules.changes import OpAt, changes_of, ratio_change
from results.rules.support import Tallies, differences, is_uncounted_failure, support_rows, with_gaps
from results.store.branch_history import history_to, is_in
from results.store.database import Database, is_among, parse_json
from results.store.finding_history import opened_findings, track
from results.store.run_store import run_of
from results.store.states import ACCURACY, State, advance, shown_speed, state_at, totals
from results.store.tables import findings, op_summaries, removals, runs

Key = tuple[str | None, str]  # An op and a device.
KINDS = list(ChangeKind)


@dataclass(frozen=True, kw_only=True)
class Figures:
    """A library as of one run."""

    run: Run
    rows: Rows
    environments: dict[str, Environment]
    # The columns `cases_by_dtype` and `tolerance_by_dtype`. They stay JSON until needed: most ops do not change.
    by_dtype: dict[Key, tuple[str | None, str | None]]
    open: dict[int, Finding]  # The mismatches, and the findings that were new in their run. By id.
    failures: dict[Key, list[Finding]]  # See `is_uncounted_failure`.

    @property
    def devices(self) -> list[str]:
        """In the overview's order."""
        return sorted(self.rows, key=lambda name: (list(Origin).index(self.origin(name)), name))

    def origin(self, device: str) -> Origin:
        seen = self.environments.get(device)
        return seen.origin if seen else Origin(next(iter(self.rows[device].values()))[0])

    def totals(self, device: str) -> DeviceTotals | None:
        if not (own := self.rows.get(device)):
            return None
        origin, seen, last = self.origin(device), self.environments.get(device), max(row[1] for row in own.values())
        return DeviceTotals(origin=origin, environment=seen, ops=len(own), last_run=last, **totals(own))

    def support(self, op: str, device: str, ages: Mapping[int, Age], *, mismatches: bool = True) -> list[SupportRow]:
        origin, _, accuracy, _, _ = self.rows[device].get(op) or [None] * 5
        if not accuracy:
            return []
        summary = OpSummary(
            op=op, device=device, origin=Origin(origin), **dict(zip(ACCURACY[1:], accuracy[1:], strict=False))
        )
        cases, tolerances = self.by_dtype[op, device]
        tallies: Tallies | None = parse_json(cases) if cases else None
        if cases is None and tolerances and not summary.failed:
            # An earlier release kept no counts by dtype, but it kept the dtypes in which results were compared.
            tallies = {dtype: {} for dtype in parse_json(tolerances) if dtype}
        failures = [
            each for each in self.failures.get((op, device), ()) if mismatches or each.kind is not Kind.MISMATCH
        ]
        return support_rows(summary, tallies, failures, ages.get(accuracy[0]))


@dataclass(frozen=True, kw_only=True)
class TwoDevices:
    support: dict[str, tuple[list[SupportRow], list[SupportRow]]]  # Only the ops that differ, by name.
    summaries: dict[str, tuple[OpSummary, OpSummary]]  # All ops that both devices have.


class SupportQueries:
    def __init__(self, database: Database) -> None:
        self._database = database

    def matrix(self, run: Run, *, is_named: bool, only: Collection[str] = ()) -> SupportMatrix:
        """Includes all imported results, as the overview does, or with `is_named` none that are of another commit.

        Naming some devices as `only` saves the time to build the others' rows.
        """
        imports = [each for each in self._imports(run) if not (is_named and each.head.sha) or _is_same(each, run)]
        figures = self._figures(run, imports)
        used = {row[2][0] for own in figures.rows.values() for row in own.values() if row[2]}
        with self._database.read() as connection:
            query = select(runs.c.id, runs.c.request).where(is_among(connection, runs.c.id, [*used]))
            ages = {row.id: _age(run_of(row), run) for row in connection.execute(query)}
        names, rows = [name for name in figures.devices if not only or name in only], []
        for op in sorted(set().union(*figures.rows.values())):
            rows += with_gaps(op, {name: figures.support(op, name, ages) for name in names})
        is_of_one_commit = is_named or not run.imported or all(_is_same(each, run) for each in imports)
        return SupportMatrix(
            library=run.library,
            run=run.id,
            commit=run.head if run.head.sha and is_of_one_commit else None,
            devices=[
                MatrixDevice(device=name, origin=figures.origin(name), environment=figures.environments.get(name))
                for name in names
            ],
            rows=rows,
        )

    def figures(self, run: Run) -> Figures:
        """Includes all imported results."""
        return self._figures(run, self._imports(run))

    def two_devices(self, figures: Figures, a: str, b: str) -> TwoDevices:
        ops, support = sorted(figures.rows[a].keys() | figures.rows[b].keys()), {}
        for op in (op for op in ops if _inputs(figures, op, a) != _inputs(figures, op, b)):
            rows = with_gaps(op, {name: figures.support(op, name, {}) for name in (a, b)})
            first, second = ([row for row in rows if row.device == name] for name in (a, b))
            if differences(first, second):
                support[op] = first, second
        cells = cells_of({name: figures.rows[name] for name in (a, b)})
        both = (op for op in ops if (op, a) in cells and (op, b) in cells)
        return TwoDevices(support=support, summaries={op: (cells[op, a].summary, cells[op, b].summary) for op in both})

    def changes(self, a: Run, b: Run) -> ReleaseNotes:
        """Imported results count only for the commit that they were imported for."""
        imports = self._imports(b)
        then, now = (self._figures(run, [each for each in imports if _is_same(each, run)]) for run in (a, b))
        closed, opened = _open_only_at(then, now), _open_only_at(now, then)
        ops_then, ops_now = (set().union(*side.rows.values()) for side in (then, now))
        is_complete, removed = cache(lambda is_a: self._has_run_all_ops(a if is_a else b)), self._removed(b.library)

        def presence(op: str, device: str) -> ChangeKind | None:
            if op not in then.rows[device]:
                is_new = op not in ops_then and is_complete(True)
                return ChangeKind.ADDED if is_new else ChangeKind.FIRST_MEASURED
            if op not in now.rows[device]:
                is_gone = op not in ops_now and (op in removed or is_complete(False))
                return ChangeKind.REMOVED if is_gone else ChangeKind.NOT_MEASURED
            return None

        def at(side: Figures, found: dict[Key, list[Finding]], op: str | None, device: str) -> OpAt:
            if op is None or op not in side.rows[device]:
                return OpAt(None, (), found.get((op, device), ()))
            cell = cells_of({device: {op: side.rows[device][op]}})[op, device]
            return OpAt(cell.summary, side.support(op, device, {}, mismatches=False), found.get((op, device), ()))

        def on_device(device: str) -> Iterator[Change]:
            for op in [None, *sorted(then.rows[device].keys() | now.rows[device].keys())]:
                key = op, device
                if key in opened or key in closed or (op and _may_differ(op, device, then, now)):
                    sides = at(then, closed, op, device), at(now, opened, op, device)
                    yield from changes_of(op, *sides, presence(op, device) if op else None)

        devices = []
        for name in dict.fromkeys([*now.devices, *then.devices]):
            before, after = then.totals(name), now.totals(name)
            changes = sorted(on_device(name) if before and after else (), key=_rank)
            devices.append(DeviceChanges(device=name, before=before, after=after, changes=changes))
        return ReleaseNotes(library=b.library, a=a.head, b=b.head, devices=devices)

    def _imports(self, run: Run) -> list[Run]:
        """Returns the library's imports. A later one overrides an earlier one, and `run` itself comes last."""
        query = select(runs.c.id, runs.c.request).where(runs.c.library == run.library, runs.c.imported)
        return sorted(map(run_of, self._database.rows(query)), key=lambda r: (r.id == run.id, r.head.time, r.id))

    def _figures(self, run: Run, imports: list[Run]) -> Figures:
        with self._database.read() as connection:
            rows = advance(connection, State(), [each.id for each in imports]).cells
            state = State() if run.imported else state_at(connection, run.id)
            rows |= {device: rows.get(device, {}) | own for device, own in state.cells.items()}
            measured = {(row[2][0], op, device) for device, own in rows.items() for op, row in own.items() if row[2]}
            texts = (cast(op_summaries.c[name], Text) for name in ("cases_by_dtype", "tolerance_by_dtype"))
            query = select(*op_summaries.c["run", "op", "device"], *texts)
            query = query.where(is_among(connection, op_summaries.c.run, list({each[0] for each in measured})))
            by_dtype = {row[1:3]: row[3:] for row in connection.execute(query).all() if row[:3] in measured}
        still_open = self._open(run)
        failures = (each for each in still_open.values() if is_uncounted_failure(each))
        return Figures(
            run=run,
            rows={device: own for device, own in rows.items() if own},
            environments=from_data(dict[str, Environment], state.environments),
            by_dtype=by_dtype,
            open=still_open,
            failures=group_values(((each.op, each.device), each) for each in failures),
        )

    def _open(self, run: Run) -> dict[int, Finding]:
        # Old failures are by far the most findings, and the counts of cases have them already.
        query = opened_findings(run.id, new_or=select(findings.c.id).where(findings.c.kind == Kind.MISMATCH))
        query = query.where(query.selected_columns.fixed_in.is_(None))
        return {each.id: each.finding for each in track(self._database, run.id, query)}

    def _has_run_all_ops(self, run: Run) -> bool:
        """Whether an op that has no results at this run did not exist. Imported files are taken to list every op."""
        query = select(runs.c.id, runs.c.request).where(is_in(history_to(run.id), runs.c.id)).order_by(runs.c.id.desc())
        with self._database.read() as connection, connection.execute(query) as rows:
            return any(each.imported or (None in each.ops.values() and not each.cases) for each in map(run_of, rows))

    def _removed(self, library: str) -> set[str]:
        return set(self._database.scalars(select(removals.c.op).join(runs).where(runs.c.library == library)))


def _is_same(imported: Run, run: Run) -> bool:
    """Whether an import is of the run's commit. Either hash may be abbreviated."""
    shorter, longer = sorted((imported.head.sha, run.head.sha), key=len)
    return imported.id == run.id or bool(shorter and longer.startswith(shorter))


def _age(then: Run, now: Run) -> Age:
    passed = max(timedelta(), now.head.time - then.head.time)
    return Age(
        run=then.id,
        commit=then.head.sha or None,
        time=then.head.time,
        commits_ago=None if then.imported else max(0, now.head.depth - then.head.depth),
        seconds_ago=None if then.imported else passed.total_seconds(),
        is_stale=not then.imported and passed > STALE,
    )


def _open_only_at(here: Figures, there: Figures) -> dict[Key, list[Finding]]:
    """A finding that was fixed and came back counts as open at both."""
    same = {finding.identity for number, finding in there.open.items() if number not in here.open}
    own = (each for number, each in here.open.items() if number not in there.open and each.identity not in same)
    return dict(group_values(((each.op, each.device), each) for each in own))


def _inputs(figures: Figures, op: str, device: str) -> object:
    """What decides an op's states. Where two devices have the same, as for most ops, no rows need to be built."""
    if not (row := figures.rows[device].get(op)) or not row[2]:
        return None
    cases, tolerances = figures.by_dtype[op, device]
    return row[0], row[2][1:8], cases or tolerances, figures.failures.get((op, device))


def _may_differ(op: str, device: str, then: Figures, now: Figures) -> bool:
    """A quick test on the stored lists, which spares building records for the many ops that did not change."""
    a, b, key = then.rows[device].get(op), now.rows[device].get(op), (op, device)
    if not a or not b or then.by_dtype.get(key, "-")[0] != now.by_dtype.get(key, "-")[0]:
        return True
    # Each list starts with its run, which does not matter, and neither does the last figure of accuracy, an error.
    has_same_counts = (a[2] or [])[1:8] == (b[2] or [])[1:8] and (a[4] or [])[1:] == (b[4] or [])[1:]
    speedups = ((shown_speed(row) or [None] * 3)[2] for row in (a, b))
    return not has_same_counts or bool(ratio_change(*speedups))


def _rank(change: Change) -> tuple[int, str, float]:
    """Sorts by kind, and changes of speedup by their size."""
    then, now = (each and each.speedup for each in (change.before, change.after))
    is_timed = change.kind in (ChangeKind.LOWER_SPEEDUP, ChangeKind.HIGHER_SPEEDUP)
    return (
        KINDS.index(change.kind),
        change.finding or "",
        min(then / now, now / then) if is_timed and then and now else 0,
    )
