"""Builds the pages' HTML with MarkupSafe, so that every plain string is escaped and stays text.

Streamlit's own labels render Markdown, including images. So text from a library, such as names and messages, must reach
a page through `write` and never through a label.
"""

import re
from collections.abc import Iterable
from datetime import datetime
from typing import Literal

import streamlit as st
from markupsafe import Markup, escape
from streamlit.delta_generator import DeltaGenerator

from results import wording
from results.store.database import now

SHORT_HASH = re.compile(r"[0-9a-f]{7,12}")


class TableCell(Markup):
    """A complete `td` element, for a column that styles its own cells."""


def write(*children: str) -> None:
    """Adds HTML to the page. A plain string among the children is escaped."""
    st.html(Markup().join(children))


def toolbar(alignment: Literal["center", "bottom"] = "center") -> DeltaGenerator:
    return st.container(horizontal=True, vertical_alignment=alignment)


def tag(name: str, *children: str, style: str = "", css: str = "", **attributes: str) -> Markup:
    """Builds an element. `style` lists classes of style.css without their `kf-` prefix, and `css` is inline CSS.

    Attributes with an empty value are left out.
    """
    attributes |= {"class": " ".join(f"kf-{word}" for word in style.split()), "style": css}
    # `str` makes even a `Markup` value plain text, so that its quotes cannot end the attribute.
    opening = "".join(f' {key.replace("_", "-")}="{escape(str(value))}"' for key, value in attributes.items() if value)
    return Markup(f"<{name}{opening}>{Markup().join(children)}</{name}>")


def td(*children: str, style: str = "", css: str = "", label: str = "") -> TableCell:
    """`label` stands in for the column's title where a phone shows none."""
    return TableCell(tag("td", *children, style=style, css=css, data_label=label))


def div(*children: str, style: str = "") -> Markup:
    return tag("div", *children, style=style)


def span(*children: str, style: str = "") -> Markup:
    return tag("span", *children, style=style)


def link(href: str, *children: str, style: str = "") -> Markup:
    return tag("a", *children, href=href, style=style)


def muted(*children: str) -> Markup:
    return span(*children, style="muted")


def code(text: str) -> Markup:
    return span(text, style="code hash") if SHORT_HASH.fullmatch(text) else span(breakable(text), style="code")


def breakable(text: str) -> Markup:
    """Lets a path or a case id wrap after each `/` and `::`. It breaks elsewhere only if one part is too long."""
    return joined(re.split(r"(?<=/)|(?<=::)", text), Markup("<wbr>"))


def op_name(href: str, op: str) -> Markup:
    """A link for a narrow column, which wraps after the name's underscores."""
    return link(href, Markup("<wbr>").join(re.split(r"(?<=_)(?=[^_])", op)), style="name")


def badge(text: str, tone: str = "plain") -> Markup:
    return span(text, style=f"badge {tone}")


def colored(text: str, tone: str) -> Markup:
    return span(text, style=f"colored {tone}")


def joined(parts: Iterable[str], between: str = " ") -> Markup:
    """Joins the parts that are not empty."""
    return span(escape(between).join(filter(None, parts)))


def bar(fraction: float, tone: str = "accent") -> Markup:
    return tag("span", style=f"bar {tone}", css=f"--share: {min(1, max(0, fraction)):.1%}")


def ago(time: datetime) -> Markup:
    return tag("span", f"{wording.span((now() - time).total_seconds())} ago", title=f"{time:%Y-%m-%d %H:%M} UTC")


def folded(summary: str, *children: str) -> Markup:
    return tag("details", tag("summary", summary), *children, style="folded")


def notice(*children: str, tone: str = "warn") -> Markup:
    return tag("div", *children, style=f"notice {tone}", role="status")


def heading(text: str, caption: str = "") -> Markup:
    return div(tag("h2", text), muted(caption), style="heading")


def title(text: str, *below: str, beside: str = "") -> None:
    write(div(div(tag("h1", text), div(*below, style="subtitle")), beside, style="title"))


def empty(headline: str, advice: str = "", command: str = "") -> None:
    """Shows an empty state: what is missing, and what the user can do about it."""
    next_step = tag("pre", command, style="command") if command else ""
    write(div(tag("b", headline), div(advice, style="muted"), next_step, style="empty"))
