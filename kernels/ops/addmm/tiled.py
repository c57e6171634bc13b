"""General matrix multiplication, in which each program computes one tile of the output."""

from typing import Any

import torch
import triton
import triton.language as tl

from ...arithmetic import cdiv, loop_end
from ...machine import INTERPRETED, hopper_multiprocessors
from ...plans import Launch
from .product import Multiply, Product, finish

BAND = tl.constexpr(16)  # Programs go down this many rows of tiles before moving right, to reuse cached operands.
WIDEN = tl.constexpr(INTERPRETED)  # The interpreter cannot multiply bf16.
TUNED_FROM = 2**24  # In multiplications. For smaller products, the launch overhead exceeds what tuning could save.


@triton.jit
def corner(tile: tl.tensor, m: tl.tensor, n: tl.tensor, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr) -> tl.tensor:
    """Returns the first row and the first column of the tile with this number."""
    in_band = BAND * ((n + BLOCK_N - 1) // BLOCK_N)
    top = tile // in_band * BAND
    height = tl.minimum((m + BLOCK_M - 1) // BLOCK_M - top, BAND)
    return (top + tile % in_band % height) * BLOCK_M, tile % in_band // height * BLOCK_N


@triton.jit(do_not_specialize=["beta_bits", "alpha_bits"])
def tiled_kernel(
    a_ptr: tl.tensor,
    b_ptr: tl.tensor,
    bias_ptr: tl.tensor,
    out_ptr: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    a_stride_m: tl.tensor,
    a_stride_k: tl.tensor,
    b_stride_k: tl.tensor,
    b_stride_n: tl.tensor,
    bias_stride_m: tl.tensor,
    bias_stride_n: tl.tensor,
    out_stride_m: tl.tensor,
    out_stride_n: tl.tensor,
    beta_bits: tl.tensor,
    alpha_bits: tl.tensor,
    INDEX: tl.constexpr,
    COMPUTE: tl.constexpr,
    BIAS: tl.constexpr,
    WHOLE: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    FP64_DOT: tl.constexpr,
) -> None:
    """WHOLE says that no tile reaches past an edge. FP64_DOT multiplies fp32 operands as fp64, on the matrix units."""
    top, left = corner(tl.program_id(0).to(INDEX), m, n, BLOCK_M, BLOCK_N)
    rows, columns = top + tl.arange(0, BLOCK_M)[:, None], left + tl.arange(0, BLOCK_N)[None, :]
    across, down = tl.arange(0, BLOCK_K).to(INDEX)[None, :], tl.arange(0, BLOCK_K).to(INDEX)[:, None]
    a_ptrs = a_ptr + rows * a_stride_m + across * a_stride_k
    b_ptrs = b_ptr + down * b_stride_k + columns * b_stride_n
    step = tl.full((), BLOCK_K, INDEX)
    total = tl.full((BLOCK_M, BLOCK_N), 0, tl.float64 if FP64_DOT else COMPUTE)
    for start in range(0, k, BLOCK_K):
        if WHOLE:
            a, b = tl.load(a_ptrs), tl.load(b_ptrs)
        else:
            a = tl.load(a_ptrs, mask=(rows < m) & (across < k - start), other=0.0)
            b = tl.load(b_ptrs, mask=(down < k - start) & (columns < n), other=0.0)
        if WIDEN:
            a, b = a.to(COMPUTE), b.to(COMPUTE)
        if FP64_DOT:
            total = tl.dot(a.to(tl.float64), b.to(tl.float64), total, out_dtype=tl.float64)
        elif total.dtype == tl.float64:  # Older versions of Triton have no tl.dot for fp64.
            total += tl.sum(a[:, :, None] * b[None, :, :], 1)
        else:
            total = tl.dot(a, b, total, input_precision="ieee")
        a_ptrs += step * a_stride_k
        b_ptrs += step * b_stride_k
    inside = (rows < m) & (columns < n)
    bias = tl.load(bias_ptr + rows * bias_stride_m + columns * bias_stride_n, mask=inside) if BIAS else 0
    result = finish(total.to(COMPUTE), bias, beta_bits, alpha_bits, COMPUTE, BIAS)
    tl.store(out_ptr + rows * out_stride_m + columns * out_stride_n, result.to(out_ptr.dtype.element_ty), mask=inside)


def tile(m: int, n: int, k: int, warps: int, stages: int, *, fp64_dot: bool = False) -> triton.Config:
    sizes = {"BLOCK_M": m, "BLOCK_N": n, "BLOCK_K": k}
    return triton.Config(sizes | {"FP64_DOT": fp64_dot}, num_warps=warps, num_stages=stages)


def _tuned(*tiles: triton.Config) -> Any:
    # The interpreter cannot time configurations, so it gets only the first.
    return triton.autotune(list(tiles[:1] if INTERPRETED else tiles), key=["m", "n", "k"])(tiled_kernel)


SMALL, DOUBLE = tile(32, 32, 32, 4, 2), tile(32, 32, 8, 4, 1)
TILES_16_BIT = (tile(128, 128, 64, 8, 3), tile(128, 256, 64, 8, 4), tile(64, 64, 64, 4, 3), tile(64, 32, 64, 4, 4))
TILES_32_BIT = (tile(128, 128, 16, 8, 3), tile(64, 128, 32, 4, 3), tile(32, 64, 32, 4, 2))
# Hopper's matrix units multiply fp64 as fast as its other units multiply fp32, and need fewer loads. Other cards do
# not get this candidate, because Triton 3.6 fails to compile it for Blackwell.
FP64_TILE = tile(64, 128, 32, 4, 3, fp64_dot=True)
TUNED_16_BIT, TUNED_32_BIT = _tuned(*TILES_16_BIT), _tuned(*TILES_32_BIT)
TUNED_32_BIT_ON_HOPPER = _tuned(*TILES_32_BIT, FP64_TILE)


def _launch(kernel: Any, product: Product, **options: Any) -> Launch:
    """Without options, `kernel` must be an autotuner."""
    a, b, bias, out, m, n, k, scalars, constants = product
    strides = (*a.stride(), *b.stride(), *bias.stride(), *out.stride())

    def grid(chosen: dict[str, int]) -> tuple[int]:
        return (cdiv(m, chosen["BLOCK_M"]) * cdiv(n, chosen["BLOCK_N"]),)

    tiles = [options] if options else [each.kwargs for each in kernel.configs]
    is_whole = not any(m % each["BLOCK_M"] or n % each["BLOCK_N"] or k % each["BLOCK_K"] for each in tiles)
    numbers = m, n, loop_end(k), *strides, *scalars
    return Launch(kernel, grid(options) if options else grid, *numbers, **constants, WHOLE=is_whole, **options)


def plan_fixed(fixed: triton.Config, product: Product) -> Multiply:
    return _launch(tiled_kernel, product, **fixed.kwargs, num_warps=fixed.num_warps, num_stages=fixed.num_stages)


def launch_fixed(fixed: triton.Config, product: Product) -> None:
    plan_fixed(fixed, product)(*product[:4])


def plan_tiles(product: Product) -> Multiply:
    dtype = product.out.dtype
    if dtype != torch.float64 and product.m * product.n * product.k >= TUNED_FROM:
        single = TUNED_32_BIT_ON_HOPPER if hopper_multiprocessors(product.a.device) else TUNED_32_BIT
        return _launch(single if dtype == torch.float32 else TUNED_16_BIT, product)
    return plan_fixed(DOUBLE if dtype == torch.float64 else SMALL, product)


def multiply_tiles(product: Product) -> None:
    """Runs one product without keeping its plan. The ops use `compute`, and this remains for released callers."""
    plan_tiles(product)(*product[:4])
