"""The zygote: a fork server that imports torch once, and forks a fresh child for each request.

A fork takes a tenth of the time of that import. The zygote itself never touches the card or imports the library.
"""

import atexit
import contextlib
import gc
import importlib.util
import os
import socket
import sys
import traceback
from typing import NoReturn

from . import events, protocol
from .events import send
from .fork_server import serve


def main(events_descriptor: int, cores: list[int], needs_triton: bool, hidden: str | None) -> NoReturn:
    """Serves the worker's commands. `hidden` is a folder to remove from the import path."""
    os.set_inheritable(events_descriptor, False)
    events.pipe = events_descriptor
    if cores:
        os.sched_setaffinity(0, cores)  # Threads inherit this, so it has to come before any starts.
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != hidden]
    gc.disable()
    triton = ["triton.testing"] if needs_triton or importlib.util.find_spec("triton") else []
    for module in ("torch", *triton, "pytest", f"{__package__}.conformance_session"):
        try:
            importlib.import_module(module)
        except Exception as error:
            traceback.print_exc()
            send(protocol.ProbeFault(f"{sys.executable} cannot import {module.partition('.')[0]}: {error}"))
            os._exit(1)

    fork, files = serve(socket.socket(fileno=os.dup(0)), protocol.ServerReady(), _warm_up_during_check)
    status = 1
    try:
        atexit._clear()
        _serve_request(fork, files)
        atexit._run_exitfuncs()
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        with contextlib.suppress(Exception):
            sys.stdout.flush()
            sys.stderr.flush()
        os._exit(status)


def _warm_up_during_check(fork: protocol.ForkCommand) -> None:
    """While a card is checked and the first job is checked out, the zygote has time to do what every child needs."""
    if isinstance(fork.request, protocol.ObserveRequest) and fork.request.torch_device:
        from . import pytest_session, template

        template.warm_up(pytest_session.LAZY_MODULES)


def _serve_request(fork: protocol.ForkCommand, files: list[int]) -> None:
    from . import build_command, conformance_session, environment, pytest_session

    for module in fork.vendor_imports:  # These may touch the card, so they are imported only after the fork.
        try:
            importlib.import_module(module)
        except Exception as error:
            send(protocol.ProbeFault(f"{sys.executable} cannot import {module}, which the vendor needs: {error}"))
            return
    match fork.request:
        case protocol.ObserveRequest():
            environment.observe(fork.request)
        case protocol.PytestRequest():
            pytest_session.run(fork.request, files)
        case protocol.BuildRequest():
            build_command.run(fork.request)
        case protocol.ConformanceRequest():
            conformance_session.run(fork.request)
