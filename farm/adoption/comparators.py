"""Finds a library's own comparison helpers by reading its code, for `init` to list under `comparators`."""

import ast
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path

from jobs.probe.ops import TEST_FILE
from results.model.settings import is_inside

IN_TESTS = re.compile(rb"^def ((?!test)\w*(?:assert|check|close|(?<!li)near|compare|verify|equal)\w*)\(", re.MULTILINE)
IN_SOURCE = re.compile(rb"^def (_?assert\w*)\(", re.MULTILINE)  # There, a name like `isclose` is that of an op.
MEASURED = ("torch.testing.assert_close", "torch.allclose")  # A helper that calls one of these needs no listing.
DISTANCES = ("isclose", "allclose", "assert_allclose", "dist", "sub", "cosine_similarity")


def find_comparators(root: Path, files: Iterable[str], source: Sequence[str], tests: Sequence[str]) -> list[str]:
    """The dotted names of the functions that tests call to compare two tensors by arithmetic of their own."""
    paths = [path for path in files if path.endswith(".py") and is_inside(path, [*source, *tests])]
    texts = {path: (root / path).read_bytes() for path in paths if (root / path).is_file()}
    calls = re.compile(rb"(?<!def )\b(\w+)\(")
    called = {name.decode() for path in texts if TEST_FILE.search(path) for name in set(calls.findall(texts[path]))}
    found = []
    for path, text in texts.items():
        likely = IN_TESTS if is_inside(path, tests) else IN_SOURCE
        if names := called & {name.decode() for name in likely.findall(text)}:
            module = re.sub(r"(/__init__)?\.py$", "", path).replace("/", ".")
            found += [f"{module}.{name}" for name in _comparing(text, names) if re.fullmatch(r"[\w.-]+", module)]
    return sorted(found)


def _comparing(text: bytes, names: set[str]) -> Iterator[str]:
    try:
        with warnings.catch_warnings(action="ignore"):
            functions = {node.name: node for node in ast.parse(text).body if isinstance(node, ast.FunctionDef)}
    except (SyntaxError, ValueError, RecursionError):
        return
    for name in names & functions.keys():
        nodes = list(ast.walk(functions[name]))
        if any(isinstance(node, ast.Call) and ast.unparse(node.func) in MEASURED for node in nodes):
            continue
        # The probe measures the first two tensors, so it is the leading parameters that must be compared.
        leading = [each.arg for each in functions[name].args.args[:3]]
        decides = any(isinstance(node, ast.Assert | ast.Raise | ast.Compare) for node in nodes)
        if decides and any(_takes_distance(nodes, {*pair}, functions) for pair in pairwise(leading)):
            yield name


def _takes_distance(nodes: list[ast.AST], pair: set[str], functions: dict[str, ast.FunctionDef]) -> bool:
    """Whether the two variables are subtracted, or are passed together to a function that subtracts."""
    for node in nodes:
        if _is_subtraction(node) and isinstance(node, ast.BinOp):
            operands = [node.left, node.right]
        elif isinstance(node, ast.Call):
            callee = functions.get(name := ast.unparse(node.func))
            subtracts = callee and len(node.args) == 2 and any(map(_is_subtraction, ast.walk(callee)))
            operands = node.args[:2] if subtracts or name.rpartition(".")[2] in DISTANCES else []
        else:
            continue
        if set(map(_variable, operands)) == pair:
            return True
    return False


def _is_subtraction(node: ast.AST) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.Sub)


def _variable(node: ast.expr) -> str | None:
    """The variable of an expression like `x.detach().float()`."""
    while isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        node = node.func.value
    return node.id if isinstance(node, ast.Name) else None
