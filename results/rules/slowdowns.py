"""Turns paired timings into findings, problems and notes, and decides when a slowdown is fixed."""

from collections import Counter
from collections.abc import Collection, Iterator

from results import wording
from results.model.problems import Problem, ProblemCode
from results.model.reports import Clock, Finding, Kind, Slowdown, Standing
from results.model.runs import Comparison
from results.rules.performance import benchmark_findings
from results.rules.slowdown_causes import causes, toolchain_causes
from results.rules.timing_comparison import Timing, digest
from results.wording import count, duration

MAX_CAUSES = 12


def slowdowns(comparison: Comparison, timings: Collection[Timing]) -> Iterator[Finding]:
    """Reports each slower case once. If both its device time and its host time rose, the latter goes in the detail."""
    for timing in (each for each in timings if each.slower):
        clock, *others = timing.slower
        judged, (then, now) = timing.clocks[clock], (digest(each, clock) for each in timing.footprints)
        assert judged.change and judged.base_us and judged.head_us
        if comparison.has_one_toolchain:
            cause, (likeliest, *further) = "", causes(*timing.footprints, clock)
        else:
            cause, (likeliest, *further) = toolchain_causes(*timing.footprints, clock)
        slowdown = Slowdown(
            clock=clock,
            base_us=judged.base_us,
            head_us=judged.head_us,
            interval=judged.change.interval,
            base_code=then if then != now else None,
        )
        message = f"{_times(timing, clock)}; {likeliest}"
        detail = "\n".join([*further[:MAX_CAUSES], *(_times(timing, other) for other in others)])
        yield from benchmark_findings(
            comparison,
            timing.head,
            timing.base,
            Kind.SLOWDOWN,
            message=message,
            detail=detail,
            slowdown=slowdown,
            cause=cause,
        )


def _times(timing: Timing, clock: Clock) -> str:
    judged = timing.clocks[clock]
    assert judged.change
    change = wording.change(judged.change.fraction, judged.change.interval)
    return f"{clock} time {duration(judged.base_us)} → {duration(judged.head_us)}, {change}"


def unmeasured(device: str, timings: Collection[Timing]) -> Iterator[Problem]:
    """A case that could not be timed in pairs makes the run incomplete. One that is merely undecided does not."""
    reasons = Counter(each.voids[-1] if each.voids else "no pair was timed" for each in timings if each.is_unmeasured)
    for reason, cases in reasons.most_common(3):
        yield Problem(ProblemCode.TIMES_NOT_COMPARED, device, message=reason, count=cases)


def void_notes(device: str, timings: Collection[Timing]) -> Iterator[str]:
    reasons = Counter(reason for each in timings if not each.is_unmeasured for reason in each.voids)
    for reason, number in reasons.most_common(3):
        yield f"{device}: left out {count(number, 'paired timing')}, because {reason}."


def is_gone(slowdown: Slowdown, timing: Timing, least: float) -> bool:
    """Whether the old code is back, or the case is proven faster and is as fast as before. One lucky time is no fix."""
    if slowdown.base_code and digest(timing.footprints[1], slowdown.clock) == slowdown.base_code:
        return True
    judged = timing.clocks.get(slowdown.clock)
    if not (judged and judged.standing is Standing.FASTER and judged.head_us):
        return False
    doubt = ((1 + slowdown.interval[1]) / (1 + slowdown.interval[0])) ** 0.5
    halfway = (slowdown.base_us + slowdown.head_us) / 2
    return judged.head_us <= min(slowdown.base_us * (1 + least) * doubt, halfway)
