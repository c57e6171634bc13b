"""Runs a script as `python script.py` would, but inside this process, and with its loops instrumented.

The script and its helper modules are rewritten in memory. Each `for` takes its values from `Sweeps.loop`, and asks
whether to go on after an error. Plotting packages are replaced, since nobody would see the plots.
"""

import ast
import builtins
import contextlib
import importlib.machinery
import importlib.metadata
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any
from unittest import mock

import torch

HOOKS = "__kernelfarm__"  # The builtin through which rewritten code reaches `loop`, `goes_on` and `nothing`.
PLOTTING = ("matplotlib", "seaborn", "plotly")


class Nothing:
    """Stands in for a plotting package or a table of results, and accepts whatever is done with it."""

    is_used = False

    def __call__(self, *_: Any, **__: Any) -> "Nothing":
        self.is_used = True
        return self

    def __getattr__(self, name: str) -> "Nothing":
        if name.startswith("__"):
            raise AttributeError(name)
        return self

    def __iter__(self) -> Iterator["Nothing"]:
        return iter((self, self))  # As in `figure, axes = plt.subplots()`.

    __getitem__ = __setitem__ = __call__


class Script:
    def __init__(self, path: Path, root: Path, benchmarks: Sequence[str], is_source: Callable[[str], bool]) -> None:
        self.path = path
        self._root = root
        self._folders = [path.parent, *(root / place for place in benchmarks)]
        self._is_source = is_source

    def preload(self) -> None:
        """Runs the script's leading imports of installed packages and of the library, so that a template shares them.

        Any other statement may prepare the next import, for example by setting a variable, so this stops there.
        """
        with contextlib.suppress(Exception):  # Running the script will report the error.
            tree = ast.parse(self.path.read_bytes())
            for node in tree.body[ast.get_docstring(tree) is not None :]:
                if not isinstance(node, (ast.Import, ast.ImportFrom)):
                    break
                if not any(name in PLOTTING or self._is_local(name) for name in _packages(node)):
                    exec(compile(ast.Module([node], []), str(self.path), "exec"), {})

    def _is_local(self, name: str) -> bool:
        places = (folder / entry for folder in (self.path.parent, self._root) for entry in (name, f"{name}.py"))
        return any(place.exists() and not self._is_source(str(place)) for place in places)

    def run(self, arguments: Sequence[str], hooks: Any) -> None:
        main = ModuleType("__main__")
        main.__file__ = str(self.path)
        main.__package__ = ".".join(self.path.parent.relative_to(self._root).parts)  # As with `python -m`.
        finder, own_main = _HelperFinder(self._is_helper), sys.modules["__main__"]
        setattr(builtins, HOOKS, hooks)
        with contextlib.ExitStack() as stack:
            stack.enter_context(_restoring_state())
            stack.enter_context(mock.patch.object(sys, "argv", [str(self.path), *arguments]))
            stack.enter_context(mock.patch.object(sys, "path", [str(self.path.parent), *sys.path]))
            at = sys.meta_path.index(importlib.machinery.PathFinder)
            for place, added in ((at, finder), (len(sys.meta_path) + 1, _OwnDistribution(self._root))):
                sys.meta_path.insert(place, added)
                stack.callback(sys.meta_path.remove, added)
            stack.callback(sys.modules.update, __main__=own_main)
            stack.callback(finder.forget)
            sys.modules["__main__"] = main
            stack.callback(vars(main).clear)  # Its tensors must not stay on the card.
            exec(_compiled(self.path.read_bytes(), str(self.path)), vars(main))

    def _is_helper(self, file: str) -> bool:
        is_near = any(map(Path(file).is_relative_to, self._folders))
        return is_near and "-packages" not in file and not self._is_source(file)


@contextlib.contextmanager
def _restoring_state() -> Iterator[None]:
    """A script expects a process of its own. This undoes the usual changes, which would affect the next script."""
    folder, device, dtype = os.getcwd(), torch.get_default_device(), torch.get_default_dtype()
    matmul = torch.backends.cuda.matmul
    try:
        with (
            mock.patch.dict(os.environ),
            torch.set_grad_enabled(torch.is_grad_enabled()),
            contextlib.ExitStack() as stack,
        ):
            with contextlib.suppress(RuntimeError):  # torch refuses to answer once its newer flags have been used.
                stack.callback(setattr, matmul, "allow_tf32", matmul.allow_tf32)
            yield
    finally:
        os.chdir(folder)
        torch.set_default_dtype(dtype)
        if torch.get_default_device() != device:
            torch.set_default_device(None if device.type == "cpu" else device)


class _HelperFinder:
    """Has a script's helper modules rewritten as they are imported."""

    def __init__(self, is_helper: Callable[[str], bool]) -> None:
        self._is_helper = is_helper
        self._names: list[str] = []

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        spec = importlib.machinery.PathFinder.find_spec(name, path, target)
        if not (spec and spec.origin and spec.origin.endswith(".py") and self._is_helper(spec.origin)):
            return None
        spec.loader = _RewritingLoader(name, spec.origin)
        self._names.append(name)
        return spec

    def forget(self) -> None:
        """Another script may have a different helper of the same name, like `utils`."""
        for name in self._names:
            sys.modules.pop(name, None)


class _RewritingLoader(importlib.machinery.SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        return _compiled(self.get_data(self.path), self.path)  # Bytecode files hold only the original code.


class _OwnDistribution:
    """Answers `importlib.metadata.version` for the library, which runs from its checkout and may not be installed."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def find_spec(self, *_: Any) -> None:
        return None

    def find_distributions(self, context: Any) -> Iterator[importlib.metadata.Distribution]:
        files = (self._root / name for name in ("pyproject.toml", "setup.cfg", "setup.py"))
        declared = "\n".join(file.read_text(errors="replace") for file in files if file.is_file())
        name = "[-_.]".join(map(re.escape, re.split("[-_.]", context.name or "")))
        if name and re.search(rf"""\bname\s*=\s*["']?{name}["',\s]""", declared, re.IGNORECASE):
            yield _Unreleased(context.name)


class _Unreleased(importlib.metadata.Distribution):
    def __init__(self, name: str) -> None:
        self._metadata = f"Name: {name}\nVersion: 0+unknown\n"

    def read_text(self, filename: str) -> str | None:
        return self._metadata if filename == "METADATA" else None

    def locate_file(self, path: Any) -> Any:
        return Path(path)


def _compiled(source: bytes, file: str) -> CodeType:
    tree = _Rewriter(os.path.basename(file)).visit(ast.parse(source, file))
    code: CodeType = compile(ast.fix_missing_locations(tree), file, "exec", dont_inherit=True)
    return code


class _Rewriter(ast.NodeTransformer):
    def __init__(self, name: str) -> None:
        self._name = name
        self._loops = 0

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        """Leaves generators alone, since their loops stay open while other code runs."""
        return node if any(isinstance(each, ast.Yield) for each in ast.walk(node)) else self.generic_visit(node)

    def visit_GeneratorExp(self, node: ast.GeneratorExp) -> ast.AST:
        return node

    def visit_comprehension(self, node: ast.comprehension) -> ast.AST:
        self.generic_visit(node)
        if not node.is_async:
            self._follow(node)
        return node

    def visit_For(self, node: ast.For) -> ast.AST:
        self.generic_visit(node)
        guard: Any = _parsed(
            f"try: pass\nexcept Exception:\n if not {HOOKS}.goes_on({self._follow(node)!r}): raise", node
        )
        guard.body, node.body = node.body, [guard]
        return node

    def _follow(self, node: ast.For | ast.comprehension) -> str:
        self._loops += 1
        site = f"{self._name} {self._loops}"  # A line number would change with every comment.
        call: Any = _parsed(f"{HOOKS}.loop(..., {site!r}, {_variables(node.target)!r})", node.iter)
        call.value.args[0], node.iter = node.iter, call.value
        return site

    def visit_Import(self, node: ast.Import | ast.ImportFrom) -> ast.AST:
        if not all(name in PLOTTING for name in _packages(node)) or node.names[0].name == "*":
            return node
        names = (each.asname or each.name.partition(".")[0] for each in node.names)
        return _parsed(f"{' = '.join(names)} = {HOOKS}.nothing", node)

    visit_ImportFrom = visit_Import


def _parsed(statement: str, place: ast.AST) -> ast.stmt:
    """Parses generated code, and gives it the position of `place` for tracebacks."""
    (tree,) = ast.parse(statement).body
    for node in ast.walk(tree):
        ast.copy_location(node, place)
    return tree


def _variables(target: ast.expr) -> Any:
    return tuple(map(_variables, target.elts)) if isinstance(target, (ast.Tuple, ast.List)) else ast.unparse(target)


def _packages(node: ast.Import | ast.ImportFrom) -> list[str]:
    """The top-level packages that a statement imports from. A relative import gives "."."""
    if isinstance(node, ast.ImportFrom):
        return ["." if node.level else (node.module or "").partition(".")[0]]
    return [each.name.partition(".")[0] for each in node.names]
