"""Accept a commit's slowdowns, added work and lost tests."""

from typing import Annotated

import typer

from farm.cli.common import options
from farm.cli.common.triage_access import commit_hash, open_triage
from farm.render.summary import plain
from farm.runs.triage_service import local_user


def accept(
    revision: Annotated[str, typer.Argument(metavar="REV", help="The commit that caused them.")],
    reason: options.Reason,
    lift: Annotated[bool, typer.Option("--lift", help="Undo the acceptance, so that they count again.")] = False,
    repo: options.Repo = None,
    server: options.Server = None,
    library: options.StoredLibrary = None,
) -> None:
    commit = commit_hash(revision, repo)
    with open_triage(server, library) as triage:
        made = (triage.undo_acceptance if lift else triage.accept)(commit, " ".join(reason.split()), local_user())
    verb = "no longer accepts" if lift else "accepts"
    print(plain(f"{made.who} {verb} the slowdowns, added work and lost tests of {(made.commit or '')[:10]}."))
