"""The pipe to the worker: one JSON object a line, written as things happen so that a crash loses nothing."""

import json
import os
from typing import Any

CASE_BOUNDS = ("importing", "unimportable", "begin", "end")


class Events:
    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._descriptor = descriptor
        self.log: int | None = None

    def send(self, event: str, **fields: Any) -> None:
        if self.log is not None and event in CASE_BOUNDS:  # The worker may read this after more was printed.
            fields["log_size"] = os.fstat(self.log).st_size
        # The leading newline ends whatever half line a killed process left.
        data = b"\n" + json.dumps({"event": event, **fields}).encode() + b"\n"
        while data:
            data = data[os.write(self._descriptor, data) :]


def shorten(text: object, limit: int) -> str:
    """Text that any store and terminal can hold: valid Unicode, no NUL, and both ends of what is too long."""
    clean = str(text).encode(errors="backslashreplace").decode().replace("\0", "\\0")
    return clean if len(clean) <= limit else f"{clean[: limit // 2]}\n[...]\n{clean[-limit // 2 :]}"
