"""Times the benchmarks of `kernels/` on a card, beside torch and FlagGems, on the device and on the host.

From the checkout: python -m benchmarks.kernel_times [--flaggems] [pytest's options]

"Bare" is the host time of the op's launches alone, as `kernel[grid](...)` with every argument and output ready.
FlagGems' functions are called directly, without torch's dispatcher. Without a card, each call runs once, untimed.
"""

import argparse
import importlib
import math
import os
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any
from unittest import mock

import kernels  # Imported first, because it enables the interpreter before Triton is imported.

# isort: split
import pytest
import torch
import triton

from jobs.probe.timing import Timer
from jobs.probe.tuning import compile_candidates_together
from kernels.machine import DEVICE, INTERPRETED
from kernels.plans import Launch

Call = Callable[[], Any]
HOST_ROUNDS, HOST_CALLS = 15, 20


def bare_launches(call: Call) -> Call:
    """Returns a function that repeats the call's launches through Triton's usual path, without any autotuner."""
    launches: list[Call] = []

    def note(launch: Launch, *first: Any) -> None:
        kernel, options = launch._kernel, launch._options
        if isinstance(kernel, triton.runtime.Autotuner):
            kernel[launch._grid](*first, *launch._numbers, **options)
            kernel, options = kernel.fn, options | kernel.best_config.all_kwargs()
        grid = launch._grid(options) if callable(launch._grid) else launch._grid
        launches.append(lambda: kernel[grid](*first, *launch._numbers, **options))
        launches[-1]()

    with mock.patch.object(Launch, "__call__", note):
        call()
    return lambda: [launch() for launch in launches]


def host_times(calls: dict[str, Call]) -> dict[str, float]:
    """Times the calls in turn, so that a change in the host's speed affects all of them alike."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(HOST_ROUNDS):
        for name, call in calls.items():
            for _ in range(HOST_CALLS):
                start = time.perf_counter()
                call()
                times[name].append((time.perf_counter() - start) * 1e6)
            torch.cuda.synchronize()
    return {name: median(each) for name, each in times.items()}


class SideBySide:
    """The pytest plugin that replaces `farm_bench`."""

    def __init__(self, flaggems: Any) -> None:
        self._flaggems = flaggems
        self._timer = None if INTERPRETED else Timer(DEVICE)
        self.lines: list[str] = []

    def pytest_pyfunc_call(self, pyfuncitem: Any) -> None:
        pyfuncitem.funcargs["farm_bench"] = partial(self._compare, pyfuncitem.name)

    def _compare(self, case: str, ours: Any, reference: Call | None = None, **_: Any) -> None:
        calls: dict[str, Call] = {"kernels": ours, "torch": reference} if reference else {"torch": ours}
        if reference and self._flaggems:
            ops = {name: getattr(self._flaggems, name) for name in kernels.__all__ if name in ours.__globals__}
            calls["FlagGems"] = type(ours)(ours.__code__, ours.__globals__ | ops, closure=ours.__closure__)
        for call in calls.values():
            call()
        bare = {"bare": bare_launches(ours)} if reference else {}
        if not self._timer:
            self.lines.append(f"{case}: {sum(len(each()) for each in bare.values())} launches, interpreted")
            return
        # torch is timed before and after our op. It gets the shorter time, since a hot card is slower.
        device: dict[str, float] = {}
        for name in ("torch", *calls):
            device[name] = min(median(self._timer.time(calls[name], None)["device_us"]), device.get(name, math.inf))
        self.lines.append(f"{case}: device {_listed(device)}; host {_listed(host_times(calls | bare))}")


def _listed(times: dict[str, float]) -> str:
    return ", ".join(f"{name} {us:.1f}" for name, us in times.items()) + " µs"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--flaggems", action="store_true", help="time FlagGems too; it must be importable")
    options, passed_on = parser.parse_known_args()
    if options.flaggems and INTERPRETED:
        parser.error("--flaggems needs a card")
    if not INTERPRETED:
        compile_candidates_together()
    with tempfile.TemporaryDirectory() as tuning:
        os.environ["FLAGGEMS_CACHE_DIR"] = tuning  # Its choices may have been made while the card was shared.
        plugin = SideBySide(importlib.import_module("flag_gems") if options.flaggems else None)
        folder = str(Path(kernels.__file__).with_name("benchmarks"))
        status = pytest.main(["-q", "-Wignore", folder, *passed_on], [plugin])  # FlagGems' kernels cause warnings.
    print("\n".join(plugin.lines))
    sys.exit(status)


if __name__ == "__main__":
    main()
