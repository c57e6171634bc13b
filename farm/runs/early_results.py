"""Confirms failures while a run is in progress, and keeps what a stopped run had seen but could not judge."""

from collections.abc import Sequence
from dataclasses import replace

from results.model.progress import Confirmation, UnfinishedOp
from results.model.reports import BREAKAGES, Report
from results.model.runs import Comparison, Job, Run
from results.rules.accuracy import Outcomes
from results.rules.compiling import Compilations
from results.rules.early_results import decided, tests_the_head, unfinished_ops
from results.rules.findings import counts_against
from results.store.database import Database
from results.store.early_failures import EarlyFailures
from results.store.job_store import JobStore
from results.store.triage_store import Triage


def confirm_failures(database: Database, run: Run, comparison: Comparison, next_jobs: Sequence[Job]) -> None:
    """Call this whenever all of a comparison's jobs have ended, with the jobs that it still needs."""
    store, place = EarlyFailures(database), (comparison.device, comparison.kind, Confirmation.PENDING)
    pending = [each for each in store.of(run.id) if (each.device, each.job, each.confirmation) == place]
    if pending and comparison.is_usable and not comparison.since:
        is_compiled = comparison.kind.traits.only_compiles
        failures = Compilations(run, comparison).errors() if is_compiled else Outcomes(comparison).failures()
        found = Triage(database).excused_findings(run, failures)
        counting = [each for each in found if counts_against(each, run)]
        store.update(run.id, decided(pending, comparison, counting, next_jobs))


def failing_ops(database: Database, run: Run, device: str) -> set[str]:
    confirmed = (each for each in EarlyFailures(database).of(run.id) if each.confirmation is Confirmation.CONFIRMED)
    return {each.op for each in confirmed if each.op and each.device == device}


def with_unjudged_results(database: Database, report: Report, comparisons: Sequence[Comparison]) -> Report:
    """Adds what the stopped jobs had sent. It is kept out of the findings and figures, which later runs build on."""
    judged = {(each.device, each.job, each.op) for each in report.findings if each.kind in BREAKAGES and each.new}
    unconfirmed = tuple(
        each
        for each in EarlyFailures(database).of(report.run.id)
        if each.confirmation is Confirmation.PENDING and (each.device, each.job, each.op) not in judged
    )
    unfinished: list[UnfinishedOp] = []
    for comparison in comparisons:
        if stopped := [job for job in comparison.unfinished if tests_the_head(job)]:  # They may be shards of one op.
            tries = (each for job in stopped for each in JobStore(database).results_so_far(job).tries)
            unfinished += unfinished_ops(stopped[0], tries)
    return replace(report, unconfirmed=unconfirmed, unfinished=tuple(unfinished))
