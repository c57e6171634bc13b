"""The coordinator's side of a local farm. It drives the farm's own scheduler from the command's main thread."""

import contextlib
import math
import socket
import time
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from farm.config.farm_file import FarmConfig
from farm.config.home import open_store
from farm.git.repository import Repository
from farm.queue.broker import Broker, BrokerAway, JobPublisher
from farm.runs.coordinator import Coordinator
from farm.runs.dispatcher import Dispatcher
from farm.runs.killed_runs import end_killed_runs, owning
from farm.runs.roster import Roster
from farm.runs.scheduler import Scheduler
from farm.server.access import Access
from farm.server.http_server import new_api, serving
from farm.server.job_routes import jobs_router, worker_name
from farm.worker.worker_process import WorkerProcess
from results.model.progress import RunProgress
from results.model.reports import Report
from results.model.runs import JobState, Run
from results.model.workers import Heartbeat
from results.store.worker_store import Holder, Role, digest
from results.wording import INTERRUPTED

HOLDER = Holder(name="local", role=Role.WORKER)
MAX_WORKER_STARTS = 4
POLL_SECONDS = 0.2
BROKER_PATIENCE_SECONDS = 60


class LocalCoordinator:
    def __init__(
        self,
        stack: contextlib.ExitStack,
        workers: Sequence[WorkerProcess],
        broker: Broker,
        listener: socket.socket,
        token: str,
    ) -> None:
        """Opens the store and the broker, and serves the workers' API, until `stack` is closed."""
        config = FarmConfig(attempts=3, offline_seconds=math.inf)  # `_watch_processes` gives up on dead workers.
        database = stack.enter_context(contextlib.closing(open_store()))
        end_killed_runs(database)
        publisher = stack.enter_context(contextlib.closing(JobPublisher(broker)))
        stack.callback(publisher.remove_queues)
        shares_a_device = len({worker.setup.slot.device for worker in workers}) < len(workers)
        self._workers = workers
        self._roster = Roster(config)
        self._coordinator = Coordinator(database, config, splits_work=shares_a_device, retries_faults=False)
        self._dispatcher = Dispatcher(self._coordinator, self._roster, publisher, routes_toolchains=False)
        self._scheduler = Scheduler(config, self._coordinator, self._roster, self, uses_threads=False)
        self._reports: dict[int, Report] = {}
        self._cancel_reason: str | None = None
        self._stop: Callable[[], str | None] = lambda: None
        self._broker_away_since: float | None = None
        access = Access(lambda: {digest(token): HOLDER})
        # The workers stop before the API does, so it has no request left to finish.
        stack.enter_context(serving(new_api(jobs_router(self._dispatcher, access)), listener.dup(), waits=False))

    def judge(
        self, run: Run, repository: Repository, show: Callable[[RunProgress], None], stop: Callable[[], str | None]
    ) -> Report:
        self._cancel_reason, self._stop = None, stop
        cards = Counter(worker.setup.slot.device for worker in self._workers)
        run = self._coordinator.start(replace(run, cards=dict(cards)), repository) or run
        with owning(self._coordinator.database, run):
            return self._await_verdict(run, show, stop)

    def _await_verdict(self, run: Run, show: Callable[[RunProgress], None], stop: Callable[[], str | None]) -> Report:
        try:
            while self._coordinator.active():
                self._watch_processes(run)
                self._send_jobs(run)
                self._scheduler.watch_workers()
                self._scheduler.advance(POLL_SECONDS)
                if not stop():
                    show(self._coordinator.jobs.run_progress(run.id))
        except KeyboardInterrupt:
            self._cancel_reason = INTERRUPTED
            while self._coordinator.active() and not stop():  # If it was stopping already, this is a second Ctrl-C.
                self._scheduler.advance(POLL_SECONDS)
            raise
        return self._reports.pop(run.id)

    def cancelled(self, run_ids: Collection[int]) -> dict[int, str]:
        return dict.fromkeys(run_ids, reason) if (reason := self._cancel_reason or self._stop()) else {}

    def run_ended(self, report: Report) -> None:
        self._reports[report.run.id] = report

    def _send_jobs(self, run: Run) -> None:
        try:
            while self._dispatcher.send(wait=0):
                pass
            self._broker_away_since = None
        except BrokerAway:
            self._broker_away_since = self._broker_away_since or time.monotonic()
            needs_broker = any(job.state is JobState.QUEUED for job in self._coordinator.jobs.of_run(run.id))
            if needs_broker and time.monotonic() - self._broker_away_since > BROKER_PATIENCE_SECONDS:
                self._cancel_reason = "the broker went away"

    def _watch_processes(self, run: Run) -> None:
        """Local workers are our own child processes, so we see directly which are alive, and restart the others."""
        for worker in self._workers:
            name, slot = worker_name(HOLDER.name, worker.setup.name), worker.setup.slot
            if worker.status is None:
                self._roster.hear(Heartbeat(worker=name, device=slot.device, vendor=slot.vendor))
                continue
            self._coordinator.reclaim(worker=name)
            if worker.starts < MAX_WORKER_STARTS:
                worker.ask_to_stop()
                worker.start()
            elif all(other.status is not None for other in self._workers if other.setup.slot.device == slot.device):
                self._coordinator.abandon(run.id, slot.device, f"its worker keeps dying. {worker.last_line()}".strip())
