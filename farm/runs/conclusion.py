"""Judges a run whose jobs have ended, stores its report, and updates the branch's open and fixed findings."""

import contextlib
import logging
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

from farm.errors import BadInput
from farm.git.repository import Repository
from farm.git.sources import read_code
from farm.health import is_outage
from farm.planning.planner import Planner, observe
from farm.runs.early_results import with_unjudged_results
from farm.runs.environments import NewEnvironments, toolchain_changes
from results.model.figures import TrackedFinding
from results.model.grouping import group_values
from results.model.reports import FAILURES, Finding, Kind, Report, Verdict
from results.model.runs import Comparison, Run, Side, Unjudged
from results.queries.overview import Overviews
from results.rules.findings import counts_against
from results.rules.fixes import FindingChanges, finding_changes
from results.rules.known_failures import KnownFailures
from results.rules.line_coverage import CommitSource
from results.rules.timing_trends import times_of
from results.rules.unjudged import unjudged_changes
from results.rules.verdict import faults, judge, with_earlier
from results.store.database import Database, now
from results.store.job_store import JobStore, by_comparison
from results.store.observations import Observations
from results.store.run_store import RunStore
from results.store.triage_store import Triage
from results.wording import count, some

log = logging.getLogger(__name__)

MAX_NOTES = 3
_HISTORY_LOCKS: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)  # By library.


class Conclusion:
    def __init__(self, database: Database, repository: Repository) -> None:
        self._database = database
        self._repository = repository
        self._runs = RunStore(database)
        self._overviews = Overviews(database)
        self._observations = Observations(database)
        self._is_ancestor = cache(repository.is_ancestor)
        self._run_of = cache(self._runs.get)

    def store(
        self, run: Run, comparisons: Sequence[Comparison], left_out: Collection[str] = (), *, is_stopped: bool = False
    ) -> Report:
        """Judges and stores the run. `left_out` names the optional devices that were offline."""
        own = [each for each in comparisons if not each.since]
        code = self._code(run, own)
        alone = judge(run, own, code, left_out)
        earlier = self._against_earlier_bases(alone, comparisons, left_out)
        problems = list(faults([each for each in comparisons if each.since], left_out))
        with self._changing_history(run):
            previous = self._runs.nearest(run, self._repository.ancestry(run.head))
            still_open = self._overviews.unfixed(previous) if previous else []
            changes = self._finding_changes(with_earlier(alone, earlier, problems), own, code, still_open)
            repeated = {finding.identity for finding in changes.repeated}
            # A finding that an earlier run already reported for its own commit is not blamed on this one.
            report = with_earlier(
                alone, [replace(each, new=each.identity not in repeated) for each in earlier], problems
            )
            report = replace(report, notes=(*report.notes, *self._known_failures_that_pass(run, own, still_open)))
            if run.compares_toolchains:
                report = replace(report, toolchains=tuple(toolchain_changes(self._database, own)))
            already_open: set[object] = {problem.finding.identity for problem in still_open}
            if previous and not run.named_toolchains:
                report = NewEnvironments(self._database, self._repository, report, previous).marked(already_open)
            if run.is_sweep and run.base and not run.named_toolchains:
                report = self._count_misses(report, previous, already_open)
            waiting = self._overviews.unjudged(previous) if previous and run.is_history else []
            unjudged = self._unjudged(report, comparisons, waiting)
            report = replace(report, notes=(*report.notes, *_notes(run, set(waiting) - set(unjudged[1]))))
            report = replace(report, time_spent=JobStore(self._database).time_spent(run.id))
            if is_stopped:
                report = with_unjudged_results(self._database, report, own)
            # This comes before the verdict, since nothing is repeated after that.
            if run.cases is None and not (run.untrusted or run.named_toolchains):
                self._observations.add(run.library, observe(own, code), is_sweep=run.is_sweep and run.is_history)
            self._runs.finish(
                report,
                code,
                previous=previous,
                still_open=changes.repeated,
                fixed=changes.fixed,
                renames=changes.renames,
                unjudged=unjudged,
                times=times_of(report, own) if run.is_history else {},
                follows=lambda commit: self._is_ancestor(run.head.sha, commit),
            )
        return Triage(self._database).excused(self._overviews.with_carried(report))

    def store_unjudged(self, run: Run, reason: str) -> Report:
        """Stores an incomplete verdict for a run that cannot be judged, and leaves all its ops to later runs."""
        report = Report(run=run, verdict=Verdict.INCOMPLETE, problems=(reason,))
        seen = self._observations.of(run.library)
        unjudged = [
            Unjudged(device=device, kind=kind, op=op, base=run.base.sha, is_due=True)
            for device, ops in run.ops.items()
            for kind in run.kinds_on(device)
            if kind.traits.judges_cases
            for op in ops or {op for op, _ in seen}
            if run.base and run.is_history
        ]
        with self._changing_history(run):
            follows: Callable[[str], bool] = partial(self._is_ancestor, run.head.sha)
            try:
                previous = self._runs.nearest(run, self._repository.ancestry(run.head))
            except BadInput:  # A damaged repository may be the very reason why the run cannot be judged.
                previous, follows = self._runs.last_before(run), lambda _: True
            self._runs.finish(
                report,
                CommitSource(),
                previous=previous,
                still_open=(),
                fixed=(),
                unjudged=(unjudged, ()),
                follows=follows,
            )
        return report

    def update_overtakers(self, library: str) -> None:
        """Completes the updates of later runs that a crash, or an outage of the store, has interrupted."""
        if self._runs.outdated(library):
            with _HISTORY_LOCKS[library]:
                self._update_outdated(library)

    @contextlib.contextmanager
    def _changing_history(self, run: Run) -> Iterator[None]:
        """A run's place in a branch's history depends on which runs have finished, so those finish one at a time."""
        if not run.is_history:
            yield
            return
        with _HISTORY_LOCKS[run.library]:
            self._update_outdated(run.library)
            yield
            self._update_outdated(run.library)

    def _update_outdated(self, library: str) -> None:
        for run_id, previous in self._runs.outdated(library):
            try:
                self._update_overtaker(run_id, previous)
            except Exception as error:
                if is_outage(error):
                    raise
                log.exception("run %d could not be updated", run_id)  # Trying again would block all later runs.
            self._runs.mark_up_to_date(run_id)

    def _code(self, run: Run, comparisons: Sequence[Comparison]) -> CommitSource:
        return read_code(self._repository, run, [each for each in comparisons if each.is_usable])

    def _against_earlier_bases(
        self, report: Report, comparisons: Sequence[Comparison], left_out: Collection[str]
    ) -> list[Finding]:
        """Returns the findings that only an earlier base reveals. Each names the latest base that reveals it."""
        run, found = report.run, {}
        counting = {finding.identity for finding in report.findings if counts_against(finding, run)}
        failing = {
            (each.device, result.case.id)
            for each in comparisons
            for result in each.base.results.tries
            if not each.since and result.outcome.is_bad
        }
        for since, part in sorted(run.earlier.items(), key=lambda item: -len(item[1].commits)):
            own = [each for each in comparisons if each.since == since]
            for finding in judge(part, own, self._code(part, own), left_out).findings:
                if counts_against(finding, part) and finding.identity not in counting:
                    is_on_base = finding.kind in FAILURES and (finding.device, finding.case) in failing
                    found[finding.identity] = replace(finding, since=since, is_on_base=is_on_base)
        return list(found.values())

    def _finding_changes(
        self, report: Report, comparisons: Sequence[Comparison], code: CommitSource, problems: list[TrackedFinding]
    ) -> FindingChanges:
        opened_in = {problem.id: problem.opened_in for problem in problems}

        def predates(finding: int, commit: str) -> bool:
            opener = self._run_of(opened_in[finding])
            return bool(opener and self._is_ancestor(opener.head.sha, commit))

        return finding_changes(
            {problem.id: problem.finding for problem in problems}, report, comparisons, code, predates
        )

    def _unjudged(
        self, report: Report, comparisons: Sequence[Comparison], waiting: list[Unjudged]
    ) -> tuple[list[Unjudged], list[Unjudged]]:
        @cache
        def all_ops() -> list[str]:
            return sorted({*Planner(self._repository, report.run, {}).all_ops(), *(each.op for each in report.ops)})

        if not report.run.is_history:
            return [], []
        return unjudged_changes(report.run, comparisons, waiting, all_ops, self._is_ancestor)

    def _update_overtaker(self, run_id: int, previous: int) -> None:
        """Updates a later commit's run that finished first, since it was matched against outdated open findings."""
        report, jobs = self._runs.report(run_id), JobStore(self._database)
        if not report or not (report.environments or report.findings):  # It has no results, or was never judged.
            return
        comparisons = [jobs.comparison(own) for own in by_comparison(jobs.of_run(run_id)).values()]
        own = [each for each in comparisons if not each.since]
        changes = self._finding_changes(report, own, self._code(report.run, own), self._overviews.unfixed(previous))
        self._runs.amend(run_id, changes, self._unjudged(report, comparisons, self._overviews.unjudged(previous)))

    def _known_failures_that_pass(
        self, run: Run, comparisons: Sequence[Comparison], still_open: Sequence[TrackedFinding]
    ) -> Iterator[str]:
        known = KnownFailures(Triage(self._database).decisions(run.library), now().date())
        failing = [each.finding for each in still_open]
        passing = ((each.device, case) for each in comparisons for case in known.passing_again(run, each, failing))
        for device, cases in group_values(dict.fromkeys(passing)).items():
            yield f"On {device}, {count(len(cases), 'known failure')} passed again: {some(cases, 3)}."

    def _count_misses(self, report: Report, previous: int | None, already_open: set[object]) -> Report:
        """Marks the failures that a sweep found and that test selection had skipped, to measure the selection."""
        run = report.run
        planner = Planner(self._repository, run, self._observations.of(run.library))
        earlier = self._overviews.at(previous) if previous else None

        def is_missed(finding: Finding) -> bool:
            if finding.kind is Kind.MISMATCH and run.settings.conformance and run.settings.conformance.when != "always":
                return False  # No selection would have found it.
            if finding.kind not in FAILURES or not finding.op or finding.identity in already_open:
                return False
            if finding.environment_change:
                return False
            cell = earlier.cells.get((finding.op, finding.device)) if earlier else None
            then = earlier.runs[cell.accuracy_run] if earlier and cell and cell.accuracy_run else None
            last = then.head if then and not then.imported else None
            since = run.against(finding.since).base if finding.new else last
            return bool(
                since and self._repository.has_tree(since.tree) and planner.was_passed_over(finding, since.tree)
            )

        findings = tuple(replace(finding, missed=is_missed(finding)) for finding in report.findings)
        return replace(report, findings=findings, selection_misses=sum(finding.missed for finding in findings))


def _notes(run: Run, waiting: Collection[Unjudged]) -> Iterator[str]:
    for since, part in run.earlier.items():
        ops = sorted({op for plan in part.plans.values() for op in plan.reasons})
        yield f"Also compared with {since[:10]}, since a commit after it was not judged for {some(ops)}."
    by_base = defaultdict(set)
    for entry in sorted(waiting, key=lambda entry: entry.run):
        if entry.device in run.vendors and entry.base != run.commit(Side.BASE).sha:
            by_base[entry.base[:10], entry.device].add(entry.op)
    for (base, device), own in list(by_base.items())[:MAX_NOTES]:
        yield (
            f"An earlier run did not judge {some(sorted(own))} on {device}. "
            f"Running these ops with `--base {base}` makes up for it."
        )
