"""Announces each new regression on the main branch in a chat, once, with the commit that caused it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from urllib.parse import urlencode

from farm.health import Problems
from farm.integrations.chat import Chat, Message
from farm.integrations.posting import Clock, Sent, deliver_one, problem_of
from farm.render.markdown_parts import one_line
from farm.render.summary import grouped
from farm.runs.libraries import ServedLibrary
from results.model.regressions import Regression, RegressionState
from results.model.serialization import from_data, to_data
from results.rules.findings import ACCEPTABLE
from results.store.database import Database
from results.store.outbox import Outbox, Post
from results.store.saved_values import SavedValues
from results.store.triage_store import Triage
from results.wording import count

LOOK_SECONDS = 30
WAITING_LOOK_SECONDS = 5
MAX_WAIT_FOR_MERGES = 600
MAX_GROUPS = 5


@dataclass
class Announcer:
    database: Database
    library: ServedLibrary
    problems: Problems
    url: str
    chats: list[Chat]
    clock: Clock
    merges_known_at: Callable[[], float]  # Up to when acceptances on pull requests were copied to their merges.

    def __post_init__(self) -> None:
        self._triage = Triage(self.database)
        self._outboxes = [(chat, Outbox(self.database, f"{chat.service} {self.library.name}")) for chat in self.chats]
        saved = SavedValues(self.database, f"announcements {self.library.name}")
        self._last_run_before: int = saved.first("last run before", self._triage.newest_run(self.library.name) or 0)
        self._newest: int | None = None
        self._next_look = 0.0

    def work(self) -> None:
        for chat, outbox in self._outboxes:
            if self.clock() >= chat.held_until:
                deliver_one(outbox, partial(self._send, chat), self.clock)
            problem = problem_of(outbox, self.clock())
            self.problems.set(f"posting to {chat.service} for {self.library.name}", problem)
        newest = self._triage.newest_run(self.library.name)
        if newest and (newest != self._newest or self.clock() >= self._next_look):
            self._newest, self._next_look = newest, self.clock() + LOOK_SECONDS
            self._queue_announcements()

    def _queue_announcements(self) -> None:
        branch, merges_known_at = self.library.branches()[0], self.merges_known_at()
        for regression in reversed(self._triage.regressions(self.library.name, branch)):
            if regression.state is not RegressionState.OPEN or regression.run <= self._last_run_before:
                continue
            opened_at = regression.opened_at.timestamp()
            may_be_accepted = merges_known_at < opened_at and self.clock() < opened_at + MAX_WAIT_FOR_MERGES
            if regression.is_bisecting or (may_be_accepted and any(f.kind in ACCEPTABLE for f in regression.findings)):
                self._next_look = self.clock() + WAITING_LOOK_SECONDS
                continue
            blame = regression.blame
            key = blame.commit.sha if blame.commit else "..".join(blame.candidates[:1] + blame.candidates[-1:])
            key = key or f"{regression.run} {blame.environment_change}"
            for _, outbox in self._outboxes:
                if not outbox.get(key):
                    outbox.add(key, to_data(announcement(regression, branch, self.url)), self.clock())

    def _send(self, chat: Chat, post: Post) -> Sent:
        chat.send(from_data(Message, post.content), self.clock())
        return Sent()


def announcement(regression: Regression, branch: str, url: str) -> Message:
    blame = regression.blame
    if blame.commit:
        lines = [f"Culprit: {blame.commit.short} {one_line(blame.commit.subject, 200)}"]
    elif blame.environment_change:
        lines = [f"Culprit: {one_line(blame.environment_change, 400)}"]
    else:
        span = f"{blame.candidates[0][:10]} to {blame.candidates[-1][:10]}"
        lines = [f"Culprit: one of {count(len(blame.candidates), 'commit')}, {span}; some of them cannot run"]
    groups = grouped(finding for finding in regression.findings if not finding.excuse)
    for group in groups[:MAX_GROUPS]:
        first = group.first
        what = f"{first.kind} in {first.op or 'the library'} on {first.device}, {count(len(group.findings), 'case')}"
        lines.append(one_line(f"{what}: {first.message}", 300))
    if rest := groups[MAX_GROUPS:]:
        lines.append(f"And {count(sum(len(group.findings) for group in rest), 'more finding')}.")
    if len(command := groups[0].first.command) <= 800:
        lines.append(f"Reproduce: {one_line(command, 800)}")
    link = f"{url}/?{urlencode({'library': regression.library, 'run': regression.run})}"
    return Message(title=f"New regression in {regression.library} on {branch}", lines=lines, link=link)
