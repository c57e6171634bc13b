"""HTML in which every string is text. Streamlit's own labels render Markdown, images included, so a library's names
and messages never go there.
"""

from collections.abc import Iterable
from html import escape

import streamlit as st

from results.report import Verdict

VERDICTS = {
    Verdict.PASS: ("✓", "good"),
    Verdict.REGRESSED: ("✗", "bad"),
    Verdict.INCOMPLETE: ("!", "warn"),
    Verdict.NOTHING_TO_RUN: ("–", "plain"),
}


class Html(str):
    """Made only by `tag`, and so already escaped."""


def tag(name: str, *children: str, style: str = "", title: str = "") -> Html:
    attributes = {"class": " ".join(f"kf-{word}" for word in style.split()), "title": title}
    opening = "".join(f' {key}="{escape(value)}"' for key, value in attributes.items() if value)
    inside = "".join(child if isinstance(child, Html) else escape(child) for child in children)
    return Html(f"<{name}{opening}>{inside}</{name}>")


def quiet(text: str) -> Html:
    return tag("span", text, style="quiet")


def badge(text: str, tone: str) -> Html:
    return tag("span", text, style=f"badge {tone}")


def verdict_badge(verdict: Verdict) -> Html:
    sign, tone = VERDICTS[verdict]
    return badge(f"{sign} {verdict}", tone)


def heading(text: str, aside: str = "") -> None:
    st.html(tag("div", text, " ", quiet(aside), style="heading"))


def table(headers: Iterable[str], rows: Iterable[Iterable[Html]], style: str = "") -> None:
    head = tag("thead", tag("tr", *(tag("th", header) for header in headers)))
    body = tag("tbody", *(tag("tr", *row) for row in rows))
    st.html(tag("div", tag("table", head, body, style=f"table {style}"), style="scroll"))
