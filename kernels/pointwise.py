"""What the element-by-element ops share: input checks, the launch, and scalars at full precision."""

import struct
from typing import Any

import torch
import triton
import triton.language as tl

COMPUTE_TYPES = {
    torch.float16: tl.float32,
    torch.bfloat16: tl.float32,
    torch.float32: tl.float32,
    torch.float64: tl.float64,
}


def launch(kernel: Any, x: torch.Tensor, *scalars: float, block: int, **constants: Any) -> torch.Tensor:
    """Run `kernel(x, out, size, *scalars)` over every element. Read each scalar there with `scalar`.

    Kernels annotate numbers as `tl.tensor`: Triton would take `int` to mean 32 bits.
    """
    if x.dtype not in COMPUTE_TYPES:
        raise TypeError(f"expected float16, bfloat16, float32 or float64, not {x.dtype}")
    x = x.contiguous()
    out = torch.empty_like(x)
    size = x.numel()
    if size:
        bits = [_bits(value, x.dtype) for value in scalars]
        index = tl.int32 if size + block < 2**31 else tl.int64
        grid = ((size + block - 1) // block,)
        kernel[grid](x, out, size, *bits, BLOCK=block, INDEX=index, COMPUTE=COMPUTE_TYPES[x.dtype], **constants)
    return out


def _bits(value: float, dtype: torch.dtype) -> int:
    # Triton rounds a float argument to fp32, so scalars travel as their bit patterns.
    packed = struct.pack("<d" if dtype == torch.float64 else "<f", value)
    return int.from_bytes(packed, "little", signed=True)


@triton.jit
def scalar(bits: tl.tensor, COMPUTE: tl.constexpr) -> tl.tensor:
    return tl.full((1,), bits, tl.int64 if tl.float64 == COMPUTE else tl.int32).to(COMPUTE, bitcast=True)
