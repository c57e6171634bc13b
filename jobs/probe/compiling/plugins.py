"""The pytest plugins of a compile job. They report what became of a case's kernels, and never that it passed."""

import contextlib
import sys
from collections.abc import Generator, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest
import torch
from triton.runtime import driver

from .. import tuning
from ..case_reporter import NOT_RUN, CaseReporter
from ..collection import Collection
from ..comparators import ComparatorFinder
from ..compile_sharing import SharedCompiler
from ..events import describe_error, failure, send, shorten
from ..failures import with_mlir_diagnostic
from ..launches import watching_launches
from ..library_imports import LibraryImports
from ..protocol import SHARED_CACHE_PATH, CaseEnded, ProbeCase, PytestRequest
from .errors import causes, compile_error, frames, import_error
from .spills import spilled_bytes
from .stand_in_card import install
from .stand_in_tensors import Unreachable
from .standalone import script_for

COMPILE = "compile"  # The `Cause` of an error that a card would give too.
MAX_SCRIPT = 50_000


def compile_plugins(request: PytestRequest, library: LibraryImports) -> tuple[Collection, CaseReporter]:
    """Installs the stand-in for the request's target. Call it before the library is imported."""
    assert request.device.target
    install(request.device.target)
    tuning.take_first_candidate()
    tuning.put_small_candidates_first()
    tuning.forget_tuning()
    collection = CompileCollection(request, library)
    collection.reporter = CompileReporter(request, collection)
    return collection, collection.reporter


class CompileCollection(Collection):
    """Says of each failed import whether it would fail on a card too."""

    reporter: "CompileReporter"

    def _report_import_error(self, path: Path, message: str, detail: str) -> None:
        error = self.reporter.import_error or sys.exc_info()[1]
        self.reporter.import_error = None
        packages = {"triton", *self._library.packages}
        found = import_error(error, self.reporter.is_source, packages) if error else None
        send(failure(self._file_case(path), found or message, detail, str(self._root), found and COMPILE))


class CompileReporter(CaseReporter):
    def __init__(self, request: PytestRequest, collection: Collection) -> None:
        super().__init__(request, collection)
        self.import_error: BaseException | None = None
        self._shared_memory = driver.active.utils.get_device_properties(0)["max_shared_mem"]
        self._compiler = SharedCompiler(is_on_card=True)
        self._errors: list[BaseException] = []
        self._launched: dict[int, Any] = {}  # The current case's compiled kernels.
        self._hooks = contextlib.ExitStack()
        self._hooks.enter_context(watching_launches(lambda kernel, _: self._launched.update({id(kernel): kernel})))
        comparators = ComparatorFinder(
            request.library.comparators, request.library.root, lambda _: lambda *_, **__: True
        )
        self._hooks.enter_context(comparators.installed())
        torch.allclose, torch.equal = map(self._true_in_tests, (torch.allclose, torch.equal))

    def _true_in_tests(self, compare: Any) -> Any:
        """Lets a test go on as if the result were right. The library's own comparisons get no made-up answer."""

        def compared(*args: Any, **kwargs: Any) -> Any:
            try:
                return compare(*args, **kwargs)
            except Unreachable:
                if self._is_test_code(sys._getframe(1).f_code.co_filename):
                    Unreachable.raised -= 1
                    return True
                raise

        return compared

    @pytest.hookimpl(hookwrapper=True, specname="pytest_load_initial_conftests")
    def pytest_note_conftest_error(self) -> Generator[None, Any, None]:
        if excinfo := (yield).excinfo:
            self.import_error = excinfo[1]

    def pytest_exception_interact(self, node: Any, call: Any) -> None:
        if isinstance(node, pytest.Collector):
            self.import_error = call.excinfo.value

    def pytest_runtest_logstart(self) -> None:
        self._errors, self._launched, Unreachable.raised = [], {}, 0

    @pytest.hookimpl(hookwrapper=True, specname="pytest_runtest_makereport")
    def pytest_note_error(self, call: Any) -> Generator[None, Any, None]:
        """Keeps only the errors that fail the test, and so none that the library handles or that the test expects."""
        if (yield).get_result().failed and call.excinfo:
            self._errors.append(call.excinfo.value)

    def _subtests(self, parent: ProbeCase) -> Iterator[CaseEnded]:
        return iter(())  # Their kernels and errors count as their test's.

    def _ending(self, case: ProbeCase, reports: list[Any]) -> CaseEnded:
        ending, root = super()._ending(case, reports), self._library.root
        kernels = [{"name": each.name, "spilled_bytes": spilled_bytes(each)} for each in self._launched.values()]
        if ending.outcome in NOT_RUN and not kernels:
            return ending
        for error in self._errors if ending.outcome not in NOT_RUN and not Unreachable.raised else ():
            if message := compile_error(error, self.is_source):
                message = with_mlir_diagnostic(message, reports[-1].capstderr).replace(f"{SHARED_CACHE_PATH}/", "")
                script = script_for(error, driver.active.get_current_target(), self._shared_memory)
                script = script if len(script) <= MAX_SCRIPT else ""
                return replace(failure(case, message, "", root, COMPILE), detail=script, kernels=kernels)
        stop = next((each for each in self._errors if not kernels or self._is_in_op(each)), None)
        if stop or (ending.outcome == "failed" and not kernels):
            reason = self._reason(stop) if stop else ending.message
            return CaseEnded(case, "not-reached", shorten(reason, 300, root), kernels=kernels)
        if not kernels:
            return CaseEnded(case, "skipped", "it launches no kernel")
        return CaseEnded(case, "compiled", kernels=kernels)

    def _is_in_op(self, error: BaseException) -> bool:
        """Whether the error cut a call of the library short. Its helpers that compare results do not count."""
        names = [frame.f_code.co_name for frame, _ in frames(error) if self.is_source(frame.f_code.co_filename)]
        return bool(names) and "assert" not in names[0]

    def _reason(self, error: BaseException) -> str:
        own = next((each for each in causes(error) if isinstance(each, Unreachable)), None)
        places = [(frame.f_code.co_filename, line) for frame, line in frames(error)]
        place = next((f" ({file}:{n})" for file, n in reversed(places) if file.startswith(self._library.checkout)), "")
        return f"{own or describe_error(error).strip().splitlines()[0]}{place}"
