"""Keeps a call's host time low, by doing only once what depends on nothing but the layouts of its tensors.

An op's plan validates the tensors, chooses the tile sizes and prepares a `Launch` for each kernel. A later call with
the same layouts then only allocates its output and launches. That Python would otherwise outlast a small kernel.
"""

import functools
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import torch

from .machine import DEVICE, INTERPRETED, has_triton
from .tensors import check

Plan = TypeVar("Plan")
MOST_PLANS = 4096  # For each op. A model with varying shapes could otherwise collect plans without end.
# Before Triton 3.3, a compiled kernel takes other arguments than its function does.
LAUNCHES_DIRECTLY = not INTERPRETED and has_triton(3, 3)


def planned(make_plan: Callable[..., Plan]) -> Callable[..., Plan]:
    """Caches `make_plan(tensors, *settings)`, after checking the tensors. A plan must not hold on to a tensor."""
    plans: dict[Hashable, Plan] = {}

    @functools.wraps(make_plan)
    def find_plan(tensors: tuple[torch.Tensor, ...], *settings: Hashable) -> Plan:
        key = [settings, torch.is_grad_enabled(), DEVICE == "cuda" and torch.cuda.current_device()]
        try:
            for x in tensors:  # Triton compiles other code for an address that is not a multiple of 16.
                key += x.dtype, x.shape, x.stride(), x.device, x.data_ptr() % 16, x.requires_grad, x.is_neg()
        except RuntimeError:  # A sparse tensor has no address.
            check(*tensors)
            raise
        if (plan := plans.get(frozen := tuple(key))) is None:
            check(*tensors)
            if len(plans) >= MOST_PLANS:
                plans.clear()
            plan = plans[frozen] = make_plan(tensors, *settings)
        return plan

    return find_plan


class Launch:
    """A launch in which all but the kernel's first arguments are fixed. Its constants come last, and are given by name.

    The first call goes through Triton, which specialises, compiles and tunes. Later calls go straight to that compiled
    kernel, so each must pass tensors with the same dtypes and alignments, and only integers that are not specialised.
    """

    def __init__(self, kernel: Any, grid: Any, *numbers: Any, **options: Any) -> None:
        self._kernel, self._grid, self._numbers, self._options = kernel, grid, numbers, options
        self._compiled: tuple[Callable[..., None], tuple[Any, ...]] | None = None

    def __call__(self, *first: Any) -> None:
        if self._compiled:
            run, rest = self._compiled
            run(*first, *rest)
        elif callable(self._grid) or all(self._grid):
            compiled = self._kernel[self._grid](*first, *self._numbers, **self._options)
            if LAUNCHES_DIRECTLY:
                source = compiled.src  # It also has the constants that an autotuner chose.
                constants = {each.name: source.constants[each.num,] for each in source.fn.params if each.is_constexpr}
                grid = self._grid(constants) if callable(self._grid) else self._grid
                self._compiled = compiled[(*grid, 1, 1)], (*self._numbers, *constants.values())
