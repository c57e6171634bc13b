"""Tells the errors that a real card would give too from those that come from having none.

A false compile error blocks a good commit. So only the kinds of exception listed here count, and anything else means
that the case was not reached.
"""

import inspect
import os
import signal
import subprocess
import traceback
from collections.abc import Callable, Iterator
from types import FrameType, ModuleType
from typing import Any

import triton
from triton.compiler.errors import CompilationError
from triton.runtime.autotuner import Autotuner
from triton.runtime.errors import OutOfResources
from triton.runtime.jit import JITFunction

from ..events import describe_error
from .stand_in_tensors import Unreachable

TRITON = os.path.dirname(triton.__file__)
COMPILER = tuple(f"{TRITON}/{part}" for part in ("compiler/", "backends/", "runtime/jit.py"))
IsSource = Callable[[str], bool]


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yields the error, and then each error that it was raised from."""
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__


def frames(error: BaseException) -> list[tuple[FrameType, int]]:
    return list(traceback.walk_tb(error.__traceback__))


def compile_error(error: BaseException, is_source: IsSource) -> str | None:
    """Returns the message and the place of an error in compiling one of the library's kernels, or None."""
    chain = list(causes(error))
    if any(map(_is_of_this_machine, chain)):
        return None
    in_library = [place for each in chain for place in frames(each) if is_source(place[0].f_code.co_filename)]
    for each in chain:
        if (kernel := _kernel_of(each)) and (in_library or is_source(kernel.fn.__code__.co_filename)):
            return _describe(each, kernel)
    if in_library and _lacks_name(chain[-1], lambda module: module.partition(".")[0] == "triton"):
        return f"{describe_error(chain[-1])}\nat {_place(*in_library[-1])}"
    return None


def import_error(error: BaseException, is_source: IsSource, packages: set[str]) -> str | None:
    """Returns the message and the place of an error that keeps the library from being imported, or None.

    A package that this Python lacks does not count, since a machine with a card may have it.
    """
    if message := compile_error(error, is_source):
        return message
    chain = list(causes(error))
    root, places = chain[-1], frames(chain[-1])
    if isinstance(root, SyntaxError) and is_source(root.filename or ""):
        return f"the library does not import: {describe_error(root)}\nat {root.filename}:{root.lineno}"
    in_library = [place for place in places if is_source(place[0].f_code.co_filename)]
    if not in_library or any(map(_is_of_this_machine, chain)):
        return None
    innermost = places[-1][0].f_code.co_filename
    is_wrong_code = isinstance(root, (NameError, TypeError)) and is_source(innermost)
    if is_wrong_code or innermost.startswith(TRITON) or _lacks_name(root, lambda m: m.partition(".")[0] in packages):
        return f"the library does not import: {describe_error(root)}\nat {_place(*in_library[-1])}"
    return None


def _is_of_this_machine(error: BaseException) -> bool:
    """Whether the stand-in, a full disk or a lack of memory caused it."""
    tool = error.__context__
    is_killed = isinstance(tool, subprocess.CalledProcessError) and abs(tool.returncode) % 128 == signal.SIGKILL
    return is_killed or isinstance(error, (Unreachable, OSError, MemoryError))


def _lacks_name(error: BaseException, is_wanted: Callable[[str], bool]) -> bool:
    if isinstance(error, ImportError):
        return is_wanted(error.name or "")
    owner = getattr(error, "obj", None)
    return isinstance(error, AttributeError) and isinstance(owner, ModuleType) and is_wanted(owner.__name__)


def _kernel_of(error: BaseException) -> Any:
    """Returns the kernel whose compilation or loading raised the error, if Triton itself raised it."""
    own = [frame for frame, _ in frames(error)]
    is_known = isinstance(error, (CompilationError, OutOfResources))
    if not (is_known or (own and own[-1].f_code.co_filename.startswith(COMPILER))):
        return None
    owners = [frame.f_locals.get("self") for frame in own if frame.f_code.co_filename.startswith(COMPILER)]
    kernels = (getattr(getattr(owner, "src", None), "fn", owner) for owner in reversed(owners))
    return next((kernel for kernel in kernels if isinstance(kernel, JITFunction)), None)


def _describe(error: BaseException, kernel: Any) -> str:
    name, message, line = kernel.fn.__name__, describe_error(error), 1
    own = [frame.f_locals for frame, _ in frames(error)]
    if isinstance(error, OutOfResources):
        message = f"out of {error.name}: it needs {error.required:,}, and the target has {error.limit:,}"
        if any(isinstance(tuner := each.get("self"), Autotuner) and tuner.configs[1:] for each in own):
            message = f"no autotuning candidate fits; the smallest is {message}"
    elif isinstance(error, CompilationError):
        # There is one error for each level of calls. The place is that of the last one outside Triton's own functions.
        for each in causes(error):
            if not isinstance(each, CompilationError):
                message = describe_error(each)
                break
            message = each.error_message or type(each).__name__
            if function := _function_with(each.src, kernel):
                kernel, line = function, getattr(each.node, "lineno", 1)
    elif nodes := [each["node"] for each in own if hasattr(each.get("node"), "lineno")]:
        line = nodes[-1].lineno  # Triton looks up the names in a kernel when it hashes it.
    lines, first = inspect.getsourcelines(kernel.fn)
    first += next((number for number, text in enumerate(lines) if text.lstrip().startswith("def ")), 0)
    return f"{message.strip()}\nin {name} at {kernel.fn.__code__.co_filename}:{first + line - 1}"


def _function_with(source: str | None, kernel: Any) -> Any:
    """Finds the kernel itself, or a function that it can call by name, by its text."""
    known = (each for each in (kernel, *kernel.fn.__globals__.values()) if isinstance(each, JITFunction))
    own = (each for each in known if not each.fn.__code__.co_filename.startswith(TRITON))
    return next((each for each in own if each.src == source), None)


def _place(frame: FrameType, line: int) -> str:
    return f"{frame.f_code.co_filename}:{line}"
