"""Finds the autotuning candidates of a call, and writes the source that runs the call under one of them.

A library may subclass Triton's autotuner, or wrap a kernel in a cache of its own that launches the last winner without
asking the autotuner again. The source then patches that subclass, and passes through that cache.
"""

from collections.abc import Iterator
from typing import Any

from .subject import Subject

PATCH = """\
from unittest import mock
Tuner = {tuner}
def run(tuner, /, *args, original=Tuner.run, **kwargs):
    with mock.patch.object(tuner, "configs", choose(tuner, args, kwargs) or tuner.configs):
        return original(tuner, *args, **kwargs)
with {patches}:
    got = call(*inputs())"""
PASS_THROUGH = 'mock.patch.object({}, "run", lambda cache, /, *args, **kwargs: cache.fn.run(*args, **kwargs))'


class Candidates:
    def __init__(self, subject: Subject) -> None:
        from triton.runtime.autotuner import Autotuner

        self._subject = subject
        tuner, caches = Autotuner, set()
        for layers in (list(_layers(kernel)) for kernel in sorted(subject.kernels, key=str)):
            for position, layer in enumerate(layers):
                if isinstance(layer, Autotuner) and len(layer.configs) > 1:
                    tuner = next(each for each in type(layer).__mro__ if "run" in vars(each))
                    caches |= {
                        type(each) for each in layers[:position] if hasattr(each, "run") and not _is_tritons(each)
                    }
        self.skips_a_cache = bool(caches)
        patches = ['mock.patch.object(Tuner, "run", run)', *sorted(PASS_THROUGH.format(_name(each)) for each in caches)]
        self._patch = PATCH.format(tuner=_name(tuner), patches=", ".join(patches))

    def find(self) -> tuple[list[str], list[Any]]:
        """Returns the configurations that no launch rules out, and the call's results when the autotuner is free."""
        allowed: dict[str, None] = {}
        pruned: set[str] = set()

        def note(tuner: Any, args: Any, kwargs: Any) -> None:
            if len(tuner.configs) > 1:
                tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
                own = dict.fromkeys(map(str, tuner.prune_configs(kwargs)))
                allowed.update(own)
                pruned.update(set(map(str, tuner.configs)).difference(own))

        got = self._subject.run(self._patch, self._subject.run("") | {"choose": note})["got"]
        return [config for config in allowed if config not in pruned], got

    def source(self, config: str) -> str:
        choose = f"def choose(tuner, *_):\n    return [each for each in tuner.configs if str(each) == {config!r}][:1]"
        return f"{choose}\n{self._patch}"


def _layers(kernel: Any) -> Iterator[Any]:
    """Yields what decorates a kernel's Python function, from the outside in."""
    layer = getattr(kernel, "__globals__", {}).get(getattr(kernel, "__name__", None))
    while layer is not None and layer is not kernel:
        yield layer
        layer = getattr(layer, "fn", None)


def _is_tritons(layer: Any) -> bool:
    return type(layer).__module__.startswith("triton.")


def _name(class_: type) -> str:
    return f"sys.modules[{class_.__module__!r}].{class_.__qualname__}"
