"""Ends the local runs whose command was killed, which would otherwise read "running" for ever.

A command holds a lock on a file that names its run. The kernel releases that lock however the process ends, and never
while the process is only slow or suspended.
"""

import contextlib
import fcntl
import logging
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from farm.config.farm_file import FarmConfig
from farm.config.home import home
from farm.errors import BadInput
from farm.git.repository import Repository
from farm.health import is_outage
from farm.runs.coordinator import Coordinator
from results.model.reports import Report, Verdict
from results.model.runs import Run
from results.rules.line_coverage import CommitSource
from results.store.database import Database
from results.store.run_store import RunStore

log = logging.getLogger(__name__)

FOLDER = "running"
KILLED = "the command that started the run was killed"
CHECK_SECONDS = 3


@contextlib.contextmanager
def owning(database: Database, run: Run) -> Iterator[None]:
    """Marks the run as this process's. After an exception the file stays, so that another command ends the run."""
    (home() / FOLDER).mkdir(exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=home() / FOLDER, delete=False) as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        print(RunStore(database).uid(run.id), end="", file=file, flush=True)  # An id means another run in a new store.
        yield
        Path(file.name).unlink(missing_ok=True)


def end_killed_runs(database: Database) -> None:
    runs = RunStore(database)
    for path in (home() / FOLDER).glob("*"):
        with contextlib.suppress(FileNotFoundError, PermissionError, BlockingIOError), path.open() as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if run := runs.with_uid(file.read()):  # Otherwise the file is just being made, or is for another store.
                if not runs.is_finished(run.id):
                    _end(database, run)
                os.unlink(path)


def _end(database: Database, run: Run) -> None:
    """Judges the results so far, as after Ctrl-C, or else stores the run as incomplete."""
    coordinator, runs = Coordinator(database, FarmConfig()), RunStore(database)
    try:
        coordinator.resume(run, Repository(Path(run.repository)))
    except BadInput:  # The repository is gone.
        coordinator.leases.abandon(run.id, KILLED)
        report = Report(run=run, verdict=Verdict.INCOMPLETE, problems=(KILLED,))
        return runs.finish(report, CommitSource(), previous=runs.last_before(run), still_open=(), fixed=())
    active = coordinator.active()[run.id]
    try:
        coordinator.cancel(active, KILLED)
    except Exception as error:  # For example, uncommitted changes were kept only as long as the command ran.
        if is_outage(error):
            raise
        log.debug("run %d cannot be judged", run.id, exc_info=True)
        coordinator.give_up(active, KILLED)
