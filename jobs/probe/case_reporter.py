"""The pytest plugin that seeds each test case, and reports its outcome to the worker as soon as it ends."""

import contextlib
import copy
import os
import re
from collections import Counter
from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import Any

import pytest

from .collection import SUBTEST, Collection
from .compile_sharing import SharedCompiler
from .device import card_module, synchronize
from .events import describe_error, failure, send, shorten
from .failures import cause_of, inner_compiler_error, with_mlir_diagnostic
from .identity import ADDRESS, abridged, canonical, numbered
from .lacking_dtypes import dtypes_in, looped_dtypes, uses_bfloat16, with_bfloat16_note
from .line_recorder import LineRecorder
from .margins import Margins
from .ops import TEST_FILE
from .protocol import CaseEnded, CaseStarted, ProbeCase, PytestRequest
from .seeds import seed_case, seed_hypothesis, separate_random_state

# After one of these errors, every later call on the card fails too.
STICKY_ERROR = re.compile(
    r"(CUDA|HIP)\b.*(illegal (memory access|instruction|address)|device-side assert|misaligned address|launch fail)"
)
NOT_RUN = ("skipped", "unsupported")
NOTHING_KNOWN: dict[str, Any] = {"cause": None, "inner_error": "", "lacking": frozenset(), "in_bfloat16": False}
# We override the options of pytest and its plugins that would stop early, leave cases out, spread them over processes,
# shuffle them differently each time, hide a failure, or hold a file open that forks would share.
OVERRIDDEN_OPTIONS = {
    "continue_on_collection_errors": True,
    "dist": "no",
    "forked": False,
    "log_file": os.devnull,
    "maxfail": 0,
    "numprocesses": 0,
    "randomly_seed": 0,
    "reruns": 0,
    "stepwise": False,
    "testmon": False,
    "trace": False,
    "usepdb": False,
}


class CaseReporter:
    def __init__(self, request: PytestRequest, collection: Collection) -> None:
        self._device = request.device
        self._library = request.library
        self._collection = collection
        self._lines: LineRecorder | None = None
        self._margins: Margins | None = None
        self._compiler = SharedCompiler(is_on_card=bool(request.device.torch_device))
        self._reports: list[Any] = []
        self._unsupported = False
        # What is known of each phase's failure. pytest-rerunfailures logs no report until all three phases have run.
        self._by_phase: dict[str, dict[str, Any]] = {}
        self._seeds: dict[str, str] = {}
        self._source = [os.path.normpath(f"{self._library.root}/{path}") for path in self._library.source]
        self._suites = [os.path.normpath(f"{self._library.root}/{path}") for path in self._library.suites]

    def start(self, request: PytestRequest, lines: LineRecorder | None, margins: Margins | None) -> None:
        self._seeds, self._lines, self._margins = dict(request.seeds), lines, margins

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: Any) -> Generator[None, Any, None]:
        early_config.known_args_namespace.cov_source = []  # pytest-cov would replace our tracer, and distort timings.
        yield

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: Any) -> Generator[None, Any, None]:
        for name, value in OVERRIDDEN_OPTIONS.items():
            if hasattr(config.option, name):
                setattr(config.option, name, value)
        # xdist is off. If pytest-rerunfailures saw it, that would start a server, with which a template cannot fork.
        has_plugin = config.pluginmanager.hasplugin
        config.pluginmanager.hasplugin = lambda name: name != "xdist" and has_plugin(name)
        yield

    def pytest_collection_finish(self, session: Any) -> None:
        if self._lines:
            self._lines.end_imports(has_cases=bool(session.items) or self._collection.may_get_more)

    def pytest_sessionfinish(self, session: Any, exitstatus: int) -> None:
        """The log needs a summary only for failures. Some plugins, like Hypothesis', do slow imports to write one."""
        if exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
            session.config.option.no_summary = True

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: Any) -> Generator[None, Any, None]:
        case = self._collection.cases[item]
        send(CaseStarted(case, recorded=case.id not in self._collection.unrecorded))
        self._reports, self._unsupported = [], False
        seeded_as = self._seeds.get(case.id) or case.id
        seed_case(seeded_as)
        seed_hypothesis(item, seeded_as)
        if self._margins:
            self._margins.start_case()
        protocol = yield
        if protocol.excinfo:  # The case called pytest.exit() or the like, which the worker records as a crash.
            return
        ending = self._ending(case, [report for report in self._reports if not hasattr(report, "context")])
        subtests = list(self._subtests(case))
        failures = (each.message for each in (ending, *subtests) if each.outcome in ("failed", "unsupported"))
        if broken := fatal_card_error(next(failures, ""), self._device.torch_device):
            ending = replace(ending, outcome="crashed", message=shorten(broken, root=self._library.root))
        elif ending.outcome == "passed" and subtests and all(each.outcome in NOT_RUN for each in subtests):
            ending = replace(ending, outcome=subtests[0].outcome, message=subtests[0].message)
        if self._lines:
            self._lines.flush(case.ops, card_works=not broken)
        if self._margins and ending.outcome == "passed":
            ending = self._margins.add_to(ending, item)
        send(replace(ending, subtests=subtests, compile_seconds=self._compiler.take_seconds()))
        if broken:
            os._exit(1)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: Any) -> None:
        params = item.callspec.params if hasattr(item, "callspec") else {}
        if lacking := dtypes_in(params) & set(self._device.lacks):
            self._unsupported = True
            pytest.skip(self._has_no(lacking))

    def _has_no(self, dtypes: set[str]) -> str:
        return f"{self._device.vendor} has no {', '.join(sorted(dtypes))}"

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, Any, None]:
        """Seeds a shared fixture by its name, because the case that happens to set it up is another one on a retry."""
        with separate_random_state(fixturedef.argname) if fixturedef.scope != "function" else contextlib.nullcontext():
            yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, item: Any, call: Any) -> None:
        # A failure of a unittest.TestCase reaches `call` only through pytest's own hook, which may come after ours.
        excinfo = call.excinfo or next(iter(getattr(item, "_excinfo", None) or ()), None)
        launched = not self._margins or self._margins.launched(item) is not False
        lacks = set(self._device.lacks)
        is_interpreted = not self._device.torch_device and os.environ.get("TRITON_INTERPRET") == "1"
        self._by_phase[call.when] = {
            "cause": excinfo and cause_of(excinfo.value, self.is_source, launched=launched),
            "inner_error": inner_compiler_error(excinfo.value) if excinfo else "",
            # The dtypes that the device lacks, and at which the test failed in a loop.
            "lacking": lacks & looped_dtypes(excinfo.value, self._is_test_code) if excinfo and lacks else set(),
            "in_bfloat16": bool(excinfo and is_interpreted and uses_bfloat16(item, excinfo.value, self._is_test_code)),
        }

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: Any) -> None:
        """Keeps a copy of the report, since pytest later marks a test as failed if one of its subtests failed."""
        self._reports.append(copy.copy(report))
        vars(self._reports[-1]).update(self._by_phase.get(report.when, NOTHING_KNOWN))

    def _is_test_code(self, file: str) -> bool:
        return file.startswith(f"{self._library.checkout}/") and not self.is_source(file)

    def is_source(self, file: str) -> bool:
        """Whether a file is code under test. Suites and source may contain each other, so the longest path decides."""
        source, suite = (
            max((len(path) for path in paths if f"{file}/".startswith(f"{path}/")), default=0)
            for paths in (self._source, self._suites)
        )
        return source > 0 and source >= suite and not TEST_FILE.search(file)

    def _subtests(self, parent: ProbeCase) -> Iterator[CaseEnded]:
        """Reports each subtest as its own case, or one that already fails on the base would hide the others."""
        seen: Counter[str] = Counter()
        for report in (each for each in self._reports if hasattr(each, "context")):
            values = {**report.context.kwargs, **({} if report.context.msg is None else {"msg": report.context.msg})}
            params = [(name, _label(value, self._library.root)) for name, value in sorted(values.items())]
            name = f"{parent.id}{SUBTEST}[{', '.join(f'{key}={value}' for key, value in params)}]"
            seen[name] += 1
            case = replace(parent, id=numbered(name, seen[name]), params=sorted([*parent.params, *params]))
            # On Python 3.10, unittest reports subtests only after their loop has ended, so their values count too.
            report.lacking = report.lacking | (dtypes_in(values, tensors=False) & set(self._device.lacks))
            yield self._ending(replace(case, parent=parent.id), [report])

    def _ending(self, case: ProbeCase, reports: list[Any]) -> CaseEnded:
        """Combines pytest's reports of a case's set-up, call and teardown into one outcome."""
        for report in sorted(reports, key=lambda report: bool(report.lacking)):  # Any other failure comes first.
            if report.failed or report.outcome == "rerun":
                crash = getattr(report.longrepr, "reprcrash", None)
                message = crash.message + report.inner_error if crash else report.longreprtext
                message = with_mlir_diagnostic(message, report.capstderr)
                if report.lacking:
                    message = f"{self._has_no(report.lacking)}, and the test's loop failed there: {message}"
                    return CaseEnded(case, "unsupported", shorten(message, root=self._library.root))
                if report.in_bfloat16:
                    message = with_bfloat16_note(message)
                return failure(case, message, report.longreprtext, self._library.root, report.cause)
        for report in reports:
            if report.skipped:
                if hasattr(report, "wasxfail"):
                    reason = f"expected to fail: {report.wasxfail}".removesuffix(": ")
                else:
                    reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
                outcome = "unsupported" if self._unsupported else "skipped"
                return CaseEnded(case, outcome, shorten(reason.removeprefix("Skipped: "), root=self._library.root))
        if any(report.when == "call" for report in reports):
            return CaseEnded(case, "passed")
        return CaseEnded(case, "skipped", "the test was never called")


def _label(value: Any, root: str) -> str:
    """Formats a subtest's parameter. Some releases of pytest pass its value, and others its `repr`."""
    return abridged(ADDRESS.sub("", value)) if isinstance(value, str) else canonical(value, root)


def fatal_card_error(message: str, card: str | None) -> str | None:
    """Returns the error that has left the card unusable for this process, if any. `message` is the case's failure.

    Card errors are asynchronous, so even a case that passed may have caused one.
    """
    if STICKY_ERROR.search(message):
        return message
    if card and getattr(card_module(card), "is_initialized", lambda: True)():  # Synchronizing would start the device.
        try:
            synchronize(card)
        except Exception as error:
            return message or describe_error(error)
    return None
