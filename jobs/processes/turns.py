"""Lets the jobs of one run share a card, and gives it to a single job for timing and for retries."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass

HEARTBEAT_SECONDS = 0.5


@dataclass(frozen=True, kw_only=True, eq=False)
class Turn:
    """A request to have one process on the card."""

    job: int
    is_exclusive: bool = False  # No process of another job may be on the card meanwhile.
    cache: str | None = None  # Its private cache, which only one process may use at a time.
    can_wait: bool = False  # Processes that are already running will do its work if it does not start.
    limit: int = 1  # How many processes the card has room for.

    def conflicts_with(self, other: "Turn") -> bool:
        is_excluded = self.job != other.job and (self.is_exclusive or other.is_exclusive)
        return is_excluded or (self.cache is not None and self.cache == other.cache)


class Turns:
    """Turns are granted in order of arrival, but those that `can_wait` come last. A blocked turn blocks no other."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._waiting: list[Turn] = []
        self._granted: list[Turn] = []

    @contextlib.contextmanager
    def taking(self, turn: Turn, heartbeat: Callable[[], None] = lambda: None) -> Iterator[None]:
        """Waits for the turn, and holds it. `heartbeat` may raise to end the wait."""
        try:
            with self._changed:
                self._waiting.append(turn)
                self._grant()
            while not self._wait(turn):
                heartbeat()
            yield
        finally:
            with self._changed:
                (self._granted if turn in self._granted else self._waiting).remove(turn)
                self._grant()

    @property
    def is_wanted_alone(self) -> bool:
        with self._changed:
            return any(turn.is_exclusive for turn in self._waiting)

    def _wait(self, turn: Turn) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: turn in self._granted, HEARTBEAT_SECONDS)

    def _grant(self) -> None:
        for turn in sorted(self._waiting, key=lambda turn: turn.can_wait):
            if len(self._granted) < turn.limit and not any(map(turn.conflicts_with, self._granted)):
                self._waiting.remove(turn)
                self._granted.append(turn)
        self._changed.notify_all()
