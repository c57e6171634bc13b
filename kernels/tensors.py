"""Tensor checks that all ops share: validating inputs, preparing outputs and choosing the index type."""

from typing import Any

import torch
import triton.language as tl

from .machine import DEVICE, LACKS, VENDOR

DTYPES = tuple(each for each in (torch.float16, torch.bfloat16, torch.float32, torch.float64) if each not in LACKS)
INT32_REACH = 2**31 - 2**20  # Leaves room for the masked end of the last block.


def check(*tensors: torch.Tensor) -> None:
    dtype = tensors[0].dtype
    if dtype not in DTYPES:
        raise TypeError(f"expected one of {', '.join(map(str, DTYPES))} on {VENDOR}, not {dtype}")
    for x in tensors:
        if x.dtype != dtype:
            raise TypeError(f"expected tensors of one dtype, not {dtype} and {x.dtype}")
        if x.device.type != DEVICE or (x.is_cuda and x.get_device() != torch.cuda.current_device()):
            raise ValueError(f"expected a tensor on the current {DEVICE} device, not on {x.device}")
        if x.layout != torch.strided or x.is_neg():
            raise ValueError("expected a plain strided tensor: call to_dense() or resolve_neg() first")
        if x.requires_grad and torch.is_grad_enabled():
            raise NotImplementedError("these ops have no gradients: detach the tensor, or use torch.no_grad()")


def prepare_output(out: torch.Tensor, shape: tuple[int, ...]) -> None:
    """Checks that `out` can be written. An empty `out` is resized to `shape`, as in torch."""
    if out.shape != shape:
        if out.numel():
            raise ValueError(f"expected an output of shape {tuple(shape)}, not {tuple(out.shape)}")
        out.resize_(shape)
    if not out.is_contiguous() and any(size > 1 and not step for size, step in _dimensions(out)):
        raise ValueError("cannot write to an expanded tensor, whose elements share memory: clone it first")
    torch.autograd.graph.increment_version(out)  # Lets a backward pass that saved `out` detect the write.


def shares_memory(x: torch.Tensor, y: torch.Tensor, *more: torch.Tensor) -> bool:
    """Whether `x` has the same storage as any of the others."""
    return x.untyped_storage().data_ptr() in [other.untyped_storage().data_ptr() for other in (y, *more)]


def is_dense(x: torch.Tensor) -> bool:
    """Whether the elements fill one range of memory without gaps, in any order of dimensions."""
    return bool(x.is_contiguous() or x.permute(sorted(range(x.dim()), key=x.stride, reverse=True)).is_contiguous())


def index_type(*tensors: torch.Tensor) -> Any:
    """Chooses 32-bit indices, which are faster, if they can address every element. Otherwise chooses 64-bit ones."""
    if all(_reach(x) < INT32_REACH for x in tensors):
        return tl.int32
    if torch.int64 in LACKS:
        raise ValueError(f"{VENDOR} has no 64-bit indices: a tensor must span fewer than {INT32_REACH:,} elements")
    return tl.int64


def _reach(x: torch.Tensor) -> int:
    return int(x.numel() if x.is_contiguous() else max(x.numel(), sum((n - 1) * step for n, step in _dimensions(x))))


def _dimensions(x: torch.Tensor) -> "zip[tuple[int, int]]":
    return zip(x.shape, x.stride(), strict=True)
