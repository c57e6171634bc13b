"""Overrides for ARM's processors, under triton-cpu."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch

from ..ops import addr as generic_addr
from ..ops import logit as generic_logit
from ..ops import pow_scalar as generic_pow
from ..ops.addmm.product import Multiply, Product, compute
from ..ops.addmm.row import RowTile, plan_row
from ..ops.addmm.tiled import plan_tiles
from ..tensors import check, prepare_output

Op = TypeVar("Op", bound=Callable[..., torch.Tensor])

ROW_PATH_FROM = 256
# Keyed by whether mat2 is transposed. Each entry is (largest N, largest K, tile), and the first that fits is used.
# Every tile fits in the L1 cache.
ROW_TILES = {
    False: ((1024, math.inf, RowTile(n=32, k=32)), (math.inf, math.inf, RowTile(n=64, k=16))),
    True: ((math.inf, 1024, RowTile(n=16, k=64)), (math.inf, math.inf, RowTile(n=4, k=256))),
}


def widening(op: Op) -> Op:
    """Makes `op` work on fp32 copies of bf16 tensors, because triton-cpu has no masked bf16 loads."""

    @functools.wraps(op)
    def widened(*args: Any, **kwargs: Any) -> torch.Tensor:
        tensors = [each for each in (*args, *kwargs.values()) if isinstance(each, torch.Tensor)]
        if not any(each.dtype == torch.bfloat16 for each in tensors):
            return op(*args, **kwargs)
        check(*tensors)
        wide = {id(each): each.float() for each in tensors}
        result = op(
            *(wide.get(id(each), each) for each in args),
            **{name: wide.get(id(each), each) for name, each in kwargs.items()},
        )
        for each in tensors:
            if wide[id(each)] is result:
                prepare_output(each, result.shape)
                return each.copy_(result)
        return result.bfloat16()

    return cast(Op, widened)


def row_tile(product: Product) -> RowTile:
    return next(tile for n, k, tile in ROW_TILES[product.is_transposed] if product.n <= n and product.k <= k)


def plan_product(product: Product) -> Multiply:
    if product.is_row and min(product.n, product.k) >= ROW_PATH_FROM:
        return plan_row(product, row_tile(product))
    return plan_tiles(product)


@widening
def addmm(
    input: torch.Tensor,
    mat1: torch.Tensor,
    mat2: torch.Tensor,
    *,
    beta: float = 1,
    alpha: float = 1,
    out: torch.Tensor | None = None,
) -> torch.Tensor:
    return compute(plan_product, input, mat1, mat2, beta, alpha, out)


def addmm_out(
    input: torch.Tensor, mat1: torch.Tensor, mat2: torch.Tensor, *, beta: float = 1, alpha: float = 1, out: torch.Tensor
) -> torch.Tensor:
    return addmm(input, mat1, mat2, beta=beta, alpha=alpha, out=out)


addr_ = widening(generic_addr.addr_)
logit = widening(generic_logit.logit)
logit_ = widening(generic_logit.logit_)
logit_out = widening(generic_logit.logit_out)
pow_scalar = widening(generic_pow.pow_scalar)
pow_scalar_ = widening(generic_pow.pow_scalar_)
