"""The Regressions page: an entry for each culprit, tables of warnings and older findings, and decisions."""

import hashlib
from collections.abc import Iterator, Sequence

import streamlit as st
from markupsafe import Markup

from dashboard import decisions, evidence
from dashboard.markup import ago, badge, code, div, empty, joined, link, muted, span, tag, title, toolbar, write
from dashboard.scope import Scope
from dashboard.table import Column, download, numeric, paginate, table
from dashboard.url_params import pills
from dashboard.views import decision_list
from results.model.cases import CONFORMANCE
from results.model.figures import TrackedFinding
from results.model.regressions import Regression, RegressionState
from results.model.reports import Kind
from results.queries.run_history import Flake
from results.rules.decisions import excuse
from results.rules.findings import FINDING_KINDS, QUARANTINABLE, is_acceptable
from results.store.database import now
from results.wording import count, gist

STATES = {
    RegressionState.OPEN: ("✗", "bad"),
    RegressionState.ACCEPTED: ("●", "accent"),
    RegressionState.FIXED: ("✓", "good"),
}
DECISIONS = "decisions"
MAX_FIXED = 50
MAX_GROUPS = 6
ENTRIES_PER_PAGE = 6
FLAKY_RUNS = 400


def key_of(regression: Regression) -> str:
    """The value of the `commit` parameter that shows this regression."""
    if change := regression.blame.environment_change:
        return f"environment-{hashlib.sha256(change.encode()).hexdigest()[:8]}"
    return regression.blame.candidates[-1][:12]


def culprit(regression: Regression) -> Markup:
    blame = regression.blame
    if change := blame.environment_change:
        return span(change[:1].upper() + change[1:])
    if blame.commit:
        return span(code(blame.commit.short), " ", blame.commit.subject)
    ends = code(blame.candidates[0][:10]), " to ", code(blame.candidates[-1][:10])
    return span(f"One of {count(len(blame.candidates), 'commit')}, ", *ends)


def show(scope: Scope) -> None:
    title("Regressions", scope.as_of())
    if scope.run.imported:
        advice = "They were not compared with a base. The Overview shows the ops that fail."
        return empty("Imported results cannot show regressions", advice)
    triage, run_id, commit = scope.triage, scope.run.id, scope.params.text("commit").lower()
    state = scope.params.choice("state", [*RegressionState, DECISIONS], RegressionState.OPEN)
    found = triage.regressions(scope.library, at=run_id, max_fixed=MAX_FIXED if commit or state == "fixed" else 0)
    if commit:
        if named := _of_commit(found, commit) or _of_commit(triage.regressions(scope.library, at=run_id), commit):
            with toolbar():
                write(link(scope.url("regressions"), "← All regressions"))
                download("regressions", lambda: _rows(named))
            return _entries(scope, named, max_groups=200)
        scope.params.warn(f"Commit {commit[:80]!r} has no regression here. Showing all regressions instead.")

    by_state = {name.value: [each for each in found if each.state is name] for name in RegressionState}
    labels: dict[str, str] = {
        RegressionState.OPEN: f"Open {len(by_state[RegressionState.OPEN]):,}",
        RegressionState.ACCEPTED: f"Accepted or quarantined {len(by_state[RegressionState.ACCEPTED]):,}",
        RegressionState.FIXED: "Recently fixed",  # Only the most recently fixed are loaded, so a count would mislead.
        DECISIONS: "All decisions",
    }
    if state == DECISIONS:
        write(pills("state", labels, state, commit=None))
        return decision_list.show(scope)
    with toolbar():
        write(pills("state", labels, state, commit=None))
        download("regressions", lambda: _rows(by_state[state]))
    if by_state[state]:
        _entries(scope, by_state[state], MAX_GROUPS)
    else:
        empty(
            f"No regression is {state}{' or quarantined' * (state == RegressionState.ACCEPTED)}",
            "A commit that makes an op wrong or slower gets an entry here.",
        )
    listed = {kind: entry.listing for kind, entry in FINDING_KINDS.items() if entry.listing}
    unfixed = scope.unfixed([*listed, Kind.COVERAGE_DROP])
    for kind, listing in listed.items():
        _listing(scope, [each for each in unfixed if each.finding.kind is kind], *listing)
    _untested(scope, [each for each in unfixed if each.finding.kind is Kind.COVERAGE_DROP])
    _flaky(scope)


def _of_commit(regressions: Sequence[Regression], prefix: str) -> list[Regression]:
    return [
        each
        for each in regressions
        if key_of(each) == prefix or any(sha.startswith(prefix) for sha in each.blame.candidates)
    ]


def _entries(scope: Scope, regressions: Sequence[Regression], max_groups: int) -> None:
    shown, pager = paginate(scope.params, "regressions", regressions, ENTRIES_PER_PAGE)
    for number, each in enumerate(shown):
        with st.container(key=f"entry-{number}", gap="xsmall"):
            with toolbar():
                write(_head(scope, each))
                _buttons(scope, each, f"{number}-{key_of(each)}")
            groups = [(group, False) for group in evidence.groups_of(each, each.findings)]
            groups += [(group, True) for group in evidence.groups_of(each, each.fixed)]
            blocks = [evidence.block(scope, group, each.run, is_fixed=gone) for group, gone in groups[:max_groups]]
            more = link(scope.url("regressions", commit=key_of(each)), f"and {len(groups) - max_groups:,} more →")
            write(div(*blocks, more if groups[max_groups:] else ""))
    if pager:
        write(pager)


def _head(scope: Scope, regression: Regression) -> Markup:
    symbol, tone = STATES[regression.state]
    facts = [span("found ", ago(regression.opened_at), " by ", scope.run_number(regression.run, "run "))]
    facts += [span("the commit that caused it is not known yet")] * regression.is_bisecting
    if fix := regression.fixed_in:
        facts.append(span("fixed by ", link(scope.url("runs", find=fix), code(fix[:10]))))
    name = link(scope.url("regressions", commit=key_of(regression)), culprit(regression), style="name")
    excuses = sorted({each.excused_as for each in regression.findings if each.excused_as})
    facts += [link(scope.url("regressions", state=DECISIONS), "see or undo the decisions")] * bool(excuses)
    word = ", ".join(excuses) if regression.state is RegressionState.ACCEPTED else regression.state
    return div(tag("h3", badge(f"{symbol} {word}", tone), " ", name), muted(joined(facts, " · ")))


def _buttons(scope: Scope, regression: Regression, key: str) -> None:
    counting, blame = [each for each in regression.findings if not each.excuse], regression.blame
    if blame.candidates and any(map(is_acceptable, counting)) and st.button("Accept…", key=f"accept-{key}"):
        subject = f"or one of the {len(blame.candidates) - 1:,} commits before it"
        decisions.accept(scope.library, blame.candidates[-1], blame.commit.subject if blame.commit else subject)
    failures = [each for each in counting if each.kind in QUARANTINABLE]
    if failures and st.button("Quarantine…", key=f"quarantine-{key}"):
        decisions.quarantine(scope.library, failures)


def _rows(regressions: Sequence[Regression]) -> Iterator[list[object]]:
    yield ["commit", "state", "found", "run", *evidence.FIELDS]
    for each in regressions:
        own = [
            each.blame.environment_change or " ".join(each.blame.candidates),
            each.state,
            each.opened_at.isoformat(),
            each.run,
        ]
        yield from ([*own, *row] for row in evidence.rows(each.findings + each.fixed)[1:])


def _listing(scope: Scope, found: Sequence[TrackedFinding], name: str, caption: str) -> None:
    """Lists all open findings of one kind. Most have no entry above, because they only warn or have no culprit."""
    columns: list[Column[TrackedFinding]] = [
        scope.op_column(lambda each: each.finding),
        Column("Device", lambda each: each.finding.device),
        Column("Case", lambda each: each.finding.case.removeprefix(f"{CONFORMANCE}::"), style="code"),
        Column("What happened", lambda each: each.finding.message, lambda each: gist(each.finding.message, 200)),
        numeric("Run", lambda each: each.opened_in, scope.run_number),
    ]
    if any(each.finding.excuse for each in found):
        columns.append(Column("Decision", lambda each: each.finding.excuse))
    if found:
        table(scope.params, found[0].finding.kind, found, columns, title=name, caption=caption, page_size=8)


def _untested(scope: Scope, drops: Sequence[TrackedFinding]) -> None:
    by_lines: dict[tuple[str | None, str], TrackedFinding] = {}
    for each in drops:
        by_lines.setdefault((each.finding.op, each.finding.case), each)

    columns: list[Column[TrackedFinding]] = [
        Column("Lines", lambda each: each.finding.case, lambda each: scope.lines_link(each.finding, each.opened_in)),
        Column("Op", lambda each: each.finding.op, lambda each: scope.op_link(each.finding.op)),
        Column("What happened", lambda each: each.finding.message),
        numeric("Run", lambda each: each.opened_in, scope.run_number),
    ]
    if rows := list(by_lines.values()):
        caption = "lines that lost or never had coverage, and are still not executed"
        table(scope.params, "untested", rows, columns, title="Untested lines", caption=caption, page_size=8)


def _flaky(scope: Scope) -> None:
    flakes = scope.run_history.flakes(scope.run.id if scope.is_pinned else None, FLAKY_RUNS)
    made, today = scope.triage.decisions(scope.library), now().date()
    columns: list[Column[Flake]] = [
        Column("Case", lambda each: each.finding.case, style="code"),
        scope.op_column(lambda each: each.finding),
        Column("Device", lambda each: each.finding.device),
        numeric("Flaky runs", lambda each: len(each.runs)),
        numeric("Last run", lambda each: each.runs[0], scope.run_number),
        Column("Decision", lambda each: excuse(each.finding, made, None, today).excuse),
    ]
    caption, none = f"failed, then passed on a retry, in the last {FLAKY_RUNS} runs", "No case has been flaky"
    table(scope.params, "flaky", flakes, columns, title="Flaky cases", caption=caption, if_empty=none, page_size=8)
    if flakes and st.button("Quarantine a flaky case…"):
        decisions.quarantine(scope.library, [flake.finding for flake in flakes])
