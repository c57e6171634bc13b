"""Judges a library's commits in turn with `kernelfarm run`, each with the caches that the run before it left.

From the checkout: python -m benchmarks.commit_replay LIBRARY FILE COMMIT... [--config flaggems.toml] [--pytest]

A COMMIT may be a range, like `main~10..main`. FILE is written after each commit. Options after `--` go to
`kernelfarm run`. The first commit starts with empty caches, unless `--home` names a folder that was used before.
"""

import argparse
import json
import math
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

from farm.git.op_list import read_op_list
from farm.git.repository import Repository
from farm.planning.preparation import prepare
from farm.planning.selection.names import Names
from farm.planning.selection.select import EMPTY
from jobs.probe.ops import TEST_FILE
from jobs.suites.suite_files import SuiteFiles
from jobs.suites.suite_job import INHERIT, ignored_suites
from results.model.runs import Run, Side
from results.model.settings import is_inside
from results.model.submissions import RunRequest
from results.wording import some

KERNELFARM = str(Path(sys.executable).with_name("kernelfarm"))
GRACE_SECONDS = 10  # How long a command may take to stop when its time is up.
Row = dict[str, Any]


def timed(command: list[str], folder: Path, variables: dict[str, str], limit: float) -> tuple[Row, str]:
    """Runs a command for at most `limit` seconds, and returns its figures and what it printed."""
    start = time.monotonic()
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(command, cwd=folder, env=os.environ | variables, stdout=out, stderr=errors)
        for stop, wait in ((signal.SIGTERM, max(0, limit)), (signal.SIGKILL, GRACE_SECONDS)):
            try:
                process.wait(wait)
            except subprocess.TimeoutExpired:
                process.send_signal(stop)
        status, seconds = process.wait(), time.monotonic() - start
        out.seek(0)
        errors.seek(0)
        row = {"seconds": round(seconds, 2), "status": status, "stopped": seconds >= limit}
        return row | {"stderr": errors.read()[-4000:]}, out.read()


def judge(options: argparse.Namespace, commit: str, limit: float) -> Row:
    command = [KERNELFARM, "run", commit, "--json", "--python", options.python, *options.passed_on]
    command += ["--config", str(options.config.resolve())] if options.config else []
    row, output = timed(command, options.library, {"KERNELFARM_HOME": str(options.home / "kernelfarm")}, limit)
    report = json.loads(output or "{}")
    ops = sorted({op for reasons in report.get("plan", {}).values() for op in reasons})
    kept = {key: value for key, value in report.items() if key not in ("coverage", "carried")}
    return {"commit": commit, "verdict": report.get("verdict"), "ops": ops, **row, "report": kept}


def pytest_commands(repository: Repository, run: Run, side: Side, root: Path, ops: list[str]) -> Iterator[list[str]]:
    """Yields pytest's arguments for one side: for its test files that hold these ops, and then for its benchmarks."""
    settings = run.settings_for(side)
    listed = read_op_list(repository, run.commit(side).tree, run.root, settings)
    is_plain = all(op in settings.plain_ops or (op in listed and listed[op].is_plain) for op in ops)
    tests = settings.tests, settings.benchmarks, () if is_plain else settings.test_args
    for paths, others, arguments in (tests, (settings.benchmarks, settings.tests, settings.benchmark_args)):
        ignore = ignored_suites(paths, others)
        unneeded = SuiteFiles(root, paths, ignore, settings).unneeded(ops)
        found = {str(file.relative_to(root)) for file in root.rglob("*.py")} - unneeded
        own = (file for file in found if is_inside(file, paths) and not is_inside(file, ignore))
        if files := sorted(filter(TEST_FILE.search, own)):
            yield [*files, *arguments]


def plain_pytest(options: argparse.Namespace, row: Row, deadline: float) -> Iterator[Row]:
    """Times pytest on the files of the ops that a run selected. It has its own checkouts and caches, which it keeps."""
    repository, folder = Repository(options.library), options.home / "pytest"
    environment = next(iter(row["report"]["environments"].values()))
    request = RunRequest(head=row["commit"], base=row["report"]["base"])
    with prepare(repository, request, {}, config=options.config) as run:
        for side in Side if run.base else [Side.HEAD]:
            if not (checkout := folder / side).exists():
                repository.run("clone", "--quiet", "--shared", "--no-checkout", ".", str(checkout))
            repository.run("-C", str(checkout), "checkout", "--quiet", "--force", "--detach", run.commit(side).sha)
            settings, root, cache = run.settings_for(side), checkout / run.root, folder / "cache"
            cache.mkdir(exist_ok=True)
            code = dict.fromkeys((str(file.relative_to(root)) for file in root.rglob("*.py")), EMPTY)
            packages = (package.removesuffix("/__init__.py") for package in Names(code, settings.source).packages)
            import_roots = [*(str((root / package).parent) for package in packages), os.environ.get("PYTHONPATH", "")]
            variables = {
                name: text.replace("{cache}", str(cache)).replace("{vendor}", environment["vendor"])
                for name, text in settings.env
                if text != INHERIT
            }
            variables["PYTHONPATH"] = os.pathsep.join(filter(None, import_roots))
            variables["TRITON_CACHE_DIR"] = str(folder / "triton")
            variables["TRITON_INTERPRET"] = "0" if environment["card"] else "1"
            for arguments in pytest_commands(repository, run, side, root, row["ops"]):
                command = [options.python, "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments]
                figures, output = timed(command, root, variables, deadline - time.monotonic())
                yield {"side": side, "arguments": arguments, "summary": output.strip().rpartition("\n")[2], **figures}


def describe(row: Row) -> str:
    ending = f"stopped, {row['verdict'] or 'no verdict'}" if row["stopped"] else row["verdict"]
    line = f"{row['commit'][:9]}  {row['seconds']:6.1f} s  {ending or 'no verdict'}  {some(row['ops']) or 'no op'}"
    if not ending:
        line += f"\n  {row['report'] or row['stderr'].strip()}"
    for each in row.get("pytest", ()):
        summary = "stopped" if each["stopped"] else each["summary"] or each["stderr"].strip().rpartition("\n")[2]
        line += f"\n  pytest   {each['seconds']:6.1f} s  {each['side']}  {each['arguments'][0]}: {summary}"
    return line


def summary(rows: list[Row]) -> Row:
    """A run that was stopped counts with the time that it had, which can make the median a lower bound."""
    counted = [row for row in rows if row["ops"] or row["stopped"]]
    seconds = median(row["seconds"] for row in counted) if counted else None
    unbounded = [math.inf if row["stopped"] else row["seconds"] for row in counted]
    by_hand = [sum(each["seconds"] for each in row["pytest"]) for row in rows if row.get("pytest")]
    return {
        "counted": len(counted),
        "stopped": sum(any(each["stopped"] for each in (row, *row.get("pytest", ()))) for row in rows),
        "median_seconds": seconds,
        "is_median_exact": bool(counted) and median(unbounded) == seconds,
        "median_pytest_seconds": median(by_hand) if by_hand else None,
    }


def replay(options: argparse.Namespace) -> None:
    repository, deadline = Repository(options.library), time.monotonic() + options.seconds
    commits = [
        sha
        for first, is_range, last in (name.partition("..") for name in options.commits)
        for sha in (repository.commits(first, last) if is_range else [repository.commit(first).sha])
    ]
    rows: list[Row] = []
    for commit in commits:
        if (left := deadline - time.monotonic()) <= 0:
            print(f"The time is up, and {len(commits) - len(rows)} of {len(commits)} commits were not run.")
            break
        rows.append(row := judge(options, commit, min(left, options.seconds_each)))
        if options.pytest and row["ops"] and row["report"]["environments"]:
            row["pytest"] = list(plain_pytest(options, row, deadline))
        print(describe(row), flush=True)
        options.file.write_text(json.dumps(summary(rows) | {"commits": rows}, indent=1))
    total = summary(rows)
    if total["counted"]:
        seconds = f"{'' if total['is_median_exact'] else 'at least '}{total['median_seconds']:.1f} s"
        print(f"Median of the {total['counted']} commits that selected any op: {seconds}")
    if total["median_pytest_seconds"]:
        print(f"Median of plain pytest on both sides: {total['median_pytest_seconds']:.1f} s")
    if total["stopped"]:
        print(f"The time limit stopped {total['stopped']} of the commits, so their times are lower bounds.")


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("library", type=Path, help="the library's folder in its repository")
    parser.add_argument("file", type=Path, help="where the results go, as JSON")
    parser.add_argument("commits", nargs="+")
    parser.add_argument("--config", type=Path, help="the library's settings, if its commits have none")
    parser.add_argument("--python", default=sys.executable, help="the library's Python")
    parser.add_argument("--pytest", action="store_true", help="also time plain pytest on the same files of both sides")
    parser.add_argument("--seconds", type=float, default=3600, help="the time limit for the whole replay")
    parser.add_argument("--seconds-each", type=float, default=3600, help="the time limit for one `kernelfarm run`")
    parser.add_argument("--home", type=Path, help="a folder that keeps the store and the caches for another replay")
    end = [*arguments, "--"].index("--")
    options = parser.parse_args(arguments[:end])
    options.passed_on = arguments[end + 1 :]
    with tempfile.TemporaryDirectory() as scratch:
        options.home = (options.home or Path(scratch)).resolve()
        replay(options)


if __name__ == "__main__":
    main(sys.argv[1:])
