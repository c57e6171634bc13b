import pytest
import torch

from .. import logit, pow_scalar
from ..machine import DEVICE, INTERPRETED

# The interpreter counts work, which a small tensor shows as well as a large one.
SIDES = [64] if INTERPRETED else [256, 2048, 8192]

pytestmark = [
    pytest.mark.parametrize("side", SIDES),
    pytest.mark.parametrize("dtype", [torch.float16, torch.float32]),
]


@pytest.mark.logit
def test_logit(farm_bench, side, dtype):
    x = torch.rand(side, side, dtype=dtype, device=DEVICE)
    farm_bench(lambda: logit(x, 1e-6), lambda: torch.logit(x, 1e-6), bytes=2 * x.nbytes)


@pytest.mark.pow_scalar
def test_pow_scalar(farm_bench, side, dtype):
    x = torch.randn(side, side, dtype=dtype, device=DEVICE)
    farm_bench(lambda: pow_scalar(2.5, x), lambda: torch.pow(2.5, x), bytes=2 * x.nbytes)
