"""Finds a library's benchmark scripts for `init`, and the ops that they belong to."""

import posixpath
import re
import shlex
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePosixPath

from farm.adoption.op_names import bare_name
from jobs.probe.benchmark_scripts.files import is_for_pytest, may_be_script, starts_itself
from jobs.probe.ops import TEST_FILE, markers_in_text, op_of_file
from results.model.settings import is_inside

TIMER = re.compile(r"\b(do_bench\w*|perf_report|\w+_autorange)\(|torch\.utils(\.| import )benchmark")
DOWNLOADS = re.compile(r"download|load_dataset|from_pretrained|urllib|https?://\S+\.(t?gz|zip)", re.IGNORECASE)
IMPORTED = re.compile(r"^\s*(?:from|import) +(\.*)([\w.]+)", re.MULTILINE)
OP_OPTION = re.compile(r"""add_argument\(\s*["'](--(?:op|operator|kernel)s?)["']""")
# Where a script for many ops has the values of that option: `choices=["add", "mul"]`, or `register(name="add")`.
OP_VALUES = re.compile(r"""\bchoices=[\[(]([^\])]*)|\bname=(["']\w+["'])""")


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
    parts = {path: [path, *_imports(path, text(path), files, bases)] for path in runnable}
    timed = [path for path in runnable if any(TIMER.search(text(each)) for each in parts[path])]
    tested = [path for path in test_files if is_inside(path, tests)]
    ops = {op for path in tested for op in [bare_name(op_of_file(path)), *markers_in_text(text(path))]}
    commands: dict[str, list[str]] = {}
    runners = []
    for path in timed:
        if option := OP_OPTION.search(text(path)):
            values = _values_by_op([text(each) for each in parts[path] if not is_inside(each, source)], ops)
            runners += [path] if values.keys() - commands.keys() else []
            commands = {op: [shlex.join([path, option[1], value])] for op, value in values.items()} | commands
    scripts = [path for path in timed if may_be_script(path, ["."]) and path not in runners]
    if not (scripts or runners or suites):
        # An example that times itself is better than nothing, unless it needs the network.
        scripts = [path for path in timed if not DOWNLOADS.search(text(path))]
    for script in scripts:
        if (op := _op_of(script, ops)) != op_of_file(script):
            commands.setdefault(op, []).append(shlex.quote(script))
    scripts += runners

    def place(script: str) -> str:
        """Its folder, so that later scripts are included, unless that would also run something else."""
        folder = posixpath.dirname(script)
        beside = (path for path in runnable if may_be_script(path, [folder]) and posixpath.dirname(path) != folder)
        holds_more = any(is_inside(path, [folder]) for path in [*source, *test_files]) or not set(beside) <= set(
            scripts
        )
        is_found = may_be_script(script, [folder]) or script in runners
        return folder if folder and is_found and not holds_more else script

    places = {place(script) for script in scripts if not may_be_script(script, suites)}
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
    return alike[0] if len(alike) == 1 else _op_within(own, ops) or own


def _op_within(name: str, ops: Collection[str]) -> str | None:
    """The longest op whose words are in a name: `chunk_linear_attn` is about `linear_attn`, and not about `attn`."""
    return max(sorted(op for op in ops if f"_{op}_" in f"_{name}_"), key=len, default=None)


def _values_by_op(texts: list[str], ops: Collection[str]) -> dict[str, str]:
    """The value of `--op` for each tested op. A second one, with more words, is probably another op."""
    values = re.findall(r"""["'](\w+)["']""", " ".join(map("".join, OP_VALUES.findall("\n".join(texts)))))
    found: dict[str, str] = {}
    for value in sorted(values, key=lambda value: value.count("_")):
        if op := _op_within(value, ops):
            found.setdefault(op, value)
    return dict(sorted(found.items()))
