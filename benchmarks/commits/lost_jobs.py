"""Judges a finished run again from its stored results, as if a job had faulted or the run had been stopped."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from farm.git.repository import Repository
from farm.git.sources import read_code
from results.model.grouping import group_values
from results.model.reports import Verdict
from results.model.runs import Comparison, Job, JobState, Run
from results.rules.next_jobs import follow_ups
from results.rules.verdict import judge
from results.store.job_store import JobStore, by_comparison


def verdicts_with_lost_jobs(store: JobStore, repository: Repository, run: Run) -> Iterator[tuple[str, Verdict]]:
    """Yields two verdicts for each job: one without that job, and one without it and all later jobs."""
    jobs = store.of_run(run.id)
    for position, job in enumerate(jobs):
        for what, lost in (("faults", [job]), ("and all later jobs are stopped", jobs[position:])):
            comparisons = [_settled(store, run, own, lost) for own in by_comparison(jobs).values()]
            code = read_code(repository, run, [each for each in comparisons if each.is_usable])
            yield f"job {position + 1} {what}", judge(run, comparisons, code).verdict


def _settled(store: JobStore, run: Run, done: Sequence[Job], lost: Collection[Job]) -> Comparison:
    """Adds follow-up jobs as the coordinator would. A job that the real run did not need has no results either."""
    kept = group_values(((job.side, job.task), job) for job in done if job not in lost)

    def ended(job: Job) -> Job:
        same = kept[job.side, job.task]
        return same.pop(0) if same else replace(job, state=JobState.FAULT, attempt=0, reused_from=None)

    jobs = [ended(job) for job in done if job.estimate]  # Only first jobs have an estimate.
    while more := follow_ups(run, comparison := store.comparison(jobs)):
        jobs += map(ended, more)
    return comparison
