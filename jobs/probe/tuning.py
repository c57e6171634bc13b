"""Left alone, an autotuner picks among near equals by chance. Here, equal code and candidates give the same winner."""

import contextlib
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .launches import code_digest, describe_arguments, long_digest

UNTRIED_MS = 1e30


def take_first_candidate() -> None:
    """The first that runs, untimed. The others are not even launched, so their lines never count as tested."""
    from triton.runtime.autotuner import Autotuner

    bench = Autotuner._bench
    settled: dict[str, Any] = {}

    def _bench(tuner: Any, /, *args: Any, **meta: Any) -> Any:
        if settled.get("call") is tuner.nargs:  # Each call of a tuned kernel has this dictionary to itself.
            return [UNTRIED_MS] * 3
        tuner.do_bench = _launch_once
        times = bench(tuner, *args, **meta)
        if math.inf not in (times if isinstance(times, (list, tuple)) else [times]):
            settled["call"] = tuner.nargs
        return times

    Autotuner._bench = _bench


def _launch_once(launch: Callable[[], None], **_: Any) -> list[float]:
    launch()
    return [1.0] * 3


def put_small_candidates_first() -> None:
    """A large tile can take many times as long to compile."""
    from triton.runtime.autotuner import Autotuner

    def size_a_warp(config: Any) -> float:
        sizes: list[int] = [value for value in config.kwargs.values() if isinstance(value, int) and value > 0]
        return math.prod(sizes) / int(config.num_warps)

    prune = Autotuner.prune_configs
    Autotuner.prune_configs = lambda tuner, *args, **kwargs: sorted(prune(tuner, *args, **kwargs), key=size_a_warp)


def remember_tuning(folder: str) -> None:
    """Keeps each candidate's timing by its compiled code and its arguments, so a fresh process does not tune again."""
    with contextlib.suppress(AttributeError, ImportError):  # Then tuning may differ, and the case is timed.
        from triton.runtime.autotuner import Autotuner

        Autotuner._bench = _remembering(Autotuner._bench, _Timings(Path(folder)))


class _Timings:
    """A file for each kernel's name, with a line for each timing."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._kernels: dict[str, dict[str, Any]] = {}

    def of(self, kernel: str) -> dict[str, Any]:
        if kernel not in self._kernels:
            timings = self._kernels[kernel] = {}
            with contextlib.suppress(OSError):
                for line in (self._folder / kernel).read_bytes().splitlines():
                    with contextlib.suppress(ValueError, TypeError):  # Blank, or cut short by a kill.
                        timings.update(json.loads(line))
        return self._kernels[kernel]

    def add(self, kernel: str, key: str, timing: Any) -> None:
        self.of(kernel)[key] = timing
        with contextlib.suppress(OSError, TypeError):
            self._folder.mkdir(parents=True, exist_ok=True)
            with (self._folder / kernel).open("a") as file:
                file.write(f"\n{json.dumps({key: timing})}")


def _remembering(bench: Callable[..., Any], timings: _Timings) -> Callable[..., Any]:
    def _bench(tuner: Any, /, *args: Any, config: Any, **meta: Any) -> Any:
        if not (candidate := _identify(tuner, args, config, meta)):
            return bench(tuner, *args, config=config, **meta)
        kernel, key = candidate
        if key not in timings.of(kernel):
            timings.add(kernel, key, bench(tuner, *args, config=config, **meta))
        return timings.of(kernel)[key]

    return _bench


def _identify(tuner: Any, args: Any, config: Any, meta: dict[str, Any]) -> tuple[str, str] | None:
    try:
        kernel = tuner.fn.run(*args, **meta | config.all_kwargs() | {"warmup": True})  # Compiles, without a launch.
        code = code_digest(kernel)
        arguments = describe_arguments([args, {name: value for name, value in meta.items() if name != "grid"}])
        return (long_digest(kernel.name), long_digest([code, str(config), arguments])) if code else None
    except Exception:  # The autotuner meets the same trouble, and knows what to make of it.
        return None
