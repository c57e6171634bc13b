"""Decides which ops a test belongs to, from its markers or its file's name. The planner uses this too."""

import re
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import PurePath
from typing import Any

# Markers that never name an op: those of pytest and its common plugins, and the usual categories.
NOT_OPS = frozenset(
    {
        *("filterwarnings", "parametrize", "skip", "skipif", "tryfirst", "trylast", "usefixtures", "xfail"),
        *("anyio", "asyncio", "benchmark", "flaky", "forked", "hypothesis", "no_cover", "order", "timeout"),
        *("cpu", "cuda", "gpu", "interpreter", "nightly", "serial", "slow", "smoke", "xdist_group"),
    }
)
TEST_FILE = re.compile(r"(^|/)(test_[^/]*|[^/]*_test)\.py$")
AFFIXES = re.compile(r"^(test_)?(bench(mark)?_)?|_(test|bench|benchmark|perf)$")


def op_of_file(file: str) -> str:
    stem = PurePath(file).stem
    return AFFIXES.sub("", stem) or stem


def ops_of_markers(markers: Iterable[str], ignored: Collection[str], library_names: Collection[str]) -> list[str]:
    """Returns the markers that name ops.

    If some of them are names in the library, the others are taken for categories, like `inplace`.
    """
    candidates = sorted({marker for marker in markers if marker not in NOT_OPS and marker not in ignored})
    return [marker for marker in candidates if marker in library_names] or candidates


def final_names(ops: Iterable[str], op_names: Iterable[Sequence[Any]], ignore_ops: Collection[str]) -> list[str]:
    """Applies the settings `op_names` and `ignore_ops` to the names that markers or files give."""

    def matches(op: str, patterns: Iterable[str]) -> bool:
        return any(fnmatchcase(op, pattern) for pattern in patterns)

    renamed = {op: next((name for name, patterns in op_names if matches(op, patterns)), op) for op in ops}
    return sorted({new for old, new in renamed.items() if not (matches(old, ignore_ops) or matches(new, ignore_ops))})


def markers_in_text(text: str) -> list[str]:
    """Finds the markers in a file's text, without importing it."""
    return re.findall(r"mark(?<!\wmark)\.(\w+)", text)  # A pattern that starts with `\b` is many times slower.
