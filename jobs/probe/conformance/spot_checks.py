"""The pytest plugin that runs single conformance samples in place of the tests, and reports each as a case.

It runs in a fork of the tests' template, where the library is imported already, and reads its samples from disk.

The budget is charged with estimates and not with the clock. The same commit thus runs the same samples, however busy
the machine is, whatever its caches hold, and however many lanes it has. Only where a card's kernels compile far more
slowly than estimated does the clock end the checks.
"""

import contextlib
import math
import os
import time
import traceback
import warnings
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pytest

from ..case_reporter import fatal_card_error
from ..collection import is_in_lane
from ..device import HAS_TRITON
from ..events import describe_error, send, shorten
from ..identity import digest
from ..protocol import ALL_SAMPLES, CaseEnded, CasesCollected, CaseStarted, ConformanceRequest, ProbeCase, PytestRequest
from ..scripts import MAX_SCRIPT
from ..seeds import seed_case
from ..tuning import put_small_candidates_first, take_first_candidate
from .cases import BLOCK_EDGE, GRADIENT, MAX_SAMPLES, ConformanceCase, cases_of, import_library
from .launch_meter import LaunchMeter
from .sample_check import CRASH, REFUSAL, Candidate, SampleCheck, UnusableSample
from .samples import FLOAT_VARIATIONS, LAYOUTS, VARIATIONS

# What the budget is charged, in seconds.
KERNEL_COST = 0.5  # A kernel specialisation, even if it is cached.
SAMPLE_COST = 0.03
UNUSABLE_COST = 0.003
PROGRAM_COST = 0.005  # One program of a grid under the interpreter.
RESTART_COST = 1.0
MAX_OVERRUN = 3  # On a card, no sample starts after this many times the budget by the clock.
# The head must fail every one of these tries, and the base only one, so that chance never makes a mismatch look new.
TRIES = 3
MAX_CASES = 1_000_000  # The worker wants a count first, but launches decide how many samples there are.
ORDER = ("plain", "nan", *VARIATIONS, *FLOAT_VARIATIONS, BLOCK_EDGE, GRADIENT)


class SpotChecker:
    def __init__(self, request: PytestRequest) -> None:
        self._request = request

    def start(self, request: PytestRequest) -> None:
        self._request = request

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> bool | None:
        request, wanted = self._request, self._request.conformance
        if not wanted:
            return None
        warnings.simplefilter("ignore")
        send(CasesCollected(MAX_CASES, []))
        if request.device.torch_device and HAS_TRITON:
            take_first_candidate()  # Tuning each small sample anew would take most of the time.
            put_small_candidates_first()
        meter = LaunchMeter(on_card=bool(request.device.torch_device))
        with meter.watching(), _reporting_errors(wanted):
            for name, cases in self._own_tracks(wanted):
                with _reporting_errors(wanted):
                    _Track(request, wanted, meter, name).run(cases)
        send(CasesCollected(0, []))
        return True

    def _own_tracks(self, wanted: ConformanceRequest) -> list[tuple[str, list[ConformanceCase]]]:
        cases = list(cases_of(wanted, import_library(wanted), with_absent=bool(wanted.samples)))
        if wanted.samples:
            named = (each for each in cases if each.case.id in wanted.samples)
            return [(each.case.id, [each]) for each in named if is_in_lane(self._request, each.case.id)]
        tracks = defaultdict(list)
        for each in cases:
            tracks[f"{each.case.test} {_track_of(each)}"].append(each)
        return list(tracks.items())[self._request.lane :: self._request.lanes]


@contextlib.contextmanager
def _reporting_errors(wanted: ConformanceRequest) -> Iterator[None]:
    """An error of the checks themselves becomes a note in the report, and leaves the tests' results standing."""
    try:
        yield
    except Exception as error:
        traceback.print_exc()
        send(CaseEnded(ProbeCase(wanted.paths[0], wanted.paths[0]), "failed", shorten(describe_error(error))))


def _track_of(case: ConformanceCase) -> str:
    """Groups the cases that tend to share kernels. Each group has a budget of its own, and can have its own lane."""
    if str(case.dtype) != "torch.float32":
        return "dtypes"
    return "layouts" if case.variation in LAYOUTS else case.variation * (case.variation in (BLOCK_EDGE, GRADIENT))


class _Track:
    """Takes one sample from each of its cases in turn, until none is left or its budget is spent."""

    def __init__(self, request: PytestRequest, wanted: ConformanceRequest, meter: LaunchMeter, name: str) -> None:
        self._request, self._wanted, self._meter = request, wanted, meter
        self._card = request.device.torch_device
        # The ledger outlasts a crash, so that an op that always crashes cannot start process after process.
        self._ledger = Path(wanted.ledger_folder, digest(name))
        self._spent = float(self._ledger.read_text() or 0) if self._ledger.exists() else 0.0

    def run(self, cases: list[ConformanceCase]) -> None:
        meter, budget = self._meter, self._wanted.seconds.get(cases[0].case.test, math.inf)
        meter.kernels, meter.programs = set(), 0
        cases = sorted(cases, key=lambda case: ORDER.index(case.variation))
        turns = deque((case, source) for case in cases for source in self._sources(case))
        deadline = time.monotonic() + (MAX_OVERRUN * budget if self._card else math.inf)
        while turns and self._cost < budget and time.monotonic() < deadline:
            case, source = turns.popleft()
            if next(source, False):
                turns.append((case, source))
        self._ledger.write_text(str(self._cost))
        for left in {case.case.id: _of_sample(case.case, ALL_SAMPLES) for case, _ in turns}.values():
            if left.id not in self._request.done:
                send(CaseEnded(left, "skipped"))

    @property
    def _cost(self) -> float:
        return self._spent + KERNEL_COST * len(self._meter.kernels) + PROGRAM_COST * self._meter.programs

    def _sources(self, case: ConformanceCase) -> Iterator[Iterator[bool]]:
        names = list(self._wanted.samples.get(case.case.id, [ALL_SAMPLES]))
        if ALL_SAMPLES in names:
            yield from (self._steps(case, case.candidates(each, self._meter), MAX_SAMPLES) for each in case.targets)
        else:
            yield self._steps(case, case.named(names), len(names))

    def _steps(self, case: ConformanceCase, candidates: Iterator[Candidate], limit: int) -> Iterator[bool]:
        """Tries one candidate at each step, until `limit` of them were usable."""
        candidate = next(candidates, None)
        while candidate:
            own = _of_sample(case.case, candidate.id)
            limit -= own.id in self._request.done or self._try(own, candidate)
            # The next candidate depends on this one's launches, so it is taken before another case has its turn.
            if candidate := next(candidates, None) if limit else None:
                yield True

    def _try(self, case: ProbeCase, candidate: Candidate) -> bool:
        """Runs and reports a sample, and returns whether it was usable. Ends the process if the card is unusable."""
        self._ledger.write_text(str(self._cost + RESTART_COST))
        send(CaseStarted(case))
        check, ending = None, CaseEnded(case, "skipped")
        with contextlib.suppress(UnusableSample):
            ending = self._confirmed(case, check := candidate.check())
        self._spent += SAMPLE_COST if check else UNUSABLE_COST
        if broken := check and fatal_card_error(ending.message, self._card):
            ending = replace(ending, outcome="crashed" if ending.outcome == "failed" else "skipped")
        send(ending)
        if broken:
            os._exit(1)
        return bool(check)

    def _confirmed(self, case: ProbeCase, check: SampleCheck) -> CaseEnded:
        is_baseline = self._request.is_baseline
        if not check.has_function:
            return CaseEnded(case, "unsupported", "the library has no such function")
        for _ in range(TRIES):
            seed_case(case.id)
            found = check.run()
            is_mismatch = bool(found and found.kind != REFUSAL)
            if is_mismatch == is_baseline or (found and fatal_card_error(found.message, self._card)):
                break
        if not found:
            return CaseEnded(case, "passed")
        if "out of memory" in found.message:  # The tests that run beside it may have filled the card.
            return CaseEnded(case, "skipped", shorten(found.message))
        if not is_mismatch:
            return CaseEnded(case, "unsupported", shorten(found.message))
        cause = "error" if found.kind == CRASH else "values"
        return CaseEnded(case, "failed", shorten(found.message), shorten(found.script, MAX_SCRIPT), cause)


def _of_sample(case: ProbeCase, sample: str) -> ProbeCase:
    return replace(case, id=f"{case.id} {sample}", params=sorted([*case.params, ("sample", sample)]), parent=case.id)
