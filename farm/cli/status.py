"""List a farm's workers, submissions and problems, and the progress of its runs."""

import json

from farm.cli.common import options
from farm.cli.common.output import console
from farm.cli.common.remote_farm import RemoteFarm
from farm.render.progress import status_line
from farm.render.summary import more_in_json, plain
from farm.render.terminal_table import print_table
from results.model.progress import Confirmation
from results.model.runs import JobState
from results.model.serialization import to_data
from results.model.submissions import Status, Submission, SubmissionState
from results.model.workers import WorkerStatus
from results.wording import early_failure, environment, named_toolchains

MAX_RUNNING = 20  # Progress is shown for so many running submissions, the oldest first.
MAX_FAILURES = 3


def status(server: options.RequiredServer = options.LOCAL_SERVER, as_json: options.Json = False) -> None:
    farm = RemoteFarm(server)
    workers, problems = farm.get(list[WorkerStatus], "/workers"), farm.get(dict[str, str], "/troubles")
    submissions = farm.get(list[Submission], "/submissions", limit=1000)
    shown = [each for position, each in enumerate(submissions) if position < 10 or not each.state.is_final]
    running = [each for each in reversed(shown) if each.state is SubmissionState.RUNNING][:MAX_RUNNING]
    statuses = [farm.get(Status, f"/submissions/{each.id}") for each in running]
    if as_json:
        lists = {"workers": list(map(to_data, workers)), "submissions": list(map(to_data, shown))}
        print(json.dumps(lists | {"troubles": problems, "progress": list(map(_progress_data, statuses))}))
        return
    rows = [
        [own.worker, own.device, each.state, own.problem or (environment(own.environment) if own.environment else "")]
        for each in workers
        for own in [each.pulse]
    ]
    rows += [[each.pulse.worker, each.pulse.device, *row] for each in workers for row in named_toolchains(each.pulse)]
    rows.sort(key=lambda row: row[0])
    print_table(console(), ["worker", "device", "state", ""], rows, 1000)
    rows = [
        [str(each.id), each.library, each.head[:10], each.source, each.state, str(each.run or ""), each.problem or ""]
        for each in shown
    ]
    print_table(console(), ["submission", "library", "commit", "source", "state", "run", ""], rows)
    notes = [line for each in statuses for line in _progress_lines(each)]
    notes += [f"✗ {part}: {problem}" for part, problem in problems.items()]
    print(plain("\n".join(notes + ([] if workers else ["No worker has connected to this farm yet."]))))


def _progress_lines(now: Status) -> list[str]:
    failures = [each for each in now.failures if each.confirmation is not Confirmation.DISMISSED]
    failures.sort(key=lambda each: each.confirmation is Confirmation.PENDING)
    lines = [f"  {early_failure(each)}: {each.case}" for each in failures[:MAX_FAILURES]]
    lines += [f"  {more_in_json(len(failures) - MAX_FAILURES)}"] if failures[MAX_FAILURES:] else []
    return [f"Submission {now.submission.id}: {status_line(now.jobs)}", *lines]


def _progress_data(now: Status) -> dict[str, object]:
    return {
        "submission": now.submission.id,
        "jobs": len(now.jobs),
        "done": sum(each.job.state.is_final for each in now.jobs),
        "running": [to_data(each) for each in now.jobs if each.job.state is JobState.LEASED],
        "time_left": now.time_left and to_data(now.time_left),
        "failures": list(map(to_data, now.failures)),
    }
