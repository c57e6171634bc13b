"""Seeds the random generators, so that base, head and every retry draw the same numbers, at import and in each case."""

import builtins
import contextlib
import functools
import importlib
import math
import random
import sys
import time
import traceback
import zlib
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch

IMPORT_SEED = 0
numpy = sys.modules.get("numpy")  # torch has already imported NumPy if it is installed.


def seed_all(seed: int) -> None:
    random.seed(seed)
    if numpy:
        numpy.random.seed(seed)
    _seed_torch(seed)


def _seed_torch(seed: int) -> None:
    # For each kind of card that is not in use, `torch.manual_seed` formats a stack trace. That can outlast a case.
    with mock.patch.object(traceback, "format_stack", list):
        torch.manual_seed(seed)


def seed_case(case_id: str) -> None:
    seed_all(zlib.crc32(case_id.encode()))


def seed_hypothesis(item: Any, case_id: str) -> None:
    """Makes Hypothesis draw its examples from `case_id` alone, whatever the test's name and the library's source."""
    test = getattr(item, "function", None)
    if test is None or not getattr(test, "is_hypothesis_test", False):
        return
    if vars(test).setdefault("_kernelfarm_seeds_it", getattr(test, "_hypothesis_internal_use_seed", None) is None):
        importlib.import_module("hypothesis").seed(zlib.crc32(case_id.encode()))(test)
    # Hypothesis mixes in the constants that it finds in local source files, and those differ between two commits.
    providers: Any = sys.modules.get("hypothesis.internal.conjecture.providers")
    if hasattr(providers, "is_local_module_file"):
        providers.is_local_module_file = lambda _: False


@contextlib.contextmanager
def without_entropy(checkout: str) -> Iterator[None]:
    """Makes the library's code take seeds from the seeded `random` module, instead of from the system or the clock.

    Other packages keep their entropy. `tempfile`, for one, needs names that differ between processes.
    """

    def is_the_library() -> bool:
        frame: Any = sys._getframe(1)
        while frame and frame.f_code.co_filename in (__file__, random.__file__):
            frame = frame.f_back
        return bool(frame and frame.f_code.co_filename.startswith(f"{checkout}/"))

    def seeding(original: Callable[..., Any], skipped: int) -> Callable[..., Any]:
        @functools.wraps(original)
        def seed(*args: Any, **kwargs: Any) -> Any:
            if is_the_library() and is_from_clock(next(iter([*args[skipped:], *kwargs.values()]), None)):
                return original(*args[:skipped], random.getrandbits(32))
            return original(*args, **kwargs)

        return seed

    with contextlib.ExitStack() as patches:
        for owner, name in [*_seeders(), (random.Random, "seed")]:
            replacement = seeding(getattr(owner, name), skipped=int(owner is random.Random))
            patches.enter_context(mock.patch.object(owner, name, replacement))
        if numpy:  # A NumPy generator that is created without a seed gets one from this function.
            source, system = numpy.random.bit_generator, numpy.random.bit_generator.randbits
            patches.enter_context(
                mock.patch.object(source, "randbits", lambda n: (random.getrandbits if is_the_library() else system)(n))
            )
        yield


def _seeders() -> list[tuple[Any, str]]:
    return [(random, "seed"), (torch, "manual_seed"), *([(numpy.random, "seed")] if numpy else [])]


@contextlib.contextmanager
def separate_random_state(name: str) -> Iterator[None]:
    """Seeds the generators from `name` for the duration of the block, and then restores their state."""
    state, seed = _state(), torch.initial_seed()
    seed_case(name)
    yield
    _seed_torch(seed)  # This reseeds the cards' generators, whose state we don't save.
    _restore(state)


def is_from_clock(seed: Any) -> bool:
    """Whether a seed is None or the current time in some unit, as in `random.seed(time.time() // 100)`."""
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


def _comparable_state() -> tuple[Any, ...]:
    python_state, numpy_state, torch_state = _state()
    numpy_part = numpy_state and (numpy_state[1].tobytes(), numpy_state[2], torch_state.numpy().tobytes())
    return python_state, numpy_part


class ImportSeeds:
    """Seeds the import of one test file, so that its random parameters do not depend on which files came before it.

    Afterwards, `drew` says whether the import drew any random numbers.
    """

    def __init__(self) -> None:
        self.drew = False
        self._state_before_draws: tuple[Any, ...] = ()

    @contextlib.contextmanager
    def importing(self, file: str | None) -> Iterator[None]:
        seed_all(IMPORT_SEED)
        self._state_before_draws = _comparable_state()
        with contextlib.ExitStack() as patches:
            for module, name in _seeders():
                patches.enter_context(mock.patch.object(module, name, self._without_clock(getattr(module, name))))
            if file:
                patches.enter_context(mock.patch.object(builtins, "__import__", self._isolated(file)))
            yield
        self._note_draws()

    def _note_draws(self) -> None:
        self.drew = self.drew or _comparable_state() != self._state_before_draws

    def _without_clock(self, original: Callable[..., Any]) -> Callable[..., Any]:
        def seed(*args: Any, **kwargs: Any) -> Any:
            self._note_draws()
            if is_from_clock(next(iter([*args, *kwargs.values()]), None)):
                args, kwargs = (IMPORT_SEED,), {}
            result = original(*args, **kwargs)
            self._state_before_draws = _comparable_state()
            return result

        return seed

    def _isolated(self, file: str) -> Callable[..., Any]:
        """Returns an `__import__` that keeps the draws of imported modules from shifting this file's numbers.

        A shared helper module runs, and draws, only for the first test file that imports it.
        """
        original, start = builtins.__import__, _state()

        def isolated_import(*args: Any, **kwargs: Any) -> Any:
            importer = args[1] if len(args) > 1 and isinstance(args[1], dict) else {}
            if importer.get("__file__") != file:
                return original(*args, **kwargs)
            self._note_draws()
            state = _state()
            try:
                _restore(start)
                self._state_before_draws = _comparable_state()
                return original(*args, **kwargs)
            finally:
                self._note_draws()
                _restore(state)
                self._state_before_draws = _comparable_state()

        return isolated_import
