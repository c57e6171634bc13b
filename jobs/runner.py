"""One worker's means of doing jobs: its seat, its folder, and the library's Python."""

import contextlib
import fcntl
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from jobs import checkout
from jobs.python import START_SECONDS, LibraryPython
from jobs.supervisor import Supervisor, describe_exit
from jobs.vendors import JobFault, Seat, is_really
from results.records import Environment, JobKind, Lease, Origin, Results, TreeEntry, is_inside

MAX_LOG_BYTES = 256 * 1024

Report = Callable[[Results], None]


class Runner:
    def __init__(self, seat: Seat, executable: str, folder: Path) -> None:
        self._seat = seat
        self._executable = executable
        self._folder = folder.resolve()
        self._log = self._folder / "job.log"
        self._python: LibraryPython | None = None
        self._environment: Environment | None = None
        self._starting = threading.Lock()
        self._closed = False
        with contextlib.suppress(JobFault):  # The first job meets it again, and reports it.
            self._running_python()

    def close(self) -> None:
        """May be called from another thread while a job runs."""
        with self._starting:
            self._closed = True
            if self._python:
                self._python.close()

    def environment(self) -> Environment:
        if self._environment is None:
            self._environment = self._observe()
        return self._environment

    def run(self, lease: Lease, entries: list[TreeEntry], fetch: checkout.Fetch, report: Report) -> None:
        self._log.write_bytes(b"")
        folder = self._folder / "checkouts" / lease.settings.name / "tree"
        checkout.sync(folder, entries, fetch)
        request = self._request(lease, folder)
        with self._card_to_ourselves(report):
            for _ in range(lease.task.rounds if request["paths"] else 0):
                Supervisor(self._running_python, request, lease.settings.timeout, report).run()

    def log(self) -> str:
        with contextlib.suppress(FileNotFoundError), self._log.open("rb") as log:
            log.seek(max(0, self._log.stat().st_size - MAX_LOG_BYTES))
            return log.read().decode(errors="replace").replace("\0", "")
        return ""

    def _running_python(self) -> LibraryPython:
        with self._starting:
            if self._closed:
                raise JobFault("the worker is stopping")
            if not (self._python and self._python.is_alive):
                if self._python:
                    self._python.close()
                self._python = LibraryPython(self._executable, self._seat, self._folder)
            return self._python

    def _observe(self) -> Environment:
        python, seat = self._running_python(), self._seat
        python.fork({"do": "observe", "torch_device": seat.torch_device, "log": str(self._log)})
        events = {}
        while "exit" not in events:
            if not (event := python.next_event(START_SECONDS)):
                python.end_child()
                raise JobFault("the card did not answer")
            events[event.pop("event")] = event
        if "fault" in events:
            raise JobFault(events["fault"]["message"])
        if not (seen := events.get("environment")):
            raise JobFault(f"on a first look at the card, {describe_exit(events['exit']['status'])}")
        if seat.card and not is_really(seat.vendor, card=seen["card"], torch=seen["torch"]):
            raise JobFault(f"expected a card of {seat.vendor}, but torch {seen['torch']} found {seen['card']}")
        return Environment(
            origin=Origin.MEASURED if seat.card else Origin.INTERPRETED,
            vendor=seat.vendor,
            driver=seat.card.driver if seat.card else None,
            **seen,
        )

    def _request(self, lease: Lease, folder: Path) -> dict[str, Any]:
        settings, task = lease.settings, lease.task
        root = folder / lease.root
        paths, others = settings.tests, settings.benchmarks
        if task.kind is JobKind.PERFORMANCE:
            paths, others = others, paths
        ignore = [other for other in others if not any(is_inside(path, [other]) for path in paths)]
        if task.cases and not task.in_context:
            files = dict.fromkeys(case.partition("::")[0] for case in task.cases)
            paths = tuple(file for file in files if is_inside(file, paths) and not is_inside(file, ignore))
        return {
            "do": "pytest",
            "kind": task.kind,
            "checkout": str(folder),
            "root": str(root),
            "source": settings.source,
            "paths": [path for path in paths if (root / path).exists()],
            "ignore": ignore,
            "ops_by": settings.ops,
            "ignore_markers": settings.ignore_markers,
            "ops": task.ops,
            "cases": task.cases,
            "in_context": task.in_context,
            "vendor": self._seat.vendor,
            "lacks": self._seat.lacks,
            "torch_device": self._seat.torch_device,
            "log": str(self._log),
        }

    @contextlib.contextmanager
    def _card_to_ourselves(self, report: Report) -> Iterator[None]:
        """Keeps the jobs of every Kernelfarm on this machine off one another's card."""
        if not self._seat.card:
            yield
            return
        path = Path(tempfile.gettempdir(), f"kernelfarm-{self._seat.card.uuid}.lock")
        lock = os.open(path, os.O_RDONLY if path.exists() else os.O_RDONLY | os.O_CREAT, 0o644)
        try:
            while not try_to_lock(lock):
                report(Results())
                time.sleep(0.2)
            yield
        finally:
            os.close(lock)


def try_to_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
