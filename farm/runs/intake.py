"""Turns a farm's waiting submissions into runs, and ends each submission when its run does."""

import logging
import time
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial

from farm.config.farm_file import FarmConfig
from farm.errors import BadInput
from farm.planning.planner import check_op_names
from farm.planning.preparation import prepare
from farm.runs.coordinator import Coordinator
from farm.runs.libraries import Libraries
from farm.runs.roster import Roster
from farm.runs.scheduler import FailureCounter
from farm.runs.submission_queue import SubmissionQueue
from results.model.environments import DEFAULT_TOOLCHAIN
from results.model.problems import ProblemCode
from results.model.reports import Report
from results.model.runs import Source
from results.model.submissions import Submission, SubmissionState
from results.store.database import now
from results.store.run_store import RunStore
from results.wording import some

log = logging.getLogger(__name__)

TICK_SECONDS = 1
MAX_SKIPPED = 200  # How many of a branch's submissions are searched for the last one that had a run.


@dataclass
class Intake:
    config: FarmConfig
    libraries: Libraries
    submissions: SubmissionQueue
    roster: Roster
    coordinator: Coordinator

    def __post_init__(self) -> None:
        self._failures = FailureCounter("submission")
        self._started_at = self._resumed_at = time.monotonic()

    def resume_runs(self) -> None:
        """Resumes the runs that a restart interrupted, and those whose storing was never confirmed to us.

        Among them are runs that have a verdict, but whose submission has not ended. They still need `run_ended`.
        """
        self._resumed_at = time.monotonic()
        runs, known = RunStore(self.coordinator.database), self.coordinator.active()
        unfinished = self.submissions.unfinished()
        for submission in {each.id: each for each in (*self.submissions.with_open_run(), *unfinished)}.values():
            run = runs.get(submission.run) if submission.run and submission.run not in known else None
            if run and run.library in self.libraries:
                self.coordinator.resume(run, self.libraries[run.library].mirror.repository)
        for submission in unfinished:
            if submission.library not in self.libraries:
                self.submissions.cancel(submission.id, "the farm no longer serves this library")

    def start_next(self) -> None:
        """Plans and starts the most urgent waiting submission. A branch's runs start in the order of submission."""
        if time.monotonic() - self._resumed_at > self.config.lease_seconds:
            self.resume_runs()
        self.submissions.added.clear()
        if not (ready := list(filter(self._is_ready, self.submissions.unfinished()))):
            self.submissions.added.wait(TICK_SECONDS)
            return
        submission = min(ready, key=lambda each: (min(each.source.priority, Source.BRANCH.priority), each.id))
        try:
            self._start(submission)
        except BadInput as error:
            self.submissions.end(submission.id, SubmissionState.REFUSED, str(error))
        except Exception as error:
            if reason := self._failures.reason_to_give_up(submission.id, error):
                self.submissions.end(submission.id, SubmissionState.REFUSED, reason)

    def cancelled(self, run_ids: Collection[int]) -> dict[int, str]:
        return {
            each.run: f"the run was cancelled: {each.problem}"
            for each in self.submissions.of_runs(run_ids)
            if each.run and each.state is SubmissionState.CANCELLED
        }

    def run_ended(self, report: Report) -> None:
        run = report.run
        log.info("run %d, %s at %s: %s", run.id, run.library, run.head.short, report.verdict)
        for submission in self.submissions.of_runs([run.id]):
            was_upgraded = any(each.code is ProblemCode.DIFFERENT_ENVIRONMENTS for each in report.coded_problems)
            if was_upgraded and not submission.retry_of and not submission.state.is_final:
                self.submissions.retry(submission, None)  # Its workers were upgraded while it ran.
            self.submissions.end(submission.id, SubmissionState.DONE)

    def _is_ready(self, submission: Submission) -> bool:
        """On a farm without workers, a branch's commits wait for the first one. Other submissions time out."""
        if submission.state is not SubmissionState.WAITING:
            return False
        if submission.source is Source.SCHEDULE and not self.roster.offering(submission.named_toolchains):
            # On a new farm the workers with these toolchains may be about to join.
            return (now() - (submission.created_at or now())).total_seconds() > self.config.offline_seconds
        is_overdue = not submission.branch and time.monotonic() - self._started_at > self.config.offline_seconds
        return is_overdue or bool(self.roster.vendors(self.libraries.find(submission.library).config))

    def _start(self, submission: Submission) -> None:
        library = self.libraries.find(submission.library)
        if not (vendors := self.roster.vendors(library.config)):
            raise BadInput("the farm has no device yet, because no worker has ever connected to it")
        if unknown := [name for name in submission.devices if name not in (*vendors, *vendors.values())]:
            raise BadInput(f"unknown device {unknown[0]!r}. The devices are {some(list(vendors), 20)}.")
        named = {name for name in submission.devices if name not in vendors}
        if submission.devices:
            vendors = {key: vendor for key, vendor in vendors.items() if key in submission.devices or vendor in named}
        if submission.named_toolchains:
            vendors = self._with_toolchains(submission, vendors)
        request, repository = replace(submission, base=self._base_of(submission)), library.mirror.repository
        config, root, upstream = library.config.config, library.config.root, library.mirror.upstream
        with prepare(repository, request, vendors, config=config, root=root, upstream=upstream) as run:
            # A person typed these op names.
            if submission.source in (Source.MANUAL, Source.PULL_REQUEST, Source.SCHEDULE):
                check_op_names(repository, run)
            is_base_trusted = not submission.untrusted or (
                run.base and not run.has_heads_settings and library.mirror.is_on_a_branch(run.base.sha)
            )
            run = replace(
                run,
                settings=replace(run.settings, name=library.name),  # A commit must not pose as another library.
                source=submission.source,
                cards={
                    device: len(
                        self.roster.serving(device, isolated=submission.untrusted, toolchains=run.named_toolchains)
                    )
                    for device in vendors
                },
                untrusted=submission.untrusted,
                untrusted_base=not is_base_trusted,
                has_chosen_base=submission.source not in (Source.BRANCH, Source.SWEEP),
                options=("--server", self.config.link, "--library", library.name, *_toolchain_options(submission)),
                notes=(*run.notes, *([submission.note] if submission.note else [])),
            )
            self.coordinator.start(run, repository, partial(self.submissions.begin, submission_id=submission.id))

    def _with_toolchains(self, submission: Submission, vendors: dict[str, str]) -> dict[str, str]:
        """Keeps the devices that offer the submission's toolchains. A device that it names must offer them."""
        if submission.untrusted:
            raise BadInput("named toolchains run only commits of the repository's own branches, and not a fork's")
        offering = self.roster.offering(submission.named_toolchains)
        lacking = [device for device in vendors if device not in offering]
        if len(lacking) == len(vendors) or not set(lacking).isdisjoint(submission.devices):
            raise BadInput(self.roster.why_not_offered(submission.named_toolchains, lacking))
        return {device: vendor for device, vendor in vendors.items() if device in offering}

    def _base_of(self, submission: Submission) -> str | None:
        """Moves a branch run's base back over commits that never ran, so that this run judges them too."""
        base, mirror = submission.base, self.libraries[submission.library].mirror
        if not submission.branch or submission.source not in (Source.BRANCH, Source.SWEEP):
            return base
        alike = self.submissions.latest(
            submission.library, branch=submission.branch, source=submission.source, limit=MAX_SKIPPED
        )
        for earlier in (each for each in alike if each.id < submission.id):
            never_ran = earlier.state.is_final and not earlier.run
            if not (never_ran and mirror.repository.is_ancestor(earlier.head, submission.head)):
                break
            base = earlier.base or mirror.resolve(f"{earlier.head}^") or base
        return base


def _toolchain_options(submission: Submission) -> list[str]:
    head, base = (name or DEFAULT_TOOLCHAIN for name in (submission.toolchain, submission.base_toolchain))
    return ["--toolchain", head, "--base-toolchain", base] if submission.named_toolchains else []
