"""A template is a pytest session that stops after collection, and forks the processes that run the cases.

Importing a large library takes far longer than testing one op. With a template, all jobs, lanes and retries of one
commit share that import. It happens in pytest's own order, so a `conftest.py` still comes before the library.

A fork cannot use a device, a thread or a connection that its parent started. So the template answers the usual queries
about the card without starting it, and refuses to serve if the import started any of them all the same. The worker
then imports the library in each process.
"""

import contextlib
import gc
import importlib
import os
import shutil
import socket
import stat
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from multiprocessing import get_context
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

from . import events
from .device import HAS_TRITON, card_module
from .environment import TRITON_PROPERTIES
from .events import send
from .fork_server import serve
from .launches import watching_launches
from .protocol import CACHE_DESCRIPTOR, SHARED_CACHE_PATH, PytestRequest, ServerReady, TemplateRefused

# No test misses these when the next job's checkout removes them, so they are no reason to import again.
IGNORED_FOLDERS = {"__pycache__", ".pytest_cache", ".benchmarks", ".hypothesis"}
# jemalloc handles a fork itself. pyarrow starts this thread, and transformers imports pyarrow if it is installed.
FORK_SAFE_THREADS = {"jemalloc_bg_thd"}


class Template:
    def __init__(self, request: PytestRequest, commands: int) -> None:
        """Create it just before pytest starts. `commands` is the socket on which it will serve."""
        self._request = request
        self._commands = socket.socket(fileno=commands)
        self._commands.set_inheritable(False)
        self._refusal: str | None = None
        self._is_importing = True
        shutil.rmtree(request.cache_folder, ignore_errors=True)
        _open_cache(request.cache_folder)
        self._threads, self._files = _threads(), _open_files()
        self._listing = _listing(request.library.checkout)
        self._patches = contextlib.ExitStack()
        self._patches.enter_context(mock.patch.object(os, "readlink", self._noting_cache(os.readlink)))
        if card := request.device.torch_device:
            answers = dict(request.device_answers)
            if properties := answers.pop(TRITON_PROPERTIES, None):
                self._patches.enter_context(answering_for_triton(properties))
            self._patches.enter_context(_answering(card_module(card), answers))
            self._patches.enter_context(watching_launches(lambda *_: self._refuse("launches a kernel")))
        sys.addaudithook(self._audit)
        gc.disable()  # An import makes many objects and little garbage. Each fork enables the collector again.

    def fork(self, preload: Sequence[str]) -> PytestRequest:
        """Call this after collection. It returns only in a forked process, with the request for that process."""
        if self._request.device.torch_device:
            warm_up(preload)
        self._patches.close()
        self._is_importing = False
        log, files = os.fstat(events.log), _open_files()
        cache_folders = self._check_state(files)
        if self._refusal:
            send(TemplateRefused(self._refusal))
            os._exit(0)
        sys.stdout.flush()
        sys.stderr.flush()
        ready = ServerReady(wrote_files=bool(_listing(self._request.library.checkout) - self._listing))
        request = serve(self._commands, ready)[0].request
        assert isinstance(request, PytestRequest)

        _separate_output(files, log)
        _separate_locks()
        _open_cache(request.cache_folder, cache_folders)
        _pass_cache_to_subprocesses()
        for name, value in request.variables.items():
            if os.environ.get(name) == self._request.variables.get(name):  # Otherwise the library has set it itself.
                os.environ[name] = value
        return request

    def _check_state(self, files: Mapping[int, str]) -> list[str]:
        """Notes any reason not to fork, and returns the empty folders that the import made in `{cache}`."""
        new = {number: path for number, path in files.items() if number not in self._files and not _is_capture(number)}
        opened = [path for path in new.values() if path not in (os.devnull, files[events.log])]
        if any(path.startswith("/dev/") for path in opened):
            self._refuse("starts the device")
        if _threads() - self._threads:
            if (child := os.fork()) == 0:  # Some thread pools, like that of OpenBLAS, stop safely at the first fork.
                os._exit(0)
            os.waitpid(child, 0)
        if started := _threads() - self._threads:
            names = ", ".join(each.name for each in threading.enumerate() if str(each.native_id) in started)
            self._refuse(f"starts threads, such as {names}" if names else "starts threads")
        for path in opened:
            self._refuse(f"leaves {path.removeprefix(f'{self._request.library.root}/')} open")
        cache = list(os.walk(self._request.cache_folder))
        if any(names for _, _, names in cache):
            self._refuse("writes to its cache folder")
        return [os.path.relpath(folder, self._request.cache_folder) for folder, _, _ in cache]

    def _refuse(self, reason: str) -> None:
        self._refusal = self._refusal or reason

    def _noting_cache(self, readlink: Any) -> Any:
        def noting(path: Any, **options: Any) -> Any:
            if str(path).startswith("/proc/") and str(path).endswith(f"/fd/{CACHE_DESCRIPTOR}"):
                self._refuse("resolves the path of its cache folder")  # All forks would then share that one folder.
            return readlink(path, **options)

        return noting

    def _audit(self, event: str, _: tuple[Any, ...]) -> None:
        if event == "tempfile.mkdtemp" and self._is_importing:
            frame: Any = sys._getframe(1)
            while frame.f_code.co_filename == tempfile.__file__:
                frame = frame.f_back
            if frame.f_code.co_filename.startswith(f"{self._request.library.checkout}/"):
                self._refuse("makes a temporary folder")  # Forks would share it, and the first to exit may remove it.


@contextlib.contextmanager
def _answering(module: Any, answers: Mapping[str, Any]) -> Iterator[None]:
    """Makes functions like `torch.cuda.device_count` return these answers, without starting the device.

    It swaps each function's code and not the function, because libraries keep references to them. So nothing of the
    stand-in is left to slow down a timed call.
    """
    functions = {name: function for name in answers if hasattr(function := getattr(module, name), "__code__")}
    originals = {function: function.__code__ for function in functions.values()}
    for name, function in functions.items():
        answer, variable = answers[name], f"_kernelfarm_{name}"
        function.__globals__[variable] = SimpleNamespace(**answer) if isinstance(answer, dict) else answer
        with contextlib.suppress(ValueError):  # A closure's code cannot be swapped.
            function.__code__ = eval(f"lambda *_, **__: {variable}").__code__
    try:
        yield
    finally:
        for function, code in originals.items():
            function.__code__ = code


@contextlib.contextmanager
def answering_for_triton(properties: Mapping[str, Any]) -> Iterator[None]:
    """Makes Triton's driver give these properties of the card, if the library creates that driver.

    Triton's own query fails until torch has started CUDA. A library that catches the error would go on to choose the
    block sizes for a smaller card, and we would test other kernels than its users run.
    """
    from triton.backends import backends

    def answering(create: Any) -> Any:
        def create_and_answer(driver: Any, *args: Any, **options: Any) -> None:
            create(driver, *args, **options)
            with contextlib.suppress(AttributeError):
                stack.enter_context(mock.patch.object(driver.utils, "get_device_properties", lambda _: {**properties}))

        return create_and_answer

    with contextlib.ExitStack() as stack:
        for backend in backends.values():
            stack.enter_context(mock.patch.object(backend.driver, "__init__", answering(backend.driver.__init__)))
        yield


def warm_up(modules: Sequence[str]) -> None:
    """Does once what each fork would otherwise do at its first launch or comparison."""
    for module in modules:
        with contextlib.suppress(Exception):
            importlib.import_module(module)
    for module in ("triton.compiler.compiler", "triton.runtime.cache") if HAS_TRITON else ():
        with contextlib.suppress(Exception):
            importlib.import_module(module).triton_key()  # This hashes the compiler's own files.


def _separate_output(files: Mapping[int, str], template_log: os.stat_result) -> None:
    """Gives a fork its own log, and its own temporary files for the output that pytest captures."""
    with contextlib.ExitStack() as stack:
        captures: dict[str, int] = {}
        for number, path in files.items():
            with contextlib.suppress(OSError):
                if os.path.samestat(os.fstat(number), template_log):
                    os.dup2(events.log, number, os.get_inheritable(number))
                elif _is_capture(number):
                    if path not in captures:
                        captures[path] = stack.enter_context(tempfile.TemporaryFile()).fileno()
                    os.dup2(captures[path], number, os.get_inheritable(number))


def _separate_locks() -> None:
    """Gives a fork its own copies of the `multiprocessing` locks that the import made.

    FlagGems holds such a lock while it compiles a kernel. If the forks shared it, they would compile one at a time, and
    one that crashed would block all others for good.
    """
    if not (module := sys.modules.get("multiprocessing.synchronize")):
        return
    for lock in list(sys.modules["multiprocessing.util"]._afterfork_registry.values()):
        if isinstance(lock, module.SemLock):
            old = lock._semlock
            module.SemLock.__init__(lock, old.kind, old._get_value(), old.maxvalue, ctx=get_context("fork"))


def _is_capture(descriptor: int) -> bool:
    """pytest captures output in temporary files that have no name, and empties them after each step."""
    file = os.fstat(descriptor)
    return stat.S_ISREG(file.st_mode) and not file.st_size and _open_path(descriptor).endswith(" (deleted)")


def _open_cache(folder: str, subfolders: Sequence[str] = (".",)) -> None:
    for subfolder in subfolders:
        os.makedirs(os.path.normpath(os.path.join(folder, subfolder)), exist_ok=True)
    os.dup2(opened := os.open(folder, os.O_RDONLY), CACHE_DESCRIPTOR)
    os.close(opened)


def _pass_cache_to_subprocesses() -> None:
    """The library may give a path below `SHARED_CACHE_PATH` to a compiler, which then needs the descriptor."""
    start = subprocess.Popen.__init__

    def start_with_cache(process: Any, *args: Any, **options: Any) -> None:
        if options.get("close_fds", True) and os.path.exists(SHARED_CACHE_PATH):
            options["pass_fds"] = (*options.get("pass_fds", ()), CACHE_DESCRIPTOR)
        start(process, *args, **options)

    mock.patch.object(subprocess.Popen, "__init__", start_with_cache).start()


def _threads() -> set[str]:
    threads = set()
    for thread in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):  # It has just ended.
            if (thread / "comm").read_text(errors="replace").strip() not in FORK_SAFE_THREADS:
                threads.add(thread.name)
    return threads


def _open_files() -> dict[int, str]:
    files = {}
    for name in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):  # One of them was the listing's own.
            files[int(name)] = _open_path(int(name))
    return files


def _open_path(descriptor: int) -> str:
    return os.readlink(f"/proc/self/fd/{descriptor}")


def _listing(checkout: str) -> set[tuple[str, str]]:
    entries = set()
    for folder, folders, files in os.walk(checkout):
        folders[:] = set(folders) - IGNORED_FOLDERS
        entries |= {(folder, name) for name in (*folders, *files)}
    return entries
