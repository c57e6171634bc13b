from math import inf, nan

import pytest
import torch

from .. import pow_scalar, pow_scalar_
from ..machine import DEVICE
from .reference import DTYPES, SHAPES, assert_matches

pytestmark = pytest.mark.pow_scalar


def check(base, exponent):
    assert_matches(lambda e: pow_scalar(base, e), lambda e: torch.pow(base, e), exponent)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", SHAPES)
def test_shapes(shape, dtype):
    check(2.5, torch.randn(shape, dtype=dtype, device=DEVICE))


@pytest.mark.parametrize("base", [0.001, 0.0, -0.0, 1.0, -1.0, -3.0, inf, -inf, nan])
def test_edges(base):
    check(base, torch.tensor([-1.6, 0, 1, 2, -3, 0.5, 1e30, inf, -inf, nan], device=DEVICE))


def test_large_powers_keep_their_last_places():
    check(10.0, torch.linspace(-37, 38, 500, device=DEVICE))


def test_transposed_and_sliced():
    check(2.5, torch.randn(9, 14, device=DEVICE).T[::2])


def test_out():
    x, out = torch.randn(2, 40, device=DEVICE)
    assert pow_scalar(2.5, x, out=out) is out
    assert torch.equal(out, pow_scalar(2.5, x))


@pytest.mark.parametrize("step", [1, 2])
def test_in_place(step):
    x = torch.randn(40, device=DEVICE)[::step]
    expected = pow_scalar(2.5, x)
    assert pow_scalar_(2.5, x) is x
    assert torch.equal(x, expected)
