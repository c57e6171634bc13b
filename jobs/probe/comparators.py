"""Wraps the helpers that the `comparators` setting names, and reads from a call what was compared and how strictly."""

import contextlib
import inspect
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from numbers import Real
from types import ModuleType
from typing import Any

import torch

EXPECTED = re.compile(r"(^|_)(ref|reference|expect|expected|want|gold|golden|desired|target|truth)(_|$)")
# What a numeric parameter means, by its name. The first match decides.
TOLERANCES = {
    "rtol": re.compile(r"(^|_)(rtol|rel_tol)$"),
    "atol": re.compile(r"(^|_)(atol|abs_tol)$"),
    "ratio": re.compile(r"(^|_)ratio$"),
    "limit": re.compile(r"(^|_)(tol|tolerance|thresh|threshold|max_(diff|err|error))$"),
}


@dataclass(frozen=True)
class Compared:
    actual: Any
    expected: Any
    tolerances: dict[str, float]  # Its keys are among those of `TOLERANCES`.


def read_call(helper: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Compared | None:
    """The first two tensors are the compared ones. As in torch, the second is the reference, unless names differ."""
    bound = inspect.signature(helper).bind(*args, **kwargs)
    bound.apply_defaults()
    values = {**bound.arguments, **kwargs}  # The second part has those that went into `**kwargs`.
    tensors = [name for name, value in values.items() if isinstance(value, torch.Tensor)][:2]
    if len(tensors) < 2:
        return None
    actual, expected = sorted(tensors, key=lambda name: bool(EXPECTED.search(name)))
    tolerances: dict[str, float] = {}
    for name, value in values.items():
        meaning = next((meaning for meaning, pattern in TOLERANCES.items() if pattern.search(name)), None)
        if meaning and isinstance(value, Real):
            tolerances.setdefault(meaning, float(value))
    return Compared(values[actual], values[expected], tolerances)


class ComparatorFinder:
    """An import hook that wraps each helper as its module is imported, before any test can import it by name."""

    def __init__(self, names: Sequence[str], root: str, wrap: Callable[[Any], Any]) -> None:
        self._helpers = [(module, function) for module, _, function in (name.rpartition(".") for name in names)]
        self._last_parts = {module.rpartition(".")[2] for module, _ in self._helpers}
        self._root = root
        self._wrap = wrap

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name.rpartition(".")[2] not in self._last_parts:
            return None
        later = (each for each in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(each, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in later)), None)
        if spec and spec.loader and spec.origin:
            # pytest imports tests/utils.py as `utils` if its folder is no package, so the file's path counts too.
            by_path = re.sub(r"(/__init__)?\.py$", "", os.path.relpath(spec.origin, self._root)).replace("/", ".")
            if functions := [function for module, function in self._helpers if module in (name, by_path)]:
                spec.loader = _WrappingLoader(spec, functions, self._wrap)  # type: ignore[assignment]
        return spec


class _WrappingLoader:
    def __init__(self, spec: ModuleSpec, functions: list[str], wrap: Callable[[Any], Any]) -> None:
        self._spec = spec
        self._loader: Any = spec.loader
        self._functions = functions
        self._wrap = wrap

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        for name in self._functions:
            if inspect.isfunction(helper := vars(module).get(name)):
                setattr(module, name, self._wrap(helper))
