"""Parses a source file into statements and functions as coverage.py does, and describes how a commit changed it."""

import ast
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from importlib.util import decode_source

CACHED_FILES = 64  # Most runs execute the same few shared files, which are also the longest.


@dataclass(frozen=True, kw_only=True)
class Function:
    name: str
    outermost: str  # The top-level function or class that it is, or lies in.
    body: frozenset[int]  # Its statements, with those of functions inside it.
    is_kernel: bool
    runs_in_compiler: bool  # It runs during compilation, so it does not run if the kernel is cached.


@dataclass(frozen=True, kw_only=True)
class SourceFile:
    blob: str
    text: tuple[str, ...]
    statements: frozenset[int]  # The first line of each statement.
    first_lines: dict[int, int]  # Maps each line of a multi-line statement to its first line.
    functions: tuple[Function, ...]

    @cached_property
    def kernel(self) -> frozenset[int]:
        """The statements of kernel bodies."""
        return frozenset().union(*(function.body for function in self.functions if function.is_kernel))

    def statements_at(self, lines: Iterable[int]) -> frozenset[int]:
        return self.statements.intersection(self.first_lines.get(line, line) for line in lines)


@dataclass(frozen=True, kw_only=True)
class Hunk:
    """Lines of the base that the head replaces. For an insertion or a deletion, one range is empty."""

    old: range
    new: range


@dataclass(frozen=True, kw_only=True)
class FileChange:
    base_path: str | None  # None for a new file.
    hunks: tuple[Hunk, ...]

    @property
    def changed_lines(self) -> list[int]:
        return [line for hunk in self.hunks for line in hunk.new]

    def follow(self, base_line: int) -> int | None:
        """Where an unchanged line of the base is on the head."""
        if any(base_line in hunk.old for hunk in self.hunks):
            return None
        return base_line + sum(len(hunk.new) - len(hunk.old) for hunk in self.hunks if hunk.old.stop <= base_line)


@lru_cache(maxsize=CACHED_FILES)
def read_source(blob: str, content: bytes) -> SourceFile | None:
    """Parses a file. Returns None if it is not valid Python."""
    # Imported here, because most commands use the records above and never parse a file.
    from coverage.config import DEFAULT_EXCLUDE
    from coverage.exceptions import NotPython
    from coverage.parser import PythonParser

    try:
        text = decode_source(content) + "\n"
        parser = PythonParser(text=text, exclude="|".join(f"(?:{pattern})" for pattern in DEFAULT_EXCLUDE))
        with warnings.catch_warnings(action="ignore"):  # Don't warn about invalid escapes in the library's code.
            parser.parse_source()
            tree = ast.parse(text)
    except (NotPython, SyntaxError, ValueError, RecursionError):
        return None
    statements = frozenset(parser.statements)
    functions = (
        Function(
            name=node.name,
            outermost=top.name,
            body=statements.intersection(range(max(node.body[0].lineno, node.lineno + 1), (node.end_lineno or 0) + 1)),
            is_kernel="jit" in map(_last_name, node.decorator_list),
            runs_in_compiler="constexpr_function" in map(_last_name, node.decorator_list),
        )
        for top in _definitions(tree)
        for node in ast.walk(top)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    )
    return SourceFile(
        blob=blob,
        text=tuple(text.split("\n")),
        statements=statements,
        first_lines=parser.multiline_map,
        functions=tuple(functions),
    )


def _definitions(node: ast.AST) -> Iterator[ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield child
        else:
            yield from _definitions(child)


def _last_name(node: ast.expr) -> str:
    if isinstance(node, ast.Call):
        return _last_name(node.func)
    return str(getattr(node, "attr", getattr(node, "id", "")))
