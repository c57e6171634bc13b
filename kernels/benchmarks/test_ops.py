from functools import partial

import pytest
import torch

from .. import addmm, addr_, exponential_, logit, pow_scalar, topk
from ..machine import DEVICE, INTERPRETED


def sizes(name, *, interpreted, on_a_card):
    """The interpreter only counts work and times nothing, so one small size is enough there."""
    return pytest.mark.parametrize(name, [interpreted] if INTERPRETED else on_a_card)


DTYPES = [torch.float16, torch.float32]
dtypes = pytest.mark.parametrize("dtype", DTYPES)
squares = sizes("side", interpreted=32, on_a_card=[256, 2048, 8192])
randn = partial(torch.randn, device=DEVICE)


@pytest.mark.logit
@dtypes
@squares
def test_logit(farm_bench, side, dtype):
    x = torch.rand(side, side, dtype=dtype, device=DEVICE)
    farm_bench(lambda: logit(x, 1e-6), lambda: torch.logit(x, 1e-6), bytes=2 * x.nbytes)


@pytest.mark.pow_scalar
@dtypes
@squares
def test_pow_scalar(farm_bench, side, dtype):
    x = randn(side, side, dtype=dtype)
    farm_bench(lambda: pow_scalar(2.5, x), lambda: torch.pow(2.5, x), bytes=2 * x.nbytes)


@pytest.mark.logit
@dtypes
@sizes("side", interpreted=32, on_a_card=[8192])
def test_device_copy(farm_bench, side, dtype):
    """Measures the peak bandwidth for elementwise ops. It has no reference, so it does not affect any speedup."""
    x = randn(side, side, dtype=dtype)
    out = torch.empty_like(x)
    farm_bench(lambda: out.copy_(x), name="device copy", bytes=2 * x.nbytes)


@pytest.mark.exponential_
@dtypes
@squares
def test_exponential(farm_bench, side, dtype):
    x = torch.empty(side, side, dtype=dtype, device=DEVICE)
    farm_bench(lambda: exponential_(x), lambda: x.exponential_(), bytes=x.nbytes)


@pytest.mark.addr_
@dtypes
@squares
def test_addr(farm_bench, side, dtype):
    x, (left, right) = randn(side, side, dtype=dtype), randn(2, side, dtype=dtype)
    # A beta below 1 keeps the values finite, however often the call is repeated.
    farm_bench(lambda: addr_(x, left, right, beta=0.5), lambda: x.addr_(left, right, beta=0.5), bytes=2 * x.nbytes)


@pytest.mark.addmm
@dtypes
@pytest.mark.parametrize("transposed", [False, True])
@squares
def test_addmm_of_one_row(farm_bench, side, transposed, dtype):
    bias, a, b = randn(side, dtype=dtype), randn(1, side, dtype=dtype), randn(side, side, dtype=dtype)
    b = b.T if transposed else b
    farm_bench(lambda: addmm(bias, a, b), lambda: torch.addmm(bias, a, b), bytes=b.nbytes)


@pytest.mark.addmm
@pytest.mark.parametrize("dtype", DTYPES if INTERPRETED else [*DTYPES, torch.bfloat16])
@sizes("side", interpreted=32, on_a_card=[256, 4096])
def test_addmm_of_squares(farm_bench, side, dtype):
    bias, (a, b) = randn(side, dtype=dtype), randn(2, side, side, dtype=dtype)
    farm_bench(lambda: addmm(bias, a, b), lambda: torch.addmm(bias, a, b), flops=2 * side**3)


@pytest.mark.topk
@dtypes
@sizes(("rows", "n", "k"), interpreted=(1, 8, 2), on_a_card=[(64, 1024, 8), (4096, 16384, 8), (256, 16384, 512)])
def test_topk(farm_bench, rows, n, k, dtype):
    x = randn(rows, n, dtype=dtype)
    farm_bench(lambda: topk(x, k), lambda: torch.topk(x, k), bytes=x.nbytes)
