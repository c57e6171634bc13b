"""Words the changes between two commits for the dashboard, and writes them as text, Markdown or JSON."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from results import wording
from results.exchange.matrix_formats import ORIGINS, Quote, device_name
from results.exchange.safe_text import code, one_line
from results.model.changes import Change, ChangeKind, DeviceChanges, DeviceTotals, ReleaseNotes
from results.model.environments import Origin
from results.model.grouping import group_values
from results.model.reports import OpSummary
from results.model.serialization import to_data
from results.rules.findings import FINDING_KINDS

NotesFormat = Literal["markdown", "text", "json"]

# Each kind's title, and whether it is good or bad news. The empty braces stand for the title of a kind of finding.
TITLES = {
    ChangeKind.ADDED: ("Added", "accent"),
    ChangeKind.FIRST_MEASURED: ("Added, or measured for the first time", "accent"),
    ChangeKind.REMOVED: ("Removed", "plain"),
    ChangeKind.NOT_MEASURED: ("Removed, or not measured", "plain"),
    ChangeKind.BROKEN: ("Broken", "bad"),
    ChangeKind.NOT_COMPILING: ("Does not compile", "bad"),
    ChangeKind.FOUND_WRONG: ("Found to be wrong", "bad"),
    ChangeKind.MORE_FAILURES: ("More failures", "bad"),
    ChangeKind.FALLS_BACK: ("Falls back to torch", "bad"),
    ChangeKind.NO_LONGER_TESTED: ("No longer has a result", "warn"),
    ChangeKind.SLOWER: ("Slower", "bad"),
    ChangeKind.FINDING_OPENED: ("{}", "warn"),
    ChangeKind.FIXED: ("Fixed", "good"),
    ChangeKind.FEWER_FAILURES: ("Fewer failures", "good"),
    ChangeKind.NEWLY_PASSING: ("Newly passing", "good"),
    ChangeKind.NEWLY_COMPILING: ("Newly compiles", "good"),
    ChangeKind.USES_KERNEL: ("No longer falls back", "good"),
    ChangeKind.FASTER: ("Faster, as a slowdown is gone", "good"),
    ChangeKind.FINDING_CLOSED: ("{}, resolved", "good"),
    ChangeKind.LOWER_SPEEDUP: ("Slower in single runs", "plain"),
    ChangeKind.HIGHER_SPEEDUP: ("Faster in single runs", "plain"),
    ChangeKind.LOWER_COVERAGE: ("Lower coverage", "warn"),
    ChangeKind.HIGHER_COVERAGE: ("Higher coverage", "good"),
    ChangeKind.OTHER_CASE_COUNTS: ("Other numbers of cases", "plain"),
}
OF_SINGLE_RUNS = (ChangeKind.LOWER_SPEEDUP, ChangeKind.HIGHER_SPEEDUP)
GONE = (ChangeKind.FIXED, ChangeKind.FASTER, ChangeKind.FINDING_CLOSED)
NO_CHANGE = "No op changed."


def render_notes(notes: ReleaseNotes, format: NotesFormat) -> str:
    if format == "json":
        return json.dumps(to_data(notes)) + "\n"
    quote: Quote = code if format == "markdown" else lambda text: one_line(text, 300)

    def heading(level: int, text: str) -> str:
        return f"{'#' * level} {text}" if format == "markdown" else f"{text}\n{'=-'[level - 1 : level] * len(text)}"

    def line(change: Change) -> str:
        return f"- {quote(change.op) if change.op else 'The library'}: {detail(change, quote)}"

    parts = [heading(1, f"Changes in {quote(notes.library)} from {quote(notes.a.short)} to {quote(notes.b.short)}")]
    parts.append(f"From {quote(notes.a.subject)} to {quote(notes.b.subject)}.")
    for each in notes.devices:
        parts.append(heading(2, device_name(each.device, origin_of(each), quote)))
        parts.append("; ".join(f"{name} {figures}" for name, figures in totals(each)) + ".")
        parts += remarks(each, quote)
        for name, own in group_values((title(change), change) for change in each.changes).items():
            parts.append(heading(3, f"{name} ({len(own):,})").rstrip() + "\n" + "\n".join(map(line, own)))
        parts += [NO_CHANGE] if each.before and each.after and not each.changes else []
    return "\n\n".join(parts if notes.devices else [*parts, "No op has results at either commit."]) + "\n"


def title(change: Change) -> str:
    return TITLES[change.kind][0].format(FINDING_KINDS[change.finding].title if change.finding else "")


def origin_of(device: DeviceChanges) -> Origin:
    """The origin that needs a label, if either side has one."""
    return max((side.origin for side in (device.before, device.after) if side), key=list(Origin).index)


def detail(change: Change, quote: Quote = str) -> str:
    """Says what changed, with the figures or the finding that shows it."""
    sides = [side for side in (change.before, change.after) if side]
    dtypes = f" in {quote(', '.join(change.dtypes))}" if change.dtypes else ""
    if change.finding and change.kind in (ChangeKind.FALLS_BACK, ChangeKind.USES_KERNEL):
        return wording.count(change.findings, "case") + dtypes
    if change.finding:
        found = wording.count(change.findings, FINDING_KINDS[change.finding].noun)
        example = f"{'. The first' * (change.findings > 1)}: {quote(wording.gist(change.message, 160))}"
        return f"{found} gone{dtypes}" if change.kind in GONE else found + dtypes + example
    if change.kind in OF_SINGLE_RUNS:
        return "speedup " + " → ".join(wording.speedup(side.speedup, None) for side in sides)
    if change.kind in (ChangeKind.LOWER_COVERAGE, ChangeKind.HIGHER_COVERAGE):
        lines = (f"{wording.percent(side.executed, side.statements)} of {side.statements:,} lines" for side in sides)
        return " → ".join(lines)
    return " → ".join(_accuracy(side, quote) for side in sides) + (dtypes and f"; the change is{dtypes}")


def totals(device: DeviceChanges) -> Iterator[tuple[str, str]]:
    """The device's overall figures at both commits, as the overview shows them."""

    def figures(side: DeviceTotals) -> dict[str, str]:
        if side.origin is Origin.COMPILED:
            compiling = wording.percent(side.compiled, side.compiled + side.failed, 1)
            return {"Ops": f"{side.ops:,}", "Cases compiling": compiling}
        return {
            "Ops": f"{side.ops:,}",
            "Pass rate": wording.percent(side.passed, side.passed + side.failed, 1),
            "Speedup": wording.speedup(side.speedup, None),
            "Coverage": wording.percent(side.executed, side.statements, 1),
        }

    sides = [figures(side) for side in (device.before, device.after) if side]
    for name in sides[0]:
        if (values := list(dict.fromkeys(side[name] for side in sides))) != [wording.NOT_MEASURED]:
            yield name, " → ".join(values)


def remarks(device: DeviceChanges, quote: Quote = str) -> Iterator[str]:
    """What a reader must know in order not to misread this device's changes."""
    a, b = device.before, device.after
    if origin_of(device) in ORIGINS:
        yield ORIGINS[origin_of(device)]
    if not (a and b):
        yield f"This device has results only at the {'first' if a else 'second'} commit, so no op is compared."
    elif a.last_run == b.last_run:
        yield "Both commits show the same runs on this device: no op ran on it in between."
    elif a.environment and b.environment and a.environment != b.environment:
        then, now = (wording.environment(side) for side in (a.environment, b.environment))
        what = f"from {quote(then)} to {quote(now)}" if then != now else "in its other packages or variables"
        yield f"The environment changed {what}, which may explain some differences."
    if any(change.kind in OF_SINGLE_RUNS for change in device.changes):
        yield "A change in single runs compares two speedups without paired timing, so it is a hint and not a finding."


def _accuracy(summary: OpSummary, quote: Quote) -> str:
    if summary.passed is None:
        return "accuracy not measured"
    # An imported file may rate an op as failed when all its cases were skipped.
    summary = replace(summary, status=None) if summary.status == "failed" and summary.skipped else summary
    text = wording.accuracy(summary)
    return quote(text) if summary.is_wrong and not summary.failed else text  # It then includes an imported status.
