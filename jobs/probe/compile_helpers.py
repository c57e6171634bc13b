"""Lets other processes compile a benchmark's kernels in parallel.

Timing needs the card to itself but compiling does not, and with a cold cache compiling is most of the time. So a
benchmark process that finds itself compiling pauses, and the worker starts helpers. They all go through the same
benchmarks, and the first helper to reach a case calls it once, which fills Triton's cache.
"""

import os
import time
from collections.abc import Callable
from typing import Any

from .events import pause_until
from .identity import digest

WORTH_HELP_SECONDS = 2  # Ask for helpers after this much compiling. They take a few seconds to start.


class CompileWatch:
    def __init__(self, helpers_done_file: str | None) -> None:
        self._done_file = helpers_done_file
        self._seconds = 0.0

    def first_call(self, fn: Callable[[], Any]) -> None:
        """Calls `fn`. Once enough time has gone to compiling, it pauses until the helpers are done."""
        cache = os.environ["TRITON_CACHE_DIR"]
        before, start = _changed_at(cache), time.monotonic()
        fn()
        if _changed_at(cache) != before:
            self._seconds += time.monotonic() - start
        if self._done_file and self._seconds > WORTH_HELP_SECONDS and not os.path.exists(self._done_file):
            pause_until(self._done_file)


def claim(folder: str, case: str) -> bool:
    """Returns True for the first helper that asks for this case.

    Fixed shares would be uneven: one helper would get the same slow shape in every dtype.
    """
    try:
        os.mkdir(os.path.join(folder, digest(case, 64)))
    except FileExistsError:
        return False
    return True


def _changed_at(folder: str) -> int | None:
    return os.stat(folder).st_mtime_ns if os.path.isdir(folder) else None
