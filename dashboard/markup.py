"""HTML in which every string is text. Streamlit's own labels render Markdown, images included, so a library's names
and messages never go there.
"""

import re
from collections.abc import Iterable
from datetime import datetime
from html import escape

import streamlit as st

from results import wording
from results.store.database import now


class Html(str):
    """Made only here, and so already escaped."""


def tag(name: str, *children: str, style: str = "", css: str = "", **attributes: str) -> Html:
    """`style` names classes of style.css, without their prefix."""
    attributes |= {"class": " ".join(f"kf-{word}" for word in style.split()), "style": css}
    opening = "".join(f' {key.replace("_", "-")}="{escape(value)}"' for key, value in attributes.items() if value)
    inside = "".join(child if isinstance(child, Html) else escape(child) for child in children)
    return Html(f"<{name}{opening}>{inside}</{name}>")


def div(*children: str, style: str = "") -> Html:
    return tag("div", *children, style=style)


def span(*children: str, style: str = "") -> Html:
    return tag("span", *children, style=style)


def link(href: str, *children: str, style: str = "") -> Html:
    return tag("a", *children, href=href, style=style)


def quiet(*children: str) -> Html:
    return span(*children, style="quiet")


def code(text: str) -> Html:
    return span(in_parts(text), style="code")


def in_parts(text: str) -> Html:
    """A path or a case's id wraps between its parts, and inside one only if that is too long."""
    return joined(re.split(r"(?<=/)|(?<=::)", text), Html("<wbr>"))


def badge(text: str, tone: str = "plain") -> Html:
    return span(text, style=f"badge {tone}")


def ink(text: str, tone: str) -> Html:
    return span(text, style=f"ink {tone}")


def joined(parts: Iterable[str], between: str = " ") -> Html:
    return span(*[each for part in parts if part for each in (between, part)][1:])


def bar(fraction: float, tone: str = "accent") -> Html:
    return tag("span", style=f"bar {tone}", css=f"--share: {min(1, max(0, fraction)):.1%}")


def ago(time: datetime) -> Html:
    return tag("span", f"{wording.span((now() - time).total_seconds())} ago", title=f"{time:%Y-%m-%d %H:%M} UTC")


def folded(summary: str, *children: str) -> Html:
    return tag("details", tag("summary", summary), *children, style="folded")


def notice(*children: str, tone: str = "warn") -> Html:
    return tag("div", *children, style=f"notice {tone}", role="status")


def heading(text: str, aside: str = "") -> Html:
    return div(tag("h2", text), quiet(aside), style="heading")


def title(text: str, *below: str, beside: str = "") -> None:
    st.html(div(div(tag("h1", text), div(*below, style="subtitle")), beside, style="title"))


def empty(headline: str, advice: str = "", command: str = "") -> None:
    """What there is none of, and what to do next."""
    next_step = tag("pre", command, style="command") if command else ""
    st.html(div(tag("b", headline), div(advice, style="quiet"), next_step, style="empty"))
