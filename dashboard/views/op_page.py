"""The Op page: one op's figures on each device, its times and memory over commits, its benchmarks and its cases."""

import streamlit as st
from markupsafe import Markup

from dashboard import charts, evidence, symbols
from dashboard.device_cards import device_head
from dashboard.markup import (
    code,
    colored,
    div,
    empty,
    heading,
    link,
    muted,
    notice,
    span,
    tag,
    title,
    toolbar,
    write,
)
from dashboard.scope import Scope
from dashboard.table import Column, table
from dashboard.url_params import pills
from dashboard.views import op_benchmarks
from results import wording
from results.model.cases import CONFORMANCE, Outcome
from results.model.environments import Origin
from results.model.figures import Cell, DeviceSummary, TrackedFinding
from results.model.grouping import group_values
from results.model.replays import REPLAY, OpChecks
from results.model.reports import Benchmark, Kind
from results.queries.op_history import CaseState, OpHistory
from results.queries.overview import Overview

MAX_ORIGINS = 10
OUTCOMES = {
    Outcome.PASSED: ("✓", "good"),
    Outcome.COMPILED: ("◇", "plain"),
    Outcome.NOT_REACHED: ("⊘", "plain"),
    Outcome.SKIPPED: ("⊘", "plain"),
    Outcome.UNSUPPORTED: ("⊘", "plain"),
    "flaky": ("!", "warn"),
}


def show(scope: Scope) -> None:
    state = scope.overviews.of_op(scope.run.id, st.query_params.get("op"))
    if not state.ops:
        return empty("No op has been measured up to this run", "To run all ops:", "kernelfarm run --ops all")
    default, _ = next(iter(state.cells))
    with toolbar():
        head = st.container()
        op = scope.params.select("op", "Op", state.ops, default, clears=["case"])
    with head:
        title(op, scope.as_of(op=op))
    cells = {each.device: cell for each in state.devices if (cell := state.cells.get((op, each.device)))}
    devices = [each.device for each in state.devices]
    tracked_findings = scope.unfixed(op=op)
    found = group_values((each.finding.device, each.finding) for each in tracked_findings)
    mismatches = {name: symbols.count_mismatches(found[name]) for name in devices}
    worst = max(cells, key=lambda name: cells[name].summary.is_wrong or mismatches[name] > 0)
    device = scope.params.choice("device", devices, worst)
    cards = (_card(scope, state, each, cells.get(each.device), mismatches[each.device]) for each in state.devices)
    write(div(*cards, style="cards"))
    _findings(scope, op, "Open findings", [each for each in tracked_findings if not each.finding.excuse])
    _findings(scope, op, "Accepted or quarantined findings", [each for each in tracked_findings if each.finding.excuse])

    history = OpHistory(scope.database, op)
    timed = {
        name: scope.run_history.benchmarks(cell.speed_run, [op], device=name)
        for name, cell in cells.items()
        if cell.speed_run
    }
    write(div(heading("Over commits"), pills("device", {d: d for d in devices}, device, case=None), style="section"))
    if cell := cells.get(device):
        _over_commits(scope, history, cell, timed.get(device, []), tracked_findings)
    else:
        empty(f"{op} has not run on {device}")
    if any(timed.values()):
        op_benchmarks.show(scope, timed, cells)
    errors = history.errors(scope.run.id, device) if cell else []
    if any(each.tolerance_by_dtype for each in errors):
        write(heading(f"Error on {device}", "the largest error in each dtype, as a share of the tests' tolerance"))
        charts.errors(scope.library, errors)
    if cell:
        _beyond_tests(scope, cell)
        _cases(scope, history, cell)


def _card(scope: Scope, state: Overview, device: DeviceSummary, cell: Cell | None, mismatches: int) -> Markup:
    if not cell:
        return div(device_head(device), div(symbols.NOT_RUN), style="card")
    own = cell.summary
    facts = {
        "Accuracy": symbols.accuracy(own, mismatches),
        "Speedup": symbols.speedup(own, own.speedup),
        "Op coverage": symbols.coverage(own.executed, own.statements),
    }
    facts = {"Kernels": facts["Accuracy"]} if own.origin is Origin.COMPILED else facts
    facts |= {"Fallback": symbols.fallback(own)} if own.fallbacks else {}
    stale = colored(f"{symbols.STALE} stale", "warn") if state.is_stale(cell.accuracy_run or cell.run) else ""
    its_run = link(scope.url("runs", run=cell.run, op=own.op, device=own.device), f"Run {cell.run} →")
    rows = (part for name, figure in facts.items() for part in (muted(name), span(figure)))
    head = state.runs[cell.run].head
    foot = div(
        muted(head.subject if state.runs[cell.run].imported else code(head.short)), stale, its_run, style="card-foot"
    )
    return div(device_head(device), div(*rows, style="facts"), foot, style="card")


def _findings(scope: Scope, op: str, name: str, tracked_findings: list[TrackedFinding]) -> None:
    by_origin = group_values(
        ((each.opened_in, each.finding.new, each.finding.environment_change), each.finding) for each in tracked_findings
    )
    blocks = []
    for (run_id, is_new, change), own in list(by_origin.items())[:MAX_ORIGINS]:
        if not (entry := scope.run_history.get(run_id)):
            continue
        if change:
            origin = div(muted("Since "), change, muted(", found by ", scope.run_number(run_id, "run ")))
        else:
            since = muted("Since " if is_new else "Already present before ")
            origin = div(since, scope.run_link(entry.run, op=op), " ", entry.run.head.subject)
        blocks.append(div(origin, *(evidence.block(scope, g, run_id) for g in evidence.grouped(own)), style="card"))
    if blocks:
        write(div(heading(name), *blocks, style="stack"))


def _over_commits(
    scope: Scope, history: OpHistory, cell: Cell, benchmarks: list[Benchmark], tracked_findings: list[TrackedFinding]
) -> None:
    own, timed = cell.summary, [each for each in benchmarks if each.device_us]
    # The case that does worst against its reference comes first. One without a reference may be only a baseline.
    timed.sort(key=lambda each: (not each.reference_us, (each.reference_us or 0) / (each.device_us or 1)))
    if not timed or own.origin is not Origin.MEASURED:
        why = {
            Origin.INTERPRETED: "This device is the interpreter. Timings need a GPU.",
            Origin.COMPILED: "This device only compiles. Timings need a GPU.",
            Origin.IMPORTED: "Imported results have no branch history.",
        }
        return empty("No timing history", why.get(own.origin, "Add a benchmark for this op to get one."))
    cases = [each.case for each in benchmarks if each.device_us]
    found = [each.finding for each in tracked_findings if each.finding.kind in (Kind.SLOWDOWN, Kind.MORE_MEMORY)]
    worse = {each.case for each in found if each.device == own.device}
    default = next((each for each in timed if each.case in worse), timed[0])
    case = scope.params.select("case", "Benchmark case", cases, default.case, width="stretch")
    reference_us = {each.case: each.reference_us for each in timed}
    samples = history.samples(scope.run.id, own.device, case)
    for column, name in zip(st.columns(2, gap="large"), ("Time", "Speedup"), strict=True):
        with column:
            write(div(tag("h3", name), muted("Click a point to open its run"), style="heading"))
            if any(each.speedup or name == "Time" for each in samples):
                charts.over_commits(scope.library, samples, scope.run.settings.least_change, speedup=name != "Time")
            else:
                why_not = (
                    "The op has not passed its accuracy tests."
                    if reference_us[case]
                    else "This benchmark times no reference, such as torch's own op."
                )
                empty("This case has no speedup", why_not)
    if any(each.peak_bytes is not None for each in samples):
        write(div(tag("h3", "Peak memory"), muted(op_benchmarks.WHAT_PEAK_IS), style="heading"))
        charts.peak_memory(scope.library, samples)


def _beyond_tests(scope: Scope, cell: Cell) -> None:
    op, device = cell.summary.op, cell.summary.device
    if not (entry := scope.run_history.get(cell.accuracy_run or 0)):
        return
    checks = {(each.op, each.device): each for each in scope.run_history.outline(entry).checks}
    (summary,) = scope.run_history.ops(entry.run.id, op=op, device=device)
    if parts := wording.beyond_tests(checks.get((op, device), OpChecks(op=op, device=device)), summary):
        write(heading(f"Checks beyond the tests on {device}", muted("in ", scope.run_number(entry.run.id, "run "))))
        write(notice(*(div(f"{part[0].upper()}{part[1:]}.") for part in parts), tone="plain"))


def _cases(scope: Scope, history: OpHistory, cell: Cell) -> None:
    own = cell.summary
    cases = history.cases(cell.accuracy_run, own.device) if cell.accuracy_run else []

    def outcome(case: CaseState) -> Markup:
        symbol, tone = OUTCOMES.get(case.outcome, ("✗", "bad"))
        return colored(f"{symbol} {case.outcome.replace('-', ' ')}", tone)

    columns: list[Column[CaseState]] = [
        Column("Outcome", lambda each: each.outcome, outcome, "tight"),
        Column("Case", lambda each: each.case, style="code"),
        Column("Message", lambda each: each.message, lambda each: wording.gist(each.message, 200), "code"),
    ]
    none = "Only the totals are stored" if cell.accuracy_run else "No accuracy test has run on this device"
    name = f"{'Cases' if own.origin is Origin.COMPILED else 'Accuracy cases'} on {own.device}"
    beyond = sum(each.case.startswith((CONFORMANCE, REPLAY)) for each in cases)
    caption = wording.accuracy(own) * (own.passed is not None) + f", and {beyond:,} beyond the tests" * bool(beyond)
    table(scope.params, "cases", cases, columns, title=name, caption=caption, if_empty=none, style="stacks")
