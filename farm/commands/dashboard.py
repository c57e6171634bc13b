"""`kernelfarm dashboard`: Streamlit in a process of its own, on loopback."""

import contextlib
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from farm.errors import BadInput
from farm.home import home, open_store, store_address

DEFAULT_PORTS = range(8501, 8601)
START_SECONDS = 60
LAUNCH = "from farm.__main__ import prefer_own_packages as p; p(); from dashboard.server import serve as s; s()"


def dashboard(port: int | None) -> None:
    open_store().close()
    with serving(free_port(port)) as (url, process):
        wait(f"The dashboard is at {url}", process)


def free_port(wanted: int | None) -> int:
    for port in [wanted] if wanted else DEFAULT_PORTS:
        with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise BadInput(f"port {wanted or DEFAULT_PORTS[0]} is taken or not ours to use. Choose another with --port.")


class DashboardProcess:
    def __init__(self, port: int, path: str = "") -> None:
        self._port = port
        self._path = path
        self.process = self._start()

    def keep_running(self) -> None:
        if self.process.poll() is not None:
            self.close()
            self.process = self._start()
            raise BadInput(f"it stopped, and was started again; {home() / 'dashboard.log'} may say why")

    def close(self) -> None:
        with self.process:
            self.process.kill()

    def _start(self) -> subprocess.Popen[bytes]:
        address = store_address()
        variables = {"KERNELFARM_STORE_FILE" if isinstance(address, Path) else "KERNELFARM_DATABASE": str(address)}
        with (home() / "dashboard.log").open("wb") as log:
            return subprocess.Popen(
                [sys.executable, "-P", "-c", LAUNCH, str(self._port)],
                cwd=home(),  # Away from a `.streamlit` folder of the library's.
                env=os.environ | variables | {"STREAMLIT_SERVER_BASE_URL_PATH": self._path},
                stdin=subprocess.PIPE,  # Its lifeline, which closes however we die.
                stdout=log,
                stderr=log,
                start_new_session=True,
            )


@contextlib.contextmanager
def serving(port: int) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
    with contextlib.closing(DashboardProcess(port)) as started:
        deadline = time.monotonic() + START_SECONDS
        while not _is_listening(port):
            if started.process.poll() is not None or time.monotonic() > deadline:
                raise BadInput(f"the dashboard did not start; {home() / 'dashboard.log'} says why")
            time.sleep(0.05)
        yield f"http://127.0.0.1:{port}", started.process


def wait(message: str, process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(KeyboardInterrupt):
        print(f"{message}\nCtrl-C stops it.", flush=True)
        process.wait()
        raise BadInput(f"the dashboard stopped; {home() / 'dashboard.log'} says why")


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
