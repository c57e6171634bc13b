"""Finds drift: a case still passes, but its error grew or its tolerance was loosened."""

from collections.abc import Iterable, Iterator, Sequence

from results.model.cases import Closeness
from results.model.grouping import group_values
from results.rules.case_history import History
from results.wording import share, some

ByTolerance = dict[tuple[float, float, float], Closeness]

GROWTH = 4  # An error must grow by at least this factor.
LUCK = 1024  # The worst of n errors may have been small by luck, so it must also grow by the n-th root of this.
WIDENING = 1.1  # A tolerance that a test computes from its data may move a little.


def drift(head: Sequence[Closeness], base: Sequence[Closeness]) -> str | None:
    """A sentence on what drifted, or None if nothing did."""
    if base and not head:
        return "it no longer compares a result with `assert_close`, `allclose` or one of the `comparators`"
    now, then = ({(each.rtol, each.atol, each.limit): each for each in side} for side in (head, base))
    for old in _with_more_calls(then, now):
        for new in _with_more_calls(now, then):
            if new.rtol > WIDENING * old.rtol or new.atol > WIDENING * old.atol or new.limit > WIDENING * old.limit:
                return f"the tolerance was loosened from {_tolerance(old)} to {_tolerance(new)}"
    for key in sorted(now.keys() & then.keys()):
        new, old = now[key], then[key]
        if new.calls == old.calls and _has_grown(new, old):
            shares = f"from {share(old.share)} to {share(new.share)} of the tolerance ({_tolerance(new)})"
            if not (new.rtol or new.atol):
                shares = f"from {old.share:.2g} to {new.share:.2g} of the reference, by root mean square"
            return f"the error grew {shares}; the largest is {new.error:.2g}, and was {old.error:.2g}"
    return None


def blind_notes(device: str, cases: Iterable[History]) -> Iterator[str]:
    """Names the ops in which drift would go unseen: most of their kernels' results met no comparison that we know."""
    by_op = group_values(
        (op, bool(each.closeness))
        for each in cases
        if each.launched and each.case.is_library_test
        for op in each.case.ops
    )
    if blind := sorted(op for op, is_measured in by_op.items() if 2 * sum(is_measured) < len(is_measured)):
        yield (
            f"Drift cannot be seen in most tests of {some(blind)} on {device}, because they call neither "
            "`torch.testing.assert_close` nor `torch.allclose`. If they use a helper, list it under `comparators`."
        )


def _with_more_calls(one: ByTolerance, other: ByTolerance) -> list[Closeness]:
    return [each for key, each in one.items() if key not in other or each.calls > other[key].calls]


def _has_grown(new: Closeness, old: Closeness) -> bool:
    """A smaller error counts as one rounding step. Otherwise any error would be an infinite growth from zero."""
    factor: float = max(GROWTH, LUCK ** (1 / max(1, new.elements)))
    return new.share > 0 and new.share >= factor * max(old.share, old.step, new.step)


def _tolerance(closeness: Closeness) -> str:
    return f"{closeness.limit:g}" if closeness.limit else f"rtol={closeness.rtol:g}, atol={closeness.atol:g}"
