"""Records benchmarks, through the `farm_bench` fixture and replacements for `do_bench` and other timers."""

import contextlib
import functools
import inspect
import sys
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from statistics import mean, median
from typing import Any

import pytest

from .call_names import called_names, captured_tensors, describe_call, describe_inputs, tensor_call
from .collection import Collection
from .compile_helpers import CompileWatch, claim
from .counting import WorkCounter
from .device import HAS_TRITON
from .events import send
from .fairness import FairnessWatch
from .fingerprint import SEED, fingerprint
from .identity import numbered, printable
from .other_timers import adapt_pytest_benchmark, adapt_torch_timer
from .protocol import CallMeasured, ProbeFault, PytestRequest, StillAlive
from .seeds import seed_all, separate_random_state
from .timing import FEW_ROUNDS, ROUNDS, Call, Timer
from .tuning import compile_candidates_together, forget_tuning, remember_tuning

PLACEHOLDER_MS = 1.0  # What `do_bench` returns if nothing was timed. It is never stored.
TIMERS = ("do_bench", "do_bench_cudagraph")


class BenchmarkPlugin:
    """Measures each benchmarked call: it times the call on a card, and counts its work under the interpreter.

    The plugin is active in every kind of job. Where benchmarks are not recorded, it calls each function once.
    """

    def __init__(self, request: PytestRequest, collection: Collection, is_source: Callable[[str], bool]) -> None:
        torch_device = request.device.torch_device
        self._claims: str | None = None
        self.records = self._is_baseline = False
        self._paired = request.paired
        self._reference_first = request.reference_first
        self._watch = CompileWatch(None)
        self._checkout = request.library.checkout
        self._collection = collection
        self.is_source = is_source
        self.timer = Timer(torch_device) if torch_device else None
        self._counter: WorkCounter | None = None
        self._test, self._calls = "", 0
        self._names: Counter[str] = Counter()
        self._reported: set[str] = set()  # The names of the current test's cases so far.
        self._pending: CallMeasured | None = None  # A reference whose op has not been timed yet.
        self._is_measuring = False
        # While a script runs, this handles its timed calls. It takes the function as given, as timed, and its labels.
        self.redirect: Callable[[Any, Call, Sequence[str]], CallMeasured] | None = None
        adapt_torch_timer(self._other_timer)
        if HAS_TRITON:
            self._adapt_triton()

    def start(self, request: PytestRequest) -> None:
        """Sets up what differs between the forks of a template."""
        self._claims, self.records = request.claims_folder, request.record_benchmarks
        self._paired, self._watch = request.paired, CompileWatch(request.helpers_done_file)
        self._is_baseline = request.is_baseline
        if self.records and self.timer:
            # Our timings of autotuner candidates lie beside the library's own, so that both are trimmed together.
            remember_tuning(f"{request.cache_folder}/kernelfarm-tuning")
        elif self.records:
            try:
                self._counter = WorkCounter()
            except (AttributeError, ImportError) as error:
                send(ProbeFault(f"cannot count work under this Triton: {error}"))

    def _adapt_triton(self) -> None:
        import triton.testing
        from triton.runtime import autotuner
        from triton.runtime.autotuner import Autotuner

        for module in (triton.testing, autotuner):  # Triton 3.1's autotuner has imported the timers already.
            for name in TIMERS:
                if hasattr(module, name):
                    setattr(module, name, self._replacing(getattr(module, name), uses_graph="graph" in name))
        forget_tuning()
        if self.timer:
            compile_candidates_together()
        else:  # The interpreter cannot time candidates, so all of them tie and the first one wins.
            Autotuner._bench = lambda *_, **__: [PLACEHOLDER_MS] * 3

    def pytest_sessionstart(self) -> None:
        adapt_pytest_benchmark(self._other_timer)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: Any) -> None:
        self._names.clear()
        self._reported.clear()
        self._test, self._calls = self._collection.cases[item].id, 0

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self) -> Generator[None, Any, None]:
        if (yield).excinfo:
            self._pending = None  # The op failed, and its reference's time must not be reported as the op's.
        self._send_pending()

    @pytest.fixture
    def farm_bench(self) -> Callable[..., None]:
        return self._fixture

    @pytest.hookimpl(tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Callable[..., None] | None:
        """Overrides a `farm_bench` fixture that the library defines as a fallback for plain pytest."""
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
        call = describe_call(fn)
        bytes, flops = (None if count is None else int(count) for count in (bytes, flops))
        call = replace(call, name=call.name if name is None else str(name), bytes=bytes, flops=flops)
        self.report(self._measure(call, fn, reference if self._paired is None else None))

    def _replacing(self, original: Callable[..., Any], *, uses_graph: bool) -> Callable[..., Any]:
        """Wraps one of Triton's timers. Calls that the autotuner makes are not benchmarks, and are never recorded."""
        signature = inspect.signature(original)

        @functools.wraps(original)
        def do_bench(*args: Any, **kwargs: Any) -> Any:
            is_tuning = self._is_measuring or any("/triton/runtime/" in file for file in _calling_files())
            # A test may time for its own purposes, and a graph ranks a benchmark's candidates without flushing L2.
            if self.timer and not self._claims and is_tuning == self.records and (uses_graph or not is_tuning):
                return original(*args, **kwargs)
            options = signature.bind(*args, **kwargs).arguments
            times = [PLACEHOLDER_MS]
            if is_tuning and self.timer:
                options["fn"]()  # A compile helper only compiles each candidate; which one wins does not matter.
                if self.records:
                    times = [us / 1e3 for us in self.timer.time_candidate(options["fn"])]
                elif not self._claims:  # Tests share the card, so timing more launches would be no more precise.
                    times = [self.timer.time_once(options["fn"]) / 1e3]
            elif not is_tuning:
                fn = _clearing_grads(options["fn"], options.get("grad_to_none"))
                if self.redirect:  # A helper around `do_bench` often takes the provider's name as an argument.
                    caller = inspect.getargvalues(sys._getframe(1))
                    labels = [value for name in caller.args if isinstance(value := caller.locals.get(name), str)]
                    call = self.redirect(options["fn"], fn, labels)
                elif self._reference_first:
                    call = self._measure_in_pair(describe_inputs(options["fn"], sys._getframe(1)), fn)
                else:
                    self.report(call := self._measure(describe_call(options["fn"]), fn))
                times = _milliseconds(call)
            return _as_do_bench(times, options.get("quantiles"), options.get("return_mode", "mean"))

        return do_bench

    def _other_timer(self, fn: Call, labels: Sequence[str]) -> list[float] | None:
        """Returns the call's times in milliseconds, or None if the timer is to do its own work."""
        if self._is_measuring or (self.timer and not self._claims and not self.records):
            return None
        if self.redirect:
            return _milliseconds(self.redirect(fn, fn, labels))
        tensors = captured_tensors(fn, lambda file: "-packages" not in file and not self.is_source(file))
        self.report(call := self._measure(tensor_call(".".join(called_names(fn)), tensors), fn))
        return _milliseconds(call)

    @property
    def wanted(self) -> Sequence[str] | None:
        """In a paired job, the names of this test's cases that are to be timed."""
        return None if self._paired is None else self._paired[self._test].names

    def claim(self, key: object) -> bool:
        """False only in a compile helper, if another helper has already taken this part of the test."""
        return not self._claims or claim(self._claims, f"{self._test} {key}")

    def first_call(self, fn: Call) -> None:
        """The first call compiles and tunes, so it is not measured."""
        # Triton specialises a random op on its seed. With another one, the fingerprint would trace the compiler.
        seed_all(SEED)
        self._watch.first_call(fn)

    @contextlib.contextmanager
    def measuring(self) -> Iterator[None]:
        send(StillAlive())
        # How often an op is called depends on its speed, so its random draws must not shift the test's later inputs.
        with separate_random_state(self._test):
            self._is_measuring = True
            try:
                yield
            finally:
                self._is_measuring = False

    def _measure(self, call: CallMeasured, fn: Call, reference: Call | None = None, skip: bool = False) -> CallMeasured:
        """Returns `call` with its measurements. A paired job times only the cases that it was asked for."""
        if self.wanted and self._reported.issuperset(self.wanted):
            pytest.skip("the test's other cases are not timed in pairs")  # Making their inputs takes time too.
        self._calls += 1
        with self.measuring():
            if skip or (self.wanted is not None and self._next_name(call) not in self.wanted):
                return call
            if self.claim(self._calls):
                self.first_call(fn)
            return self.observe(call, fn, reference)

    def observe(self, call: CallMeasured, fn: Call, reference: Call | None = None) -> CallMeasured:
        """Times a function or counts its work, after its first call."""
        timer = self.timer if self.records else None
        if timer:
            call = replace(call, footprint=fingerprint(fn, self._checkout, host_is_timed=not timer.has_events))
        if self._counter:
            call = replace(call, work=self._counter.count(fn))
        if (call.work or call.footprint) and not self._paired:
            call = self._with_fairness(call, fn)
        rounds = self.rounds(is_reference=call.skips_library)
        return replace(call, samples=timer.time(fn, reference, rounds)) if timer else call

    def rounds(self, *, is_reference: bool) -> int:
        """The base's first times only help to choose cases for paired timing, and a reference's only give speedups."""
        if self._is_baseline:
            return 1 if is_reference else FEW_ROUNDS
        return FEW_ROUNDS if is_reference else ROUNDS

    def _with_fairness(self, call: CallMeasured, fn: Call) -> CallMeasured:
        watch = FairnessWatch(self.is_source)
        with contextlib.suppress(Exception):  # A call that fails only while it is watched can still be measured.
            watch.watch(fn)
            # Without a digest of the device's work, the library may have run in a way that we cannot see.
            seen = call.work or (call.footprint if call.footprint and call.footprint["device"] else {"launches": 1})
            skips = not (watch.enters_library or seen["launches"])
            return replace(call, skips_library=skips, input_makers=watch.input_makers)
        return call

    def _measure_in_pair(self, call: CallMeasured, fn: Call) -> CallMeasured:
        """Under `reference_first`, of two successive calls on equal inputs the first is the reference."""
        if not self._pending or self._pending.name != call.name:
            self._send_pending()
            is_known_reference = bool(self._paired and self._paired[self._test].has_reference)
            self._pending = self._measure(call, fn, skip=is_known_reference)
            return self._pending
        call = self._measure(call, fn)
        if call.samples and self._pending.samples:
            call.samples["reference_us"] = self._pending.samples["device_us"]
            call.samples["reference_host_us"] = self._pending.samples["host_us"]
            call.samples["reference_peak_bytes"] = self._pending.samples["peak_bytes"]
        self._pending = None
        self.report(call)
        return call

    def _send_pending(self) -> None:
        if self._pending:
            self.report(self._pending)
            self._pending = None

    def report(self, call: CallMeasured) -> None:
        if self.records:
            send(replace(call, name=(name := self._next_name(call))))
            self._reported.add(name)
            self._names[call.name] += 1

    def _next_name(self, call: CallMeasured) -> str:
        return numbered(printable(call.name), self._names[call.name] + 1)


def _milliseconds(call: CallMeasured) -> list[float]:
    return [us / 1e3 for us in call.samples["device_us"]] if call.samples else [PLACEHOLDER_MS]


def _calling_files() -> Iterator[str]:
    frame: Any = sys._getframe()
    while frame := frame.f_back:
        yield frame.f_code.co_filename


def _clearing_grads(fn: Call, tensors: list[Any] | None) -> Call:
    def call() -> Any:
        for tensor in tensors or ():
            tensor.grad = None
        return fn()

    vars(call)["grad_to_none"] = tensors  # For `peak_bytes`.
    return call if tensors else fn


def _as_do_bench(times: list[float], quantiles: list[float] | None, return_mode: str) -> Any:
    """Summarises times in milliseconds in the form that the caller asked `do_bench` for."""
    if quantiles is not None:
        values = [sorted(times)[round(quantile * (len(times) - 1))] for quantile in quantiles]
        return values[0] if len(values) == 1 else values
    summaries: dict[str, Callable[..., Any]] = {"min": min, "max": max, "mean": mean, "median": median, "all": list}
    return summaries[return_mode](times)
