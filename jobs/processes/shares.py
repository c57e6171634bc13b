"""Hands out the shares of a job's cases to its lanes, and starts a lane only while its shares are still free.

Each process has to start the card for itself. Most ops' tests take only a few seconds in all, so starting every lane
would take longer than it saves. Where a few cases compile for long, a lane that is done relieves the others.
"""

import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from jobs.processes.turns import HEARTBEAT_SECONDS

START_SECONDS = 0.2  # The driver starts one process at a time, and takes about this long for each.
SHARES_PER_LANE = 4


class Shares:
    """The shares that no process has yet. Of n lanes, lane k owns the shares k, k + n, k + 2n and so on."""

    def __init__(self, lanes: int, each: int, folder: Path, jobs: Callable[[], int] = lambda: 1) -> None:
        """`folder` is where processes look for their next share. The probe's side is `probe/shares.py`.

        `jobs` returns how many jobs are starting lanes on the card.
        """
        self.folder = folder
        self._lanes = lanes
        self._jobs = jobs
        self._left = list(range(lanes * each))
        self._next_start = 0.0
        self._changed = threading.Condition()

    def wait_until_due(self, lane: int, heartbeat: Callable[[], None]) -> bool:
        """Waits until the lane is to start. Returns False if another lane has taken its first share over."""
        while True:
            with self._changed:
                if lane not in self._left:
                    return False
                delay = self._next_start - time.monotonic() if lane == self._left[0] else HEARTBEAT_SECONDS
                if delay <= 0:
                    return True
                self._changed.wait(min(delay, HEARTBEAT_SECONDS))
            heartbeat()

    def start(self, lane: int) -> bool:
        """Gives a lane its first share, unless that was taken over while the lane waited for room on the card."""
        with self._changed:
            if lane not in self._left:
                return False
            self._left.remove(lane)
            self._next_start = time.monotonic() + START_SECONDS * max(1, self._jobs())
            self._changed.notify_all()
            return True

    def take_after(self, finished: int) -> int | None:
        """Returns the next share for whoever has finished one, if any is left, and tells it to the waiting process."""
        with self._changed:
            if (share := self._best_after(finished)) is not None:
                self._left.remove(share)
            self._changed.notify_all()
        draft = self.folder / f"{finished}.draft"
        draft.write_text("" if share is None else str(share))
        draft.chmod(0o644)  # The process may run as another user.
        draft.rename(draft.with_suffix(""))
        return share

    def _best_after(self, finished: int) -> int | None:
        """The same lane's next share, or else the lane that would start last, or else the end of the longest queue."""
        if finished + self._lanes in self._left:
            return finished + self._lanes
        queued = Counter(share % self._lanes for share in self._left)
        longest_last = max(self._left, key=lambda share: (queued[share % self._lanes], share), default=None)
        return max((share for share in self._left if share < self._lanes), default=longest_last)
