"""Puts the rules together: from a run's comparisons to its report."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from results.records import CONFORMANCE, JobKind
from results.report import Benchmark, FileCoverage, Finding, Kind, OpSummary, Report, Verdict, counts_against
from results.rules import performance, slowdowns
from results.rules.accuracy import Outcomes
from results.rules.gaps import gaps
from results.rules.lines import Code, Lines
from results.rules.margins import margins
from results.rules.timing import timings
from results.runs import Comparison, JobState, Run, Side
from results.wording import count, some

TALLIES = ("passed", "failed", "skipped", "flaky", "unsupported")


def judge(run: Run, comparisons: Sequence[Comparison], code: Code) -> Report:
    usable = [comparison for comparison in comparisons if comparison.is_usable]
    problems = [*run.problems, *_faults(comparisons), *gaps(run, usable, code.removed_ops)]
    findings: list[Finding] = []
    figures: dict[tuple[str, str], dict[str, Any]] = defaultdict(dict)

    for comparison in usable:
        if comparison.kind is not JobKind.COVERAGE:
            outcomes = Outcomes(comparison)
            findings += [*outcomes.failures(), *outcomes.lost_tests(code.removed_ops), *outcomes.weakened()]
            if unjudged := outcomes.unjudged():
                problems.append(
                    f"{comparison.device}: the base could not import {count(len(unjudged), 'failing case')}, "
                    "so whether they are new is unknown. Choose a working base with --base."
                )
            for op, tally in outcomes.tallies().items() if comparison.kind is JobKind.ACCURACY else ():
                if tally or op not in code.removed_ops:
                    figures[op, comparison.device] |= {word: tally[word] for word in TALLIES}
            for op, row in margins(outcomes.head.values()).items() if comparison.kind is JobKind.ACCURACY else ():
                figures[op, comparison.device] |= row

    benchmarks: list[Benchmark] = []
    notes = [*run.notes, *_notes(comparisons, code)]
    for comparison in usable:
        if comparison.kind is JobKind.PERFORMANCE:
            timed = timings(comparison)
            findings += [*performance.more_work(comparison), *slowdowns.slowdowns(comparison, timed)]
            problems += slowdowns.unmeasured(comparison.device, timed)
            notes += slowdowns.void_notes(comparison.device, timed)
            wrong = {op for (op, device), row in figures.items() if device == comparison.device and row.get("failed")}
            benchmarks += performance.benchmarks(comparison, timed, wrong)
    speedups = defaultdict(list)
    for benchmark in benchmarks:
        speedups[benchmark.op, benchmark.device].append(benchmark.speedup)
    for key, values in speedups.items():
        mean, worst = performance.summarise_speedups(values)
        figures[key] |= {"benchmarks": len(values), "speedup": mean, "worst_speedup": worst}

    coverage: list[FileCoverage] = []
    measured = {each.device: Lines(each, code) for each in usable if each.kind is JobKind.COVERAGE}
    anywhere = {path: set().union(*(lines.executed[path] for lines in measured.values())) for path in code.files}
    for device, lines in measured.items():
        coverage += lines.files()
        notes += lines.notes()
        findings += (
            lines.drops(anywhere, None if run.plans[device].is_complete else run.ops[device])
            if run.cases is None
            else ()
        )
        for op, (executed, statements) in lines.ops().items():
            figures[op, device] |= {"executed": executed, "statements": statements}

    environments = {each.device: each.environment for each in comparisons if each.environment}
    findings.sort(key=lambda f: (not f.new, not counts_against(f, run), list(Kind).index(f.kind), f.op or ""))
    return Report(
        run=run,
        verdict=_verdict(
            run,
            findings,
            problems,
            anything_ran=any(each.head.results.tries or each.base.results.tries for each in usable),
        ),
        findings=tuple(replace(finding, command=command(run, finding)) for finding in findings),
        ops=tuple(
            OpSummary(op=op, device=device, origin=environments[device].origin, **row)
            for (op, device), row in sorted(figures.items())
        ),
        coverage=tuple(coverage),
        benchmarks=tuple(benchmarks),
        environments=tuple(environments.items()),
        problems=tuple(dict.fromkeys(problems)),
        notes=tuple(notes),
    )


def _verdict(run: Run, findings: list[Finding], problems: list[str], *, anything_ran: bool) -> Verdict:
    if any(counts_against(finding, run) for finding in findings):
        return Verdict.REGRESSED
    if problems:
        return Verdict.INCOMPLETE
    return Verdict.PASS if anything_ran else Verdict.NOTHING_TO_RUN


def command(run: Run, finding: Finding) -> str:
    words = ["kernelfarm", "run", "--working-tree" if run.working_tree else run.head.short]
    words += ["--base", run.base.short] if run.base else []
    words += [*run.options, "--device", finding.device, "--jobs", finding.job]
    words += ["--ops", finding.op or ",".join(run.ops[finding.device] or ["all"])]
    words += ["--cold"] if finding.cold or run.cold else []
    return shlex.join(words + (["--case", finding.test] if finding.test else []))


def command_for_op(finding: Finding) -> str:
    """Shows the finding with all of its op's that are like it."""
    start = finding.command.partition(" --case ")[0]
    return f"{start} --case {shlex.quote(CONFORMANCE)}" if finding.case.startswith(CONFORMANCE) and start else start


def _faults(comparisons: Sequence[Comparison]) -> Iterator[str]:
    for comparison in comparisons:
        unfinished = [job for job in comparison.jobs if job.state is not JobState.DONE]
        for job in unfinished:
            yield f"{job.device}: {job.fault or 'a job did not finish'}"
        if not unfinished and len({job.environment for job in comparison.jobs}) > 1:
            yield f"{comparison.device}: head and base ran in different environments, so they cannot be compared"


def _notes(comparisons: Sequence[Comparison], code: Code) -> Iterator[str]:
    first = [job for each in comparisons for job in each.jobs if job.side is Side.BASE and not job.is_retry]
    if reused := sum(job.reused_from is not None for job in first):
        yield f"Reused earlier results for {reused} of the base's {count(len(first), 'job')}."
    if code.removed_ops:
        yield f"Removed with their tests: {some(sorted(code.removed_ops))}."
