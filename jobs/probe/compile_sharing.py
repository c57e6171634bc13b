"""Spreads the compiling of autotuning candidates over the machine's cores, and compiles each kernel only once.

Triton's autotuner compiles its candidates one after another. The lanes of a job, and both sides of a run, would also
compile the same kernels at the same moment, since none of them finds the others' work in the cache until it is done.
"""

import contextlib
import contextvars
import fcntl
import functools
import os
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from .device import HAS_TRITON
from .identity import long_digest

THREADS = 8  # Triton's front end holds the GIL, so more threads gain little.
MOST_CANDIDATES = 64  # A library with a larger search space probably tries only a part of it.


def compile_in_threads(tuner: Any, configs: Sequence[Any], meta: dict[str, Any]) -> None:
    """Compiles the candidates of the tuner's current call, without launching them. This needs Triton 3.6 or later."""
    import triton

    def compile_all() -> None:
        with ThreadPoolExecutor(THREADS) as threads, triton.AsyncCompileMode(threads, ignore_errors=True):
            for config in configs[:MOST_CANDIDATES]:
                if not config.pre_hook:  # A hook may change the arguments, and with them the kernel.
                    tuner.fn.run(*tuner.nargs.values(), **meta | config.all_kwargs() | {"warmup": True})

    with contextlib.suppress(Exception):  # The autotuner compiles what is left, and knows how to handle the errors.
        contextvars.copy_context().run(compile_all)  # After an error, Triton 3.6 would stay in the asynchronous mode.


class SharedCompiler:
    """Wraps Triton's compiler, so that it waits for a process that is compiling the same kernel.

    It also adds up the time in which any thread compiles or waits, for the report of where a run's time went.
    """

    def __init__(self, *, is_on_card: bool) -> None:
        self._seconds, self._since, self._threads = 0.0, 0.0, 0
        self._counting = threading.Lock()
        if not (is_on_card and HAS_TRITON):
            return
        import triton.compiler

        original = triton.compiler.compile

        @functools.wraps(original)
        def compile_once(src: Any, target: Any = None, options: Any = None, *args: Any, **kwargs: Any) -> Any:
            with self._timed(), _only_process_compiling(src, target, options):
                return original(src, target, options, *args, **kwargs)

        triton.compiler.compile = compile_once

    def take_seconds(self) -> float:
        seconds, self._seconds = self._seconds, 0.0
        return seconds

    @contextlib.contextmanager
    def _timed(self) -> Iterator[None]:
        self._count(1)
        try:
            yield
        finally:
            self._count(-1)

    def _count(self, change: int) -> None:
        with self._counting:
            now = time.monotonic()
            self._seconds += (now - self._since) * bool(self._threads)
            self._since, self._threads = now, self._threads + change


@contextlib.contextmanager
def _only_process_compiling(source: Any, *settings: Any) -> Iterator[None]:
    """Holds a lock for this kernel. The lock only saves time, so a kernel for which it fails is compiled without it."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(Exception):
            # Files directly in the cache would change its time, from which benchmarks learn that they have compiled.
            folder = Path(os.environ["TRITON_CACHE_DIR"], "kernelfarm-locks")
            folder.mkdir(parents=True, exist_ok=True)
            file = folder / long_digest([source.hash(), *settings])
            lock = stack.enter_context(file.open("w"))
            fcntl.flock(lock, fcntl.LOCK_EX)
            stack.callback(fcntl.flock, lock, fcntl.LOCK_UN)  # Closing is not enough if a fork holds a copy of it.
            stack.callback(file.unlink, missing_ok=True)
        yield
