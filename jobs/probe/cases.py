"""The plugin that seeds each case and reports how it ended, the moment it ends."""

import contextlib
import os
import re
from collections.abc import Generator
from typing import Any

import pytest
import torch

from .collection import Collection
from .device import synchronize
from .events import Events, shorten
from .lines import LineRecorder
from .margins import Margins
from .seeds import own_numbers, seed_case

# After these, every later call on the card fails too.
STICKY_ERROR = re.compile(
    r"(CUDA|HIP)\b.*(illegal (memory access|instruction|address)|device-side assert|misaligned address|launch fail)"
)
DTYPE_ALIASES = {"fp64": "float64", "double": "float64", "bf16": "bfloat16", "long": "int64"}
# Options of pytest and its plugins that would stop early, spread cases over processes, or hide a failed try.
OVERRIDDEN_OPTIONS = {
    "continue_on_collection_errors": True,
    "dist": "no",
    "forked": False,
    "maxfail": 0,
    "numprocesses": 0,
    "randomly_seed": 0,
    "reruns": 0,
    "stepwise": False,
    "usepdb": False,
}


class CaseReporter:
    def __init__(
        self,
        request: dict[str, Any],
        collection: Collection,
        lines: LineRecorder | None,
        margins: Margins | None,
        events: Events,
    ) -> None:
        self._request = request
        self._collection = collection
        self._lines = lines
        self._margins = margins
        self._events = events
        self._reports: list[Any] = []
        self._unsupported = False

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: Any) -> Generator[None, Any, None]:
        early_config.known_args_namespace.cov_source = []  # pytest-cov would displace our tracer, and slow timings.
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: Any) -> Generator[None, Any, None]:
        for name, value in OVERRIDDEN_OPTIONS.items():
            if hasattr(config.option, name):
                setattr(config.option, name, value)
        yield

    def pytest_collection_finish(self, session: Any) -> None:
        if self._lines:
            self._lines.end_imports(has_cases=bool(session.items))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: Any) -> Generator[None, Any, None]:
        case = self._collection.cases[item]
        self._events.send("begin", case=case, recorded=case["id"] not in self._collection.unrecorded)
        self._reports, self._unsupported = [], False
        seed_case(case["id"])
        if self._margins:
            self._margins.start_case()
        protocol = yield
        if protocol.excinfo:  # pytest.exit() or the like: the worker records a crash.
            return
        outcome, message, detail = self._outcome()
        if broken := poison(message if outcome == "failed" else "", self._request["torch_device"]):
            outcome, message = "crashed", broken
        if self._lines:
            self._lines.flush(case["ops"], card_works=not broken)
        message, detail = (text.replace(f"{self._request['root']}{os.sep}", "") for text in (message, detail))
        margins = self._margins.of_case(item) if self._margins and outcome == "passed" else {}
        self._events.send(
            "end", outcome=outcome, message=shorten(message, 1000), detail=shorten(detail, 6000), **margins
        )
        if outcome == "crashed":
            os._exit(1)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: Any) -> None:
        params = item.callspec.params if hasattr(item, "callspec") else {}
        if lacking := dtypes_in(params) & set(self._request["lacks"]):
            self._unsupported = True
            pytest.skip(f"{self._request['vendor']} has no {', '.join(sorted(lacking))}")

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, Any, None]:
        """A shared fixture is set up by whichever case comes first, which differs on a retry."""
        with own_numbers(fixturedef.argname) if fixturedef.scope != "function" else contextlib.nullcontext():
            yield

    def pytest_runtest_logreport(self, report: Any) -> None:
        self._reports.append(report)

    def _outcome(self) -> tuple[str, str, str]:
        for report in self._reports:
            if report.failed or report.outcome == "rerun":
                crash = getattr(report.longrepr, "reprcrash", None)
                return "failed", crash.message if crash else report.longreprtext, report.longreprtext
        for report in self._reports:
            if report.skipped and not hasattr(report, "context"):  # A subtest's skip is not the case's.
                if hasattr(report, "wasxfail"):
                    return "skipped", f"expected to fail: {report.wasxfail}".removesuffix(": "), ""
                reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
                return "unsupported" if self._unsupported else "skipped", reason.removeprefix("Skipped: "), ""
        if any(report.when == "call" for report in self._reports):
            return "passed", "", ""
        return "skipped", "the test was never called", ""


def poison(failure: str, card: str | None) -> str | None:
    """Why this process can no longer be trusted. Card errors come late, so even a passed case may have left one."""
    if STICKY_ERROR.search(failure):
        return failure
    if card:
        try:
            synchronize(card)
        except Exception as error:
            return failure or f"{type(error).__name__}: {error}"
    return None


def dtypes_in(value: Any, name: str = "", depth: int = 4) -> set[str]:
    """The dtypes that parameters ask for: as such, as a tensor's, or as text in a parameter named for them."""
    if isinstance(value, (torch.dtype, torch.Tensor)):
        return {str(getattr(value, "dtype", value)).removeprefix("torch.")}
    if isinstance(value, str) and "dtype" in name.lower():
        return {DTYPE_ALIASES.get(value, value.removeprefix("torch."))}
    if isinstance(value, (dict, tuple, list)) and depth:
        items = value.items() if isinstance(value, dict) else ((name, item) for item in value)
        return {dtype for key, item in items for dtype in dtypes_in(item, str(key), depth - 1)}
    return set()
