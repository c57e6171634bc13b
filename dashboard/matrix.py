"""Ops by devices, the worst first."""

import re
from collections import Counter

import streamlit as st

from dashboard.markup import Html, badge, heading, quiet, table, tag
from results import wording
from results.records import Origin
from results.report import WARNINGS, Kind
from results.store.overview import DeviceSummary, Overview, carried

MAX_OPS = 200
NO_TIMES = "none: interpreted"


def show(overview: Overview) -> None:
    open_kinds: dict[tuple[str | None, str], set[Kind]] = {}
    for trouble in overview.troubles:
        if trouble.fixed_in is None:
            open_kinds.setdefault((trouble.finding.op, trouble.finding.device), set()).add(trouble.finding.kind)
    failing = Counter(op for (op, _), cell in overview.cells.items() if cell.summary.failed)
    troubled = Counter(op for op, _ in open_kinds)
    ops = sorted({op for op, _ in overview.cells}, key=lambda op: (-failing[op], -troubled[op], op))

    heading("Ops by devices", f"{wording.count(len(ops), 'op')}, the worst first")
    if len(ops) > 10:
        search = st.text_input("Find an op", placeholder="Find an op", label_visibility="collapsed").strip().lower()
        ops = [op for op in ops if search in op.lower()]
    rows = (
        [
            tag("th", op),
            *(_cell(overview, op, each.device, open_kinds.get((op, each.device), set())) for each in overview.devices),
        ]
        for op in ops[:MAX_OPS]
    )
    table(["", *map(_device, overview.devices)], rows, "matrix")
    if ops[MAX_OPS:]:
        st.html(quiet(f"{len(ops) - MAX_OPS:,} more are not shown. The search finds them."))


def _figures(**figures: str) -> Html:
    return tag(
        "div", *(part for name, text in figures.items() for part in (quiet(name), tag("span", text))), style="figures"
    )


def _device(device: DeviceSummary) -> Html:
    is_interpreted = device.origin is Origin.INTERPRETED
    card = device.environment.card if device.environment else None
    return tag(
        "div",
        tag("div", device.device, " ", badge("interpreted" if is_interpreted else card or device.origin, "plain")),
        _figures(
            passing=wording.percent(device.passed, device.passed + device.failed),
            speedup=quiet(NO_TIMES) if is_interpreted else wording.speedup(device.speedup, device.worst_speedup),
            coverage=wording.percent(device.executed, device.statements),
        ),
        title=wording.environment(device.environment) if device.environment else "",
    )


def _cell(overview: Overview, op: str, device: str, kinds: set[Kind]) -> Html:
    if not (cell := overview.cells.get((op, device))):
        return tag("td", quiet("not run"))
    summary = cell.summary
    sign, tone = (
        ("✗ ", "bad")
        if summary.failed
        else ("! ", "warn")
        if summary.is_wrong
        else ("✓ ", "good")
        if summary.passed
        else ("", "plain")
    )
    speedup = NO_TIMES if summary.origin is Origin.INTERPRETED else wording.op_speedup(summary)
    figures = _figures(
        accuracy=tag("span", sign + re.sub(r"(\d) ", "\\1\xa0", wording.accuracy(summary)), style=f"ink {tone}"),
        speedup=speedup if summary.speedup else quiet(speedup),
        coverage=wording.percent(summary.executed, summary.statements),
    )
    marks = [badge(kind, "warn" if kind in WARNINGS else "bad") for kind in Kind if kind in kinds]
    source = overview.runs[cell.run]
    age = "" if source.id == overview.run.id else wording.age(carried(summary, source, overview.run))
    age = tag("div", "imported" if source.imported else age, style="quiet", title=source.head.subject)
    tint = "bad" if summary.failed or kinds - set(WARNINGS) else "warn" if kinds else ""
    return tag("td", figures, *(part for mark in marks for part in (mark, " ")), age, style=tint)
