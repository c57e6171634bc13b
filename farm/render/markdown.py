"""Renders a commit's runs as Markdown, for the comment on a pull request and for `report --format markdown`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from farm.render.digest import CommitState, Digest
from farm.render.markdown_parts import Links, bullets, code, code_block, folded, table
from farm.render.summary import INCOMPLETE_TITLE, by_cause, remarks, script_of, subject
from results import wording
from results.model.compiling import is_compile_only
from results.model.environments import Origin
from results.model.grouping import group_values
from results.model.reports import TALLIES, Finding, OpSummary, Report, Standing
from results.model.runs import Run
from results.rules.findings import ACCEPTABLE, FINDING_KINDS, counts_against
from results.rules.verdict import command_for_op

MAX_BYTES = 60_000  # GitHub allows 65,536 characters. Counting bytes is safe however it counts.
LIST_LIMITS = (20, 10, 5, 2, 1)  # Entries in each list. The first limit with which the comment fits is used.
MAX_MESSAGES = 3
MAX_COMMAND = 2000


@dataclass(frozen=True)
class _SharedFindings:
    """Findings of one kind and op that are the same on all of these devices."""

    findings: list[Finding]  # As the first device had them.
    runs: dict[str, Run]  # By device.


def markdown(digest: Digest, links: Links) -> str:
    for limit in LIST_LIMITS:
        text = "\n\n".join(_Comment(digest, links, limit).blocks()) + "\n"
        if len(text.encode()) <= MAX_BYTES:
            break
    return text


def _merge_devices(found: Iterable[tuple[Finding, Report]]) -> list[_SharedFindings]:
    by_device: dict[tuple[object, ...], _SharedFindings] = {}
    for finding, report in found:
        key = finding.device, finding.kind, finding.op, finding.job, finding.excuse, report.run.id
        by_device.setdefault(key, _SharedFindings([], {finding.device: report.run})).findings.append(finding)
    groups: dict[object, _SharedFindings] = {}
    for (_, *shared), group in by_device.items():
        contents = frozenset((finding.case, finding.message) for finding in group.findings)
        groups.setdefault((*shared, contents), group).runs.update(group.runs)
    return list(groups.values())


@dataclass(frozen=True)
class _Comment:
    digest: Digest
    links: Links
    limit: int

    def blocks(self) -> Iterator[str]:
        digest = self.digest
        sections = group_values((_section_title(each, report.run), (each, report)) for each, report in digest.findings)

        yield self._heading()
        for title, change in dict.fromkeys(
            each for own in digest.reports for each in wording.environment_headings(own)
        ):
            yield f"**{title}**\n{self._list(wording.differences(change))}"
        yield from self._devices()
        if digest.whole and digest.whole.run.compares_toolchains:
            yield from self._causes(sections.pop("", []))
        groups = _merge_devices(sections.pop("", []))
        for group in groups[: self.limit]:
            yield from self._group(group)
        if rest := groups[self.limit :]:
            number = sum(len(group.findings) * len(group.runs) for group in rest)
            yield self.links.around(f"And {wording.count(number, 'more finding')}.", digest.reports[0].run)
        if of_environment := sections.pop(wording.ENVIRONMENT_TITLE, []):
            yield f"**{wording.ENVIRONMENT_TITLE}**"
            yield from self._causes(of_environment)
        for title, texts in [(INCOMPLETE_TITLE, digest.problems()), ("Problems of other runs", digest.asides)]:
            if texts:
                yield f"**{title}**\n{self._list(texts)}"
        if covered := [text for report in digest.reports for text in wording.covered(report)]:
            yield f"**What was checked of the new and changed ops**\n{self._list(covered)}"
        yield from self._speedups()
        for title, found in sorted(sections.items()):
            groups = _merge_devices(found)
            yield folded(f"{title} ({len(found):,})", bullets(map(self._brief, groups[: self.limit]), len(groups)))
        if digest.reports:
            texts = [text for report in digest.reports for text in (subject(report.run), *remarks(report))]
            texts += [wording.time_spent(each) for report in digest.reports for each in report.time_spent]
            yield folded("What ran, and why", self._list(list(dict.fromkeys(texts))))

    def _heading(self) -> str:
        digest, state = self.digest, self.digest.state()
        match state:
            case CommitState.REGRESSED if digest.whole and digest.whole.run.compares_toolchains:
                action = "Resolve these before changing the toolchain"
            case CommitState.REGRESSED:
                is_acceptable = all(finding.kind in ACCEPTABLE for finding in digest.blocking())
                action = "Fix or accept before merging" if is_acceptable else "Fix before merging"
            case CommitState.INCOMPLETE:
                action = "This is not a pass: see the reasons below"
            case CommitState.PENDING:
                action = "Nothing to do yet" if digest.is_running else "Waiting for a maintainer"
            case _:
                action = "Nothing to do"
        preposition = "with uncommitted changes on" if digest.whole and digest.whole.run.working_tree else "at"
        place = f" {preposition} {code(digest.head[:10])}" if digest.head else ""
        return f"### Kernelfarm: {state}{place} ({digest.summary()}). {action}."

    def _devices(self) -> Iterator[str]:
        if devices := self.digest.devices:
            rows = [self._device(device) for device in devices[: 3 * self.limit]]
            yield table(["Device", "Result", "Ops", "Cases"], rows, len(devices))

    def _device(self, device: str) -> list[str]:
        digest = self.digest
        ops = [op for op in digest.ops if op.device == device]
        name = code(device, 80)
        if report := next((each for each in digest.reports if device in each.run.vendors), None):
            name = self.links.around(name, report.run, device=device)
        name += " (interpreted)" if any(op.origin is Origin.INTERPRETED for op in ops) else ""
        result = f"**{state}**" if (state := digest.state(device)) is CommitState.REGRESSED else str(state)
        if is_compile_only(device):
            name += " (compiled, not run)"
            result = "compiles" if state is CommitState.PASS and not any(op.failed for op in ops) else result
            result = "no new error" if result == CommitState.PASS else result
        if device in digest.offline:
            result += ", **offline**"
        if device in digest.out:
            result += f": waiting for {', '.join(digest.out[device]) or 'the other devices'}"
        return [name, result, f"{len(ops):,}" if ops else wording.NOT_MEASURED, _cases(ops)]

    def _group(self, group: _SharedFindings) -> Iterator[str]:
        first = group.findings[0]
        by_message = group_values((finding.message, finding.case) for finding in group.findings)
        shown = list(by_message.items())[:MAX_MESSAGES]
        lines = [
            f"{code(cases[0])}{f' and {len(cases) - 1:,} more' if cases[1:] else ''}: {code(message, 500)}"
            for message, cases in shown
        ]
        unshown = len(group.findings) - sum(len(cases) for _, cases in shown)
        warning = "" if counts_against(first, group.runs[first.device]) else " (a warning)"
        yield f"{self._title(group)}{warning}\n{bullets(lines, len(lines) + unshown)}"
        # A truncated command would not run, so a long one is replaced by the command for the whole op.
        for command in (first.command, command_for_op(first)):
            if 0 < len(command) <= MAX_COMMAND:
                yield code_block(command)
                break
        if (script := script_of(first)) and self.limit > 1:
            yield folded("Script that reproduces it without Kernelfarm", code_block(script))

    def _causes(self, found: list[tuple[Finding, Report]]) -> Iterator[str]:
        groups = by_cause(finding for finding, _ in found)
        for group in groups[: self.limit]:
            first, place = group.first, code(wording.place_of(group.findings), 200)
            lines = [f"Cause: {code(first.cause, 300)}"] if first.cause else []
            lines.append(f"Ops: {code(wording.ops_of(group.findings, 2 * self.limit), 1000)}")
            lines.append(f"For example {code(first.case)}: {code(first.message, 500)}")
            title = f"**{FINDING_KINDS[first.kind].title}** in {place}, {wording.count(len(group.findings), 'case')}"
            yield f"{title}\n{bullets(lines, len(lines))}"
            if 0 < len(first.command) <= MAX_COMMAND:
                yield code_block(first.command)
        if rest := groups[self.limit :]:
            yield f"And {wording.count(sum(len(group.findings) for group in rest), 'more finding')}."

    def _title(self, group: _SharedFindings) -> str:
        first = group.findings[0]
        devices = [self.links.around(code(device, 80), run, first.op, device) for device, run in group.runs.items()]
        kind = FINDING_KINDS[first.kind].title
        op = code(first.op, 100) if first.op else "the library"
        cases = f", {wording.count(len(group.findings), 'case')}" if group.findings[1:] and not first.file else ""
        return f"**{kind}** in {op} on {wording.some(devices)}{cases}"

    def _brief(self, group: _SharedFindings) -> str:
        first = group.findings[0]
        return f"{self._title(group)}: {code(first.excuse or first.case)}"

    def _speedups(self) -> Iterator[str]:
        """A table of the ops that have a new or a faster benchmark case."""
        standings: dict[tuple[str, str], set[str]] = defaultdict(set)
        for each in (each for report in self.digest.reports for each in report.benchmarks):
            if each.standing in (Standing.NEW, Standing.FASTER):
                standings[each.op, each.device].add(each.standing)
        ops = [op for op in self.digest.ops if (op.op, op.device) in standings and op.speedup is not None]
        rows = [
            [
                *(code(op.op, 100), code(op.device, 80), ", ".join(sorted(standings[op.op, op.device]))),
                *(wording.speedup(op.speedup, None), wording.speedup(op.worst_speedup, None)),
            ]
            for op in ops[: 2 * self.limit]
        ]
        if rows:
            yield "**Speedup over torch**"
            yield table(["Op", "Device", "Cases", "Geometric mean", "Worst case"], rows, len(ops))

    def _list(self, texts: Sequence[str]) -> str:
        return bullets(map(code, texts[: self.limit]), len(texts))


def _section_title(finding: Finding, run: Run) -> str:
    """The title of the collapsed section that a finding goes into. Empty if the finding is shown in full."""
    if finding.environment_change:
        return wording.ENVIRONMENT_TITLE
    if not finding.new:
        return wording.known_title(run)
    if finding.excuse:
        return "Accepted or quarantined"
    return "" if counts_against(finding, run) else FINDING_KINDS[finding.kind].folded_under


def _cases(ops: list[OpSummary]) -> str:
    if not (tested := [op for op in ops if op.passed is not None]):
        return wording.NOT_MEASURED
    totals: dict[str, Any] = {name: sum(getattr(op, name) or 0 for op in tested) for name in (*TALLIES, "compiled")}
    return wording.accuracy(OpSummary(op="", device="", origin=tested[0].origin, **totals))
