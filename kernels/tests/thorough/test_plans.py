"""A call must never reuse a plan, or a compiled kernel, that was made for other operands."""

import pytest
import torch

from ... import addmm, addr_, exponential_, logit, logit_out, topk
from ..reference import assert_close, exact, randn, sum_tolerance


def shifted(x, by):
    """The same values and strides, at an address that is `by` elements past a multiple of 16 bytes."""
    return x.new_empty(x.numel() + by)[by:].view_as(x).copy_(x)


@pytest.mark.logit
def test_each_alignment_of_the_input_and_the_output():
    x = randn(2048).sigmoid()
    for x_by, out_by in [(0, 0), (0, 0), (1, 0), (0, 1), (1, 1), (0, 1), (0, 0)]:
        out = logit_out(shifted(x, x_by), out=shifted(torch.zeros_like(x), out_by))
        assert_close(out, torch.logit(exact(x)), x.dtype, 1e-5)


@pytest.mark.addmm
def test_other_scalars_and_values_in_the_same_layout():
    for beta, alpha, by in [(1, 1, 0), (1, 1, 0), (0, 1, 0), (2, 1, 0), (2, 0, 0), (1, 1, 1)]:
        bias, a, b = randn(32), randn(1, 64), shifted(randn(64, 32), by)
        expected = torch.addmm(exact(bias), exact(a), exact(b), beta=beta, alpha=alpha)
        assert_close(addmm(bias, a, b, beta=beta, alpha=alpha), expected, a.dtype, sum_tolerance(64, a.dtype))


@pytest.mark.addmm
@pytest.mark.parametrize("order", ["aab", "baa", "eea", "asas"])
def test_an_output_that_is_an_operand_empty_or_shifted_in_only_some_calls(order):
    for kind in order:
        bias, a, b = randn(40), randn(40, 40).T, randn(40, 40)
        outs = {"a": a, "b": randn(40, 40).T, "e": randn(0), "s": shifted(randn(40, 40), 1).T}
        expected = torch.addmm(exact(bias), exact(a), exact(b))
        assert addmm(bias, a, b, out=outs[kind]) is outs[kind]
        assert_close(outs[kind], expected, a.dtype, sum_tolerance(40, a.dtype))


@pytest.mark.addr_
def test_a_vector_that_overlaps_the_input_only_in_a_later_call():
    x, left = randn(64, 64), randn(64)
    for right in (randn(64), x[0], randn(64)):
        expected = torch.addr(exact(x), exact(left), exact(right))
        assert_close(addr_(x, left, right), expected, x.dtype, 1e-5)


@pytest.mark.exponential_
def test_each_call_draws_other_values():
    draws = [tuple(exponential_(randn(64)).tolist()) for _ in range(3)]
    assert len(set(draws)) == 3


@pytest.mark.topk
def test_a_later_call_does_not_overwrite_an_earlier_result():
    rows = [randn(2, 3, 16) for _ in range(3)]
    for x, found in zip(rows, [topk(x, 4) for x in rows], strict=True):
        assert torch.equal(found.values, torch.topk(x, 4).values)


@pytest.mark.logit
def test_a_known_layout_is_still_refused_when_it_needs_gradients():
    x = randn(8).sigmoid().requires_grad_()
    with torch.no_grad():
        logit(x)
    logit(x.detach())
    with pytest.raises(NotImplementedError, match="no gradients"):
        logit(x)
