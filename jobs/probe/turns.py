"""The probe's part in a paired job: several processes start side by side, and each waits for its turn on the card."""

import contextlib
import importlib
import os
import time
from typing import Any

import pytest
import torch

from .device import HAS_TRITON, card_module, synchronize
from .events import Events


class Turn:
    def __init__(self, request: dict[str, Any], events: Events) -> None:
        self._signal: str = request["turn"]  # The file that the worker makes when the card is this process's.
        self._device: str = request["torch_device"]
        self._events = events

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self) -> None:
        if self._device != "cpu":
            with contextlib.suppress(Exception):  # Only a saving of time.
                self._prepare()
        self._events.send("waiting")
        while not os.path.exists(self._signal):
            time.sleep(0.02)

    def _prepare(self) -> None:
        """What a first launch would spend a second on, while the others wait."""
        card_module(self._device)
        torch.empty(1, device=self._device)
        synchronize(self._device)
        if HAS_TRITON:
            importlib.import_module("triton.runtime").driver.active.get_current_target()
            for module in ("triton.compiler.compiler", "triton.runtime.cache"):
                getattr(importlib.import_module(module), "triton_key", str)()  # Hashes the compiler's own files.
