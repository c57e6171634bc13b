"""A Celery worker that owns one seat. It reaches the broker and the API, and never the store."""

import contextlib
import json
import logging
import os
import sys
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from farm.broker import TASK, Broker
from jobs.isolation import Isolation
from jobs.python import probe_version
from jobs.runner import Runner
from jobs.vendors import JobFault, Seat
from results.records import Claim, Ending, from_data

if TYPE_CHECKING:
    from farm.client import Client

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Orders:
    name: str
    seat: Seat
    python: str
    folder: str  # For its checkouts and logs.
    api: str
    token: str
    broker: Broker
    isolation: Isolation | None = None
    ca_file: str | None = None  # Certificates to trust for the API, in place of the system's.


def do_job(job: int, name: str, runner: Runner, client: "Client") -> None:
    from farm.client import Attempt, LeaseLost

    environment, fault = None, None
    try:
        environment = runner.environment()
    except JobFault as error:
        fault = str(error)
    with contextlib.suppress(LeaseLost):
        if not (lease := client.lease(job, Claim(worker=name, probe=probe_version(), environment=environment))):
            return
        attempt = Attempt(client, lease)
        try:
            if not fault:
                runner.run(lease, attempt, attempt.report)
        except LeaseLost:
            attempt.stop()
            raise
        except JobFault as error:
            fault = str(error)
        except Exception as error:  # A full disk, or a bug of ours: either way no fault of the commit.
            log.exception("job %d", job)
            fault = f"the worker failed: {type(error).__name__}: {error}"
        attempt.end(Ending(fault=fault and fault.encode(errors="replace").decode(), log=runner.log()))


def serve(orders: Orders, runner: Runner) -> None:
    from farm.client import Client

    app = orders.broker.app()
    client = Client(orders.api, orders.token)

    @app.task(name=TASK)
    def job(job_id: int) -> None:
        do_job(int(job_id), orders.name, runner, client)

    # The solo pool: a job has processes of its own already, and a busy worker takes no message from an idle one.
    app.Worker(
        hostname=orders.name,
        queues=[orders.broker.queue(orders.seat.device)],
        pool_cls="solo",
        concurrency=1,
        without_gossip=True,
        without_mingle=True,
        without_heartbeat=True,
        quiet=True,
        loglevel="WARNING",
    ).start()


def serve_locally() -> NoReturn:
    """Takes its orders from standard input, and ends with everything it started when that closes."""
    orders = from_data(Orders, json.loads(sys.stdin.readline()))
    # First, so that torch loads while Celery does.
    runner = Runner(orders.seat, orders.python, Path(orders.folder), orders.isolation)

    def leave(status: int) -> NoReturn:
        runner.close()
        os._exit(status)

    def watch_parent() -> None:
        os.read(0, 1)
        leave(0)

    threading.Thread(target=watch_parent, daemon=True).start()
    try:
        serve(orders, runner)
    except BaseException:
        log.exception("the worker stopped")
    leave(1)
