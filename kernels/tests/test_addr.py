from math import nan

import pytest
import torch

from .. import addr_
from .reference import DTYPES, assert_close, exact, randn, sum_tolerance

pytestmark = pytest.mark.addr_


def check(x, left, right, **scalars):
    expected = torch.addr(exact(x), exact(left), exact(right), **scalars)
    assert addr_(x, left, right, **scalars) is x
    assert_close(x, expected, x.dtype, sum_tolerance(2, x.dtype))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(0, 3), (1, 1), (33, 65), (3, 1100)])
def test_shapes(shape, dtype):
    check(randn(*shape, dtype=dtype), *(randn(size, dtype=dtype) for size in shape), beta=0.3, alpha=-1.7)


def test_beta_0_ignores_nan():
    check(randn(5, 7).fill_(nan), randn(5), randn(7), beta=0)


def test_transposed_and_sliced_leaves_the_gaps_alone():
    whole = randn(9, 14)
    gaps = whole.T[1::2].clone()
    check(whole.T[::2], randn(21)[::3], randn(1).expand(9))
    assert torch.equal(whole.T[1::2], gaps)


def test_vectors_may_be_parts_of_the_input():
    x = randn(70, 70)
    check(x, x[:, 0], x[0])


@pytest.mark.parametrize("shapes", [[(), (1,), (1,)], [(2, 3), (3,), (2,)], [(2, 3), (2, 3), ()]])
def test_wrong_shapes_are_refused(shapes):
    with pytest.raises(ValueError, match=r"expected shapes \(m, n\)"):
        addr_(*(randn(*shape) for shape in shapes))
