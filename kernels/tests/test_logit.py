from math import inf, nan

import pytest
import torch

from .. import logit, logit_, logit_out
from ..machine import DEVICE
from .reference import DTYPES, SHAPES, assert_matches

pytestmark = pytest.mark.logit


def check(x, eps=None):
    assert_matches(lambda x: logit(x, eps), lambda x: torch.logit(x, eps), x, near_zero=True)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", SHAPES)
def test_shapes(shape, dtype):
    check(torch.rand(shape, dtype=dtype, device=DEVICE))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("eps", [None, 0.0, 1e-6, 0.25])
def test_edges(eps, dtype):
    check(torch.tensor([0, 1, 0.5, 1e-9, 0.9, -1, 2, inf, -inf, nan], dtype=dtype, device=DEVICE), eps)


def test_transposed_and_sliced():
    check(torch.rand(9, 14, device=DEVICE).T[::2])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_in_place(dtype):
    x = torch.rand(9, 14, dtype=dtype, device=DEVICE).T
    assert_matches(lambda x: logit_(x, 0.1), lambda x: torch.logit(x, 0.1), x, near_zero=True)
    assert logit_(x) is x


def test_out_may_have_gaps_which_stay_untouched():
    x, whole = torch.rand(5, 7, device=DEVICE), torch.full((5, 14), 9.0, device=DEVICE)
    logit_out(x, out=whole[:, ::2])
    assert torch.equal(whole[:, ::2], logit(x))
    assert (whole[:, 1::2] == 9).all()


def test_integers_are_refused():
    with pytest.raises(TypeError, match="int32"):
        logit(torch.ones(3, dtype=torch.int32, device=DEVICE))
