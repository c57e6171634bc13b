"""Times alternative launch parameters and algorithms for `kernels/` on a card, and checks each one's result.

It also times torch and a device copy for comparison. Without a card, it only checks results, on tiny tensors.
From the checkout: python -m benchmarks.tune [CONTEST ...]
"""

import argparse
import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import product
from statistics import median
from typing import Any

import kernels  # Imported first, because it enables the interpreter before Triton is imported.

# isort: split
import torch

from jobs.probe.timing import Timer
from kernels.machine import DEVICE, INTERPRETED
from kernels.ops.addmm.product import prepare
from kernels.ops.addmm.row import RowTile, multiply_row
from kernels.ops.addmm.tiled import launch_fixed, tile
from kernels.ops.addr import update
from kernels.ops.exponential import fill
from kernels.ops.logit import logit_kernel
from kernels.ops.pow_scalar import pow_scalar_kernel, split_log2
from kernels.ops.topk import Limits, topk_within
from kernels.pointwise import launch

Call = Callable[[], Any]
SIDE, SQUARE, ROWS, ROW = (64, 32, 1, 1100) if INTERPRETED else (8192, 4096, 4096, 16384)
DTYPES = (torch.float16, torch.float32)
FLAT = ((1024, 4), (2048, 4), (2048, 8), (4096, 4), (4096, 8))
randn = partial(torch.randn, device=DEVICE)


@dataclass(frozen=True, kw_only=True)
class Contest:
    torch_call: Call
    present: Call  # The op as the library launches it.
    candidates: dict[str, Call]
    is_right: Callable[[Call], bool]
    bytes: int  # The minimum memory traffic, or 0 for a compute-bound op.


def matches(expected: torch.Tensor, atol: float) -> Callable[[Call], bool]:
    def is_right(call: Call) -> bool:
        result = call()
        rtol = 4 * max(torch.finfo(result.dtype).eps, 1e-6)
        verdict = torch.allclose(result.double(), expected, rtol=rtol, atol=atol)
        result.fill_(torch.nan)  # The next candidate may reuse this memory, and must not inherit a correct result.
        return bool(verdict)

    return is_right


def flat_launches(kernel: Any, x: torch.Tensor, *scalars: float, **constants: bool) -> dict[str, Call]:
    return {
        f"block {block}, {warps} warps": partial(launch, kernel, x, *scalars, block=block, num_warps=warps, **constants)
        for block, warps in FLAT
    }


def logit(dtype: torch.dtype) -> Contest:
    x = torch.rand(SIDE, SIDE, dtype=dtype, device=DEVICE)
    return Contest(
        torch_call=partial(torch.logit, x, 1e-6),
        present=partial(kernels.logit, x, 1e-6),
        candidates=flat_launches(logit_kernel, x, 1e-6, CLAMP=True),
        is_right=matches(torch.logit(x.double(), 1e-6), 2e-6),
        bytes=2 * x.nbytes,
    )


def pow_scalar(dtype: torch.dtype) -> Contest:
    x = randn(SIDE, SIDE, dtype=dtype)
    return Contest(
        torch_call=partial(torch.pow, 2.5, x),
        present=partial(kernels.pow_scalar, 2.5, x),
        candidates=flat_launches(pow_scalar_kernel, x, *split_log2(2.5), NEGATIVE=False),
        is_right=matches(torch.pow(2.5, x.double()), 0),
        bytes=2 * x.nbytes,
    )


def exponential(dtype: torch.dtype) -> Contest:
    x = randn(SIDE, SIDE, dtype=dtype)

    def is_right(call: Call) -> bool:
        x.fill_(torch.nan)
        values = call().double()
        return bool(values.min() > 0 and abs(values.mean() - 1) < 6 / SIDE and abs(values.std() - 1) < 9 / SIDE)

    launches = [(512, 4, False), (1024, 4, False), (1024, 8, False), (2048, 8, False), (512, 4, True), (1024, 4, True)]
    return Contest(
        torch_call=x.exponential_,
        present=partial(kernels.exponential_, x),
        candidates={
            f"block {block}, {warps} warps{', precise' * precise}": partial(
                fill, x, 1.0, None, block=block, warps=warps, precise=precise
            )
            for block, warps, precise in launches
        },
        is_right=is_right,
        bytes=x.nbytes,
    )


def addr(dtype: torch.dtype) -> Contest:
    start, (left, right) = randn(SIDE, SIDE, dtype=dtype), randn(2, SIDE, dtype=dtype)
    x, is_close = start.clone(), matches(torch.addr(start.double(), left.double(), right.double(), beta=0.5), 1e-5)

    def from_start(call: Call) -> torch.Tensor:
        x.copy_(start)
        call()
        return x.clone()

    launches = [(1024, 1024, 4), (2048, 1024, 4), (4096, 1024, 4), (2048, 2048, 8), (2048, 256, 4), (4096, 512, 8)]
    return Contest(
        torch_call=partial(x.addr_, left, right, beta=0.5),
        present=partial(kernels.addr_, x, left, right, beta=0.5),
        candidates={
            f"block {block}, width {width}, {warps} warps": partial(
                update, x, left, right, 0.5, 1, block=block, width=width, warps=warps
            )
            for block, width, warps in launches
        },
        is_right=lambda call: is_close(partial(from_start, call)),
        bytes=2 * x.nbytes,
    )


def addmm(a: torch.Tensor, b: torch.Tensor, methods: dict[str, Callable[..., None]]) -> Contest:
    bias = randn(b.shape[1], dtype=b.dtype)

    def multiply(method: Callable[..., None]) -> torch.Tensor:
        method(operands := prepare(bias, a, b, 1, 1, None))
        return operands.out

    return Contest(
        torch_call=partial(torch.addmm, bias, a, b),
        present=partial(kernels.addmm, bias, a, b),
        candidates={label: partial(multiply, method) for label, method in methods.items()},
        is_right=matches(torch.addmm(bias.double(), a.double(), b.double()), 1e-6 * len(b)),
        bytes=b.nbytes if len(a) == 1 else 0,
    )


def row(dtype: torch.dtype, *, transposed: bool = False) -> Contest:
    plain = [(128, 32, 4, 8), (128, 32, 4, 32), (64, 64, 4, 8), (256, 16, 4, 32), (256, 32, 8, 16), (128, 64, 8, 8)]
    unsplit = [(64, 256, 8, 1), (32, 256, 8, 1), (32, 512, 16, 1), (16, 512, 8, 1), (64, 512, 16, 1), (64, 256, 16, 1)]
    along_k = [(1, 2048, 4), (1, 4096, 8), (2, 1024, 4), (2, 2048, 8), (4, 1024, 4), (8, 512, 4), (8, 1024, 4)]
    tiles = [RowTile(*each) for each in (along_k if transposed else plain + unsplit)]
    b = randn(SIDE, SIDE, dtype=dtype)
    methods: dict[str, Callable[..., None]] = {str(each): partial(multiply_row, tile=each) for each in tiles}
    return addmm(randn(1, SIDE, dtype=dtype), b.T if transposed else b, methods)


def square(dtype: torch.dtype) -> Contest:
    half = [(128, 128, 64, 8, 3), (128, 128, 64, 4, 4), (128, 256, 64, 8, 3), (128, 256, 64, 8, 4)]
    single = [(128, 128, 16, 8, 3), (64, 128, 16, 4, 3), (64, 128, 32, 4, 3), (128, 256, 16, 8, 3)]
    methods: dict[str, Callable[..., None]] = {
        f"tile{sizes}": partial(launch_fixed, tile(*sizes)) for sizes in (single if dtype == torch.float32 else half)
    }
    a, b = randn(2, SQUARE, SQUARE, dtype=dtype)
    return addmm(a, b, methods)


def topk(dtype: torch.dtype, *, rows: int, k: int, changes: list[dict[str, Any]]) -> Contest:
    x = randn(rows, ROW, dtype=dtype)
    expected = torch.sort(x, descending=True, stable=True).indices[:, :k]
    return Contest(
        torch_call=partial(torch.topk, x, k),
        present=partial(kernels.topk, x, k),
        candidates={str(change): partial(topk_within, Limits(**change), x, k, -1, True) for change in changes},
        is_right=lambda call: (
            torch.equal((found := call()).indices, expected) and torch.equal(found.values, x.gather(1, expected))
        ),
        bytes=x.nbytes,
    )


SMALL_K = [{"chunk": 16}, {"chunk": 32}, {"chunk": 128}, {"block": 2048}, {"block": 8192}, {"block": 1024, "warps": 1}]
LARGE_K = [{"warps": 8}, {"lanes": 2048, "warps": 8}]  # With 2,048 lanes, chunks take the place of radix selection.
CONTESTS: dict[str, Callable[[torch.dtype], Contest]] = {
    "logit": logit,
    "pow_scalar": pow_scalar,
    "exponential_": exponential,
    "addr_": addr,
    "row": row,
    "row-transposed": partial(row, transposed=True),
    "square": square,
    "topk": partial(topk, rows=ROWS, k=8, changes=SMALL_K),
    "topk-512": partial(topk, rows=max(ROWS // 16, 1), k=512, changes=LARGE_K),
}


def attempt(contest: Contest, call: Call) -> str:
    try:
        return "right" if contest.is_right(call) else "WRONG"
    except Exception as error:  # A candidate that fails to compile should not stop the others.
        return f"FAILED: {error!r}"[:150]


def compile_contest(name: str, dtype: torch.dtype) -> None:
    contest = CONTESTS[name](dtype)
    for call in (contest.present, *contest.candidates.values()):
        attempt(contest, call)


def run_contest(name: str, dtype: torch.dtype, timer: Timer | None) -> list[str]:
    def time(call: Call) -> float:
        return float(median(timer.time(call, None)["device_us"])) if timer else 0.0

    contest, source = CONTESTS[name](dtype), randn(SIDE, SIDE, dtype=dtype)
    torch_us, copy_us = time(contest.torch_call), time(partial(torch.empty_like(source).copy_, source))
    print(f"{name} {dtype}" + f": torch {torch_us:.1f} µs, copy of {SIDE}² {copy_us:.1f} µs" * bool(timer))
    outcomes = []
    for label, call in {"present": contest.present, **contest.candidates}.items():
        outcomes.append(outcome := attempt(contest, call))
        if us := outcome == "right" and time(call):
            share = contest.bytes / us / (2 * source.nbytes / copy_us)
            outcome = f"{us:.1f} µs {torch_us / us:.2f}×" + f" {share:.0%}" * bool(share)
        print(f" {label}: {outcome}", flush=True)
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("contests", nargs="*", metavar="CONTEST", help=", ".join(CONTESTS))
    options = parser.parse_args()
    names = options.contests or list(CONTESTS)
    if unknown := set(names) - set(CONTESTS):
        parser.error(f"no contest {', '.join(sorted(unknown))}; there are {', '.join(CONTESTS)}")
    entries = list(product(names, DTYPES))
    if INTERPRETED:
        print("Interpreted: results are checked, and nothing is timed.")
    else:  # Compiling takes far longer than timing, so several processes fill Triton's cache first.
        with ProcessPoolExecutor(min(os.cpu_count() or 1, 16), multiprocessing.get_context("spawn")) as pool:
            list(pool.map(compile_contest, *zip(*reversed(entries), strict=True)))
        print(f"{torch.cuda.get_device_name()}: device time, speedup over torch, share of the copy's bandwidth")
    timer = None if INTERPRETED else Timer(DEVICE)
    outcomes = {outcome for name, dtype in entries for outcome in run_contest(name, dtype, timer)}
    raise SystemExit(outcomes != {"right"})


if __name__ == "__main__":
    main()
