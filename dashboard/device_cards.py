"""A summary card for each device: pass rate, speedup and coverage, with their trends and their age."""

from collections.abc import Sequence

from markupsafe import Markup

from dashboard import symbols
from dashboard.charts import sparkline
from dashboard.markup import ago, div, joined, link, muted, span, tag
from dashboard.matrix import Unfixed
from dashboard.scope import Scope
from results import wording
from results.model.environments import Origin
from results.model.figures import DeviceSummary, TrendPoint

MAX_DTYPES = 3
MEAN_OF = "The geometric mean of {:,} ops that pass"


def device_head(device: DeviceSummary) -> Markup:
    seen = device.environment
    name = tag("h3", device.device, title=wording.environment(seen) if seen else "")
    return div(name, symbols.origin_badge(device.origin) or muted((seen and seen.card) or ""), style="card-head")


def device_card(scope: Scope, device: DeviceSummary, trend: Sequence[TrendPoint], unfixed: Unfixed) -> Markup:
    past = [totals for point in trend if (totals := point.devices.get(device.device))]

    def figure(name: str, text: str, href: str, values: Sequence[float | None], least_range: float) -> Markup:
        known = [value for value in values if value is not None]
        return link(href, muted(name), tag("b", text), sparkline(known, least_range), style="figure")

    passing = wording.percent(device.passed, device.passed + device.failed, 1)
    speedup = muted("not timed") if device.origin is Origin.INTERPRETED else wording.speedup(device.speedup, None)
    covered = wording.percent(device.executed, device.statements, 1)
    figures = div(
        figure("Cases passing", passing, scope.url("overview", hide="healthy"), [t.pass_rate for t in past], 0.002),
        figure("Speedup", speedup, scope.url("speedups", device=device.device), [t.speedup for t in past], 0.02),
        figure("Op coverage", covered, scope.url("coverage"), [t.coverage for t in past], 0.01),
        style="figures",
    )
    is_compiled = device.origin is Origin.COMPILED
    if is_compiled:
        share, rates = (
            wording.percent(device.compiled, device.compiled + device.failed, 1),
            [t.compile_rate for t in past],
        )
        figures = div(
            figure("Cases compiling", share, scope.url("overview", hide="healthy"), rates, 0.002), style="figures"
        )
    dtypes = [
        tag("span", muted(dtype), f" {wording.speedup(mean, None)}", title=MEAN_OF.format(ops))
        for dtype, (mean, ops) in sorted(list(device.by_dtype.items())[:MAX_DTYPES])
    ]
    own = [cell.summary for (_, name), cell in scope.overview.cells.items() if name == device.device]
    wrong = (each.is_wrong or symbols.count_mismatches(unfixed.get((each.op, each.device), ())) > 0 for each in own)
    numbers = {"not compiling" if is_compiled else "not passing": sum(wrong)}
    numbers["not reached"] = sum(map(symbols.is_unreached, own))
    ops = wording.count(device.ops, "op") + "".join(f", {n:,} {words}" for words, n in numbers.items() if n)
    foot = div(muted(ops), _freshness(scope, device), style="card-foot")
    return div(device_head(device), figures, div(*dtypes, style="dtypes") if dtypes else "", foot, style="card")


def _freshness(scope: Scope, device: DeviceSummary) -> Markup:
    state = scope.overview
    run = state.runs[device.last_run]
    if run.imported:
        return muted(run.head.subject)
    ran = joined(["ran", ago(state.finished[run.id])])
    return span(f"{symbols.STALE} stale: ", ran, style="colored warn") if state.is_stale(run.id) else muted(ran)
