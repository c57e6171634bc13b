"""Writes a support matrix as text, CSV, Markdown, JSON, or one HTML file that needs no other."""

import csv
import io
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Literal

from markupsafe import Markup

from results import wording
from results.exchange.safe_text import code, one_line, plain, table
from results.exchange.spreadsheet import as_text
from results.model.environments import Origin
from results.model.grouping import group_values
from results.model.serialization import to_data
from results.model.support import ALL_DTYPES, OTHER_CASES, MatrixDevice, Support, SupportMatrix, SupportRow
from results.rules.support import STATES, Grid, grid_of, ops_by_state, overall

MatrixFormat = Literal["text", "csv", "markdown", "html", "json"]
Quote = Callable[[str], str]  # Makes a library's text safe in a format.

# Each state's symbol, colour tone and meaning.
LEGEND = {
    Support.PASSES: ("✓", "good", "no test fails, and no mismatch is known"),
    Support.WRONG: ("✗", "bad", "a test fails, crashes or times out, or a check beyond the tests finds a wrong result"),
    Support.FALLS_BACK: ("↪", "warn", "its tests pass without launching a kernel"),
    Support.COMPILES: ("◇", "plain", "the kernels that its tests launch compile for the target; nothing was run"),
    Support.DOES_NOT_COMPILE: ("✗", "bad", "the library does not import, or a kernel does not compile or fit"),
    Support.UNSUPPORTED: ("⊘", "plain", "the device lacks the dtype"),
    Support.NOT_MEASURED: (
        "–",
        "plain",
        "it has no test there, or its tests were skipped, not reached or gave no result",
    ),
}
ORIGINS = {
    Origin.INTERPRETED: "Interpreted results come from Triton's interpreter on a CPU, not from a card.",
    Origin.COMPILED: "Compiled results come from a compiler without a card. They do not show that an op is right.",
    Origin.IMPORTED: "Imported results come from files, and were not measured by this farm.",
}
ROW_FIELDS = ("op", "device", "dtype", "state", "origin", "passed", "failed", "skipped", "open_findings", "status")
AGE_FIELDS = ("run", "commit", "time", "commits_ago", "seconds_ago", "is_stale")
NO_OPS = "No op matches."
PAGE = Markup("""<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>
:root {{ color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif; }}
body {{ margin: 1.5rem auto; padding: 0 1rem; max-width: 90rem; overflow-wrap: break-word; }}
h1 {{ font-size: 1.5rem; }}
div {{ overflow-x: auto; }}
table {{ border-collapse: collapse; margin: .8rem 0; }}
th, td {{ padding: .35rem .8rem; border: 1px solid #8884; text-align: left; vertical-align: top; }}
th {{ white-space: nowrap; }}
thead {{ background: #8881; }}
td:last-child {{ min-width: 14rem; }}
small {{ display: block; opacity: .7; }}
b {{ white-space: nowrap; color: color-mix(in srgb, var(--tone) 70%, CanvasText); }}
.good {{ --tone: #16a34a; }} .bad {{ --tone: #ef4444; }} .warn {{ --tone: #e08a00; }} .plain {{ --tone: #808a9e; }}
</style>
<h1>{title}</h1>
{body}
</html>
""")


def render_matrix(matrix: SupportMatrix, format: MatrixFormat) -> str:
    writers = {"text": _text, "csv": _csv, "markdown": _markdown, "html": _html, "json": _json}
    return writers[format](matrix)


def legend(matrix: SupportMatrix) -> dict[Support, tuple[str, str, str]]:
    """Leaves out the states of compile-only devices if there is no such device."""
    has_compiled = any(each.origin is Origin.COMPILED for each in matrix.devices)
    left_out = () if has_compiled else (Support.COMPILES, Support.DOES_NOT_COMPILE)
    return {state: entry for state, entry in LEGEND.items() if state not in left_out}


def label(state: Support) -> str:
    return f"{LEGEND[state][0]} {state.replace('-', ' ')}"


def remark(rows: Sequence[SupportRow], matrix: SupportMatrix, quote: Quote = str) -> str:
    """Says why an op has no result, and how old its results are if they are not of the matrix's own commit."""
    known = next((row for row in rows if row.age), rows[0])
    if not (age := known.age):
        return ""
    parts = []
    if overall(rows) is Support.NOT_MEASURED:
        # An imported file may rate an op as failed when all its cases were skipped.
        has_cause = known.status and known.status not in ("failed", "skipped")
        skipped = "not reached" if known.origin is Origin.COMPILED else "skipped"
        parts += [quote(str(known.status))] if has_cause else [skipped] if known.skipped else []
    if age.commits_ago is None:
        is_labelled = any(each.device == known.device and each.origin is known.origin for each in matrix.devices)
        parts.append(f"{'' if is_labelled else 'imported, '}dated {age.time:%Y-%m-%d}")
    elif not matrix.commit or age.commit != matrix.commit.sha:
        commits = wording.count(age.commits_ago, "commit")
        parts.append(f"{'stale: ' * age.is_stale}{commits}, {wording.span(age.seconds_ago)} old")
    return "; ".join(parts)


def by_state(rows: Sequence[SupportRow]) -> list[tuple[Support, str]]:
    """Each state in a cell, the most serious first, with the list of its dtypes."""
    names = {ALL_DTYPES: "", OTHER_CASES: "other cases"}
    found = group_values((row.state, names.get(row.dtype, row.dtype)) for row in rows)
    return [(state, ", ".join(found[state])) for state in STATES if state in found]


def cell_text(rows: Sequence[SupportRow], between: str, quote: Quote = str) -> str:
    return between.join(label(state) + (f": {quote(dtypes)}" if dtypes else "") for state, dtypes in by_state(rows))


def origin_notes(devices: Sequence[MatrixDevice]) -> list[str]:
    return [text for origin, text in ORIGINS.items() if any(each.origin is origin for each in devices)]


def device_name(device: str, origin: Origin, quote: Quote = str) -> str:
    return quote(device) + (f" ({origin})" if origin in ORIGINS else "")


def _title(matrix: SupportMatrix, quote: Quote = str) -> str:
    at = f" at {quote(matrix.commit.short)}" if matrix.commit else ""
    only = ", ".join(f"{name} {quote(value)}" for name, value in matrix.filters.items())
    return f"Support matrix of {quote(matrix.library)}{at}{only and f', filtered by {only}'}"


def _names(matrix: SupportMatrix, quote: Quote = str) -> list[str]:
    return [device_name(each.device, each.origin, quote) for each in matrix.devices]


def _summary(matrix: SupportMatrix, grid: Grid, quote: Quote = str) -> Iterator[list[str]]:
    """A table of the number of ops in each state on each device, with its header."""
    yield ["Ops on", *map(label, legend(matrix)), "Environment"]
    for each, name in zip(matrix.devices, _names(matrix, quote), strict=True):
        counts, seen = ops_by_state(grid, each.device), each.environment
        yield [
            name,
            *(f"{counts[state]:,}" for state in legend(matrix)),
            quote(wording.environment(seen)) if seen else "",
        ]


def _notes(matrix: SupportMatrix) -> list[str]:
    meanings = [f"{label(state)}: {meaning}." for state, (_, _, meaning) in legend(matrix).items()]
    return [*meanings, "A result with no age was measured at this commit.", *origin_notes(matrix.devices)]


def _aligned(rows: Sequence[Sequence[str]]) -> str:
    rows = [[one_line(cell, 300) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _text(matrix: SupportMatrix) -> str:
    grid, names = grid_of(matrix), list(zip(matrix.devices, _names(matrix), strict=True))
    rows = [
        [op, name, cell_text(own, "; "), remark(own, matrix) or "this commit" * any(row.age for row in own)]
        for op, cells in grid.items()
        for each, name in names
        if (own := cells[each.device])
    ]
    ops = _aligned([["Op", "Device", "State", "Measured"], *rows]) if rows else NO_OPS
    parts = [one_line(_title(matrix), 300), ops, _aligned(list(_summary(matrix, grid))), *origin_notes(matrix.devices)]
    return "\n\n".join(parts) + "\n"


def _csv(matrix: SupportMatrix) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow([*ROW_FIELDS, *AGE_FIELDS, "compiled"])
    for row in to_data(matrix)["rows"]:
        values = [*map(row.get, ROW_FIELDS), *map((row["age"] or {}).get, AGE_FIELDS), row["compiled"]]
        writer.writerow(as_text(plain(value)) if isinstance(value, str) else value for value in values)
    return text.getvalue()


def _markdown(matrix: SupportMatrix) -> str:
    def cell(rows: Sequence[SupportRow]) -> str:
        return "<br>".join(filter(None, [cell_text(rows, "<br>", code), remark(rows, matrix, code)])) if rows else ""

    grid = grid_of(matrix)
    header, *totals = _summary(matrix, grid, code)
    rows = [[code(op), *(cell(cells[each.device]) for each in matrix.devices)] for op, cells in grid.items()]
    ops = table(["Op", *_names(matrix, code)], rows, len(rows)) if rows else NO_OPS
    notes = "\n".join(f"- {note}" for note in _notes(matrix))
    return "\n\n".join([f"# {_title(matrix, code)}", table(header, totals, len(totals)), notes, ops]) + "\n"


def _html(matrix: SupportMatrix) -> str:
    def each_in(template: str, parts: Sequence[str]) -> Markup:
        return Markup().join(map(Markup(template).format, parts))

    def html_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> Markup:
        lines = [Markup("<th scope=row>{}</th>").format(row[0]) + each_in("<td>{}</td>", row[1:]) for row in rows]
        parts = each_in("<th scope=col>{}</th>", header), each_in("<tr>{}</tr>\n", lines)
        return Markup("<div><table><thead><tr>{}</tr></thead>\n<tbody>{}</tbody></table></div>").format(*parts)

    def cell(rows: Sequence[SupportRow]) -> str:
        line = Markup('<b class="{}">{}</b> {}')
        states = Markup("<br>").join(line.format(LEGEND[s][1], label(s), dtypes) for s, dtypes in by_state(rows))
        return states + Markup("<small>{}</small>").format(note) if rows and (note := remark(rows, matrix)) else states

    grid = grid_of(matrix)
    header, *totals = _summary(matrix, grid)
    rows = [[op, *(cell(cells[each.device]) for each in matrix.devices)] for op, cells in grid.items()]
    notes = Markup("<ul>{}</ul>").format(each_in("<li>{}</li>", _notes(matrix)))
    body = html_table(header, totals) + notes + (html_table(["Op", *_names(matrix)], rows) if rows else NO_OPS)
    return plain(str(PAGE.format(title=_title(matrix), body=body)))


def _json(matrix: SupportMatrix) -> str:
    return json.dumps(to_data(matrix)) + "\n"
