"""input = beta * input + alpha * outer(vec1, vec2), in one pass over any strides."""

import torch
import triton
import triton.language as tl

from ..arithmetic import cdiv, compute_type, power_of_2_from, scalar, to_bits
from ..plans import Launch, planned
from ..tensors import index_type, prepare_output, shares_memory


@triton.jit(do_not_specialize=["beta_bits", "alpha_bits"])
def addr_kernel(
    x_ptr: tl.tensor,
    left_ptr: tl.tensor,
    right_ptr: tl.tensor,
    m: tl.tensor,
    n: tl.tensor,
    x_stride_m: tl.tensor,
    x_stride_n: tl.tensor,
    left_stride: tl.tensor,
    right_stride: tl.tensor,
    beta_bits: tl.tensor,
    alpha_bits: tl.tensor,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    INDEX: tl.constexpr,
    COMPUTE: tl.constexpr,
    READ: tl.constexpr,
) -> None:
    tile, across = tl.program_id(0).to(INDEX), (n + BLOCK_N - 1) // BLOCK_N
    rows = (tile // across * BLOCK_M + tl.arange(0, BLOCK_M))[:, None]
    columns = (tile % across * BLOCK_N + tl.arange(0, BLOCK_N))[None, :]
    pointers = x_ptr + rows * x_stride_m + columns * x_stride_n
    inside = (rows < m) & (columns < n)
    if READ:  # Loading x first lets its long memory latency overlap the shorter loads of the vectors.
        x = tl.load(pointers, mask=inside)
    left = tl.load(left_ptr + rows * left_stride, mask=rows < m).to(COMPUTE)
    right = tl.load(right_ptr + columns * right_stride, mask=columns < n).to(COMPUTE)
    result = scalar(alpha_bits, COMPUTE) * left * right
    if READ:
        result += scalar(beta_bits, COMPUTE) * x.to(COMPUTE)
    tl.store(pointers, result.to(x_ptr.dtype.element_ty), mask=inside)


@planned
def _plan(
    tensors: tuple[torch.Tensor, ...], beta_bits: int, alpha_bits: int, reads: bool, block: int, width: int, warps: int
) -> tuple[Launch, bool]:
    """Also returns whether the launch works on the transposed input, for which the vectors swap places."""
    x, left, right = tensors
    if left.dim() != 1 or right.dim() != 1 or x.shape != (*left.shape, *right.shape):
        shapes = ", ".join(str(tuple(each.shape)) for each in tensors)
        raise ValueError(f"expected shapes (m, n), (m,) and (n,), not {shapes}")
    if transposes := x.stride(0) < x.stride(1):  # Tiles are wide, so their rows should be contiguous in memory.
        x, left, right = x.T, right, left
    m, n = x.shape
    block_n = min(power_of_2_from(n), width)
    block_m = block // block_n
    launch = Launch(
        addr_kernel,
        (cdiv(m, block_m) * cdiv(n, block_n),),
        *(m, n, *x.stride(), *left.stride(), *right.stride(), beta_bits, alpha_bits),
        BLOCK_M=block_m,
        BLOCK_N=block_n,
        INDEX=index_type(x, left, right),
        COMPUTE=compute_type(x.dtype),
        READ=reads,
        num_warps=warps,
    )
    return launch, transposes


def update(
    x: torch.Tensor,
    left: torch.Tensor,
    right: torch.Tensor,
    beta: float,
    alpha: float,
    *,
    block: int = 2048,
    width: int = 1024,
    warps: int = 4,
) -> None:
    """One program handles `block` elements, in rows of at most `width`."""
    settings = to_bits(beta, x.dtype), to_bits(alpha, x.dtype), bool(beta != 0), block, width, warps
    launch, transposes = _plan((x, left, right), *settings)
    prepare_output(x, x.shape)
    if x.numel():
        if shares_memory(x, left, right):
            left, right = left.clone(), right.clone()
            launch, _ = _plan((x, left, right), *settings)
        launch(*((x, right, left) if transposes else (x, left, right)))


def addr_(
    input: torch.Tensor, vec1: torch.Tensor, vec2: torch.Tensor, *, beta: float = 1, alpha: float = 1
) -> torch.Tensor:
    """Like `Tensor.addr_`. With `beta=0` the input is not read, so its NaNs do not propagate."""
    update(input, vec1, vec2, beta, alpha)
    return input
