"""The reasons why a run is incomplete, as codes with data. `results.wording.problem` turns each into a sentence."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum


class ProblemCode(StrEnum):
    OTHER = "other"  # Nothing depends on its cause, so it has only a message.
    JOB_FAULT = "job-fault"
    DIFFERENT_ENVIRONMENTS = "different-environments"
    OVER_BUDGET = "over-budget"
    EMPTY_SUITE = "empty-suite"
    SUITE_NOT_IMPORTED = "suite-not-imported"
    BUILD_FAILED = "build-failed"
    BASE_NOT_IMPORTED = "base-not-imported"
    ALL_SKIPPED = "all-skipped"
    ALL_UNSUPPORTED = "all-unsupported"
    NEEDS_CARD = "needs-card"
    NO_CASE_SELECTED = "no-case-selected"
    CONFORMANCE_NOT_STARTED = "conformance-not-started"
    NOTHING_MEASURED = "nothing-measured"
    TIMES_NOT_COMPARED = "times-not-compared"
    OP_NOT_IMPORTED = "op-not-imported"
    OP_SKIPPED = "op-skipped"
    OP_NOT_COLLECTED = "op-not-collected"
    OP_WITHOUT_TESTS = "op-without-tests"
    OP_WITHOUT_BENCHMARKS = "op-without-benchmarks"
    UNKNOWN_CASE = "unknown-case"
    NOT_IMPORTED_FOR_TARGET = "not-imported-for-target"
    OP_NOT_REACHED = "op-not-reached"
    BASE_NOT_REACHED = "base-not-reached"


@dataclass(frozen=True)
class Problem:
    code: ProblemCode
    device: str | None = None  # None if it concerns every device.
    subject: str = ""  # The op, case or suite that it is about.
    file: str = ""  # The file that could not be imported.
    message: str = ""  # An error or the reason for a skip, in the words of whoever reported it.
    names: tuple[str, ...] = ()  # The ops or cases that it concerns, or the names that may have been meant.
    count: int = 0  # The number of cases that it concerns.


# Earlier releases stored only sentences. These prefixes are part of that stored format, and never change.
_STORED_PREFIXES = {
    "no case ": ProblemCode.UNKNOWN_CASE,
    "no tests for op ": ProblemCode.OP_WITHOUT_TESTS,
    "no benchmarks for op ": ProblemCode.OP_WITHOUT_BENCHMARKS,
}


def uncoded_problem(sentence: str, devices: Iterable[str]) -> Problem:
    """Reads a problem that was stored without a code. One that concerns a single device starts with its name."""
    code = next((code for prefix, code in _STORED_PREFIXES.items() if sentence.startswith(prefix)), ProblemCode.OTHER)
    device = next((name for name in devices if sentence.startswith(f"{name}: ")), None)
    return Problem(code, device, message=sentence.removeprefix(f"{device}: ") if device else sentence)
