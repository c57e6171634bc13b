"""Draws the SVG badges that a README can show: a branch's verdict, its passing ops, its speedup and its coverage."""

from collections.abc import Collection
from dataclasses import dataclass

from markupsafe import Markup

from farm.render.summary import plain
from results import wording
from results.model.environments import Origin
from results.model.figures import Totals
from results.model.reports import Verdict
from results.model.support import Support, SupportMatrix
from results.rules.support import grid_of, ops_by_state

GREEN, AMBER, RED, GREY = "#2e7d32", "#9a6700", "#c62828", "#6e7781"  # White text is legible on each.
COLOURS = {Verdict.PASS: GREEN, Verdict.REGRESSED: RED, Verdict.INCOMPLETE: AMBER, Verdict.NOTHING_TO_RUN: GREY}
GOOD_SHARE, FAIR_SHARE = 0.9, 0.75
CHARACTER_WIDTH, PADDING = 6.6, 6  # In pixels. A monospaced font has a known width, so no text needs measuring.
SVG = Markup(
    '<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="20" role="img" aria-label="{label}: {value}">'
    "<title>{label}: {value}</title>"
    '<clipPath id="c{width}"><rect width="{width}" height="20" rx="3"/></clipPath>'
    '<g clip-path="url(#c{width})"><rect width="{left}" height="20" fill="#444d56"/>'
    '<rect x="{left}" width="{width}" height="20" fill="{colour}"/></g>'
    '<g fill="#fff" font-family="DejaVu Sans Mono,Menlo,Consolas,monospace" font-size="11">'
    '<text x="{padding}" y="14">{label}</text><text x="{value_x}" y="14">{value}</text></g></svg>'
)


@dataclass(frozen=True)
class Badge:
    label: str
    value: str = "not measured"
    colour: str = GREY

    def svg(self) -> str:
        label, value = plain(self.label), plain(self.value)
        left, right = (round(len(text) * CHARACTER_WIDTH) + 2 * PADDING for text in (label, value))
        sizes = {"width": left + right, "left": left, "padding": PADDING, "value_x": left + PADDING}
        return SVG.format(label=label, value=value, colour=self.colour, **sizes)


def verdict_badge(branch: str, verdict: Verdict, open_regressions: int, origins: Collection[Origin]) -> Badge:
    """A commit passes if it adds no regression, so the badge also counts those of earlier commits."""
    how = "interpreted" if set(origins) == {Origin.INTERPRETED} else "partly interpreted"
    label, value = f"{branch} ({how})" if Origin.INTERPRETED in origins else branch, verdict.replace("-", " ")
    if set(origins) == {Origin.COMPILED}:
        label, value = f"{branch} (compiled)", "compiles" if verdict is Verdict.PASS else value
    if open_regressions and verdict is not Verdict.REGRESSED:
        return Badge(label, f"{value}, {wording.count(open_regressions, 'open regression')}", AMBER)
    return Badge(label, value, COLOURS[verdict])


def ops_badge(label: str, matrix: SupportMatrix, device: str) -> Badge:
    counts = ops_by_state(grid_of(matrix), device)
    passing, total = counts[Support.PASSES] + counts[Support.COMPILES], counts.total()
    return Badge(label, f"{passing:,} of {total:,}", _colour(passing / total))


def speedup_badge(label: str, totals: Totals) -> Badge:
    if totals.speedup is None:
        return Badge(label)
    return Badge(label, wording.speedup(totals.speedup, None), GREEN if round(totals.speedup, 2) >= 1 else AMBER)


def coverage_badge(label: str, totals: Totals) -> Badge:
    if totals.coverage is None:
        return Badge(label)
    return Badge(label, wording.percent(totals.executed, totals.statements, 1), _colour(totals.coverage))


def _colour(share: float) -> str:
    return GREEN if share >= GOOD_SHARE else AMBER if share >= FAIR_SHARE else RED
