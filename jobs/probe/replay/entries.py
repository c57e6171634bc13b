"""Notices each call that a test makes into the library, whether directly or through torch's dispatcher.

It uses a trace function and wraps nothing, so it also sees functions that a test has imported by name or that the
library has registered with torch.
"""

import contextlib
import inspect
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from types import FrameType
from typing import Any

import torch

from ..library_imports import LibraryImports

MAX_WRAPPERS = 8


@dataclass(frozen=True)
class Entry:
    """A function of the library that a script can import and call."""

    module: str
    name: str  # For an autograd function, it ends in `.apply`. For a static method, it starts with the class.
    function: Any  # The Python function that runs. It may be wrapped by the one that has the name.
    takes_context: bool = False  # Its first parameter is autograd's `ctx`, or `self`.
    instance: Any = None  # The object that has the name, if `function` is its `__call__`.

    @property
    def is_autograd(self) -> bool:
        return self.name.endswith(".apply")

    @property
    def is_exported(self) -> bool:
        return "." not in self.module and not self.name.startswith("_")

    def is_running(self, frame: FrameType) -> bool:
        """Several entries may have the frame's code: a decorator's wrappers, or the objects of one class."""
        code = frame.f_code  # Reading `f_locals` copies every variable, so a plain function does without it.
        if self.instance is not None and frame.f_locals.get(code.co_varnames[0]) is not self.instance:
            return False
        try:
            cells = zip(code.co_freevars, self.function.__closure__ or (), strict=True)
            return all(frame.f_locals[name] is cell.cell_contents for name, cell in cells)
        except (KeyError, ValueError):  # A captured variable has no value yet.
            return False


class Entries:
    def __init__(self, library: LibraryImports, is_source: Callable[[str], bool]) -> None:
        self._library = library
        self._is_source = is_source
        self._source_files: dict[str, bool] = {}
        # By the id of the code, since the code of a function is equal to that of its copy in another file.
        self._by_code: dict[int, list[Entry]] = {}
        self._indexed_modules = 0

    @contextlib.contextmanager
    def watching(
        self, on_call: Callable[[Entry, FrameType], Any], until: Callable[[FrameType], bool] = lambda _: False
    ) -> Iterator[None]:
        """Calls `on_call` for each outermost call. As with `sys.settrace`, it may return a local trace function.

        Tracing is slow, so it ends at the first call, of any function, for which `until` is true.
        """

        def trace(frame: FrameType, *_: Any) -> Any:
            if until(frame):
                sys.settrace(None)
            elif self._in_source(frame) and (entry := self._outermost(frame)):
                return on_call(entry, frame)
            return None

        before = sys.gettrace()
        sys.settrace(trace)
        try:
            yield
        finally:
            sys.settrace(before)

    def _in_source(self, frame: FrameType) -> bool:
        file = frame.f_code.co_filename
        if file not in self._source_files:
            self._source_files[file] = self._is_source(file)
        return self._source_files[file]

    def _outermost(self, frame: FrameType) -> Entry | None:
        """An inner function may rely on its caller to prepare the operands, so it is never replayed by itself.

        A script cannot name a `torch.nn.Module`, so what one calls is replayed instead, if that is an autograd
        function or the library's package exports it.
        """
        if not (entry := self._entry(frame)):
            return None
        caller = frame.f_back
        while caller:
            if self._in_source(caller):
                stands_alone = entry.is_autograd or (entry.is_exported and _is_layers_method(caller))
                if not stands_alone or self._entry(caller):
                    return None
            caller = caller.f_back
        return entry

    def _entry(self, frame: FrameType) -> Entry | None:
        if id(frame.f_code) not in self._by_code and len(sys.modules) != self._indexed_modules:
            self._index()
        return next((each for each in self._by_code.get(id(frame.f_code), ()) if each.is_running(frame)), None)

    def _index(self) -> None:
        self._indexed_modules, self._by_code = len(sys.modules), defaultdict(list)
        # The shortest import comes first. It is the most likely to be public, and to exist on the base too.
        for module_name, module in sorted(self._library.modules(), key=lambda each: (each[0].count("."), each[0])):
            for name, value in list(getattr(module, "__dict__", {}).items()):
                for entry in chain.from_iterable(map(_with_wrapped, _entries(module_name, name, value))):
                    self._by_code[id(entry.function.__code__)].append(entry)
        for entries in self._by_code.values():  # A function's own name is better than an alias.
            entries.sort(key=lambda entry: not entry.is_autograd and entry.name != entry.function.__name__)


def _entries(module: str, name: str, value: Any) -> Iterator[Entry]:
    if not callable(value):
        return
    if issubclass(type(value), type) and issubclass(value, torch.autograd.Function):
        takes_context = value.setup_context is torch.autograd.Function.setup_context
        yield Entry(module, f"{name}.apply", value.forward, takes_context)
    elif issubclass(type(value), type):
        for method, member in vars(value).items():
            if type(member) is staticmethod and not method.startswith("_"):
                yield Entry(module, f"{name}.{method}", member.__func__)
    elif type(value).__name__ == "CustomOpDef":
        yield Entry(module, name, value._init_fn)
    elif inspect.isfunction(value):
        yield Entry(module, name, value)
    else:
        yield Entry(module, name, type(value).__call__, takes_context=True, instance=value)


def _with_wrapped(entry: Entry) -> Iterator[Entry]:
    for _ in range(MAX_WRAPPERS):
        if not inspect.isfunction(entry.function) or hasattr(entry.function, "is_comparator"):
            return
        yield entry
        entry = replace(entry, function=getattr(entry.function, "__wrapped__", None))


def _is_layers_method(frame: FrameType) -> bool:
    return issubclass(type(frame.f_locals.get("self")), torch.nn.Module)


def arguments_of(entry: Entry, frame: FrameType) -> Iterator[tuple[str, str, Any]]:
    """Yields each argument of a call that is just starting: its parameter, its `name=` if it needs one, and its value.

    An argument that has its default value is left out, so that a commit without that parameter can run the call too.
    """
    names, star, stars, values = inspect.getargvalues(frame)
    count = frame.f_code.co_argcount
    args = [*(values[name] for name in names[:count]), *(values[star] if star else ())]
    kwargs = {name: values[name] for name in names[count:]} | (values[stars] if stars else {})
    signature = inspect.signature(entry.function)
    bound = signature.bind(*args, **kwargs)
    is_positional = entry.is_autograd or any(
        each.kind in (each.VAR_POSITIONAL, each.POSITIONAL_ONLY) for each in signature.parameters.values()
    )
    for name, value in list(bound.arguments.items())[entry.takes_context :]:
        parameter = signature.parameters[name]
        if parameter.kind is parameter.VAR_POSITIONAL:
            yield from ((name, "", each) for each in value)
        elif parameter.kind is parameter.VAR_KEYWORD:
            yield from ((key, f"{key}=", each) for key, each in value.items())
        elif parameter.kind is not parameter.KEYWORD_ONLY and (is_positional or parameter.default is parameter.empty):
            yield name, "", value
        elif value is not parameter.default:
            yield name, f"{name}=", value
