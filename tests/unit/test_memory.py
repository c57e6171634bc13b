"""Measuring a call's peak memory, and the rule that proves a rise."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from jobs.probe.benchmark_plugin import _clearing_grads
from jobs.probe.memory import peak_bytes
from results.model.measurements import Pair
from results.rules.analysis import Analysis
from results.rules.findings import FINDING_KINDS
from tests.records import run
from tests.unit.test_timing import first_jobs, report_of, samples, to_the_end

MIB = 2**20
X = torch.ones(1000, dtype=torch.uint8)


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        (lambda: X + 1, 1000),
        (lambda: X.clone() + 1, 2000),
        (lambda: ((X + 1) + 1) + 1, 2000),  # The first temporary is freed before the third is made.
        (lambda: (X + 1).view(10, 100).t(), 1000),
        (lambda: X.mul_(1)[:10], 0),
        (lambda: torch.empty(500, dtype=torch.int32), 2000),
    ],
)
def test_the_peak_counts_what_a_call_holds_at_once_and_not_its_inputs(call, expected):
    assert peak_bytes(call, "cpu") == expected


class Allocator:
    """A card's statistics. Like torch's, they round each request up to a cached block."""

    def __init__(self, counters):
        self.counters, self.current, self.peak = counters, 5000, 9000

    def allocate(self, size):
        self.current += size
        self.peak = max(self.peak, self.current)

    def reset_peak_memory_stats(self):
        self.peak = self.current

    def memory_stats(self):
        return {
            f"{name}.all.{when}": factor * getattr(self, when)
            for name, factor in self.counters.items()
            for when in ("current", "peak")
        }


@pytest.mark.parametrize(
    ("counters", "expected"),
    [
        ({"requested_bytes": 1, "allocated_bytes": 2}, 300),
        ({"requested_bytes": 0, "allocated_bytes": 2}, 600),
        ({}, None),
    ],
)
def test_a_cards_peak_is_counted_from_the_start_of_the_call_without_old_gradients(monkeypatch, counters, expected):
    card = Allocator(counters)
    monkeypatch.setattr(torch, "meta", card, raising=False)

    class Gradient:
        def __del__(self):
            card.allocate(-200)

    weight = SimpleNamespace(grad=Gradient())
    call = _clearing_grads(lambda: [card.allocate(size) for size in (300, -300, 100)], [weight])
    assert peak_bytes(call, "meta") == expected


def with_peaks(*peaks):
    """A comparison whose pairs measured these peaks, in MiB on the base and on the head."""
    current = to_the_end(first_jobs())
    case = current.head.results.pairs[0].benchmark
    sides = ([replace(samples(100, 20), peak_bytes=peak and int(peak * MIB)) for peak in both] for both in peaks)
    current.head.results.pairs[:] = [Pair(benchmark=case, base=base, head=head) for base, head in sides]
    return current


@pytest.mark.parametrize(
    ("peaks", "messages"),
    [
        ([(8, 16)] * 4, ["peak memory 8.0 MiB → 16.0 MiB, +8.0 MiB"]),
        ([(0, 1)] * 3, ["peak memory 0 B → 1.0 MiB, +1.0 MiB"]),
        ([(8, 16), (9, 12), (8, 16)], ["peak memory 9.0 MiB → 12.0 MiB, +3.0 MiB"]),
        ([(8, 16)] * 3 + [(8, 8)], []),
        ([(8, 16)] * 2, []),
        ([(1, 1.9)] * 4, []),
        ([(1000, 1019)] * 4, []),
        ([(16, 8)] * 4, []),
        ([(None, 16)] * 4, []),
    ],
)
def test_a_rise_is_proven_when_every_pair_shows_it(peaks, messages):
    report = report_of(with_peaks(*peaks))
    assert [(each.kind, each.message) for each in report.findings] == [("more-memory", each) for each in messages]
    assert (report.verdict == "regressed") == bool(messages)


@pytest.mark.parametrize(("peak", "is_fixed"), [(8 * MIB, True), (12 * MIB, False), (None, False)])
def test_a_rise_is_fixed_when_the_peak_is_back(peak, is_fixed):
    (finding,) = report_of(with_peaks(*[(8, 16)] * 4)).findings
    later = first_jobs()
    (now,) = later.head.results.measurements
    later.head.results.measurements[0] = replace(now, samples=replace(now.samples, peak_bytes=peak))
    assert FINDING_KINDS[finding.kind].is_fixed(Analysis(run(), later), finding) == is_fixed
