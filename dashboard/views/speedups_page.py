"""The Speedups page: the spread of speedups on each device, ops under a target, bandwidth, and gains and losses."""

from collections import Counter
from datetime import timedelta

import streamlit as st
from markupsafe import Markup

from dashboard import charts, symbols
from dashboard.markup import bar, div, empty, heading, muted, span, title, toolbar, write
from dashboard.matrix import dtype_choice
from dashboard.scope import Scope
from dashboard.table import Column, numeric, table
from dashboard.url_params import pills
from results import wording
from results.model.environments import Origin
from results.model.figures import Cell, DeviceSummary
from results.model.grouping import group_values
from results.rules.performance import summarise_speedups
from results.rules.speedups import Cells, SpeedupChange, peak_bandwidth, speedup_changes, spread

DEFAULT_TARGET = 1.5
DEFAULT_DAYS = 30


def show(scope: Scope) -> None:
    title("Speedups", scope.as_of())
    state = scope.overview
    if not any(device.speedup for device in state.devices):
        is_interpreted = any(device.origin is Origin.INTERPRETED for device in state.devices)
        why = "The interpreter checks results, but has no timings. " * is_interpreted
        advice = f"{why}Run the benchmarks on a card, or import results that were measured on one."
        return empty("No speedup has been measured", advice, "kernelfarm run --ops all\nkernelfarm import FILE")
    names = [each.device for each in state.devices if each.origin is not Origin.COMPILED]
    only = scope.params.choice("device", names)
    dtype, control = dtype_choice(scope)
    with toolbar("bottom"):
        devices = pills("device", {"": "All devices"} | {name: name for name in names}, only) if names[1:] else ""
        write(div(devices, control, style="controls"))
        target = scope.params.amount("target", "Target speedup", DEFAULT_TARGET, 0.01, 1000, 0.1)
        days = scope.params.amount("days", "Days to look back", DEFAULT_DAYS, 0.01, 36500, 1)
    cells = {key: cell for key, cell in state.cells.items() if only in ("", key[1])}
    left_out = [cell for cell in cells.values() if cell.summary.benchmarks and cell.summary.is_wrong]
    timed = group_values((device, speedup) for (_, device), cell in cells.items() if (speedup := cell.speedup(dtype)))
    spreads = {name: spread(timed[name]) for name in names if name in timed}

    left, right = st.columns(2, gap="large")
    with left:
        write(heading("Spread", f"Each op is compared with {symbols.REFERENCE}."))
        if spreads:
            charts.spreads(spreads, target)
        else:
            empty("No op has a speedup on this device" + (f" in {dtype}" if dtype else ""))
    with right:
        shown = [each for each in state.devices if each.device in ([only] if only else names)]
        _devices(scope, shown, timed, left_out, target)

    left, right = st.columns(2, gap="large")
    with left:
        _under_target(scope, cells, dtype, target)
    with right:
        _bandwidth(scope, cells)
    _changes(scope, cells, dtype, days)
    if left_out:
        columns = [*_op_and_device(scope), Column[Cell]("Accuracy", lambda cell: wording.accuracy(cell.summary))]
        caption = "These ops were timed, but have no speedup because they do not pass their accuracy tests."
        table(scope.params, "left-out", left_out, columns, title="Left out", caption=caption)


def _devices(
    scope: Scope, devices: list[DeviceSummary], timed: dict[str, list[float]], left_out: list[Cell], target: float
) -> None:
    def name(device: DeviceSummary) -> Markup:
        run = scope.overview.runs[device.last_run]
        return (
            div(device.device, div(muted(run.head.subject)))
            if run.imported
            else symbols.device_name(device.device, device.origin)
        )

    def speedups(device: DeviceSummary) -> list[float]:
        return timed.get(device.device, [])

    wrong = Counter(cell.summary.device for cell in left_out)
    columns: list[Column[DeviceSummary]] = [
        Column("Device", lambda each: each.device, name),
        numeric("Geometric mean", lambda each: summarise_speedups(speedups(each))[0], symbols.ratio),
        numeric("Ops", lambda each: len(speedups(each))),
        numeric(f"Under {target:g}×", lambda each: sum(symbols.is_under(own, target) for own in speedups(each))),
        numeric("Left out", lambda each: wrong[each.device]),
    ]
    caption = "Ops that do not pass their accuracy tests are left out."
    table(scope.params, "devices", devices, columns, title="By device", caption=caption, page_size=20)


def _op_and_device(scope: Scope) -> list[Column[Cell]]:
    def device(cell: Cell) -> Markup:
        stale = f" {symbols.STALE} stale" * scope.overview.is_stale(cell.speed_run or cell.run)
        return span(cell.summary.device, muted(stale))

    return [scope.op_column(lambda cell: cell.summary), Column("Device", lambda cell: cell.summary.device, device)]


def _under_target(scope: Scope, cells: Cells, dtype: str, target: float) -> None:
    def speedup(cell: Cell) -> Markup:
        value = cell.speedup(dtype) or 0
        return span(span(symbols.ratio(value), style="share"), bar(value / target), style="inline")

    columns = [*_op_and_device(scope), Column("Speedup", lambda cell: cell.speedup(dtype), speedup)]
    name, none = f"Under {target:g}×", "Every timed op reaches the target"
    slow = [cell for cell in cells.values() if (own := cell.speedup(dtype)) and symbols.is_under(own, target)]
    slow.sort(key=lambda cell: cell.speedup(dtype) or 0)
    table(scope.params, "under-target", slow, columns, title=name, caption="slowest first", if_empty=none)


def _bandwidth(scope: Scope, shown_cells: Cells) -> None:
    state = scope.overview
    cells = [cell for cell in shown_cells.values() if cell.bandwidth]

    def limit(device: DeviceSummary) -> tuple[float, str]:
        peak = peak_bandwidth(device.environment.card if device.environment else None)
        best = max((cell.bandwidth or 0 for cell in cells if cell.summary.device == device.device), default=0)
        return (peak, "the card's peak") if peak else (best, "the best op")

    limits = {device.device: limit(device) for device in state.devices}

    def share(cell: Cell) -> float:
        return (cell.bandwidth or 0) / limits[cell.summary.device][0]

    def shown(cell: Cell) -> Markup:
        of = muted(f"of {limits[cell.summary.device][1]}")
        return span(span(f"{share(cell):.0%}", style="share"), bar(share(cell)), of, style="inline")

    columns = [
        *_op_and_device(scope),
        numeric("GB/s", lambda cell: cell.bandwidth, "{:,.0f}".format),
        Column("Share", share, shown),
    ]
    none, caption = "No benchmark says how many bytes it moves", "each op's best case, in any dtype"
    rows = sorted(cells, key=share)
    table(scope.params, "bandwidth", rows, columns, title="Bandwidth", caption=caption, if_empty=none)


def _changes(scope: Scope, cells: Cells, dtype: str, days: float) -> None:
    run = scope.run
    start = scope.overviews.run_before(run.id, run.head.time - timedelta(days=days))
    if start == run.id or not (then := scope.run_history.get(start)):
        write(heading("Gains and losses"))
        return empty("There is no earlier commit to compare with")
    speedups, before = scope.overviews.speedups(start, dtype)
    found = speedup_changes(speedups, cells, dtype, run.settings.least_change)
    changed = {each.device for each in scope.overview.devices if before.get(each.device) != each.environment}
    columns: list[Column[SpeedupChange]] = [
        scope.op_column(lambda move: move),
        Column("Device", lambda m: m.device, lambda m: span(m.device, muted(" new toolchain" * (m.device in changed)))),
        Column("Then", lambda move: move.before, lambda move: wording.speedup(move.before, None), "number"),
        Column("Now", lambda move: move.after, lambda move: wording.speedup(move.after, None), "number"),
        Column("Change", lambda move: move.ratio - 1, lambda move: symbols.change(move.ratio), "number"),
    ]
    sides = {"losses": [m for m in found if m.ratio < 1], "gains": [m for m in reversed(found) if m.ratio > 1]}
    caption = f"since {then.run.head.short} ({then.run.head.time:%Y-%m-%d}), from single runs, so noise is possible"
    for column, (name, rows) in zip(st.columns(2, gap="large"), sides.items(), strict=True):
        with column:
            none = f"None of {run.settings.least_change:.0%} or more"
            table(scope.params, name, rows, columns, title=f"Largest {name}", caption=caption, if_empty=none)
