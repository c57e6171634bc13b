from math import inf, nan

import pytest
import torch

from ... import addmm
from ..reference import DTYPES, randn
from ..test_addmm import check, operands

pytestmark = pytest.mark.addmm


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("sizes", [(1, 1), (1, 300), (70, 33), (256, 1100)])
def test_one_row(sizes, transposed, dtype):
    check(*operands(1, *sizes, dtype, transposed), beta=0.3, alpha=-1.7)


def test_one_row_by_many_columns():
    check(*operands(1, 7700, 300, torch.float16))


def test_one_long_row_by_few_columns():
    check(*operands(1, 3, 25_000, transposed=True))


@pytest.mark.parametrize("dtype", DTYPES[:3])
def test_large_enough_to_be_tuned(dtype):
    check(*operands(300, 270, 210, dtype, transposed=True))


def test_more_rows_than_one_band_of_tiles():
    check(*operands(330, 70, 5))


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
