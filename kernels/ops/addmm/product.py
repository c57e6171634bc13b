"""Validates the operands of addmm, and provides the epilogue that all its kernels share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

from ...arithmetic import compute_type, scalar, to_bits
from ...plans import planned
from ...tensors import check, index_type, prepare_output, shares_memory

Multiply = Callable[..., None]  # It takes `a`, `b`, `bias` and `out`, in the layouts for which it was planned.


class Product(NamedTuple):
    a: torch.Tensor
    b: torch.Tensor
    bias: torch.Tensor  # Expanded to the shape of `out`.
    out: torch.Tensor
    m: int
    n: int
    k: int
    scalars: tuple[int, int]  # The bits of beta and alpha.
    constants: dict[str, Any]  # INDEX, COMPUTE and BIAS.

    @property
    def is_row(self) -> bool:
        return self.m == 1 and self.n > 0 and self.k > 0

    @property
    def is_transposed(self) -> bool:
        """Whether the columns of `b` are contiguous in memory, as they are for a linear layer's weight."""
        return bool(self.b.stride(0) < self.b.stride(1) or self.n == 1)

    def delivered_to(self, out: torch.Tensor | None) -> torch.Tensor:
        """Copies the result to `out`. The ops use `compute`, and this remains for released callers of `prepare`."""
        return self.out if out is None or out is self.out else out.copy_(self.out)


def prepare(
    bias: torch.Tensor, a: torch.Tensor, b: torch.Tensor, beta: float, alpha: float, out: torch.Tensor | None
) -> Product:
    """Describes one product. If `out` overlaps an operand, the product gets a new tensor instead."""
    product = _describe(bias, a, b, beta, alpha, out)
    return _describe(bias, a, b, beta, alpha, None) if shares_memory(product.out, a, b, bias) else product


def _describe(
    bias: torch.Tensor, a: torch.Tensor, b: torch.Tensor, beta: float, alpha: float, out: torch.Tensor | None
) -> Product:
    check(a, b, bias, *(() if out is None else (out,)))
    if a.dim() != 2 or b.dim() != 2 or a.shape[1] != b.shape[0]:
        raise ValueError(f"expected matrices of shapes (m, k) and (k, n), not {tuple(a.shape)} and {tuple(b.shape)}")
    (m, k), n = a.shape, b.shape[1]
    if bias.dim() > 2 or any(size not in (1, full) for size, full in zip(bias.shape[::-1], (n, m), strict=False)):
        raise ValueError(f"expected an input that broadcasts to {(m, n)}, not {tuple(bias.shape)}")
    if out is None:
        out = a.new_empty((m, n))
    else:
        prepare_output(out, (m, n))
    if alpha == 0 or k == 0:
        alpha = k = 0
    constants = {"INDEX": index_type(a, b, bias, out), "COMPUTE": compute_type(a.dtype), "BIAS": bool(beta != 0)}
    return Product(a, b, bias.expand(m, n), out, m, n, k, (to_bits(beta, a.dtype), to_bits(alpha, a.dtype)), constants)


def compute(
    plan_for: Callable[[Product], Multiply],
    bias: torch.Tensor,
    a: torch.Tensor,
    b: torch.Tensor,
    beta: float,
    alpha: float,
    out: torch.Tensor | None,
) -> torch.Tensor:
    """Runs addmm with the kernels that `plan_for` chooses."""
    if out is None:
        multiply, shape = _plan((a, b, bias), plan_for, float(beta), float(alpha))
        multiply(a, b, bias, out := a.new_empty(shape))
        return out
    multiply, shape = _plan((a, b, bias, out), plan_for, float(beta), float(alpha))
    # A plan knows neither where an empty `out` will be after resizing, nor whether `out` overlaps an operand.
    needs_copy = not out.numel() or shares_memory(out, a, b, bias)
    prepare_output(out, shape)
    if needs_copy:
        return out.copy_(compute(plan_for, bias, a, b, beta, alpha, None))
    multiply(a, b, bias, out)
    return out


@planned
def _plan(
    tensors: tuple[torch.Tensor, ...], plan_for: Callable[[Product], Multiply], beta: float, alpha: float
) -> tuple[Multiply, tuple[int, int]]:
    a, b, bias, *out = tensors
    product = _describe(bias, a, b, beta, alpha, out[0] if out else None)
    return plan_for(product), (product.m, product.n)


@triton.jit
def finish(
    total: tl.tensor,
    bias: tl.tensor,
    beta_bits: tl.tensor,
    alpha_bits: tl.tensor,
    COMPUTE: tl.constexpr,
    BIAS: tl.constexpr,
) -> tl.tensor:
    result = scalar(alpha_bits, COMPUTE) * total
    if BIAS:
        result += scalar(beta_bits, COMPUTE) * bias.to(COMPUTE)
    return result
