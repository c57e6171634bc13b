"""Decides how an op on one device changed between two commits, from its figures and from its open findings."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial

from results.model.changes import Change, ChangeKind
from results.model.grouping import group_values
from results.model.reports import FAILURES, Finding, Kind, OpSummary
from results.model.support import ALL_DTYPES, OTHER_CASES, Support, SupportRow
from results.rules.support import dtype_of_finding, dtype_order, paired_states

# Two single runs of the same code often differ by several percent, so a smaller change of speedup is not listed.
LEAST_RATIO = 1.1
WORKING = (Support.PASSES, Support.FALLS_BACK)
COMPILING = {Support.COMPILES: ChangeKind.NEWLY_COMPILING, Support.DOES_NOT_COMPILE: ChangeKind.NOT_COMPILING}
ABOUT_FAILURES = {ChangeKind.BROKEN, ChangeKind.FOUND_WRONG, ChangeKind.FIXED, ChangeKind.NO_LONGER_TESTED}


@dataclass(frozen=True)
class OpAt:
    """An op on one device at one of the commits."""

    summary: OpSummary | None  # None if it has no results there.
    rows: Sequence[SupportRow]  # Without its mismatches, which are compared as findings.
    findings: Sequence[Finding]  # Those that are open at this commit and not at the other.


def changes_of(op: str | None, a: OpAt, b: OpAt, presence: ChangeKind | None) -> Iterator[Change]:
    """`presence` says what it means if the op has results at only one of the commits."""
    change = partial(Change, op=op, before=a.summary, after=b.summary)
    dtypes: dict[ChangeKind, set[str]] = defaultdict(set, {presence: set()} if presence else {})
    if a.summary and b.summary:
        # Rows without counts come from conformance cases, which few runs have, or from an earlier release, which kept
        # only some dtypes. That such a dtype is missing on one side is no change.
        is_partial = any(row.passed is None for row in (*a.rows, *b.rows))
        one_sided = {row.dtype for row in a.rows} ^ {row.dtype for row in b.rows} if is_partial else ()
        for dtype, (then, now) in paired_states(a.rows, b.rows).items():
            is_unknown = dtype != ALL_DTYPES and dtype in one_sided and Support.WRONG not in (then, now)
            if (kind := _transition(then, now)) and not is_unknown:
                dtypes[kind].add(dtype)
    signed = [(each, True) for each in b.findings] + [(each, False) for each in a.findings if b.summary or not op]
    found = group_values(((kind, each.kind), each) for each, opened in signed if (kind := _meaning(each, opened)))
    for (kind, finding_kind), own in found.items():
        named = _named(dtypes.pop(kind, set()).union(map(dtype_of_finding, own)))
        yield change(kind=kind, dtypes=named, finding=finding_kind, findings=len(own), message=own[0].message)
    if a.summary and b.summary:
        known = {*dtypes, *(kind for kind, _ in found)}
        dtypes |= {kind: set() for kind in _of_figures(a.summary, b.summary, known)}
    for kind, names in dtypes.items():
        yield change(kind=kind, dtypes=_named(names))


def ratio_change(then: float | None, now: float | None) -> float | None:
    """The ratio of two speedups, if the larger is at least `LEAST_RATIO` times the smaller."""
    return now / then if then and now and max(now / then, then / now) >= LEAST_RATIO else None


def covered_share(summary: OpSummary) -> Fraction | None:
    return Fraction(summary.executed or 0, summary.statements) if summary.statements else None


def _named(dtypes: set[str]) -> tuple[str, ...]:
    return tuple(sorted(dtypes - {"", ALL_DTYPES, OTHER_CASES}, key=dtype_order))


def _transition(then: Support, now: Support) -> ChangeKind | None:
    if then is now:
        return None
    if now in COMPILING:
        return COMPILING[now]
    if now is Support.WRONG:
        return ChangeKind.BROKEN if then in WORKING else ChangeKind.FOUND_WRONG
    if now not in WORKING:
        return ChangeKind.NO_LONGER_TESTED if then in (*WORKING, *COMPILING, Support.WRONG) else None
    if then is Support.WRONG:
        return ChangeKind.FIXED
    if now is Support.FALLS_BACK:
        return ChangeKind.FALLS_BACK
    return ChangeKind.USES_KERNEL if then is Support.FALLS_BACK else ChangeKind.NEWLY_PASSING


def _meaning(finding: Finding, opened: bool) -> ChangeKind | None:
    """What it means that a finding was opened or closed. None if the op's counts say it better, or it is chance."""
    if finding.kind is Kind.COMPILE_ERROR:
        return None if finding.op else ChangeKind.NOT_COMPILING if opened else ChangeKind.NEWLY_COMPILING
    if finding.kind is Kind.FLAKY or (not finding.new and finding.kind is not Kind.MISMATCH):
        return None
    if finding.kind in FAILURES:
        return ChangeKind.FIXED if not opened else ChangeKind.BROKEN if finding.new else ChangeKind.FOUND_WRONG
    if finding.fell_back:
        return ChangeKind.FALLS_BACK if opened else ChangeKind.USES_KERNEL
    if finding.kind is Kind.SLOWDOWN:
        return ChangeKind.SLOWER if opened else ChangeKind.FASTER
    return ChangeKind.FINDING_OPENED if opened else ChangeKind.FINDING_CLOSED


def _of_figures(a: OpSummary, b: OpSummary, known: set[ChangeKind]) -> Iterator[ChangeKind]:
    """The changes in counts, speedup and coverage that those already `known` do not explain."""
    if a.failed and b.failed and a.failed != b.failed and not known & ABOUT_FAILURES:
        yield ChangeKind.MORE_FAILURES if b.failed > a.failed else ChangeKind.FEWER_FAILURES
    elif not known and (a.passed, a.skipped, a.status) != (b.passed, b.skipped, b.status):
        yield ChangeKind.OTHER_CASE_COUNTS
    ratio = ratio_change(a.speedup, b.speedup)
    if ratio and (ChangeKind.SLOWER if ratio < 1 else ChangeKind.FASTER) not in known:
        yield ChangeKind.LOWER_SPEEDUP if ratio < 1 else ChangeKind.HIGHER_SPEEDUP
    then, now = covered_share(a), covered_share(b)
    if then is not None and now is not None and then != now:
        yield ChangeKind.LOWER_COVERAGE if now < then else ChangeKind.HIGHER_COVERAGE
