"""The `farm_bench` fixture, and the replacement for `triton.testing.do_bench` that records what it is given."""

import inspect
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from statistics import mean, median
from typing import Any

import pytest
import torch
import triton.testing

from .counting import WorkCounter
from .events import Events
from .identity import MAX_LENGTH, canonical, digest, printable, tensor_shape
from .timing import Call, Timer

PLACEHOLDER_MS = 1.0  # What `do_bench` returns where nothing was timed. It is never stored.
TIMERS = ("do_bench", "do_bench_cudagraph")


class Bench:
    def __init__(self, events: Events, *, torch_device: str | None, records: bool) -> None:
        self._events = events
        self._records = records
        self._timer = Timer(torch_device) if torch_device else None
        self._counter: WorkCounter | None = None
        self._names: Counter[str] = Counter()
        self._busy = False
        for name in TIMERS:
            if hasattr(triton.testing, name):
                setattr(triton.testing, name, self._replacing(getattr(triton.testing, name)))
        if not torch_device:
            self._adapt_interpreter()

    def _adapt_interpreter(self) -> None:
        from triton.runtime.autotuner import Autotuner

        # With nothing to time, all configurations tie and the first is taken.
        Autotuner._bench = lambda *_, **__: [PLACEHOLDER_MS] * 3
        Autotuner.check_disk_cache = lambda _self, _key, _configs, benchmark: benchmark()
        if self._records:
            try:
                self._counter = WorkCounter()
            except (AttributeError, ImportError) as error:
                self._events.send("fault", message=f"cannot count work under Triton {triton.__version__}: {error}")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        self._names.clear()

    @pytest.fixture
    def farm_bench(self) -> Callable[..., None]:
        return self._fixture

    @pytest.hookimpl(tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Callable[..., None] | None:
        """Takes the place of a `farm_bench` that the library defines for plain pytest."""
        if fixturedef.argname != "farm_bench":
            return None
        fixturedef.cached_result = (self._fixture, fixturedef.cache_key(request), None)
        return self._fixture

    def _fixture(
        self,
        fn: Call,
        reference: Call | None = None,
        *,
        name: str | None = None,
        bytes: int | None = None,
        flops: int | None = None,
    ) -> None:
        if not callable(fn) or not (reference is None or callable(reference)):
            raise TypeError("farm_bench takes functions, not their results: farm_bench(lambda: op(x))")
        declared = {key: int(value) for key, value in {"bytes": bytes, "flops": flops}.items() if value is not None}
        self._measure(fn, reference, describe_call(fn) if name is None else str(name), declared)

    def _replacing(self, original: Callable[..., Any]) -> Callable[..., Any]:
        signature = inspect.signature(original)

        def do_bench(*args: Any, **kwargs: Any) -> Any:
            is_tuning = self._busy or any("/triton/runtime/" in file for file in _calling_files())
            if self._timer and (is_tuning or not self._records):
                return original(*args, **kwargs)
            options = signature.bind(*args, **kwargs).arguments
            fn, times = options["fn"], None
            if not is_tuning:
                times = self._measure(_clearing_grads(fn, options.get("grad_to_none")), None, describe_call(fn), {})
            return _as_do_bench(times or [PLACEHOLDER_MS], options.get("quantiles"), options.get("return_mode", "mean"))

        return do_bench

    def _measure(self, fn: Call, reference: Call | None, name: str, declared: dict[str, int]) -> list[float] | None:
        """Records one case, and returns its times in milliseconds if it has any."""
        self._events.send("measuring")
        self._busy = True
        try:
            samples = self._timer.time(fn, reference) if self._timer and self._records else None
            work = self._counter.count(fn) if self._counter else None
            if not (samples or work):
                fn()
                return None
        finally:
            self._busy = False
        self._names[name] += 1
        name = printable(name) + (f"#{self._names[name]}" if self._names[name] > 1 else "")
        self._events.send("measured", name=name, samples=samples, work=work, **declared)
        return [us / 1e3 for us in samples["device_us"]] if samples else None


def describe_call(fn: Any) -> str:
    """Names an unnamed case by what it calls and on what, as in `logit(x=float16[64, 64])`, and not by position."""
    code = getattr(fn, "__code__", None)
    if code is None:
        name = canonical(getattr(fn, "func", fn))
        inputs = {**dict(enumerate(getattr(fn, "args", ()))), **getattr(fn, "keywords", {})}
    else:
        inputs = dict(
            zip(reversed(code.co_varnames[: code.co_argcount]), reversed(fn.__defaults__ or ()), strict=False)
        )
        for variable, cell in zip(code.co_freevars, fn.__closure__ or (), strict=True):
            try:
                inputs[variable] = cell.cell_contents
            except ValueError:  # Not assigned yet.
                continue
        name = ".".join(code.co_names) if fn.__name__ == "<lambda>" else fn.__name__
    described = [f"{key}={text}" for key in sorted(inputs, key=str) if (text := _describe_input(inputs[key]))]
    text = f"{name}({', '.join(described)})"
    return text if len(text) <= 2 * MAX_LENGTH else f"{text[: 2 * MAX_LENGTH]}...~{digest(text)}"


def _describe_input(value: Any, depth: int = 3) -> str:
    if isinstance(value, torch.Tensor):
        return tensor_shape(value)
    if isinstance(value, dict) and depth:
        return f"{{{', '.join(f'{key}: {_describe_input(item, depth - 1)}' for key, item in value.items())}}}"
    if isinstance(value, (tuple, list)) and depth:
        return f"({', '.join(_describe_input(item, depth - 1) for item in value)})"
    if isinstance(value, (int, float, str, torch.dtype)):
        return canonical(value)
    return str(getattr(value, "__name__", "")) if callable(value) else ""


def _calling_files() -> Iterator[str]:
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        yield frame.f_code.co_filename


def _clearing_grads(fn: Call, tensors: list[Any] | None) -> Call:
    def call() -> Any:
        for tensor in tensors or ():
            tensor.grad = None
        return fn()

    return call if tensors else fn


def _as_do_bench(times: list[float], quantiles: list[float] | None, return_mode: str) -> Any:
    if quantiles is not None:
        values = [sorted(times)[round(quantile * (len(times) - 1))] for quantile in quantiles]
        return values[0] if len(values) == 1 else values
    summaries: dict[str, Callable[..., Any]] = {"min": min, "max": max, "mean": mean, "median": median, "all": list}
    return summaries[return_mode](times)
