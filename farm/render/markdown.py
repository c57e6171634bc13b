"""The report as Markdown. A library's text goes only into code spans, where it cannot link, mention or embed."""

import re
from collections.abc import Iterator

from farm.render.summary import Group, grouped, headline, plain, remarks, subject
from results import wording
from results.report import Report, counts_against

MAX_GROUPS = 20
MAX_CASES = 3
MAX_ROWS = 40


def markdown(report: Report) -> str:
    return "\n".join(_lines(report)) + "\n"


def code(text: str, limit: int = 300) -> str:
    text = " ".join(plain(text).split())
    text = text if len(text) <= limit else f"{text[:limit]}…"
    fence = "`" * (1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence} {text} {fence}" if "`" in text or not text else f"`{text}`"


def _lines(report: Report) -> Iterator[str]:
    yield f"### Kernelfarm: {report.verdict} ({headline(report)})\n"
    yield f"{code(subject(report.run))}\n"
    new = grouped(finding for finding in report.findings if finding.new)
    for group in new[:MAX_GROUPS]:
        yield f"**{'New' if counts_against(group.first, report.run) else 'Warning'}:** {_title(group)}\n"
        yield from (f"- {code(each.case)}: {code(each.message)}" for each in group.findings[:MAX_CASES])
        yield from _rest(len(group.findings), MAX_CASES)
        yield f"\nReproduce: {code(group.first.command, 2000)}\n"
    yield from _rest(len(new), MAX_GROUPS)
    if report.problems:
        yield "**Could not be judged**\n"
        yield from (f"- {code(problem)}" for problem in report.problems[:MAX_GROUPS])
        yield ""
    if report.ops:
        yield "| Op | Device | Accuracy | Speedup | Coverage |\n|---|---|---|---|---|"
        for op in sorted(report.ops, key=lambda op: not op.failed)[:MAX_ROWS]:
            names = [code(name).replace("|", "\\|") for name in (op.op, op.device)]
            figures = [wording.accuracy(op), wording.op_speedup(op), wording.percent(op.executed, op.statements)]
            yield f"| {' | '.join(names + figures)} |"
        yield ""
        yield from _rest(len(report.ops), MAX_ROWS)
    if known := grouped(finding for finding in report.findings if not finding.new):
        yield "<details><summary>Already on the base</summary>\n"
        yield from (f"- {_title(group)}" for group in known[:MAX_GROUPS])
        yield from _rest(len(known), MAX_GROUPS)
        yield "\n</details>\n"
    yield from (f"- {code(note)}" for note in remarks(report))


def _title(group: Group) -> str:
    first = group.first
    cases = "" if first.file else f", {wording.count(len(group.findings), 'case')}"
    return f"{first.kind} in {code(first.op) if first.op else 'the library'} on {code(first.device)}{cases}"


def _rest(total: int, shown: int) -> list[str]:
    return [f"- and {total - shown:,} more\n"] if total > shown else []
