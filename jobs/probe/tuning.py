"""Patches Triton's autotuner, to make its choice cheap or repeatable.

By default it picks by chance among candidates of similar speed, so base and head could run different configurations.
"""

import contextlib
import functools
import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

from .compile_sharing import compile_in_threads
from .identity import long_digest
from .launches import code_digest, describe_arguments

UNTRIED_MS = 1e30


def compile_candidates_together() -> None:
    """Makes the autotuner compile its candidates in parallel before it tries them, unless it takes only the first."""
    from triton.runtime.autotuner import Autotuner

    prune = Autotuner.prune_configs

    def prune_and_compile(tuner: Any, kwargs: dict[str, Any], *more: Any, **named: Any) -> Any:
        configs = prune(tuner, kwargs, *more, **named)
        if not hasattr(Autotuner._bench, "takes_first"):
            compile_in_threads(tuner, configs, kwargs)
        return configs

    Autotuner.prune_configs = prune_and_compile


def take_first_candidate() -> None:
    """Makes the autotuner take the first candidate that runs, without timing it.

    The others are never launched, so their lines do not count as tested.
    """
    from triton.runtime import autotuner
    from triton.runtime.autotuner import Autotuner

    bench = Autotuner._bench
    settled: dict[str, Any] = {}

    def _bench(tuner: Any, /, *args: Any, **meta: Any) -> Any:
        if settled.get("call") is tuner.nargs:  # Each call of a tuned kernel creates a new `nargs` dictionary.
            return [UNTRIED_MS] * 3
        # Triton 3.1 ignores the tuner's `do_bench`. It calls its module's, or another timer under `use_cuda_graph`.
        tuner.do_bench, tuner.use_cuda_graph = _launch_once, False
        with mock.patch.object(autotuner, "do_bench", _launch_once, create=True):
            times = bench(tuner, *args, **meta)
        if math.inf in (times if isinstance(times, (list, tuple)) else [times]):
            return [math.inf] * 3  # The autotuner cannot compare a number with our lists.
        settled["call"] = tuner.nargs
        return [1.0] * 3

    vars(_bench)["takes_first"] = True
    Autotuner._bench = _bench


def _launch_once(launch: Callable[[], None], **_: Any) -> list[float]:
    launch()
    return [1.0] * 3


def put_small_candidates_first() -> None:
    """Sorts the candidates by their tile's size per warp, since a large tile can take far longer to compile."""
    from triton.runtime.autotuner import Autotuner

    def size_per_warp(config: Any) -> float:
        sizes: list[int] = [value for value in config.kwargs.values() if isinstance(value, int) and value > 0]
        return math.prod(sizes) / int(config.num_warps)

    prune = Autotuner.prune_configs
    Autotuner.prune_configs = lambda tuner, *args, **kwargs: sorted(prune(tuner, *args, **kwargs), key=size_per_warp)


def forget_tuning() -> None:
    """Disables Triton's disk cache of tuning results.

    Benchmarks must not reuse a configuration that won on a shared card or without timing. They use `remember_tuning`.
    """
    from triton.runtime.autotuner import Autotuner

    Autotuner.check_disk_cache = lambda _self, _key, _configs, benchmark: benchmark()


def remember_tuning(folder: str) -> None:
    """Stores each candidate's timing under its compiled code and arguments.

    A fresh process then need not tune again, and equal code picks the same winner on base and head.
    """
    with contextlib.suppress(AttributeError, ImportError):  # Tuning may then differ, so the case gets timed.
        from triton.runtime.autotuner import Autotuner

        Autotuner._bench = _remembering(Autotuner._bench, Path(folder))


def _remembering(bench: Callable[..., Any], folder: Path) -> Callable[..., Any]:
    """Wraps the autotuner's `_bench`. The folder has a file for each kernel name, with a line for each timing."""
    read = functools.cache(_read_timings)

    def _bench(tuner: Any, /, *args: Any, config: Any, **meta: Any) -> Any:
        if not (candidate := _identify(tuner, args, config, meta)):
            return bench(tuner, *args, config=config, **meta)
        kernel, key = candidate
        if key not in (timings := read(folder / kernel)):
            timings[key] = bench(tuner, *args, config=config, **meta)
            with contextlib.suppress(OSError, TypeError):
                folder.mkdir(parents=True, exist_ok=True)
                with (folder / kernel).open("a") as file:
                    file.write(f"\n{json.dumps({key: timings[key]})}")
        return timings[key]

    return _bench


def _read_timings(file: Path) -> dict[str, Any]:
    timings: dict[str, Any] = {}
    with contextlib.suppress(OSError):
        for line in file.read_bytes().splitlines():
            with contextlib.suppress(ValueError, TypeError):  # The line is blank, or its writer was killed.
                timings.update(json.loads(line))
    return timings


def _identify(tuner: Any, args: Any, config: Any, meta: dict[str, Any]) -> tuple[str, str] | None:
    try:
        # This compiles without launching.
        kernel = tuner.fn.run(*args, **meta | config.all_kwargs() | {"warmup": True})
        code = code_digest(kernel)
        arguments = describe_arguments([args, {name: value for name, value in meta.items() if name != "grid"}])
        # Times from a CUDA graph are not comparable with others. Triton 3.1 even gives them as another type.
        key = [code, str(config), arguments, bool(getattr(tuner, "use_cuda_graph", False))]
        return (long_digest(kernel.name), long_digest(key)) if code else None
    except Exception:  # The autotuner will hit the same error, and knows how to handle it.
        return None
