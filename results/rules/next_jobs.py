"""Decides which further jobs a comparison needs, given its results so far."""

from collections.abc import Collection
from dataclasses import replace

from results.model.runs import Comparison, Job, Run, Side
from results.rules import head_settings
from results.rules.analysis import Analysis
from results.rules.base_tests import BaseTests
from results.rules.retries import retries


def follow_ups(run: Run, comparison: Comparison, failing: Collection[str] = ()) -> list[Job]:
    """Call this whenever all of the comparison's jobs have ended, until it returns no more jobs.

    `failing` has the ops with a confirmed new failure on this device so far. They need less paired timing.
    """
    traits = comparison.kind.traits
    if not ((traits.has_outcomes or traits.only_compiles) and comparison.is_usable):
        return []
    if run.base and not comparison.base.jobs and any(each.outcome.is_bad for each in comparison.head.results.tries):
        # The base lacks these ops, but whether the commit is blamed also depends on whether the base can be imported.
        return [replace(job.follow_up(job.task, reusable=True), side=Side.BASE) for job in comparison.head.first_jobs]
    if traits.only_compiles:  # A compiler gives the same answer each time, so nothing is retried.
        return []
    analysis = Analysis(run, comparison)
    jobs = retries(comparison, analysis.cases, failing) or analysis.beyond_tests.jobs()
    # These come last, because they change the head's checkout or settings, which ends its shared import.
    return jobs or BaseTests(analysis).jobs() or head_settings.jobs(run, comparison)
