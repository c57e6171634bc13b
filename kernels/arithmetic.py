"""Numbers on their way into a kernel, and inside it. Kernels annotate them as `tl.tensor`: `int` would mean 32 bits."""

import math
from array import array
from typing import Any

import torch
import triton
import triton.language as tl

from .machine import HARDWARE, INTERPRETED, VENDOR

LN2 = tl.constexpr(math.log(2))
HAS_PTX = tl.constexpr("nvidia" in (HARDWARE, VENDOR) and not INTERPRETED)


def cdiv(size: int, block: int) -> int:
    """Triton's own costs microseconds on the host, as does its next_power_of_2."""
    return -(-size // block)


def power_of_2_from(size: int) -> int:
    return 1 << max(size - 1, 0).bit_length()


def compute_type(dtype: torch.dtype) -> Any:
    return tl.float64 if dtype == torch.float64 else tl.float32


def loop_end(end: int) -> Any:
    """For an argument that goes to `range`. Under NumPy 2.4, Triton 3.6's interpreter takes only a constant."""
    return tl.constexpr(end) if INTERPRETED else end


def to_bits(value: float, dtype: torch.dtype) -> int:
    """Triton rounds a float argument to fp32, so scalars travel as their bit patterns. `scalar` reads them."""
    real, integer = "dq" if dtype == torch.float64 else "fi"
    return int(array(integer, array(real, [value]).tobytes())[0])


@triton.jit
def scalar(bits: tl.tensor, COMPUTE: tl.constexpr) -> tl.tensor:
    if COMPUTE == tl.float64:  # noqa: SIM300 (the other way round, Triton 3.1 finds them unequal)
        value = tl.full((1,), bits, tl.int64).to(tl.float64, bitcast=True)
    else:
        value = tl.full((1,), bits, tl.int32).to(tl.float32, bitcast=True)
    return value


@triton.jit
def log(x: tl.tensor, PRECISE: tl.constexpr) -> tl.tensor:
    """Unless PRECISE, NVIDIA's one instruction for fp32 in place of about 25. Near 1, it is up to 2e-7 off."""
    if HAS_PTX and not PRECISE:
        result = LN2 * tl.inline_asm_elementwise("lg2.approx.f32 $0, $1;", "=f,f", [x], tl.float32, True, 1)
    else:
        result = tl.log(x)
    return result
