"""The sentences about a report that all output formats share."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from results.exchange.safe_text import plain as plain
from results.model.environments import Origin
from results.model.grouping import group_values
from results.model.reports import FileCoverage, Finding, Report, Standing, Verdict
from results.model.runs import Run, Side
from results.rules import causes
from results.rules.findings import FINDING_KINDS, Detail, counts_against
from results.wording import MAX_SCRIPT, count, fallback, known_title, percent, some

MAX_REASONS = 5
INCOMPLETE_TITLE = "Why the run is incomplete"


@dataclass(frozen=True)
class Group:
    """Findings of one kind that share their op and device, or their cause."""

    findings: list[Finding]

    @property
    def first(self) -> Finding:
        return self.findings[0]


def grouped(findings: Iterable[Finding]) -> list[Group]:
    groups = group_values(((f.kind, f.op, f.device, f.job, f.excuse, f.since), f) for f in findings)
    return list(map(Group, groups.values()))


def by_cause(findings: Iterable[Finding]) -> list[Group]:
    return list(map(Group, causes.by_cause(findings)))


def script_of(finding: Finding) -> str:
    """The script that reproduces a finding, or nothing if it has none or that is too long to show."""
    is_shown = FINDING_KINDS[finding.kind].detail is Detail.SCRIPT and len(finding.detail) <= MAX_SCRIPT
    return finding.detail if is_shown else ""


def more_in_json(number: int) -> str:
    return f"and {number:,} more; --json lists them all"


def subject(run: Run) -> str:
    """The title of a report: what was compared with what."""
    if run.imported:
        return f"{run.library} at {run.head.short or 'an unknown commit'}, {run.head.subject}"
    head = f"{run.head.short} ({run.head.subject})"
    if run.working_tree:
        head = "uncommitted changes" + ("" if run.commit(Side.BASE).sha == run.head.sha else f" on {run.head.short}")
    if run.compares_only_toolchains:
        return f"{run.library}: {head} under two toolchains"
    return f"{run.library}: {head}" + (f" compared with {run.base.short}" if run.base else "")


def remarks(report: Report) -> list[str]:
    """The lines that close a report: why its ops were selected, totals for the whole run, and the run's notes."""
    selected = (plan for plan in report.run.plans.values() if not plan.is_named)
    reasons = {op: reason for plan in selected for op, reason in plan.reasons.items()}
    by_reason = group_values((reason, op) for op, reason in reasons.items())
    lines = [f"Selected {some(ops, 4)}: {reason}." for reason, ops in list(by_reason.items())[:MAX_REASONS]]
    lines += ["`kernelfarm plan` says why the other ops were selected."] if len(by_reason) > MAX_REASONS else []
    if report.selection_misses is not None:
        ops = sorted({finding.op or "" for finding in report.findings if finding.missed})
        which = f": {some(ops)}" if ops else ""
        lines.append(f"Selection missed {count(report.selection_misses, 'failure')} that this sweep found{which}.")
    return [*lines, *_pass_evidence(report), *_coverage(report), *_time_changes(report), *report.notes]


def _coverage(report: Report) -> Iterator[str]:
    for device in dict.fromkeys(file.device for file in report.coverage if file.kernel):
        files = [file for file in report.coverage if file.device == device]
        ran, ran_in_kernels = _count_lines(files, lambda file: file.executed)
        known, in_kernels = _count_lines(files, lambda file: file.executed + file.missed)
        if in_kernels:
            yield (
                f"On {device}, {percent(ran, known)} of the lines in {count(len(files), 'file')} are covered: "
                f"{percent(ran - ran_in_kernels, known - in_kernels)} in host code, "
                f"{percent(ran_in_kernels, in_kernels)} in kernels."
            )


def _count_lines(files: list[FileCoverage], lines: Callable[[FileCoverage], tuple[int, ...]]) -> tuple[int, int]:
    """Counts these lines in all files, and those of them that are in kernels."""
    return sum(len(lines(file)) for file in files), sum(len({*lines(file)} & {*file.kernel}) for file in files)


def _pass_evidence(report: Report) -> Iterator[str]:
    without_kernel = group_values(((op.device, fallback(op)), op.op) for op in report.ops if op.fallbacks)
    for (device, which), ops in list(without_kernel.items())[:MAX_REASONS]:
        yield f"On {device}, tests pass with {which}: {some(ops)}."
    if checked := [op for op in report.ops if op.conforming is not None]:
        right, wrong = (sum(getattr(op, name) for op in checked) for name in ("conforming", "mismatching"))
        ops_checked = count(len({op.op for op in checked}), "op")
        yield f"Compared {ops_checked} with torch's own results: {right:,} of {count(right + wrong, 'case')} conform."


def _time_changes(report: Report) -> Iterator[str]:
    cases = {(each.device, each.case): each for each in report.benchmarks}.values()
    for clock, tally in {
        "Device": Counter(each.standing for each in cases),
        "Host": Counter(each.host_standing for each in cases),
    }.items():
        if words := [f"{tally[standing]:,} {standing}" for standing in Standing if tally[standing]]:
            yield f"{clock} time compared with the base: {', '.join(words)}."


def headline(report: Report) -> str:
    """The few words that follow the verdict, like "2 new failures; 1 warning"."""
    blocking = Counter(finding.kind for finding in report.findings if counts_against(finding, report.run))
    excused = sum(finding.new and bool(finding.excuse) for finding in report.findings)
    warnings = sum(finding.new for finding in report.findings) - blocking.total() - excused
    by_environment = sum(bool(finding.environment_change) for finding in report.findings)
    known = sum(not finding.new for finding in report.findings) - by_environment
    is_unaffected = report.run.plans and not report.run.ops
    reasons = {
        Verdict.REGRESSED: ", ".join(count(n, f"new {FINDING_KINDS[kind].noun}") for kind, n in blocking.items()),
        Verdict.INCOMPLETE: "not everything could be judged",
        Verdict.PASS: "no regression of this commit" if by_environment else "no regression",
        Verdict.NOTHING_TO_RUN: "no op is affected" if is_unaffected else "no job had anything to do",
    }
    parts = [reasons[report.verdict]]
    parts += ["only compiled, so no test ran"] if {op.origin for op in report.ops} == {Origin.COMPILED} else []
    parts += [f"{count(by_environment, 'failure')} caused by a change of environment"] if by_environment else []
    parts += [count(warnings, "warning")] if warnings else []
    parts += [f"{count(excused, 'finding')} accepted or quarantined"] if excused else []
    parts += [f"{count(known, 'finding')} {known_title(report.run).lower()}"] if known else []
    return "; ".join(parts)
