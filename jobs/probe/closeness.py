"""Measures how close a test's comparisons come to failing. A pass alone says only that the error is in tolerance."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from unittest import mock

import torch

from .comparators import read_call
from .fallbacks import LaunchWatch

MAX_TOLERANCES = 8  # How many different tolerances are recorded for one case.
MAX_PARTS = 64  # How many items of a compared list or dictionary are measured.
# Tensors are measured in chunks of this many elements, to fit a CPU's cache or use little of a card's memory.
CHUNK = {"cpu": 2**17}
CARD_CHUNK = 2**23
RMS_ROUNDING = 0.25  # Rounding a tensor once leaves a relative RMS error of about this many epsilons.
ALLCLOSE = {"rtol": 1e-5, "atol": 1e-8}


class ClosenessRecorder:
    def __init__(self, launches: LaunchWatch) -> None:
        self._launches = launches
        self._is_recording = False
        self._groups: dict[tuple[float, float, float], dict[str, float]] = {}
        self._noted = 0

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        with (
            mock.patch.object(torch.testing, "assert_close", self._wrap(torch.testing.assert_close, self._of_assert)),
            mock.patch.object(torch, "allclose", self._wrap(torch.allclose, self._of_allclose)),
        ):
            self._is_recording = True
            yield
            self._is_recording = False  # The library may have imported our wrappers by name.

    def take(self) -> list[dict[str, float]]:
        """Returns the worst figures for each tolerance since the last call, with the fields of `Closeness`."""
        groups, self._groups = self._groups, {}
        return [dict(zip(("rtol", "atol", "limit"), key, strict=True)) | worst for key, worst in groups.items()]

    def wrap_helper(self, helper: Callable[..., Any]) -> Callable[..., Any]:
        """Returns one of the library's own comparison helpers, changed so that its calls are measured."""
        wrapper: Any = self._wrap(helper, functools.partial(self._of_helper, helper))
        wrapper.is_comparator = True  # It may be in the library's package, and must not be replayed as an op.
        return wrapper  # type: ignore[no-any-return]

    def _wrap(self, original: Callable[..., Any], note: Callable[..., None]) -> Callable[..., Any]:
        is_assertion = note == self._of_assert  # `allclose` may itself be the op under test, so its launches count.

        @functools.wraps(original)
        def compare(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            noted = self._noted
            with self._launches.paused() if is_assertion else contextlib.nullcontext():
                answer = original(*args, **kwargs)
            # A test may assert that two results differ, and a helper may leave the comparing to one that we measure.
            if self._is_recording and answer is not False and self._noted == noted:
                # A comparison that we cannot measure must still pass.
                with self._launches.paused(), contextlib.suppress(Exception), torch.no_grad():
                    note(*args, **kwargs)
            return answer

        return compare

    def _of_allclose(self, input: Any, other: Any, *args: Any, **kwargs: Any) -> None:
        tolerance = ALLCLOSE | dict(zip(ALLCLOSE, args, strict=False)) | kwargs
        actual, expected = torch.broadcast_tensors(input, other)
        self._note(actual, expected, tolerance["rtol"], tolerance["atol"])

    def _of_assert(self, actual: Any, expected: Any, *, rtol: Any = None, atol: Any = None, **_: Any) -> None:
        if isinstance(actual, (Mapping, list, tuple)):
            for key in list(actual if isinstance(actual, Mapping) else range(len(actual)))[:MAX_PARTS]:
                self._of_assert(actual[key], expected[key], rtol=rtol, atol=atol)
            return
        actual, expected = (
            torch.as_tensor(each, dtype=torch.float64 if isinstance(each, float) else None)
            for each in (actual, expected)
        )
        if rtol is None:
            rtol, atol = torch.testing._comparison.default_tolerances(actual, expected)
        self._note(actual, expected, rtol, atol)

    def _of_helper(self, helper: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        if not (call := read_call(helper, args, kwargs)):
            return
        (actual, expected), given = torch.broadcast_tensors(call.actual, call.expected), call.tolerances
        if "ratio" in given:
            self._note(actual, expected, given["ratio"], given.get("atol", 0), measure=_measure_ratio)
        elif "rtol" in given or "atol" in given:
            self._note(actual, expected, given.get("rtol", 0), given.get("atol", 0))
        else:
            self._note(actual, expected, 0, 0, given.get("limit", 0), measure=_measure_ratio)

    def _note(self, actual: Any, expected: Any, rtol: Any, atol: Any, limit: float = 0, *, measure: Any = None) -> None:
        self._noted += 1
        key = rtol, atol, limit = _brief(rtol), _brief(atol), _brief(limit)
        if key not in self._groups and len(self._groups) >= MAX_TOLERANCES:
            return
        figures = (measure or _measure)(actual, expected, rtol, atol) if rtol or atol or measure else {}
        group = self._groups.setdefault(key, {"calls": 0, "elements": 0, "error": 0, "share": 0, "step": 0})
        group["calls"] += 1
        group["elements"] += actual.numel()
        group |= {name: max(group[name], _brief(value)) for name, value in figures.items()}


def _measure(actual: Any, expected: Any, rtol: float, atol: float) -> dict[str, float]:
    """Measures each element against its own tolerance, as torch does."""
    error = share = largest = 0.0
    for errors, sizes in _errors_and_sizes(actual, expected):
        error, largest = max(error, errors.max().item()), max(largest, sizes.max().item())
        share = max(share, errors.div_(sizes.mul_(rtol).add_(atol)).nan_to_num_(0, 0).max().item())
    rounding = _epsilon(actual) * largest or 1
    return {"error": error, "share": share, "step": rounding / (atol + rtol * largest) if largest else 0}


def _measure_ratio(actual: Any, expected: Any, ratio: float, atol: float) -> dict[str, float]:
    """Measures the error's root mean square relative to the reference's, as a share of `ratio` if there is one.

    Such helpers also pass any result whose largest error is within `atol`.
    """
    error = error_norm = norm = 0.0
    for errors, sizes in _errors_and_sizes(actual, expected):
        error = max(error, errors.max().item())
        error_norm, norm = math.hypot(error_norm, errors.norm().item()), math.hypot(norm, sizes.norm().item())
    shares = [error_norm / norm / (ratio or 1)] if norm else []
    shares += [error / atol] if atol else []
    return {"error": error, "share": min(shares, default=0), "step": RMS_ROUNDING * _epsilon(actual) / (ratio or 1)}


def _errors_and_sizes(actual: Any, expected: Any) -> Iterator[tuple[Any, Any]]:
    """Only the finite elements count. The others are equal, or the comparison would have failed."""
    wide = torch.promote_types(torch.promote_types(actual.dtype, expected.dtype), torch.float32)
    device = actual.device if actual.device == expected.device else torch.device("cpu")
    size = CHUNK.get(device.type, CARD_CHUNK)
    for got, want in zip(actual.reshape(-1).split(size), expected.reshape(-1).split(size), strict=True):
        if got.numel():
            want = want.to(device, wide)
            yield (got.to(device, wide) - want).abs().nan_to_num_(0, 0), want.abs().nan_to_num_(0, 0)


def _epsilon(tensor: Any) -> float:
    return torch.finfo(tensor.dtype).eps if tensor.is_floating_point() or tensor.is_complex() else 0


def _brief(number: Any) -> float:
    """Rounds to three significant digits, and caps infinity, which JSON cannot hold."""
    return float(f"{min(float(number), 1e300):.3g}")
