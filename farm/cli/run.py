"""Test a commit, compare it with its base, and give a verdict."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from farm.cli.common import options
from farm.cli.common.options import option
from farm.cli.common.stopping import Stop
from farm.errors import BadInput
from farm.git.repository import Repository
from farm.local.local_farm import LocalFarm
from farm.planning.preparation import parse_jobs, prepare
from farm.worker.machine import announce_interpreter, find_slots, usable_python
from results.model.job_kinds import JobKind
from results.model.submissions import RunRequest, Submission

BASE_TOOLCHAIN = "base"  # The name under which a local run's workers offer --base-python.


def run(
    revision: options.Revision = "HEAD",
    base: options.Base = None,
    working_tree: options.WorkingTree = False,
    repo: options.Repo = None,
    config: options.Config = None,
    ops: options.Ops = None,
    device: options.Devices = None,
    jobs: Annotated[str | None, option(f"The jobs to run, from {', '.join(JobKind)}. Default: all.", "A,B")] = None,
    case: options.Cases = None,
    budget: options.Budget = None,
    deadline: Annotated[
        float | None,
        option("Stop after this long and report what is known, as Ctrl-C does.", "SECONDS", min=0.001),
    ] = None,
    cold: Annotated[bool, typer.Option("--cold", help="Start every job with empty compile and tuning caches.")] = False,
    python: options.Python = None,
    base_python: Annotated[
        str | None,
        option("The base's Python, to compare two toolchains. Without --base, both run all ops of one commit.", "PATH"),
    ] = None,
    broker: options.BrokerUrl = None,
    server: options.Server = None,
    library: options.Library = None,
    toolchain: Annotated[
        str | None, option("On a farm, compare this named toolchain with the base's. Default: default.", "NAME")
    ] = None,
    base_toolchain: Annotated[str | None, option("On a farm, the base's toolchain. Default: default.", "NAME")] = None,
    as_json: options.Json = False,
) -> int:
    request = RunRequest(
        head=revision,
        base=base,
        ops=ops,
        devices=tuple(device or ()),
        jobs=parse_jobs(jobs),
        cases=tuple(case or ()),
        cold=cold,
        budget=budget,
        toolchain=toolchain,
        base_toolchain=base_toolchain if base_python is None else BASE_TOOLCHAIN,
    )
    if server and (working_tree or config):
        raise BadInput(
            "a farm runs pushed commits with its own settings, so --working-tree and --config need a local run"
        )
    if server and base_python is not None:
        raise BadInput("a farm has its own Pythons, so name them with --toolchain and --base-toolchain")
    if not server and (toolchain, base_toolchain) != (None, None):
        raise BadInput("named toolchains belong to a farm. On this machine, use --python and --base-python.")
    if base_python == "":
        raise BadInput("--base-python names no Python")
    with Stop(deadline) as stop:
        if server:
            return _run_on_farm(request, server, library, repo, as_json, stop)

        repository = Repository(repo or Path())
        slots, missing = find_slots(request.devices)
        vendors, executable = {slot.device: slot.vendor for slot in slots}, usable_python(python)
        named = {BASE_TOOLCHAIN: usable_python(base_python, option="--base-python")} if base_python else {}
        with LocalFarm(slots, executable, broker, named) as farm:
            # Everything else is imported and prepared only now, while the workers import torch.
            from farm.cli.common.output import show
            from farm.planning.planner import check_op_names
            from farm.render.progress import ProgressView

            with (
                ProgressView() as progress,
                prepare(repository, request, vendors, missing, config=config, working_tree=working_tree) as prepared,
            ):
                check_op_names(repository, prepared)
                announce_interpreter(device, slots)
                given = options.reproducing(repo, config, executable if python or named else None)
                prepared = replace(prepared, options=(*given, "--base-python", *named.values()) if named else given)
                report = farm.judge(prepared, repository, progress.show, stop.reason)
            # The report comes before the workers have stopped, because a CI service may not wait long after SIGTERM.
            return stop.exit_status(show(report, "json" if as_json else "text"))


def _run_on_farm(
    request: RunRequest, server: str, library: str | None, repo: Path | None, as_json: bool, stop: Stop
) -> int:
    from farm.cli.common.remote_farm import RemoteFarm, revision_for_farm
    from results.model.serialization import to_data

    farm, body = RemoteFarm(server), to_data(request)
    body = {name: value for name, value in body.items() if value is not None}  # An older farm refuses unknown keys.
    body |= {"library": library, "commit": revision_for_farm(body.pop("head"), repo)}
    body |= {"base": request.base and revision_for_farm(request.base, repo)}
    return farm.follow(farm.post(Submission, "/submissions", body), as_json, stop)
