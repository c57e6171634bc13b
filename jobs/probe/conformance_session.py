"""Serves a `ConformanceRequest`: it runs whole cases, or only stores the samples that later processes will run.

It runs in a process apart from pytest, because importing torch's OpInfo database changes torch's global settings.
"""

import contextlib
import gc
import os
import traceback
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from . import protocol
from .case_reporter import fatal_card_error
from .collection import is_in_lane
from .conformance.cases import BLOCK_EDGE, MAX_SAMPLES, ConformanceCase, cases_of, import_library, targets_of
from .conformance.launch_meter import LaunchMeter
from .conformance.sample_check import CRASH, REFUSAL, SampleCheck, SampleMismatch, UnusableSample
from .conformance.targets import Target
from .device import HAS_TRITON
from .events import describe_error, failure, send, shorten
from .fallbacks import LaunchWatch
from .protocol import ConformanceRequest, ProbeCase
from .pytest_session import ValidityCheck, prepare_process
from .scripts import MAX_SCRIPT
from .seeds import seed_case
from .tuning import put_small_candidates_first, take_first_candidate

MAX_SHRINKS = 16  # How many smaller versions of a mismatching sample are tried.


def run(request: ConformanceRequest) -> None:
    warnings.simplefilter("ignore")
    (_store_samples if request.only_store else _run_cases)(request)
    send(protocol.SessionFinished(0, collected=True))


@contextlib.contextmanager
def _importing(request: ConformanceRequest) -> Iterator[None]:
    """Reports an exception as a failed import, and suppresses it."""
    send(protocol.CaseStarted(case := ProbeCase(request.paths[0], request.paths[0])))
    gc.disable()  # An import makes many objects and little garbage.
    try:
        yield
    except Exception as error:
        send(failure(case, describe_error(error), traceback.format_exc(), root=""))
    else:
        send(protocol.ImportSucceeded())
    gc.freeze()
    gc.enable()


def _store_samples(request: ConformanceRequest) -> None:
    """Reports the ops that have samples. It does not import the library, so it can run during that import."""
    with _importing(request):
        send(protocol.CasesCollected(0, [op for op in request.ops if targets_of(request, op)]))


def _run_cases(request: ConformanceRequest) -> None:
    library, card, cases = prepare_process(request), request.device.torch_device, None
    with _importing(request):
        setup = import_library(request)
        cases = list(cases_of(request, setup))
    if cases is None:
        return
    ValidityCheck(library, card).check()
    ops = sorted({each.case.test for each in cases})
    cases = [each for each in cases if _is_wanted(request, each.case)]
    send(protocol.CasesCollected(len(cases), ops))
    launches, meter = LaunchWatch(on_card=bool(card)), LaunchMeter(on_card=bool(card))
    if card and HAS_TRITON:
        take_first_candidate()  # Tuning each small sample anew would take most of the time.
        put_small_candidates_first()
    with launches.watching(), meter.watching():
        for each in cases:
            _WholeCase(each, card, meter).run(launches)


@dataclass(frozen=True)
class _WholeCase:
    own: ConformanceCase
    card: str | None
    meter: LaunchMeter

    def run(self, launches: LaunchWatch) -> None:
        """Runs and reports the case. Ends the process if the case has left the card unusable."""
        send(protocol.CaseStarted(case := self.own.case))
        launches.start_case()
        results = list(self._results())
        outcome, mismatch = self._outcome(results)
        message, script = (mismatch.message, mismatch.script) if mismatch else ("", "")
        if broken := fatal_card_error(message if outcome == "failed" else "", self.card):
            has_failed = outcome == "failed"
            outcome, message = ("crashed", message) if has_failed else ("skipped", f"torch itself fails: {broken}")
        if outcome == "skipped":
            message = message or "torch's OpInfo database has no usable sample for this case"
        detail = shorten(script, MAX_SCRIPT) if outcome in ("failed", "crashed") else ""
        cause = ("error" if mismatch.kind == CRASH else "values") if mismatch and detail else None
        failing = [name for name, _, found in results if found and found.kind != REFUSAL]
        launched = launches.launched()
        send(protocol.CaseEnded(case, outcome, shorten(message), detail, cause, launched, failing_samples=failing))
        if broken:
            os._exit(1)

    def _results(self) -> Iterator[tuple[str, Target, SampleMismatch | None]]:
        """Runs every sample, even after a mismatch, which the base may have too."""
        for target in self.own.targets:
            for name, check in islice(self._usable_checks(target), MAX_SAMPLES):
                with contextlib.suppress(UnusableSample):
                    seed_case(f"{self.own.case.id} {name}")
                    yield name, target, (found := check.run())
                    if found and fatal_card_error(found.message, self.card):
                        return

    def _usable_checks(self, target: Target) -> Iterator[tuple[str, SampleCheck]]:
        for candidate in self.own.candidates(target, self.meter):
            with contextlib.suppress(UnusableSample):
                yield candidate.id, candidate.check()

    def _outcome(self, results: list[tuple[str, Target, SampleMismatch | None]]) -> tuple[str, SampleMismatch | None]:
        """Picks the smallest mismatch. A silently wrong result comes before an exception."""
        found = [(target, mismatch) for _, target, mismatch in results if mismatch]
        if not found:
            return "passed" if results else "skipped", None
        if fatal_card_error(found[-1][1].message, self.card):
            return "failed", found[-1][1]
        target, first = min(
            found, key=lambda each: (each[1].kind == REFUSAL, each[1].kind == CRASH, each[1].sample.size)
        )
        if first.kind == REFUSAL:
            return ("passed", None) if len(found) < len(results) else ("unsupported", first)
        return "failed", first if first.kind == CRASH or self.own.variation == BLOCK_EDGE else self._shrink(
            target, first
        )

    def _shrink(self, target: Target, mismatch: SampleMismatch) -> SampleMismatch:
        """Looks for a smaller sample that fails in the same way, to keep the script short."""
        tries = 0
        for old in mismatch.sample.sizes():
            for new in sorted({1, 2, 3, old // 2} & set(range(1, old))):
                with contextlib.suppress(UnusableSample):
                    check = self.own.check(target, mismatch.sample.resized(old, new))
                    if (tries := tries + 1) > MAX_SHRINKS:
                        return mismatch
                    if (smaller := check.run()) and smaller.kind == mismatch.kind:
                        mismatch = smaller
                        break
        return mismatch


def _is_wanted(request: ConformanceRequest, case: ProbeCase) -> bool:
    is_named = request.cases is None or case.id in request.cases or case.file in request.cases
    # An op's variations in one dtype use the same kernels, so they share a lane.
    return is_named and is_in_lane(request, case.id.rpartition(",")[0]) and case.id not in request.done
