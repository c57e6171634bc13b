"""The pytest plugin that spoils an op's results, to find out whether any of its tests notices."""

import contextlib
from collections.abc import Generator
from functools import partial
from types import FrameType
from typing import Any

import pytest
import torch

from ..collection import Collection
from ..fallbacks import LaunchWatch
from ..protocol import PytestRequest
from ..scripts import outputs
from .entries import Entries, Entry


class Spoiler:
    """A case fails if it notices, passes if it does not, and is skipped if it has nothing to say."""

    def __init__(self, collection: Collection, entries: Entries, launches: LaunchWatch) -> None:
        self._collection = collection
        self._entries = entries
        self._launches = launches
        self._spoils: set[tuple[str, str]] = set()
        self._noticed: set[str] = set()  # Ops.
        self._has_spoiled = False

    def start(self, request: PytestRequest) -> None:
        self._spoils = {(op, function) for op, function in request.spoils}

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: Any) -> None:
        if self._spoils and self._noticed.issuperset(self._collection.cases[item].ops):
            pytest.skip("another case has noticed")

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self, item: Any) -> Generator[None, Any, None]:
        ops, self._has_spoiled = self._collection.cases[item].ops, False

        def on_call(entry: Entry, frame: FrameType) -> Any:
            frame.f_trace_lines = False
            is_named = any((op, entry.name) in self._spoils for op in ops)
            return partial(self._spoil_on_return, self._launches.count) if is_named else None

        with self._entries.watching(on_call) if self._spoils else contextlib.nullcontext():
            outcome = yield
        if self._spoils and not self._has_spoiled:
            outcome.force_exception(pytest.skip.Exception("no result was spoiled"))
        elif self._spoils and outcome.excinfo and not isinstance(outcome.excinfo[1], pytest.skip.Exception):
            self._noticed.update(ops)

    def _spoil_on_return(self, launches_before: int, frame: FrameType, event: str, result: Any) -> Any:
        """A reference may have the op's name. It launches no kernel, and spoiling it too would hide the difference."""
        has_launched = self._launches.count > launches_before
        for _name, tensor in outputs("", result) if event == "return" and has_launched else ():
            if tensor.numel():
                with contextlib.suppress(RuntimeError):  # An expanded tensor cannot be written to.
                    tensor.data.copy_(_spoiled(tensor.detach().cpu()))  # `data` keeps autograd from noticing.
                    self._has_spoiled = True
        return frame.f_trace


def _spoiled(values: Any) -> Any:
    """Values that are wrong by half of their size. A zero becomes wrong too, and a NaN stays."""
    if values.dtype is torch.bool:
        return ~values
    if not (values.is_floating_point() or values.is_complex()):
        return values ^ 1
    wide = values if values.is_complex() else values.double()
    return torch.where(wide == 0, wide.abs().nan_to_num(0, 0, 0).mean().item() or 1, wide * 1.5)
