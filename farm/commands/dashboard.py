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


@contextlib.contextmanager
def serving(port: int) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
    address, log_file = store_address(), home() / "dashboard.log"
    variables = {"KERNELFARM_STORE_FILE" if isinstance(address, Path) else "KERNELFARM_DATABASE": str(address)}
    with (
        log_file.open("wb") as log,
        subprocess.Popen(
            [sys.executable, "-P", "-c", LAUNCH, str(port)],
            cwd=home(),  # Away from a `.streamlit` folder of the library's.
            env=os.environ | variables,
            stdin=subprocess.PIPE,  # Its lifeline, which closes however we die.
            stdout=log,
            stderr=log,
            start_new_session=True,
        ) as process,
    ):
        try:
            deadline = time.monotonic() + START_SECONDS
            while not _is_listening(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise BadInput(f"the dashboard did not start; {log_file} says why")
                time.sleep(0.05)
            yield f"http://127.0.0.1:{port}", process
        finally:
            process.kill()


def wait(message: str, process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(KeyboardInterrupt):
        print(f"{message}\nCtrl-C stops it.", flush=True)
        process.wait()
        raise BadInput(f"the dashboard stopped; {home() / 'dashboard.log'} says why")


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
