"""A worker's zygotes and templates, and the number of lanes on its card.

A lane is one of the processes that share a card. Most of a test's time goes to compiling, which lanes do in parallel.
"""

import contextlib
import os
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from jobs.faults import JobFault
from jobs.machines.vendors import Slot
from jobs.processes.fork_servers import Zygote
from jobs.processes.templates import Templates
from jobs.processes.turns import Turns
from jobs.workspaces.workspace import Workspace

MAX_PROCESSES = 8
CORES_EACH = 2
MEMORY_EACH = 6 * 2**30  # A lane needs this much memory on the host, and as much on the card.
FOLLOW_UP_SECONDS = 1.0  # For this long after a job has ended, the jobs that its results call for may still arrive.


def cores() -> int:
    return len(os.sched_getaffinity(0))


def default_processes(slot: Slot) -> int:
    """Returns the number of lanes of one job."""
    cores_each = 1 if slot.target else CORES_EACH
    return max(1, min(MAX_PROCESSES, cores() // cores_each // slot.cards_here, process_limit(slot)))


def process_limit(slot: Slot) -> int:
    """Returns how many lanes, of all jobs together, the machine's cores and memory and the card's memory allow."""
    if slot.target:  # On a compile-only device, tensors take no memory.
        return max(1, cores() // slot.cards_here)
    if not slot.card:
        return 1
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if slot.card.memory_mib:
        by_memory = min(memory // slot.cards_here, slot.card.memory_mib * 2**20) // MEMORY_EACH
    else:  # A card that reports no memory, like NVIDIA's GB10, is taken to use the host's.
        by_memory = memory // slot.cards_here // (2 * MEMORY_EACH)
    return max(1, min(cores() // slot.cards_here, by_memory))


class Pool:
    def __init__(self, slot: Slot, executable: str, workspace: Workspace) -> None:
        self._slot = slot
        self._executable = executable
        self.workspace = workspace
        self.templates = Templates(slot, self.zygote, lambda: self.folder(0))
        self.turns = Turns()
        self.untimed_jobs = 0  # How many are running. While there are any, a timed job only compiles.
        self.expects_retries = False  # Whether a test has failed in one of the jobs that overlap.
        self._untimed_end = 0.0
        self._zygotes: dict[int, Zygote] = {}
        self._lock = threading.Lock()
        self._closed = False
        self.card_lock: int | None = None  # An open lock file, which every process that runs cases inherits.

    def zygote(self, number: int = 0) -> Zygote:
        """Returns a zygote, and starts it first if it is not running. Only paired timing uses more than one."""
        with self._lock:
            if self._closed:
                raise JobFault("the worker is stopping")
            if number in self._zygotes and not self._zygotes[number].is_alive:
                self._zygotes.pop(number).close()
            if number not in self._zygotes:
                self._zygotes[number] = Zygote(self._executable, self._slot, self.folder(number), self.workspace)
            return self._zygotes[number]

    @contextlib.contextmanager
    def counting(self, *, is_timed: bool) -> Iterator[None]:
        """Counts a running job in `untimed_jobs`, unless it is timed."""
        with self._lock:
            self.untimed_jobs += not is_timed
        try:
            yield
        finally:
            with self._lock:
                self.untimed_jobs -= not is_timed
                self._untimed_end = self._untimed_end if is_timed else time.monotonic()

    @property
    def is_free_for_timing(self) -> bool:
        """Timing cannot be interrupted, so it must not start between a job that had failures and their retries."""
        with self._lock:
            is_between = self.expects_retries and time.monotonic() < self._untimed_end + FOLLOW_UP_SECONDS
            return not (self.untimed_jobs or is_between)

    def folder(self, lane: int) -> Path:
        return self.workspace.lane(str(lane))

    @contextlib.contextmanager
    def signal_folder(self) -> Iterator[Path]:
        """Yields a temporary folder for the files that paused processes wait for."""
        with tempfile.TemporaryDirectory(dir=self.folder(0)) as name:
            Path(name).chmod(0o755)  # The processes may run as another user.
            yield Path(name)

    def close(self) -> None:
        """Stops all zygotes, and with them the templates. Another thread may call this while a job runs."""
        with self._lock:
            self._closed = True
            for server in (*self.templates.all, *self._zygotes.values()):
                server.ask_to_stop()
            for zygote in self._zygotes.values():
                zygote.close()
