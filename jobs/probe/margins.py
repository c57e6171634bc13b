"""The pytest plugin that records the evidence behind a pass: whether a kernel ran, and the error's margin."""

import contextlib
from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import Any

import pytest

from .closeness import ClosenessRecorder
from .comparators import ComparatorFinder
from .fallbacks import LaunchWatch
from .protocol import CaseEnded, LibrarySpec


class Margins:
    def __init__(self, library: LibrarySpec, *, on_card: bool) -> None:
        self.launches = LaunchWatch(on_card=on_card)
        self._closeness = ClosenessRecorder(self.launches)
        self._launching_fixtures: set[str] = set()
        self._library = library
        self._hooks = contextlib.ExitStack()
        self.watching_launches = self.launches.watching

    @contextlib.contextmanager
    def watching_comparisons(self) -> Iterator[None]:
        with self._closeness.recording(), self._hooks:
            yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_load_initial_conftests(self) -> None:
        """pytest has put its own import hook first by now, and ours has to come before that."""
        if names := self._library.comparators:
            finder = ComparatorFinder(names, self._library.root, self._closeness.wrap_helper)
            self._hooks.enter_context(finder.installed())

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Generator[None, Any, None]:
        """Notes the shared fixtures that launch kernels. Their launches count for every case that uses them."""
        before = self.launches.count
        yield
        if fixturedef.scope != "function" and self.launches.count > before:
            self._launching_fixtures.add(fixturedef.argname)

    def start_case(self) -> None:
        self.launches.start_case()
        self._closeness.take()

    def launched(self, item: Any) -> bool | None:
        is_shared = not self._launching_fixtures.isdisjoint(getattr(item, "fixturenames", ()))
        return is_shared or self.launches.launched()

    def add_to(self, ending: CaseEnded, item: Any) -> CaseEnded:
        closeness = self._closeness.take()
        return replace(ending, launched=self.launched(item), largest=self.launches.largest, closeness=closeness)
