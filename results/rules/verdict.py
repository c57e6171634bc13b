"""Applies all rules to a run's comparisons, and assembles its report."""

import shlex
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from results import wording
from results.model.cases import CONFORMANCE
from results.model.compiling import is_compile_only
from results.model.plans import ops_option
from results.model.problems import Problem, ProblemCode
from results.model.replays import OpChecks
from results.model.reports import (
    TALLIES,
    Benchmark,
    FileCoverage,
    Finding,
    Kind,
    OpSummary,
    Report,
    Verdict,
    earns_speedup,
)
from results.model.runs import Comparison, Run, Side
from results.rules import head_settings, performance, slowdowns
from results.rules.accuracy import Outcomes
from results.rules.analysis import Analysis
from results.rules.base_tests import BaseTests
from results.rules.causes import cause
from results.rules.completeness import missing_results, notes_on_skips
from results.rules.drift import blind_notes
from results.rules.findings import apply_rules, counts_against
from results.rules.line_coverage import CommitSource, DeviceCoverage
from results.rules.pass_evidence import margins
from results.wording import some


def judge(run: Run, comparisons: Sequence[Comparison], code: CommitSource, left_out: Collection[str] = ()) -> Report:
    """`left_out` names optional devices that went offline. Their missing jobs do not make the run incomplete."""
    usable = [Analysis(run, each, code) for each in comparisons if each.is_usable]
    draft = _Draft(run, code)
    draft.problems += [*faults(comparisons, left_out), *missing_results(run, comparisons, code.removed_ops)]
    draft.notes += [*_notes(comparisons, code), *notes_on_skips([each.comparison for each in usable])]
    for analysis in usable:
        if analysis.comparison.kind.traits.has_outcomes:
            draft.add_outcomes(analysis)
    for analysis in usable:  # This comes after all outcomes, since an op that fails its tests gets no speedup.
        draft.add_findings(apply_rules(analysis))
        if analysis.comparison.kind.traits.is_timed:
            draft.add_times(analysis)
        if analysis.comparison.kind.traits.only_compiles:
            draft.add_compilations(analysis)
    draft.add_coverage([each.comparison for each in usable if each.comparison.kind.traits.records_lines])

    environments = {each.device: each.environment for each in comparisons if each.environment}
    report = Report(
        run=run,
        verdict=Verdict.PASS if any(map(_has_results, usable)) else Verdict.NOTHING_TO_RUN,
        ops=tuple(
            OpSummary(op=op, device=device, origin=environments[device].origin, **row)
            for (op, device), row in sorted(draft.figures.items())
        ),
        coverage=tuple(draft.coverage),
        benchmarks=tuple(draft.benchmarks),
        checks=tuple(draft.checks),
        environments=tuple(environments.items()),
        fault_codes=tuple(sorted({job.fault_code for each in comparisons for job in each.jobs if job.fault_code})),
        notes=tuple(draft.notes),
    )
    found = (replace(each, cause=cause(each)) if run.compares_toolchains else each for each in draft.findings)
    return _decided(report, [replace(each, command=command(run, each)) for each in found], draft.problems)


def _has_results(analysis: Analysis) -> bool:
    comparison = analysis.comparison
    return analysis.compilations.has_results if comparison.kind.traits.only_compiles else comparison.has_tries


class _Draft:
    """The parts of a report, while the rules add to them."""

    def __init__(self, run: Run, code: CommitSource) -> None:
        self._run = run
        self._code = code
        self.findings = list(head_settings.narrowings(run))
        self.problems = [Problem(ProblemCode.OTHER, message=text) for text in run.problems]
        self.notes = list(run.notes)
        self.figures: dict[tuple[str, str], dict[str, Any]] = defaultdict(dict)  # `OpSummary` fields, by op and device.
        self.benchmarks: list[Benchmark] = []
        self.coverage: list[FileCoverage] = []
        self.checks: list[OpChecks] = []

    def add_findings(self, findings: Iterable[Finding]) -> None:
        """Leaves out those that the base's benchmarks have already shown."""
        reported = {each.identity for each in self.findings}
        self.findings += [each for each in findings if each.identity not in reported]

    def add_outcomes(self, analysis: Analysis) -> None:
        comparison, device = analysis.comparison, analysis.comparison.device
        outcomes = Outcomes(comparison, analysis.cases)
        lost = {each.identity: each for each in BaseTests(analysis).findings()}
        self.findings += [*analysis.spot_checks.merged(outcomes.failures()), *lost.values()]
        # A tolerance that was widened to hide a wrong result is reported once, as the lost test.
        later = (*outcomes.weakened(), *head_settings.findings(self._run, comparison))
        self.findings += [each for each in later if replace(each, kind=Kind.LOST_TEST).identity not in lost]
        if unjudged := outcomes.unjudged():
            self.problems.append(Problem(ProblemCode.BASE_NOT_IMPORTED, device, count=len(unjudged)))
        if errors := list(outcomes.needing_card().values()):
            self.problems.append(Problem(ProblemCode.NEEDS_CARD, device, message=errors[0]))
        if unconfirmed := outcomes.unconfirmed():
            self.notes.append(f"On {device}, these failures were not confirmed: {some(unconfirmed, 3)}.")
        if comparison.kind.traits.checks_accuracy:
            self.findings += analysis.beyond_tests.findings()
            self.notes += [*analysis.beyond_tests.notes(), *blind_notes(device, analysis.cases.head.values())]
            self.checks += analysis.beyond_tests.checks()
            for op, by_dtype in outcomes.tallies().items():
                tallies = {dtype: dict(tally) for dtype, tally in sorted(by_dtype.items()) if tally}
                if tallies or op not in self._code.removed_ops:
                    totals = {word: sum(tally[word] for tally in by_dtype.values()) for word in TALLIES}
                    self.figures[op, device] |= totals | {"cases_by_dtype": tallies}
            for op, row in margins(analysis.cases.head.values()).items():
                self.figures[op, device] |= row

    def add_compilations(self, analysis: Analysis) -> None:
        own, device = analysis.compilations, analysis.comparison.device
        ran = (key for key, row in self.figures.items() if row.get("passed") or row.get("failed"))
        self.problems += own.problems(tested={op for op, place in ran if not is_compile_only(place)})
        self.notes += own.notes()
        self.figures |= {(op, device): row for op, row in own.figures().items()}

    def add_times(self, analysis: Analysis) -> None:
        device, timed = analysis.comparison.device, analysis.timings.values()
        self.problems += slowdowns.unmeasured(device, timed)
        self.notes += [*slowdowns.void_notes(device, timed), *performance.fairness_notes(analysis.comparison)]
        self.notes += performance.steadiness_notes(analysis.comparison)
        self.notes += performance.omission_notes(analysis.comparison)
        rows = {op: row for (op, place), row in self.figures.items() if place == device}
        wrong = {op for op, row in rows.items() if not earns_speedup(row.get("failed"))}
        speedups = defaultdict(list)
        for benchmark in performance.benchmarks(analysis.comparison, timed, wrong, has_base=bool(self._run.base)):
            self.benchmarks.append(benchmark)
            speedups[benchmark.op].append(benchmark.speedup)
        for op, values in speedups.items():
            mean, worst = performance.summarise_speedups(values)
            self.figures[op, device] |= {"benchmarks": len(values), "speedup": mean, "worst_speedup": worst}

    def add_coverage(self, comparisons: list[Comparison]) -> None:
        """Takes all devices at once, because a line that any of them executed is not untested."""
        run, measured = self._run, [DeviceCoverage(each, self._code) for each in comparisons]
        anywhere = {path: set().union(*(lines.executed[path] for lines in measured)) for path in self._code.files}
        for comparison, lines in zip(comparisons, measured, strict=True):
            device = comparison.device
            self.notes += lines.notes()
            for op, (executed, statements) in lines.ops().items():
                self.figures[op, device] |= {"executed": executed, "statements": statements}
            if not comparison.unfinished:  # The lines of a missing job would look untested.
                self.coverage += lines.files()
                if run.cases is None:
                    self.findings += lines.drops(anywhere, None if run.plans[device].is_complete else run.ops[device])


def with_earlier(report: Report, findings: Sequence[Finding], problems: Sequence[Problem]) -> Report:
    """Adds what comparisons with earlier bases found. Each finding replaces the run's own of the same identity."""
    added = {each.identity for each in findings}
    return _decided(report, [*(each for each in report.findings if each.identity not in added), *findings], problems)


def _decided(report: Report, findings: list[Finding], more_problems: Sequence[Problem]) -> Report:
    """The report with these findings in order, with these problems added, and with the verdict that follows."""
    run, verdict = report.run, report.verdict
    problems = dict(zip(report.problems, report.coded_problems, strict=True))
    problems |= {wording.problem(each): each for each in more_problems}
    if any(counts_against(finding, run) for finding in findings):
        verdict = Verdict.REGRESSED
    elif problems:
        verdict = Verdict.INCOMPLETE
    elif verdict is not Verdict.NOTHING_TO_RUN:
        verdict = Verdict.PASS
    findings.sort(key=lambda f: (not f.new, not counts_against(f, run), list(Kind).index(f.kind), f.op or ""))
    return replace(
        report, verdict=verdict, findings=(*findings,), problems=(*problems,), problem_codes=(*problems.values(),)
    )


def command(run: Run, finding: Finding) -> str:
    """The command line that reproduces a finding."""
    words = ["kernelfarm", "run", "--working-tree" if run.working_tree else run.head.short]
    words += ["--base", run.base.short] if run.base and not run.compares_only_toolchains else []
    words += [*run.options, "--device", finding.device, "--jobs", finding.job]
    words += ["--ops", finding.context or ops_option([finding.op] if finding.op else run.ops.get(finding.device))]
    words += ["--cold"] if finding.cold or run.cold else []
    return shlex.join(words + (["--case", finding.test] if finding.test else []))


def command_for_op(finding: Finding) -> str:
    """The command line that reproduces a finding together with its op's other findings of that kind."""
    start = finding.command.partition(" --case ")[0]
    return f"{start} --case {shlex.quote(CONFORMANCE)}" if finding.case.startswith(CONFORMANCE) and start else start


def faults(comparisons: Sequence[Comparison], left_out: Collection[str]) -> Iterator[Problem]:
    """The problems that are the farm's and not the library's. `left_out` is as for `judge`."""
    for comparison in comparisons:
        for job in () if comparison.device in left_out else comparison.unfinished:
            yield Problem(ProblemCode.JOB_FAULT, job.device, message=job.fault or "a job did not finish")
        if not comparison.is_consistent:
            yield Problem(ProblemCode.DIFFERENT_ENVIRONMENTS, comparison.device)


def _notes(comparisons: Sequence[Comparison], code: CommitSource) -> Iterator[str]:
    first = [job for each in comparisons for job in each.jobs if job.side is Side.BASE and not job.is_retry]
    if reused := sum(job.reused_from is not None for job in first):
        share = "" if reused == len(first) else f" for {reused} of its {len(first)} jobs"
        yield f"The base's results came from the cache{share}."
    for reason in sorted({each.head.results.unshared_import or "" for each in comparisons} - {""}):
        yield f"Each process imported the library anew, which is slower, because importing it {reason}."
    if code.removed_ops:
        yield f"These ops were removed together with their tests: {some(sorted(code.removed_ops))}."
