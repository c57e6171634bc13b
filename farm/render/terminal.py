"""Prints a report in a terminal. New findings come first, and the verdict comes last, next to the prompt."""

import textwrap
from collections.abc import Callable

from rich.console import Console
from rich.text import Text

from farm.render.summary import (
    INCOMPLETE_TITLE,
    Group,
    by_cause,
    grouped,
    headline,
    more_in_json,
    plain,
    remarks,
    script_of,
    subject,
)
from farm.render.terminal_table import print_table
from results import wording
from results.model.reports import Benchmark, Report, Standing, Verdict
from results.rules.causes import one_of_each_op
from results.rules.findings import FINDING_KINDS, Detail, counts_against
from results.rules.verdict import command_for_op

COLOURS = {
    Verdict.PASS: "green",
    Verdict.REGRESSED: "red",
    Verdict.INCOMPLETE: "yellow",
    Verdict.NOTHING_TO_RUN: "blue",
}
MAX_GROUPS = 30
MAX_CASES = 3
MAX_OPS = 40
MAX_CARRIED = 5
MAX_COVERED = 10
NOTABLE = (Standing.SLOWER, Standing.FASTER, Standing.UNDECIDED)  # The changes of time that are listed, in this order.


def print_report(console: Console, report: Report) -> None:
    def line(text: str = "", style: str = "") -> None:
        console.print(Text(plain(text), style), soft_wrap=True)  # Not wrapped, so that commands can be copied.

    line(subject(report.run), "bold")
    for title, change in wording.environment_headings(report):
        line(f"\n{title}", "bold")
        for text in wording.differences(change):
            line(f"  {text}")
    new = (finding for finding in report.findings if finding.new)
    _print_findings(line, report, by_cause(new) if report.run.compares_toolchains else grouped(new))
    if of_environment := by_cause(finding for finding in report.findings if finding.environment_change):
        line(f"\n{wording.ENVIRONMENT_TITLE}", "bold yellow")
        _print_findings(line, report, of_environment)

    if report.problems:
        line(f"\n{INCOMPLETE_TITLE}", "bold yellow")
        for problem in report.problems:
            line(f"  {problem}")
    if report.unconfirmed:
        line(f"\n{wording.UNCONFIRMED_TITLE}", "bold yellow")
        for failure in report.unconfirmed[:MAX_GROUPS]:
            line(f"  {failure.op or 'the library'} on {failure.device}: {failure.case}")
            line(f"    {wording.gist(failure.message, 300)}", "dim")
        if report.unconfirmed[MAX_GROUPS:]:
            line(f"  {more_in_json(len(report.unconfirmed) - MAX_GROUPS)}")
    if known := grouped(finding for finding in report.findings if not (finding.new or finding.environment_change)):
        line(f"\n{wording.known_title(report.run)}", "bold")
        for group in known[:MAX_GROUPS]:
            line(f"  {_title(group)}")
        if known[MAX_GROUPS:]:
            line(f"  and {len(known) - MAX_GROUPS:,} more")

    clocks, figures = ["device", "device time", "host time"], ["device", "accuracy", "speedup"]
    print_table(console, ["op", *figures, "coverage"], _op_rows(report))
    print_table(console, ["unfinished op", "device", "job", "cases so far"], _unfinished_rows(report))
    print_table(console, ["benchmark", *clocks, "speedup"], _time_rows(report))
    print_table(console, ["compared with the base", *clocks, "pairs"], _change_rows(report))
    print_table(console, ["from earlier runs", *figures, "age"], _carried_rows(report), MAX_CARRIED)
    line()
    for text in (covered := wording.covered(report))[:MAX_COVERED]:
        line(text)
    if covered[MAX_COVERED:]:
        line(more_in_json(len(covered) - MAX_COVERED))
    for device, environment in report.environments:
        line(f"{device}: {wording.environment(environment)}", "dim")
    for note in (*map(wording.time_spent, report.time_spent), *remarks(report)):
        line(note, "dim")
    console.print(verdict_line(report), soft_wrap=True)


def _print_findings(line: Callable[..., None], report: Report, groups: list[Group]) -> None:
    for group in groups[:MAX_GROUPS]:
        counts, detail = counts_against(group.first, report.run), FINDING_KINDS[group.first.kind].detail
        line()
        line(
            f"{'✗' if counts else '!'} {'new ' * group.first.new}{_title(group)}",
            "bold red" if counts else "bold yellow",
        )
        is_one_op = len({(each.op, each.device, each.job) for each in group.findings}) == 1
        if group.first.cause:
            line(f"    Cause: {group.first.cause}", "bold")
        for finding in group.findings[:MAX_CASES] if is_one_op else one_of_each_op(group.findings)[:MAX_CASES]:
            line(f"    {finding.case}")
            causes = finding.detail.splitlines() if detail is Detail.CAUSES else []
            for text in list(filter(str.strip, finding.message.splitlines()))[:4] + causes:
                line(f"      {text[:300]}", "dim")
            line(f"      $ {finding.command}", "cyan")
        if script := script_of(group.first):
            line(f"    To reproduce it without Kernelfarm:\n{textwrap.indent(script, ' ' * 6)}", "dim")
        if not is_one_op:
            line(f"    Ops: {wording.ops_of(group.findings, MAX_OPS)}")
        elif rest := group.findings[MAX_CASES:]:
            line(f"    and {len(rest):,} more. To rerun them all:")
            line(f"      $ {command_for_op(rest[0])}", "cyan")
    if rest_of_groups := groups[MAX_GROUPS:]:
        line("\n" + more_in_json(sum(len(each.findings) for each in rest_of_groups)))


def verdict_line(report: Report) -> Text:
    return Text.assemble((report.verdict.upper(), f"bold {COLOURS[report.verdict]}"), f"  {headline(report)}")


def _title(group: Group) -> str:
    first = group.first
    cases = "" if first.file else f", {wording.count(len(group.findings), 'case')}"
    cases += f", since {first.since[:10]}" if first.since else ""
    excuse = f" ({first.excuse})" if first.excuse else ""
    return f"{first.kind}: {wording.place_of(group.findings)}{cases}{excuse}"


def _op_rows(report: Report) -> list[list[str]]:
    return [
        [op.op, op.device, wording.accuracy(op), wording.op_speedup(op), wording.percent(op.executed, op.statements)]
        for op in sorted(report.ops, key=lambda op: not op.failed)
    ]


def _unfinished_rows(report: Report) -> list[list[str]]:
    return [
        [each.op, each.device, each.job, wording.cases_so_far(each)]
        for each in sorted(report.unfinished, key=lambda each: not each.failed)
    ]


def _carried_rows(report: Report) -> list[list[str]]:
    return [
        [op.op, op.device, wording.accuracy(op), wording.op_speedup(op), wording.age(each)]
        for each in sorted(report.carried, key=lambda each: (not each.summary.failed, -each.commits_ago))
        for op in [each.summary]
    ]


def _time_rows(report: Report) -> list[list[str]]:
    return [
        [
            each.case.partition("::")[2],
            each.device,
            wording.duration(each.device_us),
            wording.duration(each.host_us),
            wording.speedup(each.speedup, None)
            + (f", {wording.speedup(each.caller_speedup, None)} for a caller" if each.caller_speedup else ""),
        ]
        for each in report.benchmarks
        if each.device_us is not None
    ]


def _change_rows(report: Report) -> list[list[str]]:
    def priority(each: Benchmark) -> int | None:
        return next((rank for rank, word in enumerate(NOTABLE, 1) if word in (each.standing, each.host_standing)), None)

    listed = (each for each in report.benchmarks if not each.is_represented)  # Such a case has no change to show.
    return [
        [
            each.case.partition("::")[2],
            each.device,
            wording.standing(each.standing, each.change, each.interval),
            wording.standing(each.host_standing, each.host_change, each.host_interval),
            str(each.pairs),
        ]
        for each in sorted(filter(priority, listed), key=lambda each: priority(each) or 0)
    ]
