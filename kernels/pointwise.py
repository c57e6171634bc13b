"""The launch code that all elementwise ops share."""

from typing import Any

import torch

from .arithmetic import cdiv, compute_type, to_bits
from .plans import Launch, planned
from .tensors import check, index_type, is_dense, prepare_output, shares_memory


def launch(
    kernel: Any, x: torch.Tensor, *scalars: float, block: int, out: torch.Tensor | None = None, **constants: Any
) -> torch.Tensor:
    """Run `kernel(x, out, size, *scalars)` over every element, in memory order. A scalar of -0 may arrive as 0."""
    settings = kernel, block, tuple(map(float, scalars)), *constants.items()
    run, has_gaps = _plan((x,), *settings)
    if out is None:
        out = torch.empty_like(x)
        run(out.copy_(x) if has_gaps else x, out)
        return out
    if out is not x:
        check(x, out)
    prepare_output(out, x.shape)
    if has_gaps or not (out is x or _lines_up(out, x)):
        return out.copy_(launch(kernel, x, *scalars, block=block, **constants))
    if out.data_ptr() % 16:  # The plan above is for a new output, which is aligned.
        run, _ = _plan((x, out), *settings)
    run(x, out)
    return out


@planned
def _plan(
    tensors: tuple[torch.Tensor, ...], kernel: Any, block: int, scalars: tuple[float, ...], *constants: tuple[str, Any]
) -> tuple[Launch, bool]:
    x = tensors[0]
    bits = [to_bits(value, x.dtype) for value in scalars]
    options = dict(constants, BLOCK=block, INDEX=index_type(x), COMPUTE=compute_type(x.dtype))
    return Launch(kernel, (cdiv(x.numel(), block),), x.numel(), *bits, **options), not is_dense(x)


def _lines_up(out: torch.Tensor, x: torch.Tensor) -> bool:
    """Whether one linear pass can write `out` without overwriting elements of `x` that it has not read yet."""
    return out.stride() == x.stride() and (out.data_ptr() == x.data_ptr() or not shares_memory(out, x))
