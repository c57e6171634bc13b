"""A whole farm inside one command: the same scheduler, API, Celery workers and store, on loopback."""

import contextlib
import secrets
import socket
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace

from farm.config.home import home
from farm.git.repository import Repository
from farm.queue.broker import Broker
from farm.worker.worker_process import WorkerProcess
from farm.worker.worker_setup import WorkerSetup
from jobs.machines.vendors import Slot
from results.model.progress import RunProgress
from results.model.reports import Report
from results.model.runs import Run


class LocalFarm:
    """A context manager that starts a worker for each slot. Its workers stay warm from one run to the next."""

    def __init__(
        self,
        slots: Sequence[Slot],
        python: str,
        broker_url: str | None = None,
        toolchains: dict[str, str] | None = None,
    ) -> None:
        """`toolchains` has the Python of each named toolchain that runs may ask for."""
        self._toolchains = toolchains or {}
        self._slots = slots
        self._python = python
        self._broker_url = broker_url

    def __enter__(self) -> "LocalFarm":
        with contextlib.ExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="kernelfarm-broker-"))
            broker = Broker(url=self._broker_url, folder=folder, farm=secrets.token_hex(4))
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            api, token = f"http://127.0.0.1:{listener.getsockname()[1]}", secrets.token_urlsafe()
            # The workers start first, so that they import torch while we import the server. They also stop first.
            worker_stack = stack.enter_context(contextlib.ExitStack())
            workers = []
            for slot in self._slots:
                setup = WorkerSetup(slot=slot, python=self._python, api=api, token=token, broker=broker, is_local=True)
                setup = replace(setup, toolchains=self._toolchains)
                workers.append(worker_stack.enter_context(contextlib.closing(WorkerProcess(home(), setup))))

            from farm.local.local_coordinator import LocalCoordinator

            self._coordinator = LocalCoordinator(stack, workers, broker, listener, token)
            stack.enter_context(worker_stack.pop_all())
            for worker in workers:
                stack.callback(worker.ask_to_stop)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def judge(
        self,
        run: Run,
        repository: Repository,
        show: Callable[[RunProgress], None],
        stop: Callable[[], str | None] = lambda: None,
    ) -> Report:
        """Takes the run to its verdict, and calls `show` with its progress on the way.

        Once `stop` returns a reason, the run is judged on the results so far.
        """
        return self._coordinator.judge(run, repository, show, stop)
