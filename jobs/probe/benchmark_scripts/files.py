"""Decides which files are benchmark scripts, and how each is run. The worker and the planner use this too."""

import ast
import re
import shlex
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import PurePath
from typing import Any

from ..ops import TEST_FILE, op_of_file

NAME = re.compile(r"bench|(^|_)perf(_|$)")
HAS_TESTS = re.compile(r"^(def test|class Test)", re.MULTILINE)
STARTING_CALL = re.compile(r"(main|run|bench|do_bench|timeit).*|.*autorange")


def may_be_script(path: str, benchmarks: Sequence[str]) -> bool:
    """Whether the `benchmarks` setting names this file, or a folder in which it is named like a benchmark."""
    if not path.endswith(".py") or TEST_FILE.search(path):
        return False
    is_inside = any(place == "." or path.startswith(f"{place}/") for place in benchmarks)
    return path in benchmarks or (is_inside and bool(NAME.search(PurePath(path).stem)))


def starts_itself(text: str) -> bool:
    """A helper module only defines things. A script has a main guard, or starts its benchmarks at the top level."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            body = ast.parse(text.removeprefix("\ufeff")).body
    except (SyntaxError, ValueError, RecursionError):
        return True  # Running it reports the error, and a newer Python may not even have one.
    nodes = [node for each in body if not isinstance(each, (ast.FunctionDef, ast.ClassDef)) for node in ast.walk(each)]
    called = (ast.unparse(node.func).rpartition(".")[2] for node in nodes if isinstance(node, ast.Call))
    has_guard = any(isinstance(node, ast.Constant) and node.value == "__main__" for node in nodes)
    return has_guard or any(map(STARTING_CALL.fullmatch, called))


def is_for_pytest(text: str) -> bool:
    """A script may have functions named like tests too, but then it calls them itself."""
    return bool(HAS_TESTS.search(text)) and (bool(re.search("pytest|unittest", text)) or not starts_itself(text))


def runs_of(
    path: str, read: Callable[[], str], benchmarks: Sequence[str], commands: Iterable[Sequence[Any]]
) -> list[tuple[str, list[str]]]:
    """The op and the arguments of each run of this file. It has no runs unless it is a benchmark script."""
    given = [(op, shlex.split(line)) for op, lines in commands for line in lines]
    if runs := [(op, words[1:]) for op, words in given if words[0] == path]:
        return runs
    if not may_be_script(path, benchmarks) or is_for_pytest(text := read()):
        return []
    return [(op_of_file(path), [])] if path in benchmarks or starts_itself(text) else []
