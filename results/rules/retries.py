"""Decides how often a failing case is retried on each side, and whether its failure is new, known or flaky."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from enum import Enum, auto
from functools import cached_property
from math import comb
from typing import NamedTuple

from results.model.cases import Case, Cause, Outcome, Try
from results.model.grouping import group_values
from results.model.runs import Comparison, Job, Suite
from results.model.tasks import Task
from results.rules.case_history import History, ancestors, broken_imports, histories, with_same_inputs
from results.rules.timing_comparison import paired_jobs

KNOWN_TRIES = 2  # For a case that failed on both sides.
STEADY_TRIES = 4  # For a case that always failed on the head, and never on the base.
UNSTEADY_TRIES = 8  # For a case that both failed and passed.
BASE_FACTOR = 2  # A rare failure may be the base's too, so the base gets more tries to show it.
COLD_TRIES = 2  # So many retries of an unsteady case use empty caches, as compiling or tuning may make it fail.
SIGNIFICANCE = 0.01
MANY_ALIKE = 10  # If at least this many cases of an op fail alike, only a sample of them is retried.


class CaseStatus(Enum):
    NEW = auto()
    KNOWN = auto()
    FLAKY = auto()


def case_status(head: History, base: History | None, *, base_crashes: bool = False) -> CaseStatus:
    """Classifies a case that failed at least once on the head. More failures there never give a milder answer.

    `base_crashes` says that some case of the base crashes now and then. Damaged memory ends a process wherever it is
    noticed, so on the head that crash may fall on any other case.
    """
    if base is None or not base.bad:
        failures = [each for each in head.bad if not (base_crashes and _is_death(each))]
        is_proven = not head.ever_passed or len(failures) > 1 or any(map(_is_death, failures))
        return CaseStatus.NEW if is_proven else CaseStatus.FLAKY
    if head.case.is_conformance and all(map(_is_crash, base.bad)) and not any(map(_is_crash, head.bad)):
        return CaseStatus.NEW  # The base only crashes on some sample, and the head is silently wrong.
    if _is_significant(len(head.bad), len(head.tries), len(base.bad), len(base.tries)):
        return CaseStatus.NEW
    return CaseStatus.FLAKY if head.ever_passed else CaseStatus.KNOWN


def _is_crash(result: Try) -> bool:
    """Whether a conformance case raised an error or died, as opposed to returning a wrong result."""
    if result.cause:
        return result.cause is Cause.ERROR
    return result.message.startswith("crash")  # Workers of earlier releases send no cause for these cases.


def _is_death(result: Try) -> bool:
    """Whether the process crashed by itself. Unlike a failure, one such crash is proof of a bug."""
    return result.outcome is Outcome.CRASHED and result.cause is not Cause.KILLED


def _is_significant(head_failures: int, head_tries: int, base_failures: int, base_tries: int) -> bool:
    """Fisher's exact test, one-sided."""
    failures = head_failures + base_failures
    as_many = range(head_failures, min(failures, head_tries) + 1)
    ways = sum(comb(head_tries, on_head) * comb(base_tries, failures - on_head) for on_head in as_many)
    return ways / comb(head_tries + base_tries, failures) < SIGNIFICANCE


def tries_wanted(head: History, base: History | None) -> tuple[int, int]:
    """How many tries the case should have in all on the head and on the base, given its tries so far."""
    if not head.bad:  # A case that launched no kernel is rerun, since a helper may have cached its result.
        return (2, 1) if head.falls_back(base) else (1, 1)
    share = 2 if any(result.outcome is Outcome.TIMED_OUT for result in head.bad) else 1
    few, most = UNSTEADY_TRIES // share, BASE_FACTOR * UNSTEADY_TRIES // share
    if base and base.always_failed:
        return KNOWN_TRIES // share, KNOWN_TRIES // share
    if base and base.bad:  # The base is tried further only if that can still show the head to be worse.
        return few, most if _is_significant(len(head.bad), len(head.tries), len(base.bad), most) else 1
    if head.ever_passed:
        return few, most if case_status(head, base) is CaseStatus.NEW else 1
    return STEADY_TRIES // share, STEADY_TRIES // share


def retries(comparison: Comparison, cases: "SuiteComparison | None" = None, failing: Collection[str] = ()) -> list[Job]:
    """The further tries and timings that head and base need. Pass `cases` if you have it, as it is slow to make."""
    # Paired timing comes last, because a retry may still produce a case's first times.
    tries = (cases or SuiteComparison(comparison, comparison.head, comparison.base)).retries()
    return tries or paired_jobs(comparison, failing)


class _Retry(NamedTuple):
    """What the cases of one retry job have in common."""

    on_base: bool
    rounds: int
    context: Task | None  # The first job, whose cases are replayed before them.
    is_known: bool
    turn: int  # A job can run a case with only one seed, so each further seed needs another job.


class SuiteComparison:
    """Pairs each case of one suite, the `head`, with the same case in another suite, the `base`.

    `ancestors` has the base's tries of each of the head's cases. `baselines` is the same, except that for a renamed
    case it prefers the tries that ran with the head's seed.
    """

    def __init__(self, comparison: Comparison, head: Suite, base: Suite) -> None:
        self.head = histories(head.results.tries)
        self.base = histories(base.results.tries)
        self.ancestors = ancestors(self.head, self.base)
        self.baselines = with_same_inputs(self.ancestors, base.results.tries)
        self._comparison = comparison
        self._suites = head, base
        self._base_crashes = any(own.ever_passed and any(map(_is_death, own.bad)) for own in self.base.values())

    @cached_property
    def successors(self) -> dict[str, list[History]]:
        """The reverse of `ancestors`: for the id of each case of the base, the head's cases that continue it."""
        return dict(group_values((base.case.id, self.head[case]) for case, base in self.ancestors.items()))

    @cached_property
    def broken_imports(self) -> list[str]:
        """The head's files that could not be imported."""
        return broken_imports(self.head)

    def standing(self, case: str) -> CaseStatus:
        return case_status(self.head[case], self.baselines.get(case), base_crashes=self._base_crashes)

    def context(self, case: Case) -> Task | None:
        """The task that first ran a case, if the case both failed and passed. Its other cases may cause the failure."""
        history = self.head[case.id]
        if not (history.ever_passed and history.bad) or case.is_conformance:
            return None
        return next((job.task for job in self._suites[0].first_jobs if job.task.includes(case)), None)

    @cached_property
    def represented(self) -> dict[str, list[str]]:
        """The failing cases that need no retries, each with the sample of cases that are retried in its place.

        Groups and samples depend on first tries alone, so they stay the same as retries come in. If a sampled case
        passes, fails on the base or loses a retry to a fault, its group is no longer represented.
        """
        groups = defaultdict(list)
        for case, history in self.head.items():
            first, base = history.tries[0], self.ancestors.get(case)
            before = base.tries[0].outcome if base else None
            # A renamed case has not yet run on the base with the same random numbers.
            is_new = not base or (base.case.id == case and not base.tries[0].outcome.is_bad)
            if first.outcome.is_bad and is_new and not first.case.is_import:
                groups[first.case.ops, first.case.is_conformance, first.outcome, first.cause, before].append(case)
        found: dict[str, list[str]] = {}
        for cases in (sorted(cases) for cases in groups.values() if len(cases) >= MANY_ALIKE):
            one_of_each_test = {self.head[case].case.test: case for case in reversed(cases)}
            sample = sorted({*one_of_each_test.values(), cases[len(cases) // 2], cases[-1]})
            if all(map(self._is_steady, sample)):
                found |= {case: sample for case in set(cases).difference(sample) if self._is_steady(case)}
        return found

    def _is_steady(self, case: str) -> bool:
        head, base = self.head[case], self.baselines.get(case)
        return head.always_failed and not (base and base.bad) and self._comparison.has_judged(head.case)

    def retries(self, only: Collection[str] | None = None) -> list[Job]:
        groups: dict[_Retry, list[tuple[Case, Case]]] = defaultdict(list)
        turns: Counter[str] = Counter()
        asked = [_retries_asked(suite) for suite in self._suites]
        for case, history in self.head.items():
            # An import was tried again by its own job.
            if history.case.is_import or (case in self.represented if only is None else case not in only):
                continue
            base = self.baselines.get(case)
            is_known = bool(base and base.always_failed)
            for on_base, tried, wanted in zip((False, True), (history, base), tries_wanted(history, base), strict=True):
                if wanted <= 1 or not tried or tried.never_ran or not self._comparison.has_judged(history.case):
                    continue
                # Requested tries are counted, not finished ones, so that retries end even if a case is not found again.
                rounds = wanted - sum(task.rounds for task in asked[on_base][case] if task.covers(tried.case.ops))
                if tried.case.id == case:  # Its first try had the right seed, and counts.
                    rounds -= 1
                if rounds > 0:
                    turns[tried.case.id] += tried.case.id != case
                    turn = max(0, turns[tried.case.id] - 1)
                    retry = _Retry(on_base, rounds, self.context(history.case), is_known and on_base, turn)
                    groups[retry].append((tried.case, history.case))
        return [self._job(retry, cases) for retry, cases in groups.items()]

    def _job(self, retry: _Retry, cases: list[tuple[Case, Case]]) -> Job:
        """`cases` has each case to run, with the case of the head that it is run for."""
        first, context = self._suites[retry.on_base].jobs[0], retry.context
        is_whole = bool(context and not context.cases)
        own_ops = tuple(sorted({op for case, _ in cases for op in case.ops}))
        task = replace(
            first.task,
            ops=context.ops if context and is_whole else own_ops,
            without=context.without if context and is_whole else (),
            shard=0,
            shards=1,
            conformance=False,  # Conformance cases are listed explicitly, so no more are generated.
            cases=tuple(sorted(case.id for case, _ in cases)),
            seeds=tuple(sorted({pair for old, new in cases for pair in _seeds(old, new)})),
            rounds=retry.rounds,
            in_context=bool(context),
            omitted=self._always_dying(retry.on_base, {case.id for case, _ in cases}) if context else (),
            cold_rounds=max(first.task.cold_rounds * retry.rounds, COLD_TRIES * bool(context)),
        )
        return first.follow_up(task, is_retry=True, reusable=retry.is_known)

    def _always_dying(self, on_base: bool, spared: set[str]) -> tuple[str, ...]:
        side = self.base if on_base else self.head
        dying = (case for case, own in side.items() if all(each.outcome.ends_process for each in own.tries))
        return tuple(sorted(set(dying) - spared))


def _seeds(old: Case, new: Case) -> Iterator[tuple[str, str]]:
    if old.id != new.id:
        yield old.id, new.id
        if old.parent:  # A subtest draws from the numbers of the test that runs it.
            yield old.parent, new.parent or new.id


def _retries_asked(suite: Suite) -> dict[str, list[Task]]:
    """The retry tasks so far, by the id of the head's case that they were for.

    If a job was split by op, each part also lists the other parts' cases.
    """
    tasks = [job.task for job in suite.jobs if job.is_retry and not (job.task.paired or job.task.for_accuracy)]
    seeds = [(task, dict(task.seeds)) for task in tasks]
    return group_values((own.get(case, case), task) for task, own in seeds for case in task.cases or ())
