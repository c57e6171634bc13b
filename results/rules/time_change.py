"""Decides from paired timings whether a case is slower, faster, the same or undecided.

Each process has a bias of its own, so one pair of processes is one sample. The test is Student's t on the logarithms of
the pairs' time ratios.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from math import expm1, fsum, log, log1p, sqrt
from statistics import fmean, quantiles

from results.model.reports import Standing

LOOKS = (4, 8, 12, 20, 28, 40)  # The numbers of pairs after which a case is evaluated. Each is a "look".
MIN_PAIRS = 3
# The false alarm rate for a whole run on a device. It is divided among all looks at all compared times.
FALSE_ALARMS = 0.01
TAIL = 0.005  # The probability beyond each end of the confidence interval that is shown.
MISSES = 0.025  # How often a slowdown of exactly the limit may pass for a small change, in one case and look.
# Processes often fall into a fast and a slow kind. A few pairs can then all lean one way, with no spread to warn of it.
FEW_PAIRS = 7
OBVIOUS = 0.25  # The smallest change that `FEW_PAIRS` or fewer can prove.
MIN_SPREAD = 0.002  # A card's timer has a limited resolution, so a few pairs can agree exactly by chance.


@dataclass(frozen=True, kw_only=True)
class TimeChange:
    standing: Standing
    fraction: float  # 0.05 is 5% slower.
    interval: tuple[float, float]
    pairs: int
    spread: float  # The standard deviation of the logarithm of one pair's ratio.
    can_be_decided: bool = False  # It is undecided, and more pairs may change that.
    is_likely_slower: bool = False  # If further pairs are like these, the last look will prove it slower.


def process_time(rounds: Sequence[float]) -> float:
    """The lower quartile of a process's rounds.

    Disturbances only add time, but the minimum would follow one outlier.
    """
    return quantiles(rounds, n=4, method="inclusive")[0] if len(rounds) > 1 else rounds[0]


def compare(pairs: Sequence[tuple[float, float]], *, least: float, among: int) -> TimeChange | None:
    """Compares one case's pairs of base and head times. Returns None if there are too few pairs.

    `least` is the smallest change that counts, and `among` is the number of such comparisons in the run.
    """
    ratios = [log(head / base) for base, head in pairs if base > 0 and head > 0]
    if (size := len(ratios)) < MIN_PAIRS:
        return None
    mean, counts = fmean(ratios), log1p(least)
    spread = max(MIN_SPREAD, sqrt(fsum((ratio - mean) ** 2 for ratio in ratios) / (size - 1)))
    strict = FALSE_ALARMS / among / len(LOOKS)
    margin = spread * _reach(size, TAIL)

    def is_proven(change: float, pairs: int) -> bool:
        if pairs <= FEW_PAIRS and change < log1p(OBVIOUS):
            return False
        # Asking for half the least change leaves room for a bias that all processes of one checkout share.
        return change >= counts and change - spread * _reach(pairs, strict) > counts / 2

    if is_proven(abs(mean), size):
        standing = Standing.SLOWER if mean > 0 else Standing.FASTER
    else:
        standing = Standing.SAME if abs(mean) + margin < counts else Standing.UNDECIDED
    return TimeChange(
        standing=standing,
        fraction=expm1(mean),
        interval=(expm1(mean - margin), expm1(mean + margin)),
        pairs=size,
        spread=spread,
        # More pairs are pointless if the last look could not even prove the far end of the interval.
        can_be_decided=standing is Standing.UNDECIDED and is_proven(abs(mean) + margin, LOOKS[-1]),
        is_likely_slower=is_proven(mean, LOOKS[-1]),
    )


def are_small(changes: Sequence[TimeChange], limit: float) -> list[bool]:
    """Whether each change is unlikely to be a slowdown of `limit`, and does not look like a speedup of that much.

    The cases must be about equally noisy. A few pairs say little about their own spread, so all cases are used to
    estimate it. A case whose own spread is more than twice that, which is rarely chance, keeps its own.
    """
    freedom = sum(each.pairs - 1 for each in changes)
    pooled = sqrt(fsum(each.spread**2 * (each.pairs - 1) for each in changes) / freedom)
    reach = _reach(freedom + 1, MISSES) * sqrt(freedom + 1)
    errors = ((each.spread if each.spread > 2 * pooled else pooled) / sqrt(each.pairs) for each in changes)
    bound, means = log1p(limit), (log1p(each.fraction) for each in changes)
    return [-bound < mean < bound - reach * error for mean, error in zip(means, errors, strict=True)]


@cache
def _reach(size: int, tail: float) -> float:
    """How far the mean of `size` pairs may be from the true mean, in standard deviations of a single pair."""
    from scipy.special import stdtrit  # Imported here, so that a run without times need not load SciPy.

    return -float(stdtrit(size - 1, tail)) / sqrt(size)
