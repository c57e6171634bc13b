"""Overrides for Iluvatar's cards."""

import torch

from ..ops import pow_scalar as generic


def pow_scalar(base: float, exponent: torch.Tensor, *, block: int = 2048) -> torch.Tensor:
    return generic.pow_scalar(base, exponent, block=block)
