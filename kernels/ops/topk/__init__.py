"""The k largest or smallest elements along the last dimension."""

import operator
from collections.abc import Callable
from typing import NamedTuple

import torch

from ...arithmetic import power_of_2_from
from ...plans import planned
from ...tensors import index_type
from .bitonic import plan_sort
from .chunks import plan_best_of_chunks
from .keys import Rows
from .radix import plan_merges, plan_radix

Select = Callable[[torch.Tensor], tuple[torch.Tensor, torch.Tensor]]  # It returns the values and the indices.
LEAST_CHUNK = 4  # With shorter chunks, keeping the best of each would not shorten a row enough.


class Limits(NamedTuple):
    lanes: int = 1024  # The most elements that one program sorts or counts.
    warps: int = 4
    chunk: int = 64  # The longest chunk.
    block: int = 4096  # How many elements one program scans when it finds the best of each chunk.
    indices: torch.dtype = torch.int64  # The dtype in which the kernels store indices.


LIMITS = Limits()


def plan_selection(rows: Rows, k: int, limits: Limits, shape: tuple[int, ...]) -> Select:
    """The results get this shape, which has room for k elements of each row."""
    lanes, warps, dtype = limits.lanes, limits.warps, limits.indices
    chunk, find_chunks = _plan_chunks(rows, k, limits)
    sort = plan_sort(rows, k, chunk, lanes=lanes, warps=warps)
    merges = plan_merges(rows, k, lanes=lanes, warps=warps)

    def select(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        values, indices = x.new_empty(shape), x.new_empty(shape, dtype=dtype)
        sort(x, find_chunks(x), values, indices)
        for merge in merges:
            runs, values, indices = (values, indices), torch.empty_like(values), torch.empty_like(indices)
            merge(*runs, values, indices)
        return values, indices

    return select


def _plan_chunks(rows: Rows, k: int, limits: Limits) -> tuple[int, Callable[[torch.Tensor], torch.Tensor | None]]:
    """Returns a chunk length, and a function that lists the k chunks of each row that hold its best elements."""
    if rows.n <= limits.lanes:  # One program sorts the whole row.
        return 0, lambda _: None
    if (chunk := min(limits.lanes // power_of_2_from(k), limits.chunk)) >= LEAST_CHUNK:
        find_best, best = plan_best_of_chunks(rows, chunk, limits.block, limits.warps)
        select = plan_selection(best, k, limits, (best.m, k))

        def by_best_keys(x: torch.Tensor) -> torch.Tensor:
            find_best(x, keys := x.new_empty((best.m, best.n), dtype=best.dtype))
            return select(keys)[1]

        return chunk, by_best_keys
    choose = plan_radix(rows, k, lanes=limits.lanes, warps=limits.warps)

    def by_radix(x: torch.Tensor) -> torch.Tensor:
        choose(x, chosen := x.new_empty((rows.m, k), dtype=limits.indices))
        return chosen

    return 1, by_radix


@planned
def _plan(tensors: tuple[torch.Tensor], limits: Limits, k: int, dim: int, largest: bool) -> Select:
    (x,) = tensors
    n = x.shape[-1] if x.dim() else 1
    if dim not in (-1, max(x.dim() - 1, 0)):
        raise NotImplementedError(f"topk takes the last dimension only, not {dim} of {x.dim()}: use movedim first")
    if not 0 <= k <= n:
        raise ValueError(f"expected k from 0 to {n}, not {k}")
    shape = (*x.shape[:-1], k) if x.dim() else ()
    if 0 in shape:
        return lambda x: (x.new_empty(shape), x.new_empty(shape, dtype=torch.int64))
    index, matrix = index_type(x), _as_matrix(x, n)
    rows = Rows(len(matrix), n, matrix.stride(0), x.dtype, largest, index)
    select = plan_selection(rows, k if shape else 1, limits, shape)
    if x.is_contiguous() and limits.indices == torch.int64:
        return select

    def converting(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        values, indices = select(_as_matrix(x, n))
        return values, indices.long()

    return converting


def _as_matrix(x: torch.Tensor, n: int) -> torch.Tensor:
    matrix = x.reshape(-1, n)
    return matrix if matrix.stride(1) == 1 else matrix.contiguous()


def topk_within(limits: Limits, x: torch.Tensor, k: int, dim: int, largest: bool) -> torch.return_types.topk:
    return torch.return_types.topk(_plan((x,), limits, operator.index(k), dim, bool(largest))(x))


def topk(
    input: torch.Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> torch.return_types.topk:
    """Like `torch.topk`. The result is always sorted, and among equal values the lower index comes first."""
    return topk_within(LIMITS, input, k, dim, largest)
