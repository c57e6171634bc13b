"""How often a failing case is tried on each side, and what those tries then mean."""

from collections import Counter, defaultdict
from dataclasses import replace
from enum import Enum, auto
from math import comb

from results.records import JobKind, Outcome, Try
from results.rules.history import Histories, History, ancestors, histories
from results.rules.timing import paired_jobs
from results.runs import Comparison, Job, Side, Suite

KNOWN_TRIES = 2  # It failed on both sides.
STEADY_TRIES = 4  # It always failed on the head, and never on the base.
UNSTEADY_TRIES = 8  # It both failed and passed.
BASE_FACTOR = 2  # A rare failure may be the base's too, so the base gets more tries to show it.
COLD_TRIES = 2  # Of an unsteady case's retries: compiling or tuning may be what made it fail.
SIGNIFICANCE = 0.01


class Standing(Enum):
    NEW = auto()
    KNOWN = auto()
    FLAKY = auto()


def standing(head: History, base: History | None) -> Standing:
    """For a case that failed at least once on the head."""
    if base is None or not base.bad:
        return Standing.FLAKY if head.ever_passed and len(head.bad) == 1 else Standing.NEW
    if head.ever_passed:
        return Standing.FLAKY
    if head.case.is_conformance and all(map(_is_crash, base.bad)) and not any(map(_is_crash, head.bad)):
        return Standing.NEW  # The base only crashes on some sample, and the head is silently wrong.
    return Standing.NEW if _chance_of_so_many_failures(head, base) < SIGNIFICANCE else Standing.KNOWN


def _is_crash(result: Try) -> bool:
    return result.message.startswith("crash")


def _chance_of_so_many_failures(head: History, base: History) -> float:
    """Fisher's exact test, one-sided, for a head that never passed."""
    tries, failures = len(head.tries) + len(base.tries), len(head.bad) + len(base.bad)
    return comb(failures, len(head.bad)) / comb(tries, len(head.bad))


def tries_wanted(head: History, base: History | None) -> tuple[int, int]:
    """On the head and on the base, given the tries so far."""
    if not head.bad and head.falls_back(base):  # A helper that remembers results may have spared it the launch.
        return 2, 1
    if not head.bad or (head.ever_passed and base and base.bad):
        return 1, 1
    if head.ever_passed:
        wanted = UNSTEADY_TRIES, BASE_FACTOR * UNSTEADY_TRIES if len(head.bad) > 1 else 1
    elif base and base.bad:
        wanted = (UNSTEADY_TRIES,) * 2 if base.ever_passed else (KNOWN_TRIES,) * 2
    else:
        wanted = (STEADY_TRIES,) * 2
    is_slow = any(result.outcome is Outcome.TIMED_OUT for result in head.bad)
    return (max(1, wanted[0] // 2), max(1, wanted[1] // 2)) if is_slow else wanted


def retries(comparison: Comparison) -> list[Job]:
    """The jobs to add once all of a comparison's jobs have ended."""
    if comparison.kind is JobKind.COVERAGE or not comparison.is_usable:
        return []
    head = histories(comparison.head.results.tries)
    base_histories = histories(comparison.base.results.tries)
    bases = ancestors(head, base_histories)
    known = {Side.HEAD: head, Side.BASE: base_histories}
    asked = {side: _retries_asked(getattr(comparison, side), known[side]) for side in Side}
    groups: dict[tuple[Side, int, bool, bool], set[str]] = defaultdict(set)
    for case, history in head.items():
        if history.case.is_import:  # Its job has tried it again already.
            continue
        base = bases.get(case)
        is_known = bool(base and base.bad and not base.ever_passed)
        for side, tried, wanted in zip(Side, (history, base), tries_wanted(history, base), strict=True):
            # Counting what was asked, not what came, ends the retries even for a case that is not found again.
            if tried and not tried.never_ran and (rounds := wanted - 1 - asked[side][tried.case.id]) > 0:
                # A case that passed alone may fail only after its neighbours, as it does under plain pytest.
                in_context = history.ever_passed and bool(history.bad)
                groups[side, rounds, in_context, is_known and side is Side.BASE].add(tried.case.id)
    if not groups:  # Paired timing comes last: a retry may yet bring a case's first times.
        return paired_jobs(comparison)
    first = comparison.head.jobs[0]
    return [
        Job(
            run=first.run,
            device=first.device,
            side=side,
            task=replace(
                first.task,
                ops=_ops_of(cases, known[side], in_context=in_context),
                conformance=False,  # Its cases say.
                without=(),  # The first job may have had only a share of the ops.
                cases=tuple(sorted(cases)),
                rounds=rounds,
                in_context=in_context,
                cold_rounds=max(first.task.cold_rounds * rounds, COLD_TRIES * in_context),
            ),
            is_retry=True,
            reusable=reusable,
        )
        for (side, rounds, in_context, reusable), cases in groups.items()
    ]


def _ops_of(cases: set[str], side: Histories, *, in_context: bool) -> tuple[str, ...]:
    """A case's context includes the other ops' cases in its file."""
    files = {side[case].case.file for case in cases} if in_context else ()
    needed = (history.case for case, history in side.items() if case in cases or history.case.file in files)
    return tuple(sorted({op for case in needed for op in case.ops}))


def _retries_asked(suite: Suite, side: Histories) -> Counter[str]:
    asked: Counter[str] = Counter()
    for task in (job.task for job in suite.jobs if job.is_retry and not job.task.paired):
        # A job that was split by op may name cases that are another part's.
        asked.update(
            {case: task.rounds for case in side.keys() & (task.cases or ()) if task.covers(side[case].case.ops)}
        )
    return asked
