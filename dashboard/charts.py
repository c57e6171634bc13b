"""The dashboard's Plotly charts. Plotly renders HTML links in labels, so all text from a library is escaped."""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from itertools import cycle, groupby
from typing import Any
from urllib.parse import quote

import plotly.graph_objects as go
import streamlit as st
from markupsafe import Markup, escape

from dashboard.markup import tag
from results import wording
from results.model.figures import TrendPoint
from results.model.runs import Commit
from results.queries.op_history import BenchmarkPoint, ErrorSample
from results.rules.plateaus import levels
from results.rules.speedups import Spread

BLUE, RED, GREY = "#3b82f6", "#ef4444", "#8b93a1"
BAND = "rgba(59, 130, 246, 0.15)"
SERIES_STYLES = (  # Colour, dash and marker, so that series can be told apart without colour.
    (BLUE, "solid", "circle"),
    ("#f59e0b", "dash", "square"),
    ("#14b8a6", "dot", "diamond"),
    ("#a855f7", "dashdot", "triangle-up"),
    ("#ec4899", "longdash", "x"),
)
RATIOS = (0.01, 0.03, 0.1, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 5, 10, 30, 100)
WIDE_RATIOS = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100)


def sparkline(values: Sequence[float], least_range: float) -> Markup:
    """Draws a small trend line as a CSS mask, so it takes the theme's colour and needs no Plotly.

    The vertical axis spans at least `least_range`, which keeps noise looking flat.
    """
    if len(values) < 2:
        return tag("span", style="spark blank")
    middle, height = (max(values) + min(values)) / 2, max(max(values) - min(values), least_range)
    points = " ".join(
        f"{100 * index / (len(values) - 1):.1f},{12 - 20 * (value - middle) / height:.1f}"
        for index, value in enumerate(values)
    )
    picture = (
        '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 100 24" preserveAspectRatio="none">'
        f'<polyline points="{points}" fill="none" stroke="black" stroke-width="1.5" stroke-linejoin="round" '
        'vector-effect="non-scaling-stroke"/></svg>'
    )
    return tag("span", style="spark", css=f'--picture: url("data:image/svg+xml,{quote(picture)}")')


def over_commits(library: str, samples: Sequence[BenchmarkPoint], least_change: float, *, speedup: bool) -> None:
    """Plots a case's time or speedup, with its noise band, steps, confirmed slowdowns and changes of environment."""
    scale, unit = (1, "×") if speedup else (1000, " ms") if samples[-1].device_us >= 1000 else (1, " µs")
    points = [(each, value / scale) for each in samples if (value := each.speedup if speedup else each.device_us)]
    band: list[tuple[Any, Any]] = []
    steps, shapes, notes = [], [], []
    for number, (environment, group) in enumerate(groupby(points, lambda point: point[0].environment)):
        own = list(group)
        if number:
            at = {"x": own[0][0].commit.time, "y": 1, "yref": "paper", "yanchor": "bottom", "showarrow": False}
            notes.append(at | {"text": "new toolchain", "hovertext": _text(environment), "font": {"size": 11}})
            shapes.append(_vertical_line(x=own[0][0].commit.time))
        confirmed = [index for index, (sample, _) in enumerate(own) if sample.is_slowdown]
        for level in levels([value for _, value in own], least_change, confirmed):
            first, last = own[level.points[0]][0].commit.time, own[level.points[-1]][0].commit.time
            band += [(first, level.low), (last, level.low), (last, level.high), (first, level.high), (None, None)]
            steps += [own[level.points.start]] if level.points.start else []

    def trace(name: str, which: Sequence[tuple[BenchmarkPoint, float]], **marker: Any) -> dict[str, Any]:
        rows = [(at.commit.time, y, at.run, f"<b>{y:,.4g}{unit}</b><br>{_commit(at.commit)}") for at, y in which]
        return _series(name, rows, mode="markers", marker=marker)

    noise = {"name": "noise", "x": [x for x, _ in band], "y": [y for _, y in band], "hoverinfo": "skip"}
    slower = [point for point in points if point[0].is_slowdown]
    traces = [
        noise | {"mode": "none", "fill": "toself", "fillcolor": BAND},
        trace("run", points, color=BLUE, size=6),
        trace("step in the times", steps, color="#f59e0b", size=14, symbol="diamond-open", line={"width": 2}),
        trace("confirmed slowdown", slower, color=RED, size=10, symbol="x"),
    ]
    # The axis spans at least the smallest change that counts, which keeps noise looking flat.
    around = [points[-1][1] * (1 - least_change), points[-1][1] * (1 + least_change)] if points else None
    axis = {"ticksuffix": unit, "rangemode": "nonnegative", "autorangeoptions": {"include": around}}
    layout = {"shapes": shapes, "annotations": notes, "yaxis": axis, "xaxis": _dates(traces)}
    _draw("speedup" if speedup else "time", traces, layout, library=library)


def peak_memory(library: str, samples: Sequence[BenchmarkPoint]) -> None:
    """Plots a case's peak memory beside its reference's. Memory has no noise, so it is drawn as steps.

    The two are often equal, so the reference's line is wide enough to show from under the op's.
    """

    def trace(name: str, sizes: Sequence[tuple[BenchmarkPoint, int | None]], **look: Any) -> dict[str, Any]:
        rows = [
            (at.commit.time, size / 2**20, at.run, f"<b>{wording.size(size)}</b><br>{_commit(at.commit)}")
            for at, size in sizes
            if size is not None
        ]
        return _series(name, rows, **{"mode": "lines+markers"} | look)

    own = [(at, at.peak_bytes) for at in samples]
    references = [(at, at.reference_peak_bytes) for at in samples]
    rises = [(at, at.peak_bytes) for at in samples if at.is_more_memory]
    traces = [
        trace(
            "reference", references, line={"color": GREY, "width": 7, "shape": "hv"}, marker={"size": 11}, opacity=0.45
        ),
        trace("op", own, line={"color": BLUE, "width": 2, "shape": "hv"}),
        trace("confirmed rise", rises, mode="markers", marker={"color": RED, "size": 10, "symbol": "x"}),
    ]
    axis = {"ticksuffix": " MiB", "rangemode": "tozero"}
    _draw("memory", traces, {"yaxis": axis, "xaxis": _dates(traces), "height": 230}, library=library)


def errors(library: str, samples: Sequence[ErrorSample]) -> None:
    """Plots the share of the tolerance that the op's tests use, on a log axis.

    Each dtype has its own line, because the least precise one would hide the others. Zero has a tick of its own below
    the axis' smallest, and runs with failing tests have one above 100%.
    """
    least = min(filter(None, [0.1, *(share for each in samples for share in each.tolerance_by_dtype.values())]))
    decades = math.ceil(-math.log10(least))
    step = 1 + decades // 6
    ticks = {10.0**-power: wording.share(10.0**-power) for power in range(0, decades + step, step)}
    zero, failing = min(ticks) / 10**step, 10.0**step
    dtypes, traces = sorted({dtype for each in samples for dtype in each.tolerance_by_dtype}), []
    for dtype, (colour, dash, symbol) in zip(dtypes, cycle(SERIES_STYLES)):
        name = dtype or "other tests"
        rows = [
            (
                at.commit.time,
                share or zero,
                at.run,
                f"<b>{_text(name)}: {wording.share(share)}</b><br>{_commit(at.commit)}",
            )
            for at, share in error_points(samples, dtype)
        ]
        line = {"color": colour, "dash": dash, "width": 1.5, "shape": "hv"}
        traces.append(_series(name, rows, mode="lines+markers", line=line, marker={"symbol": symbol}))
    failures = [
        (at.commit.time, failing, at.run, f"<b>{wording.count(at.failed, 'test')} failed</b><br>{_commit(at.commit)}")
        for at in samples
        if at.failed
    ]
    traces.append(_series("tests failed", failures, mode="markers", marker={"color": RED, "size": 10, "symbol": "x"}))
    ticks |= {zero: "0%"} | ({failing: "failed"} if failures else {})
    span = [math.log10(zero) - 0.3 * step, math.log10(max(ticks)) + 0.3 * step]
    axis = {"type": "log", "range": span, "tickvals": list(ticks), "ticktext": list(ticks.values())}
    _draw("error", traces, {"yaxis": axis, "xaxis": _dates(traces), "height": 260}, library=library)


def error_points(samples: Sequence[ErrorSample], dtype: str) -> list[tuple[ErrorSample, float]]:
    """Keeps the runs at which the share changed, and the latest. Seeds are fixed, so most runs repeat the share."""
    own = [(each, each.tolerance_by_dtype[dtype]) for each in samples if dtype in each.tolerance_by_dtype]
    firsts = [next(same) for _, same in groupby(own, lambda point: point[1])]
    return firsts if firsts[-1] is own[-1] else [*firsts, own[-1]]


def coverage_trend(library: str, trend: Sequence[TrendPoint], devices: Sequence[str]) -> None:
    traces: list[dict[str, Any]] = []
    for device, (colour, dash, symbol) in zip(devices, cycle(SERIES_STYLES)):
        rows = [
            (at.time, own.coverage, at.run, f"{_text(device)}: {wording.percent(own.executed, own.statements, 1)}")
            for at in trend
            if (own := at.devices.get(device)) and own.statements
        ]
        line = {"color": colour, "dash": dash, "width": 2, "shape": "hv"}
        mode = "lines+markers" if len(rows) < 40 else "lines"
        traces.append(_series(device, rows, mode=mode, line=line, marker={"symbol": symbol, "size": 7}))
    shares = [y for each in traces for y in each["y"]] or [1]
    axis = {"tickformat": ".1~%", "range": [min(shares) - 0.01, min(1.004, max(shares) + 0.01)]}
    _draw("coverage", traces, {"yaxis": axis, "xaxis": _dates(traces), "height": 230}, library=library)


def spreads(by_device: Mapping[str, Spread], target: float) -> None:
    names = [_text(device) for device in by_device]
    cuts = {"lowerfence": 0, "q1": 4, "median": 9, "q3": 14, "upperfence": 18}
    boxes = {name: [each.twentieths[index] for each in by_device.values()] for name, index in cuts.items()}
    look = {"type": "box", "orientation": "h", "fillcolor": BAND, "line": {"color": BLUE, "width": 1.5}, "width": 0.5}
    means = {
        "x": [each.mean for each in by_device.values()],
        "marker": {"color": "#f59e0b", "symbol": "diamond", "size": 10},
    }
    traces: list[dict[str, Any]] = [
        boxes | look | {"y": names, "name": "half of the ops (whiskers: 90%)", "xhoverformat": ".2f"},
        means | {"y": names, "mode": "markers", "name": "geometric mean", "hovertemplate": "%{x:.2f}×<extra></extra>"},
    ]
    label = {"y": 1, "yref": "paper", "yanchor": "bottom", "showarrow": False, "font": {"size": 11}}
    ticks = WIDE_RATIOS if max(boxes["upperfence"]) > 20 * min(boxes["lowerfence"]) else RATIOS
    layout = {
        "xaxis": {"type": "log", "tickvals": ticks, "ticktext": [f"{ratio:g}×" for ratio in ticks], "showgrid": True},
        "yaxis": {"type": "category", "autorange": "reversed", "showgrid": False},
        "shapes": [_vertical_line(x=at) for at in {1, target}],
        "annotations": [label | {"x": math.log10(target), "text": f"target {target:g}×"}],
        "height": 100 + 48 * len(names),
    }
    _draw("spread", traces, layout)


def _series(name: str, rows: Sequence[tuple[datetime, float | None, int, str]], **look: Any) -> dict[str, Any]:
    """Makes a trace from rows of time, value, run and hover HTML. The run is opened when its point is clicked."""
    x, y, runs, hovers = ([row[column] for row in rows] for column in range(4))
    data = {"x": x, "y": y, "customdata": [[run] for run in runs], "hovertext": hovers}
    return {"name": _text(name), "hoverinfo": "text", **data, **look}


def _commit(commit: Commit) -> str:
    return f"{commit.short} {_text(commit.subject[:70])}"


def _dates(traces: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Returns the date axis. A single time gets a range of days, because Plotly would show milliseconds."""
    times = {time for trace in traces for time in trace["x"] if time}
    around = [time + timedelta(days) for time in times for days in (-2, 2)] if len(times) == 1 else None
    return {"type": "date", "range": around}


def _vertical_line(x: object) -> dict[str, Any]:
    look = {"color": GREY, "dash": "dash", "width": 1}
    return {"type": "line", "x0": x, "x1": x, "y0": 0, "y1": 1, "yref": "paper", "line": look, "layer": "below"}


def _text(text: str) -> str:
    return str(escape(text))


def _draw(name: str, traces: Sequence[dict[str, Any]], layout: dict[str, Any], library: str | None = None) -> None:
    """Shows a chart. With `library`, clicking a point opens its run."""
    key = f"chart-{name}"

    def open_run() -> None:
        if points := [point for point in st.session_state[key].selection.points if point.get("customdata")]:
            kept = {name: st.query_params[name] for name in ("branch", "op", "device") if name in st.query_params}
            run = points[0]["customdata"][0]
            st.query_params.from_dict({"page": "runs", "library": library or "", "run": str(run)} | kept)

    defaults = {"height": 290, "margin": {"l": 0, "r": 8, "t": 22, "b": 0}, "dragmode": False, "hovermode": "closest"}
    legend = {"orientation": "h", "y": 0, "yref": "container", "yanchor": "bottom", "x": 0}
    defaults |= {"showlegend": True, "legend": legend}
    figure = go.Figure([trace for trace in traces if trace["y"]], defaults | layout)
    clicks: dict[str, Any] = {"on_select": open_run, "selection_mode": "points"} if library else {}
    st.plotly_chart(figure, key=key, config={"displayModeBar": False}, **clicks)
