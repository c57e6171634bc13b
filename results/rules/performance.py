"""Speedups on a card, and added work under the interpreter."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from statistics import geometric_mean, median

from results.records import Measurement, Work
from results.report import Benchmark, Finding, Kind
from results.rules.history import ancestors, histories
from results.runs import Comparison


def summarise_speedups(speedups: Iterable[float | None]) -> tuple[float | None, float | None]:
    """The geometric mean and the worst. A plain mean would let one tenfold gain hide many halvings."""
    measured = [speedup for speedup in speedups if speedup]
    return (geometric_mean(measured), min(measured)) if measured else (None, None)


def benchmarks(comparison: Comparison, wrong_ops: Collection[str]) -> Iterator[Benchmark]:
    by_case = defaultdict(list)
    for measurement in comparison.head.results.measurements:
        by_case[measurement.id].append(measurement)
    for case, measurements in by_case.items():
        first = measurements[0]
        processes = [measurement.samples for measurement in measurements if measurement.samples]
        device_us = _typical(samples.device_us for samples in processes)
        reference_us = _typical(samples.reference_us for samples in processes)
        for op in first.case.ops:
            yield Benchmark(
                op=op,
                device=comparison.device,
                case=case,
                dtype=first.dtype,
                shape=first.shape,
                device_us=device_us,
                host_us=_typical(samples.host_us for samples in processes),
                reference_us=reference_us,
                speedup=None if op in wrong_ops else _ratio(reference_us, device_us),
                gigabytes_per_second=_ratio(first.bytes and first.bytes / 1e3, device_us),
                teraflops=_ratio(first.flops and first.flops / 1e6, device_us),
                launches=first.work.launches if first.work else None,
                bytes_moved=first.work.bytes_moved if first.work else None,
                torch_ops=len(first.work.torch_ops) if first.work else None,
            )


def _typical(processes: Iterable[tuple[float, ...]]) -> float | None:
    medians = [median(samples) for samples in processes if samples]
    return median(medians) if medians else None


def _ratio(numerator: float | None, denominator: float | None) -> float | None:
    return numerator / denominator if numerator and denominator else None


def added_work(head: Work, base: Work) -> list[str]:
    growth = []
    if head.launches > base.launches:
        growth.append(f"launches {base.launches:,} → {head.launches:,}")
    if head.bytes_moved > base.bytes_moved:
        growth.append(f"bytes moved {base.bytes_moved:,} → {head.bytes_moved:,}")
    if len(head.torch_ops) > len(base.torch_ops):
        added = ", ".join(list(Counter(head.torch_ops) - Counter(base.torch_ops))[:5])
        growth.append(f"torch ops {len(base.torch_ops):,} → {len(head.torch_ops):,} ({added})")
    return growth


def more_work(comparison: Comparison) -> Iterator[Finding]:
    for head, base in paired(comparison):
        if head.work and base.work and (growth := added_work(head.work, base.work)):
            for op in head.case.ops:
                yield Finding(
                    kind=Kind.MORE_WORK,
                    op=op,
                    device=comparison.device,
                    case=head.id,
                    new=True,
                    job=comparison.kind,
                    message="; ".join(growth),
                    test=head.case.id if head.case.id == base.case.id else None,
                    baseline=base.work,
                )


def paired(comparison: Comparison) -> Iterator[tuple[Measurement, Measurement]]:
    """Each measurement of the head with the base's of the same case."""
    head, base = comparison.head.results, comparison.base.results
    before = _by_test(base.measurements)
    was = ancestors(histories(head.tries), histories(base.tries))
    for test, now in _by_test(head.measurements).items():
        # Under a new parameter a test's cases are other work than its old ones.
        if test in was and len(was[test].case.params) == len(next(iter(now.values())).case.params):
            then = before[was[test].case.id]
            yield from ((now[name], then[name]) for name in now if name in then)
            if len(now) == len(then) == 1 and now.keys() != then.keys():  # Only a variable or a label changed.
                (new,), (old,) = now.values(), then.values()
                if _inputs(new.name) == _inputs(old.name):
                    yield new, old


def _inputs(name: str) -> list[str]:
    return re.findall(r"\w+\[[\d, ]*\]|\b\d[\d.]*", name)


def _by_test(measurements: list[Measurement]) -> dict[str, dict[str, Measurement]]:
    by_test: dict[str, dict[str, Measurement]] = defaultdict(dict)
    for measurement in measurements:
        by_test[measurement.case.id].setdefault(measurement.name, measurement)
    return by_test
