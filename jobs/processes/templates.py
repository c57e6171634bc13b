"""Keeps the templates of the current run: processes that have imported the library, and fork those that run cases.

A template only saves time. Whenever it cannot serve, its requests go to the zygote, whose children import the library
themselves and report whatever goes wrong. The probe's side is `probe/template.py`.
"""

import signal
import socket
import threading
import time
from collections.abc import Callable
from dataclasses import asdict, replace
from itertools import count
from pathlib import Path

from jobs.machines.vendors import Slot
from jobs.probe import protocol
from jobs.processes.fork_servers import ForkServer, describe_exit
from results.model.cases import Case, Outcome, Try
from results.model.serialization import from_data
from results.model.settings import is_inside

MAX_TEMPLATES = 6  # Tests and benchmarks of both sides, and the tests that run without the library's options.
POLL_SECONDS = 0.5
PROGRESS = (protocol.ChildStarted, protocol.CaseStarted, protocol.ImportSucceeded, protocol.StillAlive)


class TemplateServer(ForkServer):
    def __init__(self, zygote: ForkServer, slot: Slot, request: protocol.PytestRequest, log: Path) -> None:
        """Starts the import, without waiting for it."""
        commands, theirs = socket.socketpair()
        super().__init__(commands, slot, zygote.workspace)
        self.preload = zygote.preload  # Later templates inherit what this one's children needed.
        self.request = request
        self.is_usable: bool | None = None  # None while it is importing.
        self.refusal: str | None = None
        self.failure: Try | None = None  # The failed import that ended it, until a supervisor has dealt with that.
        self.wrote_files = False
        self._importing: protocol.ProbeCase | None = None
        self._reading = threading.Lock()
        with theirs:
            self._process = zygote.fork(request, log, theirs.fileno())

    def wait(self, timeout: float, heartbeat: Callable[[], None]) -> None:
        """Waits until the import has ended. `timeout` applies to the import of each file."""
        while not self._reading.acquire(timeout=POLL_SECONDS):  # Another job is waiting for it too.
            heartbeat()
        try:
            self._read_events(timeout, heartbeat)
        finally:
            self._reading.release()

    def _read_events(self, timeout: float, heartbeat: Callable[[], None]) -> None:
        last_event = time.monotonic()
        while self.is_usable is None:
            event = self._process.next_event(POLL_SECONDS)
            if isinstance(event, protocol.ServerReady):
                self.is_usable, self.wrote_files = True, event.wrote_files
            elif isinstance(event, PROGRESS):
                last_event = time.monotonic()
                self._importing = event.case if isinstance(event, protocol.CaseStarted) else None
            elif event or time.monotonic() - last_event > timeout:
                self._note_failure(event)
                self.close()
            else:
                heartbeat()

    def _note_failure(self, event: protocol.ProbeEvent | None) -> None:
        if isinstance(event, protocol.TemplateRefused):
            self.refusal = event.reason
        elif isinstance(event, protocol.CaseEnded):
            self.failure = from_data(Try, asdict(event))
        elif isinstance(event, protocol.ChildExited) and self._importing and event.status != -signal.SIGKILL:
            case = from_data(Case, asdict(self._importing))
            self.failure = Try(case=case, outcome=Outcome.CRASHED, message=describe_exit(event.status))

    def close(self) -> None:
        was_running, self.is_usable = self.is_usable is not False, False
        super().close()
        if was_running:
            self._process.end()

    def serves(self, wanted: protocol.PytestRequest, *, names_cases: bool) -> bool:
        """Whether it has the hooks and the test files that a template for `wanted` would have."""
        own = self.request
        if wanted.record_lines > own.record_lines or wanted.record_margins > own.record_margins:
            return False
        # Spot checks need only the library, whatever test files and options came with it. So do replays on a base that
        # has no test of their ops.
        if wanted.conformance or (wanted.calls and wanted.is_baseline and own.import_only):
            return _session(replace(wanted, arguments=own.arguments)) == _session(own)
        # A retry names its cases and their files, so it does no harm that more files have been imported.
        has_files = names_cases and all(
            path.endswith(".py") and is_inside(path, own.paths) and path not in own.unneeded for path in wanted.paths
        )
        has_files |= (wanted.paths, wanted.unneeded, wanted.import_only) == (own.paths, own.unneeded, own.import_only)
        return has_files and _session(wanted) == _session(own)


def _session(request: protocol.PytestRequest) -> tuple[object, ...]:
    variables = {name: value for name, value in request.variables.items() if name != "TRITON_CACHE_DIR"}
    conventions = request.arguments, request.ops_by_marker, request.ignore_markers, request.reference_first
    return (
        request.device,
        request.library,
        request.scripts,
        request.ignore,
        conventions,
        request.op_names,
        request.ignore_ops,
        variables,
    )


class Templates:
    def __init__(self, slot: Slot, zygote: Callable[[], ForkServer], log_folder: Callable[[], Path]) -> None:
        self.all: list[TemplateServer] = []
        self.device_answers: dict[str, object] = {}
        self._slot = slot
        self._zygote = zygote
        self._log_folder = log_folder
        self._lock = threading.Lock()

    def get(self, wanted: protocol.PytestRequest, *, names_cases: bool = False) -> TemplateServer:
        """Returns the template for this request, and starts it first if there is none."""
        # A library that cannot be forked is not imported in vain for each of its suites.
        with self._lock:
            usable = (each for each in self.all if each.refusal or each.serves(wanted, names_cases=names_cases))
            return next(usable, None) or self._start(wanted)

    def trim(self) -> None:
        """Ends the oldest templates, to bound memory. Call it only while no job is using any."""
        self.drop(self.all[:-MAX_TEMPLATES])

    def _start(self, wanted: protocol.PytestRequest) -> TemplateServer:
        zygote, used = self._zygote(), {Path(each.request.cache_folder).parent.name for each in self.all}
        name = next(name for name in map("template-{}".format, count()) if name not in used)
        cache = zygote.workspace.scratch(name, "cache")
        request = replace(wanted, is_template=True, cache_folder=str(cache), device_answers=self.device_answers)
        self.all.append(TemplateServer(zygote, self._slot, request, self._log_folder() / f"{name}.log"))
        return self.all[-1]

    def of(self, checkout: Path) -> list[TemplateServer]:
        return [each for each in self.all if each.request.library.checkout == str(checkout)]

    def drop(self, templates: list[TemplateServer]) -> None:
        for template in list(templates):
            self.all.remove(template)
            template.close()
