"""Finds a library's benchmark scripts for `init`, and the ops that they belong to."""

import posixpath
import re
import shlex
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath

from jobs.probe.benchmark_scripts.files import is_for_pytest, may_be_script, starts_itself
from jobs.probe.ops import TEST_FILE, markers_in_text, op_of_file
from results.model.settings import is_inside

TIMER = re.compile(r"\b(do_bench\w*|perf_report|\w+_autorange)\(|torch\.utils(\.| import )benchmark")
DOWNLOADS = re.compile(r"download|load_dataset|from_pretrained|urllib|https?://\S+\.(t?gz|zip)", re.IGNORECASE)
IMPORTED = re.compile(r"^\s*(?:from|import) +(\.*)([\w.]+)", re.MULTILINE)


@dataclass(frozen=True)
class FoundScripts:
    benchmarks: list[str]  # The whole `benchmarks` setting.
    commands: dict[str, list[str]]  # For the scripts whose names are not those of their ops.
    others: list[str]  # Scripts that also time something, but that we cannot run without being told how.


def find_scripts(root: Path, python: list[str], source: list[str], tests: list[str], suites: list[str]) -> FoundScripts:
    """`python` has the library's Python files, and `suites` the folders that seem to hold pytest benchmarks."""
    text = cache(lambda path: (root / path).read_text(errors="replace"))
    test_files = [path for path in python if TEST_FILE.search(path)]
    collected = [path for path in test_files if "__main__" not in text(path) or not _is_script(text(path))]
    suites = [each for each in suites if any(is_inside(path, [each]) for path in collected)]
    outside = [path for path in python if not (TEST_FILE.search(path) or is_inside(path, source + tests))]
    runnable = [path for path in outside if _is_script(text(path))]
    files, bases = set(python), [".", *map(posixpath.dirname, source)]
    timed = [
        path
        for path in runnable
        if any(TIMER.search(text(each)) for each in [path, *_imports(path, text(path), files, bases)])
    ]
    # Without real benchmarks, an example that times itself is better than nothing, unless it needs the network.
    scripts = [path for path in timed if may_be_script(path, ["."])]
    scripts = scripts or ([] if suites else [path for path in timed if not DOWNLOADS.search(text(path))])

    def place(script: str) -> str:
        """Its folder, so that later scripts are included, unless that would also run something else."""
        folder = posixpath.dirname(script)
        beside = (path for path in runnable if may_be_script(path, [folder]) and posixpath.dirname(path) != folder)
        holds_more = any(is_inside(path, [folder]) for path in [*source, *test_files]) or not set(beside) <= set(
            scripts
        )
        return folder if folder and may_be_script(script, [folder]) and not holds_more else script

    places = {place(script) for script in scripts if not may_be_script(script, suites)}
    ops = {
        op for path in test_files if is_inside(path, tests) for op in [op_of_file(path), *markers_in_text(text(path))]
    }
    commands: dict[str, list[str]] = {}
    for script in scripts:
        if (op := _op_of(script, ops)) != op_of_file(script):
            commands.setdefault(op, []).append(shlex.quote(script))
    outermost = [each for each in sorted(places) if not is_inside(each, places - {each})]
    return FoundScripts([*suites, *outermost], commands, [path for path in timed if path not in scripts])


def _is_script(text: str) -> bool:
    return starts_itself(text) and not is_for_pytest(text)


def _imports(path: str, text: str, files: Collection[str], bases: list[str]) -> list[str]:
    """The library's files that this one imports directly. A script's timer is often in a shared runner."""
    folder, found = posixpath.dirname(path), []
    for dots, module in IMPORTED.findall(text):
        for base in [posixpath.join(folder, *[".."] * (len(dots) - 1))] if dots else [folder, *bases]:
            found.append(posixpath.normpath(f"{base or '.'}/{module.replace('.', '/')}.py"))
    return [each for each in found if each in files]


def _op_of(script: str, ops: Collection[str]) -> str:
    """The tested op that a script is named after, allowing for other spelling or a shortened name."""
    own = op_of_file(script)
    if own in ("main", "run", "bench", "benchmark"):
        own = PurePosixPath(script).parent.name or own

    def spelling(name: str) -> str:
        return re.sub(r"[_-]", "", name.lower()).removesuffix("s")

    alike = [op for op in ops if spelling(op) == spelling(own)] or [op for op in ops if op.startswith(f"{own}_")]
    return alike[0] if len(alike) == 1 else own
