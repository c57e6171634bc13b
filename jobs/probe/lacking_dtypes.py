"""Finds the dtypes that a test case uses, so that it is not blamed for those that its vendor lacks."""

import ast
import contextlib
import functools
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from .identity import dtype_name

ALIASES = {"fp64": "float64", "double": "float64", "bf16": "bfloat16", "long": "int64"}


def dtypes_in(value: Any, name: str = "", depth: int = 4, *, tensors: bool = True) -> set[str]:
    """Finds the dtypes in named values: dtype objects, tensors, and strings whose name contains `dtype`."""
    if isinstance(value, torch.dtype) or (tensors and isinstance(value, torch.Tensor)):
        return {dtype_name(getattr(value, "dtype", value))}
    if isinstance(value, str) and "dtype" in name.lower():
        return {ALIASES.get(value, dtype_name(value))}
    if isinstance(value, (dict, tuple, list)) and depth:
        items = value.items() if isinstance(value, dict) else ((name, item) for item in value)
        return {dtype for key, item in items for dtype in dtypes_in(item, str(key), depth - 1, tensors=tensors)}
    return set()


def looped_dtypes(error: BaseException, is_test_code: Callable[[str], bool]) -> set[str]:
    """Returns the dtypes that a test's `for` loops had reached when `error` ended them.

    Tensors do not count here, because a loop over results also meets float64 references and int64 indices.
    """
    found: set[str] = set()
    for frame, line in traceback.walk_tb(error.__traceback__):
        file, variables = frame.f_code.co_filename, frame.f_locals
        if is_test_code(file):
            # A frame that went on after the error, and left the loop, no longer has the values that it had then.
            loops = (targets for lines, targets in _loops(file) if line in lines and frame.f_lineno in lines)
            names = {name for targets in loops for name in targets}
            found |= dtypes_in({name: variables[name] for name in names if name in variables}, tensors=False)
    return found


def uses_bfloat16(item: Any, error: BaseException, is_test_code: Callable[[str], bool]) -> bool:
    """Whether a failed case has bfloat16 among its parameters, or among the variables of the test's own code."""
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__) if is_test_code(frame.f_code.co_filename))
    variables = [dict(frame.f_locals) for frame in frames if frame.f_code.co_name != "<module>"]
    params = item.callspec.params if hasattr(item, "callspec") else {}
    # A variable may list all the dtypes that a loop goes through, so only single values count.
    return "bfloat16" in dtypes_in(params) | dtypes_in(variables, depth=2)


def with_bfloat16_note(message: str) -> str:
    """Adds the note to the first line, which is all that most views show."""
    first, newline, rest = message.partition("\n")
    return f"{first} (The interpreter's bfloat16 is not a card's, so this may pass on a card.){newline}{rest}"


@functools.cache
def _loops(file: str) -> list[tuple[range, list[str]]]:
    """Returns the lines of the body, and the variables, of each `for` loop in a file."""
    with contextlib.suppress(OSError, SyntaxError, ValueError):  # The code may have been generated.
        return [
            (
                range(loop.body[0].lineno, (loop.body[-1].end_lineno or 0) + 1),
                [node.id for node in ast.walk(loop.target) if isinstance(node, ast.Name)],
            )
            for loop in ast.walk(ast.parse(Path(file).read_bytes()))
            if isinstance(loop, ast.For)
        ]
    return []
