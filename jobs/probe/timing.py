"""Times a call on the card, with the best means that the vendor's torch has.

With events, the stream is held while the host queues a round, so device time contains none of the host's launch gaps.
As in `do_bench`, the L2 cache is flushed before each call. Without events, the host's clock has to do.
"""

import time
import uuid
from collections.abc import Callable
from functools import cached_property
from statistics import median
from typing import Any

import torch

from .device import card_module, synchronize

ROUNDS = 5
MAX_CALLS = 20
ROUND_US = 5_000
WARM_UP_SECONDS = 0.01
WAKE_UP_SECONDS = 0.05  # An idle card runs at a fraction of its clock.
IDLE_SECONDS = 0.5
FLUSH_BYTES = 256 * 2**20
QUEUEING_US = 40  # The host's time for a flush and two events.
HOLD_CYCLES_PER_US = 3_000  # Above any card's clock, so the hold outlasts the queueing.

Call = Callable[[], Any]


class Timer:
    def __init__(self, torch_device: str) -> None:
        self._device = torch_device
        self._process = uuid.uuid4().hex
        self._busy_until = 0.0

    @cached_property
    def has_events(self) -> bool:
        """If not, device time includes the host's."""
        if self._device == "cpu":
            return False
        try:
            start, end = self._events()
            start.record()
            end.record()
            synchronize(self._device)
            return bool(start.elapsed_time(end) >= 0)
        except (AttributeError, RuntimeError, TypeError):
            return False

    @cached_property
    def _hold(self) -> Callable[[int], Any]:
        try:
            hold: Callable[[int], Any] = card_module(self._device)._sleep
            hold(1)
        except (AttributeError, RuntimeError):
            return lambda _cycles: None  # The flush before each call still gives the host a start.
        return hold

    def time(self, fn: Call, reference: Call | None) -> dict[str, Any]:
        is_cpu = self._device == "cpu"
        flush = None if is_cpu else torch.empty(FLUSH_BYTES // 4, dtype=torch.int32, device=self._device)
        device_round = self._event_round if self.has_events else self._clock_round
        ours = self._warm_up(fn)
        theirs = self._warm_up(reference) if reference else None
        device_us, host_us, reference_us = [], [], []
        for _ in range(ROUNDS):
            if not is_cpu:
                host_us.append(self._host_round(fn, ours[0]))
            device_us.append(device_round(fn, flush, *ours))
            if reference and theirs:
                reference_us.append(device_round(reference, flush, *theirs))
        return {"process": self._process, "device_us": device_us, "host_us": host_us, "reference_us": reference_us}

    def _warm_up(self, fn: Call) -> tuple[int, float]:
        """How many calls make a round, and the host's time for one."""
        fn()
        synchronize(self._device)
        start, calls = time.perf_counter(), 0
        seconds = WAKE_UP_SECONDS if start - self._busy_until > IDLE_SECONDS else WARM_UP_SECONDS
        while (elapsed := time.perf_counter() - start) < seconds or not calls:
            fn()
            synchronize(self._device)
            calls += 1
        per_round = max(1, min(MAX_CALLS, int(ROUND_US * calls / (elapsed * 1e6))))
        return per_round, self._host_round(fn, per_round)

    def _host_round(self, fn: Call, calls: int) -> float:
        times = []
        for _ in range(calls):
            start = time.perf_counter_ns()
            fn()
            times.append((time.perf_counter_ns() - start) / 1e3)
        synchronize(self._device)
        self._busy_until = time.perf_counter()
        return round(median(times), 3)

    def _clock_round(self, fn: Call, flush: Any, calls: int, _host_us: float) -> float:
        if flush is None:
            return self._host_round(fn, calls)
        times = []
        for _ in range(calls):
            flush.zero_()
            synchronize(self._device)
            start = time.perf_counter_ns()
            fn()
            synchronize(self._device)
            times.append((time.perf_counter_ns() - start) / 1e3)
        return round(median(times), 3)

    def _event_round(self, fn: Call, flush: Any, calls: int, host_us: float) -> float:
        spans = [self._events() for _ in range(calls)]
        self._hold(int(calls * (host_us + QUEUEING_US) * HOLD_CYCLES_PER_US))
        for start, end in spans:
            flush.zero_()
            start.record()
            fn()
            end.record()
        synchronize(self._device)
        return round(median(float(start.elapsed_time(end)) * 1e3 for start, end in spans), 3)

    def _events(self) -> tuple[Any, Any]:
        event = card_module(self._device).Event
        return event(enable_timing=True), event(enable_timing=True)
