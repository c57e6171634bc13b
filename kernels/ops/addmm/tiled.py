"""General matrix multiplication, in which each program computes one tile of the output."""

from typing import Any

import torch
import triton
import triton.language as tl

from ...arithmetic import cdiv, loop_end
from ...machine import INTERPRETED
from ...plans import Launch
from .product import Multiply, Product, finish

BAND = tl.constexpr(8)  # Programs go down this many rows of tiles before moving right, to reuse cached operands.
WIDEN = tl.constexpr(INTERPRETED)  # The interpreter cannot multiply bf16.
TUNED_FROM = 2**24  # In multiplications. For smaller products, the launch overhead exceeds what tuning could save.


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
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    tile, in_band = tl.program_id(0).to(INDEX), BAND * ((n + BLOCK_N - 1) // BLOCK_N)
    top = tile // in_band * BAND
    height = tl.minimum((m + BLOCK_M - 1) // BLOCK_M - top, BAND)
    rows = ((top + tile % in_band % height) * BLOCK_M + tl.arange(0, BLOCK_M))[:, None]
    columns = (tile % in_band // height * BLOCK_N + tl.arange(0, BLOCK_N))[None, :]
    total = tl.full((BLOCK_M, BLOCK_N), 0, COMPUTE)
    for start in range(0, k, BLOCK_K):
        inner = start + tl.arange(0, BLOCK_K).to(INDEX)
        across, down = inner[None, :], inner[:, None]
        a = tl.load(a_ptr + rows * a_stride_m + across * a_stride_k, mask=(rows < m) & (across < k), other=0.0)
        b = tl.load(b_ptr + down * b_stride_k + columns * b_stride_n, mask=(down < k) & (columns < n), other=0.0)
        if WIDEN:
            a, b = a.to(COMPUTE), b.to(COMPUTE)
        if total.dtype == tl.float64:  # Older versions of Triton have no tl.dot for fp64.
            total += tl.sum(a[:, :, None] * b[None, :, :], 1)
        else:
            total = tl.dot(a, b, total, input_precision="ieee")
    bias_ptrs = bias_ptr + rows * bias_stride_m + columns * bias_stride_n
    out_ptrs = out_ptr + rows * out_stride_m + columns * out_stride_n
    finish(total, bias_ptrs, out_ptrs, (rows < m) & (columns < n), beta_bits, alpha_bits, COMPUTE, BIAS)


def tile(m: int, n: int, k: int, warps: int, stages: int) -> triton.Config:
    return triton.Config({"BLOCK_M": m, "BLOCK_N": n, "BLOCK_K": k}, num_warps=warps, num_stages=stages)


def _tuned(*tiles: triton.Config) -> Any:
    # The interpreter cannot time configurations, so it gets only the first.
    return triton.autotune(list(tiles[:1] if INTERPRETED else tiles), key=["m", "n", "k"])(tiled_kernel)


SMALL, DOUBLE = tile(32, 32, 32, 4, 2), tile(32, 32, 8, 4, 1)
TUNED_16_BIT = _tuned(tile(128, 128, 64, 8, 3), tile(128, 256, 64, 8, 3), tile(64, 64, 64, 4, 3))
TUNED_32_BIT = _tuned(tile(128, 128, 16, 8, 3), tile(64, 128, 16, 4, 3), tile(32, 64, 32, 4, 2))


def _launch(kernel: Any, product: Product, **options: Any) -> Launch:
    a, b, bias, out, m, n, k, scalars, constants = product
    strides = (*a.stride(), *b.stride(), *bias.stride(), *out.stride())

    def grid(chosen: dict[str, int]) -> tuple[int]:
        return (cdiv(m, chosen["BLOCK_M"]) * cdiv(n, chosen["BLOCK_N"]),)

    return Launch(
        kernel, grid(options) if options else grid, m, n, loop_end(k), *strides, *scalars, **constants, **options
    )


def plan_fixed(fixed: triton.Config, product: Product) -> Multiply:
    return _launch(tiled_kernel, product, **fixed.kwargs, num_warps=fixed.num_warps, num_stages=fixed.num_stages)


def launch_fixed(fixed: triton.Config, product: Product) -> None:
    plan_fixed(fixed, product)(*product[:4])


def plan_tiles(product: Product) -> Multiply:
    dtype = product.out.dtype
    if dtype != torch.float64 and product.m * product.n * product.k >= TUNED_FROM:
        return _launch(TUNED_32_BIT if dtype == torch.float32 else TUNED_16_BIT, product)
    return plan_fixed(DOUBLE if dtype == torch.float64 else SMALL, product)
