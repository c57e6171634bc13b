"""The Celery worker for one slot. It talks to the broker and the API, and never to the store."""

import contextlib
import json
import logging
import os
import sys
import threading
import time
import warnings
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from farm.queue.broker import TASK
from farm.worker.toolchains import Toolchains
from farm.worker.worker_setup import WorkerSetup
from jobs.faults import JobFault
from jobs.processes.library_python import probe_version
from jobs.processes.pool import FOLLOW_UP_SECONDS
from results.model.job_results import Results
from results.model.serialization import from_data
from results.model.tasks import Claim, Ending
from results.model.workers import Heartbeat

if TYPE_CHECKING:
    from farm.worker.availability import Availability

log = logging.getLogger(__name__)

RESTART, REFUSED = 1, 2  # Exit statuses.
UNDELIVERED = "undelivered{}.json"
MAX_OVERLAPPING = 12
POLL_SECONDS = 0.05


class JobConsumer:
    def __init__(self, setup: WorkerSetup, toolchains: Toolchains, exit_with: Callable[[int], NoReturn]) -> None:
        from farm.worker.api_client import ApiClient

        self._setup = setup
        self._toolchains = toolchains
        self._exit_with = exit_with
        self._ask_until = 0.0
        self._client: ApiClient = ApiClient(setup.api, setup.token, setup.ca_file)
        self._availability: Availability | None = None

    def serve(self) -> None:
        broker, device = self._setup.broker, self._setup.slot.device
        queues = [broker.queue(device)]
        if not self._setup.is_local:
            availability = self._availability = self._register()
            queues = [
                broker.queue(device, forks=forks, environment=environment)
                for forks in {False, availability.reply.forks}
                for environment in (None, availability.heartbeat.environment)
            ]
            if availability.heartbeat.toolchains:
                queues.append(broker.toolchains_queue(device, availability.heartbeat.all_environments))
        app = broker.app()
        warnings.filterwarnings("ignore", "You're running the worker with superuser")  # Isolating jobs needs root.

        @app.task(name=TASK)
        def job(job_id: int) -> None:
            self.exit_if_refused(lambda: self._take(int(job_id)))

        # The solo pool suffices, since a job starts its own processes, and it fetches no message while a job runs.
        app.Worker(
            hostname=self._setup.name,
            queues=queues,
            pool_cls="solo",
            concurrency=1,
            without_gossip=True,
            without_mingle=True,
            without_heartbeat=True,
            quiet=True,
            loglevel="WARNING",
            redirect_stdouts=False,
        ).start()

    def exit_if_refused(self, action: Callable[[], None]) -> None:
        from farm.worker.api_client import RequestRefused, TokenRefused

        try:
            action()
        except (TokenRefused, RequestRefused) as error:
            print(error, file=sys.stderr, flush=True)
            self._exit_with(REFUSED)

    def _register(self) -> "Availability":
        from farm.worker.availability import Availability

        slot = self._setup.slot
        heartbeat = Heartbeat(worker=self._setup.name, device=slot.device, vendor=slot.vendor)
        availability = Availability(self._client, heartbeat, self._toolchains)
        threading.Thread(target=self.exit_if_refused, args=(availability.send_heartbeats,), daemon=True).start()
        for kept in Path(self._setup.folder).glob(UNDELIVERED.format("*")):
            self._client.deliver(kept)
        availability.check_card()
        availability.wait_until_wanted()
        return availability

    def _take(self, job: int) -> None:
        if not (availability := self._availability):
            self._run_overlapping(job)
            return
        before = availability.heartbeat.all_environments
        is_healthy = self._run_overlapping(job)
        availability.note_job(None)
        if not is_healthy:
            availability.check_card()
        if availability.heartbeat.all_environments != before:  # The queues' names depend on them.
            log.warning("restarting, because the environment changed")
            self._exit_with(RESTART)
        availability.wait_until_wanted()  # Waiting inside the task keeps it from fetching messages.

    def _run_overlapping(self, first: int) -> bool:
        """Runs a job and, where the card has room, the other jobs of its run beside it. Returns like `_run_job`.

        Those are leased without waiting for their messages, which then find them taken.
        """
        with self._toolchains.default.overlapping(), ThreadPoolExecutor(MAX_OVERLAPPING) as threads:
            jobs, asked = {first: threads.submit(self._run_job, first)}, Counter([first])
            while not all(each.done() for each in jobs.values()) or self._may_ask(jobs):
                if not self._toolchains.default.has_room:
                    wait(jobs.values(), POLL_SECONDS)
                    self._ask_until = time.monotonic() + FOLLOW_UP_SECONDS
                    continue
                for job in self._client.overlapping(first) if self._may_ask(jobs) else ():
                    # A job that gives way to a retry is refused once.
                    if asked[job] < 2 and (job not in jobs or jobs[job].done()):
                        asked[job] += 1
                        jobs[job] = threads.submit(self._run_job, job)
                time.sleep(POLL_SECONDS)
        return all(each.result() for each in jobs.values())

    def _may_ask(self, jobs: dict[int, Future[bool]]) -> bool:
        is_healthy = all(each.result() for each in jobs.values() if each.done())
        return is_healthy and self._toolchains.default.has_room and time.monotonic() < self._ask_until

    def _run_job(self, job: int) -> bool:
        """Runs a job. Returns False if the card should be checked, after a fault or a crash."""
        from farm.worker.api_client import LeaseLost, ResultUploader, TokenRefused

        claim, fault, has_crashed = Claim(worker=self._setup.name, probe=probe_version(), environment=None), None, False

        def report(results: Results) -> None:
            nonlocal has_crashed
            has_crashed = has_crashed or any(each.outcome.ends_process for each in results.tries)
            attempt.report(results)

        try:
            environment, named = self._toolchains.environments()
            claim = replace(claim, environment=environment, toolchains=named)
        except Exception as error:
            fault = _fault_of(error, job)
        if not (lease := self._client.lease(job, claim)):
            return not fault
        if self._availability:
            self._availability.note_job(job)
        attempt = ResultUploader(self._client, lease, Path(self._setup.folder, UNDELIVERED.format(f"-{job}")))
        try:
            if not fault:
                self._toolchains.run(lease, attempt, report)
            if has_crashed:  # A broken card makes this a fault, so the commit is not blamed.
                self._toolchains.check_last()
        except (LeaseLost, TokenRefused):
            attempt.stop()
            return not has_crashed
        except Exception as error:
            fault = _fault_of(error, job)
        with contextlib.suppress(LeaseLost):
            attempt.end(Ending(fault=fault and fault.encode(errors="replace").decode(), log=self._toolchains.log(job)))
        self._ask_until = time.monotonic() + FOLLOW_UP_SECONDS
        return not fault


def _fault_of(error: Exception, job: int) -> str:
    if isinstance(error, JobFault):
        return str(error)
    log.exception("job %d", job)  # This is our bug, and not the commit's fault.
    return f"the worker failed: {type(error).__name__}: {error}"


def main() -> NoReturn:
    """Reads the setup from standard input. When that closes, it exits and stops everything that it started."""
    setup = from_data(WorkerSetup, json.loads(sys.stdin.readline()))
    # The toolchains come first, so that their processes import torch while we import Celery.
    toolchains = Toolchains(setup)

    def exit_with(status: int) -> NoReturn:
        toolchains.close()
        os._exit(status)

    def watch_parent() -> None:
        os.read(0, 1)
        exit_with(0)

    def check_card() -> None:
        with contextlib.suppress(Exception):  # The first job meets the same error, and reports it.
            toolchains.environments()

    threading.Thread(target=watch_parent, daemon=True).start()
    if setup.is_local and setup.slot.card:  # The command is still planning the run.
        threading.Thread(target=check_card, daemon=True).start()
    try:
        worker = JobConsumer(setup, toolchains, exit_with)
        worker.exit_if_refused(worker.serve)
    except BaseException:
        log.exception("the worker stopped")
    exit_with(RESTART)
