"""Runs the Streamlit dashboard as a child process, on loopback."""

import contextlib
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from fastapi import Depends

from farm.config.home import home, open_store, store_address
from farm.errors import BadInput
from farm.health import Problems
from farm.runs.killed_runs import CHECK_SECONDS, end_killed_runs
from farm.runs.triage_service import local_user
from farm.server.access import Access
from farm.server.background import BackgroundTasks
from farm.server.http_server import listen, new_api, serving
from farm.server.triage_routes import triage_router
from results.store.database import Database
from results.store.states import summarise_old_runs
from results.store.worker_store import Holder, Role, Tokens, digest, new_token

DEFAULT_PORTS = range(8501, 8601)
START_SECONDS = 60
LAUNCH = "from farm.__main__ import prefer_own_packages as p; p(); from dashboard.server import serve as s; s()"


class DashboardProcess:
    """The dashboard only reads the store. It sends maintainers' decisions to the API's triage routes.

    It also asks for the coordinator's `problems`, which the store may be unable to hold. These routes get a loopback
    port of their own, because a farm's port may use TLS with a certificate for another name.
    """

    def __init__(self, database: Database, port: int, variables: Mapping[str, str], problems: Problems) -> None:
        self.port = port
        self.url = f"http://127.0.0.1:{port}"
        self.token = new_token()  # It signs in as the user who started this process, for as long as that runs.
        self._log = home() / "dashboard.log"
        own = {digest(self.token): Holder(name=local_user(), role=Role.MAINTAINER)}
        own[digest(reader := new_token())] = Holder(name="the dashboard", role=Role.READER)
        access = Access(lambda: Tokens(database).holders() | own)
        api = new_api(triage_router(database, None, access))
        api.get("/api/v1/troubles", dependencies=[Depends(access.reader)])(problems.all)
        with contextlib.ExitStack() as stack:
            listener = stack.enter_context(listen("127.0.0.1", 0))
            stack.enter_context(serving(api, listener))
            tasks = BackgroundTasks(problems)
            stack.callback(tasks.stop)
            tasks.start("local runs", lambda: end_killed_runs(database), CHECK_SECONDS)
            store = store_address()
            self._variables = {
                "KERNELFARM_STORE_FILE" if isinstance(store, Path) else "KERNELFARM_DATABASE": str(store),
                "KERNELFARM_TRIAGE_API": f"http://127.0.0.1:{listener.getsockname()[1]}",
                "KERNELFARM_READER_TOKEN": reader,
                "STREAMLIT_SERVER_BASE_URL_PATH": "",
                **variables,
            }
            self._start()
            self._stack = stack.pop_all()

    def wait_until_listening(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while True:
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise BadInput(f"the dashboard did not start; {self._log} says why")
            time.sleep(0.05)

    def serve_until_interrupted(self, *more_lines: str) -> None:
        signed_in = f"Signed in, to accept or quarantine: {self.url}/?token={self.token}"
        with contextlib.suppress(KeyboardInterrupt):
            print(f"The dashboard is at {self.url}", *more_lines, signed_in, "Ctrl-C stops it.", sep="\n", flush=True)
            self.process.wait()
            raise BadInput(f"the dashboard stopped; {self._log} says why")

    def restart_if_stopped(self) -> None:
        if self.process.poll() is not None:
            self._kill()
            self._start()
            raise BadInput(f"it stopped, and was started again; {self._log} may say why")

    def close(self) -> None:
        self._kill()
        self._stack.close()

    def _kill(self) -> None:
        with self.process:
            self.process.kill()

    def _start(self) -> None:
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", LAUNCH, str(self.port)],
                cwd=home(),  # So that Streamlit does not read a `.streamlit` folder of the library's.
                env=os.environ | self._variables,
                stdin=subprocess.PIPE,  # The child exits when this closes, which happens even if we are killed.
                stdout=log,
                stderr=log,
                start_new_session=True,
            )


@contextlib.contextmanager
def local_dashboard(port: int) -> Iterator[DashboardProcess]:
    """Serves the dashboard of this machine's store, without a farm."""
    with (
        contextlib.closing(open_store()) as database,
        contextlib.closing(DashboardProcess(database, port, {}, Problems())) as dashboard,
    ):
        summarise_old_runs(database)
        dashboard.wait_until_listening()
        yield dashboard


def free_port(wanted: int | None) -> int:
    for port in [wanted] if wanted else DEFAULT_PORTS:
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise BadInput(f"port {wanted or DEFAULT_PORTS[0]} is taken or not ours to use. Choose another with --port.")
