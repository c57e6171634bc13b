"""Serves a `PytestRequest`: runs one pytest session on the library's suite, with our plugins added to its own."""

import contextlib
import os
import sys
from collections.abc import Sequence
from typing import Any

import pytest
import torch

from . import interpreter, seeds
from .benchmark_plugin import BenchmarkPlugin
from .benchmark_scripts.plugin import ScriptPlugin
from .case_reporter import CaseReporter
from .collection import Collection
from .conformance.spot_checks import SpotChecker
from .device import card_module
from .events import send
from .library_imports import LibraryImports
from .line_recorder import LineRecorder
from .margins import Margins
from .protocol import ProbeFault, PytestRequest, SessionFinished, SuiteRequest
from .replay.entries import Entries
from .replay.recording import CallRecorder
from .replay.replaying import Replayer
from .replay.spoiling import Spoiler
from .shares import ShareLoop
from .template import Template
from .turn_barrier import TurnBarrier

# Slow modules that are imported on first use: in seeding, in `assert_close` and at the first launch. Once a child has
# needed one, the zygote preloads it. The second group might touch a card, so there only a template preloads it.
LAZY_MODULES = ("numpy.random", "sympy", "triton.runtime.interpreter")
LAZY_MODULES_WITHOUT_CARD = ("torch.distributed.tensor", "triton.experimental.gluon")


def prepare_process(request: SuiteRequest) -> LibraryImports:
    """Gives this process the library's working directory, variables, device and import path."""
    os.chdir(request.library.root)
    os.environ.update(request.variables)
    if request.device.threads:
        torch.set_num_threads(request.device.threads)
    if request.device.torch_device:
        card_module(request.device.torch_device)
    else:
        interpreter.quicken()
    return LibraryImports(request.library)


def run(request: PytestRequest, files: Sequence[int] = ()) -> None:
    """For a template, `files` holds the socket to serve on, and the session goes on in each of its forks."""
    library, card = prepare_process(request), request.device.torch_device
    margins = Margins(request.library, on_card=bool(card)) if request.record_margins else None
    lines = LineRecorder(request) if request.record_lines else None
    collection, reporter = _case_plugins(request, library)
    benchmarks = BenchmarkPlugin(request, collection, reporter.is_source)
    barrier, shares = TurnBarrier(), ShareLoop(collection)
    beyond_tests = _beyond_tests(request, library, collection, reporter, margins) if margins else []
    scripts = request.scripts and ScriptPlugin(request, benchmarks)
    plugins = [collection, reporter, benchmarks, scripts, ValidityCheck(library, card), barrier, shares, margins]
    plugins += beyond_tests
    options = [f"--rootdir={request.library.root}", "--tb=short", "--color=no"]
    options += [*(f"--ignore={path}" for path in request.ignore), *request.arguments]

    with contextlib.ExitStack() as comparing, contextlib.ExitStack() as tracing, contextlib.ExitStack() as stack:
        # These hooks must be in place before the library is imported. A template has those that any fork may need.
        if margins:
            comparing.enter_context(margins.watching_comparisons())
        if lines:
            tracing.enter_context(lines.tracing())
        stack.enter_context(seeds.without_entropy(request.library.checkout))

        def start(own: PytestRequest) -> PytestRequest:
            """Adds the hooks that belong to one job, and removes those that it does not need."""
            own_margins, own_lines = margins if own.record_margins else None, lines if own.record_lines else None
            if own_margins:
                stack.enter_context(own_margins.watching_launches())
            else:
                comparing.close()
            if own_lines:
                stack.enter_context(own_lines.watching_kernels(own))
            else:
                tracing.close()
            reporter.start(own, own_lines, own_margins)
            plugin: Any
            for plugin in (benchmarks, barrier, shares, *beyond_tests):
                plugin.start(own)
            return own

        if request.is_template:
            template = Template(request, files[0])
            collection.before_selection = lambda: start(template.fork(LAZY_MODULES + LAZY_MODULES_WITHOUT_CARD))
        else:
            start(request)
        status = pytest.main([*options, *(f"./{path}" for path in request.paths)], list(filter(None, plugins)))
    lazy = LAZY_MODULES + (() if card else LAZY_MODULES_WITHOUT_CARD)
    send(SessionFinished(int(status), collection.finished, [name for name in lazy if name in sys.modules]))


def _case_plugins(request: PytestRequest, library: LibraryImports) -> tuple[Collection, CaseReporter]:
    if request.device.target:
        from .compiling.plugins import compile_plugins  # It needs Triton, which a library on a CPU may lack.

        return compile_plugins(request, library)
    collection = Collection(request, library)
    return collection, CaseReporter(request, collection)


def _beyond_tests(
    request: PytestRequest, library: LibraryImports, collection: Collection, reporter: CaseReporter, margins: Margins
) -> list[Any]:
    entries = Entries(library, reporter.is_source)
    recorder, spoiler = (plugin(collection, entries, margins.launches) for plugin in (CallRecorder, Spoiler))
    return [recorder, spoiler, Replayer(request, margins.launches, reporter.is_source), SpotChecker(request)]


class ValidityCheck:
    """The plugin that ends the job with a fault if its results would not be those of this commit on this device."""

    def __init__(self, library: LibraryImports, card: str | None) -> None:
        self._library = library
        self._card = card

    def check(self) -> None:
        if stray := self._library.stray_module():
            send(ProbeFault(stray))
        if self._card and os.environ.get("TRITON_INTERPRET", "0").lower() in ("1", "true", "on", "yes", "y"):
            send(ProbeFault("the library set TRITON_INTERPRET, so it would not run on the card"))

    pytest_collection_finish = pytest_sessionfinish = check  # The second time catches what tests import lazily.
