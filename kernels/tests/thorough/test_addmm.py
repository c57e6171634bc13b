from functools import partial
from math import inf, nan

import pytest
import torch
import triton

from ... import addmm
from ...machine import DEVICE, INTERPRETED, has_triton, hopper_multiprocessors
from ...ops.addmm.persistent import plan_persistent, suits_persistent
from ...ops.addmm.product import compute, prepare
from ...ops.addmm.tiled import FP64_TILE, TILES_16_BIT, TILES_32_BIT, plan_fixed
from ..reference import DTYPES, assert_close, exact, randn, sum_tolerance
from ..test_addmm import check, operands

pytestmark = pytest.mark.addmm
HOPPER = hopper_multiprocessors(torch.device(DEVICE)) > 0
HAS_HOPPERS_KERNELS = HOPPER or (INTERPRETED and has_triton(3, 9))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("sizes", [(1, 1), (1, 300), (70, 33), (256, 1100)])
def test_one_row(sizes, transposed, dtype):
    check(*operands(1, *sizes, dtype, transposed), beta=0.3, alpha=-1.7)


def test_one_row_by_many_columns():
    check(*operands(1, 7700, 300, torch.float16))


@pytest.mark.parametrize("transposed", [False, True])
def test_one_long_row_by_few_columns(transposed):
    check(*operands(1, 3, 25_000, transposed=transposed))


def check_plan(plan_for, bias, a, b, beta=0.3):
    expected = torch.addmm(exact(bias), exact(a), exact(b), beta=beta, alpha=-1.7)
    for _ in range(2):  # On a card, the second call goes straight to the compiled kernel.
        assert_close(compute(plan_for, bias, a, b, beta, -1.7, None), expected, a.dtype, sum_tolerance(len(b), a.dtype))


@pytest.mark.parametrize("sizes", [(128, 256, 128), (130, 250, 70)], ids=["whole tiles", "edges"])
@pytest.mark.parametrize(
    ("tile", "dtype"),
    [(each, torch.float16) for each in TILES_16_BIT]
    + [(each, torch.float32) for each in TILES_32_BIT]
    + [(FP64_TILE, torch.float32)] * HAS_HOPPERS_KERNELS,
    ids=lambda each: "-".join(map(str, each.kwargs.values())) if hasattr(each, "kwargs") else None,
)
def test_every_tile_that_tuning_may_choose(tile, dtype, sizes):
    try:
        check_plan(partial(plan_fixed, tile), *operands(*sizes, dtype))
    except triton.OutOfResources:
        pytest.skip("this tile does not fit this card, so tuning passes over it")


@pytest.mark.skipif(not HAS_HOPPERS_KERNELS, reason="needs Hopper, or a recent interpreter")
@pytest.mark.parametrize(("dtype", "beta"), [(torch.float16, 0.3), (torch.bfloat16, 0)])
@pytest.mark.parametrize("transposed", [False, True])
def test_persistent_programs_that_take_several_tiles_with_edges(transposed, dtype, beta):
    bias, a, b = operands(264, 520, 136, dtype, transposed)
    check_plan(partial(plan_persistent, multiprocessors=4), bias if beta else bias.fill_(nan), a, b, beta)


@pytest.mark.skipif(not HOPPER, reason="needs Hopper")
@pytest.mark.parametrize("transposed", [False, True])
def test_large_enough_to_be_persistent(transposed):
    check(*operands(2100, 2056, 264, torch.float16, transposed), beta=0.3, alpha=-1.7)


def test_only_aligned_16_bit_products_with_one_row_of_input_suit_the_persistent_kernel():
    def suits(bias, a, b):
        return suits_persistent(prepare(bias, a, b, 1, 1, None), multiprocessors=4)

    bias, a, b = operands(264, 520, 272, torch.float16)
    assert suits(bias, a, b)
    assert suits(bias, a[:, 8:], b.T.contiguous().T[8:])
    assert not suits(bias, a[:, 1:-7], b[8:])
    assert not suits(bias, a[:1].expand(264, -1), b)
    assert not suits(bias.expand(264, -1).contiguous(), a, b)
    assert not suits(bias[:256], a[:128], b[:, :256])
    assert not suits(bias.float(), a.float(), b.float())


@pytest.mark.parametrize("dtype", DTYPES[:3])
def test_large_enough_to_be_tuned(dtype):
    check(*operands(300, 270, 210, dtype, transposed=True))


def test_more_rows_than_one_band_of_tiles():
    check(*operands(590, 70, 5))


@pytest.mark.parametrize("m", [1, 5])
@pytest.mark.parametrize("shape", ["()", "(1,)", "(1, n)", "(m, 1)", "(m, n)"])
def test_the_bias_broadcasts(shape, m):
    sizes = {"()": (), "(1,)": (1,), "(1, n)": (1, 7), "(m, 1)": (m, 1), "(m, n)": (m, 7)}[shape]
    check(randn(*sizes), randn(m, 9), randn(9, 7))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("m", [1, 5])
def test_everything_transposed_and_sliced(m, dtype):
    bias, a, b, out = (randn(2 * n, 3 * k, dtype=dtype).T[::3, ::2] for k, n in [(m, 7), (m, 9), (9, 7), (m, 7)])
    check(bias, a, b, out=out)


def test_out_may_be_the_bias():
    bias = randn(5, 7)
    check(bias, randn(5, 9), randn(9, 7), out=bias, beta=2)


def test_alpha_0_ignores_the_matrices():
    bias, a, b = operands(2, 7, 9)
    assert torch.equal(addmm(bias, a.fill_(nan), b, alpha=0), bias.expand(2, 7))


@pytest.mark.parametrize("m", [1, 5])
def test_an_infinity_stays_in_its_column(m):
    bias, a, b = operands(m, 7, 9)
    b[8, 6] = inf
    check(bias, a, b)
