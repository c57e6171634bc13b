"""Print the report of a stored run."""

import contextlib
from pathlib import Path
from typing import Annotated, Literal

import typer

from farm.cli.common import options
from farm.cli.common.options import option
from farm.cli.common.output import STATUS, show
from farm.cli.common.remote_farm import RemoteFarm, revision_for_farm
from farm.cli.common.triage_access import commit_hash
from farm.config.home import open_store
from farm.errors import BadInput
from farm.git.repository import Repository
from farm.render.logs import print_logs
from farm.runs.killed_runs import end_killed_runs
from results.model.reports import Report
from results.model.submissions import Submission
from results.queries.overview import Overviews
from results.store.job_store import AttemptRecord, JobStore
from results.store.run_store import RunStore
from results.store.triage_store import Triage
from results.wording import some


def report(
    revision: Annotated[
        str | None, typer.Argument(metavar="REV", help="A commit that was run. Default: the latest run.")
    ] = None,
    format: Annotated[
        Literal["text", "json", "markdown", "junit", "cobertura"], typer.Option(help="The output format.")
    ] = "text",
    repo: options.Repo = None,
    run: Annotated[int | None, option("Choose the run by its number.", "N", min=1, max=2**31 - 1)] = None,
    logs: Annotated[bool, typer.Option("--logs", help="Print the jobs' output instead of the report.")] = False,
    device: Annotated[str | None, option("With cobertura, show one device's coverage. Default: all.", "NAME")] = None,
    server: options.Server = None,
    library: options.Library = None,
    as_json: options.Json = False,
) -> int:
    format = "json" if as_json else format
    if device and format != "cobertura":
        raise BadInput("--device goes with --format cobertura only")
    if server:
        farm = RemoteFarm(server)
        run = run or _find_on_farm(farm, revision, repo, library)
        if not logs:
            return show(farm.get(Report, f"/runs/{run}/record"), format, farm.url, device)
        print_logs(farm.get(list[AttemptRecord], f"/runs/{run}/attempts"))
        return 0
    with contextlib.closing(open_store()) as database:
        end_killed_runs(database)
        runs = RunStore(database)
        if library and library not in (known := Overviews(database).libraries(unfinished=True)):
            raise BadInput(
                f"no run of {library!r} is stored." + (f" The stored libraries are {some(known)}." if known else "")
            )
        found = runs.report(run or _find(runs, revision, repo, library))
        if not found:
            raise BadInput(f"there is no run {run}")
        if library and found.run.library != library:
            raise BadInput(f"run {run} belongs to {found.run.library}, not to {library}")
        found = Triage(database).excused(found)
        if not logs:
            return show(Overviews(database).with_carried(found), format, device=device)
        print_logs(JobStore(database).attempts(found.run.id))
        return STATUS[found.verdict]


def _find(runs: RunStore, revision: str | None, repo: Path | None, library: str | None) -> int:
    repository = str(Repository(repo).path) if repo else None
    if revision is None:
        if not (latest := runs.latest(repository=repository, library=library)):
            raise BadInput("no run is stored yet. Start one with `kernelfarm run`.")
    elif not (latest := runs.latest(commit=commit_hash(revision, repo), library=library)):
        where = f" for {library}" if library else ""
        raise BadInput(f"no run of {revision} is stored{where}. Start one with `kernelfarm run {revision}`.")
    return latest


def _find_on_farm(farm: RemoteFarm, revision: str | None, repo: Path | None, library: str | None) -> int | None:
    """Returns the newest finished run. For a given commit, a full run is preferred to one of single cases."""
    commit = revision and revision_for_farm(revision, repo)
    submissions = farm.get(list[Submission], "/submissions", library=library, commit=commit)
    if not (finished := [each for each in submissions if each.run and each.state.is_final]):
        raise BadInput(f"the farm has no finished run{f' of {revision}' if revision else ''}")
    return min(finished, key=lambda each: bool(commit and each.cases)).run
