"""Times a call on the card, with the most precise method that the vendor's torch offers.

With device events, a sleep kernel blocks the stream while the host queues a round of calls, so device time contains no
gaps between launches. Without events, the host's clock is used. As in `do_bench`, the L2 cache is flushed before each
call.
"""

import math
import time
import uuid
from collections.abc import Callable
from functools import cached_property
from statistics import median
from typing import Any

import torch

from .device import card_module, synchronize
from .memory import peak_bytes

ROUNDS = 5
FEW_ROUNDS = 3  # For autotuning candidates, and for times that no verdict rests on.
MAX_CALLS = 20
EVENT_TRIALS = 5
ROUND_US = 5_000
WARM_UP_SECONDS = 0.01
SHORT_WARM_UP_SECONDS = 0.001
WAKE_UP_SECONDS = 0.05  # The longer warm-up for an idle card, which runs at a fraction of its clock rate.
IDLE_SECONDS = 0.5
FLUSH_BYTES = 256 * 2**20
QUEUEING_US = 40  # The time that the host needs to queue a flush and two events.
HOLD_CYCLES_PER_US = 3_000  # Higher than any card's clock rate, so that the sleep outlasts the queueing.

Call = Callable[[], Any]


class Timer:
    def __init__(self, torch_device: str) -> None:
        self._device = torch_device
        self._busy_until = 0.0

    @cached_property
    def _process(self) -> str:
        """Identifies this process. It is drawn on first use, so that each fork of a template gets its own."""
        return uuid.uuid4().hex

    @cached_property
    def has_events(self) -> bool:
        """Whether the device has timing events that work. If not, device time includes the host's time.

        Some vendors' events exist but read zero, so they have to notice real work, every time.
        """
        if self._device == "cpu":
            return False
        flush = self._flush_buffer()
        try:
            return all(0 < us < math.inf for us in self._event_times(flush.zero_, flush, EVENT_TRIALS))
        except (AttributeError, RuntimeError, TypeError):
            return False

    @cached_property
    def _hold(self) -> Callable[[int], Any]:
        """The function that blocks the stream for a number of cycles, or a no-op if the vendor has none."""
        try:
            hold: Callable[[int], Any] = card_module(self._device)._sleep
            hold(1)
        except (AttributeError, RuntimeError):
            return lambda _cycles: None  # The flush before each call still gives the host a head start.
        return hold

    def time(self, fn: Call, reference: Call | None, rounds: int = ROUNDS) -> dict[str, Any]:
        """Times `fn` and its reference in alternating rounds, measures their memory, and returns `Samples`' fields.

        With fewer rounds than usual, the warm-up is shorter too.
        """
        is_cpu = self._device == "cpu"
        device_round = self._device_round()
        seconds = WARM_UP_SECONDS if rounds >= ROUNDS else SHORT_WARM_UP_SECONDS
        ours = self._warm_up(fn, seconds)
        theirs = self._warm_up(reference, seconds) if reference else None
        device_us, host_us, reference_us = [], [], []
        for _ in range(rounds):
            if not is_cpu:
                host_us.append(self._host_round(fn, ours[0]))
            device_us.append(device_round(fn, *ours))
            if reference and theirs:
                reference_us.append(device_round(reference, *theirs))
        samples = {"process": self._process, "device_us": device_us, "host_us": host_us, "reference_us": reference_us}
        return samples | {
            "reference_host_us": [theirs[1]] if theirs and not is_cpu else [],
            # Memory comes last, when the workspaces that only a first call allocates exist.
            "peak_bytes": peak_bytes(fn, self._device),
            "reference_peak_bytes": peak_bytes(reference, self._device) if reference else None,
        }

    def time_candidate(self, fn: Call) -> list[float]:
        """Returns a few device times of an autotuning candidate, in about a quarter of the time of `do_bench`."""
        device_round, (calls, host_us) = self._device_round(), self._warm_up(fn)
        return [device_round(fn, calls, host_us) for _ in range(FEW_ROUNDS)]

    def time_once(self, fn: Call) -> float:
        """A rough time in microseconds, from the call until the card is idle."""
        synchronize(self._device)
        start = time.perf_counter_ns()
        fn()
        synchronize(self._device)
        return (time.perf_counter_ns() - start) / 1e3

    def _device_round(self) -> Callable[[Call, int, float], float]:
        flush = None if self._device == "cpu" else self._flush_buffer()
        one_round = self._event_round if self.has_events else self._clock_round
        return lambda fn, calls, host_us: one_round(fn, flush, calls, host_us)

    def _flush_buffer(self) -> Any:
        return torch.empty(FLUSH_BYTES // 4, dtype=torch.int32, device=self._device)

    def _warm_up(self, fn: Call, seconds: float = WARM_UP_SECONDS) -> tuple[int, float]:
        """Returns the number of calls that make a round, and the host's time for one call in microseconds."""
        fn()
        synchronize(self._device)
        start, calls = time.perf_counter(), 0
        seconds = WAKE_UP_SECONDS if start - self._busy_until > IDLE_SECONDS else seconds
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
            times.append(self.time_once(fn))
        return round(median(times), 3)

    def _event_round(self, fn: Call, flush: Any, calls: int, host_us: float) -> float:
        return round(median(self._event_times(fn, flush, calls, host_us)), 3)

    def _event_times(self, fn: Call, flush: Any, calls: int, host_us: float = 0) -> list[float]:
        spans = [self._events() for _ in range(calls)]
        self._hold(int(calls * (host_us + QUEUEING_US) * HOLD_CYCLES_PER_US))
        for start, end in spans:
            flush.zero_()
            start.record()
            fn()
            end.record()
        synchronize(self._device)
        return [float(start.elapsed_time(end)) * 1e3 for start, end in spans]

    def _events(self) -> tuple[Any, Any]:
        event = card_module(self._device).Event
        return event(enable_timing=True), event(enable_timing=True)
