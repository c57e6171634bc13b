"""Times identical code in many processes, judges real edits, and writes the results to one file. Needs a card.

From the checkout: python -m benchmarks.verdicts.collect FILE [--flaggems FOLDER]
"""

import argparse
import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.verdicts import edits
from farm.errors import BadInput
from farm.git.repository import Repository
from farm.local.local_farm import LocalFarm
from farm.planning.preparation import parse_jobs, prepare
from farm.worker.machine import find_slots
from jobs.faults import JobFault
from jobs.machines.disturbance import wait_for_quiet
from jobs.machines.vendors import Slot
from jobs.runner import Runner
from results.model.job_kinds import JobKind
from results.model.job_results import Results
from results.model.serialization import to_data
from results.model.settings import Settings
from results.model.submissions import RunRequest
from results.model.tasks import Lease, Task, TreeEntry
from results.rules.time_change import LOOKS
from results.rules.timing_comparison import paired_tests

CHECKOUT = Path(__file__).parents[2]
CASES = "kernels/sampled/test_sampled.py"
FORKS_STEP = 4  # Forks time only every fourth case, since what matters there is the number of parents.
PARTS = ("samples", "forks", "edits", "flaggems")


class Copy:
    """A copy of a library in a new git repository. It also serves its files to jobs, in place of the API."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._git("init", "--quiet")
        self.repository = Repository(folder)
        self._base = self._commit("The base")

    def tree(self, *, base: bool = False) -> list[TreeEntry]:
        return list(self.repository.files(self.repository.commit(self._base).tree).values())

    def blobs(self, names: list[str]) -> Iterable[tuple[str, bytes]]:
        return self.repository.blobs(names).items()

    def commit_on_base(self, edit: edits.Edit) -> str:
        self._git("checkout", "--quiet", self._base)
        text = (self.folder / edit.file).read_text()
        if text.count(edit.old) != 1:
            raise BadInput(f"{edit.file} should hold {edit.old!r} exactly once, for the edit {edit.name!r}")
        (self.folder / edit.file).write_text(text.replace(edit.old, edit.new))
        return self._commit(edit.name)

    def _commit(self, subject: str) -> str:
        self._git("add", "--all", "--force")
        self._git("commit", "--quiet", "--no-gpg-sign", "--no-verify", "--message", subject)
        return self._git("rev-parse", "HEAD")

    def _git(self, *arguments: str) -> str:
        command = ["git", "-c", "user.name=Benchmark", "-c", "user.email=benchmark@kernelfarm.invalid", *arguments]
        return subprocess.run(command, cwd=self.folder, check=True, capture_output=True, text=True).stdout.strip()


def copy_files(source: Path, target: Path) -> Path:
    return shutil.copytree(source, target, symlinks=True, ignore=shutil.ignore_patterns(".*", "__pycache__"))


def copy_of_kernels(folder: Path) -> Path:
    copy_files(CHECKOUT / "kernels", folder / "kernels")
    shutil.copy(CHECKOUT / "kernelfarm.toml", folder)
    (folder / CASES).parent.mkdir()
    shutil.copy(Path(__file__).with_name("cases.py"), folder / CASES)
    return folder


def sample(
    slot: Slot, library: Copy, settings: Settings, processes: int, folder: Path, *, forks: bool = False
) -> dict[str, Any]:
    """Collects times of identical code, by running real paired jobs that compare a commit with itself.

    With `forks` they are first looks, each with two new parents, and the forks of one parent are listed together.
    """
    with contextlib.closing(Runner(slot, sys.executable, folder)) as runner:

        def run(task: Task) -> Results:
            found = Results()
            runner.run(Lease(job=1, attempt=1, root=".", settings=settings, task=task), library, found.extend)
            return found

        first = run(Task(kind=JobKind.PERFORMANCE))
        if not first.measurements or any(each.outcome.is_bad for each in first.tries):
            raise JobFault(f"the cases did not all run:\n{runner.log()[-4000:]}")
        timed = tuple(paired_tests((each, each) for each in first.measurements[:: FORKS_STEP if forks else 1]))
        task = Task(kind=JobKind.PERFORMANCE, paired=True, timed=timed, rounds=(processes + 1) // 2, look=1)
        tasks = [replace(task, rounds=LOOKS[0], look=0)] * (task.rounds // LOOKS[0]) if forks else [task]
        by_job = [run(each).pairs for each in tasks]
        environment = to_data(runner.environment())

    samples: dict[str, list[Sequence[float]]] = {}
    pairs = [pair for own in by_job for pair in own]
    by_parent = [(pair, getattr(pair, side)) for own in by_job for side in ("base", "head") for pair in own]
    in_turn = [(pair, each) for pair in pairs for each in (pair.base, pair.head)]
    for pair, process in by_parent if forks else in_turn:
        if process:
            for clock, rounds in {"device": process.device_us, "host": process.host_us}.items():
                if rounds:
                    samples.setdefault(f"{clock}/{pair.benchmark.partition('::')[2]}", []).append(rounds)
    return {
        "environment": environment,
        "samples": samples,
        "voids": Counter(pair.void for pair in pairs if pair.void),
        "footprints": {pair.benchmark: list(map(to_data, pair.footprints)) for pair in pairs if pair.footprints},
    }


def judge(slot: Slot, library: Copy, all_edits: Sequence[edits.Edit]) -> Iterator[dict[str, Any]]:
    """Judges all the edits in one local farm. The first edit's time includes starting that farm."""
    commits = [library.commit_on_base(edit) for edit in all_edits]
    start = time.monotonic()
    with LocalFarm([slot], sys.executable) as farm:
        for edit, commit in zip(all_edits, commits, strict=True):
            request = RunRequest(head=commit, ops=edit.op, jobs=parse_jobs(edit.jobs))
            with prepare(library.repository, request, {slot.device: slot.vendor}) as run:
                report = to_data(farm.judge(run, library.repository, lambda _: None))
            seconds, start = time.monotonic() - start, time.monotonic()
            kept = ("verdict", "findings", "benchmarks", "problems", "notes")
            yield {"name": edit.name, "slows": edit.slows, "seconds": seconds} | {key: report[key] for key in kept}


def collect(slot: Slot, file: Path, parts: Sequence[str], processes: int, flaggems: Path | None, scratch: Path) -> None:
    """Saves the file after each step, so that an interrupted run keeps its results so far."""
    data = json.loads(file.read_text()) if file.exists() else {}
    start = time.monotonic()

    def save(step: str, found: dict[str, Any]) -> None:
        data.update(found)
        file.write_text(json.dumps(data))
        print(f"{time.monotonic() - start:4.0f} s  {step}", flush=True)

    def save_edits(library: Copy, all_edits: Sequence[edits.Edit]) -> None:
        for found in judge(slot, library, all_edits):
            step = f"{found['name']}: {found['verdict']} {'; '.join(found['problems'])}"
            save(step, {"edits": data.get("edits", {}) | {found["name"]: found}})

    save(f"on {slot.card.name if slot.card else slot.device}", {})
    kernels = Copy(copy_of_kernels(scratch / "library"))
    if "edits" in parts:
        save_edits(kernels, edits.KERNELS)
        save_edits(kernels, [edits.AGAINST_THE_CLOCK])
    settings = Settings(name="sampled", source=("kernels",), tests=("kernels/tests",), benchmarks=(CASES,))
    if "forks" in parts:
        forked = sample(slot, kernels, settings, processes, scratch, forks=True)
        save(f"{processes} forks", {"forks": forked["samples"], "forks_environment": forked["environment"]})
    if "samples" in parts:
        save(f"{processes} processes", sample(slot, kernels, settings, processes, scratch))
    if "flaggems" in parts and flaggems:
        (copy_files(flaggems, scratch / "flaggems") / "kernelfarm.toml").write_text('preset = "flaggems"\n')
        save_edits(Copy(scratch / "flaggems"), edits.FLAGGEMS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="JSON; parts that it holds already are replaced")
    parser.add_argument("--flaggems", type=Path, help="a checkout of FlagGems, which is copied and left as it is")
    parser.add_argument("--only", choices=PARTS, action="append", help="repeatable; default all")
    parser.add_argument("--processes", type=int, default=64)
    parser.add_argument("--device", default="nvidia")
    options = parser.parse_args()
    if options.processes < 8:
        parser.error("--processes must be at least 8")
    if (options.flaggems or options.only == ["flaggems"]) and not Path(
        options.flaggems or "", edits.GEMS_LOGIT
    ).exists():
        parser.error(f"--flaggems must name a checkout of FlagGems, with {edits.GEMS_LOGIT}")
    try:
        slots, missing = find_slots([options.device])
        if not (slots and slots[0].card):
            raise BadInput("; ".join(missing) or f"{options.device} is no card, and gives no times")
        if disturbed := wait_for_quiet(slots[0].card, lambda: None):
            raise BadInput(f"every pair would be void: {disturbed}")
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["KERNELFARM_HOME"] = f"{scratch}/home"
            collect(slots[0], options.file, options.only or PARTS, options.processes, options.flaggems, Path(scratch))
    except (BadInput, JobFault, OSError, json.JSONDecodeError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
