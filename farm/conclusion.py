"""Judges a run whose jobs are over, and gives it its place in the library's history."""

from collections.abc import Sequence
from dataclasses import replace

from farm.code import read_code
from farm.git import Repository
from farm.planning import Planner, observe
from results.report import FAILURES, Finding, Kind, Report
from results.rules.fixes import fixed
from results.rules.steps import times_of
from results.rules.verdict import judge
from results.runs import Comparison, Run, Source
from results.store.database import Database
from results.store.jobs import JobStore, by_comparison
from results.store.observations import Observations
from results.store.overview import Overviews
from results.store.runs import RunStore
from results.store.triage import Triage
from results.wording import environment


class Conclusion:
    def __init__(self, database: Database, repository: Repository) -> None:
        self._database = database
        self._repository = repository
        self._runs = RunStore(database)
        self._overviews = Overviews(database)
        self._observations = Observations(database)

    def store(self, run: Run, comparisons: Sequence[Comparison]) -> Report:
        code = read_code(self._repository, run, [each for each in comparisons if each.is_usable])
        report = judge(run, comparisons, code)
        previous = self._runs.nearest(run, self._repository.ancestry(run.head))
        still_open = self._open_at(previous)
        if run.is_sweep and run.base:
            report = self._count_misses(report, previous, {finding.identity for finding in still_open.values()})
        if previous:
            report = self._mark_new_environments(report, previous)
        gone = list(fixed(still_open.items(), report, comparisons, code)) if run.cases is None else []
        overtakers = self._runs.finish(
            report,
            code,
            previous=previous,
            still_open=list(still_open.values()),
            fixed=gone,
            times=times_of(report, comparisons) if run.is_history else {},
            follows=lambda commit: self._repository.is_ancestor(run.head.sha, commit),
        )
        if overtakers:
            self._catch_up(run, overtakers)
        if run.cases is None and not run.untrusted:
            self._observations.add(run.library, observe(comparisons, code), is_sweep=run.is_sweep and run.is_history)
        return Triage(self._database).excused(self._overviews.with_carried(report))

    def _open_at(self, run_id: int | None) -> dict[int, Finding]:
        troubles = self._overviews.unfixed(run_id) if run_id else []
        return {trouble.id: trouble.finding for trouble in troubles}

    def _catch_up(self, run: Run, overtakers: Sequence[int]) -> None:
        """Runs of later commits that finished first may have seen this one's findings, or seen them fixed."""
        opened = {each.id: each.finding for each in self._overviews.unfixed(run.id) if each.opened_in == run.id}
        jobs = JobStore(self._database)
        for later in overtakers:
            if not opened or not (report := self._runs.report(later)):
                return
            gone = []
            if report.run.cases is None and report.run.source is not Source.CONFIRMATION:
                comparisons = [jobs.comparison(own) for own in by_comparison(jobs.of_run(later)).values()]
                comparisons = [
                    each for each in comparisons if each.is_usable and each.device in dict(report.environments)
                ]
                code = read_code(self._repository, report.run, comparisons)
                gone = list(fixed(opened.items(), report, comparisons, code))
            self._runs.amend(later, already_open={finding.identity for finding in opened.values()}, fixed=gone)
            opened = {number: finding for number, finding in opened.items() if number not in gone}

    def _mark_new_environments(self, report: Report, previous: int) -> Report:
        before = self._overviews.environments(previous)
        notes = [
            f"{device} has a new environment, so its times start a new series. It was: {environment(before[device])}."
            for device, now in report.environments
            if now.card and device in before and environment(before[device]) != environment(now)
        ]
        return replace(report, notes=(*report.notes, *notes))

    def _count_misses(self, report: Report, previous: int | None, already_open: set[object]) -> Report:
        """Marks the failures that selection would not have run, since the base or since their op last ran."""
        run = report.run
        planner = Planner(self._repository, run, self._observations.of(run.library))
        earlier = self._overviews.at(previous) if previous else None

        def is_missed(finding: Finding) -> bool:
            if finding.kind is Kind.MISMATCH and run.settings.conformance and run.settings.conformance.when != "always":
                return False  # No selection would have found it.
            if finding.kind not in FAILURES or not finding.op or finding.identity in already_open:
                return False
            cell = earlier.cells.get((finding.op, finding.device)) if earlier else None
            then = earlier.runs[cell.accuracy_run] if earlier and cell and cell.accuracy_run else None
            last = then.head if then and not then.imported else None
            since = run.base if finding.new else last
            return bool(
                since and self._repository.has_tree(since.tree) and planner.was_passed_over(finding, since.tree)
            )

        findings = tuple(replace(finding, missed=is_missed(finding)) for finding in report.findings)
        return replace(report, findings=findings, selection_misses=sum(finding.missed for finding in findings))
