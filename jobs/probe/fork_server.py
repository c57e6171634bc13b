"""Forks a process for each of the worker's commands. The zygote and the templates both serve in this way.

Each child has a watcher as its parent. The watcher kills the child's descendants when the child ends, and kills the
child when the worker's socket closes, so nothing outlives a worker however it dies. The worker's side is
`jobs/processes/fork_servers.py`.
"""

import contextlib
import ctypes
import faulthandler
import gc
import importlib
import os
import select
import signal
import socket
import traceback
from collections.abc import Callable
from pathlib import Path

from . import events, protocol
from .events import send

PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36
WATCH_SECONDS = 0.2


def serve(
    commands: socket.socket,
    ready: protocol.ServerReady,
    after_fork: Callable[[protocol.ForkCommand], None] | None = None,
) -> tuple[protocol.ForkCommand, list[int]]:
    """Serves until the socket closes. It returns only in a new child, with the command and its extra open file."""
    try:
        _prctl(PR_SET_CHILD_SUBREAPER, 1)
        send(ready)
        while True:
            command, files, _, _ = socket.recv_fds(commands, 1, 4)
            if not command:
                break
            length = int.from_bytes(_receive(commands, protocol.LENGTH_BYTES), "big")
            fork = protocol.decode(_receive(commands, length))
            for module in fork.preload:
                with contextlib.suppress(Exception):  # Preloading only saves time: the child imports what it needs.
                    importlib.import_module(module)
            gc.freeze()  # Otherwise the child's collector would scan torch's objects, and so copy their pages.
            if os.fork() == 0:
                commands.close()
                _fork_and_watch(fork, files)
                return fork, files[3:]
            for file in files:
                os.close(file)
            if after_fork:
                after_fork(fork)
            with contextlib.suppress(ChildProcessError):  # Reap the watchers that have ended.
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
    except (ConnectionError, EOFError):
        pass
    except BaseException:
        traceback.print_exc()
    _end_orphans()
    os._exit(0)


def _receive(worker: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := worker.recv(size - len(data))):
            raise EOFError
        data += more
    return data


def _fork_and_watch(fork: protocol.ForkCommand, files: list[int]) -> None:
    """Runs in the watcher, and returns only in its child."""
    log, pipe, control = files[:3]
    os.dup2(pipe, events.pipe, inheritable=False)
    os.close(pipe)
    _prctl(PR_SET_CHILD_SUBREAPER, 1)
    if (child := os.fork()) == 0:
        os.close(control)
        _set_up_child(log)
        return
    with socket.socket(fileno=control) as worker:
        status = _watch(child, log, fork.max_output_bytes, worker)
    for file in files[3:]:  # We hold the card's lock until here, because some descendants close what they inherit.
        os.close(file)
    send(protocol.ChildExited(status))
    os._exit(0)


def _set_up_child(log: int) -> None:
    os.setsid()
    _prctl(PR_SET_PDEATHSIG, signal.SIGKILL)
    os.dup2(null := os.open(os.devnull, os.O_RDONLY), 0)
    os.close(null)
    os.dup2(log, 1)
    os.dup2(log, 2)
    faulthandler.enable(log)
    faulthandler.register(signal.SIGUSR1, log)  # The worker asks for the stack of a hung case before killing it.
    events.log = log
    gc.enable()
    send(protocol.ChildStarted(os.getpid()))


def _watch(child: int, log: int, limit: int, worker: socket.socket) -> int:
    """Waits until the child exits, is to be killed, or prints more than `limit` bytes. Returns its exit status."""
    wake_reader, wake_writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(wake_writer)
    is_flooding = False
    while not is_flooding and not os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        _bound_log(log, limit)
        ready = select.select([worker.fileno(), wake_reader], [], [], WATCH_SECONDS)[0]
        if worker.fileno() in ready:
            if worker.recv(1) != protocol.DUMP_STACK:  # The command is KILL, or the worker is gone.
                break
            os.kill(child, signal.SIGUSR1)
        if wake_reader in ready:
            os.read(wake_reader, 4096)
        is_flooding = _captured_bytes(child, log) > limit

    for kill in (os.killpg, os.kill):
        with contextlib.suppress(ProcessLookupError):
            kill(child, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    _end_orphans()
    if is_flooding:
        with contextlib.suppress(OSError):
            os.write(log, f"\nKernelfarm killed it for printing more than {limit / 1e6:g} MB.\n".encode())
    return -signal.SIGXFSZ if is_flooding else status


def _bound_log(log: int, limit: int) -> None:
    """Frees the disk space of an overlong log. Its length stays the same, since the worker keeps offsets into it."""
    if (size := os.fstat(log)).st_blocks * 512 > limit:
        os.ftruncate(log, 0)
        os.ftruncate(log, size.st_size)


def _captured_bytes(child: int, log: int) -> int:
    """Returns the size of the output that pytest has captured in temporary files, which it will read into memory."""
    try:
        files = [os.stat(f"/proc/{child}/fd/{number}") for number in (1, 2)]
    except OSError:
        return 0
    return max(0 if os.path.samestat(file, os.fstat(log)) else file.st_size for file in files)


def _end_orphans() -> None:
    """Kills the descendants that left the child's process group. As their subreaper, we have become their parent."""
    with contextlib.suppress(ChildProcessError):
        while True:
            os.waitpid(-1, os.WNOHANG)
            for stat in Path("/proc").glob("[0-9]*/stat"):
                with contextlib.suppress(OSError, IndexError):
                    if int(stat.read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                        os.kill(int(stat.parent.name), signal.SIGKILL)
                        os.waitpid(int(stat.parent.name), 0)


def _prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, int(value), 0, 0, 0)
