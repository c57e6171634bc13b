"""The Runs page: a searchable list of runs, which leads to each run's page and to comparisons."""

import streamlit as st

from dashboard import symbols
from dashboard.markup import code, div, link, muted, title, toolbar, write
from dashboard.scope import SILENCE, Scope
from dashboard.table import Column, download, moment, numeric, table, values
from dashboard.url_params import current_url, pills
from dashboard.views import compare_page, run_page, toolchains_page
from results import wording
from results.queries.farm_health import stalled_runs
from results.queries.run_history import MAX_NUMBER, ListedRun

VIEWS = {"list": "All runs", "commits": "Compare commits", "devices": "Compare devices", "toolchains": "Toolchains"}
SUBTITLES = {
    "list": "All runs, newest first.",
    "commits": "What changed between two commits, as release notes.",
    "devices": "The ops that differ between two devices.",
    "toolchains": "Runs that judged a commit under two toolchains, newest first.",
}
COMPARISONS = {"commits": compare_page.commits, "devices": compare_page.devices, "toolchains": toolchains_page.show}
RUNS_PER_PAGE = 30
REFRESH_SECONDS = 3


def show(scope: Scope) -> None:
    if scope.params.text("run") == str(scope.run.id):
        return run_page.show(scope)
    view = scope.params.choice("view", VIEWS, "list")
    title("Runs", SUBTITLES[view])
    choice = pills("view", VIEWS, view, a=None, b=None, find=None, before=None)
    if view != "list":
        write(choice)
        return COMPARISONS[view](scope)
    _refresh_on_change(scope, (scope.run_history.activity(), scope.stalled))
    with toolbar():
        write(choice)
        wanted = scope.params.search("find", "Title, hash, #pull request, branch or run", width=320, clears=["before"])
        before = int(scope.params.number("before", 0, 1, MAX_NUMBER))
        entries = scope.run_history.search(wanted, before=before, limit=RUNS_PER_PAGE + 1)
        columns = _columns(scope)
        download("runs", lambda: values(scope.run_history.search(wanted, limit=MAX_NUMBER), columns))
    table(
        scope.params,
        "runs",
        entries[:RUNS_PER_PAGE],
        columns,
        if_empty="No run matches this search",
        page_size=RUNS_PER_PAGE,
    )
    newest = link(current_url(before=None), "← Newest") if before else ""
    older = link(current_url(before=entries[-2].run.id), "Older →") if entries[RUNS_PER_PAGE:] else ""
    write(div(newest, older, style="pager"))


@st.fragment(run_every=REFRESH_SECONDS)
def _refresh_on_change(scope: Scope, shown: object) -> None:
    """Redraws the page only when it is out of date, because a search by title may read every run."""
    if (scope.run_history.activity(), stalled_runs(scope.database, SILENCE)) != shown:
        st.rerun()


def _columns(scope: Scope) -> list[Column[ListedRun]]:
    def commit(entry: ListedRun) -> str:
        head = entry.run.head
        return link(scope.url("runs", run=entry.run.id), code(head.short), " ", head.subject, style="name")

    def verdict(entry: ListedRun) -> str:
        return symbols.verdict_of(entry, is_stalled=entry.run.id in scope.stalled)[2]

    return [
        Column("Run", lambda entry: entry.run.id, lambda entry: muted(str(entry.run.id)), "tight"),
        Column("Verdict", verdict, scope.verdict_badge, "tight"),
        Column("Commit", lambda entry: f"{entry.run.head.sha} {entry.run.head.subject}", commit),
        Column("Started by", run_page.trigger),
        Column("Ops", lambda entry: run_page.selected_ops(entry.run)),
        moment("Started", lambda entry: entry.created_at),
        numeric("Duration", run_page.seconds, wording.span, "s"),
    ]
