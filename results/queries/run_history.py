"""Looks up a library's runs, and reads a run's report in parts that are small enough for a page."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import islice
from typing import Any

from sqlalchemy import ColumnElement, false, func, select

from results.model.cases import Case, Outcome
from results.model.reports import Benchmark, Finding, Kind, OpSummary, Report, Verdict
from results.model.runs import Job, Run, Source
from results.model.serialization import from_data, from_json
from results.store.database import AnyRow, Database, is_among
from results.store.details import lines, records
from results.store.job_store import of_attempt
from results.store.run_store import finding_of, run_of
from results.store.tables import (
    IS_FINISHED,
    attempts,
    benchmarks,
    cases,
    coverages,
    findings,
    jobs,
    op_summaries,
    runs,
    submissions,
)
from results.store.triage_store import Triage

MAX_NUMBER = 2**31 - 1  # The largest value of PostgreSQL's integer type.
RUNS_AT_ONCE = 500
FIRST_FINDINGS = 10


@dataclass(frozen=True, kw_only=True)
class ListedRun:
    """A run, with what a list of runs shows about it."""

    run: Run
    verdict: Verdict | None  # With decisions applied. None while the run is in progress.
    created_at: datetime
    finished_at: datetime | None
    previous: int | None
    is_recorded: bool
    branch: str | None
    pull_request: str | None  # The pull request's number, followed by the requested ops and devices if there are any.
    cancelled: str | None  # The reason, if it was cancelled.


@dataclass(frozen=True, kw_only=True)
class Flake:
    finding: Finding  # The latest finding of this case.
    runs: list[int]  # The runs in which it was flaky, the newest first.


@dataclass(frozen=True, kw_only=True)
class AttemptSummary:
    job: int
    number: int
    worker: str
    fault: str | None


class RunHistory:
    """Queries about the runs of one library."""

    def __init__(self, database: Database, library: str) -> None:
        self._database = database
        self._library = library
        # The `+ ""` keeps the planner off the library index, so the newest runs are read without a sort.
        self._own = runs.c.library + "" == library
        self._triage = Triage(database)

    def branches(self) -> list[str]:
        """Returns the watched branches, those with the most runs first."""
        query = select(submissions.c.branch).filter_by(library=self._library, source=Source.BRANCH)
        query = query.where(submissions.c.branch.is_not(None)).group_by(submissions.c.branch)
        return self._database.scalars(query.order_by(func.count().desc(), submissions.c.branch))

    def newest(self, branch: str | None) -> ListedRun | None:
        """Returns the newest run in the branch's history, or else the newest finished run, preferably not an import."""
        return (
            self._first(*_history_of(branch)) or self._first(IS_FINISHED, ~runs.c.imported) or self._first(IS_FINISHED)
        )

    def history(self, branch: str | None, *, around: int, limit: int) -> list[ListedRun]:
        """Returns the latest runs in the branch's history, or those near `around` if that is older. Newest first."""
        own = _history_of(branch)
        latest = self._entries(*own, limit=limit)
        if not latest or latest[-1].run.id <= around:
            return latest
        return self._entries(*own, runs.c.id <= around + limit // 2, limit=limit)

    def get(self, run_id: int) -> ListedRun | None:
        return self._first(runs.c.id == run_id) if 0 < run_id <= MAX_NUMBER else None

    def search(self, text: str = "", *, before: int | None = None, limit: int) -> list[ListedRun]:
        """Finds runs by hash prefix, branch, run number, pull request number or part of a title, the newest first."""
        where: list[ColumnElement[bool]] = [runs.c.id < before] if before else []
        if text := text.strip():
            number = re.fullmatch(r"(#|pull/)?([0-9]{1,9})", text)
            is_hash = runs.c.commit.startswith(text.lower(), autoescape=True) if len(text) >= 4 else false()
            is_pull = submissions.c.line == f"pull/{number[2]}" if number else false()
            is_run = runs.c.id == int(number[2]) if number and not number[1] else false()

            def is_titled(request: dict[str, Any]) -> bool:
                return text.casefold() in request["head"]["subject"].casefold()

            # A bare number is left out, because it is part of too many titles.
            titled = [] if text.isdecimal() else list(islice(self._matching(is_titled, before), limit))
            with self._database.read() as connection:
                has_title = is_among(connection, runs.c.id, titled)
            where.append(is_hash | is_pull | is_run | has_title | (submissions.c.branch == text))
        return self._entries(*where, limit=limit)

    def toolchain_comparisons(self, limit: int) -> list[ListedRun]:
        """Returns the latest runs that compare two toolchains."""
        found = self._matching(lambda run: run.get("toolchain") != run.get("base_toolchain"), None, ~runs.c.is_history)
        return self._entries(runs.c.id.in_(list(islice(found, limit))), limit=limit)

    def activity(self) -> tuple[int, ...]:
        """Returns a value that is cheap to read, and changes whenever a run starts or finishes."""
        query = select(func.count(), func.count(runs.c.verdict)).where(runs.c.library == self._library)
        return tuple(self._database.rows(query)[0])

    def outline(self, entry: ListedRun) -> Report:
        """Returns the report of a finished run, without its findings, ops, benchmarks and coverage."""
        (conclusion,) = self._database.scalars(select(runs.c.conclusion).filter_by(id=entry.run.id))
        return from_data(Report, conclusion | {"run": entry.run, "verdict": entry.verdict})

    def findings(self, run: Run, *, new: bool, limit: int | None = None, **only: str | None) -> Sequence[Finding]:
        """Returns a run's new or old findings, with decisions applied. `only` may name an op and a device."""
        return self._triage.excused_findings(run, self._stored_findings(run.id, limit, new=new, **_given(only)))

    def environment_findings(self, run: Run, **only: str | None) -> Sequence[Finding]:
        """Returns the failures that the run blames on a change of environment. They are among its old findings."""
        found = self._stored_findings(run.id, None, new=False, **_given(only))
        return self._triage.excused_findings(run, (each for each in found if each.environment_change))

    def named_in_findings(self, run_id: int) -> set[tuple[str | None, str]]:
        """Returns each pair of op and device that has a finding in this run."""
        query = select(findings.c.op, findings.c.device).filter_by(run=run_id).distinct()
        return set(map(tuple, self._database.rows(query)))

    def ops(self, run_id: int, **only: str) -> list[OpSummary]:
        """Leaves out the figures by dtype, which take most of the time to read and which no list of ops shows."""
        wanted = (each for each in op_summaries.c if not each.name.endswith("_by_dtype"))
        query = select(*wanted).filter_by(run=run_id, **only)
        names = query.selected_columns.keys()
        return from_data(list[OpSummary], [dict(zip(names, row, strict=True)) for row in self._database.rows(query)])

    def mismatches(self, run_id: int) -> dict[tuple[str | None, str], int]:
        """Returns the number of the run's mismatches, by op and device."""
        query = select(*findings.c["op", "device"], func.count()).filter_by(run=run_id)
        query = query.where(findings.c.kind + "" == Kind.MISMATCH).group_by(*findings.c["op", "device"])
        return {(op, device): number for op, device, number in self._database.rows(query)}

    def benchmarks(self, run_id: int, ops: Sequence[str], **only: str | None) -> list[Benchmark]:
        query = select(benchmarks.c.cases).filter_by(run=run_id, **_given(only)).where(benchmarks.c.op.in_(ops))
        rows = self._database.scalars(query.order_by(benchmarks.c.op, benchmarks.c.device))
        return [from_data(Benchmark, each) for own in rows for each in records(own)]

    def missed_lines(self, run_id: int, device: str | None = None) -> dict[str, list[int]]:
        """Returns, by file, the lines that the run did not execute on this device, or by default on any."""
        executed, missed = defaultdict[str, int](int), defaultdict[str, int](int)
        for each in records(self._database.scalar(select(coverages.c.files).filter_by(run=run_id)) or {}):
            if device in (None, each["device"]):
                executed[each["file"]] |= int(each["executed"], 16)
                missed[each["file"]] |= int(each["missed"], 16)
        return {file: lines(own) for file in missed if (own := missed[file] & ~executed[file])}

    def attempts(self, run_id: int) -> list[AttemptSummary]:
        query = select(*attempts.c["job", "number", "worker", "fault"]).join(jobs).where(jobs.c.run == run_id)
        return [AttemptSummary(**row._asdict()) for row in self._database.rows(query.order_by(*attempts.primary_key))]

    def failed_cases(self, job: Job) -> list[Case]:
        """Returns the cases that failed in a finished job, with its mismatching replays and conformance samples.

        After retention has deleted its results, there are none.
        """
        query = select(attempts.c.results).join(jobs, of_attempt(jobs.c.id, jobs.c.attempt))
        packed = self._database.scalar(query.where(jobs.c.id == (job.reused_from or job.id))) or {"tries": []}
        numbers = [each["case"] for each in packed["tries"] if Outcome(each["outcome"]).is_bad]
        # A replay that timed out was only left out for time.
        beyond = [each for each in packed.get("replays", ()) if each["outcome"] in (Outcome.FAILED, Outcome.CRASHED)]
        beyond += [each for each in packed.get("spot_checks", ()) if Outcome(each["outcome"]).is_bad]
        mismatching = [case for each in beyond if job.task.covers((case := from_data(Case, each["case"])).ops)]
        with self._database.read() as connection:
            found = connection.scalars(select(cases.c.description).where(is_among(connection, cases.c.id, numbers)))
            # An earlier job whose results were reused may have run more ops.
            return [*filter(job.task.includes, (from_json(Case, each) for each in found)), *mismatching]

    def log(self, attempt: AttemptSummary) -> str | None:
        """Returns None while the attempt is running, and after retention has deleted its log."""
        return self._database.scalar(select(attempts.c.log).filter_by(job=attempt.job, number=attempt.number))

    def flakes(self, run_id: int | None, runs_back: int) -> list[Flake]:
        """Returns the cases that were flaky in the last `runs_back` runs, the most frequent first.

        It counts back from this run or from the latest, and includes the runs of pull requests.
        """
        recent = select(runs.c.id).where(self._own, runs.c.id <= (run_id or MAX_NUMBER))
        recent = recent.order_by(runs.c.id.desc()).limit(runs_back)
        query = select(findings).where(findings.c.kind == Kind.FLAKY, (findings.c.run + 0).in_(recent))
        seen = defaultdict(list)
        for row in self._database.rows(query.order_by(findings.c.id.desc())):
            seen[row.device, row.rest["case"]].append(row)
        flakes = [Flake(finding=finding_of(rows[0]), runs=[row.run for row in rows]) for rows in seen.values()]
        return sorted(flakes, key=lambda flake: -len(flake.runs))

    def _matching(
        self, wanted: Callable[[dict[str, Any]], bool], before: int | None, *where: ColumnElement[bool]
    ) -> Iterator[int]:
        """Yields the runs whose stored `Run` is wanted, the newest first. It is compressed, so SQL cannot search it."""
        query = (
            select(runs.c.id, runs.c.request).where(self._own, *where).order_by(runs.c.id.desc()).limit(RUNS_AT_ONCE)
        )
        while rows := self._database.rows(query.where(runs.c.id < (before or MAX_NUMBER))):
            yield from (row.id for row in rows if wanted(row.request))
            before = rows[-1].id

    def _stored_findings(self, run_id: int, limit: int | None, **only: object) -> tuple[Finding, ...]:
        query = select(findings).filter_by(run=run_id, **only).order_by(findings.c.id)
        return tuple(map(finding_of, self._database.rows(query.limit(limit))))

    def _first(self, *where: ColumnElement[bool]) -> ListedRun | None:
        return next(iter(self._entries(*where, limit=1)), None)

    def _entries(self, *where: ColumnElement[bool], limit: int) -> list[ListedRun]:
        own = runs.c["id", "request", "verdict", "created_at", "finished_at", "previous", "recorded"]
        query = select(*own, *submissions.c["branch", "line", "problem"]).outerjoin(submissions)
        rows = self._database.rows(query.where(self._own, *where).order_by(runs.c.id.desc()).limit(limit))
        return [self._excused(_entry(row)) for row in rows]

    def _excused(self, entry: ListedRun) -> ListedRun:
        if entry.verdict is not Verdict.REGRESSED:
            return entry
        for limit in (FIRST_FINDINGS, None):  # One finding that still counts settles it, and a run may have thousands.
            report = replace(self.outline(entry), findings=self._stored_findings(entry.run.id, limit, new=True))
            if (verdict := self._triage.excused(report).verdict) is Verdict.REGRESSED:
                break
        return replace(entry, verdict=verdict)


def _history_of(branch: str | None) -> list[ColumnElement[bool]]:
    return [runs.c.is_history, IS_FINISHED, *([submissions.c.branch + "" == branch] if branch else [])]


def _given(only: dict[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in only.items() if value}


def _entry(row: AnyRow) -> ListedRun:
    return ListedRun(
        run=run_of(row),
        verdict=row.verdict and Verdict(row.verdict),
        created_at=row.created_at,
        finished_at=row.finished_at,
        previous=row.previous,
        is_recorded=bool(row.recorded),
        branch=row.branch,
        pull_request=row.line.removeprefix("pull/") if row.line and row.line.startswith("pull/") else None,
        cancelled=row.problem,
    )
