"""How verdicts, outcomes and figures are shown. Each state has a symbol and a word, so none depends on colour."""

import math
from collections.abc import Iterable, Sequence

from markupsafe import Markup

from dashboard.markup import badge, bar, colored, div, joined, muted, span
from results import wording
from results.model.environments import Origin
from results.model.reports import Benchmark, Excuse, Finding, Kind, OpSummary, Verdict
from results.queries.run_history import ListedRun
from results.rules.findings import FINDING_KINDS, WARNINGS
from results.rules.memory import has_risen

VERDICTS = {
    Verdict.PASS: ("✓", "good"),
    Verdict.REGRESSED: ("✗", "bad"),
    Verdict.INCOMPLETE: ("!", "warn"),
    Verdict.NOTHING_TO_RUN: ("–", "plain"),
}
EXCUSES = {Excuse.ACCEPTED: ", accepted", Excuse.QUARANTINED: ", quarantined", Excuse.KNOWN: ", known"}
NEVER_TIMED = (Origin.INTERPRETED, Origin.COMPILED)
STALE = "◷"
NOT_RUN = span("not run", style="absent")
REFERENCE = "its reference, which is usually torch's own op"


def verdict_of(entry: ListedRun, *, is_stalled: bool = False) -> tuple[str, str, str]:
    """Returns the symbol, the colour tone and the word for a run's verdict."""
    if entry.run.imported:
        return "○", "plain", "imported"
    if entry.cancelled:
        return "⊘", "plain", "cancelled"
    if entry.verdict:
        return *VERDICTS[entry.verdict], entry.verdict
    return ("!", "warn", "stalled") if is_stalled else ("◌", "accent", "running")


def verdict_badge(entry: ListedRun, *, is_stalled: bool = False) -> Markup:
    symbol, tone, word = verdict_of(entry, is_stalled=is_stalled)
    return badge(f"{symbol} {word}", tone)


def origin_badge(origin: Origin) -> str:
    """Labels the figures that this farm did not measure on a card."""
    return "" if origin is Origin.MEASURED else span(origin, style="badge outline")


def device_name(device: str, origin: Origin) -> Markup:
    return joined([device, origin_badge(origin)])


def kind_badge(kind: Kind, *, is_settled: bool = False, label: str = "") -> Markup:
    tone = "plain" if is_settled else "warn" if kind in WARNINGS else "bad"
    return badge(label or FINDING_KINDS[kind].title.lower(), tone)


def finding_badge(finding: Finding, *, is_fixed: bool = False) -> Markup:
    # A fallback has the kind of a lost test, but a reader would not recognise it by that name.
    label = "falls back to torch" if finding.fell_back else FINDING_KINDS[finding.kind].title.lower()
    label += EXCUSES[finding.excused_as] if finding.excused_as else ""
    return kind_badge(finding.kind, is_settled=is_fixed or bool(finding.excuse), label=label)


def accuracy(summary: OpSummary, mismatches: int = 0) -> Markup:
    """`mismatches` counts the wrong results that checks beyond the tests found, which the summary leaves out."""
    if summary.passed is None:
        return NOT_RUN
    if summary.origin is Origin.COMPILED:
        return _compiling(summary.compiled or 0, summary.failed or 0)
    if summary.failed:
        return colored(f"✗ {summary.failed:,} of {summary.failed + summary.passed:,} failed", "bad")
    if summary.is_wrong:
        return colored("⊘ skipped", "plain") if summary.status == "skipped" else colored(f"! {summary.status}", "warn")
    if mismatches:
        return span(colored(f"✗ {wording.count(mismatches, 'mismatch')}", "bad"), f", {summary.passed:,} passed")
    if summary.passed:
        return span(colored("✓", "good"), f" {summary.passed:,} passed")
    return colored(
        "⊘ unsupported" if summary.unsupported else "⊘ skipped" if summary.skipped else "⊘ no cases", "plain"
    )


def _compiling(compiled: int, failed: int) -> Markup:
    if failed:
        return colored(f"✗ does not compile in {failed:,} of {wording.count(failed + compiled, 'case')}", "bad")
    return colored(f"◇ compiles in {wording.count(compiled, 'case')}" if compiled else "⊘ not reached", "plain")


def count_mismatches(findings: Iterable[Finding]) -> int:
    return len({each.case for each in findings if each.kind is Kind.MISMATCH})


def is_unreached(summary: OpSummary) -> bool:
    return summary.origin is Origin.COMPILED and not (summary.compiled or summary.failed)


def memory(benchmark: Benchmark) -> tuple[str, str]:
    """Formats a case's peak memory, in bold if it is clearly more than the reference's, and the reference's."""
    own, theirs = benchmark.peak_bytes, benchmark.reference_peak_bytes
    if own is None or theirs is None:
        return wording.size(own), ""
    text = colored(wording.size(own), "warn") if has_risen(theirs, own) else wording.size(own)
    return text, f"reference {wording.size(theirs)}"


def fallback(summary: OpSummary) -> Markup:
    return colored(f"↪ {wording.fallback(summary)}", "warn")


def is_under(speedup: float, limit: float) -> bool:
    """Compares the speedup as it is shown, so that "1.00×" is never under 1×."""
    return round(speedup, 2) < limit


def ratio(speedup: float | None) -> str:
    """Formats a speedup, in bold if the op is slower than the reference."""
    if speedup is None:
        return muted(wording.NOT_MEASURED)
    text = wording.speedup(speedup, None)
    return colored(text, "warn") if is_under(speedup, 1) else text


def speedup(summary: OpSummary, value: float | None) -> str:
    """Formats an op's speedup, or says why it has none."""
    if summary.origin in NEVER_TIMED:
        return muted("never timed")
    if value is None:
        return muted(wording.op_speedup(summary)) if summary.benchmarks and not summary.speedup else NOT_RUN
    return ratio(value)


def heat(value: float | None) -> str:
    """Returns CSS that shades a cell by its speedup. The shade is strongest at 4× and at 0.25×."""
    share = min(1, abs(math.log2(value)) / 2) if value else 0
    return f"--heat: var({'--warn' if (value or 1) < 1 else '--accent'}); --strength: {share * 0.26:.0%}"


def coverage(executed: int | None, statements: int | None) -> Markup:
    if executed is None or statements is None:
        return NOT_RUN
    if not statements:
        return muted("no lines")
    share = span(wording.percent(executed, statements), style="share")
    return span(share, bar(executed / statements, "good" if executed == statements else "warn"), style="inline")


def covered(summary: OpSummary) -> str:
    return wording.percent(summary.executed, summary.statements)


def change(ratio: float) -> Markup:
    if abs(ratio - 1) < 0.0005:
        return muted("0.0%")
    return colored(f"{ratio - 1:+.1%}", "good" if ratio > 1 else "bad")


def legend(ops: Sequence[OpSummary], *, has_stale: bool) -> Markup:
    """Explains those symbols of a table of these ops that are not plain words."""
    keys = []
    if any(each.fallbacks for each in ops):
        keys.append(span(colored("↪ no kernel", "warn"), " means that tests pass without launching a Triton kernel."))
    if any(each.is_wrong and not each.failed for each in ops):
        keys.append(span(colored("!", "warn"), " is the status in an imported file that lists no failing case."))
    if any(each.origin is Origin.COMPILED for each in ops):
        keys.append(span(colored("◇ compiles", "plain"), " means that its kernels compile. No test has run there."))
    if any(map(is_unreached, ops)):
        keys.append(span(colored("⊘ not reached", "plain"), " means that no case compiled. The op's page says why."))
    if has_stale:
        keys.append(span(span(STALE, style="stale key"), " marks a figure from a commit over a week before this one."))
    return div(*keys, style="legend")
