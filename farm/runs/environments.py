"""Adds to a report how its environments differ: from side to side, and from those of earlier runs."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property

from farm.git.repository import Repository
from farm.planning.planner import Planner
from results.model.environments import Environment, EnvironmentChange
from results.model.reports import BREAKAGES, FAILURES, Finding, Report
from results.model.runs import Comparison, Source
from results.queries.overview import Overview, Overviews
from results.rules.causes import cause
from results.rules.environment_changes import EarlierPass, change_between
from results.rules.verdict import with_earlier
from results.store.database import Database
from results.store.observations import Observations
from results.store.package_lists import with_packages
from results.store.run_store import RunStore
from results.wording import change_of_environment, environment


def toolchain_changes(database: Database, comparisons: Sequence[Comparison]) -> Iterator[EnvironmentChange]:
    """Yields what differs between the base's toolchain and the head's, on each device on which both have started."""
    sides = ((each.device, each.base.environment, each.head.environment) for each in reversed(comparisons))
    for device, (base, head) in sorted({device: (base, head) for device, base, head in sides if base and head}.items()):
        yield _change(database, device, base, head)


def _change(database: Database, device: str, before: Environment, after: Environment) -> EnvironmentChange:
    return change_between(device, with_packages(database, before), with_packages(database, after))


class NewEnvironments:
    """Finds the failures of a run that a change of environment caused.

    Head and base both run in the new environment, so such a failure looks as if it had always been there. What gives
    it away is an earlier run in which the same code passed in another environment.
    """

    def __init__(self, database: Database, repository: Repository, report: Report, previous: int) -> None:
        self._database = database
        self._repository = repository
        self._report, self._run = report, report.run
        self._previous = previous
        self._now = dict(report.environments)
        self._overviews = Overviews(database)
        self._changes = cache(self._changes_since)
        self._earlier = cache(self._earlier_pass)

    def marked(self, already_open: Collection[object]) -> Report:
        """Returns the report with its changes of environment, and with the failures that they caused marked."""
        # An update of other packages is listed only if it broke something.
        changes = [each for each in self._changes(self._previous).values() if each.is_of_toolchain]
        notes = [
            f"{each.device} has a new environment, so its times start a new series. It was: {environment(each.before)}."
            for each in changes
            if each.after.card and environment(each.before) != environment(each.after)
        ]
        caused = []
        for finding in self._report.findings:
            if self._is_suspect(finding) and finding.identity not in already_open and (change := self._blame(finding)):
                words = change_of_environment(change)
                caused.append(replace(finding, new=False, environment_change=words, cause=cause(finding)))
                changes.append(change)
        report = with_earlier(self._report, caused, ()) if caused else self._report
        return replace(report, environment_changes=tuple(dict.fromkeys(changes)), notes=(*report.notes, *notes))

    def _is_suspect(self, finding: Finding) -> bool:
        """A sweep's base can be older than a case that passed since, so there even a new failure may be no commit's."""
        has_old_base = self._run.source in (Source.SWEEP, Source.CATCH_UP)
        if finding.new:
            return has_old_base and finding.kind in FAILURES and not (finding.since or finding.passed_on_base)
        return finding.kind in BREAKAGES and not finding.since

    def _blame(self, finding: Finding) -> EnvironmentChange | None:
        for run_id in self._runs_of_op(finding):
            earlier = self._earlier(run_id) if finding.device in self._changes(run_id) else None
            if earlier and earlier.has_passed(finding) and self._is_unchanged(finding, earlier.report):
                return self._changes(run_id)[finding.device]
        return None

    def _runs_of_op(self, finding: Finding) -> list[int]:
        """The runs that may have judged the finding's case last, the newest first."""
        cell = self._overview.cells.get((finding.op or "", finding.device))
        latest = (cell.speed_run if finding.job.traits.runs_benchmarks else cell.accuracy_run) if cell else None
        return sorted({latest or self._previous, *self._runs_at_base}, reverse=True)

    def _is_unchanged(self, finding: Finding, earlier: Report) -> bool:
        """Whether this run saw the failure at the earlier run's commit too, or no commit since then affects the op."""
        run, then = self._run, earlier.run.head
        failing = [run.head.sha, *([] if finding.new or not run.base else [run.base.sha])]
        if then.sha in failing or (not finding.new and self._was_compared(finding, then.sha)):
            return True
        return self._repository.has_tree(then.tree) and self._planner.was_passed_over(finding, then.tree)

    def _was_compared(self, finding: Finding, commit: str) -> bool:
        part = None if self._report.problems else self._run.earlier.get(commit)
        return bool(part and finding.job in part.kinds and finding.op in (part.ops.get(finding.device) or ()))

    def _changes_since(self, run_id: int) -> dict[str, EnvironmentChange]:
        before = self._overviews.environments(run_id)
        pairs = ((device, before.get(device), now) for device, now in self._now.items())
        changes = (_change(self._database, device, then, now) for device, then, now in pairs if then and then != now)
        return {each.device: each for each in changes if each.differences}

    def _earlier_pass(self, run_id: int) -> EarlierPass | None:
        report = RunStore(self._database).report(run_id)
        return EarlierPass(report) if report and not report.run.imported else None

    @cached_property
    def _runs_at_base(self) -> list[int]:
        found = RunStore(self._database).at(self._run.library, self._run.base.sha) if self._run.base else []
        return [run_id for run_id in found if run_id <= self._previous]

    @cached_property
    def _overview(self) -> Overview:
        return self._overviews.at(self._previous)

    @cached_property
    def _planner(self) -> Planner:
        return Planner(self._repository, self._run, Observations(self._database).of(self._run.library))
