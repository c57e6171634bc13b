from math import nan

import pytest
import torch

from .. import addmm, addmm_out
from .reference import DTYPES, assert_close, exact, randn, sum_tolerance

pytestmark = pytest.mark.addmm


def check(bias, a, b, out=None, **scalars):
    expected = torch.addmm(exact(bias), exact(a), exact(b), **scalars)
    result = addmm(bias, a, b, **scalars) if out is None else addmm_out(bias, a, b, **scalars, out=out)
    assert out is None or result is out
    assert_close(result, expected, a.dtype, sum_tolerance(a.shape[1], a.dtype))


def operands(m, n, k, dtype=torch.float32, transposed=False):
    b = randn(n, k, dtype=dtype).T if transposed else randn(k, n, dtype=dtype)
    return randn(n, dtype=dtype), randn(m, k, dtype=dtype), b


@pytest.mark.parametrize("dtype", DTYPES)
def test_matrices(dtype):
    check(*operands(33, 40, 37, dtype), beta=0.3, alpha=-1.7)


@pytest.mark.parametrize("transposed", [False, True])
def test_one_row(transposed):
    check(*operands(1, 260, 257 if transposed else 520, transposed=transposed), beta=0.3, alpha=-1.7)


@pytest.mark.parametrize("sizes", [(0, 3, 4), (1, 0, 4), (1, 3, 0), (2, 3, 0)])
def test_empty(sizes):
    check(*operands(*sizes), beta=2)


@pytest.mark.parametrize("m", [1, 5])
def test_beta_0_ignores_nan(m):
    bias, a, b = operands(m, 7, 9)
    check(bias.fill_(nan), a, b, beta=0)


def test_out_may_be_empty_or_an_operand():
    bias, a, b = operands(40, 40, 40)
    check(bias, a, b, out=randn(0))
    check(bias, a, b, out=a)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(4,), (2, 3), (2, 4)], "expected matrices"),
        ([(4,), (), (3, 4)], "expected matrices"),
        ([(2,), (2, 3), (3, 4)], "broadcasts to"),
        ([(1, 2, 4), (2, 3), (3, 4)], "broadcasts to"),
    ],
)
def test_wrong_shapes_are_refused(shapes, message):
    with pytest.raises(ValueError, match=message):
        addmm(*(randn(*shape) for shape in shapes))
