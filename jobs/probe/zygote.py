"""Imports torch once, then forks a fresh process for each request: a fork costs a tenth of the import.

It never touches the card or the library itself. It ends each child's descendants with the child, and itself when the
worker's pipe closes, so nothing outlives a worker however that dies.
"""

import atexit
import contextlib
import ctypes
import faulthandler
import gc
import importlib
import json
import os
import select
import signal
import sys
import traceback
from pathlib import Path
from typing import Any, NoReturn

from .events import Events

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36


def main(events_descriptor: int) -> NoReturn:
    events = Events(events_descriptor)
    _prctl(PR_SET_CHILD_SUBREAPER, 1)
    # An editable install of Kernelfarm would offer the library our `tests`, `jobs` and `kernels`.
    checkout = Path(__file__).resolve().parents[2]
    if (checkout / "pyproject.toml").exists() and checkout.name not in ("site-packages", "dist-packages"):
        sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != checkout]
    gc.disable()
    for module in ("torch", "triton.testing", "pytest", f"{__package__}.session"):
        try:
            importlib.import_module(module)
        except Exception as error:
            traceback.print_exc()
            events.send("fault", message=f"{sys.executable} cannot import {module.partition('.')[0]}: {error}")
            os._exit(1)

    with contextlib.suppress(BrokenPipeError), open(0, "rb", buffering=0) as requests:
        events.send("ready")
        for line in requests:
            if line.strip():  # An empty line asks to end the child, which may just have ended by itself.
                events.send("exit", status=_serve(json.loads(line), events))
    os._exit(0)


def _serve(request: dict[str, Any], events: Events) -> int:
    for module in request["preload"]:
        with contextlib.suppress(Exception):  # Only a saving of time: the child imports what it needs.
            importlib.import_module(module)
    gc.freeze()  # Spares the child from scanning, and so copying, torch's objects.
    wake_reader, wake_writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(wake_writer)
    child = os.fork()
    if child == 0:
        _be_child(request, events)
    while not os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        if 0 in select.select([0, wake_reader], [], [])[0]:
            break
        os.read(wake_reader, 4096)
    signal.set_wakeup_fd(-1)
    os.close(wake_reader)
    os.close(wake_writer)

    for kill in (os.killpg, os.kill):
        with contextlib.suppress(ProcessLookupError):
            kill(child, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    _end_orphans()
    return status


def _end_orphans() -> None:
    """Descendants that left the child's process group have been handed to us, as their subreaper."""
    with contextlib.suppress(ChildProcessError):
        while True:
            os.waitpid(-1, os.WNOHANG)
            for stat in Path("/proc").glob("[0-9]*/stat"):
                with contextlib.suppress(OSError, IndexError):
                    if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                        os.kill(int(stat.parent.name), signal.SIGKILL)
                        os.waitpid(int(stat.parent.name), 0)


def _be_child(request: dict[str, Any], events: Events) -> NoReturn:
    status = 1
    try:
        os.setsid()
        _prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        atexit._clear()
        gc.enable()
        log = os.open(request["log"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(log, 1)
        os.dup2(log, 2)
        faulthandler.enable(log)
        faulthandler.register(signal.SIGUSR1, log)  # The worker asks where a hung case is before ending it.
        events.send("started", pid=os.getpid())

        from . import environment, session

        (environment.observe if request["do"] == "observe" else session.run)(request, events)
        atexit._run_exitfuncs()
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        with contextlib.suppress(Exception):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(status)


def _prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, int(value), 0, 0, 0)
