"""Lets a timing process start while others are at work, and then wait for its turn on the card."""

import contextlib
import importlib
import os

import pytest
import torch

from .device import HAS_TRITON, synchronize
from .events import pause_until
from .protocol import PytestRequest
from .template import warm_up


class TurnBarrier:
    """The plugin that pauses the process after collection, until the worker creates `turn_file`."""

    def __init__(self) -> None:
        self._turn_file: str | None = None
        self._device = "cpu"

    def start(self, request: PytestRequest) -> None:
        self._turn_file, self._device = request.turn_file, request.device.torch_device or "cpu"

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if not (session.items and self._turn_file) or os.path.exists(self._turn_file):  # It exists after a crash.
            return
        if self._device != "cpu":
            with contextlib.suppress(Exception):  # Warming up only saves time, so it may fail.
                self._warm_up()
        pause_until(self._turn_file)

    def _warm_up(self) -> None:
        """Does the set-up that would make the first launch take a second, during which the other processes wait."""
        torch.empty(1, device=self._device)
        synchronize(self._device)
        if HAS_TRITON:
            importlib.import_module("triton.runtime").driver.active.get_current_target()
        warm_up(())
