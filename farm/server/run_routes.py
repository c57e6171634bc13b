"""The routes that start, follow, cancel and read runs."""

import hashlib
from dataclasses import fields
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Query
from pydantic import BaseModel, ConfigDict, Field

from farm.errors import BadInput
from farm.planning.preparation import parse_ops
from farm.render.json_report import data
from farm.runs.libraries import Libraries, ServedLibrary
from farm.runs.roster import Roster
from farm.runs.run_status import final_report, run_status
from farm.runs.submission_queue import SubmissionQueue
from farm.server.access import Access
from farm.server.job_routes import Number
from results.model.environments import TOOLCHAIN_NAME, toolchain_named
from results.model.job_kinds import JobKind
from results.model.reports import Report
from results.model.runs import Source
from results.model.submissions import RunRequest, Status, Submission
from results.queries.overview import Overviews
from results.rules.time_left import time_left
from results.store.database import Database
from results.store.early_failures import EarlyFailures
from results.store.job_store import AttemptRecord, JobStore
from results.store.run_store import RunStore
from results.store.worker_store import Holder

MAX_WAITING = 1_000
MAX_STORED_KEY = 200  # PostgreSQL limits the size of an index entry, so a longer key is stored as a digest.

PRINTABLE = r"^[^\x00-\x1f]*$"
Text = Annotated[str, Field(min_length=1, max_length=4000, pattern=PRINTABLE)]
Toolchain = Annotated[str, Field(pattern=f"^{TOOLCHAIN_NAME}$")]
Name = Annotated[str | None, Query(max_length=200, pattern=PRINTABLE)]


class Order(BaseModel):
    """The body of a request for a run."""

    model_config = ConfigDict(extra="forbid")

    library: Text | None = Field(None, description="Required if the farm serves several libraries.")
    commit: Text = Field(description="A hash or a branch of the library's repository.")
    base: Text | None = Field(None, description="Compare with the merge base with this. Default: the first parent.")
    ops: str | None = Field(None, pattern=PRINTABLE, description='"a,b" or "all". Default: the affected ops.')
    devices: list[Text] = []
    jobs: list[JobKind] = []
    cases: list[Text] = []
    cold: bool = False
    budget: float | None = Field(None, gt=0, le=1e6)
    toolchain: Toolchain | None = Field(None, description="The head's, by its name on the workers. Default: `default`.")
    base_toolchain: Toolchain | None = Field(
        None, description="The base's. If the two differ, `base` defaults to the commit itself, and `ops` to all."
    )
    key: Text | None = Field(
        None,
        description="An idempotency key: using it again starts no second run. It is refused for a different request.",
    )


def runs_router(
    database: Database, libraries: Libraries, queue: SubmissionQueue, roster: Roster, access: Access
) -> APIRouter:
    router = APIRouter(prefix="/api/v1", tags=["Runs"])
    reading: dict[str, Any] = {"dependencies": [Depends(access.reader)]}
    Maintainer = Annotated[Holder, Depends(access.maintainer)]

    def find(number: int) -> Submission:
        if not (submission := queue.get(number)):
            raise HTTPException(404, f"there is no submission {number}")
        return submission

    @router.get("/runs/{number}/record", include_in_schema=False, **reading)
    def record(number: Number) -> Report:
        """Returns the whole report, for the `kernelfarm` command to render."""
        if not (report := final_report(database, number)):
            exists = RunStore(database).get(number)
            raise HTTPException(404, f"run {number} has no verdict yet" if exists else f"there is no run {number}")
        return Overviews(database).with_carried(report)

    @router.post("/submissions", status_code=201)
    def submit(order: Order, who: Maintainer) -> Submission:
        """Asks for a run."""
        library = libraries.find(order.library)
        parse_ops(order.ops)
        if len(queue.unfinished()) >= MAX_WAITING:
            raise HTTPException(429, f"{MAX_WAITING:,} runs are waiting already", headers={"Retry-After": "60"})
        if any(name and library.mirror.resolve(name) != name for name in (order.commit, order.base)):
            library.mirror.fetch()  # A branch may have moved.
        head = _resolve(library, order.commit)
        wanted = Submission(
            library=library.name,
            source=Source.MANUAL,
            head=head,
            base=order.base and _resolve(library, order.base),
            ops=order.ops,
            devices=tuple(name.strip().lower() for device in order.devices for name in device.split(",")),
            jobs=tuple(order.jobs),
            cases=tuple(order.cases),
            cold=order.cold,
            budget=order.budget,
            toolchain=toolchain_named(order.toolchain),
            base_toolchain=toolchain_named(order.base_toolchain),
            untrusted=not library.mirror.is_on_a_branch(head),
            key=order.key and _stored_key(order.key),
            who=who.name,
        )
        stored = queue.add(wanted)
        if other := [
            each.name for each in fields(RunRequest) if getattr(stored, each.name) != getattr(wanted, each.name)
        ]:
            names = ", ".join("commit" if name == "head" else name for name in other)
            used = f"submission {stored.id}, of commit {stored.head[:10]}"
            raise HTTPException(409, f"this key was used for {used}. This request differs from it in: {names}.")
        return stored

    @router.get("/submissions", **reading)
    def submissions(
        library: Name = None,
        commit: Name = None,
        run: Annotated[int | None, Query(ge=0, lt=2**31)] = None,
        limit: Annotated[int, Query(ge=1, le=1000)] = 50,
    ) -> list[Submission]:
        """Lists submissions, the newest first."""
        if run is not None:
            return queue.of_runs([run])
        return queue.latest(library and libraries.find(library).name, head=commit, limit=limit)

    @router.get("/submissions/{number}", **reading)
    def status(number: Number) -> Status:
        """Returns a submission with its verdict, or until then with its progress and its first failures."""
        now = run_status(database, roster, find(number))
        verdict = now.report.verdict if now.report else None
        return Status(
            submission=now.submission,
            verdict=verdict,
            jobs=now.jobs,
            offline=now.offline,
            time_left=time_left(now.jobs),
            failures=EarlyFailures(database).of(now.submission.run) if now.submission.run else [],
        )

    @router.post("/submissions/{number}/cancel")
    def cancel(number: Number, who: Maintainer, at_deadline: bool = False) -> Submission:
        """Stops a submission that is waiting or running. With `at_deadline`, its report gives that as the reason."""
        reason = f"it reached the deadline that {who.name} set" if at_deadline else f"{who.name} asked for it"
        if not queue.cancel(find(number).id, reason):
            raise HTTPException(409, f"submission {number} is {find(number).state} already")
        return find(number)

    @router.post("/submissions/{number}/retry", status_code=201)
    def retry(number: Number, who: Maintainer) -> Submission:
        """Runs a submission again, as a new submission. The first run stays on record."""
        if not (earlier := find(number)).state.is_final:
            raise HTTPException(409, f"submission {number} is still {earlier.state}; cancel it first")
        return queue.retry(earlier, who.name)

    @router.get("/runs/{number}", **reading)
    def report(number: Number) -> dict[str, Any]:
        """Returns what `kernelfarm report --json` prints."""
        return data(record(number))

    @router.get("/runs/{number}/attempts", **reading)
    def attempts(number: Number) -> list[AttemptRecord]:
        """Lists every attempt at the run's jobs, with its worker, fault and log."""
        return JobStore(database).attempts(number)

    return router


def _resolve(library: ServedLibrary, revision: str) -> str:
    if not (commit := library.mirror.resolve(revision)):
        raise BadInput(f"{library.name}'s repository has no commit {revision[:80]!r}. Push it first.")
    return commit


def _stored_key(key: str) -> str:
    return f"order/{key}" if len(key) <= MAX_STORED_KEY else f"long-order/{hashlib.sha256(key.encode()).hexdigest()}"
