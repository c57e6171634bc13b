"""Says what a run's results show before it has a verdict, or when it is stopped without one."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from results.model.cases import Outcome, Try
from results.model.grouping import group_values
from results.model.progress import Confirmation, EarlyFailure, UnfinishedOp
from results.model.reports import Finding
from results.model.runs import Comparison, Job, JobState, Side


def first_failures(tries: Iterable[Try]) -> dict[str | None, Try]:
    """The first failing try of each op. A case without an op is under None."""
    failing = [(op, each) for each in tries if each.outcome.is_bad for op in each.case.ops or (None,)]
    return dict(reversed(failing))


def tests_the_head(job: Job) -> bool:
    """Whether the job is the head's first try of its own cases, and their outcomes are judged."""
    task = job.task
    return job.side is Side.HEAD and task.kind.traits.judges_cases and not (job.is_retry or task.variant or task.since)


def jobs_giving_way(jobs: Iterable[Job], added: Sequence[Job]) -> set[int]:
    """The ids of the waiting jobs that should let newly `added` accuracy jobs pass, which confirm failures."""
    devices = {each.device for each in added if each.task.kind.traits.checks_accuracy}
    return {job.id for job in jobs if job.state is JobState.QUEUED and job.device in devices}


def decided(
    pending: Iterable[EarlyFailure], comparison: Comparison, counting: Sequence[Finding], next_jobs: Sequence[Job]
) -> Iterator[EarlyFailure]:
    """Confirms or dismisses each failure whose op needs no further try. `counting` has the failures that count."""
    tasks = (job.task for job in (*next_jobs, *comparison.unfinished))
    undecided = [task for task in tasks if not (task.paired or task.is_beyond_tests)]
    for failure in pending:
        if any(failure.op is None or task.covers([failure.op]) for task in undecided):
            continue
        own = [each for each in counting if failure.op in (None, each.op)]
        if finding := min(own, key=lambda each: each.case != failure.case, default=None):
            yield replace(failure, case=finding.case, message=finding.message, confirmation=Confirmation.CONFIRMED)
        else:
            yield replace(failure, confirmation=Confirmation.DISMISSED)


def unfinished_ops(job: Job, tries: Iterable[Try]) -> Iterator[UnfinishedOp]:
    """Counts, by op, the outcomes that stopped jobs had sent. `job` is any one of them."""
    outcomes = group_values((op, each.outcome) for each in tries if not each.case.is_import for op in each.case.ops)
    for op, own in sorted(outcomes.items()):
        passed, failed = own.count(Outcome.PASSED), sum(each.is_bad for each in own)
        counts = {"passed": passed, "failed": failed, "compiled": own.count(Outcome.COMPILED)}
        yield UnfinishedOp(
            op=op, device=job.device, job=job.task.kind, skipped=len(own) - sum(counts.values()), **counts
        )
