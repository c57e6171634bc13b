"""The Runs page's comparisons: release notes between two commits, or two devices at one commit."""

from collections.abc import Callable
from functools import partial

import streamlit as st

from dashboard import symbols
from dashboard.markup import badge, div, empty, heading, joined, link, muted, tag, toolbar, write
from dashboard.scope import Scope
from dashboard.table import Column, download, numeric, table, values
from dashboard.views.matrix_page import FAILING, named_run, states
from results import wording
from results.exchange.matrix_formats import cell_text, device_name
from results.exchange.release_notes import NO_CHANGE, TITLES, detail, origin_of, remarks, render_notes, title, totals
from results.model.changes import Change, DeviceChanges
from results.model.grouping import group_values
from results.model.reports import OpSummary
from results.model.runs import Run
from results.model.support import Support
from results.queries.support import SupportQueries
from results.rules.changes import LEAST_RATIO, covered_share, ratio_change
from results.rules.support import differences, overall

ROWS_PER_PAGE = 15


def commits(scope: Scope) -> None:
    with st.container(horizontal=True):
        names = [scope.params.search(n, f"Commit {n.upper()}", label_visibility="visible") for n in ("a", "b")]
    b = named_run(scope, names[1]) if names[1] else scope.run if scope.entry.verdict else None
    a = named_run(scope, names[0]) if names[0] else b and _before(scope, b)
    if not a or not b:
        advice = "Name each by its hash, a branch or a tag. B defaults to the latest, and A to the commit run before B."
        return empty("Enter two commits that have results", advice)
    notes = SupportQueries(scope.database).changes(a, b)
    with toolbar("bottom"):
        sides = {"A": a, "B": b}.items()
        write(div(*(div(joined([tag("b", name), scope.run_link(run), run.head.subject])) for name, run in sides)))
        st.download_button(
            "Download release notes",
            lambda: render_notes(notes, "markdown").encode(),
            "release-notes.md",
            key="md-notes",
            on_click="ignore",
            type="tertiary",
        )
    for position, each in enumerate(notes.devices):
        _device_changes(scope, each, f"changes-{position + 1}", a, b)
    if not notes.devices:
        empty("No op has results at either commit")


def _before(scope: Scope, run: Run) -> Run | None:
    """Returns the nearest earlier run of another commit. A sweep follows the run of its own commit."""
    entry = scope.run_history.get(run.id)
    while entry and entry.run.head.sha == run.head.sha:
        entry = scope.run_history.get(entry.previous or 0)
    return entry.run if entry else None


def _device_changes(scope: Scope, device: DeviceChanges, name: str, a: Run, b: Run) -> None:
    def op(change: Change) -> str:
        where = {"op": change.op, "device": device.device, "run": (b if change.after else a).id}
        return link(scope.url("op", **where), change.op, style="name") if change.op else "the library"

    def kind(change: Change, number: str = "") -> str:
        return badge(title(change) + number, TITLES[change.kind][1])

    columns: list[Column[Change]] = [
        Column("Change", title, kind, "tight"),
        Column("Op", lambda change: change.op, op),
        Column("Details", detail),
    ]
    with toolbar("bottom"):
        caption = " · ".join(f"{what} {figures}" for what, figures in totals(device))
        write(heading(device_name(device.device, origin_of(device)), caption))
        if device.changes:
            download(name, lambda: values(device.changes, columns))
    groups = group_values((title(each), each) for each in device.changes) if device.changes[ROWS_PER_PAGE:] else {}
    counts = joined(kind(own[0], f": {len(own):,}") for own in groups.values())
    if groups or any(remarks(device)):
        write(div(counts), *(div(muted(text)) for text in remarks(device)))
    if device.before and device.after:
        table(scope.params, name, device.changes, columns, if_empty=NO_CHANGE, page_size=ROWS_PER_PAGE, style="stacks")


def devices(scope: Scope) -> None:
    queries = SupportQueries(scope.database)
    if not scope.entry.verdict or len(names := (known := queries.figures(scope.run)).devices) < 2:
        return empty("A comparison needs two devices", "Add a device to a run with --device, or import its results.")
    with st.container(horizontal=True):
        a = scope.params.select("a", "Device A", names, names[0], label_visibility="visible")
        b = scope.params.select("b", "Device B", names, names[a == names[0]], label_visibility="visible")
    if a == b:
        return empty("Choose two different devices")
    titles = {device: device_name(device, known.origin(device)) for device in (a, b)}
    show = partial(table, scope.params, page_size=ROWS_PER_PAGE)
    op_column = Column[str]("Op", str, scope.op_link)

    compared = queries.two_devices(known, a, b)
    rows, both = compared.support, compared.summaries

    def support(side: int, device: str) -> Column[str]:
        return Column(titles[device], lambda op: cell_text(rows[op][side], "; "), lambda op: states(rows[op][side]))

    differing = {op: differences(*own) for op, own in rows.items()}
    one_sided = {op for op, own in rows.items() if Support.NOT_MEASURED in map(overall, own)}
    ops = sorted(rows, key=lambda op: (differing[op].isdisjoint(FAILING), op in one_sided))
    caption = f"{wording.count(len(ops), 'op')}, the failing ones first"
    caption += f"; {len(one_sided):,} measured on only one device" * bool(one_sided)
    columns, none = [op_column, support(0, a), support(1, b)], "No op's support differs."
    show("support", ops, columns, title="Different support", caption=caption, if_empty=none)

    def figures(value: Callable[[OpSummary], object], word: Callable[[OpSummary], str]) -> list[Column[str]]:
        def column(side: int, device: str) -> Column[str]:
            return Column(titles[device], lambda op: value(both[op][side]), lambda op: word(both[op][side]), "number")

        return [op_column, column(0, a), column(1, b)]

    ratios = {op: ratio for op, (x, y) in both.items() if (ratio := ratio_change(x.speedup, y.speedup))}
    if any(x.speedup and y.speedup for x, y in both.values()):
        columns = figures(lambda own: own.speedup, lambda own: wording.speedup(own.speedup, None))
        columns.append(numeric("B divided by A", ratios.get, lambda ratio: wording.speedup(ratio, None)))
        caption = f"{wording.count(len(ratios), 'op')}; each speedup is over the reference on the same device"
        none = f"No op's speedup differs by {LEAST_RATIO - 1:.0%} or more."
        ops = sorted(ratios, key=lambda op: min(ratios[op], 1 / ratios[op]))
        show("speedups", ops, columns, title="Different speedups", caption=caption, if_empty=none)
    shares = {op: {covered_share(x), covered_share(y)} for op, (x, y) in both.items() if x.statements and y.statements}
    if shares:
        ops = [op for op in shares if len(shares[op]) > 1]
        columns, none = figures(symbols.covered, symbols.covered), "Every op has the same coverage on both."
        show("coverage", ops, columns, title="Different coverage", caption=wording.count(len(ops), "op"), if_empty=none)
