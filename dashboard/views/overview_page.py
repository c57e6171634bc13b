"""The Overview page: each device's figures on a branch, the open regressions, and the matrix of ops by devices."""

from collections.abc import Iterator

from markupsafe import Markup

from dashboard import evidence, symbols
from dashboard.device_cards import device_card
from dashboard.markup import colored, div, empty, heading, joined, link, muted, notice, tag, title, write
from dashboard.matrix import VIEWS, Matrix, dtype_choice
from dashboard.scope import Scope
from dashboard.url_params import pills
from dashboard.views.regressions_page import culprit, key_of
from results.model.environments import Origin
from results.model.grouping import group_values
from results.model.regressions import RegressionState
from results.model.reports import FAILURES, Excuse, Kind
from results.rules.findings import WARNINGS
from results.wording import count

STRIP_RUNS = 16
MAX_REGRESSIONS = 3
MAX_PROBLEMS = 3


def show(scope: Scope) -> None:
    run, state = scope.run, scope.overview
    title(
        " / ".join(filter(None, [scope.library, scope.branch])), scope.as_of(verdict=True), beside=_recent_runs(scope)
    )
    for problem in () if run.imported else scope.run_history.outline(scope.entry).problems[:MAX_PROBLEMS]:
        write(notice(f"! This run is incomplete: {problem}"))
    if state.selection_misses:
        missed = f"! Sweeps found {count(state.selection_misses, 'failure')} in ops that no commit's run had selected. "
        write(notice(missed, link(scope.url("farm"), "See them →")))
    if not state.cells:
        return empty("No op has been measured up to this run", "To run all ops:", "kernelfarm run --ops all")

    # A large library has thousands of old failures. They need a label only if a decision may excuse them.
    may_excuse = any(each.kind is not Excuse.ACCEPTED for each in scope.decisions.in_force)
    tracked = scope.unfixed([*WARNINGS, *(FAILURES if may_excuse else [Kind.MISMATCH])])
    found = [own for each in tracked if (own := each.finding).excuse or own.kind in (*WARNINGS, Kind.MISMATCH)]
    found += [finding for each in scope.regressions for finding in each.findings]
    unfixed = group_values(((each.op, each.device), each) for each in found)

    trend = scope.overviews.trend(run.id)
    write(div(*(device_card(scope, device, trend, unfixed) for device in state.devices), style="cards"))
    if not run.imported:
        write(_open_regressions(scope))

    view = scope.params.choice("view", VIEWS, "accuracy")
    dtype, dtypes = dtype_choice(scope) if view == "speedup" else ("", "")
    write(heading("Ops by device", "worst first"))
    Matrix(scope, view, dtype, unfixed).show(joined([pills("view", VIEWS, view, dtype=None), dtypes], ""))


def _open_regressions(scope: Scope) -> Markup:
    regressions = [each for each in scope.regressions if each.state is RegressionState.OPEN]
    if not regressions:
        return notice(joined([colored("✓ No regression is open.", "good"), *_not_counted(scope)]), tone="good")
    rows = []
    for each in regressions[:MAX_REGRESSIONS]:
        first, *others = evidence.groups_of(each, each.findings)
        more = muted(f", and {count(len(others), 'other problem')}" * bool(others))
        found = div(evidence.summary(scope, first), more, style="cut")
        commit = link(scope.url("regressions", commit=key_of(each)), culprit(each), style="cut")
        rows.append(div(commit, found, style="row"))
    head = colored(f"✗ {count(len(regressions), 'open regression')}", "bad")
    return div(div(head, link(scope.url("regressions"), "See all →"), style="card-head"), *rows, style="card alarm")


def _not_counted(scope: Scope) -> Iterator[str]:
    """Explains why the matrix may show failures although no regression is open."""
    failing = {op for (op, _), cell in scope.overview.cells.items() if cell.summary.failed}
    if older := failing - {finding.op for each in scope.regressions for finding in each.findings}:
        is_compiled = any(device.failed and device.origin is Origin.COMPILED for device in scope.overview.devices)
        how = "fail or do not compile" if is_compiled else "fail"
        yield f"Tests of {count(len(older), 'op')} {how}, but no commit is known to have broken them."
    if scope.regressions:
        excused = f"Maintainers have accepted or quarantined {count(len(scope.regressions), 'regression')} →"
        yield link(scope.url("regressions", state=RegressionState.ACCEPTED), excused)


def _recent_runs(scope: Scope) -> str:
    """Returns a link for each of the branch's latest runs, which opens this page as of that run."""
    current = scope.run.id
    entries = scope.run_history.history(scope.branch, around=current, limit=STRIP_RUNS)
    links = []
    for entry in reversed(entries):
        (symbol, tone, word), run = symbols.verdict_of(entry), entry.run
        target = {"href": scope.url("overview", run=run.id), "title": f"{word}: {run.head.short} {run.head.subject}"}
        links.append(tag("a", symbol, **target, style=f"mark {tone}", aria_current="true" * (run.id == current)))
    return div(muted("Runs, oldest first"), div(*links), style="strip") if links[1:] else ""
