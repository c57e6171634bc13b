"""The `farm_bench` fixture, and the replacement for `triton.testing.do_bench` that records what it is given."""

import functools
import inspect
import sys
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from statistics import mean, median
from typing import Any

import pytest

from .calls import describe_call, describe_inputs
from .collection import Collection
from .compiling import CompileWatch, claim, forget_tuning
from .counting import WorkCounter
from .device import HAS_TRITON
from .events import Events
from .executed import Places
from .footprint import footprint
from .identity import printable
from .seeds import own_numbers
from .timing import Call, Timer
from .tuning import remember_tuning

PLACEHOLDER_MS = 1.0  # What `do_bench` returns where nothing was timed. It is never stored.
TIMERS = ("do_bench", "do_bench_cudagraph")


class Bench:
    def __init__(self, request: dict[str, Any], collection: Collection, events: Events) -> None:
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
        self._places = Places(request["checkout"])
        self._collection = collection
        self._timed: dict[str, Any] | None = request["timed"]  # In a paired job, the cases wanted of each test.
        if HAS_TRITON:
            self._adapt_triton(request["tuning"])
        if self._records and not torch_device:
            try:
                self._counter = WorkCounter()
            except (AttributeError, ImportError) as error:
                self._events.send("fault", message=f"cannot count work under this Triton: {error}")

    def _adapt_triton(self, tuning_folder: str) -> None:
        import triton.testing
        from triton.runtime.autotuner import Autotuner

        for name in TIMERS:
            if hasattr(triton.testing, name):
                setattr(triton.testing, name, self._replacing(getattr(triton.testing, name)))
        forget_tuning()
        if not self._timer:  # With nothing to time, all configurations tie and the first is taken.
            Autotuner._bench = lambda *_, **__: [PLACEHOLDER_MS] * 3
        elif self._records:
            remember_tuning(tuning_folder)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: Any) -> None:
        self._names.clear()
        self._test, self._calls = self._collection.cases[item]["id"], 0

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
        call: dict[str, Any] = describe_call(fn) | named | declared
        self._send(call | self._measure(fn, reference if self._timed is None else None, self._is_wanted(call["name"])))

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
                fn = _clearing_grads(options["fn"], options.get("grad_to_none"))
                if self._reference_first:
                    samples = self._pair(describe_inputs(options["fn"], sys._getframe(1)), fn)
                else:
                    call = describe_call(options["fn"])
                    call |= self._measure(fn, None, self._is_wanted(call["name"]))
                    self._send(call)
                    samples = call["samples"]
                times = samples and [us / 1e3 for us in samples["device_us"]]
            return _as_do_bench(times or [PLACEHOLDER_MS], options.get("quantiles"), options.get("return_mode", "mean"))

        return do_bench

    def _is_wanted(self, name: str) -> bool:
        return self._timed is None or self._next_name(name) in self._timed[self._test]["names"]

    def _measure(self, fn: Call, reference: Call | None, is_wanted: bool) -> dict[str, Any]:
        self._events.send("measuring")
        self._calls += 1
        measured: dict[str, Any] = {"samples": None}
        # How often an op is called depends on its speed. If it draws numbers, later inputs must not.
        with own_numbers(self._test):
            self._busy = True
            try:
                if is_wanted and (not self._claims or claim(self._claims, f"{self._test} {self._calls}")):
                    self._watch.first_call(fn)  # It compiles and tunes, and is no part of the op's work.
                if is_wanted and self._timer and self._records:
                    measured["footprint"] = footprint(fn, self._places, host_is_timed=not self._timer.has_events)
                    measured["samples"] = self._timer.time(fn, reference)
                if self._counter:
                    measured["work"] = self._counter.count(fn)
            finally:
                self._busy = False
        return measured

    def _pair(self, call: dict[str, Any], fn: Call) -> Any:
        """Of two successive calls on the same inputs, the first is the reference. Returns this one's samples."""
        if not self._waiting or self._waiting["name"] != call["name"]:
            self._send_waiting()
            is_reference = bool(self._timed and self._timed[self._test]["has_reference"])
            self._waiting = call | self._measure(fn, None, not is_reference and self._is_wanted(call["name"]))
            return self._waiting["samples"]
        call |= self._measure(fn, None, self._is_wanted(call["name"]))
        if call["samples"] and self._waiting["samples"]:
            call["samples"]["reference_us"] = self._waiting["samples"]["device_us"]
        self._waiting = None
        self._send(call)
        return call["samples"]

    def _send_waiting(self) -> None:
        if self._waiting:
            self._send(self._waiting)
            self._waiting = None

    def _send(self, call: dict[str, Any]) -> None:
        if self._records:
            self._events.send("measured", **call | {"name": self._next_name(call["name"])})
            self._names[call["name"]] += 1

    def _next_name(self, name: str) -> str:
        repeat = self._names[name] + 1
        return printable(name) + f"#{repeat}" * (repeat > 1)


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
