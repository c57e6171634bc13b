"""Checks a random sample of a library's ops against torch, and runs one script for each mismatching op. Needs a card.

From the checkout: python -m benchmarks.mismatches LIBRARY FILE --config flaggems.toml

A mismatch is confirmed if its script fails in a process without the probe, and passes there with torch's own op.
This does not check whether torch's documentation promises that result.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path

from benchmarks.verdicts.collect import Copy, copy_files
from farm.git.op_list import read_op_list
from farm.planning.preparation import prepare
from farm.worker.machine import find_slots
from jobs.faults import JobFault
from jobs.runner import Runner
from results.model.cases import CONFORMANCE, Outcome, Try
from results.model.job_kinds import JobKind
from results.model.job_results import Results
from results.model.serialization import from_data, to_data
from results.model.settings import Settings
from results.model.submissions import RunRequest
from results.model.tasks import Lease, Task

DTYPES = ("float16", "bfloat16", "float32", "float64", "int32", "int64", "bool")
SCRIPT_SECONDS = 60
TOO_SLOW = f"ended with status {-signal.SIGALRM}"


def run_for(seconds: float, runner: Runner, lease: Lease, library: Copy) -> Results:
    """Runs a job until it ends or the time is up, and returns its results so far."""
    found, deadline = Results(), time.monotonic() + seconds

    def report(results: Results) -> None:
        found.extend(results)
        if time.monotonic() > deadline:
            raise JobFault("the time is up")

    try:
        runner.run(lease, library, report)
    except JobFault as error:
        print(f"Stopped after {len(found.tries + found.replays):,} of {found.expected:,} cases: {error}", flush=True)
    return found


def first_mismatches(tries: list[Try]) -> list[Try]:
    """Picks one mismatch for each op, preferring a wrong result."""
    by_op = defaultdict(list)
    for each in tries:
        if each.outcome.is_bad and each.case.is_conformance:
            by_op[each.case.ops].append(each)
    return [min(own, key=lambda each: not each.message.startswith("wrong")) for own in by_op.values()]


def run_script(script: str, context: str, library: Path, source: str, answers: Connection) -> None:
    signal.alarm(SCRIPT_SECONDS)
    os.chdir(library)
    os.environ["FLAGGEMS_CACHE_DIR"] = tempfile.mkdtemp(dir=library.parent)  # A shared tuning database would lock.
    sys.path.insert(0, os.path.dirname(library / source))
    for text in (script.replace(f"with {context}():", "if True:"), script):
        try:
            exec(text, {})
            answers.send("passes")
        except Exception as error:
            answers.send(f"{type(error).__name__}: {error}"[:500])


def confirm(script: str, settings: Settings, library: Path) -> list[str]:
    """Runs the script with torch's op and then with the library's, and returns how each run ended."""
    assert settings.conformance
    server = multiprocessing.get_context("forkserver")
    reader, writer = server.Pipe(duplex=False)
    arguments = script, settings.conformance.context, library, settings.source[0], writer
    process = server.Process(target=run_script, args=arguments)
    process.start()
    writer.close()
    answers = []
    with contextlib.suppress(EOFError):
        while True:
            answers.append(reader.recv())
    process.join()
    return answers if len(answers) == 2 else [*answers, f"ended with status {process.exitcode}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", type=Path, help="a checkout, which is copied and left as it is")
    parser.add_argument("file", type=Path, help="JSON: every case, and how the scripts ended. What it holds stays.")
    parser.add_argument("--config", type=Path, required=True, help="with a preset that lists the ops")
    parser.add_argument("--ops", default="270", help="how many to draw, and names, with commas")
    parser.add_argument("--dtypes", default="float32")
    parser.add_argument("--processes", type=int, default=14)
    parser.add_argument("--seconds", type=float, default=3600, help="after which checking stops")
    parser.add_argument("--device", default="nvidia")
    options = parser.parse_args()
    slots, missing = find_slots([options.device])
    if missing:
        sys.exit(f"error: {missing[0]}")
    left_out = tuple(set(DTYPES) - set(options.dtypes.split(",")))
    slot = replace(slots[0], configured=replace(slots[0].definition, lacks=left_out))
    multiprocessing.set_forkserver_preload(["torch", "triton", Copy.__module__])

    with tempfile.TemporaryDirectory() as scratch:
        library = Copy(copy_files(options.library, Path(scratch, "library")))
        with prepare(library.repository, RunRequest(), {}, config=options.config) as run:
            settings = replace(run.settings, processes=options.processes)
            listed = read_op_list(library.repository, run.head.tree, ".", settings)
        names = {op: each.stands_for for op, each in listed.items() if each.stands_for}
        ops = [
            op
            for word in options.ops.split(",")
            for op in (random.Random(0).sample(sorted(names), int(word)) if word.isdigit() else [word])
        ]
        data = json.loads(options.file.read_text()) if options.file.exists() else {"tries": [], "scripts": {}}
        tries = from_data(list[Try], data["tries"])
        left = tuple(set(ops) - {op for each in tries for op in each.case.ops})
        task = Task(kind=JobKind.ACCURACY, ops=left, cases=(CONFORMANCE,))
        lease = Lease(job=1, attempt=1, root=".", settings=settings, task=task, stands_for=tuple(names.items()))
        with contextlib.closing(Runner(slot, sys.executable, Path(scratch, "worker"))) as runner:
            tries += run_for(options.seconds, runner, lease, library).tries if left else []
        data["tries"] = list(map(to_data, tries))
        options.file.write_text(json.dumps(data))

        os.environ["TRITON_CACHE_DIR"] = f"{scratch}/triton"
        firsts = first_mismatches(tries)
        with ThreadPoolExecutor(options.processes) as threads:
            new = [each for each in firsts if each.case.id not in data["scripts"]]
            running = {threads.submit(confirm, each.detail, settings, library.folder): each for each in new}
            for ended in as_completed(running):
                data["scripts"][running[ended].case.id] = ended.result()
                options.file.write_text(json.dumps(data))
    checked = {op for each in tries if each.outcome is Outcome.PASSED or each.outcome.is_bad for op in each.case.ops}
    ends = [data["scripts"][each.case.id] for each in firsts]
    confirmed = sum(end[0] == "passes" and end[-1] not in ("passes", TOO_SLOW) for end in ends)
    print(f"{len(checked)} ops checked, {len(firsts)} called wrong, {confirmed} confirmed by a script")


if __name__ == "__main__":
    main()
