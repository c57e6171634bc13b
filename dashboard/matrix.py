"""The matrix of ops by devices. It shows accuracy, speedup or coverage, with the worst ops first."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from markupsafe import Markup

from dashboard import symbols
from dashboard.markup import div, joined, link, muted, op_name, span, tag, td, toolbar, write
from dashboard.scope import Scope
from dashboard.table import Column, download, table
from dashboard.url_params import pills
from results import wording
from results.model import figures
from results.model.environments import Origin
from results.model.reports import Finding, Kind, OpSummary
from results.rules.findings import WARNINGS

VIEWS = {"accuracy": "Accuracy", "speedup": "Speedup", "coverage": "Coverage"}
FIGURES = ("origin", "status", "passed", "failed", "skipped", "unsupported", "flaky", "executed", "statements")
NOTES = {
    "speedup": f"Each speedup compares the op with {symbols.REFERENCE}. It is the geometric mean of the op's cases.",
    "coverage": "An op's coverage counts only the functions that its tests call. A function that they never call "
    "lowers the coverage of its file, but not of the op.",
}
MAX_DTYPES = 5
OPS_PER_PAGE = 40

Unfixed = Mapping[tuple[str | None, str], Sequence[Finding]]  # By op and device, with decisions applied.


def dtype_choice(scope: Scope) -> tuple[str, str]:
    """Returns the dtype that the URL names, if any, and the control that chooses it."""
    dtypes = list(dict.fromkeys(dtype for device in scope.overview.devices for dtype in device.by_dtype))
    dtype = scope.params.choice("dtype", dtypes)
    offered = {"": "All dtypes"} | {each: each for each in [*dtypes[:MAX_DTYPES], dtype] if each}
    return dtype, pills("dtype", offered, dtype) if dtypes else ""


@dataclass(frozen=True)
class Matrix:
    scope: Scope
    view: str
    dtype: str
    unfixed: Unfixed

    def show(self, controls: str) -> None:
        scope, devices = self.scope, [each.device for each in self.scope.overview.devices]
        hide = scope.params.choice("hide", ["healthy"])
        with toolbar():
            write(div(controls, pills("hide", {"": "All ops", "healthy": "Hide healthy"}, hide), style="controls"))
            wanted = scope.params.search("find", "Find an op", width=220).lower()
            badness = {op: self._badness(op, devices) for op in scope.overview.ops if wanted in op.lower()}
            ops = sorted((op for op in badness if not hide or badness[op][0]), key=badness.__getitem__, reverse=True)
            download("ops", lambda: self._rows(ops, devices))
        columns = [
            Column[str](wording.count(len(ops), "op"), str, lambda op: op_name(scope.url("op", op=op), op)),
            *map(self._column, scope.overview.devices),
        ]
        none = "No op matches this search." if not badness else "Every op is healthy."
        table(scope.params, "ops", ops, columns, if_empty=none, page_size=OPS_PER_PAGE, style="matrix")
        state = scope.overview
        summaries = [cell.summary for cell in state.cells.values() if self.view == "accuracy"]
        legend = symbols.legend(summaries, has_stale=any(map(state.is_stale, state.runs)))
        write(div(NOTES[self.view], style="legend above") if self.view in NOTES else "", legend)

    def _badness(self, op: str, devices: list[str]) -> tuple[float, ...]:
        """Returns a sort key that is larger for a worse op. Its first item is false for a healthy op."""
        cells = [cell for device in devices if (cell := self.scope.overview.cells.get((op, device)))]
        kinds = [kind for device in devices for kind in self._open_kinds(op, device)]
        regressed = sum(kind not in WARNINGS for kind in kinds)
        if self.view == "speedup":
            lowest = min(filter(None, (cell.speedup(self.dtype) for cell in cells)), default=float("inf"))
            return symbols.is_under(lowest, 1) or Kind.SLOWDOWN in kinds, -lowest
        if self.view == "coverage":
            shares = [(own.executed or 0) / own.statements for cell in cells if (own := cell.summary).statements]
            return min(shares, default=1) < 1, -min(shares, default=2)
        wrong = sum(cell.summary.is_wrong for cell in cells)
        stale = sum(self.scope.overview.is_stale(cell.accuracy_run or cell.run) for cell in cells)
        failed = sum(cell.summary.failed or 0 for cell in cells)
        fallbacks = sum(bool(cell.summary.fallbacks) for cell in cells)
        wrong += sum(bool(self._mismatches(cell.summary)) for cell in cells)
        doubts = len(kinds), stale, fallbacks, sum(symbols.is_unreached(cell.summary) for cell in cells)
        return bool(wrong or any(doubts)), regressed, wrong, failed, *doubts

    def _mismatches(self, summary: OpSummary) -> int:
        return symbols.count_mismatches(self.unfixed.get((summary.op, summary.device), ()))

    def _open_kinds(self, op: str, device: str) -> set[Kind]:
        return {each.kind for each in self.unfixed.get((op, device), ()) if not each.excuse}

    def _badges(self, op: str, device: str) -> list[Markup]:
        found = sorted(self.unfixed.get((op, device), ()), key=lambda each: list(Kind).index(each.kind))
        return list(dict.fromkeys(map(symbols.finding_badge, found)))

    def _column(self, device: figures.DeviceSummary) -> Column[str]:
        name = symbols.device_name(device.device, device.origin)
        return Column(name, str, lambda op: self._cell(op, device.device, device.origin))

    def _cell(self, op: str, device: str, origin: Origin) -> Markup:
        href, kinds = self.scope.url("op", op=op, device=device), self._open_kinds(op, device)
        if not (cell := self.scope.overview.cells.get((op, device))):
            return td(link(href, symbols.NOT_RUN))
        figure, caption, run = self._figure(cell)
        source, is_stale = self.scope.overview.runs[run], self.scope.overview.is_stale(run)
        age = wording.span((self.scope.overview.run.head.time - source.head.time).total_seconds())
        badges = self._badges(op, device) if self.view == "accuracy" else []
        badges += [symbols.fallback(cell.summary)] if cell.summary.fallbacks and self.view == "accuracy" else []
        other_origin = cell.summary.origin * (
            cell.summary.origin is not origin
        )  # The column's title has the usual one.
        end = joined([caption, f"{symbols.STALE} {age} old" * is_stale, other_origin], " · ")
        title = f"{wording.accuracy(cell.summary)}; {cell.summary.origin}: {source.head.short} {source.head.subject}"
        is_bad = self.view == "accuracy" and (cell.summary.failed or kinds - set(WARNINGS))
        heat = symbols.heat(cell.speedup(self.dtype)) if self.view == "speedup" else ""
        content = tag("a", joined([figure, *badges]), muted(end), href=href, title=title)
        return td(content, style=f"{'failing' * bool(is_bad)} {'stale' * is_stale}", css=heat)

    def _figure(self, cell: figures.Cell) -> tuple[str, str, int]:
        """Returns the cell's main figure, a secondary figure, and the run that measured them."""
        own = cell.summary
        if self.view == "speedup":
            worst = f"worst {wording.speedup(own.worst_speedup, None)}" if own.worst_speedup and not self.dtype else ""
            return symbols.speedup(own, cell.speedup(self.dtype)), worst, cell.speed_run or cell.run
        if self.view == "coverage":
            missed = (own.statements or 0) - (own.executed or 0)
            caption = f"{missed:,} missed" if missed else ""
            return symbols.coverage(own.executed, own.statements), caption, cell.coverage_run or cell.run
        word = "unsupported" if own.unsupported == own.skipped else "not reached" if own.compiled else "skipped"
        caption = f"{own.skipped:,} {word}" if own.skipped and (own.passed or own.compiled) else ""
        return span(symbols.accuracy(own, self._mismatches(own))), caption, cell.accuracy_run or cell.run

    def _rows(self, ops: list[str], devices: list[str]) -> Iterator[list[object]]:
        state = self.scope.overview
        yield ["op", "device", *FIGURES, f"speedup {self.dtype}".strip(), "commit", "fallbacks", "compiled"]
        for op, device in ((op, device) for op in ops for device in devices):
            if cell := state.cells.get((op, device)):
                figures = [getattr(cell.summary, name) for name in FIGURES]
                commit, fallbacks = state.runs[cell.run].head.sha, " ".join(cell.summary.fallbacks or ())
                yield [op, device, *figures, cell.speedup(self.dtype), commit, fallbacks, cell.summary.compiled]
