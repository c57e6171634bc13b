"""Overrides for Iluvatar's cards."""

import torch

from ..ops import pow_scalar as generic
from ..ops.exponential import fill


def pow_scalar(
    base: float, exponent: torch.Tensor, *, out: torch.Tensor | None = None, block: int = 2048
) -> torch.Tensor:
    """The generic kernel is flat already, and keeps the native 32-bit program id wherever that reaches."""
    return generic.pow_scalar(base, exponent, out=out, block=block)


def pow_scalar_(base: float, exponent: torch.Tensor) -> torch.Tensor:
    return pow_scalar(base, exponent, out=exponent)


def exponential_(x: torch.Tensor, lambd: float = 1.0, *, generator: torch.Generator | None = None) -> torch.Tensor:
    """A small tensor takes small blocks, to occupy more of the card."""
    block, warps = (512, 2) if x.numel() < 2**20 else (2048, 4)
    return fill(x, lambd, generator, block=block, warps=warps, precise=True)
