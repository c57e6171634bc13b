"""Drives every active run to its verdict, whatever happens to workers on the way. Local runs and farms share it."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Protocol

from farm.config.farm_file import FarmConfig
from farm.health import check_store, is_outage
from farm.runs.coordinator import ActiveRun, Coordinator
from farm.runs.roster import Roster
from farm.runs.run_status import final_report
from results.model.reports import Report
from results.model.runs import FaultCode
from results.model.serialization import storable

log = logging.getLogger(__name__)

TICK_SECONDS = 1
LARGE_RUN_JOBS = 100
MAX_FAILURES = 3


class RunOwner(Protocol):
    """Whoever starts runs and waits for their reports: a farm's intake, or a local command."""

    def cancelled(self, run_ids: Collection[int]) -> dict[int, str]:
        """Returns the reason for each of these runs that should stop."""

    def run_ended(self, report: Report) -> None:
        """Takes a run's report. If this raises, it is called again."""


class FailureCounter:
    """Counts our own errors, so that one request that we cannot handle is given up and does not block the others."""

    def __init__(self, subject: str) -> None:
        self._subject = subject
        self._counts: Counter[int] = Counter()

    def reason_to_give_up(self, number: int, error: Exception) -> str | None:
        """An outage of the store or the disk is raised again instead of counted, because waiting cures it."""
        if is_outage(error):
            raise error
        self._counts[number] += 1
        log.error("%s %d: %s", self._subject, number, error, exc_info=self._counts[number] == 1)
        is_hopeless = self._counts[number] >= MAX_FAILURES
        return f"the farm failed: {type(error).__name__}: {storable(str(error), 300)}" if is_hopeless else None


class Scheduler:
    def __init__(
        self,
        config: FarmConfig,
        coordinator: Coordinator,
        roster: Roster,
        owner: RunOwner,
        *,
        uses_threads: bool = True,
    ) -> None:
        """A local run turns off `uses_threads`, so that an error of the store or the disk ends its command."""
        self._uses_threads = uses_threads
        self._config = config
        self._coordinator = coordinator
        self._roster = roster
        self._owner = owner
        self._failures = FailureCounter("run")
        self._threads: dict[int, threading.Thread] = {}  # Those that are advancing a run, by its id.
        self._stuck: dict[int, Exception] = {}  # Why a run could neither advance nor be given up, by its id.
        self._offline_since: dict[tuple[str, bool, frozenset[str]], float] = {}  # By what `_needs` returns.
        self._last_watch = self._watching_since = -float("inf")

    def advance(self, wait: float | None = None) -> None:
        """Waits briefly for a job to end, then advances each run that has new results or was cancelled.

        If a run is stuck, its error is raised, but only after all other runs have had their turn.
        """
        self._coordinator.changed.wait(TICK_SECONDS if wait is None else wait)
        self._coordinator.changed.clear()
        # Threads are checked before the runs are listed, since one may end its run at any moment.
        self._threads = {number: thread for number, thread in self._threads.items() if thread.is_alive()}
        all_runs = self._coordinator.active()
        runs = {number: each for number, each in all_runs.items() if number not in self._threads}
        cancelled = self._owner.cancelled(list(runs))
        for number, active in runs.items():
            if not active.needs_look.is_set() and number not in cancelled:
                continue
            arguments = active, cancelled.get(number)
            if self._uses_threads and self._may_take_long(active, all_runs):
                self._threads[number] = threading.Thread(target=self._advance_aside, args=arguments, daemon=True)
                self._threads[number].start()
            else:
                self._try_to_advance(*arguments)
        for error in list(self._stuck.values()):
            raise error

    def _may_take_long(self, active: ActiveRun, all_runs: Mapping[int, ActiveRun]) -> bool:
        """Judging a sweep takes many seconds. A branch's run may have to wait for that, but nothing else should."""
        busy = (all_runs[number].run for number in self._threads if number in all_runs)
        may_wait = active.run.is_history and any(run.is_history and run.library == active.run.library for run in busy)
        return may_wait or active.size >= LARGE_RUN_JOBS

    def _advance_aside(self, active: ActiveRun, cancel_reason: str | None) -> None:
        self._try_to_advance(active, cancel_reason)
        if active.size >= LARGE_RUN_JOBS:
            time.sleep(2 * TICK_SECONDS)  # Its jobs end all the time, so without a pause it would be read nonstop.

    def _try_to_advance(self, active: ActiveRun, cancel_reason: str | None) -> None:
        try:
            self._advance(active, cancel_reason)
        except Exception as error:
            self._stuck[active.run.id] = error
        else:
            self._stuck.pop(active.run.id, None)

    def _advance(self, active: ActiveRun, cancel_reason: str | None) -> None:
        coordinator, number = self._coordinator, active.run.id
        active.needs_look.clear()
        try:
            # The verdict exists already if the store went away between storing it and telling the owner.
            report = final_report(coordinator.database, number) or (
                coordinator.cancel(active, cancel_reason) if cancel_reason else coordinator.advance(active)
            )
            if not report:
                return
            self._owner.run_ended(report)
        except Exception as error:
            active.needs_look.set()
            if not (reason := self._failures.reason_to_give_up(number, error)):
                return
            self._owner.run_ended(coordinator.give_up(active, reason))
        coordinator.forget(number)

    def watch_workers(self) -> None:
        """Takes back jobs whose lease expired, and abandons the jobs of a device that has been offline too long."""
        if self._coordinator.database.write_problem:  # No worker can renew its lease then, so none is to blame.
            check_store(self._coordinator.database)
        now, config, roster = time.monotonic(), self._config, self._roster
        # While the coordinator or its store was down no worker could renew a lease, so each gets a full period first.
        if now - self._last_watch > max(config.lease_seconds / 3, 2 * TICK_SECONDS):
            self._watching_since = now
        self._last_watch = now
        if now - self._watching_since < config.lease_seconds:
            return
        for job in self._coordinator.reclaim():
            log.warning("job %d of run %d on %s lost its worker", job.id, job.run, job.device)
        devices = {device for library in config.libraries.values() for device in roster.vendors(library)}
        unfinished = self._coordinator.jobs.unfinished()
        runs = self._coordinator.active()
        needs = {(device, isolated, frozenset[str]()) for device in devices for isolated in (False, True)}
        needs |= {_needs(runs[run_id], device) for run_id, device in unfinished if run_id in runs}
        self._offline_since = {
            (device, isolated, toolchains): self._offline_since.get((device, isolated, toolchains), now)
            for device, isolated, toolchains in needs
            if not roster.serving(device, isolated=isolated, toolchains=toolchains)
        }
        for run_id, device in unfinished:
            active = runs.get(run_id)
            if active and now - self._offline_since.get(_needs(active, device), now) > config.offline_seconds:
                self._coordinator.abandon(run_id, device, self._why_offline(active, device), FaultCode.NO_WORKER)

    def _why_offline(self, active: ActiveRun, device: str) -> str:
        roster = self._roster
        if active.run.untrusted and roster.serving(device):
            return "no worker has been online that may run a fork's code"
        if active.run.named_toolchains and roster.serving(device):
            return f"no worker has been online that offers {' and '.join(sorted(active.run.named_toolchains))}"
        problems = [each.heartbeat.problem for each in roster.of(device) if roster.state(each) == "stood down"]
        why = f"; one stopped taking jobs: {problems[0]}" if problems else ""
        return f"no worker has been online for {self._config.offline_seconds:g} s{why}"


def _needs(active: ActiveRun, device: str) -> tuple[str, bool, frozenset[str]]:
    """What a worker must have to take the run's jobs: the device, isolation, and named toolchains."""
    return device, active.run.untrusted, active.run.named_toolchains
