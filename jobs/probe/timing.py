"""Times a call on the card.

The stream is held while the host queues a round, so device time contains none of the host's launch gaps. As in
`do_bench`, the L2 cache is flushed before each call.
"""

import time
import uuid
from collections.abc import Callable
from statistics import median
from typing import Any

import torch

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
        self._card = getattr(torch, torch_device)
        self._process = uuid.uuid4().hex
        self._busy_until = 0.0

    def time(self, fn: Call, reference: Call | None) -> dict[str, Any]:
        flush = torch.empty(FLUSH_BYTES // 4, dtype=torch.int32, device=self._device)
        ours = self._warm_up(fn)
        theirs = self._warm_up(reference) if reference else None
        device_us, host_us, reference_us = [], [], []
        for _ in range(ROUNDS):
            host_us.append(self._host_round(fn, ours[0]))
            device_us.append(self._device_round(fn, flush, *ours))
            if reference and theirs:
                reference_us.append(self._device_round(reference, flush, *theirs))
        return {"process": self._process, "device_us": device_us, "host_us": host_us, "reference_us": reference_us}

    def _warm_up(self, fn: Call) -> tuple[int, float]:
        """How many calls make a round, and the host's time for one."""
        fn()
        self._card.synchronize()
        start, calls = time.perf_counter(), 0
        seconds = WAKE_UP_SECONDS if start - self._busy_until > IDLE_SECONDS else WARM_UP_SECONDS
        while (elapsed := time.perf_counter() - start) < seconds or not calls:
            fn()
            self._card.synchronize()
            calls += 1
        per_round = max(1, min(MAX_CALLS, int(ROUND_US * calls / (elapsed * 1e6))))
        return per_round, self._host_round(fn, per_round)

    def _host_round(self, fn: Call, calls: int) -> float:
        times = []
        for _ in range(calls):
            start = time.perf_counter_ns()
            fn()
            times.append((time.perf_counter_ns() - start) / 1e3)
        self._card.synchronize()
        self._busy_until = time.perf_counter()
        return round(median(times), 3)

    def _device_round(self, fn: Call, flush: Any, calls: int, host_us: float) -> float:
        spans = [(self._card.Event(enable_timing=True), self._card.Event(enable_timing=True)) for _ in range(calls)]
        self._card._sleep(int(calls * (host_us + QUEUEING_US) * HOLD_CYCLES_PER_US))
        for start, end in spans:
            flush.zero_()
            start.record()
            fn()
            end.record()
        self._card.synchronize()
        return round(median(float(start.elapsed_time(end)) * 1e3 for start, end in spans), 3)
