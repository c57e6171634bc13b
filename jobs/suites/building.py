"""Runs the library's `build` command, and adds the files that it makes to a job's checkout."""

import hashlib
import posixpath
import re
import time
from collections.abc import Iterator
from pathlib import PurePosixPath

from jobs.faults import JobFault
from jobs.probe.protocol import BuildRequest, ChildExited, LibrarySpec, ProbeFault
from jobs.processes.fork_servers import describe_exit
from jobs.processes.supervisor import POLL_SECONDS, read_tail
from jobs.suites.suite_job import SuiteJob
from jobs.workspaces import checkout
from jobs.workspaces.build_cache import BadOutput, CachedBuild, Damaged
from results.model.cases import BUILD, Case, Outcome, Try
from results.model.environments import Environment
from results.model.job_results import Results
from results.model.settings import Settings, is_build_input
from results.model.tasks import TreeEntry

CASE = Case(id=BUILD, file=BUILD)
TRIES = 2  # A build may download something, so one failure proves little.
MAX_OUTPUT = 6000
# A build has no say in what the tests are, or it could make them pass. Such files stay out of the checkout.
DECIDES_TESTS = re.compile(
    r"(^|/)(conftest\.py|sitecustomize\.py|test_[^/]*\.py|\.?pytest\.(ini|toml)|pyproject\.toml|tox\.ini|setup\.cfg)$"
)


class BuildFailed(JobFault):
    """The build failed. A job that runs cases reports `tries` as its result. For any other job it is a fault."""

    def __init__(self, tries: list[Try]) -> None:
        super().__init__(tries[0].message)
        self.tries = tries


class Builder:
    def __init__(self) -> None:
        self._failed: dict[tuple[int, str], list[Try]] = {}  # So that a run's other jobs do not repeat a failure.

    def check_out(
        self, job: SuiteJob, settings: Settings, tracked: list[TreeEntry], fetch: checkout.Fetch, toolchain: Environment
    ) -> bool:
        """Like `checkout.sync`, but with the build's files as well. It builds first unless the cache has them."""
        root = job.lease.root
        inputs = [each for each in tracked if is_build_input(posixpath.relpath(f"/{each.path}", f"/{root}"), settings)]
        key = repr((settings.build, settings.env, root, toolchain, sorted(inputs, key=lambda entry: entry.path)))
        build = CachedBuild(job.pool.workspace, job.caches, hashlib.sha256(key.encode()).hexdigest()[:32])

        def sync() -> bool:
            if (outputs := build.outputs()) is None:
                outputs = self._build(job, settings, build, inputs, tracked, fetch)
            if overwritten := _overwritten(tracked, outputs):
                raise BuildFailed(
                    [_failure(f"changed {overwritten}, which git tracks. It may only add files.")] * TRIES
                )
            made = {entry.blob: entry for entry in outputs}

            def fetch_or_copy(blobs: list[str]) -> Iterator[tuple[str, bytes]]:
                yield from build.contents(made[blob] for blob in blobs if blob in made)
                yield from fetch([blob for blob in blobs if blob not in made])

            added = [entry for entry in outputs if not DECIDES_TESTS.search(entry.path)]
            return checkout.sync(job.checkout, tracked + added, fetch_or_copy, root=job.pool.workspace.writable)

        try:
            return sync()
        except Damaged:
            build.forget()
            sync()
            return True

    def _build(
        self,
        job: SuiteJob,
        settings: Settings,
        build: CachedBuild,
        inputs: list[TreeEntry],
        tracked: list[TreeEntry],
        fetch: checkout.Fetch,
    ) -> list[TreeEntry]:
        place = job.lease.run, str(build.folder)
        tries = self._failed.get(place, []) if job.lease.run else []
        while len(tries) < TRIES and not any(each.outcome is Outcome.TIMED_OUT for each in tries):
            build.start(inputs, tracked, fetch)
            try:
                if not (failure := _run_command(job, settings, build)):
                    return build.finish(inputs)
            except BadOutput as error:
                failure = _failure(str(error))
            tries.append(failure)
        self._failed = {key: own for key, own in self._failed.items() if key[0] == place[0]} | {place: tries}
        raise BuildFailed(tries)


def _run_command(job: SuiteJob, settings: Settings, build: CachedBuild) -> Try | None:
    """Returns the failure, if there is one. The output goes to the job's log."""
    library = LibrarySpec(str(build.folder), str(build.folder / job.lease.root), settings.source)
    request = BuildRequest(device=job.request().device, library=library, command=settings.build or "")
    with (log := job.pool.folder(0) / job.log_name).open("a") as file:
        print(f"$ {settings.build}", file=file)
    start, child = log.stat().st_size, job.pool.zygote().fork(job.with_caches(request, "build"), log)
    deadline, status = time.monotonic() + settings.build_timeout, None
    try:
        while status is None and time.monotonic() < deadline:
            match child.next_event(POLL_SECONDS):
                case ChildExited() as exited:
                    status = exited.status
                case ProbeFault() as fault:
                    raise JobFault(fault.message)
            job.report(Results())
    finally:
        if status is None:
            child.end()
    output = read_tail(log, MAX_OUTPUT, start).replace(f"{build.folder}/", "").strip()
    if status is None:
        return _failure(f"did not end within {settings.build_timeout:g} s", output, Outcome.TIMED_OUT)
    lines = output.splitlines()
    # A compiler's own message comes before those of the tools that ran it. This only chooses the line to show.
    cause = next((line for line in lines if re.search(r"\w*error:", line, re.IGNORECASE)), lines[-1] if lines else "")
    return _failure(f"failed: {cause.strip()[:300] or describe_exit(status)}", output) if status else None


def _failure(what: str, output: str = "", outcome: Outcome = Outcome.FAILED) -> Try:
    return Try(case=CASE, outcome=outcome, message=f"the build {what}", detail=output)


def _overwritten(tracked: list[TreeEntry], outputs: list[TreeEntry]) -> str | None:
    """A tracked file or folder whose place one of the outputs takes."""
    files = {entry.path for entry in tracked}
    folders = {str(folder) for path in files for folder in PurePosixPath(path).parents}
    for entry in outputs:
        if entry.path in folders or not files.isdisjoint([entry.path, *map(str, PurePosixPath(entry.path).parents)]):
            return entry.path
    return None
