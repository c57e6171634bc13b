"""Watches a library's branches. It submits each new commit, and the sweeps and comparisons that are due."""

import hashlib
import time
from dataclasses import replace
from datetime import timedelta
from typing import Any

from farm.config.farm_file import ComparisonConfig
from farm.errors import BadInput
from farm.runs.libraries import ServedLibrary
from farm.runs.submission_queue import SubmissionQueue
from results.model.environments import toolchain_named
from results.model.runs import Source
from results.model.submissions import RunRequest, Submission
from results.store.database import now

TICK_SECONDS = 1


class BranchWatcher:
    def __init__(self, library: ServedLibrary, submissions: SubmissionQueue) -> None:
        self._library = library
        self._submissions = submissions
        self._mirror = library.mirror
        self._polled_at = -float("inf")
        self._tips: dict[str, str] = {}
        self._main: str | None = None
        self._problem: BadInput | None = None

    def watch(self) -> None:
        config, pushed = self._library.config, self._library.pushed
        if pushed.wait(TICK_SECONDS) or time.monotonic() - self._polled_at >= config.poll_seconds:
            pushed.clear()
            self._polled_at = time.monotonic()
            self._poll()
        with self._submissions.branch_lock:
            for position, (branch, tip) in enumerate(self._tips.items()):
                self._submit_new_commits(branch, tip)
                if position == 0 and config.sweep_hours:
                    self._sweep_if_due(branch, timedelta(hours=config.sweep_hours))
                for comparison in config.comparisons if branch == self._main else ():
                    self._compare_if_due(comparison, branch, tip)
        if self._problem:
            raise self._problem

    def _poll(self) -> None:
        try:
            self._mirror.fetch()
            tips = {branch: self._mirror.tip(branch) for branch in self._library.branches()}
        except BadInput as error:
            self._problem = error
            return
        self._main = next(iter(tips))
        self._tips = {branch: tip for branch, tip in tips.items() if tip}
        absent = [branch for branch, tip in tips.items() if not tip]
        self._problem = BadInput(f"the repository has no branch {absent[0]!r}") if absent else None

    def _submit_new_commits(self, branch: str, tip: str) -> None:
        name, repository = self._library.name, self._mirror.repository
        last = self._submissions.newest_on(name, branch)
        if last and last.head == tip:
            return
        unfinished = [each for each in self._submissions.unfinished() if (each.library, each.branch) == (name, branch)]
        if last and not repository.is_ancestor(last.head, tip):
            for gone in [each for each in unfinished if not repository.is_ancestor(each.head, tip)]:
                self._submissions.cancel(gone.id, f"a force push took its commit off {branch}")
                unfinished.remove(gone)
        # A branch that was reset to an older commit has no new commits. Its tip is run, to record its current state.
        new = (repository.commits(last.head, tip) if last and self._shares_history(last.head, tip) else ()) or (tip,)
        room = self._library.config.backlog - sum(each.source is Source.BRANCH for each in unfinished)
        if room <= 0:
            return
        alone, together = (new, ()) if len(new) <= room else (new[: room - 1], new[room - 1 :])
        for commit in alone:
            self._submit(branch, Source.BRANCH, commit)
        if together:
            note = f"The farm was behind, so this run covers {len(together):,} commits. Its findings are bisected."
            self._submit(branch, Source.BRANCH, tip, base=self._mirror.resolve(f"{together[0]}^"), note=note)

    def _shares_history(self, last: str, tip: str) -> bool:
        try:
            repository = self._mirror.repository
            return bool(repository.merge_base(repository.commit(tip), last))
        except BadInput:
            return False

    def _sweep_if_due(self, branch: str, interval: timedelta) -> None:
        newest = self._submissions.newest_on(self._library.name, branch)
        last = self._submissions.newest_on(self._library.name, branch, Source.SWEEP)
        is_due = not last or (last.state.is_final and last.created_at and now() - last.created_at > interval)
        if not newest or not is_due or (last and last.head == newest.head):
            return
        # The last sweep is the base. Its results are reused, and no change since then goes unseen.
        base = last.head if last and self._mirror.repository.is_ancestor(last.head, newest.head) else None
        self._submit(branch, Source.SWEEP, newest.head, base=base, ops="all")

    def _compare_if_due(self, comparison: ComparisonConfig, branch: str, tip: str) -> None:
        """Unlike a sweep, it is due even if the branch has not moved, because a toolchain may have been updated."""
        request = RunRequest(
            head=tip,
            ops=comparison.ops,
            devices=comparison.devices,
            jobs=comparison.jobs,
            toolchain=toolchain_named(comparison.toolchain),
            base_toolchain=toolchain_named(comparison.base_toolchain),
        )
        line = f"schedule/{hashlib.sha256(repr(replace(comparison, hours=0)).encode()).hexdigest()[:12]}"
        name, interval = self._library.name, timedelta(hours=comparison.hours)
        last = next(iter(self._submissions.latest(name, line=line)), None)
        if not last or (last.state.is_final and last.created_at and now() - last.created_at > interval):
            self._submissions.add(request.to_submission(library=name, source=Source.SCHEDULE, branch=branch, line=line))

    def _submit(self, branch: str, source: Source, head: str, **more: Any) -> None:
        self._submissions.add(Submission(library=self._library.name, branch=branch, source=source, head=head, **more))
