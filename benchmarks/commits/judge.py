"""Judges each commit on the interpreter as `kernelfarm run` would, with automatic selection and all three jobs.

Each run is then judged again as if it had lost jobs, which must neither blame a harmless commit nor give a pass.

From the checkout: python -m benchmarks.commits.judge [PART_OF_A_NAME]
"""

import contextlib
import os
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.commits.harmful import HARMFUL, NOT_CAUGHT
from benchmarks.commits.harmless import HARMLESS
from benchmarks.commits.library import FILES, Move, Step, append
from benchmarks.commits.lost_jobs import verdicts_with_lost_jobs
from farm.config.home import open_store
from farm.git.repository import Repository
from farm.local.local_farm import LocalFarm
from farm.planning.preparation import prepare
from jobs.machines.vendors import stand_ins
from results.model.reports import Report, Verdict
from results.model.submissions import RunRequest
from results.store.job_store import JobStore

GROUPS = {"harmful": HARMFUL, "harmless": HARMLESS, "not caught": NOT_CAUGHT}
WRONG = {"harmful": (Verdict.PASS, Verdict.NOTHING_TO_RUN), "harmless": (Verdict.REGRESSED,)}


def git(folder: Path, *arguments: str) -> str:
    author = ("-c", "user.name=Benchmark", "-c", "user.email=benchmark@kernelfarm.invalid")
    return subprocess.check_output(["git", *author, *arguments], cwd=folder, text=True).strip()


def commit(folder: Path, steps: Sequence[Step], subject: str) -> str:
    for step in steps:
        if isinstance(step, Move):
            git(folder, "add", "--all")
            (folder / (step.to or "")).parent.mkdir(parents=True, exist_ok=True)
            git(folder, *(("mv", step.path, step.to) if step.to else ("rm", "-rqf", step.path)))
            continue
        file = folder / step.file
        file.parent.mkdir(parents=True, exist_ok=True)
        text = file.read_text() if file.exists() else ""
        if step.old not in text:
            raise ValueError(f"{subject}: {step.file} has no {step.old!r}")
        file.write_text(text.replace(step.old, step.new) if step.old else text + step.new)
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--message", subject)
    return git(folder, "rev-parse", "HEAD")


def new_library(folder: Path) -> str:
    """Creates the library's repository, and returns the hash of its only commit."""
    folder.mkdir()
    git(folder, "init", "--quiet")
    return commit(folder, [append(file, text) for file, text in FILES.items()], "Add three ops")


def judge(farm: LocalFarm, folder: Path) -> Report:
    repository = Repository(folder)
    with prepare(repository, RunRequest(), {"interpreter": stand_ins()["interpreter"].vendor}) as run:
        return farm.judge(run, repository, lambda _: None)


def judge_with_lost_jobs(folder: Path, report: Report, group: str) -> Iterator[bool]:
    """Yields whether each of those verdicts is wrong, and prints the wrong ones."""
    with contextlib.closing(open_store()) as database:
        for what, verdict in verdicts_with_lost_jobs(JobStore(database), Repository(folder), report.run):
            if is_wrong := verdict in (Verdict.PASS, *WRONG.get(group, ())):
                print(f"    WRONG if {what}: {verdict}")
            yield is_wrong


def main(only: str = "") -> int:
    tally: dict[str, Counter[Verdict]] = {group: Counter() for group in GROUPS}
    wrong_with_lost_jobs: list[bool] = []
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["KERNELFARM_HOME"], folder = f"{scratch}/home", Path(scratch, "mini")
        base = new_library(folder)
        with LocalFarm([stand_ins()["interpreter"]], sys.executable) as farm:
            for group, commits in GROUPS.items():
                for name in (name for name in commits if only in name):
                    git(folder, "checkout", "--quiet", "--detach", base)
                    commit(folder, commits[name], name)
                    report = judge(farm, folder)
                    tally[group][report.verdict] += 1
                    kinds = ", ".join(dict.fromkeys(finding.kind for finding in report.findings))
                    is_wrong = report.verdict in WRONG.get(group, ())
                    print(f"{'WRONG ' * is_wrong}{group}: {name}: {report.verdict} {kinds}", flush=True)
                    for text in (*(f"{f.case}: {f.message}" for f in report.findings), *report.problems):
                        print(f"    {text.splitlines()[0]}\n" * (is_wrong or bool(only)), end="")
                    wrong_with_lost_jobs += judge_with_lost_jobs(folder, report, group)
    for group, verdicts in tally.items():
        print(f"{verdicts.total()} {group}: {', '.join(f'{n} {verdict}' for verdict, n in verdicts.items())}")
    print(f"{len(wrong_with_lost_jobs):,} verdicts with lost jobs: {sum(wrong_with_lost_jobs)} wrong")
    wrong = (tally[group][verdict] for group, verdicts in WRONG.items() for verdict in verdicts)
    return int(any(wrong) or any(wrong_with_lost_jobs))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
