from math import inf, nan

import pytest
import torch

from ... import topk
from ...machine import DEVICE, INTERPRETED, VENDOR
from ...plans import Launch
from ..reference import DTYPES, randn
from ..test_topk import awkward, check

pytestmark = pytest.mark.topk

ROWS = 1 if INTERPRETED else 37


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("k", [7, 300])
def test_chunks_and_radix_selection(k, largest, dtype):
    check(awkward(ROWS, 1100, dtype=dtype), k, largest)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("k", [3, 257])
def test_values_that_differ_in_their_last_place(k, dtype):
    steps = torch.randint(100, (ROWS, 1025), device=DEVICE).to(dtype)
    check(-1 - steps * torch.finfo(dtype).eps, k)


@pytest.mark.parametrize(("n", "k"), [(1, 1), (1024, 1024), (1025, 256), (1030, 1030), (2500, 2100), (70_000, 1)])
def test_where_one_method_gives_way_to_the_next(n, k):
    check(randn(ROWS, n, dtype=torch.float16), k)


@pytest.mark.parametrize(("value", "largest"), [(-inf, True), (nan, False)])
@pytest.mark.parametrize("k", [3, 300])
def test_a_row_of_the_worst_value_still_beats_the_padding(value, largest, k):
    check(randn(1030, dtype=torch.float16).fill_(value), k, largest)


@pytest.mark.parametrize("k", [2, 1025])
def test_the_best_lie_together_at_the_end_of_rows_with_gaps(k):
    check(torch.arange(2 * 1040, dtype=torch.float16, device=DEVICE).view(2, 1, 1040)[..., 3:1033], k)


def test_the_result_has_torchs_names():
    result = topk(torch.tensor([[1.0, 3.0]], device=DEVICE), 1, dim=1, sorted=False)
    assert (result.values.item(), result.indices.item()) == (3, 1)


@pytest.mark.skipif(VENDOR != "sunrise", reason="only Sunrise has these limits")
@pytest.mark.parametrize("k", [2, 300])
def test_sunrise_gets_one_warp_and_no_int64(k, monkeypatch):
    launches, call = [], Launch.__call__

    def watched(launch, *tensors):
        has_int64 = any(each is not None and each.dtype == torch.int64 for each in tensors)
        launches.append((launch._options["num_warps"], has_int64))
        call(launch, *tensors)

    monkeypatch.setattr(Launch, "__call__", watched)
    check(randn(600, dtype=torch.float16), k)
    assert launches == [(1, False)] * 3
