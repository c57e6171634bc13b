"""Finds the best key in each chunk of a row. The row's k best elements are in the k chunks with the best keys."""

import torch
import triton
import triton.language as tl

from ...arithmetic import cdiv
from ...plans import Launch
from .keys import Rows, as_bits, load_keys


@triton.jit
def chunk_best_kernel(
    x_ptr: tl.tensor,
    best_ptr: tl.tensor,
    n: tl.tensor,
    x_stride: tl.tensor,
    INFINITY: tl.constexpr,
    LARGEST: tl.constexpr,
    INDEX: tl.constexpr,
    CHUNK: tl.constexpr,
    CHUNKS: tl.constexpr,
) -> None:
    count = (n + CHUNK - 1) // CHUNK
    program, in_row = tl.program_id(0).to(INDEX), (count + CHUNKS - 1) // CHUNKS
    row, chunks = program // in_row, program % in_row * CHUNKS + tl.arange(0, CHUNKS)
    columns = chunks[:, None] * CHUNK + tl.arange(0, CHUNK)[None, :]
    keys = load_keys(as_bits(x_ptr) + row * x_stride + columns, columns < n, INFINITY, LARGEST)
    tl.store(best_ptr + row * count + chunks, tl.max(keys, 1), mask=chunks < count)


def plan_best_of_chunks(rows: Rows, chunk: int, block: int, warps: int) -> tuple[Launch, Rows]:
    """Also describes the matrix of best keys, which the launch writes."""
    grid, count = (rows.m * cdiv(rows.n, block),), cdiv(rows.n, chunk)
    constants = rows.constants | {"CHUNK": chunk, "CHUNKS": block // chunk}
    best = Rows(rows.m, count, count, torch.int64 if rows.dtype.itemsize == 8 else torch.int32, True, rows.offsets)
    return Launch(chunk_best_kernel, grid, rows.n, rows.stride, **constants, num_warps=warps), best
