"""Gives commands one way to read and triage regressions, in this machine's store or on a farm."""

import contextlib
import re
from collections.abc import Iterator
from datetime import date
from pathlib import Path

from farm.cli.common.remote_farm import RemoteFarm
from farm.config.home import open_store
from farm.errors import BadInput
from farm.git.repository import Repository
from farm.runs.triage_service import CaseHistory, TriageService
from results.model.regressions import Decision, FailurePattern, KnownFailure, Regression
from results.model.serialization import to_data
from results.queries.overview import Overviews
from results.store.database import Database
from results.wording import some


class RemoteTriage:
    def __init__(self, server: str, library: str | None) -> None:
        self._farm = RemoteFarm(server)
        self._library = library

    def regressions(self) -> list[Regression]:
        return self._farm.get(list[Regression], "/regressions", library=self._library)

    def decisions(self) -> list[Decision]:
        return self._farm.get(list[Decision], "/decisions", library=self._library)

    def accept(self, commit: str, reason: str, _: str) -> Decision:
        """The farm takes the name of whoever decides from the token."""
        return self._farm.post(Decision, "/acceptances", {"commit": commit, "reason": reason}, library=self._library)

    def undo_acceptance(self, commit: str, reason: str, _: str) -> Decision:
        body = {"commit": commit, "reason": reason, "lift": True}
        return self._farm.post(Decision, "/acceptances", body, library=self._library)

    def quarantine(self, case: str, device: str | None, until: date | None, reason: str, _: str) -> Decision:
        body = {"case": case, "device": device, "until": until and str(until), "reason": reason}
        return self._farm.post(Decision, "/quarantines", body, library=self._library)

    def known_failures(self) -> list[KnownFailure]:
        return self._farm.get(list[KnownFailure], "/known-failures", library=self._library)

    def mark_known(self, pattern: FailurePattern, until: date | None, lift: bool, reason: str, _: str) -> Decision:
        body = to_data(pattern) | {"until": until and str(until), "lift": lift, "reason": reason}
        return self._farm.post(Decision, "/known-failures", body, library=self._library)

    def history(self, op: str) -> list[CaseHistory]:
        return self._farm.get(list[CaseHistory], "/history", op=op, library=self._library)


@contextlib.contextmanager
def open_triage(server: str | None, library: str | None) -> Iterator[TriageService | RemoteTriage]:
    if server:
        yield RemoteTriage(server, library)
        return
    with contextlib.closing(open_store()) as database:
        yield TriageService(database, stored_libraries(database, library)[0])


def stored_libraries(database: Database, library: str | None) -> list[str]:
    """Returns the library that a user named, or else all that have results, the one run last first."""
    if not (known := Overviews(database).libraries()):
        raise BadInput("no run is stored yet. Start one with `kernelfarm run`, or name a farm with --server.")
    if library not in (None, *known):
        raise BadInput(f"no run of {library!r} is stored. The stored libraries are {some(known)}.")
    return [library] if library else known


def commit_hash(revision: str, repo: Path | None) -> str:
    """Resolves a revision. A hash, or the start of one, is also accepted without a repository that has it."""
    try:
        return Repository(repo or Path()).commit(revision).sha
    except BadInput:
        if not re.fullmatch(r"[0-9a-fA-F]{4,64}", revision):
            raise
        return revision.lower()
