"""Finds benchmark cases whose peak memory rose.

A call that allocates differently runs different code, so its case is timed in pairs, and each of those processes
measures its memory too. A rise is proven when all of them agree. One process alone could have tuned differently.
"""

from collections.abc import Iterator

from results.model.grouping import group_values
from results.model.reports import Finding, Kind
from results.model.runs import Comparison
from results.rules.case_history import counterparts
from results.rules.performance import benchmark_findings
from results.rules.time_change import MIN_PAIRS
from results.wording import size

LEAST_BYTES = 2**20
LEAST_SHARE = 0.02


def has_risen(before: int, after: int) -> bool:
    return after - before >= max(LEAST_BYTES, LEAST_SHARE * before)


def more_memory(comparison: Comparison) -> Iterator[Finding]:
    paired = group_values(
        (pair.benchmark, (pair.base.peak_bytes, pair.head.peak_bytes))
        for pair in comparison.head.results.pairs
        if pair.base and pair.head and pair.base.peak_bytes is not None and pair.head.peak_bytes is not None
    )
    for head, base in counterparts(comparison) if paired else ():
        if len(peaks := paired[head.id]) < MIN_PAIRS:
            continue
        before, after = max(then for then, _ in peaks), min(now for _, now in peaks)
        if has_risen(before, after):
            message = f"peak memory {size(before)} → {size(after)}, +{size(after - before)}"
            if head.samples and head.samples.reference_peak_bytes is not None:
                message += f"; the reference takes {size(head.samples.reference_peak_bytes)}"
            yield from benchmark_findings(
                comparison, head, base, Kind.MORE_MEMORY, message=message, base_peak_bytes=before
            )
