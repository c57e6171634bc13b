"""Starts a job's lanes one by one, and only as long as the running ones have not taken over all the work.

Each process has to start the card for itself. Most ops' tests take only a few seconds in all, so starting every lane
would take longer than it saves.
"""

import threading
import time
from collections.abc import Callable
from pathlib import Path

from jobs.processes.turns import HEARTBEAT_SECONDS

START_SECONDS = 0.8  # The time between the starts of two lanes.


class Shares:
    """The shares of a job's cases that no process has yet. Each lane has a share of its own, with the same number."""

    def __init__(self, count: int, folder: Path) -> None:
        """`folder` is where processes look for their next share. The probe's side is `probe/shares.py`."""
        self.folder = folder
        self._left = list(range(count))
        self._next_start = 0.0
        self._changed = threading.Condition()

    def wait_until_due(self, share: int, heartbeat: Callable[[], None]) -> bool:
        """Waits until the share's own lane is to start. Returns False if another lane has taken the share over."""
        while True:
            with self._changed:
                if share not in self._left:
                    return False
                delay = self._next_start - time.monotonic() if share == self._left[0] else HEARTBEAT_SECONDS
                if delay <= 0:
                    return True
                self._changed.wait(min(delay, HEARTBEAT_SECONDS))
            heartbeat()

    def start(self, share: int) -> bool:
        """Gives a lane its own share, unless that was taken over while the lane waited for room on the card."""
        with self._changed:
            if share not in self._left:
                return False
            self._left.remove(share)
            self._next_start = time.monotonic() + START_SECONDS
            self._changed.notify_all()
            return True

    def take_over(self, finished: int) -> int | None:
        """Answers the process that has finished a share. It gets the share whose own lane would start last, if any."""
        with self._changed:
            share = self._left.pop() if self._left else None
            self._changed.notify_all()
        draft = self.folder / f"{finished}.draft"
        draft.write_text("" if share is None else str(share))
        draft.chmod(0o644)  # The process may run as another user.
        draft.rename(draft.with_suffix(""))
        return share
