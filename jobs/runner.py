"""One worker's means of doing jobs: its seat, its folder, and the library's Python."""

import contextlib
import fcntl
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from jobs import checkout
from jobs.caches import Caches, trim_if_due
from jobs.isolation import Isolation
from jobs.pool import Pool, default_processes
from jobs.python import START_SECONDS
from jobs.rounds import Report, Rounds
from jobs.supervisor import describe_exit
from jobs.vendors import JobFault, Seat, is_really
from results.records import Environment, Lease, Origin, Results

MAX_LOG_BYTES = 256 * 1024


class Runner:
    def __init__(self, seat: Seat, executable: str, folder: Path, isolation: Isolation | None = None) -> None:
        self._seat = seat
        self._folder = folder.resolve()
        self._pool = Pool(seat, executable, self._folder)
        self._environment: Environment | None = None
        with contextlib.suppress(JobFault):  # The first job meets it again, and reports it.
            for lane in range(default_processes(seat)):
                self._pool.python(lane)

    def close(self) -> None:
        self._pool.close()

    def environment(self) -> Environment:
        if self._environment is None:
            self._environment = self._observe()
        return self._environment

    def check(self) -> Environment:
        """Looks at the card anew. Raises `JobFault` if it cannot take work."""
        self._environment = None
        return self.environment()

    def run(self, lease: Lease, source: checkout.Source, report: Report) -> None:
        for log in self._logs():
            log.unlink()
        folder = self._folder / "checkouts" / lease.settings.name / "tree"
        checkout.sync(folder, source.tree(), source.blobs)
        base = folder.with_name("base") if lease.task.paired else None
        if base:
            checkout.sync(base, source.tree(base=True), source.blobs)
        trim_if_due(self._folder / "caches")
        caches = Caches.of(self._folder / "caches", lease.settings.name, self.environment())
        with self._card_to_ourselves(report):
            Rounds(lease, folder, self._seat, self._pool, caches, report, base).run()

    def log(self) -> str:
        """The end of what each lane printed."""
        logs, tails = self._logs(), []
        for path in logs:
            with path.open("rb") as log:
                log.seek(max(0, path.stat().st_size - MAX_LOG_BYTES // len(logs)))
                tails.append(log.read().decode(errors="replace").replace("\0", ""))
        return "\n".join(tails)

    def _logs(self) -> list[Path]:
        return sorted(self._folder.glob("lanes/*/job.log"))

    def _observe(self) -> Environment:
        python, seat = self._pool.python(0), self._seat
        python.fork({"do": "observe", "torch_device": seat.torch_device, "log": str(self._pool.folder(0) / "job.log")})
        events = {}
        while "exit" not in events:
            if not (event := python.next_event(START_SECONDS)):
                python.end_child()
                raise JobFault("the card did not answer")
            events[event.pop("event")] = event
        if "fault" in events:
            raise JobFault(events["fault"]["message"])
        if not (seen := events.get("environment")):
            raise JobFault(f"on a first look at the card, {describe_exit(events['exit']['status'])}")
        if seat.torch_device == "cuda" and not is_really(seat.vendor, card=seen["card"], torch=seen["torch"]):
            raise JobFault(f"expected a card of {seat.vendor}, but torch {seen['torch']} found {seen['card']}")
        return Environment(
            origin=Origin.MEASURED if seat.card else Origin.INTERPRETED,
            vendor=seat.vendor,
            driver=seat.card.driver if seat.card else None,
            **seen,
        )

    @contextlib.contextmanager
    def _card_to_ourselves(self, report: Report) -> Iterator[None]:
        """Keeps the jobs of every Kernelfarm on this machine off one another's card."""
        if not self._seat.card:
            yield
            return
        path = Path(tempfile.gettempdir(), f"kernelfarm-{self._seat.card.uuid}.lock")
        lock = os.open(path, os.O_RDONLY if path.exists() else os.O_RDONLY | os.O_CREAT, 0o644)
        try:
            while not try_to_lock(lock):
                report(Results())
                time.sleep(0.2)
            yield
        finally:
            os.close(lock)


def try_to_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
