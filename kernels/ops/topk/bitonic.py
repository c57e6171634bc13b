"""Selects and sorts the best candidates with a bitonic network. Among equal keys, the lower index comes first."""

import triton
import triton.language as tl

from ...arithmetic import cdiv, power_of_2_from
from ...plans import Launch
from .keys import Rows, as_bits, load_keys


@triton.jit
def merge(keys: tl.tensor, indices: tl.tensor, LANES: tl.constexpr, LOG_RUN: tl.constexpr) -> tl.tensor:
    """Sorts each bitonic run: the first descending, the second ascending, and so on."""
    lanes = tl.arange(0, LANES)
    for step in tl.static_range(LOG_RUN - 1, -1, -1):
        # Each element finds its partner by subtracting itself from the pair's sum, even if that sum overflows.
        key_pairs = tl.reshape(keys, (LANES >> (step + 1), 2, 1 << step))
        index_pairs = tl.reshape(indices, (LANES >> (step + 1), 2, 1 << step))
        other_keys = tl.reshape(tl.sum(key_pairs, 1)[:, None, :] - key_pairs, (LANES,))
        other_indices = tl.reshape(tl.sum(index_pairs, 1)[:, None, :] - index_pairs, (LANES,))
        other_is_better = (other_keys > keys) | ((other_keys == keys) & (other_indices < indices))
        swap = other_is_better ^ (((lanes >> step) ^ (lanes >> LOG_RUN)) & 1 != 0)
        keys, indices = tl.where(swap, other_keys, keys), tl.where(swap, other_indices, indices)
    return keys, indices


@triton.jit
def better_half(keys: tl.tensor, indices: tl.tensor, LANES: tl.constexpr, RUN: tl.constexpr) -> tl.tensor:
    """Takes the elementwise best of a descending run and an ascending run, which is a bitonic run of the best half."""
    key_pairs = tl.reshape(keys, (LANES // RUN // 2, 2, RUN))
    index_pairs = tl.reshape(indices, (LANES // RUN // 2, 2, RUN))
    best = tl.max(key_pairs, 1)
    last = 2**63 - 1 if indices.dtype == tl.int64 else 2**31 - 1
    first = tl.min(tl.where(key_pairs == best[:, None, :], index_pairs, last), 1)
    return tl.reshape(best, (LANES // 2,)), tl.reshape(first, (LANES // 2,))


@triton.jit(do_not_specialize=["k", "runs"])
def bitonic_kernel(
    x_ptr: tl.tensor,
    chunks_ptr: tl.tensor,
    values_ptr: tl.tensor,
    indices_ptr: tl.tensor,
    n: tl.tensor,
    x_stride: tl.tensor,
    k: tl.tensor,
    runs: tl.tensor,
    INFINITY: tl.constexpr,
    LARGEST: tl.constexpr,
    INDEX: tl.constexpr,
    CHUNK: tl.constexpr,
    LOG_LANES: tl.constexpr,
    LOG_RUN: tl.constexpr,
) -> None:
    program = tl.program_id(0).to(INDEX)
    row, start = program // runs, program % runs << LOG_RUN
    indices = start + tl.arange(0, 1 << LOG_LANES)
    if CHUNK:
        is_listed = indices // CHUNK < k
        chunks = tl.load(chunks_ptr + row * k + indices // CHUNK, mask=is_listed).to(INDEX)
        indices = tl.where(is_listed, chunks * CHUNK + indices % CHUNK, n)
    keys = load_keys(as_bits(x_ptr) + row * x_stride + indices, indices < n, INFINITY, LARGEST)
    for level in tl.static_range(1, LOG_RUN + 1):
        keys, indices = merge(keys, indices, 1 << LOG_LANES, level)
    for level in tl.static_range(LOG_LANES, LOG_RUN, -1):
        keys, indices = better_half(keys, indices, 1 << level, 1 << LOG_RUN)
        keys, indices = merge(keys, indices, 1 << (level - 1), LOG_RUN)
    places = start + tl.arange(0, 1 << LOG_RUN)
    values = tl.load(as_bits(x_ptr) + row * x_stride + indices, mask=places < k)
    tl.store(as_bits(values_ptr) + row * k + places, values, mask=places < k)
    tl.store(indices_ptr + row * k + places, indices, mask=places < k)


def plan_sort(rows: Rows, k: int, chunk: int, *, lanes: int, warps: int) -> Launch:
    """The launch writes the values and the indices of the k best elements in each row.

    Unless `chunk` is 0, it searches only the k chunks that its `chunks` argument lists for each row. If k exceeds
    `lanes`, the result consists of sorted runs of `lanes` elements, which must still be merged.
    """
    run = min(power_of_2_from(k), lanes)
    lanes = run * chunk or power_of_2_from(rows.n)
    return Launch(
        bitonic_kernel,
        (rows.m * cdiv(k, run),),
        *(rows.n, rows.stride, k, cdiv(k, run)),
        **rows.constants,
        CHUNK=chunk,
        LOG_LANES=lanes.bit_length() - 1,
        LOG_RUN=run.bit_length() - 1,
        num_warps=min(cdiv(lanes, 256), warps),
    )
