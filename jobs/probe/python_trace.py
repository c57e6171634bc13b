"""Traces the Python that one call executes, and hashes it.

The digest does not depend on comments, line numbers or the location of the checkout.
"""

import dis
import gc
import inspect
import os
import sys
import sysconfig
from collections import Counter
from collections.abc import Callable
from functools import cache
from types import CodeType, FrameType
from typing import Any

import torch

from .identity import long_digest

NOT_THE_LIBRARY = (os.path.dirname(__file__), sysconfig.get_path("stdlib"), os.path.dirname(torch.__file__), "<frozen")
# Native modules whose work on a card we see as torch ops or launches.
KNOWN_NATIVE = ("torch", "triton", "numpy", "cuda_utils")
COMPILED = f"{os.sep}torch{os.sep}_dynamo{os.sep}"


def is_library_code(code: CodeType, checkout: str) -> bool:
    """Whether the code is the library's, generated files included, and not part of its Python environment."""
    file = code.co_filename
    return file.startswith(checkout + os.sep) or not (file.startswith(NOT_THE_LIBRARY) or "-packages" in file)


class PythonTrace:
    def __init__(self, checkout: str) -> None:
        self._checkout = checkout
        self._seen: Counter[Any] = Counter()
        self.calls = self.lines = 0
        self.native_launches = 0  # To be compared with the number of launches that our hook sees.
        self.hides_work = False  # The call may use the card in a way that is neither a launch nor a torch op.
        self.is_compiled = False  # The call uses torch.compile, which behaves differently when it is traced.

    @property
    def digest(self) -> str | None:
        return None if self.is_compiled else long_digest(sorted(map(repr, self._seen.items())))

    def watch(self, fn: Callable[[], Any]) -> None:
        tracer, profiler, was_collecting = sys.gettrace(), sys.getprofile(), gc.isenabled()
        gc.disable()  # Finalizers would run at random moments, and change the trace.
        sys.settrace(self._on_call)
        sys.setprofile(self._on_native_call)
        try:
            fn()
        finally:
            sys.setprofile(profiler)
            sys.settrace(tracer)
            if was_collecting:
                gc.enable()

    def _on_call(self, frame: FrameType, _event: str, _argument: Any) -> Any:
        code = frame.f_code
        self.calls += 1
        if _enters_compiled_code(frame):
            self.is_compiled = self.hides_work = True
            sys.setprofile(None)
            sys.settrace(None)
            return None
        if not is_library_code(code, self._checkout):
            self.hides_work |= code.co_name == "replay" or "ctypes" in code.co_filename  # `replay` as in CUDA graphs.
            self._seen[code.co_name] += 1
            return None
        arguments = [_plain(frame.f_locals.get(name)) for name in (*inspect.getargs(code).args, *code.co_freevars)]
        constants = [frame.f_globals.get(name) for name in code.co_names]
        self.hides_work |= any(type(value).__module__ == "ctypes" for value in constants)
        self._seen[_instructions(code), repr([*arguments, *map(_plain, constants)])] += 1
        return self._on_line

    def _on_line(self, frame: FrameType, event: str, _argument: Any) -> Any:
        if event == "line":
            self.lines += 1
            self._seen[_instructions(frame.f_code), frame.f_lasti] += 1
        return self._on_line

    def _on_native_call(self, _frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call":
            owner = getattr(function, "__self__", None)
            kind = owner if isinstance(owner, type) else type(owner)
            # A method belongs to the native class that defines it, and not to a subclass in Python.
            definers = [each.__module__ for each in kind.__mro__ if function.__name__ in vars(each)] or ["builtins"]
            package = str(getattr(function, "__module__", None) or definers[-1]).partition(".")[0]
            self._seen[function.__name__] += 1
            if "launch" in function.__name__:
                self.native_launches += 1
            elif package not in sys.stdlib_module_names and not package.startswith(KNOWN_NATIVE):
                self.hides_work = True


def _enters_compiled_code(frame: FrameType) -> bool:
    """The wrapper of `torch.compiler.disable` has the same name as that of `torch.compile`, but compiles nothing."""
    is_wrapper = COMPILED in frame.f_code.co_filename and frame.f_code.co_name in ("_fn", "compile_wrapper")
    return is_wrapper and type(frame.f_locals.get("self")).__name__ != "DisableContext"


def _plain(value: Any, depth: int = 2) -> Any:
    """Keeps the numbers and flags in a value, since those control loops and waits.

    Other values are dropped: a string may hold the checkout's path, and a list may be a log that grows.
    """
    if type(value) is tuple and depth:
        return len(value), [_plain(item, depth - 1) for item in value[:16]]
    return value if type(value) in (bool, int, float) else None


@cache
def _instructions(code: CodeType) -> str:
    """Hashes a function's bytecode, which leaves out its docstring. An inner function counts only when it runs."""
    steps = [
        (each.opname, code.co_consts[each.arg or 0] if each.opcode in dis.hasconst else each.argval)
        for each in dis.get_instructions(code)
    ]
    return long_digest([(name, isinstance(value, CodeType) or value) for name, value in steps])
