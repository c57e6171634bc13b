"""Executed lines, by coverage.py. They are sent after each case, so a later crash does not take them along."""

import contextlib
import os
import re
from collections import defaultdict
from pathlib import Path

from .events import Events


class LineRecorder:
    def __init__(self, root: Path, source: list[str], events: Events) -> None:
        os.environ.pop("COVERAGE_CORE", None)
        import coverage

        paths = [re.sub(r"[\[\]*?]", "?", str(root / entry)) for entry in source]
        self._coverage = coverage.Coverage(
            data_file=None, config_file=False, include=[pattern for path in paths for pattern in (path, f"{path}/*")]
        )
        self._coverage.set_option("run:disable_warnings", ["no-data-collected", "no-ctracer", "trace-changed"])
        # The sys.monitoring core reports a line only once, so not for each op. Without the C tracer this falls back to
        # the one in Python. Releases that lack the option never choose sys.monitoring.
        with contextlib.suppress(coverage.CoverageException):
            self._coverage.set_option("run:core", "ctrace")
        self._root = root
        self._events = events
        self._sent: dict[tuple[str | None, str], set[int]] = defaultdict(set)
        self._coverage.start()

    def flush(self, ops: list[str]) -> None:
        """Credit what ran since the last flush to `ops`, or without any, to importing."""
        data = self._coverage.get_data()
        for path in data.measured_files():
            lines = set(data.lines(path) or ())
            for op in ops or (None,):
                if new := lines - self._sent[op, path]:
                    self._sent[op, path] |= new
                    self._events.send("executed", op=op, file=os.path.relpath(path, self._root), lines=sorted(new))
        data.erase()

    def stop(self) -> None:
        self._coverage.stop()
