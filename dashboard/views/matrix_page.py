"""The Matrix page: how each op does on each device and in each dtype, at any commit."""

from collections.abc import Sequence

import streamlit as st
from markupsafe import Markup

from dashboard import symbols
from dashboard.markup import colored, div, empty, heading, joined, link, muted, op_name, td, title, toolbar, write
from dashboard.scope import Scope
from dashboard.table import Column, numeric, table
from dashboard.url_params import pills
from results import wording
from results.exchange.matrix_formats import (
    LEGEND,
    NO_OPS,
    MatrixFormat,
    by_state,
    device_name,
    label,
    legend,
    origin_notes,
    remark,
    render_matrix,
)
from results.model.runs import Run
from results.model.support import MatrixDevice, Support, SupportMatrix, SupportRow
from results.queries.revisions import Revisions, UnknownRevision
from results.queries.support import SupportQueries
from results.rules.support import dtypes_in, filtered, grid_of, ops_by_state

OPS_PER_PAGE = 40
FAILING = (Support.WRONG, Support.DOES_NOT_COMPILE)
DOWNLOADS: dict[MatrixFormat, tuple[str, str]] = {
    "csv": ("CSV", "csv"),
    "markdown": ("Markdown", "md"),
    "html": ("HTML", "html"),
}


def show(scope: Scope) -> None:
    params, name = scope.params, scope.params.text("commit")
    run = named_run(scope, name) if name else scope.run
    at = joined([muted("At"), scope.run_link(run), run.head.subject]) if run and name else ""
    title("Support matrix", at if name else scope.as_of())
    with toolbar():
        params.search("commit", "Commit, branch or tag", width=220)
        find = params.search("find", "Find an op", width=220)
    if not run:
        return empty("Enter a commit that has results", "Leave the field empty to see the latest.")
    whole = SupportQueries(scope.database).matrix(run, is_named=bool(name))
    if not whole.rows:
        return empty("No op has been measured up to this run", "To run all ops:", "kernelfarm run --ops all")

    choices = {
        "device": {"": "All devices"} | {each.device: each.device for each in whole.devices},
        "dtype": {"": "All dtypes"} | {dtype: dtype for dtype in dtypes_in(whole)},
        "state": {"": "All ops"} | {state.value: label(state) for state in legend(whole)},
    }
    chosen = {key: params.choice(key, list(filter(None, options))) for key, options in choices.items()}
    shown = [key for key, options in choices.items() if len(options) > 2 or chosen[key]]
    write(div(*(pills(key, choices[key], chosen[key]) for key in shown), style="controls"))
    part = filtered(whole, find=find, devices=[chosen["device"]] if chosen["device"] else (), dtype=chosen["dtype"])
    _summary(scope, part)
    matrix = filtered(part, state=Support(chosen["state"])) if chosen["state"] else part
    with toolbar("bottom"):
        write(heading("Ops by device and dtype", "a result with no age was measured at this commit"))
        for format in DOWNLOADS:
            _download(matrix, format)
    _ops(scope, matrix, run.id if name else None)
    meanings = (div(colored(label(state), tone), f": {meaning}") for state, (_, tone, meaning) in legend(whole).items())
    write(div(*meanings, *map(div, origin_notes(matrix.devices)), style="legend"))


def named_run(scope: Scope, name: str) -> Run | None:
    try:
        return Revisions(scope.database, scope.library).find(name)
    except UnknownRevision as error:
        scope.params.warn(str(error))
        return None


def states(rows: Sequence[SupportRow]) -> Markup:
    """Shows a cell's states, each with its dtypes."""
    lines = (joined([colored(label(state), LEGEND[state][1]), muted(dtypes)]) for state, dtypes in by_state(rows))
    return div(*map(div, lines))


def _summary(scope: Scope, matrix: SupportMatrix) -> None:
    grid = grid_of(matrix)
    counts = {each.device: ops_by_state(grid, each.device) for each in matrix.devices}

    def column(state: Support) -> Column[MatrixDevice]:
        return numeric(label(state), lambda each: counts[each.device][state])

    def name(each: MatrixDevice) -> str:
        return symbols.device_name(each.device, each.origin)

    columns = [Column[MatrixDevice](f"{wording.count(len(grid), 'op')} on", lambda each: each.device, name)]
    table(scope.params, "states", matrix.devices, columns + list(map(column, legend(matrix))), page_size=OPS_PER_PAGE)


def _ops(scope: Scope, matrix: SupportMatrix, run_id: int | None) -> None:
    grid, pinned = grid_of(matrix), {"run": run_id} if run_id else {}

    def cell(op: str, device: str) -> Markup:
        if not (rows := grid[op][device]):
            return td()
        content = div(states(rows), muted(remark(rows, matrix)))
        is_stale = any(row.age and row.age.is_stale for row in rows)
        style = f"{'failing' * any(row.state in FAILING for row in rows)} {'stale' * is_stale}"
        return td(link(scope.url("op", op=op, device=device, **pinned), content), style=style)

    def column(each: MatrixDevice) -> Column[str]:
        return Column(device_name(each.device, each.origin), str, lambda op: cell(op, each.device))

    def name(op: str) -> str:
        return op_name(scope.url("op", op=op, **pinned), op)

    columns = [Column[str](wording.count(len(grid), "op"), str, name), *map(column, matrix.devices)]
    table(scope.params, "support", list(grid), columns, if_empty=NO_OPS, page_size=OPS_PER_PAGE, style="matrix")


def _download(matrix: SupportMatrix, format: MatrixFormat) -> None:
    name, suffix = DOWNLOADS[format]
    st.download_button(
        f"Download {name}",
        lambda: render_matrix(matrix, format).encode(),
        f"support-matrix.{suffix}",
        key=f"{suffix}-support",
        on_click="ignore",
        type="tertiary",
    )
