"""Shows a run's progress and its first failures on standard error: with bars in a terminal, and otherwise in lines."""

import contextlib
import threading
import time

from rich.console import Console
from rich.progress import BarColumn, SpinnerColumn, TaskID, TextColumn, TimeElapsedColumn
from rich.progress import Progress as ProgressBars

from farm.render.summary import plain
from results import wording
from results.model.grouping import group_values
from results.model.progress import Confirmation, EarlyFailure, RunProgress
from results.model.runs import Job, JobState, Progress
from results.rules.time_left import share_done, time_left
from results.wording import count, some, subject_of

STATUS_SECONDS = 10  # The time between two lines of status in a log.
MAX_FAILURES = 10  # For unconfirmed and for confirmed ones each. The report has them all.
STYLES = {Confirmation.PENDING: "yellow", Confirmation.CONFIRMED: "bold red", Confirmation.DISMISSED: "dim"}


class ProgressView:
    """A context manager. It has its own thread, so a log is not silent while the caller plans or judges."""

    def __init__(self, *, is_brief: bool = False, waiting_for: str = "planning the run") -> None:
        """`is_brief` leaves out failures and ended jobs. `waiting_for` is shown until the run has jobs."""
        self._console = Console(stderr=True, highlight=False, markup=False, emoji=False)
        self._bars = ProgressBars(
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            BarColumn(20),
            TimeElapsedColumn(),
            TextColumn("{task.fields[doing]}", markup=False),
            console=self._console,
            transient=True,
            redirect_stdout=False,
            disable=not self._console.is_interactive,
        )
        self._is_brief = is_brief
        self._waiting_for = waiting_for
        self._jobs: list[Progress] = []
        self._tasks: dict[str, TaskID] = {"": self._bars.add_task(waiting_for, total=None, doing="")}
        self._logged: set[int] = set()
        self._shown: dict[Confirmation, set[tuple[object, ...]]] = {each: set() for each in Confirmation}
        self._cut_short: set[Confirmation] = set()
        self._started_at = time.monotonic()
        self._is_over = threading.Event()
        self._logger = threading.Thread(target=self._keep_logging, daemon=True)

    def __enter__(self) -> "ProgressView":
        self._bars.start()
        self._logger.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_over.set()
        self._logger.join()
        self._bars.live.stop()

    def show(self, progress: RunProgress) -> None:
        is_first, self._jobs = progress.jobs and not self._jobs, progress.jobs
        if is_first:
            self._bars.update(self._tasks[""], visible=False)
        for device, own in group_values((each.job.device, each) for each in progress.jobs).items():
            if device not in self._tasks:
                self._tasks[device] = self._bars.add_task(device, doing="")
            done, doing = sum(map(share_done, own)), status_line(own, names_devices=False)
            self._bars.update(self._tasks[device], total=len(own), completed=done, doing=doing)
        if self._is_brief:
            return
        if is_first:
            self._log_status()
        for each in progress.jobs:
            if each.job.state.is_final and each.job.id not in self._logged:
                self._logged.add(each.job.id)
                self._log(f"{each.job.device}: {describe(each.job)}: {_result(each)}")
        for failure in progress.failures:
            self._show_failure(failure)

    def _show_failure(self, failure: EarlyFailure) -> None:
        key, shown = (failure.device, failure.job, failure.op), self._shown[failure.confirmation]
        is_dismissed = failure.confirmation is Confirmation.DISMISSED
        if key in shown or (is_dismissed and key not in self._shown[Confirmation.PENDING]):
            return
        style = STYLES[failure.confirmation]
        if len(shown) < MAX_FAILURES:
            shown.add(key)
            self._print(f"{wording.early_failure(failure)}: {failure.case}", style)
            if not is_dismissed:
                self._print(f"    {wording.gist(failure.message, 200)}", "dim")
        elif failure.confirmation not in self._cut_short:
            self._cut_short.add(failure.confirmation)
            self._print(f"{wording.CONFIRMATIONS[failure.confirmation]}: more ops, which are not listed here", style)

    def _keep_logging(self) -> None:
        with contextlib.suppress(OSError):
            while not self._is_over.wait(STATUS_SECONDS):
                self._log_status()

    def _log_status(self) -> None:
        minutes, seconds = divmod(int(time.monotonic() - self._started_at), 60)
        self._log(f"[{minutes}:{seconds:02}] {status_line(self._jobs) if self._jobs else self._waiting_for}")

    def _log(self, line: str) -> None:
        if not self._console.is_interactive:
            self._print(line)

    def _print(self, line: str, style: str = "") -> None:
        self._console.print(plain(line), style=style, soft_wrap=True)


def status_line(jobs: list[Progress], *, names_devices: bool = True) -> str:
    """Says how much is done, about how long is left, and what is running."""
    done = f"{sum(each.job.state.is_final for each in jobs):,} of {count(len(jobs), 'job')} done"
    if not (left := time_left(jobs)):
        return done
    running = [
        f"{each.job.device}: " * names_devices + _doing(each) for each in jobs if each.job.state is JobState.LEASED
    ]
    return f"{done}, {wording.estimate(left)} left; {some(running, 2) or 'waiting for a worker'}"


def _result(progress: Progress) -> str:
    job = progress.job
    if job.reused_from or job.fault:
        return "from the cache" if job.reused_from else "ended in a fault"
    return count(sum(len(test.names) for test in job.task.timed) if job.task.paired else progress.tried, "case")


def _doing(progress: Progress) -> str:
    cases = f" ({progress.tried:,} of {count(progress.expected, 'case')})" if progress.expected else ""
    return describe(progress.job) + cases


def describe(job: Job) -> str:
    if job.task.paired:
        return f"paired timing of base and head, round {job.task.look + 1}"
    if job.task.samples:
        return f"conformance samples of {subject_of(job)}"
    if job.task.is_beyond_tests:
        return f"{'replayed calls' if job.task.calls else 'tests with spoiled results'} of {subject_of(job)}"
    is_retry = job.is_retry and not job.task.for_accuracy
    return f"{job.task.kind} {'retries ' if is_retry else ''}of {subject_of(job)}"
