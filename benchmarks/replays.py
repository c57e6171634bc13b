"""Replays the calls that the tests of many ops make, and runs one script for each op that is reported as wrong.

From the checkout: python -m benchmarks.replays LIBRARY FILE OP... --config flaggems.toml

A mismatch is confirmed if its script fails in a process without the probe. Whether the source shows the cause has to
be read.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from itertools import chain, zip_longest
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from benchmarks.mismatches import SCRIPT_SECONDS, run_for
from benchmarks.verdicts.collect import Copy, copy_files
from farm.git.op_list import read_op_list
from farm.planning.preparation import prepare
from farm.worker.machine import find_slots
from jobs.runner import Runner
from results.model.cases import Outcome, Try
from results.model.grouping import group_values
from results.model.job_kinds import JobKind
from results.model.replays import REPLAY
from results.model.serialization import to_data
from results.model.submissions import RunRequest
from results.model.tasks import Lease, Task
from results.rules.replays import chosen_calls

HUGE_AT_ONCE = 3  # A script past 2³¹ elements takes up to a third of a card's memory.


def first_mismatches(checks: list[Try]) -> Iterator[Try]:
    """Picks one mismatch for each op, preferring one at an ordinary size."""
    wrong = (each for each in checks if each.outcome in (Outcome.FAILED, Outcome.CRASHED))
    for own in group_values((each.case.test, each) for each in wrong).values():
        yield min(own, key=is_huge)


def is_huge(check: Try) -> bool:
    return ("variation", "huge") in check.case.params


def run_script(script: str, package: Path, card: Any, answer: Connection) -> None:
    os.environ["FLAGGEMS_CACHE_DIR"] = tempfile.mkdtemp()  # A shared tuning database would lock.
    sys.path.insert(0, str(package.parent))
    exec(script.partition("def inputs")[0], {})
    with card or contextlib.nullcontext():
        signal.alarm(SCRIPT_SECONDS)
        try:
            exec(script, {})
            answer.send("passes")
        except Exception as error:
            answer.send(f"{type(error).__name__}: {error}"[:300])


def confirm(script: str, package: Path, card: Any) -> str:
    server = multiprocessing.get_context("forkserver")
    reader, writer = server.Pipe(duplex=False)
    with writer:
        server.Process(target=run_script, args=(script, package, card, writer), daemon=True).start()
    try:
        return str(reader.recv())
    except EOFError:
        if card:
            card.release()
        return "the process died"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="a checkout, which is copied and left as it is")
    parser.add_argument("file", type=Path, help="JSON: every check, and how the scripts ended")
    parser.add_argument("ops", nargs="+")
    parser.add_argument("--config", type=Path, help="the library's settings, if it has none")
    parser.add_argument("--seconds", type=float, nargs=2, default=(3600, 3600), help="for the tests, and the replays")
    parser.add_argument("--device", default="nvidia")
    options = parser.parse_args()
    slots, missing = find_slots([options.device])
    if missing:
        sys.exit(f"error: {missing[0]}")
    multiprocessing.set_forkserver_preload(["torch", "triton", Copy.__module__])

    with tempfile.TemporaryDirectory() as scratch:
        library, started = Copy(copy_files(options.library, Path(scratch, "library"))), time.monotonic()
        with prepare(library.repository, RunRequest(), {}, config=options.config) as run:
            settings, listed = run.settings, read_op_list(library.repository, run.head.tree, ".", run.settings)
        task, plain = Task(kind=JobKind.ACCURACY, ops=tuple(options.ops)), [op for op in listed if listed[op].is_plain]
        lease = Lease(job=1, attempt=1, run=1, root=".", settings=settings, task=task, plain_ops=tuple(plain))
        with contextlib.closing(Runner(slots[0], sys.executable, Path(scratch, "worker"))) as runner:
            tested = run_for(options.seconds[0], runner, lease, library)
            print(f"{time.monotonic() - started:.0f} s: {len(tested.tries):,} test cases have run", flush=True)
            by_op = group_values((call.op, call) for call in tested.calls)
            # Each op's first call goes before any op's second, so that a time limit cuts no op entirely.
            ranks = zip_longest(*(chosen_calls(by_op.get(op, ())) for op in options.ops))
            calls = tuple(
                replace(call, variations=tuple(settings.replay.checks(call.op)), seconds=settings.replay.seconds)
                for call in filter(None, chain.from_iterable(ranks))
            )
            lease = replace(lease, task=replace(task, cases=(REPLAY,), calls=calls))
            checks = run_for(options.seconds[1], runner, lease, library).replays if calls else []
            print(f"{time.monotonic() - started:.0f} s: {len(checks):,} checks of {len(calls):,} calls", flush=True)
        scripts: dict[str, str] = {}
        data = {"tests": list(map(to_data, tested.tries)), "checks": list(map(to_data, checks)), "scripts": scripts}
        options.file.write_text(json.dumps(data))

        os.environ["TRITON_CACHE_DIR"], os.environ["TMPDIR"] = f"{scratch}/triton", scratch
        card, wrong = multiprocessing.get_context("forkserver").Semaphore(HUGE_AT_ONCE), [*first_mismatches(checks)]
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
            package = library.folder / settings.source[0]
            ends = {threads.submit(confirm, each.detail, package, is_huge(each) and card): each for each in wrong}
            for end in as_completed(ends):
                scripts[ends[end].case.id] = end.result()
                options.file.write_text(json.dumps(data))
    replayed = {each.case.test for each in checks if each.outcome in (Outcome.PASSED, Outcome.FAILED, Outcome.CRASHED)}
    failing = sum(end != "passes" for end in scripts.values())
    print(f"{len(replayed)} ops replayed, {len(wrong)} reported as wrong, {failing} of their scripts fail")


if __name__ == "__main__":
    main()
