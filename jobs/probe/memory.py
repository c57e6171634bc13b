"""Measures the peak memory of one call: the most bytes that it holds at once, beyond what was allocated before it.

On a card, torch's allocator counts them. On the CPU it keeps no statistics, so we follow the tensors that torch ops
return.
"""

import gc
import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from .device import DispatchMode, card_module


def peak_bytes(fn: Callable[[], Any], torch_device: str) -> int | None:
    """Calls `fn` once. Returns None if the vendor's torch has no memory statistics."""
    for tensor in getattr(fn, "grad_to_none", ()):  # Freed inside the call, old gradients would offset new memory.
        tensor.grad = None
    was_collecting = gc.isenabled()
    gc.disable()  # The collector would free older garbage at a random moment, which lowers the peak.
    try:
        return _on_cpu(fn) if torch_device == "cpu" else _on_card(fn, card_module(torch_device))
    finally:
        if was_collecting:
            gc.enable()


def _on_card(fn: Callable[[], Any], card: Any) -> int | None:
    try:
        card.reset_peak_memory_stats()
        before = card.memory_stats()
    except (AttributeError, RuntimeError):
        return None
    fn()
    after = card.memory_stats()
    # Allocated bytes depend on which cached block serves a request. Some allocators count only those.
    counter = next((name for name in ("requested_bytes", "allocated_bytes") if after.get(f"{name}.all.peak")), None)
    return int(after[f"{counter}.all.peak"] - before.get(f"{counter}.all.current", 0)) if counter else None


def _on_cpu(fn: Callable[[], Any]) -> int | None:
    try:
        with _NewTensors() as tensors:
            fn()
    except Exception:  # The call has been timed, so it fails only under a dispatch mode.
        return None
    return int(tensors.peak)


class _NewTensors(DispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.peak: int = 0
        self._sizes: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if new := _storages(result) - _storages([args, kwargs]):
            self._sizes.update({storage: storage.nbytes() for storage in new})
            self.peak = max(self.peak, sum(self._sizes.values()))
        return result


def _storages(values: Any) -> set[Any]:
    tensors = (each for each in tree_leaves(values) if isinstance(each, torch.Tensor))
    return {tensor.untyped_storage() for tensor in tensors if tensor.layout == torch.strided}
