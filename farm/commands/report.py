"""`kernelfarm report`."""

import contextlib
import re
from pathlib import Path

from farm.commands.output import STATUS, show
from farm.errors import BadInput
from farm.git import Repository
from farm.home import open_store
from farm.render.logs import print_logs
from results.store.jobs import JobStore
from results.store.overview import Overviews
from results.store.runs import RunStore
from results.store.triage import Triage


def report(
    revision: str | None, *, number: int | None, repo: Path | None, format: str, logs: bool, device: str | None
) -> int:
    with contextlib.closing(open_store()) as database:
        runs = RunStore(database)
        found = runs.report(number or _find(runs, revision, repo))
        if not found:
            raise BadInput(f"there is no run {number}")
        found = Triage(database).excused(found)
        if not logs:
            return show(Overviews(database).with_carried(found), format, device=device)
        print_logs(JobStore(database).attempts(found.run.id))
        return STATUS[found.verdict]


def _find(runs: RunStore, revision: str | None, repo: Path | None) -> int:
    repository = str(Repository(repo).path) if repo else None
    if revision is None:
        if not (latest := runs.latest(repository=repository)):
            raise BadInput("no run is stored yet. Start one with `kernelfarm run`.")
        return latest
    try:
        commit = Repository(repo or Path()).commit(revision).sha
    except BadInput:
        if not re.fullmatch(r"[0-9a-f]{4,64}", revision):  # A hash can be found without its repository.
            raise
        commit = revision
    if not (latest := runs.latest(commit=commit)):
        raise BadInput(f"no run of {revision} is stored. Start one with `kernelfarm run {revision}`.")
    return latest
