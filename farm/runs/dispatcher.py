"""Sends each queued job to a worker that may run it, and keeps the broker's queues in step with the store."""

import queue
import threading
import time
from collections import Counter, defaultdict

from farm.queue.broker import JobPublisher, QueueAddress
from farm.runs.coordinator import ActiveRun, Coordinator
from farm.runs.roster import Roster
from results.model.environments import Environment
from results.model.runs import Job, JobState, Source
from results.model.tasks import Claim, Lease

TICK_SECONDS = 1
RECONCILE_SECONDS = 2
LONG_RUN_JOBS = 12  # For each device. A longer run gets a lower priority, so that short ones overtake it.


class Dispatcher:
    def __init__(
        self, coordinator: Coordinator, roster: Roster, publisher: JobPublisher, *, routes_toolchains: bool = True
    ) -> None:
        """A local run turns off `routes_toolchains`, since all of its workers have the same ones."""
        self._routes_toolchains = routes_toolchains
        self.coordinator = coordinator
        self._roster = roster
        self._publisher = publisher
        self._short_queues: set[QueueAddress] = set()
        self._reconciled_at = 0.0
        self._environments_lock = threading.Lock()  # Guards `ActiveRun.environments` and `offers`.

    def send(self, wait: float | None = None) -> bool:
        """Sends one job, or returns False if none comes in time. Jobs lost in a broker outage are sent again later."""
        if time.monotonic() - self._reconciled_at > RECONCILE_SECONDS and self.coordinator.unsent.empty():
            self._reconcile()
            self._reconciled_at = time.monotonic()
        try:
            job = self.coordinator.unsent.get(timeout=TICK_SECONDS if wait is None else wait)
        except queue.Empty:
            return False
        if (active := self.coordinator.active().get(job.run)) and (address := self._address(active, job.device)):
            self._publisher.send(job.id, address)
        return True

    def lease(self, job: Job, claim: Claim) -> Lease | None:
        """Leases the job to the claiming worker, or sends it out again if that worker may not run it."""
        active = self.coordinator.active().get(job.run)
        if not active or job.state is not JobState.QUEUED:
            return None
        if self._may_run(active, job.device, claim):
            return self.coordinator.lease(active, job, claim)
        self.coordinator.unsent.put(job)
        return None

    def _may_run(self, active: ActiveRun, device: str, claim: Claim) -> bool:
        worker = self._roster.get(claim.worker)
        if not worker or worker.draining or worker.heartbeat.problem:
            return False
        if worker.heartbeat.device != device or worker.heartbeat.isolated < active.run.untrusted:
            return False
        if not claim.environment:  # The worker is broken. Where no other will come, it takes the job to report why.
            return not self.coordinator.retries_faults
        if active.run.named_toolchains and self._routes_toolchains:
            return self._offer(active, device) == frozenset([claim.environment, *claim.toolchains])
        with self._environments_lock:
            active.environments[device] = self._pinned(active, device) or claim.environment
            return active.environments[device] == claim.environment

    def _pinned(self, active: ActiveRun, device: str) -> Environment | None:
        """Returns the environment of the run's first job on the device, as long as some worker still has it."""
        first = active.environments.get(device)
        is_offered = first and self._roster.serving(device, isolated=active.run.untrusted, environment=first)
        return first if is_offered else None

    def _offer(self, active: ActiveRun, device: str) -> frozenset[Environment] | None:
        """Keeps a run with named toolchains on workers that are all alike, at first the largest such group.

        Returns their environments, or None if no worker is online.
        """
        workers = self._roster.serving(device, toolchains=active.run.named_toolchains)
        if not (offers := Counter(each.heartbeat.all_environments for each in workers)):
            return None
        with self._environments_lock:
            if active.offers.get(device) not in offers:
                active.offers[device] = offers.most_common(1)[0][0]
            return active.offers[device]

    def _queue(self, active: ActiveRun, device: str) -> str | None:
        run, broker = active.run, self._publisher.broker
        if run.named_toolchains and self._routes_toolchains:
            offer = self._offer(active, device)
            return broker.toolchains_queue(device, offer) if offer else None
        offered = {each.heartbeat.environment for each in self._roster.serving(device, isolated=run.untrusted)}
        with self._environments_lock:
            environment = self._pinned(active, device) if len(offered) > 1 else None
        return broker.queue(device, forks=run.untrusted, environment=environment)

    def _address(self, active: ActiveRun, device: str) -> QueueAddress | None:
        """Returns None while no worker offers the run's toolchains. `_reconcile` sends its jobs once one does."""
        run, name = active.run, self._queue(active, device)
        source = Source.SWEEP if run.is_sweep and run.source is Source.MANUAL else run.source
        is_long = active.size > LONG_RUN_JOBS * len(run.ops)
        return QueueAddress(name, min(source.priority + is_long, Source.SWEEP.priority)) if name else None

    def _reconcile(self) -> None:
        """Refills each queue that holds fewer messages than the store has queued jobs, two checks in a row.

        Being short once is normal, between a worker's fetching a message and its taking the lease.
        """
        runs, addresses = self.coordinator.active(), dict[tuple[int, str], QueueAddress | None]()
        wanted = defaultdict(list)
        for job in self.coordinator.jobs.waiting():
            if active := runs.get(job.run):
                key = job.run, job.device
                if key not in addresses:
                    addresses[key] = self._address(active, job.device)
                if address := addresses[key]:
                    wanted[address].append(job.id)
        lengths = dict(zip(wanted, self._publisher.lengths(list(wanted)), strict=True))
        short = {address for address, jobs in wanted.items() if lengths[address] < len(jobs)}
        for address in short & self._short_queues:
            self._publisher.empty(address)
            for job_id in wanted[address]:
                self._publisher.send(job_id, address)
        self._short_queues = short - self._short_queues
