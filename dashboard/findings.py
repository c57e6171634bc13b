"""Open findings with the commit that brought each, and those fixed since."""

from collections import defaultdict

import streamlit as st

from dashboard.markup import Html, badge, heading, quiet, table, tag
from results import wording
from results.report import WARNINGS
from results.store.overview import Overview, Trouble

MAX_GROUPS = 30
MAX_CASES = 20


def show_open(overview: Overview) -> None:
    groups = _grouped([trouble for trouble in overview.troubles if trouble.fixed_in is None])
    heading("Open findings", f"{len(groups):,}" if groups else "")
    if not groups:
        st.html(tag("span", "✓ None at this commit.", style="ink good"))
    for group in groups[:MAX_GROUPS]:
        first = group[0].finding
        with st.container(border=True, gap="xsmall"):
            since = "since " if first.new else "older than "
            title = tag(
                "div", _what(group), " on ", _devices(group), " · ", quiet(since), _commit(overview, group[0].opened_in)
            )
            gist = " ".join(first.message.split())[:200]
            st.html(tag("div", title, tag("div", first.case, " ", quiet(gist), style="code")))
            with st.expander(f"{wording.count(len(group), 'finding')}, and how to reproduce", type="compact"):
                st.code(first.command, language=None, wrap_lines=True)
                table(["Device", "Case", "What happened"], map(_row, group[:MAX_CASES]))
    if groups[MAX_GROUPS:]:
        st.html(quiet(f"{len(groups) - MAX_GROUPS:,} more are not shown. `kernelfarm report` lists those of a run."))


def show_fixed(overview: Overview) -> None:
    if groups := _grouped([trouble for trouble in overview.troubles if trouble.fixed_in is not None]):
        heading("Fixed findings", f"{len(groups):,}")
        rows = (
            [
                _what(group),
                _devices(group),
                _commit(overview, group[0].opened_in),
                _commit(overview, group[0].fixed_in or 0),
            ]
            for group in groups[:MAX_GROUPS]
        )
        table(["Finding", "Devices", "Found at", "Fixed by"], ([tag("td", part) for part in row] for row in rows))


def _grouped(troubles: list[Trouble]) -> list[list[Trouble]]:
    groups = defaultdict(list)
    for trouble in sorted(troubles, key=lambda each: (not each.finding.new, each.finding.kind in WARNINGS)):
        groups[
            trouble.opened_in, trouble.fixed_in, trouble.finding.kind, trouble.finding.op, trouble.finding.new
        ].append(trouble)
    return list(groups.values())


def _what(group: list[Trouble]) -> Html:
    first = group[0].finding
    tone = "plain" if group[0].fixed_in else "warn" if first.kind in WARNINGS else "bad"
    return tag("span", badge(first.kind, tone), " ", tag("b", first.op or "the library"))


def _devices(group: list[Trouble]) -> str:
    return ", ".join(sorted({trouble.finding.device for trouble in group}))


def _commit(overview: Overview, run: int) -> Html:
    head = overview.line[run].run.head
    return tag("span", tag("span", head.short, style="code"), " ", head.subject)


def _row(trouble: Trouble) -> list[Html]:
    finding = trouble.finding
    return [
        tag("td", finding.device),
        tag("td", finding.case, style="code"),
        tag("td", tag("div", f"{finding.message}\n{finding.detail}", style="code message")),
    ]
