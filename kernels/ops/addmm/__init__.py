"""beta * input + alpha * (mat1 @ mat2)."""

import torch

from ...machine import hopper_multiprocessors
from .persistent import plan_persistent, suits_persistent
from .product import Multiply, Product, compute
from .row import plan_row, row_tile
from .tiled import plan_tiles


def plan_product(product: Product) -> Multiply:
    if product.is_row:
        return plan_row(product, row_tile(product))
    if suits_persistent(product, multiprocessors := hopper_multiprocessors(product.a.device)):
        return plan_persistent(product, multiprocessors)
    return plan_tiles(product)


def multiply(product: Product) -> None:
    """Runs one product without keeping its plan. The ops use `compute`, and this remains for released callers."""
    plan_product(product)(*product[:4])


def addmm(
    input: torch.Tensor,
    mat1: torch.Tensor,
    mat2: torch.Tensor,
    *,
    beta: float = 1,
    alpha: float = 1,
    out: torch.Tensor | None = None,
) -> torch.Tensor:
    """Like `torch.addmm`, but never in tf32. `beta=0` skips reading the input, and `alpha=0` skips the matrices."""
    return compute(plan_product, input, mat1, mat2, beta, alpha, out)


def addmm_out(
    input: torch.Tensor, mat1: torch.Tensor, mat2: torch.Tensor, *, beta: float = 1, alpha: float = 1, out: torch.Tensor
) -> torch.Tensor:
    return addmm(input, mat1, mat2, beta=beta, alpha=alpha, out=out)
