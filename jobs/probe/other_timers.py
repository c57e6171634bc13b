"""Records the calls that are timed with pytest-benchmark's fixture or with `torch.utils.benchmark`."""

import functools
import importlib.machinery
import sys
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

from .timing import Call

TORCH_TIMER = "torch.utils.benchmark.utils.timer"
# Takes a function and its labels. Returns its times in milliseconds, or None if the call is not a benchmark's.
Measure = Callable[[Call, Sequence[str]], list[float] | None]


def adapt_pytest_benchmark(measure: Measure) -> None:
    """After our measurement the plugin runs one round itself, so the test gets its result and its `stats`."""
    if not (module := sys.modules.get("pytest_benchmark.fixture")):
        return
    original = module.BenchmarkFixture.pedantic

    def pedantic(
        fixture: Any, target: Any, args: Any = (), kwargs: Any = None, setup: Any = None, *_: Any, **options: Any
    ) -> Any:
        own_args, own_kwargs = (setup and setup()) or (args, kwargs or {})
        measure(functools.partial(target, *own_args, **own_kwargs), ())
        if teardown := options.get("teardown"):
            teardown(*own_args, **own_kwargs)
        return original(fixture, target, args, kwargs, setup, **({"teardown": teardown} if teardown else {}))

    def call(fixture: Any, function_to_benchmark: Any, *args: Any, **kwargs: Any) -> Any:
        return pedantic(fixture, function_to_benchmark, args, kwargs)

    module.BenchmarkFixture.pedantic, module.BenchmarkFixture.__call__ = pedantic, call


def adapt_torch_timer(measure: Measure) -> None:
    """Importing torch's module is slow, so it is adapted only when something else imports it."""
    if module := sys.modules.get(TORCH_TIMER):
        _replace_timer(module, measure)
        return

    class Loader(importlib.machinery.SourceFileLoader):
        def exec_module(self, module: Any) -> None:
            super().exec_module(module)
            _replace_timer(module, measure)

    class Finder:
        def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
            if spec := name == TORCH_TIMER and importlib.machinery.PathFinder.find_spec(name, path):
                spec.loader = Loader(name, str(spec.origin))
            return spec or None

    sys.meta_path.insert(0, Finder())


def _replace_timer(module: Any, measure: Measure) -> None:
    def replacing(original: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def time(timer: Any, *args: Any, **kwargs: Any) -> Any:
            if timer._language is not module.Language.PYTHON:
                return original(timer, *args, **kwargs)
            task, names = timer._task_spec, dict(timer._globals)
            exec(task.setup, names)
            exec(f"def statement():\n{textwrap.indent(task.stmt, ' ')}", names)
            names["statement"].__name__ = "<lambda>"  # So that the case is named after what the statement calls.
            with module.common.set_torch_threads(task.num_threads):
                times = measure(names["statement"], list(filter(None, [task.label, task.sub_label, task.description])))
            if times is None:
                return original(timer, *args, **kwargs)
            return module.common.Measurement(number_per_run=1, raw_times=[ms / 1e3 for ms in times], task_spec=task)

        return time

    for name in ("timeit", "blocked_autorange", "adaptive_autorange"):
        setattr(module.Timer, name, replacing(getattr(module.Timer, name)))
