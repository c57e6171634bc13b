"""The page of one run: its progress, findings and figures, why its ops were selected, and its logs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from markupsafe import Markup

from dashboard import evidence, symbols
from dashboard.markup import ago, code, div, folded, heading, joined, link, muted, notice, span, title, toolbar, write
from dashboard.scope import Scope
from dashboard.table import Column, download, numeric, paginate, table
from dashboard.url_params import current_url
from dashboard.views import run_jobs, toolchains_page
from results import wording
from results.model.reports import Benchmark, Finding, OpSummary, Report, Standing
from results.model.runs import Run, Source
from results.queries.run_history import ListedRun
from results.rules.causes import by_cause

MAX_FINDINGS = 600
MAX_BENCHMARKED_OPS = 25
GROUPS_PER_PAGE = 10
MAX_COVERED = 10
MAX_NOTES = 10


def trigger(entry: ListedRun) -> str:
    """Says what started the run, such as "pull request #12" or "sweep of main"."""
    if entry.run.imported:
        return "import"
    if entry.pull_request:
        return f"pull request #{entry.pull_request}"
    source = entry.run.source
    if entry.run.compares_toolchains:
        return f"{'scheduled ' * (source is Source.SCHEDULE)}comparison of toolchains"
    what = "uncommitted changes" if entry.run.working_tree else "local run" if source is Source.LOCAL else source.value
    return f"{what} {'' if source is Source.BRANCH else 'of '}{entry.branch}" if entry.branch else what


def selected_ops(run: Run) -> str | None:
    if run.imported:
        return None
    if any(ops is None for ops in run.ops.values()):
        return "all"
    return wording.some(list(dict.fromkeys(op for ops in run.ops.values() for op in ops or ())), 2) or "none"


def seconds(entry: ListedRun) -> float | None:
    end = entry.finished_at
    return (end - entry.created_at).total_seconds() if end and not entry.run.imported else None


def show(scope: Scope) -> None:
    entry, run = scope.entry, scope.run
    base = [" compared with ", code(run.base.short)] if run.base else []
    base = [" under two toolchains"] if run.compares_only_toolchains else base
    facts = [
        span(scope.verdict_badge(entry), " ", code(run.head.short), *base),
        f"run {run.id} ({trigger(entry)})",
        span("started ", ago(entry.created_at)),
        f"took {wording.span(seconds(entry))}" if seconds(entry) else "",
    ]
    title(run.head.subject, joined(facts, " · "), beside=_navigation(scope))
    if entry.cancelled:
        write(notice(f"⊘ Cancelled: {entry.cancelled}", tone="plain"))
    if entry.verdict is None:
        run_jobs.live(scope)
        return _why(scope, "", "")

    report, all_ops = scope.run_history.outline(entry), scope.run_history.ops(run.id)
    toolchains_page.show_differences(scope, report)
    _lines([] if run.imported else [f"! {problem}" for problem in report.problems], "warn")
    _lines(report.notes, "plain")
    named = scope.run_history.named_in_findings(run.id) | {(each.op, each.device) for each in all_ops}
    named |= {(op, device) for device, plan in run.plans.items() for op in plan.reasons}
    op = scope.params.choice("op", {op for op, _ in named if op})
    device = scope.params.choice("device", {*run.vendors, *(device for _, device in named)})
    if op or device:
        only = " on ".join(filter(None, [op, device]))
        write(
            notice(
                f"Showing only {only}. ",
                link(current_url(op=None, device=None, log=None, case=None), "Show the whole run →"),
                tone="accent",
            )
        )
    ops = [each for each in all_ops if op in ("", each.op) and device in ("", each.device)]

    _findings(scope, op, device, new=True)
    if report.environment_changes and (caused := scope.run_history.environment_findings(run, op=op, device=device)):
        with toolbar("bottom"):
            write(heading(wording.ENVIRONMENT_TITLE, f"{len(caused):,}"))
            download("environment-findings", lambda: evidence.rows(caused))
        _groups(scope, "environment-findings", by_cause(caused), GROUPS_PER_PAGE)
    unconfirmed = [each for each in report.unconfirmed if op in ("", each.op) and device in ("", each.device)]
    run_jobs.early_failures(scope, unconfirmed, is_over=True)
    _findings(scope, op, device, new=False)
    _covered(scope, replace(report, ops=tuple(ops)))
    _ops(scope, ops)
    unfinished = [each for each in report.unfinished if op in ("", each.op) and device in ("", each.device)]
    run_jobs.unfinished_ops(scope, unfinished)
    _benchmarks(scope, sorted({each.op for each in ops if each.benchmarks}), device)
    _missed_lines(scope)
    if not run.imported:
        _why(scope, op, device)
        run_jobs.time_spent(scope, [each for each in report.time_spent if device in ("", each.device)])
        run_jobs.show(scope, op, device)


def _lines(lines: Sequence[str], tone: str) -> None:
    more = folded(f"{len(lines) - MAX_NOTES:,} more", *map(div, lines[MAX_NOTES:MAX_FINDINGS]))
    if lines:
        write(notice(*map(div, lines[:MAX_NOTES]), more if lines[MAX_NOTES:] else "", tone=tone))


def _navigation(scope: Scope) -> Markup:
    entry = scope.entry
    links = [link(scope.url("runs", run=entry.previous), "← Previous run")] if entry.previous else []
    links += [link(scope.url("overview", run=entry.run.id), "Overview as of this run →")] if entry.verdict else []
    return div(*links, style="controls")


def _findings(scope: Scope, op: str, device: str, *, new: bool) -> None:
    run, key = scope.run, "new-findings" if new else "old-findings"
    old = "Findings under both toolchains" if run.compares_only_toolchains else "Findings that the base also has"
    name = "New findings" if new else "Failures" if run.imported else old
    load = partial(scope.run_history.findings, run, new=new, op=op, device=device)
    is_by_cause = new and run.compares_toolchains  # The first cause may have any number of findings, so all are read.
    loaded = load(limit=None if is_by_cause else MAX_FINDINGS)
    if found := [each for each in loaded if not each.environment_change]:
        with toolbar("bottom"):
            is_cut = len(loaded) == MAX_FINDINGS and not is_by_cause
            write(heading(name, f"the first {len(found)}; the CSV has all" if is_cut else f"{len(found):,}"))
            download(key, lambda: evidence.rows(load()))
        _groups(scope, key, (by_cause if is_by_cause else evidence.grouped)(found), GROUPS_PER_PAGE if new else 3)
    elif new and not run.imported:
        write(notice("No new findings.", tone="plain"))


def _groups(scope: Scope, key: str, groups: list[list[Finding]], page_size: int) -> None:
    shown, pager = paginate(scope.params, key, groups, page_size)
    write(div(div(*(evidence.block(scope, group, scope.run.id) for group in shown), style="card list"), pager))


def _covered(scope: Scope, report: Report) -> None:
    names = sorted({each.op for each in report.key_checks})[:MAX_COVERED]
    benchmarks = scope.run_history.benchmarks(scope.run.id, names) if names else ()
    ops = tuple(each for each in report.ops if each.op in names)
    if lines := wording.covered(replace(report, ops=ops, benchmarks=tuple(benchmarks))):
        write(heading("What was checked", f"of the new and changed ops, up to {MAX_COVERED}"))
        write(notice(*map(div, lines), tone="plain"))


def _ops(scope: Scope, ops: list[OpSummary]) -> None:
    def name(each: OpSummary) -> Markup:
        return link(scope.url("op", run=scope.run.id, op=each.op, device=each.device), each.op, style="name")

    def mismatches(each: OpSummary) -> int:
        return found.get((each.op, each.device), 0)

    found = scope.run_history.mismatches(scope.run.id)
    columns: list[Column[OpSummary]] = [
        Column("Op", lambda each: each.op, name),
        Column(
            "Device", lambda each: each.device, lambda each: span(each.device, " ", symbols.origin_badge(each.origin))
        ),
        Column("Accuracy", wording.accuracy, lambda each: symbols.accuracy(each, mismatches(each))),
        Column("Speedup", lambda each: each.speedup, lambda each: symbols.speedup(each, each.speedup)),
        Column("Op coverage", symbols.covered, lambda each: symbols.coverage(each.executed, each.statements)),
    ]
    rows = sorted(ops, key=lambda each: (not symbols.is_unreached(each), each.op, each.device))
    rows.sort(key=lambda each: not (each.is_wrong or mismatches(each)))
    table(scope.params, "ops", rows, columns, title="Ops", caption="failing first", if_empty="No op ran", page_size=12)


def _benchmarks(scope: Scope, ops: list[str], device: str) -> None:
    """Lists the benchmark cases, unless the run timed many ops. The Op page always has each op's cases."""
    found = scope.run_history.benchmarks(scope.run.id, ops, device=device) if len(ops) <= MAX_BENCHMARKED_OPS else []
    timed = [each for each in found if each.device_us]
    timed.sort(key=lambda each: (each.standing is not Standing.SLOWER, -(each.change or 0)))

    def memory(each: Benchmark) -> Markup:
        own, reference = symbols.memory(each)
        return span(own, div(muted(reference)))

    columns: list[Column[Benchmark]] = [
        Column("Case", lambda each: each.case, style="code"),
        Column("Device", lambda each: each.device),
        numeric("Time", lambda each: each.device_us, wording.duration, "µs"),
        numeric("Speedup", lambda each: each.speedup, symbols.ratio),
        Column("Compared with the base", lambda each: wording.standing(each.standing, each.change, each.interval)),
    ]
    if any(each.peak_bytes is not None for each in timed):
        columns.append(Column("Peak memory", lambda each: each.peak_bytes, memory, "number", "bytes"))
    if timed:
        caption = f"Slowdowns come first. A speedup compares the op with {symbols.REFERENCE}."
        table(scope.params, "benchmarks", timed, columns, title="Benchmarks", caption=caption, page_size=8)


def _missed_lines(scope: Scope) -> None:
    run_id = scope.run.id
    missed = scope.run_history.missed_lines(run_id)

    def where(path: str) -> Markup:
        return link(scope.url("coverage", run=run_id, file=path, line=missed[path][0]), code(path))

    columns = [
        Column("File", str, where),
        Column[str]("Lines", lambda path: wording.line_ranges(missed[path]), style="code"),
    ]
    if missed:
        caption = "in this run, on any device. Ops that did not run may execute them."
        table(scope.params, "missed", sorted(missed), columns, title="Lines not executed", caption=caption, page_size=8)


def _why(scope: Scope, op: str, device: str) -> None:
    reasons: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name, plan in scope.run.plans.items():
        own = {"all ops": "all ops were requested"} if plan.everything and not plan.reasons else plan.reasons
        left = {key: f"not run, because it exceeds the time budget: {reason}" for key, reason in plan.left.items()}
        for key, reason in (own | left).items():
            if device in ("", name) and (own is not plan.reasons or op in ("", key)):
                reasons[key, reason].append(name)
    columns: list[Column[tuple[str, str]]] = [
        Column("Op", lambda row: row[0]),
        Column("Why", lambda row: row[1]),
        Column("Devices", lambda row: ", ".join(reasons[row]), lambda row: muted(wording.some(reasons[row], 4))),
    ]
    none = "The change affects no op"
    table(scope.params, "why", list(reasons), columns, title="Why these ops were selected", if_empty=none)
