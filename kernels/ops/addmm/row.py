"""Multiplies one row by a matrix (M = 1). Each matrix element is used once, so memory bandwidth is the limit."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl

from ...arithmetic import cdiv, loop_end, power_of_2_from
from ...plans import Launch
from .product import Multiply, Product, finish

PROGRAMS = 1024  # About the number of programs that a large card runs at once.
LEAST_STEPS = 8  # If each split has fewer loop steps than this, splitting K does not pay for the second launch.
MOST_SPLITS = 64
TILE_BYTES = 2**15  # A larger tile no longer fits in the registers of eight warps.
WIDE = 120 * 64  # With this many columns, each multiprocessor of a large card has a program without splitting K.


class RowTile(NamedTuple):
    n: int
    k: int
    warps: int = 4
    splits: int = 1  # How many programs share the sum over K. A second kernel adds up their partial sums.


@triton.jit(do_not_specialize=["beta_bits", "alpha_bits"])
def row_kernel(
    a_ptr: tl.tensor,
    b_ptr: tl.tensor,
    bias_ptr: tl.tensor,
    out_ptr: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    share: tl.tensor,
    a_stride: tl.tensor,
    b_stride_k: tl.tensor,
    b_stride_n: tl.tensor,
    bias_stride: tl.tensor,
    out_stride: tl.tensor,
    beta_bits: tl.tensor,
    alpha_bits: tl.tensor,
    INDEX: tl.constexpr,
    COMPUTE: tl.constexpr,
    BIAS: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    SPLIT: tl.constexpr,
) -> None:
    columns = tl.program_id(0).to(INDEX) * BLOCK_N + tl.arange(0, BLOCK_N)
    split = tl.program_id(1).to(INDEX)
    inside = columns < n
    # A small product is bound by memory latency. Loading the bias now overlaps its latency with that of the matrix.
    bias = tl.load(bias_ptr + columns * bias_stride, mask=inside) if BIAS and not SPLIT else 0
    # Accumulating a whole tile means that threads exchange their sums only once, after the loop.
    sums = tl.full((BLOCK_N, BLOCK_K), 0, COMPUTE)
    for start in range(0, share, BLOCK_K):
        inner = split * share + start + tl.arange(0, BLOCK_K)
        b_ptrs = b_ptr + columns[:, None] * b_stride_n + inner[None, :] * b_stride_k
        # b is never read again, so it should not evict anything else from the cache.
        b = tl.load(b_ptrs, mask=inside[:, None] & (inner < k)[None, :], other=0.0, eviction_policy="evict_first")
        a = tl.load(a_ptr + inner * a_stride, mask=inner < k, other=0.0)  # A 2-D load would read each element 8 times.
        sums += a.to(COMPUTE)[None, :] * b.to(COMPUTE)
    total = tl.sum(sums, 1)
    if SPLIT:
        tl.store(out_ptr + split * n + columns, total, mask=inside)
    else:
        result = finish(total, bias, beta_bits, alpha_bits, COMPUTE, BIAS)
        tl.store(out_ptr + columns * out_stride, result.to(out_ptr.dtype.element_ty), mask=inside)


@triton.jit(do_not_specialize=["splits", "beta_bits", "alpha_bits"])
def add_parts_kernel(
    parts_ptr: tl.tensor,
    bias_ptr: tl.tensor,
    out_ptr: tl.tensor,
    n: tl.tensor,
    splits: tl.tensor,
    bias_stride: tl.tensor,
    out_stride: tl.tensor,
    beta_bits: tl.tensor,
    alpha_bits: tl.tensor,
    INDEX: tl.constexpr,
    COMPUTE: tl.constexpr,
    BIAS: tl.constexpr,
    BLOCK_N: tl.constexpr,
    SPLITS: tl.constexpr,
) -> None:
    """Adds up the partial sums of a split K. Unlike atomic additions, this gives the same result every time."""
    columns = tl.program_id(0).to(INDEX) * BLOCK_N + tl.arange(0, BLOCK_N)
    split = tl.arange(0, SPLITS)[:, None]
    inside = columns < n
    parts = tl.load(parts_ptr + split * n + columns[None, :], mask=(split < splits) & inside[None, :], other=0.0)
    bias = tl.load(bias_ptr + columns * bias_stride, mask=inside) if BIAS else 0
    result = finish(tl.sum(parts, 0), bias, beta_bits, alpha_bits, COMPUTE, BIAS)
    tl.store(out_ptr + columns * out_stride, result.to(out_ptr.dtype.element_ty), mask=inside)


def row_tile(product: Product) -> RowTile:
    """Chooses a tile that gives every multiprocessor a program, and each program few steps along K.

    Each step waits for memory, and a second launch costs as much as two steps. So K is split only as a last resort.
    """
    n, k, itemsize = power_of_2_from(product.n), max(power_of_2_from(product.k), 128), product.b.itemsize
    if product.is_transposed:
        block_k, warps = k if k <= 2048 else 1024, 4
        block_n = min(max(n // 512, 4), 4096 // block_k)
    elif product.n >= WIDE and product.k >= 256 and itemsize <= 4:
        return RowTile(n=64, k=256, warps=8)
    else:
        block_n, warps = min(max(n // 128, 8), 32), 8
        block_k = min(k, TILE_BYTES // (block_n * itemsize))
    splits = min(PROGRAMS // cdiv(product.n, block_n), product.k // (LEAST_STEPS * block_k), MOST_SPLITS)
    return RowTile(n=block_n, k=block_k, warps=warps, splits=max(splits, 1))


def plan_row(product: Product, tile: RowTile) -> Multiply:
    a, b, bias, out, _, n, k, scalars, constants = product
    share = cdiv(k, tile.splits * tile.k) * tile.k
    splits = cdiv(k, share)
    ending = (bias.stride(1), out.stride(1), *scalars)
    multiply = Launch(
        row_kernel,
        (cdiv(n, tile.n), splits),
        *(n, k, loop_end(share), a.stride(1), *b.stride(), *ending),
        **constants,
        BLOCK_N=tile.n,
        BLOCK_K=tile.k,
        SPLIT=splits > 1,
        num_warps=tile.warps,
    )
    if splits == 1:
        return multiply
    dtype, blocks = torch.promote_types(out.dtype, torch.float32), {"BLOCK_N": 64, "SPLITS": power_of_2_from(splits)}
    add_parts = Launch(add_parts_kernel, (cdiv(n, 64),), n, splits, *ending, **constants, **blocks)

    def in_two_steps(a: torch.Tensor, b: torch.Tensor, bias: torch.Tensor, out: torch.Tensor) -> None:
        multiply(a, b, bias, parts := out.new_empty((splits, n), dtype=dtype))
        add_parts(parts, bias, out)

    return in_two_steps


def multiply_row(product: Product, tile: RowTile) -> None:
    plan_row(product, tile)(*product[:4])
