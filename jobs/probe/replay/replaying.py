"""The pytest plugin that replays recorded calls in place of the tests. It reports each check as a case."""

import os
import time
import traceback
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace

import pytest

from ..case_reporter import fatal_card_error
from ..device import HAS_TRITON
from ..events import describe_error, send, shorten
from ..fallbacks import LaunchWatch
from ..protocol import (
    NO_MEMORY,
    CaseEnded,
    CasesCollected,
    CaseStarted,
    ProbeCall,
    ProbeCase,
    PytestRequest,
    ScriptRunning,
)
from ..scripts import MAX_SCRIPT, is_refusal
from ..seeds import seed_all
from ..tuning import put_small_candidates_first, take_first_candidate
from .checks import LAYOUTS, Checks, Mismatch, in_layout
from .operands import NotReplayable
from .subject import Subject, possible_operands

FILE = "(replay)"
MAX_SINGLE_OPERANDS = 4
# The head must fail every one of these tries, and the base only one, so that chance never makes a mismatch look new.
TRIES = 3


@dataclass(frozen=True)
class _Check:
    call: ProbeCall
    variation: str
    operand: str = "all"

    @property
    def case(self) -> ProbeCase:
        call = self.call
        params = {"call": call.id, "operand": self.operand, "variation": self.variation}
        name = f"{FILE}::{call.op}[call={call.id}, operand={self.operand}, variation={self.variation}]"
        return ProbeCase(name, FILE, call.op, list(params.items()), [call.op])


def _checks_of(call: ProbeCall) -> list[_Check]:
    """The checks that find the most come first, and the slow ones last, since time may run out."""
    operands = {layout: list(in_layout(layout, possible_operands(call))) for layout in LAYOUTS}
    together = [_Check(call, layout) for layout, names in operands.items() if names]
    alone = [
        _Check(call, layout, name)
        for layout, names in operands.items()
        for name in names[:MAX_SINGLE_OPERANDS]
        if len(names) > 1
    ]
    first, last = ("repeated", "fresh-memory", "changed-input"), ("autotuning", "huge")
    checks = [*(_Check(call, each) for each in first), *together, *alone, *(_Check(call, each) for each in last)]
    return [check for check in checks if check.variation in call.variations]


class Replayer:
    def __init__(self, request: PytestRequest, launches: LaunchWatch, is_source: Callable[[str], bool]) -> None:
        self._request = request
        self._launches = launches
        self._is_source = is_source
        self._subjects: dict[bool, Checks | NotReplayable] = {}  # Of the current call, with and without backward pass.
        self._script = ""

    def start(self, request: PytestRequest) -> None:
        self._request = request

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> bool | None:
        request = self._request
        if not request.calls:
            return None
        warnings.simplefilter("ignore")
        if request.device.torch_device and HAS_TRITON:
            take_first_candidate()  # Each layout would otherwise be tuned anew.
            put_small_candidates_first()
        by_call = [_checks_of(call) for call in request.calls[request.lane :: request.lanes]]
        send(CasesCollected(sum(map(self._is_wanted, (check for checks in by_call for check in checks))), []))
        for checks in by_call:
            self._replay(checks)
        return True

    def _is_wanted(self, check: _Check) -> bool:
        named = self._request.cases or ()
        return (FILE in named or check.case.id in named) and check.case.id not in self._request.done

    def _replay(self, checks: list[_Check]) -> None:
        self._subjects, started = {}, None
        if [check.case.id in self._request.done for check in checks[:2]] == [True, False]:
            self._subjects = dict.fromkeys((False, True), NotReplayable("the call ends its process outside its test"))
        for check in filter(self._is_wanted, checks):
            send(CaseStarted(check.case))
            is_late = started and check.call.seconds and time.monotonic() - started > check.call.seconds
            ending = CaseEnded(check.case, "timed-out") if is_late else self._run(check)
            started = started or time.monotonic()  # The first check compiles what the tests left untuned.
            broken = fatal_card_error(ending.message, self._request.device.torch_device)
            if broken and self._script:
                cause = shorten(broken.partition("\n")[0])  # The other lines are torch's advice on debugging.
                message = f"{check.call.function} crashes with {check.operand} {check.variation}: {cause}"
                ending = CaseEnded(check.case, "crashed", message, self._script, "error")
            self._announce("")
            send(ending)
            if broken:
                os._exit(1)

    def _announce(self, script: str) -> None:
        self._script = shorten(script, MAX_SCRIPT)
        send(ScriptRunning(self._script or None))

    def _run(self, check: _Check) -> CaseEnded:
        try:
            mismatch = self._confirmed(check)
        except TimeoutError:
            return CaseEnded(check.case, "timed-out")
        except Exception as error:
            return self._after_error(check, error)
        if not mismatch:
            return CaseEnded(check.case, "passed")
        return CaseEnded(
            check.case, "failed", shorten(mismatch.message), shorten(mismatch.script, MAX_SCRIPT), "values"
        )

    def _confirmed(self, check: _Check) -> Mismatch | None:
        found = None
        for _ in range(TRIES):
            seed_all(0)
            found = self._checks(check).run(check.variation, check.operand)
            if bool(found) == self._request.is_baseline:
                break
        return found

    def _checks(self, check: _Check) -> Checks:
        call = check.call
        if check.variation == "huge":  # A backward pass would need several times the memory.
            call = replace(call, variations=["huge"])
        has_backward = len(possible_operands(call)) > len(call.tensors)
        if has_backward not in self._subjects:
            try:
                subject = Subject(call, self._request.device, self._launches)
                self._subjects[has_backward] = Checks(subject, self._announce, self._request.huge_elements)
            except NotReplayable as reason:
                self._subjects[has_backward] = reason
        if isinstance(found := self._subjects[has_backward], NotReplayable):
            raise found
        return found

    def _after_error(self, check: _Check, error: Exception) -> CaseEnded:
        message = shorten(error if isinstance(error, NotReplayable) else describe_error(error))
        if NO_MEMORY.search(message):  # As a failure, it is run again when no other lane uses the card.
            return CaseEnded(check.case, "failed" if self._request.lanes > 1 else "skipped", message)
        in_library = any(
            self._is_source(frame.f_code.co_filename) for frame, _ in traceback.walk_tb(error.__traceback__)
        )
        if not (in_library and self._script):
            return CaseEnded(check.case, "skipped", message)
        # A huge call may rightly exceed the limits of a grid, and Triton asserts the alignment of a tensor descriptor.
        if check.variation not in LAYOUTS or is_refusal(error) or isinstance(error, AssertionError):
            return CaseEnded(check.case, "unsupported", message)
        operand = "its operands" if check.operand == "all" else check.operand
        message = f"{check.call.function} raises an unintended error with {operand} {check.variation}: {message}"
        return CaseEnded(check.case, "failed", message, self._script, "error")
