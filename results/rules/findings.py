"""The kinds of finding, each described once.

To add a kind, add a member to `Kind`, write the rule that finds it, and add an entry to `FINDING_KINDS` whose `find`
calls that rule. Verdicts, triage, bisection and every view take what they need to know from the entry.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto

from results.model.cases import CONFORMANCE, Outcome
from results.model.job_kinds import JobKind
from results.model.reports import Finding, Kind
from results.model.runs import Run
from results.rules.analysis import Analysis
from results.rules.drift import drift
from results.rules.memory import has_risen, more_memory
from results.rules.performance import added_work, more_work
from results.rules.slowdowns import is_gone, slowdowns


class Detail(Enum):
    """What `Finding.detail` holds, which decides how a view shows it."""

    TEXT = auto()  # A traceback or the like. Views may shorten it or leave it out.
    SCRIPT = auto()  # A script that reproduces the finding. Views show it whole or not at all.
    CAUSES = auto()  # Further likely causes, one on each line, which continue the message.


def _case_passes(analysis: Analysis, finding: Finding) -> bool:
    """Whether the case passes on every try, with the kernel launch and the precision that it had before."""
    history = analysis.cases.head.get(finding.case)
    if not history or history.bad or not history.ever_passed:
        return False
    return not (drift(history.closeness, finding.closeness) or (finding.fell_back and not history.launched))


def _case_passes_or_is_gone(analysis: Analysis, finding: Finding) -> bool:
    """A case counts as gone only if this run would have collected it."""
    if finding.case in analysis.cases.head:
        return _case_passes(analysis, finding)
    is_left_out = finding.case.startswith(CONFORMANCE) and not analysis.run.conforms
    return not is_left_out and analysis.has_judged(finding.op) and not analysis.cases.broken_imports


def _mismatch_is_fixed(analysis: Analysis, finding: Finding) -> bool:
    """An op that clearly refuses the input no longer mismatches."""
    if finding.case not in analysis.cases.head and analysis.spot_checks.is_fixed(finding):
        return True
    if (history := analysis.cases.head.get(finding.case)) and history.never_ran:
        return history.tries[0].outcome is Outcome.UNSUPPORTED
    return _case_passes_or_is_gone(analysis, finding)


def _compiles_well(analysis: Analysis, finding: Finding) -> bool:
    return analysis.has_judged(finding.op) and analysis.compilations.is_fixed(finding)


def _slowdown_is_fixed(analysis: Analysis, finding: Finding) -> bool:
    timing = analysis.timings.get(finding.case)
    return bool(timing and finding.slowdown and is_gone(finding.slowdown, timing, analysis.run.settings.least_change))


def _added_work_is_gone(analysis: Analysis, finding: Finding) -> bool:
    now = analysis.measurements.get(finding.case)
    return bool(now and now.work and finding.baseline and not added_work(now.work, finding.baseline))


def _added_memory_is_gone(analysis: Analysis, finding: Finding) -> bool:
    now = analysis.measurements.get(finding.case)
    peak = now.samples.peak_bytes if now and now.samples else None
    return peak is not None and not has_risen(finding.base_peak_bytes or 0, peak)


def _lines_are_executed(analysis: Analysis, finding: Finding) -> bool:
    if not analysis.has_selected(finding.op) or analysis.comparison.unfinished or analysis.cases.broken_imports:
        return False
    return analysis.missed_statements.get(finding.file or "", set()).isdisjoint(finding.statements)


@dataclass(frozen=True, kw_only=True)
class FindingKind:
    """How one kind of finding is found, judged and shown."""

    title: str  # Its heading in a comment: "Lost test".
    noun: str  # Its name in a count: "2 new lost tests".
    # The kinds of job whose results can show it.
    jobs: tuple[JobKind, ...] = tuple(kind for kind in JobKind if kind.traits.has_outcomes)
    # The rule that finds it. None for the kinds that `verdict.judge` finds itself, because one rule yields several of
    # them or needs the results of all devices.
    find: Callable[[Analysis], Iterable[Finding]] | None = None
    # Whether a later run, which did not find it again, shows that it is fixed.
    is_fixed: Callable[[Analysis, Finding], bool] = _case_passes_or_is_gone
    is_warning: bool = False  # It counts against a commit only if the `fail_on` setting names it.
    can_accept: bool = False  # A maintainer may accept it as the price of the commit.
    can_quarantine: bool = False  # Putting its case in quarantine excuses it.
    can_bisect: bool = True
    accumulates: bool = False  # If a later commit makes the same case worse again, both findings stay open.
    hides_others: bool = True  # While a case has it, bisection cannot tell whether that case has another finding.
    survives_rename: bool = True  # Bisection accepts it on a case with another name but the same op and parameters.
    detail: Detail = Detail.TEXT
    folded_under: str = ""  # While it only warns, a comment puts it in a collapsed section of this title.
    # The title and the caption of the dashboard's table of all open findings of this kind, if it has such a table.
    listing: tuple[str, str] | None = None


_FAILURE = FindingKind(title="Failure", noun="failure", can_quarantine=True)

FINDING_KINDS = {
    Kind.FAILURE: _FAILURE,
    Kind.CRASH: replace(_FAILURE, title="Crash", noun="crash"),
    Kind.TIMEOUT: replace(_FAILURE, title="Timeout", noun="timeout"),
    Kind.MISMATCH: FindingKind(
        title="Mismatch",
        noun="mismatch",
        jobs=(JobKind.ACCURACY,),
        is_fixed=_mismatch_is_fixed,
        can_quarantine=True,
        detail=Detail.SCRIPT,
        listing=("Mismatches", "wrong results that the tests miss; an op's page has a script for each"),
    ),
    Kind.COMPILE_ERROR: FindingKind(
        title="Compile error",
        noun="compile error",
        jobs=(JobKind.COMPILE,),
        find=lambda analysis: analysis.compilations.errors(),
        is_fixed=_compiles_well,
        can_accept=True,
        can_quarantine=True,
        detail=Detail.SCRIPT,
    ),
    Kind.LOST_TEST: FindingKind(
        title="Lost test", noun="lost test", is_fixed=_case_passes, can_accept=True, survives_rename=False
    ),
    Kind.SLOWDOWN: FindingKind(
        title="Slowdown",
        noun="slowdown",
        jobs=(JobKind.PERFORMANCE,),
        find=lambda analysis: slowdowns(analysis.comparison, analysis.timings.values()),
        is_fixed=_slowdown_is_fixed,
        can_accept=True,
        accumulates=True,
        detail=Detail.CAUSES,
    ),
    Kind.MORE_WORK: FindingKind(
        title="More work",
        noun="more-work finding",
        jobs=(JobKind.PERFORMANCE,),
        find=lambda analysis: more_work(analysis.comparison),
        is_fixed=_added_work_is_gone,
        can_accept=True,
        accumulates=True,
    ),
    Kind.MORE_MEMORY: FindingKind(
        title="More memory",
        noun="more-memory finding",
        jobs=(JobKind.PERFORMANCE,),
        find=lambda analysis: more_memory(analysis.comparison),
        is_fixed=_added_memory_is_gone,
        can_accept=True,
        accumulates=True,
    ),
    Kind.DRIFT: FindingKind(
        title="Drift",
        noun="drifting case",
        is_warning=True,
        listing=("Drift", "still passing, with a larger error or a looser tolerance"),
    ),
    Kind.SPILL: FindingKind(
        title="Register spill",
        noun="spilling kernel",
        jobs=(JobKind.COMPILE,),
        find=lambda analysis: analysis.compilations.spills(),
        is_fixed=_compiles_well,
        is_warning=True,
        hides_others=False,
        listing=("Register spills", "kernels that newly spill on a compile-only device, which may slow them down"),
    ),
    Kind.WEAK_TEST: FindingKind(
        title="Weak test",
        noun="weak test",
        jobs=(JobKind.ACCURACY,),
        is_warning=True,
        hides_others=False,
        listing=("Weak tests", "ops whose tests pass although their results are made wrong"),
    ),
    Kind.CHANGED_TEST: FindingKind(
        title="Changed test",
        noun="changed test",
        is_warning=True,
        hides_others=False,
        listing=("Changed tests", "removed or adapted, with no detectable loss of testing"),
    ),
    Kind.COVERAGE_DROP: FindingKind(
        title="Unexecuted lines",
        noun="coverage drop",
        jobs=(JobKind.COVERAGE,),
        is_fixed=_lines_are_executed,
        is_warning=True,
        can_bisect=False,  # Every step would have to run all of the op's tests.
        hides_others=False,
    ),
    Kind.FLAKY: FindingKind(
        title="Flaky",
        noun="flaky case",
        is_warning=True,
        can_quarantine=True,
        can_bisect=False,  # A chance pass would send the search the wrong way.
        folded_under="Flaky cases",
    ),
}

WARNINGS = tuple(kind for kind, entry in FINDING_KINDS.items() if entry.is_warning)
ACCEPTABLE = tuple(kind for kind, entry in FINDING_KINDS.items() if entry.can_accept)
QUARANTINABLE = tuple(kind for kind, entry in FINDING_KINDS.items() if entry.can_quarantine)


def apply_rules(analysis: Analysis) -> Iterator[Finding]:
    """Runs the `find` rule of every kind of finding that this comparison's kind of job can show."""
    for entry in FINDING_KINDS.values():
        if entry.find and analysis.comparison.kind in entry.jobs:
            yield from entry.find(analysis)


def counts_against(finding: Finding, run: Run) -> bool:
    """Whether the finding makes the run's verdict `regressed`."""
    return finding.new and not finding.excuse and (finding.kind not in WARNINGS or finding.kind in run.settings.fail_on)


def is_acceptable(finding: Finding) -> bool:
    """A failure has to be fixed. It can be accepted only once its test is gone, because no run could show the fix."""
    return finding.kind in ACCEPTABLE or finding.is_untested
