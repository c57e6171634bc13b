"""Observes the library's launches for two purposes: to learn its block sizes, and to charge its work to a budget."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
from unittest import mock

from ..device import HAS_TRITON
from ..launches import launch_details, watching_launches

BLOCK_SIZES = {2**power for power in range(3, 17)}  # A compile-time constant with such a value is taken for one.


class LaunchMeter:
    def __init__(self, *, on_card: bool) -> None:
        self.on_card = on_card
        self.blocks: set[int] = set()
        self.kernels: set[object] = set()  # The compiled specialisations. The interpreter has none.
        self.programs = 0  # The programs that the interpreter has run, one for each point of a grid.

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        if self.on_card or not HAS_TRITON:
            with watching_launches(self._note_compiled):
                yield
            return
        from triton.runtime.interpreter import GridExecutor, InterpreterBuilder

        call, set_index = GridExecutor.__call__, InterpreterBuilder.set_grid_idx

        def launch(executor: Any, /, *args: Any, **kwargs: Any) -> Any:
            given = dict(zip(executor.arg_names, args, strict=False)) | kwargs
            self._note_constants(given.get(name) for name in executor.constexprs)
            return call(executor, *args, **kwargs)

        def start_program(*args: Any) -> Any:
            self.programs += 1
            return set_index(*args)

        with (
            mock.patch.object(GridExecutor, "__call__", launch),
            mock.patch.object(InterpreterBuilder, "set_grid_idx", start_program),
        ):
            yield

    def _note_compiled(self, kernel: Any, _: Sequence[Any]) -> None:
        self.kernels.add(getattr(kernel, "hash", kernel))
        texts = (text for _, text in launch_details(kernel, ()).get("constants", ()))
        self._note_constants(int(text) for text in texts if text.isdecimal())

    def _note_constants(self, values: Iterable[Any]) -> None:
        self.blocks.update(value for value in values if isinstance(value, int) and value in BLOCK_SIZES)
