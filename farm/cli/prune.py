"""Free disk space: delete the logs and per-case results of old runs, and unused caches and checkouts."""

import contextlib
import json
import os
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer

from farm.cli.common import options
from farm.cli.common.options import option
from farm.config.home import home, open_store
from farm.errors import BadInput
from farm.render.summary import plain
from farm.worker.toolchains import TOOLCHAINS
from jobs.runner import try_to_lock
from jobs.workspaces.disk import remove_unused
from results.store.database import now
from results.store.retention import forget_details, old_details
from results.wording import count, some

MAX_DAYS = 36_500


def prune(
    keep_days: Annotated[
        int, option("Keep what was run or used within this many days.", "DAYS", min=0, max=MAX_DAYS)
    ] = 90,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would be deleted, and delete nothing.")] = False,
    as_json: options.Json = False,
) -> None:
    before = now() - timedelta(days=keep_days)
    # The caches go first, because on a full disk the store needs room before it can shrink.
    cache_bytes, busy = 0, []
    for folder in sorted(lock.parent for lock in home().glob("workers/*/lock")):
        try:
            with _locked(folder) as is_idle:
                for own in (folder, *folder.glob(f"{TOOLCHAINS}/*")) if is_idle else ():
                    cache_bytes += remove_unused(own, before.timestamp(), dry_run=dry_run)
        except OSError as error:
            raise BadInput(f"cannot prune {folder}: {error}") from error
        busy += [] if is_idle else [folder.name]
    with contextlib.closing(open_store()) as database:
        runs, store_bytes = old_details(database, before)
        if not dry_run:
            forget_details(database, before)
            database.compact()

    if as_json:
        sizes = {"store_bytes": store_bytes, "cache_bytes": cache_bytes}
        print(json.dumps({"dry_run": dry_run, "runs": runs, **sizes, "busy_workers": busy}))
        return
    verb, age = "Would delete" if dry_run else "Deleted", count(keep_days, "day")
    print(
        f"{verb} {store_bytes / 1e6:,.1f} MB of logs and per-case results, from {count(runs, 'run')} older than {age}."
    )
    print(f"{verb} {cache_bytes / 1e6:,.1f} MB of caches and checkouts that were not used for {age}.")
    if busy:
        print(plain(f"These workers are running, so their files were left alone: {some(busy)}."))
    print("Every run keeps its verdict, findings and figures.")


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[bool]:
    """Holds the lock of a worker's folder, so that no run starts in it. Yields False if a worker holds it."""
    lock = os.open(folder / "lock", os.O_RDONLY)
    try:
        yield try_to_lock(lock)
    finally:
        os.close(lock)
