"""Estimates how long a run's unfinished jobs will take. Every view of a run's progress uses this, as `plan` does."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from results.model.grouping import group_values
from results.model.job_kinds import JobKind
from results.model.runs import Estimate, Job, JobState, Progress
from results.model.tasks import Task

# A guess for one process of a run's first paired timing: the time to start it, and to time each case.
PAIRED_START_SECONDS, PAIRED_CASE_SECONDS = 1.0, 0.15


class _Pace(NamedTuple):
    """How many seconds the run's jobs have taken so far, on average."""

    per_job: float
    per_try: float


def time_left(jobs: Sequence[Progress]) -> Estimate | None:
    """Returns None if no job is left. Retries and paired timing count only once their jobs exist."""
    by_device = group_values((each.job.device, each) for each in jobs)
    estimates = list(filter(None, map(_on_one_device, by_device.values())))
    if not estimates:
        return None
    return Estimate(seconds=max(each.seconds for each in estimates), is_guess=any(each.is_guess for each in estimates))


def share_done(progress: Progress) -> float:
    """The share of a job's cases that have run. It reaches 1 only when the job ends."""
    if progress.job.state is JobState.LEASED:
        return min(0.99, progress.tried / progress.expected) if progress.expected > 0 else 0
    return float(progress.job.state.is_final)


def _on_one_device(jobs: Sequence[Progress]) -> Estimate | None:
    if not (unfinished := [each for each in jobs if not each.job.state.is_final]):
        return None
    measured = [each for each in jobs if each.tried and each.seconds and share_done(each) and not each.job.fault]
    paces = {kind: _pace([each for each in measured if each.job.task.kind is kind] or measured) for kind in JobKind}
    totals = [
        _paired_total(each.job, jobs) if each.job.task.paired else _total(each.job, paces[each.job.task.kind])
        for each in unfinished
    ]
    left = [_left(each, total.seconds) for each, total in zip(unfinished, totals, strict=True)]
    at_once = max(1, sum(each.job.state is JobState.LEASED for each in jobs))
    return Estimate(seconds=max(sum(left) / at_once, *left), is_guess=any(each.is_guess for each in totals))


def _pace(measured: Sequence[Progress]) -> _Pace | None:
    if not measured:
        return None
    per_try = sum(each.seconds for each in measured) / sum(each.tried for each in measured)
    return _Pace(per_job=fmean(each.seconds / share_done(each) for each in measured), per_try=per_try)


def _total(job: Job, pace: _Pace | None) -> Estimate:
    """A job's whole duration, from earlier runs if they timed its ops, or else from this run's other jobs."""
    task, planned = job.task, job.estimate
    if not pace or (planned and not planned.is_guess):
        return planned or Estimate(seconds=0, is_guess=True)
    if task.cases and not planned:
        return Estimate(seconds=len(task.cases) * task.rounds * pace.per_try)
    return Estimate(seconds=pace.per_job)


def _paired_total(job: Job, jobs: Sequence[Progress]) -> Estimate:
    """The first timing says little about this, since most of its time may have gone to compiling and waiting."""

    def guess(task: Task) -> float:
        cases = sum(len(test.names) for test in task.timed)
        return 2 * task.rounds * (PAIRED_START_SECONDS + cases * PAIRED_CASE_SECONDS)

    done = [each for each in jobs if each.job.task.paired and each.job.state is JobState.DONE and each.seconds]
    correction = done[-1].seconds / guess(done[-1].job.task) if done else 1
    return Estimate(seconds=correction * guess(job.task), is_guess=not done)


def _left(progress: Progress, total: float) -> float:
    """The further a job has come, the more its own pace counts, and the less the `total` that was expected."""
    if progress.job.state is JobState.QUEUED:
        return total
    done, taken = share_done(progress), progress.seconds
    by_pace = taken * (1 - done) / done if done else 0
    by_total = max(total - taken, taken / 4)  # A job that is overdue is not about to end.
    return (1 - done) * by_total + done * by_pace
