"""Tracks the ops that a run of a branch could not judge, until a later run makes up for it.

If the unjudged commit broke such an op, the next commit's base is already broken. So the op must be compared with the
older base.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from results.model.runs import Comparison, JobState, Run, Unjudged
from results.rules.case_history import broken_imports, histories, is_hidden
from results.rules.timing_comparison import timings

# The limit for one op on one device, which may be offline for months. The oldest base also covers later commits.
MAX_BASES = 4
MAX_TRIES = 5  # The limit for a base whose own jobs end in faults, since it may never run again.


def unjudged_changes(
    run: Run,
    comparisons: Sequence[Comparison],
    waiting: Sequence[Unjudged],
    all_ops: Callable[[], Sequence[str]],
    is_ancestor: Callable[[str, str], bool],
) -> tuple[list[Unjudged], list[Unjudged]]:
    """Returns the entries to add or to count one more try for, and the entries of `waiting` to close."""
    if not run.base:
        return [], []
    bases = [each.since or run.base.sha for each in comparisons]
    hidden = [_ops_without_answer(each) for each in comparisons]
    failing = [_ops_failing_on_both_sides(each) for each in comparisons]

    def is_answered(entry: Unjudged) -> bool:
        # An even earlier base will do, unless a case fails there too: it may have been fixed and broken again since.
        return any(
            _is_about(each, entry)
            and each.has_judged_op(entry.op)
            and entry.op not in without_answer
            and (base == entry.base or (entry.op not in known_to_fail and is_ancestor(base, entry.base)))
            for each, base, without_answer, known_to_fail in zip(comparisons, bases, hidden, failing, strict=True)
        )

    closed = list(filter(is_answered, waiting))
    missed = [
        Unjudged(device=device, kind=kind, op=op, base=run.base.sha, is_due=False)
        for device, plan in run.plans.items()
        for kind in run.kinds_on(device)
        if kind.traits.judges_cases
        for op in plan.without_untimed(plan.left, kind)
    ]
    for each, base, ops in zip(comparisons, bases, hidden, strict=True):
        if each.kind.traits.judges_cases and not each.since:
            planned = run.plans[each.device].ops_for(each.kind)
            faulted = [] if each.is_usable and not each.unfinished else all_ops() if planned is None else planned
            due = dict.fromkeys(ops, False) | {op: True for op in faulted if not each.has_judged_op(op)}
            missed += [Unjudged(device=each.device, kind=each.kind, op=op, base=base, is_due=due[op]) for op in due]
    missed = [replace(entry, head=run.head.sha) for entry in missed]
    known = {_key(entry) for entry in waiting}
    places = Counter((entry.device, entry.kind, entry.op) for entry in waiting)
    added = [
        entry
        for entry in missed
        if _key(entry) not in known
        and places[entry.device, entry.kind, entry.op] < MAX_BASES
        and not is_answered(entry)
    ]
    # A case that fails on both sides may have been fixed by the unjudged commit, and broken again since.
    added += [
        replace(entry, base=entry.head, head=None)
        for entry in closed
        for each, ops in zip(comparisons, failing, strict=True)
        if entry.head and entry.head not in (run.head.sha, *bases) and entry.op in ops and _is_about(each, entry)
    ]
    for entry in set(waiting) - set(closed):
        tried = (each for each, base in zip(comparisons, bases, strict=True) if base == entry.base)
        if any(_is_about(each, entry) and _only_base_faulted(each, entry.op) for each in tried):
            (closed if entry.tries + 1 >= MAX_TRIES else added).append(entry)
    return list(dict.fromkeys(added)), closed


def _key(entry: Unjudged) -> Unjudged:
    return replace(entry, is_due=False, head=None, run=0, tries=1)


def _is_about(comparison: Comparison, entry: Unjudged) -> bool:
    is_there = (comparison.device, comparison.kind) == (entry.device, entry.kind)
    return is_there and any(job.task.covers([entry.op]) for job in comparison.head.first_jobs)


def _only_base_faulted(comparison: Comparison, op: str) -> bool:
    head, base = (
        any(job.state is not JobState.DONE and job.task.covers([op]) for job in suite.jobs)
        for suite in (comparison.head, comparison.base)
    )
    return base and not head


def _ops_failing_on_both_sides(comparison: Comparison) -> set[str]:
    head, base = (
        {op for each in suite.results.tries if each.outcome.is_bad for op in each.case.ops}
        for suite in (comparison.head, comparison.base)
    )
    return head & base


def _ops_without_answer(comparison: Comparison) -> set[str]:
    """The ops whose cases the base ran but the head could not import, and those whose times could not be compared."""
    if not (comparison.kind.traits.judges_cases and comparison.is_usable):
        return set()
    broken = broken_imports(histories(each for each in comparison.head.results.tries if each.case.is_import))
    before = (each.case for each in comparison.base.results.tries if broken and not each.case.is_import)
    cases = [case for case in before if is_hidden(case, broken)]
    cases += [each.head.case for each in timings(comparison) if each.is_unmeasured]
    return {op for case in cases for op in case.ops}
