"""Finds the cases that a commit's change to the settings would break or stop running.

A commit is judged with its base's settings, so its own would otherwise take effect unchecked at the next commit.
"""

from collections.abc import Iterator
from dataclasses import replace

from results.model.cases import CONFORMANCE
from results.model.job_kinds import JobKind
from results.model.reports import Finding, Kind
from results.model.runs import Comparison, Job, Run
from results.model.tasks import Variant
from results.rules.accuracy import KINDS, findings_of
from results.rules.case_history import is_hidden
from results.rules.retries import CaseStatus, SuiteComparison

FOR_ALL_JOBS = ("source", "tests", "benchmarks", "env", "timeout", "preset", "build", "build_inputs", "build_timeout")


def jobs(run: Run, comparison: Comparison) -> list[Job]:
    """Repeats the head's jobs with the head's settings, if those affect them. A later call gives their retries."""
    if not _changed_keys(run, comparison.kind) or run.cases is not None or not comparison.is_usable:
        return []
    if comparison.new_settings.jobs:
        cases = SuiteComparison(comparison, comparison.new_settings, comparison.head)
        return cases.retries([case for case, before in cases.ancestors.items() if not before.bad])
    first = comparison.head.first_jobs
    return [job.follow_up(replace(job.task, variant=Variant.NEW_SETTINGS, conformance=False)) for job in first]


def findings(run: Run, comparison: Comparison) -> Iterator[Finding]:
    if not comparison.new_settings.jobs:
        return
    cases = SuiteComparison(comparison, comparison.new_settings, comparison.head)
    cause = f"with this commit's change to {', '.join(_changed_keys(run, comparison.kind))} in its settings"
    for case, before in cases.base.items():
        if before.bad or before.never_ran or before.case.file == CONFORMANCE or not comparison.has_judged(before.case):
            continue
        after = next(iter(cases.successors.get(case, ())), None)
        if after and after.bad and cases.standing(after.case.id) is CaseStatus.NEW:
            first = after.bad[0]
            kind, message = KINDS[first.outcome], f"fails {cause}: {first.message}"
            yield from findings_of(comparison, before.case, kind, message, detail=first.detail, passed_on_base=True)
        elif not ((after and after.ever_passed) or before.case.is_import):
            broken = (file for file in cases.broken_imports if is_hidden(before.case, [file]))
            errors = (cases.head[file].bad[0].message for file in broken)
            why = after.tries[0].message if after else next(errors, "")
            message = f"will no longer run {cause}" + (f": {why}" if why else "")
            yield from findings_of(comparison, before.case, Kind.LOST_TEST, message)


def narrowings(run: Run) -> Iterator[Finding]:
    """Reports new settings that reduce testing. They apply to all devices, so they are reported on the first."""
    for narrowing in run.narrowings:
        for op in narrowing.ops or (None,):
            yield Finding(
                kind=Kind.LOST_TEST,
                op=op,
                device=next(iter(run.vendors)),
                case=narrowing.entry,
                new=True,
                job=JobKind.ACCURACY,
                message=f"with this entry in the settings, {narrowing.effect}",
                is_setting=True,
            )


def _changed_keys(run: Run, kind: JobKind) -> list[str]:
    if not run.next_settings or not kind.traits.has_outcomes:
        return []
    keys = (*FOR_ALL_JOBS, *kind.traits.own_settings)
    return [key for key in keys if getattr(run.next_settings, key) != getattr(run.settings, key)]
