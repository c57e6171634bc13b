"""The worker's side of the probe's fork servers: it sends them commands, and reads their children's events.

The other side is `probe/fork_server.py`.
"""

import contextlib
import os
import select
import signal
import socket
import subprocess
import threading
import time
import weakref
from collections.abc import Sequence
from pathlib import Path

from jobs.faults import JobFault
from jobs.machines.vendors import Slot
from jobs.probe import protocol
from jobs.processes.library_python import PROBE, START_SECONDS, probe_command
from jobs.workspaces.limits import Limit
from jobs.workspaces.workspace import Workspace

EXIT_SECONDS = 30
Request = protocol.ObserveRequest | protocol.SuiteRequest


class EventPipe:
    def __init__(self) -> None:
        self._buffer = b""
        self._reader, self.writer = os.pipe()
        weakref.finalize(self, os.close, self._reader)

    def next(self, seconds: float) -> protocol.ProbeEvent | None:
        """Returns the next event, or None after `seconds`. Raises `EOFError` once no process can write to it."""
        deadline = time.monotonic() + seconds
        while True:
            line, newline, rest = self._buffer.partition(b"\n")
            if newline:
                self._buffer = rest
                # The line is blank, or its writer was killed.
                with contextlib.suppress(ValueError, KeyError, TypeError):
                    event: protocol.ProbeEvent = protocol.decode(line)
                    return event
            elif not select.select([self._reader], [], [], max(0, deadline - time.monotonic()))[0]:
                return None
            elif data := os.read(self._reader, 65536):
                self._buffer += data
            else:
                raise EOFError


class ForkServer:
    """A process that forks a child for each request. Several threads may use it at once."""

    def __init__(self, commands: socket.socket, slot: Slot, workspace: Workspace) -> None:
        self.workspace = workspace
        self.preload: set[str] = set()
        self._commands = commands  # Unlike a pipe, a socket can carry open files.
        self._commands.settimeout(START_SECONDS)
        weakref.finalize(self, commands.close)
        self._vendor_imports = slot.definition.imports if slot.card or slot.target else ()
        self._lock = threading.Lock()

    def fork(self, request: Request, log: Path, extra_file: int | None = None) -> "ProbeProcess":
        """Starts a fresh process that serves the request, and that holds `extra_file` open while it runs."""
        fork = protocol.ForkCommand(request, self._vendor_imports, sorted(self.preload), Limit.OUTPUT_MB.bytes())
        data, events, (control, theirs) = protocol.encode(fork), EventPipe(), socket.socketpair()
        # The log is passed as an open file, so a job needs no access to its folder and cannot swap it for a link.
        with theirs, open(events.writer, "wb"), log.open("ab") as opened, self._lock:
            files = [opened.fileno(), events.writer, theirs.fileno(), *([] if extra_file is None else [extra_file])]
            _send(self._commands, protocol.FORK, files, len(data).to_bytes(protocol.LENGTH_BYTES, "big") + data)
        return ProbeProcess(self, events, control)

    def ask_to_stop(self) -> None:
        with contextlib.suppress(OSError):
            self._commands.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        """Ends the server and all of its children."""
        self.ask_to_stop()


class ProbeProcess:
    """One forked process. Read its events with `next_event`, up to `ChildExited`."""

    def __init__(self, server: ForkServer, events: EventPipe, control: socket.socket) -> None:
        self._server = server
        self._events = events
        self._control = control
        weakref.finalize(self, control.close)
        self._pid: int | None = None

    def next_event(self, seconds: float) -> protocol.ProbeEvent | None:
        """Returns the next event, or None after `seconds`. If its watcher dies, that is a `ChildExited` too."""
        try:
            event = self._events.next(seconds)
        except EOFError:
            self._server.workspace.end_group(self._pid)
            event = protocol.ChildExited(-signal.SIGKILL)
        match event:
            case protocol.ChildStarted():
                self._pid = event.pid
            case protocol.ChildExited():
                self._pid = None
            case protocol.SessionFinished():
                self._server.preload.update(event.preload)
        return event

    def ask_for_stack(self) -> None:
        _send(self._control, protocol.DUMP_STACK)
        time.sleep(0.1)

    def end(self) -> None:
        """Kills the process and all that it started, and waits until they are gone."""
        _send(self._control, protocol.KILL)
        while event := self.next_event(EXIT_SECONDS):
            if isinstance(event, protocol.ChildExited):
                return
        self._server.workspace.end_group(self._pid)
        self._server.close()
        raise JobFault("the library's process could not be ended; the card's driver may be stuck")


class Zygote(ForkServer):
    """The library's own Python, which stays alive between jobs with torch imported."""

    def __init__(self, executable: str, slot: Slot, folder: Path, workspace: Workspace) -> None:
        """Starts the zygote, without waiting until it has imported torch."""
        commands, theirs = socket.socketpair()
        super().__init__(commands, slot, workspace)
        self._log = folder / "python.log"
        self._events = EventPipe()
        self._is_ready = False
        checkout, writer = PROBE.parents[1], self._events.writer
        arguments = {
            "events_descriptor": writer,
            "cores": slot.card.cores if slot.card else (),
            "needs_triton": slot.torch_device != "cpu",
            # An editable install of Kernelfarm would let the library import our `tests`, `jobs` and `kernels`.
            "hidden": None if checkout.name in ("site-packages", "dist-packages") else str(checkout.resolve()),
        }
        with theirs, open(writer, "wb"), self._log.open("wb") as log:
            command = probe_command(executable, "zygote", arguments, folder, copy=workspace.is_confined)
            self._process = workspace.start(
                command, slot.variables(), cwd=folder, stdin=theirs, stdout=log, stderr=log, pass_fds=[writer]
            )

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def fork(self, request: Request, log: Path, extra_file: int | None = None) -> ProbeProcess:
        with self._lock:
            if not self._is_ready:
                self._wait_until_ready()
        return super().fork(request, log, extra_file)

    def close(self) -> None:
        super().close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5 if self._is_ready else 0)
        if self.is_alive:
            self._process.kill()
            self._process.wait()

    def _wait_until_ready(self) -> None:
        event = None
        with contextlib.suppress(EOFError):
            event = self._events.next(START_SECONDS)
        if not isinstance(event, protocol.ServerReady):
            self.close()
            if isinstance(event, protocol.ProbeFault):
                raise JobFault(event.message)
            output = self._log.read_text(errors="replace").strip()[-2000:]
            raise JobFault(f"the library's Python did not start: {output}")
        self._is_ready = True


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"the process exited with status {status}"
    return f"the process was ended by signal {-status} ({signal.strsignal(-status)})"


def _send(receiver: socket.socket, command: bytes, files: Sequence[int] = (), data: bytes = b"") -> None:
    with contextlib.suppress(ConnectionError):  # If the receiver has died, `next_event` reports that.
        socket.send_fds(receiver, [command], files)
        receiver.sendall(data)
