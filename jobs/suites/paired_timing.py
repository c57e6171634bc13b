"""Paired timing: base and head take turns on the card, in random order, each time in a fresh process.

Starting a process takes longer than the timing itself. So a batch of processes starts in parallel, one in each lane,
and when all of them are waiting they get the card one after the other. A pair is void if the card was disturbed while
it ran, or if either side has no time for the case.
"""

import contextlib
import random
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

from jobs.faults import JobFault
from jobs.machines.disturbance import disturbance, wait_for_quiet
from jobs.machines.vendors import Card
from jobs.probe.protocol import PytestRequest
from jobs.processes.pool import Pool
from jobs.processes.supervisor import POLL_SECONDS, Supervisor
from jobs.processes.templates import TemplateServer
from jobs.processes.turns import Turn
from jobs.suites.suite_job import SuiteJob
from results.model.job_results import Phase, Results
from results.model.measurements import Measurement, Pair
from results.model.tasks import PairedTest

SPARE_FACTOR = 2  # Void pairs are repeated, up to this many times the wanted number of pairs in all.


@dataclass
class _PairedProcess:
    side: str
    request: PytestRequest
    found: Results = field(default_factory=Results)
    is_waiting: threading.Event = field(default_factory=threading.Event)  # Also set when it has ended.
    has_turn: threading.Event = field(default_factory=threading.Event)


class PairedTiming:
    def __init__(self, job: SuiteJob, tests: Sequence[PairedTest], card: Card) -> None:
        self._job = job
        self._tests = tests
        self._card = card
        self._has_failed = False
        self._importing = 0.0  # How long the processes of the last batch took to start.
        self._with_footprints: set[str] = set()
        self._templates: dict[str, TemplateServer] = {}

    def run(self, base: PytestRequest, head: PytestRequest) -> None:
        job, wanted = self._job, self._job.task.rounds
        # Forks of one process may share a bias. The first look can prove only a large change, which no such bias can
        # fake, so it saves the imports. In later looks each lane has a zygote of its own, and imports anew.
        sides = {"base": base, "head": head} if job.task.look == 0 and not job.base_job else {}
        self._templates = {side: found for side, request in sides.items() if (found := job.template(request))}
        job.wait_for(list(job.pool.templates.all))  # Imports in the background would disturb the host's times.
        left = SPARE_FACTOR * wanted
        while wanted and left:
            size = min(wanted, left, max(1, job.processes // 2))
            batch = [(_PairedProcess("base", base), _PairedProcess("head", head)) for _ in range(size)]
            job.wait_for_untimed_jobs()
            with job.pool.turns.taking(Turn(job=job.lease.job, is_exclusive=True), self._heartbeat):
                start, self._importing = time.monotonic(), 0
                voids = self._run_batch(batch)
            pairs = [pair for both, void in zip(batch, voids, strict=True) for pair in self._pairs(*both, void)]
            seconds = round((time.monotonic() - start) / len(pairs), 4)
            phases = {Phase.IMPORT: self._importing, Phase.TIMING: time.monotonic() - start - self._importing}
            self._job.report(Results(pairs=[replace(pair, seconds=seconds) for pair in pairs], phases=phases))
            wanted, left = wanted - voids.count(None), left - size

    def _run_batch(self, batch: list[tuple[_PairedProcess, _PairedProcess]]) -> list[str | None]:
        """Returns for each pair the reason why it is void, or None."""
        if before := wait_for_quiet(self._card, self._heartbeat):
            return [before] * len(batch)
        order = [process for pair in batch for process in random.sample(pair, 2)]
        if self._job.processes == 1:
            for process in order:
                process.has_turn.set()
                self._run_process(process, 0, None)
            return [disturbance(self._card, ours=0)]
        between = self._take_turns(order)
        after = disturbance(self._card, ours=0)
        return [first or second for first, second in zip(between, [*between[1:], after], strict=True)]

    def _take_turns(self, order: list[_PairedProcess]) -> list[str | None]:
        """Starts all processes and gives each the card in turn. Returns what disturbed the card before each pair."""
        lanes = random.sample(range(self._job.processes), len(order))  # So that no side keeps the same zygotes.
        seen, started = [], time.monotonic()
        with self._job.pool.signal_folder() as turn_files, ThreadPoolExecutor(len(order)) as threads:
            try:
                running = [
                    threads.submit(self._run_process, process, lane, turn_files / str(lane))
                    for process, lane in zip(order, lanes, strict=True)
                ]
                for process in order:
                    process.is_waiting.wait()
                self._importing = time.monotonic() - started
                for position, process in enumerate(order):
                    if position % 2 == 0:
                        seen.append(disturbance(self._card, ours=len(order) - position))
                    process.has_turn.set()
                    running[position].result()
            except BaseException:
                self._has_failed = True
                raise
        return seen

    def _run_process(self, process: _PairedProcess, lane: int, turn_file: Path | None) -> None:
        def collect(results: Results) -> None:
            self._heartbeat()
            process.found.extend(results)

        def wait_for_turn() -> None:
            process.is_waiting.set()
            while not process.has_turn.wait(POLL_SECONDS):
                self._heartbeat()
            if request.turn_file:
                Path(request.turn_file).touch()

        try:
            job, template = self._job, self._templates.get(process.side)
            wanted = replace(process.request, turn_file=str(turn_file) if turn_file else None)
            with self._placed(process.side, lane, wanted) as (pool, zygote, request):
                timeout = job.settings.timeout
                Supervisor(pool, lane, request, timeout, collect, wait_for_turn, job.log_name, template, zygote).run()
        finally:
            process.is_waiting.set()

    @contextlib.contextmanager
    def _placed(self, side: str, lane: int, request: PytestRequest) -> Iterator[tuple[Pool, int, PytestRequest]]:
        """Yields the pool and the number of the zygote that start a process, and its final request."""
        yield self._job.pool, lane, request

    def _heartbeat(self) -> None:
        if self._has_failed:
            raise JobFault("another process of the job failed")
        self._job.report(Results())

    def _pairs(self, base: _PairedProcess, head: _PairedProcess, void: str | None) -> Iterator[Pair]:
        on_base, on_head = (
            {each.id: each for each in process.found.measurements if each.samples} for process in (base, head)
        )
        for test in self._tests:
            for name, base_name in test.names:
                benchmark = f"{test.head}::{name}"
                base_time, head_time = on_base.get(f"{test.base}::{base_name}"), on_head.get(benchmark)
                if base_time and head_time and not void:
                    yield self._pair(base_time, head_time)
                else:
                    missing = _why_missing(head, test.head) if base_time else _why_missing(base, test.base)
                    yield Pair(benchmark=benchmark, void=void or missing)

    def _pair(self, base: Measurement, head: Measurement) -> Pair:
        """Only the first valid pair of each case carries the footprints."""
        pair = Pair(benchmark=head.id, base=base.samples, head=head.samples)
        if head.id in self._with_footprints or not (base.footprint and head.footprint):
            return pair
        self._with_footprints.add(head.id)
        return replace(pair, footprints=(base.footprint, head.footprint))


def _why_missing(process: _PairedProcess, test: str) -> str:
    for result in process.found.tries:
        if result.outcome.is_bad and (result.case.id == test or result.case.is_import):
            return f"it {result.outcome} on the {process.side}: {' '.join(result.message.split())[:200]}"
    return f"the {process.side} did not time it again"
