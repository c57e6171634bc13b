"""Shows findings in groups, so that one bug in many cases reads as one entry, with its evidence and its command."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from markupsafe import Markup

from dashboard import symbols
from dashboard.markup import code, div, folded, joined, link, muted, tag
from dashboard.scope import Scope
from results import wording
from results.model.regressions import Regression
from results.model.reports import Finding, Kind
from results.rules.causes import by_cause, one_of_each_op
from results.rules.findings import FINDING_KINDS, Detail

MAX_CASES = 8
MAX_OPS = 6
MAX_DETAIL = 4_000
FIELDS = ("kind", "op", "device", "case", "new", "message", "excuse", "command")


def grouped(findings: Iterable[Finding]) -> list[list[Finding]]:
    groups = defaultdict(list)
    for each in findings:
        subject = list(Kind).index(each.kind), each.op or "", each.file or "", each.fell_back
        groups[bool(each.excuse), subject, each.excuse or ""].append(each)  # Each decision is shown with its own cases.
    return [groups[key] for key in sorted(groups)]


def groups_of(regression: Regression, findings: Iterable[Finding]) -> list[list[Finding]]:
    """A change of environment breaks many ops in the same way, so its findings are grouped by cause."""
    return (by_cause if regression.blame.environment_change else grouped)(findings)


def rows(findings: Iterable[Finding]) -> list[list[object]]:
    return [list(FIELDS), *([getattr(finding, name) for name in FIELDS] for finding in findings)]


def size(group: Sequence[Finding]) -> str:
    changes = [each.slowdown.head_us / each.slowdown.base_us - 1 for each in group if each.slowdown]
    cases = wording.count(len({each.case for each in group}), "case")
    if group[0].file:
        return wording.count(len({line for each in group for line in each.lines}), "line")
    return f"{cases}, up to {max(changes):+.1%}" if changes else cases


def summary(scope: Scope, group: Sequence[Finding], *, is_fixed: bool = False) -> Markup:
    first, devices = group[0], wording.some(sorted({each.device for each in group}), 4)
    badge = symbols.finding_badge(first, is_fixed=is_fixed)
    examples = one_of_each_op(group)  # A group of one cause can span ops.
    ops = joined((scope.op_link(each.op, each.device) for each in examples[:MAX_OPS]), ", ")
    more = f"and {wording.count(len(examples) - MAX_OPS, 'more op')}" if examples[MAX_OPS:] else ""
    return joined([badge, ops, more, muted(f"on {devices} · {size(group)}")])


def _evidence(finding: Finding) -> list[Markup]:
    if FINDING_KINDS[finding.kind].detail is Detail.SCRIPT:  # A shortened script would be useless.
        return [tag("pre", text, style="message") for text in (finding.message, finding.detail) if text]
    return [tag("pre", f"{finding.message}\n{finding.detail}".strip()[:MAX_DETAIL], style="message")]


def block(scope: Scope, group: Sequence[Finding], run: int, *, is_fixed: bool = False) -> Markup:
    """Shows one group of findings. `run` is the run that found them."""
    first = group[0]
    where = scope.lines_link(first, run) if first.file else ""
    command = tag("pre", first.command, style="command") if first.command else ""
    cases = [div(div(code(each.case), " ", muted(f"on {each.device}")), *_evidence(each)) for each in group[:MAX_CASES]]
    more = muted(f"The CSV has {len(group) - MAX_CASES:,} more.") if group[MAX_CASES:] else ""
    job = {"op": first.op, "device": first.device, "log": first.job, "case": first.case}
    log = link(scope.url("runs", run=run, **job), "Log →") if first.command else ""  # An import has neither.
    return div(
        div(summary(scope, group, is_fixed=is_fixed), log, style="card-head"),
        div(joined([where, code(wording.gist(first.cause or first.message, 220))], " · "), style="gist"),
        div(muted(first.excuse)) if first.excuse else "",
        folded("Evidence and command" if command else "Evidence", command, *cases, more),
        style="finding",
    )
