"""Compares each benchmark case's times with the base's, and decides which cases need more paired timing."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from heapq import nlargest
from itertools import compress, groupby
from statistics import geometric_mean

from results.model.grouping import group_values
from results.model.measurements import Footprint, Measurement, Pair, Samples, TimingRule
from results.model.reports import Clock, Standing
from results.model.runs import Comparison, Job
from results.model.tasks import PairedTest, Task
from results.rules.case_history import counterparts
from results.rules.time_change import FEW_PAIRS, LOOKS, MIN_PAIRS, TimeChange, are_small, compare, process_time

# A footprint leaves out the tensors' contents. Equal code whose first times are this far apart is timed after all.
SUSPICIOUS_RATIO = 1.5
CASES_PER_JOB = 200
# Host time is so noisy that nearly every case would take all looks to rule out `least_change`. Ruling out this will do.
SMALL_HOST_CHANGE = 0.10
# An op whose tests newly fail is about to change again. A branch's trend finds a smaller slowdown that stays.
LEAST_WHILE_FAILING = 0.05
# Of the cases that differ only in the same Python, or whose op newly fails its tests, this many are timed in pairs.
SAMPLE = 3


@dataclass(frozen=True, kw_only=True)
class ClockResult:
    """How one case's device time or host time compares with the base's."""

    standing: Standing
    change: TimeChange | None = None  # None for same code, and with too few pairs.
    base_us: float | None = None
    head_us: float | None = None
    is_open: bool = False  # More pairs could decide it.


@dataclass(frozen=True, kw_only=True)
class Timing:
    """One case that both sides timed."""

    head: Measurement
    base: Measurement
    footprints: tuple[Footprint, Footprint]  # The base's and the head's.
    clocks: dict[Clock, ClockResult]
    pairs: int  # The number of valid pairs.
    voids: tuple[str, ...]  # The reason for each discarded pair.
    seconds: float
    is_represented: bool = False  # Other cases of its op are timed in pairs in its place.

    @property
    def slower(self) -> list[Clock]:
        return [clock for clock, judged in self.clocks.items() if judged.standing is Standing.SLOWER]

    @property
    def is_unmeasured(self) -> bool:
        """Whether the case needed paired timing, but got too few valid pairs."""
        is_untimed = any(each.standing is Standing.UNDECIDED and not each.change for each in self.clocks.values())
        return is_untimed and not self.is_represented


def digest(footprint: Footprint, clock: Clock) -> str | None:
    return footprint.device if clock is Clock.DEVICE else footprint.python


def timings(comparison: Comparison) -> list[Timing]:
    rule = comparison.head.results.timing_rule or TimingRule()
    if not comparison.has_one_toolchain:  # A footprint covers neither the assembler's work nor torch's own code.
        rule = replace(rule, same_code=False)
    by_case = group_values((pair.benchmark, pair) for pair in comparison.head.results.pairs)
    cases = [(head, base) for head, base in counterparts(comparison) if head.samples and base.samples]
    doubts = [_doubted(head, base, rule) for head, base in cases]
    among = sum(map(len, doubts))
    found = [
        _timing(head, base, by_case[head.id], doubted, rule, among)
        for (head, base), doubted in zip(cases, doubts, strict=True)
    ]
    host_only = compress(found, (doubted == [Clock.HOST] for doubted in doubts))
    represented = {each.head.id: each for each in _represented(host_only)}
    # An op's cases get their pairs in one job. So a case that has none, while others do, was left out of a sample.
    sampled = {each.head.case.ops for each in found if each.pairs}
    for each in found:
        if each.head.case.ops in sampled and each.is_unmeasured and not (each.pairs or each.voids):
            represented.setdefault(each.head.id, replace(each, is_represented=True))
    return [represented.get(each.head.id, each) for each in found]


def _represented(host_only: Iterable[Timing]) -> Iterator[Timing]:
    """Yields the cases that wait for pairs of their own until a sample of cases like them shows a change.

    Cases are alike if on each side they run equally many lines and calls of the same op's Python. The sample prefers
    small inputs, whose host time is what a caller waits for.
    """

    def python(case: Timing) -> object:
        sides = _footprints(case.head, case.base)
        counts = [(each.python_lines, each.python_calls) if each.python else case.head.id for each in sides]
        return case.head.case.ops, *counts

    def is_device_bound(case: Timing) -> bool:
        device, host = (process_time(_rounds(case.head.samples, clock)) for clock in (Clock.DEVICE, Clock.HOST))
        return device > 2 * host

    def has_changed(host: ClockResult) -> bool:
        is_large = host.change and abs(host.change.fraction) >= SMALL_HOST_CHANGE
        return bool(is_large) or host.standing in (Standing.SLOWER, Standing.FASTER)

    for alike in group_values((python(case), case) for case in host_only).values():
        alike.sort(key=is_device_bound)
        sample, others = alike[:SAMPLE], alike[SAMPLE:]
        is_open = any(has_changed(case.clocks[Clock.HOST]) for case in sample)
        for case in (each for each in others if not (each.pairs or each.voids)):
            clocks = case.clocks | {Clock.HOST: replace(case.clocks[Clock.HOST], is_open=is_open)}
            yield replace(case, clocks=clocks, is_represented=True)


def _rounds(samples: Samples | None, clock: Clock) -> tuple[float, ...]:
    return () if not samples else samples.device_us if clock is Clock.DEVICE else samples.host_us


def _clocks(head: Measurement, base: Measurement) -> list[Clock]:
    return [clock for clock in Clock if _rounds(head.samples, clock) and _rounds(base.samples, clock)]


def _footprints(head: Measurement, base: Measurement) -> tuple[Footprint, Footprint]:
    return base.footprint or Footprint(), head.footprint or Footprint()


def _is_same_code(footprints: tuple[Footprint, Footprint], clock: Clock, rule: TimingRule) -> bool:
    then, now = (digest(footprint, clock) for footprint in footprints)
    return rule.same_code and then is not None and then == now


def _is_suspicious(head: Measurement, base: Measurement, clock: Clock) -> bool:
    now, then = (process_time(_rounds(each.samples, clock)) for each in (head, base))
    return clock is Clock.DEVICE and max(now, then) > SUSPICIOUS_RATIO * min(now, then)


def _doubted(head: Measurement, base: Measurement, rule: TimingRule) -> list[Clock]:
    """The clocks that need paired timing, because the code differs or the first times are far apart."""
    return [
        clock
        for clock in _clocks(head, base)
        if not _is_same_code(_footprints(head, base), clock, rule) or _is_suspicious(head, base, clock)
    ]


def _timing(
    head: Measurement, base: Measurement, pairs: list[Pair], doubted: list[Clock], rule: TimingRule, among: int
) -> Timing:
    valid = [pair for pair in pairs if not pair.void]
    # The first jobs may have tuned on different workers. A pair shares its tuning, so its footprints say more.
    footprints = next((pair.footprints for pair in valid if pair.footprints), _footprints(head, base))
    clocks = dict.fromkeys(_clocks(head, base), ClockResult(standing=Standing.SAME_CODE))
    for clock in doubted:
        judged = _judge(valid, clock, rule, among)
        if not _is_same_code(footprints, clock, rule):
            clocks[clock] = judged
        elif _is_suspicious(head, base, clock):
            is_far = not judged.change or abs(judged.change.fraction) > (SUSPICIOUS_RATIO - 1) / 2
            is_proven = judged.standing in (Standing.SLOWER, Standing.FASTER)
            clocks[clock] = judged if is_proven else replace(clocks[clock], is_open=judged.is_open and is_far)
    return Timing(
        head=head,
        base=base,
        footprints=footprints,
        clocks=clocks,
        pairs=len(valid),
        voids=tuple(pair.void for pair in pairs if pair.void),
        seconds=sum(pair.seconds for pair in pairs),
    )


def _judge(pairs: list[Pair], clock: Clock, rule: TimingRule, among: int) -> ClockResult:
    times = [(process_time(_rounds(pair.base, clock)), process_time(_rounds(pair.head, clock))) for pair in pairs]
    times = [both for both in times if min(both) > 0]
    if not (change := compare(times, least=rule.least_change, among=among)):
        return ClockResult(standing=Standing.UNDECIDED, is_open=True)
    base_us, head_us = map(geometric_mean, zip(*times, strict=True))
    return ClockResult(
        standing=change.standing, change=change, base_us=base_us, head_us=head_us, is_open=change.can_be_decided
    )


def paired_jobs(comparison: Comparison, failing: Collection[str] = ()) -> list[Job]:
    """The jobs for the next round of paired timing, for the cases that are still undecided.

    `failing` has the ops that are already known to regress on this device, because their tests newly fail.
    """
    look = 1 + max((job.task.look for job in comparison.head.jobs if job.task.paired), default=-1)
    if not comparison.kind.traits.is_timed or look >= len(LOOKS):
        return []
    first = comparison.head.jobs[0]
    judged = [each for each in timings(comparison) if comparison.has_judged(each.head.case)]
    rule = comparison.head.results.timing_rule or TimingRule()
    if look:
        wanted = _worth_more(judged, rule, look, failing)
    else:
        wanted = _sampled_if_failing(_worth_more(judged, rule, look, failing=()), failing)
    rounds = LOOKS[look] - (LOOKS[look - 1] if look else 0)
    common = Task(
        kind=comparison.kind, rounds=rounds, paired=True, look=look, variant=first.task.variant, since=first.task.since
    )
    jobs = []
    for tests in _in_jobs(paired_tests((each.head, each.base) for each in wanted)):
        ops = tuple(sorted({op for test in tests for op in test.ops}))
        task = replace(common, ops=ops, cases=tuple(test.head for test in tests), timed=tuple(tests))
        jobs.append(first.follow_up(task, is_retry=True))
    return jobs


def _worth_more(cases: Sequence[Timing], rule: TimingRule, look: int, failing: Collection[str]) -> Iterator[Timing]:
    spent: dict[str, float] = defaultdict(float)
    for case in cases:
        for op in case.head.case.ops:
            spent[op] += case.seconds
    regressed = {op for case in cases if case.slower for op in case.head.case.ops}.union(failing)
    small = set(_with_small_host_change(cases))
    for case in cases:
        ops, still_open = (
            case.head.case.ops,
            {clock: each.change for clock, each in case.clocks.items() if each.is_open},
        )
        if regressed.issuperset(ops):  # The op has already regressed, so only likely further slowdowns are timed.
            least = LEAST_WHILE_FAILING if all(op in failing for op in ops) else 0
            large = (change for change in still_open.values() if change and change.fraction >= least)
            is_wanted = any(_leans_slower(change, case.pairs, rule) for change in large)
        else:
            is_wanted = any(clock is Clock.DEVICE or case.head.id not in small for clock in still_open)
        is_hopeless = look > 1 and case.pairs < MIN_PAIRS and not case.is_represented
        if is_wanted and not is_hopeless and any(spent[op] < rule.budget for op in ops):
            yield case


def _sampled_if_failing(cases: Iterable[Timing], failing: Collection[str]) -> Iterator[Timing]:
    """An op whose tests newly fail has its verdict, so only the cases whose time or memory rose most are paired."""

    def rise(case: Timing) -> float:
        def figures(side: Measurement) -> list[float]:
            times = [process_time(_rounds(side.samples, clock)) for clock, each in case.clocks.items() if each.is_open]
            return [*times, (side.samples and side.samples.peak_bytes) or 0]

        both = zip(figures(case.head), figures(case.base), strict=True)
        return max((now / then for now, then in both if then and now != then), default=1)

    for ops, own in group_values((case.head.case.ops, case) for case in cases).items():
        yield from nlargest(SAMPLE, own, rise) if all(op in failing for op in ops) else own


def _with_small_host_change(cases: Sequence[Timing]) -> Iterator[str]:
    """The cases of an op run the same Python wrapper, so their host times are about equally noisy."""
    hosts = ((case.head, case.clocks.get(Clock.HOST)) for case in cases)
    by_op = group_values((head.case.ops, (head.id, host.change)) for head, host in hosts if host and host.change)
    for own in by_op.values():
        yield from compress((case for case, _ in own), are_small([change for _, change in own], SMALL_HOST_CHANGE))


def _leans_slower(change: TimeChange, pairs: int, rule: TimingRule) -> bool:
    """With only a few pairs, the spread is too uncertain to predict the last look, so only the mean is used."""
    return change.is_likely_slower if pairs > FEW_PAIRS else change.fraction >= rule.least_change


def paired_tests(cases: Iterable[tuple[Measurement, Measurement]]) -> list[PairedTest]:
    """Groups pairs of head and base measurements by the test that made them."""
    by_test = group_values(((head.case, base.case.id), (head, base)) for head, base in cases)
    return [
        PairedTest(
            head=case.id,
            base=base_id,
            ops=case.ops,
            names=tuple((head.name, base.name) for head, base in own),
            has_reference=all(each.samples and each.samples.reference_us for both in own for each in both),
        )
        for (case, base_id), own in by_test.items()
    ]


def _in_jobs(tests: list[PairedTest]) -> list[list[PairedTest]]:
    """Splits the tests into jobs that are short enough to spread over several cards. An op is never split."""
    jobs: list[list[PairedTest]] = []
    for _, of_op in groupby(sorted(tests, key=lambda test: test.ops), lambda test: test.ops):
        if not jobs or sum(len(test.names) for test in jobs[-1]) >= CASES_PER_JOB:
            jobs.append([])
        jobs[-1] += of_op
    return jobs
