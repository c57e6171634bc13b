"""The runs that a farm starts by itself after a branch's run.

It bisects findings to their commits, confirms suspected slowdowns with paired timing, reruns the ops that a fault
left unjudged, and tests all ops after a device's toolchain has changed.
"""

import hashlib
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

from farm.runs.bisection import Bisection, is_traceable
from farm.runs.conclusion import Conclusion
from farm.runs.libraries import Libraries
from farm.runs.roster import Roster
from farm.runs.run_status import final_report
from farm.runs.submission_queue import SubmissionQueue
from results.model.job_kinds import JobKind, in_job_order
from results.model.plans import ops_option
from results.model.regressions import presumed_blame
from results.model.reports import Finding
from results.model.runs import FaultCode, Run, Source, Unjudged
from results.model.submissions import Submission, SubmissionState
from results.queries.overview import Overviews
from results.queries.run_history import RunHistory
from results.queries.timing_history import Series, Timings
from results.rules.findings import counts_against
from results.rules.timing_trends import Suspicion, suspicion
from results.store.database import Database
from results.store.run_store import RunStore
from results.store.triage_store import Triage
from results.wording import change_of_environment

TICK_SECONDS = 5
MAX_CONFIRMATIONS = 8  # After one run. The largest changes go first, and the others wait for the next run.
CATCH_UP_TRIES = 3  # For each new commit on the branch.
RECENT_RETRIES = 100
QUIET_RUNS = 5  # After an op's paired timing, this many of its runs must pass before it is confirmed again.


@dataclass
class FollowUp:
    database: Database
    libraries: Libraries
    submissions: SubmissionQueue
    roster: Roster

    def __post_init__(self) -> None:
        self._triage = Triage(self.database)

    def submit_due(self) -> None:
        self.submissions.ended.wait(TICK_SECONDS)
        self.submissions.ended.clear()
        runs = RunStore(self.database)
        for library, served in self.libraries.items():
            Conclusion(self.database, served.mirror.repository).update_overtakers(library)
            for run in runs.awaiting_follow_up(library):
                if self._trace(run):
                    self._confirm_slowdowns(run)
                    self._sweep_new_environments(run)
                    runs.mark_followed_up(run.id)
            for branch in RunHistory(self.database, library).branches():
                self._catch_up(library, branch)

    def _trace(self, run: Run) -> bool:
        """Bisects the run's findings that have several candidate commits. Returns True once all are traced."""
        if len(run.commits) <= 1 and not run.earlier:
            return True
        groups: dict[tuple[str, str | None, tuple[str, ...]], dict[int, Finding]] = defaultdict(dict)
        for number, finding in self._triage.unblamed(run.id).items():
            blame = presumed_blame(run, finding)
            if not blame.commit and is_traceable(finding, run):
                groups[finding.device, finding.since, blame.candidates][number] = finding
            elif not blame.commit and counts_against(finding, run):
                self._triage.blame(run.library, {number: blame})
        traced = [
            self.roster.serving(device) and self._bisect(replace(run.against(since), commits=commits), findings)
            for (device, since, commits), findings in groups.items()
        ]
        return all(traced)

    def _bisect(self, run: Run, findings: dict[int, Finding]) -> bool:
        """Replays the steps that have ended, and submits the next. Returns True once the bisection is over."""
        bisection, repeats = Bisection(run, findings), 0
        while step := bisection.next_step():
            # The key makes a step that was submitted before return that submission.
            key = f"bisection/{run.id}/{step.head}/{hashlib.sha256(repr(step).encode()).hexdigest()[:12]}/{repeats}"
            note = f"This is a step in bisecting the findings of run {run.id}."
            submission = self.submissions.add(
                step.to_submission(library=run.library, source=Source.BISECTION, key=key, note=note)
            )
            if not submission.state.is_final:
                return False
            report = final_report(self.database, submission.run)
            if submission.run and not report:  # It was cancelled a moment ago, and its report is still being made.
                return False
            if report and FaultCode.NO_WORKER in report.fault_codes:
                repeats += 1  # An offline device says nothing about the commit, so the step is run again.
            else:
                bisection.record(step, report)
        self._triage.blame(run.library, bisection.blames(self.libraries[run.library].mirror.repository.commit))
        return True

    def _catch_up(self, library: str, branch: str) -> None:
        """Compares the branch's newest commit with the commit at which each unjudged op was last judged.

        Each device has at most one such run at a time. A manual retry of an older commit also leads here, because
        that retry cannot take the commit's place in the branch's history.
        """
        submissions, roster = self.submissions, self.roster
        newest = self._triage.newest_run(library, branch)
        if not newest or not (waiting := Overviews(self.database).unjudged(newest)):
            return
        origins = {each.run: each for each in submissions.of_runs({entry.run for entry in waiting})}
        manual = submissions.latest(library, branch=branch, source=Source.MANUAL, limit=RECENT_RETRIES)
        retries = {each.retry_of: each.id for each in reversed(manual)}
        groups: dict[tuple[str, str, int | None], list[Unjudged]] = defaultdict(list)
        for entry in waiting:
            origin = origins.get(entry.run)
            retry = retries.get(origin.id) if origin else None
            if retry or (entry.is_due and not (origin and origin.state is SubmissionState.CANCELLED)):
                groups[entry.device, entry.base, retry].append(entry)
        with submissions.branch_lock:
            unfinished = [each for each in submissions.unfinished() if (each.library, each.branch) == (library, branch)]
            busy = {device for each in unfinished if each.source is Source.CATCH_UP for device in each.devices}
            tip = submissions.newest_on(library, branch)
            devices = roster.vendors(self.libraries[library].config)
            for (device, base, retry), entries in groups.items():
                if not tip or device in busy or device not in devices or not roster.serving(device):
                    continue
                wanted = Submission(
                    library=library,
                    source=Source.CATCH_UP,
                    branch=branch,
                    head=tip.head,
                    base=base,
                    ops=ops_option({entry.op for entry in entries}),
                    devices=(device,),
                    jobs=in_job_order(entry.kind for entry in entries),
                    note=f"Run {entries[0].run} could not judge these ops, so they were run again.",
                )
                keys = (f"catch-up/{branch}/{tip.head}/{base}/{device}/{retry}/{n}" for n in range(CATCH_UP_TRIES))
                if any(not submissions.add(replace(wanted, key=key)).state.is_final for key in keys):
                    busy.add(device)

    def _sweep_new_environments(self, run: Run) -> None:
        """Tests all ops on a device whose toolchain has changed, since the change selects no op by itself.

        Each environment is swept once, so a device whose workers have two does not start a sweep with every run.
        """
        branch = next((each.branch for each in self.submissions.of_runs([run.id])), None)
        if not branch or not self.libraries[run.library].config.sweep_new_environments:
            return
        report = None if run.is_sweep else RunStore(self.database).report(run.id)
        changes = report.environment_changes if report else ()
        for change in (each for each in changes if each.is_of_toolchain):
            digest = hashlib.sha256(repr(change.after).encode()).hexdigest()[:12]
            self._submit_for_tip(
                run.library,
                branch,
                source=Source.CATCH_UP,
                key=f"environment/{branch}/{change.device}/{digest}",
                ops="all",
                devices=(change.device,),
                jobs=tuple(kind for kind in JobKind if not (kind.traits.is_timed or kind.traits.records_lines)),
                note=f"All ops were tested because of {change_of_environment(change)}.",
            )

    def _confirm_slowdowns(self, run: Run) -> None:
        """Submits paired timing for ops whose times along the branch show a step or a slow drift upwards."""
        submissions = self.submissions
        branch = next((each.branch for each in submissions.of_runs([run.id])), None)
        timings = Timings(self.database)
        if not branch or run.source is Source.CONFIRMATION or not (ops := timings.timed_in(run.id)):
            return
        asked: dict[tuple[str, str], float] = {}
        for earlier in reversed(submissions.latest(run.library, branch=branch, source=Source.CONFIRMATION, limit=500)):
            asked |= {(earlier.devices[0], op): earlier.run or float("inf") for op in str(earlier.ops).split(",")}
        suspects: dict[tuple[str, str], list[tuple[Series, Suspicion]]] = defaultdict(list)
        for op in ops:
            for series in timings.series(run.id, [op]):
                points = series.unexplained
                is_due = series.points[-1].run == run.id and asked.get((series.device, op), 0) < (
                    points[-QUIET_RUNS].run if len(points) >= QUIET_RUNS else 0
                )
                if is_due and (found := suspicion(points, run.settings.least_change)):
                    suspects[series.device, found.before.commit].append((series, found))
        ranked = sorted(suspects.items(), key=lambda item: -max(found.change for _, found in item[1]))
        for (device, base), own in ranked[:MAX_CONFIRMATIONS]:
            what = "gradually" if all(found.is_creep for _, found in own) else "in one step"
            self._submit_for_tip(
                run.library,
                branch,
                source=Source.CONFIRMATION,
                key=f"confirmation/{run.id}/{device}/{base}",
                base=base,
                # Whole ops are timed, because their stored times are replaced.
                ops=ops_option({series.op for series, _ in own}),
                devices=(device,),
                jobs=(JobKind.PERFORMANCE,),
                note=f"These times rose {what} on {branch}, so they were measured again with paired timing.",
            )

    def _submit_for_tip(self, library: str, branch: str, **fields: Any) -> None:
        """Submits a run of the branch's newest commit. The lock keeps a newer one from arriving in between."""
        with self.submissions.branch_lock:
            if tip := self.submissions.newest_on(library, branch):
                self.submissions.add(Submission(library=library, branch=branch, head=tip.head, **fields))
