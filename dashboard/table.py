"""Tables that show one page of rows at a time, and can be downloaded in full as CSV."""

import csv
import io
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Generic, TypeVar

import streamlit as st
from markupsafe import Markup

from dashboard.markup import TableCell, ago, breakable, div, empty, heading, link, muted, tag, td, toolbar, write
from dashboard.url_params import PAGING, UrlParams, url
from results.exchange.spreadsheet import as_text
from results.wording import NOT_MEASURED

MAX_PHONE_COLUMNS = 3  # On a phone, a table with more shows each row as a block of labelled values.
T = TypeVar("T")
Rows = Callable[[], Iterable[Iterable[object]]]


@dataclass(frozen=True)
class Column(Generic[T]):
    title: str
    value: Callable[[T], object]  # The value in the CSV. The page shows it too, unless there is a `show`.
    show: Callable[[T], str] | None = None  # Makes the cell's content from the row.
    style: str = ""
    unit: str = ""  # Added to the title in the CSV. On the page, each figure includes its unit.

    def cell(self, row: T) -> Markup:
        content = self.show(row) if self.show else _plain(self.value(row))
        if self.style == "code" and not isinstance(content, Markup):
            content = breakable(content)
        return content if isinstance(content, TableCell) else td(content, style=self.style, label=self.title)


def numeric(
    name: str, value: Callable[[T], Any], word: Callable[[Any], str] | None = None, unit: str = ""
) -> Column[T]:
    """A right-aligned column. `word` formats each value for the page."""
    return Column(name, value, word and (lambda row: word(value(row))), "number", unit)


def moment(title: str, value: Callable[[T], datetime], style: str = "number") -> Column[T]:
    """A column of times, which the page shows as "5 min ago"."""
    return Column(title, lambda row: value(row).isoformat(), lambda row: ago(value(row)), style)


def table(
    params: UrlParams,
    name: str,
    rows: Sequence[T],
    columns: Sequence[Column[T]],
    *,
    title: str = "",
    caption: str = "",
    if_empty: str = "None.",
    page_size: int = 10,
    style: str = "",
) -> None:
    """Shows a table. With a `title` it also has a CSV download; without one, the caller has to offer that."""
    if title:
        with toolbar("bottom"):
            write(heading(title, caption))
            if rows:
                download(name, lambda: values(rows, columns))
    if not rows:
        return empty(if_empty)
    shown, pager = paginate(params, name, rows, page_size)
    head = tag("tr", *(tag("th", column.title, style=column.style, scope="col") for column in columns))
    body = (tag("tr", *(column.cell(row) for column in columns)) for row in shown)
    style = style or "stacks" * (len(columns) > MAX_PHONE_COLUMNS)
    whole = tag("table", tag("thead", head), tag("tbody", *body), style=f"table {style}", aria_label=name)
    write(div(div(whole, style="scroll"), pager))


def paginate(params: UrlParams, name: str, rows: Sequence[T], page_size: int) -> tuple[Sequence[T], str]:
    """Returns the rows of the page that the URL asks for, and links to the previous and next pages."""
    pages = max(1, -(-len(rows) // page_size))
    page = int(params.number(PAGING + name, 1, 1, pages))
    start = (page - 1) * page_size
    shown = rows[start : start + page_size]

    def step(text: str, to: int) -> Markup:
        return link(url(**st.query_params.to_dict() | {PAGING + name: to}), text) if 1 <= to <= pages else muted(text)

    position = muted(f"{start + 1:,}–{start + len(shown):,} of {len(rows):,}")
    return shown, div(
        position, step("← Previous", page - 1), step("Next →", page + 1), style="pager"
    ) if pages > 1 else ""


def values(rows: Iterable[T], columns: Sequence[Column[T]]) -> Iterable[Iterable[object]]:
    yield [column.title + (f" ({column.unit})" if column.unit else "") for column in columns]
    yield from ([column.value(row) for column in columns] for row in rows)


def download(name: str, rows: Rows) -> None:
    def content() -> bytes:
        text = io.StringIO()
        csv.writer(text).writerows([as_text(value) for value in row] for row in rows())
        return text.getvalue().encode(errors="backslashreplace")

    st.download_button(
        "Download CSV", content, f"{name}.csv", "text/csv", f"csv-{name}", on_click="ignore", type="tertiary"
    )


def _plain(value: object) -> str:
    return muted(NOT_MEASURED) if value is None else f"{value:,}" if type(value) is int else str(value)
