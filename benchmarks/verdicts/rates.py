"""Simulates runs from recorded times of identical code, and counts each rule's false alarms and detected slowdowns.

It needs no card. From the checkout: python -m benchmarks.verdicts.rates FILE
"""

import argparse
import importlib
import json
import random
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil
from pathlib import Path
from statistics import fmean, median
from typing import Any

from results.model.cases import Case, Outcome, Try
from results.model.job_kinds import JobKind
from results.model.job_results import Results
from results.model.measurements import Footprint, Measurement, Pair, Samples, TimingRule
from results.model.reports import Clock
from results.model.runs import Comparison, Job, JobState, Side, Suite
from results.model.tasks import Task
from results.rules.timing_comparison import paired_jobs, timings

ROUNDS = 5  # The number of rounds that the probe times in one process.
MIN_CASES = 50
SMALL_US = 20
SLOWDOWN = {False: 1.05, True: 1.10}  # Keyed by whether the kernel takes less than SMALL_US.
TEST = Case(id="sampled", file="sampled", test="sampled", ops=("sampled",))
PASSED = Try(case=TEST, outcome=Outcome.PASSED)

Rounds = Sequence[float]


@dataclass(frozen=True)
class Times:
    """Times indexed by kernel, process and round. A simulated run has `copies` independent draws of each kernel."""

    device: list[list[Rounds]]
    host: list[list[Rounds]]  # Empty if the file has no host times.
    copies: int
    host_slowdown: float = 1.10
    forks: "Times | None" = None  # Processes as the first look starts them. Each `LOOKS[0]` in a row share a parent.

    @cached_property
    def is_small(self) -> list[bool]:
        return [median(map(median, kernel)) < SMALL_US for kernel in self.device] * self.copies

    def look(self, number: int, size: int, draw: random.Random, slowed: Clock | None = None) -> list[list[Samples]]:
        """One side's processes in a look."""
        if number or not self.forks:
            return [self.process(draw, slowed) for _ in range(size)]
        forks = replace(self.forks, host_slowdown=self.host_slowdown)
        first = size * draw.randrange(len(forks.device[0]) // size)
        return [forks.process(draw, slowed, each) for each in draw.sample(range(first, first + size), size)]

    def process(self, draw: random.Random, slowed: Clock | None = None, chosen: int | None = None) -> list[Samples]:
        """One process's samples of every case. Unless one is chosen, it is drawn with replacement."""
        found = []
        for _ in range(self.copies):
            process = draw.randrange(len(self.device[0])) if chosen is None else chosen
            start = draw.randrange(len(self.device[0][0]) - ROUNDS + 1)
            for kernel in range(len(self.device)):
                device, host = (
                    tuple(clock[kernel][process][start : start + ROUNDS]) if clock else ()
                    for clock in (self.device, self.host)
                )
                if slowed is Clock.DEVICE:
                    device = tuple(us * SLOWDOWN[self.is_small[kernel]] for us in device)
                elif slowed:
                    host = tuple(us * self.host_slowdown for us in host)
                found.append(Samples(process="", device_us=device, host_us=host))
        return found


Rule = Callable[[Times, random.Random, Clock | None], list[bool]]  # Returns whether each case is judged slower.


class Kernelfarm:
    """Kernelfarm's real rules, with no budget. All cases belong to one op, the hardest setup."""

    def __init__(self, *, same_kernels: bool = False) -> None:
        """With `same_kernels`, only the Python code differs, so only host time is compared."""
        self._footprints = {side: Footprint(device="same", python=side) for side in Side} if same_kernels else {}
        self.pairs: list[int] = []  # How many pairs each run took.

    def __call__(self, times: Times, draw: random.Random, slowed: Clock | None) -> list[bool]:
        def suite(side: Side, samples: list[Samples]) -> Suite:
            first = [
                Measurement(case=TEST, name=str(number), samples=each, footprint=self._footprints.get(side))
                for number, each in enumerate(samples)
            ]
            found = Results(tries=[PASSED], measurements=first, timing_rule=TimingRule())
            job = Job(run=0, device="", side=side, task=Task(kind=JobKind.PERFORMANCE), state=JobState.DONE)
            return Suite(jobs=(job,), results=found)

        head, base = suite(Side.HEAD, times.process(draw, slowed)), suite(Side.BASE, times.process(draw))
        comparison = Comparison(device="", kind=JobKind.PERFORMANCE, head=head, base=base)
        while jobs := paired_jobs(comparison):
            names = [name for job in jobs for test in job.task.timed for name, _ in test.names]
            look = jobs[0].task.look, jobs[0].task.rounds, draw
            for then, now in zip(times.look(*look), times.look(*look, slowed), strict=True):
                head.results.pairs += [
                    Pair(benchmark=f"{TEST.id}::{name}", base=then[int(name)], head=now[int(name)]) for name in names
                ]
            done = (replace(job, state=JobState.DONE) for job in jobs)
            comparison = replace(comparison, head=replace(head, jobs=(*comparison.head.jobs, *done)))
        judged = timings(comparison)
        self.pairs.append(max(each.pairs for each in judged))
        return [slowed in each.slower if slowed else bool(each.slower) for each in judged]


def single_timing(times: Times, draw: random.Random, slowed: Clock | None) -> list[bool]:
    both = zip(times.process(draw), times.process(draw, slowed), strict=True)
    return [now.device_us[0] > 1.05 * then.device_us[0] for then, now in both]


def asv(times: Times, draw: random.Random, slowed: Clock | None) -> list[bool]:
    """asv's own code with its defaults: ten samples from two processes a side, and a factor of 1.1."""
    is_better = importlib.import_module("asv.commands.compare")._is_result_better
    compute_stats = importlib.import_module("asv_runner.statistics").compute_stats

    def side(slowed: Clock | None) -> Iterator[tuple[float, Any]]:
        for one, other in zip(times.process(draw, slowed), times.process(draw, slowed), strict=True):
            samples = [*one.device_us, *other.device_us]
            value, stats = compute_stats(samples, 1)
            yield value, (stats, samples)

    return [is_better(a, b, a_ss, b_ss, 1.1) for (a, a_ss), (b, b_ss) in zip(side(None), side(slowed), strict=True)]


def read_times(samples: Any, clocks: Sequence[str], half: str) -> Times:
    if not isinstance(samples, dict):
        raise ValueError('expected {"clock/kernel": [process][round]}')
    kernels = [key.partition("/")[2] for key in samples if key.startswith(f"{clocks[0]}/")]
    if not kernels:
        known = sorted({key.partition("/")[0] for key in samples})
        raise ValueError(f"no times of the clock {clocks[0]!r}; --clocks can name {', '.join(known)}")
    size = min(len(samples[f"{clocks[0]}/{kernel}"]) for kernel in kernels)
    if size < 4 or any(len(rounds) < ROUNDS for processes in samples.values() for rounds in processes):
        raise ValueError(f"it takes at least 4 processes with {ROUNDS} rounds each")
    share = {"first": slice(size // 2), "second": slice(size // 2, size), "both": slice(size)}[half]
    device, host = (
        [samples[key][share] for kernel in kernels if (key := f"{clock}/{kernel}") in samples]
        for clock in [*clocks, ""][:2]
    )
    return Times(device, host if len(host) == len(device) else [], ceil(MIN_CASES / len(kernels)))


def rates(rule: Rule, times: Times, runs: int) -> list[str]:
    """Returns a table row: how many whole runs raise a false alarm, and how often single slowed cases are detected."""
    draw, small = random.Random(0), times.is_small
    cells = [f"{sum(any(rule(times, draw, None)) for _ in range(runs)):,} of {runs:,}"]
    caught = [rule(times, draw, Clock.DEVICE) for _ in range(ceil(runs / 5))]
    for wanted in (False, True):
        by_case = [fmean(run[case] for run in caught) for case in range(len(small)) if small[case] == wanted]
        cells.append(f"{fmean(by_case):.1%} (worst case {min(by_case):.0%})" if by_case else "no such kernel")
    return cells


def print_rates(times: Times, runs: int) -> None:
    typical = [median(map(median, kernel)) for kernel in times.device]
    print(
        f"{len(typical)} kernels from {min(typical):.1f} to {max(typical):.1f} µs, as {len(times.is_small)} cases, "
        f"from {len(times.device[0])} processes\n"
    )
    print(f"| Rule | Runs of identical code called regressed | 5% caught, from {SMALL_US} µs | 10% caught, below |")
    print("|---|---|---|---|")
    ours = Kernelfarm()
    rules: dict[str, Rule] = {"Kernelfarm": ours, "One timing a side, 5%": single_timing, "asv": asv}
    for name, rule in rules.items():
        try:
            print(f"| {name} | {' | '.join(rates(rule, times, runs))} |", flush=True)
        except ModuleNotFoundError as error:
            print(f"\n{error}: `pip install asv` adds its row.")
    print(f"\nPairs a run: {fmean(ours.pairs[:runs]):.1f}, and {fmean(ours.pairs[runs:]):.1f} when slowed.")
    if times.host:
        draw = random.Random(0)
        caught = fmean(fmean(ours(times, draw, Clock.HOST)) for _ in range(ceil(runs / 10)))
        print(f"Kernelfarm caught {caught:.1%} of 10% slowdowns of host time.")
        print_host_rates(times, runs)


def print_host_rates(times: Times, runs: int) -> None:
    ours, draw = Kernelfarm(same_kernels=True), random.Random(0)
    alarms = sum(any(ours(times, draw, None)) for _ in range(runs))
    print(f"With the same kernels: {alarms:,} false alarms in {runs:,} runs, of {fmean(ours.pairs):.1f} pairs each.")
    for factor in (1.05, 1.10):
        caught = [ours(replace(times, host_slowdown=factor), draw, Clock.HOST) for _ in range(ceil(runs / 10))]
        print(f"{factor - 1:.0%} more host time was caught in {fmean(map(any, caught)):.1%} of runs.")


def print_edits(edits: dict[str, Any]) -> None:
    print(
        "\n| Edit | As expected | Verdict | Seconds | Device time | Host time | Smallest slowdown found |\n|"
        + "---|" * 7
    )
    for name, edit in edits.items():
        device, host = (Counter(each[key] for each in edit["benchmarks"]) for key in ("standing", "host_standing"))
        expected = {
            None: edit["verdict"] == "pass" and set(device) == {"same code"},
            "device": bool(device["slower"]),
            "host": bool(host["slower"]) and set(device) == {"same code"},
        }[edit["slows"]]
        slowdowns = [each for each in edit["findings"] if each["slowdown"]]
        least: dict[str, Any] = min(
            slowdowns, key=lambda each: each["slowdown"]["head_us"] / each["slowdown"]["base_us"], default={}
        )
        tallies = [", ".join(f"{n} {word}" for word, n in tally.items() if word) for tally in (device, host)]
        cells = [name, "yes" if expected else "NO", edit["verdict"], f"{edit['seconds']:.0f}", *tallies]
        print(f"| {' | '.join([*cells, least.get('message', '')])} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help='from `collect`, or {"clock/kernel": [process][round]} in µs')
    parser.add_argument("--clocks", default="device,host", help="the file's names for device time and host time")
    parser.add_argument("--half", choices=("first", "second", "both"), default="second", help="tune on the first")
    parser.add_argument("--runs", type=int, default=1000)
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    try:
        data = json.loads(options.file.read_text())
        is_collected = isinstance(data, dict) and bool(data.keys() & {"samples", "edits"})
        samples = data.get("samples") if is_collected else data
        clocks, forks = options.clocks.split(","), data.get("forks") if is_collected else None
        times = None if samples is None else read_times(samples, clocks, options.half)
        forked = times and forks and read_times({key: samples[key] for key in forks}, clocks, options.half)
        forked = forked and replace(forked, forks=read_times(forks, clocks, "both"))
    except (OSError, TypeError, ValueError) as error:
        sys.exit(f"error: {options.file}: {error}")
    if is_collected and times:
        same = sum(base["device"] == head["device"] is not None for base, head in data["footprints"].values())
        print(
            f"{data['environment']}\nVoid: {data['voids'] or 'none'}. Same code in {same} of {len(times.device)} cases."
        )
    if times:
        print_rates(times, options.runs)
    if forked:
        print(f"\nWith the first look's times from forks, on {data['forks_environment']['card']}:")
        print_rates(forked, options.runs)
    if is_collected and "edits" in data:
        print_edits(data["edits"])


if __name__ == "__main__":
    main()
