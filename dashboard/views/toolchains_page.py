"""The list of runs that compare two toolchains, and the table of what differs between two environments."""

from markupsafe import Markup

from dashboard import symbols
from dashboard.markup import code, empty, heading, link, muted, notice, write
from dashboard.scope import Scope
from dashboard.table import Column, moment, table
from results import wording
from results.model.environments import Difference
from results.model.reports import Report
from results.queries.run_history import ListedRun

MAX_RUNS = 50


def show(scope: Scope) -> None:
    entries = scope.run_history.toolchain_comparisons(MAX_RUNS)
    if not entries:
        commands = "kernelfarm run --python NEW --base-python OLD\nkernelfarm run --server URL --toolchain NAME"
        return empty("No toolchains have been compared yet", "Compare them on this machine, or on a farm:", commands)
    changes = {each.run.id: scope.run_history.outline(each).toolchains for each in entries if each.verdict}

    def names(entry: ListedRun) -> str:
        return " → ".join(wording.toolchain_names(entry.run))

    def differences(entry: ListedRun) -> str | None:
        own = changes.get(entry.run.id, ())
        found = dict.fromkeys(wording.difference(each) for change in own for each in change.differences)
        return (wording.gist(wording.some(list(found), 3), 200) or "nothing") if own else None

    def to_run(entry: ListedRun) -> Markup:
        return link(scope.url("runs", run=entry.run.id), names(entry), style="name")

    columns: list[Column[ListedRun]] = [
        Column("Run", lambda entry: entry.run.id, lambda entry: muted(str(entry.run.id)), "tight"),
        Column("Verdict", lambda entry: symbols.verdict_of(entry)[2], scope.verdict_badge, "tight"),
        Column("Toolchains", names, to_run),
        Column("What differs", differences),
        Column("Devices", lambda entry: wording.some(list(entry.run.vendors), 4)),
        Column("Commit", lambda entry: entry.run.head.sha, lambda entry: code(entry.run.head.short)),
        moment("Started", lambda entry: entry.created_at),
    ]
    caption = f"the latest {MAX_RUNS}" if len(entries) == MAX_RUNS else ""
    table(scope.params, "toolchains", entries, columns, title="Comparisons of toolchains", caption=caption)


def show_differences(scope: Scope, report: Report) -> None:
    before, after = wording.toolchain_names(report.run) if report.toolchains else ("Before", "Now")
    columns: list[Column[Difference]] = [
        Column("What", lambda each: each.name),
        Column("Kind", lambda each: each.part),
        Column(before, lambda each: wording.values_of(each)[0], style="code"),
        Column(after, lambda each: wording.values_of(each)[1], style="code"),
    ]
    for number, (title, change) in enumerate(wording.environment_headings(report)):
        if change.differences:
            caption = wording.environment(change.after)
            table(
                scope.params,
                f"differences-{number}",
                change.differences,
                columns,
                title=title,
                caption=caption,
                page_size=8,
            )
        else:
            write(heading(title), notice(*wording.differences(change), tone="plain"))
