"""The worker processes of a farm on one machine."""

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Callable
from itertools import count
from pathlib import Path

from farm.worker import Orders
from jobs.runner import try_to_lock
from results.records import to_data

# Spelled out, as `-m` would put the working directory, and with it the library's own packages, on the path.
LAUNCH = "from farm.__main__ import prefer_own_packages as p; p(); from farm.worker import serve_locally as s; s()"
STOP_SECONDS = 10


class LocalWorker:
    def __init__(self, workers: Path, device: str, orders: Callable[[str, Path], Orders]) -> None:
        """Takes the device's first folder that no other worker holds, so the same one, warm, serves run after run."""
        for number in count():
            folder = workers / f"{device}-{number}"
            folder.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(folder / "lock", os.O_RDONLY | os.O_CREAT, 0o644)
            if try_to_lock(self._lock):
                break
            os.close(self._lock)
        self.orders = orders(folder.name, folder)
        self.starts = 0
        self._log = folder / "worker.log"
        self.start()

    def start(self) -> None:
        self.starts += 1
        variables = {name: value for name, value in os.environ.items() if not name.startswith("CELERY")}
        if paths := variables.get("PYTHONPATH"):
            variables["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, paths.split(os.pathsep)))
        with self._log.open("wb") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", LAUNCH],
                cwd=self.orders.folder,
                env=variables | {"C_FORCE_ROOT": "1"},
                stdin=subprocess.PIPE,  # Its lifeline, which closes however we die.
                stdout=log,
                stderr=log,
                pass_fds=[self._lock],
                start_new_session=True,  # Ctrl-C is ours to handle.
                bufsize=0,
            )
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps(to_data(self.orders)).encode() + b"\n")

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def last_words(self) -> str:
        return self._log.read_text(errors="replace").strip().rpartition("\n")[2]

    def ask_to_stop(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()

    def close(self) -> None:
        self.ask_to_stop()
        try:
            self._process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        os.close(self._lock)
