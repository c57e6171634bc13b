"""Converts floats to integer keys that sort in torch's order, so that no kernel has to handle NaN or `largest`."""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

# The bit pattern of infinity in each float dtype.
INFINITIES = {
    torch.float16: 0x7C00,
    torch.bfloat16: 0x7F80,
    torch.float32: 0x7F80_0000,
    torch.float64: 0x7FF0_0000_0000_0000,
}


class Rows(NamedTuple):
    """Describes a matrix to select from. Each of its rows is contiguous."""

    m: int
    n: int
    stride: int
    dtype: torch.dtype  # An integer dtype means that the matrix already holds keys.
    largest: bool
    offsets: Any  # Triton's type for offsets.

    @property
    def constants(self) -> dict[str, Any]:
        return {"INFINITY": INFINITIES.get(self.dtype, 0), "LARGEST": self.largest, "INDEX": self.offsets}


@triton.jit
def as_bits(pointer: tl.tensor) -> tl.tensor:
    """Makes a pointer to integers of the same width. A view of the tensor would cost a microsecond on the host."""
    WIDTH: tl.constexpr = pointer.dtype.element_ty.primitive_bitwidth
    return pointer.to(tl.pointer_type(tl.int64 if WIDTH == 64 else tl.int32 if WIDTH == 32 else tl.int16))


@triton.jit
def load_keys(pointers: tl.tensor, inside: tl.tensor, INFINITY: tl.constexpr, LARGEST: tl.constexpr) -> tl.tensor:
    """Greater keys are selected first. NaN ranks above infinity, -0 equals +0, and masked elements rank last."""
    WIDTH: tl.constexpr = pointers.dtype.element_ty.primitive_bitwidth
    keys = tl.load(pointers, mask=inside).to(tl.int64 if WIDTH == 64 else tl.int32)
    if INFINITY:
        size = keys & (2 ** (WIDTH - 1) - 1)
        keys = tl.where(size > INFINITY, INFINITY + 1, tl.where(keys < 0, -size, size))
        keys = keys if LARGEST else -keys
    return tl.where(inside, keys, -(2**63 - 1) if WIDTH == 64 else -(2**31 - 1))
