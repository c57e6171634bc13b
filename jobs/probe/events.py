"""Sends events to the worker, one line of JSON each. They are written at once, so that a crash loses nothing."""

import os
import time
from dataclasses import replace

from .protocol import CaseBoundary, CaseEnded, ProbeCase, ProbeEvent, ProcessPaused, encode

# The file descriptors of the pipe to the worker and of the job's log. A process has one of each, set by the zygote.
pipe = log = -1


def send(event: ProbeEvent) -> None:
    if isinstance(event, CaseBoundary):
        event = replace(event, log_size=os.fstat(log).st_size)
    # The leading newline ends any half-written line that a killed process left in the pipe.
    data = b"\n" + encode(event) + b"\n"
    while data:
        data = data[os.write(pipe, data) :]


def pause_until(file: str) -> None:
    """Tells the worker that this process is waiting, and returns when the worker has created `file`."""
    send(ProcessPaused())
    seconds = 0.001  # Most answers come at once. A long wait must not disturb the timing of another process.
    while not os.path.exists(file):
        time.sleep(seconds := min(2 * seconds, 0.02))


def failure(case: ProbeCase, message: str, detail: str, root: str, cause: str | None = None) -> CaseEnded:
    """Returns the event for a failed test case or import."""
    return CaseEnded(case, "failed", shorten(message, root=root), shorten(detail, 6000, root), cause)


def describe_error(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def shorten(text: object, limit: int = 1000, root: str = "") -> str:
    """Makes a text safe for any store and terminal: valid Unicode without NUL, cut in the middle if it is too long.

    Paths below `root` become relative to it.
    """
    text = str(text).replace(root + os.sep, "") if root else str(text)
    clean = text.encode(errors="backslashreplace").decode().replace("\0", "\\0")
    return clean if len(clean) <= limit else f"{clean[: limit // 2]}\n[...]\n{clean[-limit // 2 :]}"
