"""The library's own Python, kept running between jobs with torch imported. The other end is `probe/zygote.py`."""

import contextlib
import hashlib
import importlib.util
import json
import os
import select
import shutil
import signal
import subprocess
import time
from functools import cache
from pathlib import Path
from typing import Any

from jobs.vendors import JobFault, Seat

PROBE = Path(__file__).parent / "probe"
PROBE_NAME = "_kernelfarm_probe"
BROUGHT_ALONG = ("coverage", "expecttest")
START_SECONDS = 300
EXIT_SECONDS = 30
BOOTSTRAP = f"""
import sys
sys.path[:] = [entry for entry in sys.path if entry] + [sys.argv.pop()]
from {PROBE_NAME}.zygote import main
main(int(sys.argv.pop()))
"""

Event = dict[str, Any]


@cache
def probe_version() -> str:
    """Changes with the probe's code, since results of different probes are not comparable."""
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(PROBE.glob("*.py")))).hexdigest()[:16]


class LibraryPython:
    def __init__(self, executable: str, seat: Seat, folder: Path) -> None:
        """Starts the import at once, without waiting for it."""
        self._log = folder / "python.log"
        self._buffer = b""
        self._ready = False
        self._preload: set[str] = set()
        self.child: int | None = None
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith(("KERNELFARM_", "CELERY"))
        }
        self._events, writer = os.pipe()
        try:
            with self._log.open("wb") as log:
                self._process = subprocess.Popen(
                    [executable, "-c", BOOTSTRAP, str(writer), str(_bundle(folder / "bundle"))],
                    cwd=folder,
                    env=inherited | seat.variables(),
                    stdin=subprocess.PIPE,
                    stdout=log,
                    stderr=log,
                    pass_fds=[writer],
                    start_new_session=True,
                    bufsize=0,
                )
        except OSError as error:
            os.close(self._events)
            raise JobFault(f"cannot start {executable}: {error}") from error
        finally:
            os.close(writer)

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def fork(self, request: dict[str, Any]) -> None:
        """Starts a fresh process. Its events follow, the last being `exit`."""
        if not self._ready:
            event = self.next_event(START_SECONDS)
            if not event or event["event"] != "ready":
                self.close()
                output = self._log.read_text(errors="replace").strip()[-2000:]
                raise JobFault((event or {}).get("message") or f"the library's Python did not start: {output}")
            self._ready = True
        self._send(json.dumps(request | {"preload": sorted(self._preload)}).encode() + b"\n")

    def next_event(self, seconds: float) -> Event | None:
        deadline = time.monotonic() + seconds
        while True:
            line, newline, rest = self._buffer.partition(b"\n")
            if newline:
                self._buffer = rest
                with contextlib.suppress(ValueError):  # Blank, or cut short by a kill.
                    return self._track(json.loads(line))
            elif not select.select([self._events], [], [], max(0, deadline - time.monotonic()))[0]:
                return None
            elif data := os.read(self._events, 65536):
                self._buffer += data
            else:
                self._signal_child(signal.SIGKILL, group=True)
                return self._track({"event": "exit", "status": self._process.wait()})

    def _track(self, event: Event) -> Event:
        if event["event"] in ("started", "exit"):
            self.child = event.get("pid")
        self._preload.update(event.get("preload", ()))
        return event

    def ask_for_stack(self) -> None:
        self._signal_child(signal.SIGUSR1, group=False)
        time.sleep(0.1)

    def end_child(self) -> None:
        """Ends the forked process and all that it started, and waits until they are gone."""
        self._send(b"\n")
        while event := self.next_event(EXIT_SECONDS):
            if event["event"] == "exit":
                return
        self.close()
        raise JobFault("the library's process could not be ended; the card's driver may be stuck")

    def ask_to_stop(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()

    def close(self) -> None:
        self.ask_to_stop()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5 if self._ready else 0)
        if self.is_alive:
            self._signal_child(signal.SIGKILL, group=True)
            self._process.kill()
            self._process.wait()

    def __del__(self) -> None:
        if hasattr(self, "_process"):
            os.close(self._events)

    def _send(self, data: bytes) -> None:
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError, ValueError):  # Its death shows as an `exit` event.
            while data:
                data = data[self._process.stdin.write(data) :]

    def _signal_child(self, number: int, *, group: bool) -> None:
        if self.child:
            with contextlib.suppress(ProcessLookupError):
                (os.killpg if group else os.kill)(self.child, number)


def _bundle(folder: Path) -> Path:
    """The only code of ours that the library's Python can see. Nothing is installed there."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    (folder / PROBE_NAME).symlink_to(PROBE)
    for package in BROUGHT_ALONG:
        if (spec := importlib.util.find_spec(package)) and spec.origin:
            (folder / package).symlink_to(Path(spec.origin).parent)
    return folder
