"""Gives base, head and every retry the same random numbers, at import and in each case."""

import builtins
import contextlib
import math
import random
import sys
import time
import zlib
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch

IMPORT_SEED = 0
numpy = sys.modules.get("numpy")  # torch has imported it if it is there.


def seed_all(seed: int) -> None:
    random.seed(seed)
    if numpy:
        numpy.random.seed(seed)
    torch.manual_seed(seed)


def seed_case(case_id: str) -> None:
    seed_all(zlib.crc32(case_id.encode()))


@contextlib.contextmanager
def own_numbers(name: str) -> Iterator[None]:
    """Draws inside depend on `name` alone, and leave the case's numbers as they were."""
    state, seed = _state(), torch.initial_seed()
    seed_case(name)
    yield
    torch.manual_seed(seed)  # For the cards' generators.
    _restore(state)


def is_from_clock(seed: Any) -> bool:
    """Whether a seed is missing, or is the present time in some unit, as in `random.seed(time.time() // 100)`."""
    if not isinstance(seed, (int, float)):
        return seed is None
    return any(math.isclose(seed, time.time() * 10.0**power, rel_tol=1e-5) for power in range(-4, 10))


def _state() -> tuple[Any, ...]:
    return random.getstate(), numpy.random.get_state() if numpy else None, torch.get_rng_state()


def _restore(state: tuple[Any, ...]) -> None:
    random.setstate(state[0])
    if numpy:
        numpy.random.set_state(state[1])
    torch.set_rng_state(state[2])


def _fingerprint() -> tuple[Any, ...]:
    python_state, numpy_state, torch_state = _state()
    numpy_part = numpy_state and (numpy_state[1].tobytes(), numpy_state[2], torch_state.numpy().tobytes())
    return python_state, numpy_part


class ImportSeeds:
    """Seeds the import of one test file, so that what it draws does not depend on the files collected before it."""

    def __init__(self) -> None:
        self.drew = False
        self._undrawn: tuple[Any, ...] = ()

    @contextlib.contextmanager
    def importing(self, file: str | None) -> Iterator[None]:
        seed_all(IMPORT_SEED)
        self._undrawn = _fingerprint()
        with contextlib.ExitStack() as patches:
            seeders = [(random, "seed"), (torch, "manual_seed"), *([(numpy.random, "seed")] if numpy else [])]
            for module, name in seeders:
                patches.enter_context(mock.patch.object(module, name, self._without_clock(getattr(module, name))))
            if file:
                patches.enter_context(mock.patch.object(builtins, "__import__", self._isolated(file)))
            yield
        self._note_draws()

    def _note_draws(self) -> None:
        self.drew = self.drew or _fingerprint() != self._undrawn

    def _without_clock(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def seed(*args: Any, **kwargs: Any) -> Any:
            self._note_draws()
            if is_from_clock(next(iter([*args, *kwargs.values()]), None)):
                args, kwargs = (IMPORT_SEED,), {}
            result = original(*args, **kwargs)
            self._undrawn = _fingerprint()
            return result

        return seed

    def _isolated(self, file: str) -> Callable[..., Any]:
        """A shared helper draws only for the first file that imports it; that must not shift this file's numbers."""
        original, start = builtins.__import__, _state()

        def isolated_import(*args: Any, **kwargs: Any) -> Any:
            importer = args[1] if len(args) > 1 and isinstance(args[1], dict) else {}
            if importer.get("__file__") != file:
                return original(*args, **kwargs)
            self._note_draws()
            state = _state()
            try:
                _restore(start)
                self._undrawn = _fingerprint()
                return original(*args, **kwargs)
            finally:
                self._note_draws()
                _restore(state)
                self._undrawn = _fingerprint()

        return isolated_import
