"""Exponentially distributed random numbers, computed as -log(uniform) / lambd from the Philox generator."""

import struct

import torch
import triton
import triton.language as tl

from ..arithmetic import cdiv, compute_type, log, scalar, to_bits
from ..plans import Launch, planned
from ..tensors import index_type, is_dense, prepare_output


@triton.jit
def uniform32(bits: tl.tensor) -> tl.tensor:
    """Maps random bits to (0, 1]. Values near zero keep all 32 bits, because they produce the exponential's tail."""
    return bits.to(tl.float32) * 2.0**-32 + 2.0**-33


@triton.jit
def uniform64(high: tl.tensor, low: tl.tensor) -> tl.tensor:
    return (high.to(tl.float64) + (low.to(tl.float64) + 0.5) * 2.0**-32) * 2.0**-32


@triton.jit
def to_exponential(
    uniform: tl.tensor, mean: tl.tensor, least: tl.tensor, most: tl.tensor, PRECISE: tl.constexpr
) -> tl.tensor:
    # A uniform value that was rounded up to 1 would give 0, so use the middle of the interval that rounds to 1.
    standard = tl.maximum(-log(uniform, PRECISE), 2.0**-55 if uniform.dtype == tl.float64 else 2.0**-26)
    return tl.minimum(tl.maximum(standard * mean, least), most)


@triton.jit(do_not_specialize=["seed_low", "seed_high", "call_low", "call_high", "mean_bits"])
def exponential_kernel(
    out_ptr: tl.tensor,
    seed_low: tl.tensor,
    seed_high: tl.tensor,
    call_low: tl.tensor,
    call_high: tl.tensor,
    size: tl.tensor,
    draws: tl.tensor,
    mean_bits: tl.tensor,
    least_bits: tl.tensor,
    most_bits: tl.tensor,
    BLOCK: tl.constexpr,
    INDEX: tl.constexpr,
    COMPUTE: tl.constexpr,
    PRECISE: tl.constexpr,
) -> None:
    """Each Philox draw gives several values, which are stored `draws` elements apart.

    This splits the output into contiguous parts, one for each value of a draw, and makes it independent of BLOCK.
    """
    draw = tl.program_id(0).to(INDEX) * BLOCK + tl.arange(0, BLOCK)[None, :]
    zero = tl.full((1, BLOCK), 0, tl.uint32)
    # The counter has torch's layout (offset, then subsequence), so this kernel and torch's never share a counter.
    a, b, c, d = tl.philox_impl(
        zero + call_low.to(tl.uint32),
        zero + call_high.to(tl.uint32),
        draw.to(tl.uint32),
        (draw >> 32).to(tl.uint32) if draw.dtype == tl.int64 else zero,
        seed_low.to(tl.uint32),
        seed_high.to(tl.uint32),
    )
    # With a single store, the compiler computes in that store's layout. Separate stores would go through shared memory.
    if out_ptr.dtype.element_ty == tl.float64:
        parts = tl.arange(0, 2)[:, None]
        uniform = uniform64(tl.where(parts == 0, a, c), tl.where(parts == 0, b, d))
    else:
        parts = tl.arange(0, 4)[:, None]
        uniform = uniform32(tl.where(parts < 2, tl.where(parts == 0, a, b), tl.where(parts == 2, c, d)))
    mean, least, most = scalar(mean_bits, COMPUTE), scalar(least_bits, COMPUTE), scalar(most_bits, COMPUTE)
    values = to_exponential(uniform, mean, least, most, PRECISE).to(out_ptr.dtype.element_ty)
    offsets = parts.to(INDEX) * draws + draw
    tl.store(out_ptr + offsets, values, mask=(draw < draws) & (offsets < size))


def next_stream(generator: torch.Generator) -> tuple[int, int]:
    """Returns the Philox key and the first half of the counter, and advances the generator."""
    if generator.device.type == "cpu":  # The CPU generator is not Philox, so draw a key from it.
        return int(torch.randint(2**63 - 1, (), generator=generator, device="cpu")), 0
    offset = generator.get_offset()
    generator.set_offset(offset + 4)
    return generator.initial_seed(), offset // 4


@planned
def _plan(tensors: tuple[torch.Tensor], lambd: float, block: int, warps: int, precise: bool) -> tuple[Launch, bool]:
    if not lambd > 0:
        raise ValueError(f"expected lambd > 0, not {lambd}")
    (x,) = tensors
    size, is_double, limits = x.numel(), x.dtype == torch.float64, torch.finfo(x.dtype)
    # Cards may flush fp32 subnormals to zero. fp16 subnormals are kept: they are normal in fp32, and are not rare.
    least = limits.tiny * limits.eps if x.dtype == torch.float16 else limits.tiny
    scalars = [to_bits(value, x.dtype) for value in (1 / lambd, least, limits.max)]
    draws = cdiv(size, 16 * (2 if is_double else 4)) * 16  # A multiple of 16 keeps every part aligned.
    options = {"INDEX": index_type(x), "COMPUTE": compute_type(x.dtype), "PRECISE": precise or is_double}
    grid = (cdiv(draws, block),)
    return Launch(exponential_kernel, grid, size, draws, *scalars, BLOCK=block, **options, num_warps=warps), is_dense(x)


def fill(
    x: torch.Tensor, lambd: float, generator: torch.Generator | None, *, block: int, warps: int, precise: bool
) -> torch.Tensor:
    """`block` is the number of draws that one program makes."""
    launch, fills_in_place = _plan((x,), float(lambd), block, warps, precise)
    prepare_output(x, x.shape)
    if not x.numel():
        return x
    out = x if fills_in_place else torch.empty_like(x)
    default = torch.cuda.default_generators[x.get_device()] if x.is_cuda else torch.default_generator
    launch(out, *struct.unpack("<4i", struct.pack("<2Q", *next_stream(generator or default))))
    return x if out is x else x.copy_(out)


def exponential_(x: torch.Tensor, lambd: float = 1.0, *, generator: torch.Generator | None = None) -> torch.Tensor:
    """Like `Tensor.exponential_`. Every value is positive and finite in `x`'s dtype."""
    return fill(x, lambd, generator, block=1024, warps=4, precise=False)
