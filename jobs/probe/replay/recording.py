"""The pytest plugin that records a few of the calls that each op's passing tests make into the library."""

import contextlib
import re
import sys
from collections import Counter
from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from types import FrameType
from typing import Any

import pytest
import torch

from ..collection import Collection
from ..events import send
from ..fallbacks import LaunchWatch
from ..identity import digest
from ..protocol import CallRecorded, ProbeCall, ProbeCase, PytestRequest
from .entries import Entries, Entry, arguments_of
from .operands import Arguments

MAX_CALLS = 6  # For one function of one op: so many with a matrix among their operands, and so many without.
MAX_READINGS = 4  # Reading large operands is slow, so a kind of call that cannot be recorded is soon given up.
# Tracing slows a case down, so only the first cases of a test are traced, and fewer still to their end.
MAX_TRACED = 256
MAX_TRACED_WHOLE = 32


@dataclass
class _Seen:
    """A call of the current case."""

    entry: Entry
    launches_before: int
    has_ops_name: bool
    key: tuple[Any, ...] = ()
    call: ProbeCall | None = None  # None if a call like it is known already, or if it cannot be written down.


class CallRecorder:
    def __init__(self, collection: Collection, entries: Entries, launches: LaunchWatch) -> None:
        self._collection = collection
        self._entries = entries
        self._launches = launches
        self._is_on = False
        self._card: Any = None
        self._seen: list[_Seen] = []
        self._start_share()

    def _start_share(self) -> None:
        """Which process runs a share depends on timing. What is recorded, and so the verdict, must not."""
        self._share = self._collection.share
        self._known: set[tuple[Any, ...]] = set()
        self._readings: Counter[tuple[Any, ...]] = Counter()
        self._recorded: Counter[tuple[Any, ...]] = Counter()
        self._traced: Counter[tuple[str, str]] = Counter()  # By file and test.

    def start(self, request: PytestRequest) -> None:
        self._is_on, self._card = request.record_calls, getattr(torch, request.device.torch_device or "", None)

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self, item: Any) -> Generator[None, Any, None]:
        case = self._collection.cases[item]
        if self._share != self._collection.share:
            self._start_share()
        if not self._is_on or self._traced[case.file, case.test] >= MAX_TRACED:
            yield
            return
        self._seen = []
        with self._entries.watching(lambda entry, frame: self._note(case, entry, frame), self._has_found_the_op):
            outcome = yield
            self._traced[case.file, case.test] += MAX_TRACED // MAX_TRACED_WHOLE if sys.gettrace() else 1
        for seen in () if outcome.excinfo else self._of_the_op(case):
            if seen.call and self._is_wanted(seen.key):
                self._known.add(seen.key)
                self._recorded[seen.key[:3]] += 1
                for op in case.ops:
                    send(CallRecorded(replace(seen.call, op=op)))

    def _note(self, case: ProbeCase, entry: Entry, frame: FrameType) -> None:
        self._seen.append(seen := _Seen(entry, self._launches.count, _plain(entry.name) in map(_plain, case.ops)))
        # A library that replaces torch's ops also launches kernels when we read the operands.
        with contextlib.suppress(Exception), self._launches.paused():
            arguments = Arguments(entry.name, arguments_of(entry, frame), entry.module)
            tensors = arguments.tensors.values()
            has_matrix = any(sum(size > 1 for size in tensor.shape) > 1 for tensor in tensors)
            kinds = tuple((x.dtype, x.numel() > 1, x.numel() > 16, x.requires_grad) for x in tensors)
            seen.key = tuple(case.ops), (entry.module, entry.name), has_matrix, arguments.text, kinds
            is_first = all(other.key[:3] != seen.key[:3] for other in self._seen[:-1])
            is_capturing = getattr(self._card, "is_current_stream_capturing", bool)()  # Reading would spoil the graph.
            if is_first and self._is_wanted(seen.key) and self._readings[seen.key] < MAX_READINGS and not is_capturing:
                self._readings[seen.key] += 1
                operands = arguments.operands(with_gradients=entry.is_autograd or torch.is_grad_enabled())
                name = digest(repr((entry.module, entry.name, arguments.text, operands)))
                seen.call = ProbeCall(name, "", case.file, entry.module, entry.name, arguments.text, operands)

    def _has_found_the_op(self, frame: FrameType) -> bool:
        """The name is not enough, since a reference may have it too. The op also gets as far as running a kernel."""
        if not (self._seen and self._seen[-1].has_ops_name):
            return False
        is_launching = frame.f_code.co_name == "run" and "/triton/" in frame.f_code.co_filename  # Before it compiles.
        return is_launching or self._launches.count > self._seen[-1].launches_before

    def _is_wanted(self, key: tuple[Any, ...]) -> bool:
        return key not in self._known and self._recorded[key[:3]] < MAX_CALLS

    def _of_the_op(self, case: ProbeCase) -> list[_Seen]:
        """Of the calls that launched a kernel, those that are named after the op. If there are none, all of them."""
        launching = list(self._launching())
        return [seen for seen in launching if any(_is_named_after(seen.entry, op) for op in case.ops)] or launching

    def _launching(self) -> Iterator[_Seen]:
        after = [*(seen.launches_before for seen in self._seen[1:]), self._launches.count]
        return (seen for seen, count in zip(self._seen, after, strict=False) if count > seen.launches_before)


def _plain(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())


def _is_named_after(entry: Entry, op: str) -> bool:
    name, module = _plain(entry.name), _plain(str(entry.function.__module__).rpartition(".")[2])
    return _plain(op) in name or _plain(op) in module or name in _plain(op)
