"""Finds the run that stands for a commit, which a user names by its hash, a prefix of it, a branch or a tag."""

import os
import re
import subprocess
from pathlib import Path

from sqlalchemy import literal, select

from results.model.runs import Run
from results.queries.run_history import RunHistory
from results.store.database import Database
from results.store.run_store import run_of
from results.store.tables import IS_FINISHED, runs
from results.wording import some

# Names, with `~` and `^` for ancestors. Git's other forms search the history, which a farm's readers must not start.
REVISION = re.compile(r"[^\s\x00-\x1f\x7f:{}]{1,200}")
RECORDED_BRANCH = "main"  # The only branch of the demo, whose recording ships without its repository.


class UnknownRevision(LookupError):
    """A name stands for no commit with results, or for several."""


class Revisions:
    def __init__(self, database: Database, library: str, clone: Path | None = None) -> None:
        """Git resolves names in `clone` if that is the library's, and otherwise in the repository of the latest run."""
        self._database = database
        self._library = library
        self._clone = clone
        self._own = (runs.c.library == library, IS_FINISHED)

    def latest(self, main_branch: str | None = None) -> Run:
        """Returns the run that the dashboard opens with."""
        if not (entry := RunHistory(self._database, self._library).newest(main_branch)):
            raise UnknownRevision(f"No run of {self._library} has finished.")
        return entry.run

    def find(self, name: str) -> Run:
        """A branch that a farm watches stands for its latest finished run, since its tip may still be waiting."""
        history = RunHistory(self._database, self._library)
        if name in history.branches() and (entry := history.newest(name)) and entry.branch == name:
            return entry.run
        if name == RECORDED_BRANCH and (entry := history.newest(None)) and entry.is_recorded:
            return entry.run
        repository = self._repository()
        resolved = _commit_in(repository, name) if repository else None
        if run := self._at(resolved or name.lower()) if resolved or re.fullmatch("[0-9a-fA-F]+", name) else None:
            return run
        problem = f"No run of commit {name[:80]!r} has finished."
        if resolved:
            raise UnknownRevision(f"{problem} Start one with `kernelfarm run {resolved[:10]} --ops all`.")
        if repository:
            raise UnknownRevision(f"{problem} The repository of {self._library} has no such branch or tag either.")
        raise UnknownRevision(f"{problem} Only hashes work, as the repository of {self._library} is not available.")

    def _at(self, prefix: str) -> Run | None:
        """Prefers a run in a branch history, and then any other run of the whole commit, to an import."""
        own = select(runs.c.commit).where(*self._own)
        longer = own.where(runs.c.commit.between(prefix, f"{prefix}g"))  # Unlike LIKE, a range uses the index.
        shorter = own.where(runs.c.imported, runs.c.commit != "", literal(prefix).startswith(runs.c.commit))
        commits = sorted(self._database.scalars(longer.union(shorter)), key=len)
        if not all(commits[-1].startswith(each) for each in commits):  # An import may abbreviate the same commit.
            listed = some(sorted(each[:10] for each in commits), 3)
            raise UnknownRevision(f"{prefix[:80]!r} is ambiguous: it is the start of {listed}.")
        query = select(runs.c.id, runs.c.request).where(*self._own, runs.c.commit.in_(commits))
        rows = self._database.rows(query.order_by(runs.c.is_history.desc(), runs.c.imported, runs.c.id.desc()))
        return next((run for run in map(run_of, rows) if not run.working_tree and run.cases is None), None)

    def _repository(self) -> str | None:
        query = select(runs.c.repository, runs.c.commit).where(runs.c.library == self._library, runs.c.commit != "")
        for stored, commit in self._database.rows(query.order_by(runs.c.imported, runs.c.id.desc()).limit(1)):
            if self._clone and _commit_in(str(self._clone), commit):
                return str(self._clone)
            return str(stored) if os.path.isdir(stored) else None
        return None


def _commit_in(repository: str, name: str) -> str | None:
    if not REVISION.fullmatch(name):
        return None
    command = ["git", "-C", repository, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}"]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    return found[0] if not done.returncode and (found := re.fullmatch("[0-9a-f]+", done.stdout.strip())) else None
