"""Radix selection, for a large k.

One kernel finds the k-th best key two bits at a time, and lists the elements that are at least as good. After those are
sorted in runs, another kernel merges the runs.
"""

import triton
import triton.language as tl

from ...arithmetic import cdiv, loop_end
from ...plans import Launch
from .keys import Rows, as_bits, load_keys


@triton.jit(do_not_specialize=["k"])
def radix_kernel(
    x_ptr: tl.tensor,
    chosen_ptr: tl.tensor,
    n: tl.tensor,
    x_stride: tl.tensor,
    k: tl.tensor,
    INFINITY: tl.constexpr,
    LARGEST: tl.constexpr,
    INDEX: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    WIDTH: tl.constexpr = x_ptr.dtype.element_ty.primitive_bitwidth
    row = tl.program_id(0).to(INDEX)
    x_ptr = as_bits(x_ptr) + row * x_stride
    lanes = tl.arange(0, BLOCK).to(INDEX)
    # The k-th key is at least `floor` and below `floor + 4 * unit`. `above` counts the keys above that range.
    unit = tl.full((), 2 ** (WIDTH - 2), tl.int64 if WIDTH == 64 else tl.int32)
    floor = -unit - unit
    above = tl.full((), 0, INDEX)
    for _ in range(WIDTH // 2):
        reach_1 = tl.full((BLOCK,), 0, INDEX)
        reach_2, reach_3 = reach_1, reach_1
        for start in range(0, n, BLOCK):
            keys = load_keys(x_ptr + start + lanes, start + lanes < n, INFINITY, LARGEST)
            reach_1 += (keys >= floor + unit).to(INDEX)
            reach_2 += (keys >= floor + unit + unit).to(INDEX)
            reach_3 += (keys >= floor + unit + unit + unit).to(INDEX)
        for digit in tl.static_range(3):
            count = tl.sum(reach_3 if digit == 0 else reach_2 if digit == 1 else reach_1, 0)
            floor += tl.where(count >= k, unit, 0)
            above = tl.where(count >= k, above, count)
        unit >>= 2
    # Elements above the k-th key are stored first. The earliest elements equal to it fill the remaining places.
    next_above, next_equal = tl.full((), 0, INDEX), above
    for start in range(0, n, BLOCK):
        keys = load_keys(x_ptr + start + lanes, start + lanes < n, INFINITY, LARGEST)
        is_above, is_equal = (keys > floor).to(INDEX), (keys == floor).to(INDEX)
        places = tl.where(keys > floor, next_above + tl.cumsum(is_above, 0), next_equal + tl.cumsum(is_equal, 0)) - 1
        tl.store(chosen_ptr + row * k + places, start + lanes, mask=(keys >= floor) & (places < k))
        next_above += tl.sum(is_above, 0)
        next_equal += tl.sum(is_equal, 0)


@triton.jit(do_not_specialize=["k", "run"])
def merge_runs_kernel(
    values_ptr: tl.tensor,
    indices_ptr: tl.tensor,
    merged_values_ptr: tl.tensor,
    merged_indices_ptr: tl.tensor,
    k: tl.tensor,
    run: tl.tensor,
    INFINITY: tl.constexpr,
    LARGEST: tl.constexpr,
    INDEX: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Merges pairs of sorted runs. Each element counts, by binary search, how many in the other run come before it."""
    program, in_row = tl.program_id(0).to(INDEX), (k + BLOCK - 1) // BLOCK
    row, places = program // in_row * k, program % in_row * BLOCK + tl.arange(0, BLOCK)
    inside = places < k
    values_ptr, merged_values_ptr = as_bits(values_ptr), as_bits(merged_values_ptr)
    keys = load_keys(values_ptr + row + places, inside, INFINITY, LARGEST)
    is_second = (places & run) != 0
    neighbour = (places ^ run) & -run
    ahead = tl.full((BLOCK,), 0, INDEX)
    step = run
    while step > 0:
        probe = ahead + step - 1
        is_there = inside & (probe < run) & (probe < k - neighbour)
        others = load_keys(values_ptr + row + neighbour + probe, is_there, INFINITY, LARGEST)
        ahead += tl.where((others > keys) | (is_second & (others == keys)), step, 0)
        step >>= 1
    targets = row + places - (places & run) + ahead
    tl.store(merged_values_ptr + targets, tl.load(values_ptr + row + places, mask=inside), mask=inside)
    tl.store(merged_indices_ptr + targets, tl.load(indices_ptr + row + places, mask=inside), mask=inside)


def plan_radix(rows: Rows, k: int, *, lanes: int, warps: int) -> Launch:
    """The launch writes the indices of the k best elements in each row, unsorted. Equal keys keep their order."""
    numbers = loop_end(rows.n), rows.stride, k
    return Launch(radix_kernel, (rows.m,), *numbers, **rows.constants, BLOCK=lanes, num_warps=warps)


def plan_merges(rows: Rows, k: int, *, lanes: int, warps: int) -> list[Launch]:
    """Each launch merges the sorted runs in pairs, until one run of k elements is left."""
    grid, runs = (rows.m * cdiv(k, lanes),), [lanes << step for step in range((cdiv(k, lanes) - 1).bit_length())]
    return [Launch(merge_runs_kernel, grid, k, run, **rows.constants, BLOCK=lanes, num_warps=warps) for run in runs]
