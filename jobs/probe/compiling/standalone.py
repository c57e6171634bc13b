"""Writes a script that shows a kernel's compile error with Triton alone: no card, no torch and no library."""

import ast
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import triton.language as tl
from triton.compiler import ASTSource, CompiledKernel
from triton.runtime.jit import JITFunction

from .errors import causes, frames

OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg", "waves_per_eu", "matrix_instr_nonkdim", "kpack")
SCRIPT = """\
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import *
from triton.compiler.compiler import *
{definitions}

source = ASTSource({name}, {signature}, {constants}, {attributes})
kernel = triton.compile(source, target={target}, options={options})
assert kernel.metadata.shared <= {limit}, f"out of shared memory: it needs {{kernel.metadata.shared:,}}"
"""


def script_for(error: BaseException, target: Any, shared_memory: int) -> str:
    """Returns an empty text if the error came before Triton had the signature, or if a value cannot be written."""
    scopes = [frame.f_locals for each in causes(error) for frame, _ in frames(each)]
    for scope in reversed(scopes):
        loaded = scope.get("self") if isinstance(scope.get("self"), CompiledKernel) else None
        source, options = (loaded.src, loaded.metadata) if loaded else (scope.get("src"), scope.get("options"))
        if isinstance(source, ASTSource) and options:
            options = options if isinstance(options, Mapping) else {key: getattr(options, key, None) for key in OPTIONS}
            writer = _Writer()
            try:
                parts = {"name": writer.text(source.fn), "constants": writer.text(source.constants)}
            except ValueError:
                return ""
            return SCRIPT.format(
                definitions="\n".join([*sorted(writer.imports), *(f"\n\n{each}" for each in writer.functions)]),
                signature=source.signature,
                attributes=source.attrs,
                target=target,
                options={key: options[key] for key in OPTIONS if options.get(key) is not None},
                limit=shared_memory,
                **parts,
            )
    return ""


class _Writer:
    """Copies a kernel and the functions that it calls, with the library's global names replaced by their values."""

    def __init__(self) -> None:
        self.imports: set[str] = set()
        self.functions: list[str] = []
        self._names: dict[int, str] = {}

    def text(self, value: Any) -> str:
        """Returns an expression for a value. Raises `ValueError` if there is none."""
        if isinstance(value, tl.constexpr):
            return self.text(value.value)
        if isinstance(value, dict):
            return f"{{{', '.join(f'{key!r}: {self.text(each)}' for key, each in value.items())}}}"
        if isinstance(value, (tuple, list)):
            return f"({''.join(f'{self.text(each)}, ' for each in value)})"
        if isinstance(value, float):
            return f"float('{value}')"
        if value is None or isinstance(value, (int, str)):
            return repr(value)
        if type(value) is tl.dtype:
            return f"tl.dtype({value.name!r})"
        module = value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None) or ""
        if module.partition(".")[0] in ("triton", *sys.stdlib_module_names) and hasattr(value, "__name__"):
            self.imports.add(f"import {module}")
            return module if isinstance(value, ModuleType) else f"{module}.{value.__name__}"
        if isinstance(value, JITFunction):
            return self._names.get(id(value)) or self._copy(value)
        raise ValueError(value)

    def _copy(self, function: Any) -> str:
        tree: Any = ast.parse(function.src).body[0]
        name: str = tree.name
        while name in self._names.values():
            name += "_"
        self._names[id(function)] = tree.name = name
        own = {each.arg for each in ast.walk(tree) if isinstance(each, ast.arg)}
        own |= {each.id for each in ast.walk(tree) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}
        scope = {key: value for key, value in function.fn.__globals__.items() if key not in own and value is not tl}
        self.functions.append(f"@triton.jit\n{ast.unparse(_Inliner(self, scope).visit(tree))}")
        return name


class _Inliner(ast.NodeTransformer):
    def __init__(self, writer: _Writer, scope: Mapping[str, Any]) -> None:
        self._writer = writer
        self._scope = scope

    def visit_Name(self, node: ast.expr) -> Any:
        first, *path = ast.unparse(node).split(".")
        if first not in self._scope or not all(map(str.isidentifier, path)):
            return self.generic_visit(node)
        value = self._scope[first]
        while path and isinstance(value, ModuleType) and not value.__name__.startswith("triton"):
            if not hasattr(value, path[0]):
                raise ValueError(path[0])
            value = getattr(value, path.pop(0))
        if isinstance(value, (int, float, str)) and value is self._scope[first]:
            raise ValueError(first)  # Triton may refuse a global that is no constexpr, and would accept its value.
        return ast.parse(".".join([self._writer.text(value), *path]), mode="eval").body

    visit_Attribute = visit_Name
