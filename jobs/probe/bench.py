"""The `farm_bench` fixture, and the replacement for `triton.testing.do_bench` that records what it is given."""

import functools
import inspect
import sys
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from statistics import mean, median
from typing import Any

import pytest
import triton.testing

from .calls import describe_call, describe_inputs
from .compiling import CompileWatch, claim, forget_tuning
from .counting import WorkCounter
from .events import Events
from .identity import printable
from .timing import Call, Timer

PLACEHOLDER_MS = 1.0  # What `do_bench` returns where nothing was timed. It is never stored.
TIMERS = ("do_bench", "do_bench_cudagraph")


class Bench:
    def __init__(self, request: dict[str, Any], events: Events) -> None:
        torch_device = request["torch_device"]
        self._events = events
        self._claims: str | None = request["helping"]  # In a helper, the folder where helpers claim cases.
        self._records = request["kind"] == "performance" and not self._claims
        self._watch = CompileWatch(request["helped"], events)
        self._test, self._calls = "", 0
        self._reference_first = request["reference_first"]
        self._waiting: dict[str, Any] | None = None  # A reference whose op is yet to be timed.
        self._timer = Timer(torch_device) if torch_device else None
        self._counter: WorkCounter | None = None
        self._names: Counter[str] = Counter()
        self._busy = False
        for name in TIMERS:
            if hasattr(triton.testing, name):
                setattr(triton.testing, name, self._replacing(getattr(triton.testing, name)))
        if not (torch_device and self._records):
            forget_tuning()
        if not torch_device:
            self._adapt_interpreter()

    def _adapt_interpreter(self) -> None:
        from triton.runtime.autotuner import Autotuner

        # With nothing to time, all configurations tie and the first is taken.
        Autotuner._bench = lambda *_, **__: [PLACEHOLDER_MS] * 3
        if self._records:
            try:
                self._counter = WorkCounter()
            except (AttributeError, ImportError) as error:
                self._events.send("fault", message=f"cannot count work under Triton {triton.__version__}: {error}")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: Any) -> None:
        self._names.clear()
        self._test, self._calls = item.nodeid, 0

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self) -> Generator[None, Any, None]:
        if (yield).excinfo:
            self._waiting = None  # The op failed, and torch's time is not its own.
        self._send_waiting()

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
        named = {} if name is None else {"name": str(name)}
        self._send(describe_call(fn) | named | declared | self._measure(fn, reference))

    def _replacing(self, original: Callable[..., Any]) -> Callable[..., Any]:
        signature = inspect.signature(original)

        @functools.wraps(original)
        def do_bench(*args: Any, **kwargs: Any) -> Any:
            is_tuning = self._busy or any("/triton/runtime/" in file for file in _calling_files())
            if self._timer and not self._claims and (is_tuning or not self._records):
                return original(*args, **kwargs)
            options = signature.bind(*args, **kwargs).arguments
            times = None
            if is_tuning and self._timer:
                options["fn"]()  # A helper compiles the candidate; which one wins does not matter.
            elif not is_tuning:
                measured = self._measure(_clearing_grads(options["fn"], options.get("grad_to_none")), None)
                if self._reference_first:
                    self._pair(describe_inputs(options["fn"], sys._getframe(1)) | measured)
                else:
                    self._send(describe_call(options["fn"]) | measured)
                times = measured["samples"] and [us / 1e3 for us in measured["samples"]["device_us"]]
            return _as_do_bench(times or [PLACEHOLDER_MS], options.get("quantiles"), options.get("return_mode", "mean"))

        return do_bench

    def _measure(self, fn: Call, reference: Call | None) -> dict[str, Any]:
        self._events.send("measuring")
        self._busy = True
        try:
            self._calls += 1
            if not self._claims or claim(self._claims, f"{self._test} {self._calls}"):
                self._watch.first_call(fn)  # It compiles and tunes, and is no part of the op's work.
            samples = self._timer.time(fn, reference) if self._timer and self._records else None
            work = self._counter.count(fn) if self._counter else None
        finally:
            self._busy = False
        return {"samples": samples, "work": work}

    def _pair(self, call: dict[str, Any]) -> None:
        """Of two successive calls on the same inputs, the first is the reference."""
        if not self._waiting or self._waiting["name"] != call["name"]:
            self._send_waiting()
            self._waiting = call
            return
        if call["samples"]:
            call["samples"]["reference_us"] = self._waiting["samples"]["device_us"]
        self._waiting = None
        self._send(call)

    def _send_waiting(self) -> None:
        if self._waiting:
            self._send(self._waiting)
            self._waiting = None

    def _send(self, call: dict[str, Any]) -> None:
        if self._records:
            self._names[call["name"]] += 1
            repeat = self._names[call["name"]]
            self._events.send("measured", **call | {"name": printable(call["name"]) + f"#{repeat}" * (repeat > 1)})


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
