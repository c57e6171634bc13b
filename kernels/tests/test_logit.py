from math import inf, nan

import pytest
import torch

from .. import logit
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


def test_integers_are_refused():
    with pytest.raises(TypeError, match="int32"):
        logit(torch.ones(3, dtype=torch.int32, device=DEVICE))
