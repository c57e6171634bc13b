"""Computes speedups from times on a card, and finds added work from counts under the interpreter."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from statistics import geometric_mean, median
from typing import Any

from results.model.grouping import group_values
from results.model.measurements import Measurement, Omission, Work
from results.model.reports import Benchmark, Clock, Finding, Kind, Standing
from results.model.runs import Comparison
from results.rules.case_history import counterparts
from results.rules.timing_comparison import Timing
from results.wording import some

# A healthy card repeats a long call's time within about 1%. Short calls are too noisy to tell, and so is one round.
LONG_CALL_US, UNSTEADY_RATIO, LEAST_UNSTEADY = 100, 1.05, 3

OMISSIONS = {
    Omission.SIZES: "left out these sizes, to keep within `scripts.sizes`",
    Omission.SECONDS: "ran out of `scripts.seconds`, and left out",
    Omission.PROVIDER: "left out the providers that `scripts.skip` names",
    Omission.PACKAGE: "left out what needs these missing packages",
    Omission.ERROR: "went on without these cases, which raised an exception",
    Omission.REPORT: "ended early, because their own reports need the results that were left out",
}


def summarise_speedups(speedups: Iterable[float | None]) -> tuple[float | None, float | None]:
    """The geometric mean and the worst. A plain mean would let one tenfold gain hide many halvings."""
    measured = [speedup for speedup in speedups if speedup]
    return (geometric_mean(measured), min(measured)) if measured else (None, None)


def benchmarks(
    comparison: Comparison, timings: Iterable[Timing], wrong_ops: Collection[str], *, has_base: bool
) -> Iterator[Benchmark]:
    compared = {timing.head.id: _standings(timing) for timing in timings}
    by_case = group_values((each.id, each) for each in comparison.head.results.measurements)
    for case, measurements in by_case.items():
        first = measurements[0]
        processes = [measurement.samples for measurement in measurements if measurement.samples]
        device_us = _typical(samples.device_us for samples in processes)
        reference_us = _typical(samples.reference_us for samples in processes)
        host_us = _typical(samples.host_us for samples in processes)
        reference_host_us = _typical(samples.reference_host_us for samples in processes)
        caller_speedup = None
        if host_us and device_us and reference_us and reference_host_us and host_us > device_us:
            caller_speedup = max(reference_us, reference_host_us) / host_us
        without_base: dict[str, Any] = {"standing": Standing.NEW} if processes and has_base else {}
        for op in first.case.ops:
            is_withheld = op in wrong_ops or first.skips_library
            yield Benchmark(
                op=op,
                device=comparison.device,
                case=case,
                dtype=first.dtype,
                shape=first.shape,
                device_us=device_us,
                host_us=host_us,
                reference_us=reference_us,
                reference=first.reference,
                speedup=None if is_withheld else _ratio(reference_us, device_us),
                caller_speedup=None if is_withheld else caller_speedup,
                gigabytes_per_second=_ratio(first.bytes and first.bytes / 1e3, device_us),
                teraflops=_ratio(first.flops and first.flops / 1e6, device_us),
                peak_bytes=first.samples.peak_bytes if first.samples else None,
                reference_peak_bytes=first.samples.reference_peak_bytes if first.samples else None,
                launches=first.work.launches if first.work else None,
                bytes_moved=first.work.bytes_moved if first.work else None,
                torch_ops=len(first.work.torch_ops) if first.work else None,
                **compared.get(case, without_base),
            )


def fairness_notes(comparison: Comparison) -> Iterator[str]:
    measured, device = comparison.head.results.measurements, comparison.device
    # Beside real benchmarks, a case without a reference may be a deliberate baseline, like a plain copy.
    real = {op for each in measured if not each.skips_library for op in each.case.ops}
    skipping = (each for each in measured if each.skips_library and each.samples and each.samples.reference_us)
    compared = {op for each in skipping for op in each.case.ops}
    if ops := sorted({op for each in measured for op in each.case.ops} - (real - compared)):
        yield f"On {device}, these ops have benchmarks that never reach the library, and give no speedup: {some(ops)}."
    if making := [each for each in measured if each.input_makers]:
        makers = sorted({f"torch.{name}" for each in making for name in each.input_makers})
        ops = sorted({op for each in making for op in each.case.ops})
        yield f"On {device}, the times of these ops include making their inputs with {some(makers, 3)}: {some(ops)}."


def steadiness_notes(comparison: Comparison) -> Iterator[str]:
    """A card can be unsteady under load in a way that discards no pair. Only its times then show it."""
    on_card = (each.samples for each in comparison.head.results.measurements if each.samples and each.samples.host_us)
    long = [rounds for each in on_card if len(rounds := sorted(each.device_us)) > 2 and rounds[0] >= LONG_CALL_US]
    unsteady = sum(rounds[-2] > UNSTEADY_RATIO * rounds[0] for rounds in long)
    if unsteady >= max(LEAST_UNSTEADY, len(long) / 3):
        yield (
            f"On {comparison.device}, {unsteady} of the {len(long)} longest benchmark cases varied by more than "
            f"{UNSTEADY_RATIO - 1:.0%} from round to round. Speedups may be wrong, and small slowdowns may be missed. "
            "Check the card's power and cooling, and that nothing else uses it."
        )


def omission_notes(comparison: Comparison) -> Iterator[str]:
    left_out = group_values(
        (why, (each.case.file, what)) for each in comparison.head.results.measurements for why, what in each.left_out
    )
    for why in (each for each in Omission if each in left_out):
        by_file = group_values(dict.fromkeys(left_out[why]))
        parts = [
            f"{some([f'({each})' if ', ' in each else each for each in own], 3)} in {file}"
            for file, own in by_file.items()
        ]
        yield f"On {comparison.device}, benchmark scripts {OMISSIONS[why]}: {some(parts, 3)}."


def _standings(timing: Timing) -> dict[str, Any]:
    fields: dict[str, Any] = {"pairs": timing.pairs, "is_represented": timing.is_represented}
    for clock, judged in timing.clocks.items():
        prefix = "host_" if clock is Clock.HOST else ""
        fields[f"{prefix}standing"] = judged.standing
        if judged.change:  # Further digits would say nothing, and take most of a report's space.
            fields[f"{prefix}change"] = round(judged.change.fraction, 5)
            fields[f"{prefix}interval"] = tuple(round(end, 5) for end in judged.change.interval)
    return fields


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
    for head, base in counterparts(comparison):
        if head.work and base.work and (growth := added_work(head.work, base.work)):
            message = "; ".join(growth)
            yield from benchmark_findings(comparison, head, base, Kind.MORE_WORK, message=message, baseline=base.work)


def benchmark_findings(
    comparison: Comparison, head: Measurement, base: Measurement, kind: Kind, **fields: Any
) -> Iterator[Finding]:
    """One finding for each op of a benchmark case. If its test was renamed, `--case` cannot select it on both sides."""
    test = head.case.id if head.case.id == base.case.id else None
    for op in head.case.ops:
        yield Finding(
            kind=kind, op=op, device=comparison.device, job=comparison.kind, case=head.id, new=True, test=test, **fields
        )
