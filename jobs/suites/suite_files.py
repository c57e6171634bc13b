"""Finds out from their text which test files can hold an op's cases, so that pytest can skip the others.

Importing all test files of a large library takes far longer than testing one op.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import lru_cache, partial
from pathlib import Path

from jobs.probe.benchmark_scripts.files import runs_of
from jobs.probe.ops import NOT_OPS, TEST_FILE, final_names, markers_in_text, op_of_file
from results.model.settings import Settings, is_inside

COMPUTED_MARKERS = re.compile(r"add_marker|getattr\(\s*(pytest\.)?mark\b|\bmark\.__getattr__")
MAX_BYTES = 16 * 2**20


def computes_markers(text: str) -> bool:
    """Whether a file may give markers that its text does not name. Most files need no search, which is slow."""
    return ("add_marker" in text or "getattr" in text) and bool(COMPUTED_MARKERS.search(text))


class SuiteFiles:
    def __init__(self, root: Path, paths: Sequence[str], ignore: Sequence[str], settings: Settings) -> None:
        self._settings = settings
        self._ops: dict[str, set[str]] = {}
        self._computed_markers: set[str] = set()  # Test files whose text does not show all of their markers.
        self._shared_markers: set[str] = set()
        texts: dict[str, str] = {}
        helpers: dict[str, set[str]] = {}
        self._all_needed = False
        found = {
            file for path in paths for file in ([root / path] if path.endswith(".py") else (root / path).rglob("*.py"))
        }
        found |= {root / folder / "conftest.py" for path in paths for folder in Path(path).parents}
        for file in sorted(found):
            name = str(file.relative_to(root))
            if not file.is_file() or is_inside(name, ignore):
                continue
            # We don't follow a link, which could lead to any file that the worker can read.
            if file.is_symlink() or file.stat().st_size > MAX_BYTES:
                self._all_needed = True
                continue
            text = texts[name] = file.read_text(errors="replace") if settings.ops == "marker" else ""
            markers = set(markers_in_text(text)) - NOT_OPS - set(settings.ignore_markers)
            if TEST_FILE.search(name):
                self._ops[name] = markers
                if computes_markers(text):
                    self._computed_markers.add(name)
            elif runs := runs_of(
                name, partial(file.read_text, errors="replace"), settings.benchmarks, settings.scripts.commands
            ):
                self._ops[name] = {op for op, _ in runs}
            elif markers or computes_markers(text):
                helpers[name] = markers
        # A helper module may give its markers to any test, if something imports it.
        for name, markers in helpers.items():
            stem = Path(name).stem
            if stem in ("conftest", "__init__") or any(stem in text for other, text in texts.items() if other != name):
                self._shared_markers |= markers
                self._all_needed |= computes_markers(texts[name])

    def unneeded(self, ops: Collection[str] | None) -> set[str]:
        """Returns the test files that certainly hold no case of these ops."""
        if self._all_needed or (ops is None and not self._settings.ignore_ops):
            return set()

        def is_wanted(names: Iterable[str]) -> bool:
            return any(ops is None or op in ops for op in self._named(names))

        if ops is not None and is_wanted(self._shared_markers):
            return set()
        return {
            file
            for file, markers in self._ops.items()
            if not is_wanted([*markers, op_of_file(file), *(self._shared_markers if ops is None else ())])
            and file not in self._computed_markers
        }

    def all_ops(self) -> list[str]:
        return self.ops_of(self._ops)

    def is_everything(self, files: set[str]) -> bool:
        """Whether these are all of the suite's test files."""
        return bool(files) and len(files) == len(self._ops)

    def ops_of(self, files: Collection[str]) -> list[str]:
        return self._named({op for file in files for op in self._ops[file] or [op_of_file(file)]})

    def _named(self, names: Iterable[str]) -> list[str]:
        return final_names(names, self._settings.op_names, self._settings.ignore_ops)


def suite_files(root: Path, paths: Sequence[str], ignore: Sequence[str], settings: Settings) -> SuiteFiles:
    """Reads a suite once for all jobs that use its checkout. Call `forget_suite_files` when a checkout may change."""
    return _readers[root](root, tuple(paths), tuple(ignore), settings)


def forget_suite_files(checkout: Path) -> None:
    for root in [root for root in list(_readers) if root.is_relative_to(checkout)]:
        del _readers[root]


_readers: dict[Path, Callable[..., SuiteFiles]] = defaultdict(lambda: lru_cache(maxsize=8)(SuiteFiles))
