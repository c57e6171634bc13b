"""Takes the fingerprint of a benchmarked call: digests of the work that it gives the card and the host.

If base and head have equal fingerprints, they run the same code and need no paired timing. Where the work cannot be
fully observed, the digest is left empty, so the case is timed. The result is stored as a `Footprint`.
"""

import sys
import traceback
from collections import Counter
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

import torch

from .device import DispatchMode
from .identity import long_digest
from .launches import LAUNCHER_ARGUMENTS, code_digest, describe_arguments, launch_details, watching_launches
from .python_trace import PythonTrace, is_library_code
from .seeds import seed_all

MAX_KERNELS = 8
SEED = 0  # A random op passes its generator's state to its kernel.
# These ops give the card no work, so only the tensor that they make matters, and not how they were asked for it.
ALLOCATIONS = ("aten.empty.memory_format", "aten.empty_like.default", "aten.new_empty.default")


def fingerprint(fn: Callable[[], Any], checkout: str, *, host_is_timed: bool) -> dict[str, Any]:
    """Calls `fn` twice: once to trace its Python, and once to record its launches and torch ops.

    `host_is_timed` means that device time includes the host's time, so the device digest covers the Python too.
    """
    python, device = PythonTrace(checkout), _DeviceWork(checkout)
    try:
        with torch.autograd.set_multithreading_enabled(False):  # Keep a backward pass in the thread that we trace.
            seed_all(SEED)
            python.watch(fn)
            if python.is_compiled:
                return {}
            seed_all(SEED)
            device.watch(fn)
    except Exception:  # If the op itself raised, timing it will raise again.
        traceback.print_exc()
        return {}
    is_complete = device.is_complete and not python.hides_work and python.native_launches <= device.launches
    return {
        "device": long_digest([device.steps, host_is_timed and python.digest]) if is_complete else None,
        "python": python.digest,
        "launches": device.launches,
        "kernels": list(device.kernels.values())[:MAX_KERNELS],
        "torch_ops": sorted(device.torch_ops.items()),
        "python_calls": python.calls,
        "python_lines": python.lines,
    }


class _DeviceWork(DispatchMode):
    """Records each kernel launch and torch op of a call, with its arguments."""

    def __init__(self, checkout: str) -> None:
        super().__init__()
        self._checkout = checkout
        self._codes: dict[Any, str | None] = {}
        self._streams: dict[Any, int] = {}
        self._is_suspended = False
        self._resumed_by: list[FrameType] = []
        self.steps: list[Any] = []
        self.launches = 0
        self.kernels: dict[str, dict[str, Any]] = {}
        self.torch_ops: Counter[str] = Counter()
        self.is_complete = True

    def watch(self, fn: Callable[[], Any]) -> None:
        profiler = sys.getprofile()
        with watching_launches(self._note_launch), self:
            sys.setprofile(self._follow_into_library)
            try:
                fn()
            finally:
                sys.setprofile(profiler)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_allocation = str(func) in ALLOCATIONS
        if not getattr(func, "is_view", False):
            self.torch_ops[str(func).removesuffix(".default")] += 1
            if not is_allocation:
                self._record_step(lambda: (str(func), describe_arguments([args, kwargs])))
        self._is_suspended = True
        try:
            result = func(*args, **(kwargs or {}))
        finally:
            self._is_suspended = False
        if is_allocation:
            self._record_step(lambda: ("allocation", str(result.device), describe_arguments([result])))
        return result

    def _follow_into_library(self, frame: FrameType, event: str, _argument: Any) -> None:
        """Resumes this mode inside a torch op that the library implements, since torch suspends modes inside an op."""
        if event == "call" and self._is_suspended and is_library_code(frame.f_code, self._checkout):
            self._is_suspended = False
            self._resumed_by.append(frame)
            self.__enter__()
        elif event == "return" and self._resumed_by and self._resumed_by[-1] is frame:
            self.__exit__(None, None, None)
            self._resumed_by.pop()
            self._is_suspended = True

    def _note_launch(self, kernel: Any, args: Sequence[Any]) -> None:
        self.launches += 1
        self._record_step(lambda: self._describe_launch(kernel, args))

    def _describe_launch(self, kernel: Any, args: Sequence[Any]) -> Any:
        if kernel not in self._codes:
            self._codes[kernel] = code_digest(kernel)
        code, grid, stream = self._codes[kernel], args[:3], self._streams.setdefault(args[3], len(self._streams))
        if kernel.name not in self.kernels:
            self.kernels[kernel.name] = launch_details(kernel, grid) | {"code": code}
        # A vendor's launcher may order its arguments differently, and then we would describe the wrong ones.
        self.is_complete &= code is not None and args[5] is kernel.packed_metadata
        return code, grid, stream, describe_arguments(args[LAUNCHER_ARGUMENTS:])

    def _record_step(self, describe: Callable[[], Any]) -> None:
        try:
            self.steps.append(describe())
        except Exception:  # An argument is a sparse tensor, or this Triton's internals differ.
            self.is_complete = False
