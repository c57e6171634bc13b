"""Large 16-bit products on Hopper, whose tensor memory accelerator (TMA) copies the tiles and handles their edges.

Each multiprocessor runs one program, which loops over tiles. It loads the next tile while it stores the last one.
"""

import torch
import triton
import triton.language as tl

from ...arithmetic import cdiv, loop_end
from ...plans import Launch
from .product import Multiply, Product, finish
from .tiled import WIDEN, corner

BLOCKS = {"BLOCK_M": 128, "BLOCK_N": 256, "BLOCK_K": 64}
LEAST_K = 256


@triton.jit(do_not_specialize=["beta_bits", "alpha_bits"])
def persistent_kernel(
    a: tl.tensor,
    b: tl.tensor,
    bias_ptr: tl.tensor,
    out: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    k: tl.tensor,
    bias_stride: tl.tensor,
    beta_bits: tl.tensor,
    alpha_bits: tl.tensor,
    BIAS: tl.constexpr,
    TRANSPOSED: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    """`a`, `b` and `out` are tensor descriptors. If TRANSPOSED is set, `b` describes the transpose of the matrix."""
    tiles = tl.cdiv(m, BLOCK_M) * tl.cdiv(n, BLOCK_N)
    for tile in tl.range(tl.program_id(0), tiles, tl.num_programs(0), flatten=True):
        top, left = corner(tile, m, n, BLOCK_M, BLOCK_N)
        total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
        for step in range(tl.cdiv(k, BLOCK_K)):
            a_tile = a.load([top, step * BLOCK_K])
            b_tile = b.load([left, step * BLOCK_K]).T if TRANSPOSED else b.load([step * BLOCK_K, left])
            if WIDEN:
                a_tile, b_tile = a_tile.to(tl.float32), b_tile.to(tl.float32)
            total = tl.dot(a_tile, b_tile, total)
        columns = left + tl.arange(0, BLOCK_N)
        bias = tl.load(bias_ptr + columns * bias_stride, mask=columns < n)[None, :] if BIAS else 0
        out.store([top, left], finish(total, bias, beta_bits, alpha_bits, tl.float32, BIAS).to(out.dtype))


def suits_persistent(product: Product, multiprocessors: int) -> bool:
    """Whether TMA can copy the matrices, the input is one row, and the tiles occupy most of the card."""
    a, b, bias, out, _, _, k, _, constants = product
    if not multiprocessors or a.itemsize != 2 or k < LEAST_K or constants["INDEX"] != tl.int32:
        return False
    has_one_row = bias.stride(0) == 0 or not constants["BIAS"]
    matrices = a, b.T if product.is_transposed else b, out
    return has_one_row and all(map(_has_aligned_rows, matrices)) and _tiles(product) >= 0.75 * multiprocessors


def plan_persistent(product: Product, multiprocessors: int) -> Multiply:
    from triton.tools.tensor_descriptor import TensorDescriptor  # Older versions of Triton lack it.

    a, b, bias, out, m, n, k, scalars, constants = product
    (block_m, block_n, block_k), is_transposed = BLOCKS.values(), product.is_transposed
    a_layout, out_layout = ([m, k], a.stride(), [block_m, block_k]), ([m, n], out.stride(), [block_m, block_n])
    b_layout = ([n, k], b.T.stride(), [block_n, block_k]) if is_transposed else ([k, n], b.stride(), [block_k, block_n])
    # With equally many tiles each, the programs stay in step and share more operands in the L2 cache.
    grid = (cdiv(_tiles(product), cdiv(_tiles(product), multiprocessors)),)
    options = {"BIAS": constants["BIAS"], "TRANSPOSED": is_transposed, **BLOCKS, "num_warps": 8, "num_stages": 3}
    launch = Launch(persistent_kernel, grid, m, n, loop_end(k), bias.stride(1), *scalars, **options)

    def multiply(a: torch.Tensor, b: torch.Tensor, bias: torch.Tensor, out: torch.Tensor) -> None:
        launch(TensorDescriptor(a, *a_layout), TensorDescriptor(b, *b_layout), bias, TensorDescriptor(out, *out_layout))

    return multiply


def _tiles(product: Product) -> int:
    return cdiv(product.m, BLOCKS["BLOCK_M"]) * cdiv(product.n, BLOCKS["BLOCK_N"])


def _has_aligned_rows(x: torch.Tensor) -> bool:
    """Whether each row is contiguous, starts and ends at a multiple of 16 bytes, and does not overlap the next."""
    edges = x.data_ptr(), x.stride(0) * x.itemsize, x.shape[1] * x.itemsize
    return x.stride(1) == 1 and x.stride(0) >= x.shape[1] and not any(edge % 16 for edge in edges)
