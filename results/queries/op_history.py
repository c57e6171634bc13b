"""Queries about one op: its benchmark times and errors along a branch history, and its accuracy cases in one run."""

import json
from dataclasses import dataclass
from itertools import accumulate

from sqlalchemy import Connection, func, select

from results.model.cases import CONFORMANCE, Case, Outcome
from results.model.job_kinds import JobKind
from results.model.reports import Finding, Kind
from results.model.runs import Commit, JobState, Side
from results.model.serialization import from_data, from_json
from results.model.tasks import Task
from results.rules.accuracy import KINDS
from results.rules.findings import QUARANTINABLE
from results.store.branch_history import history_to, is_in
from results.store.database import Database, is_among
from results.store.details import records
from results.store.job_store import of_attempt
from results.store.run_store import finding_of
from results.store.tables import attempts, benchmarks, cases, findings, jobs, op_summaries, runs, timings

MAX_RUNS = 200  # For each op and device. It covers a year of two sweeps a week, and the commits in between.
OUTCOMES = {kind: outcome for outcome, kind in KINDS.items()}


@dataclass(frozen=True, kw_only=True)
class BenchmarkPoint:
    """One benchmark case in one run."""

    run: int
    commit: Commit
    environment: str
    device_us: float
    speedup: float | None
    is_slowdown: bool  # Paired timing confirmed a slowdown of this case in this run.
    peak_bytes: int | None = None
    reference_peak_bytes: int | None = None
    is_more_memory: bool = False  # This run proved that the case's peak memory rose.


@dataclass(frozen=True, kw_only=True)
class ErrorSample:
    """The largest share of a tolerance that an op's tests used in one run."""

    run: int
    commit: Commit
    failed: int = 0  # The number of tests that failed.
    tolerance_by_dtype: dict[str, float]


@dataclass(frozen=True, kw_only=True)
class CaseState:
    case: str
    outcome: str  # An `Outcome`, or "flaky".
    message: str = ""


class OpHistory:
    def __init__(self, database: Database, op: str) -> None:
        self._database = database
        self._op = op

    def samples(self, run_id: int, device: str, case: str) -> list[BenchmarkPoint]:
        """Returns a benchmark case's times and peak memory up to this run, the oldest first."""
        same = [timings.c[name] == benchmarks.c[name] for name in ("run", "op", "device")]
        environment = select(timings.c.environment).where(*same).scalar_subquery().label("environment")
        query = select(benchmarks.c.run, benchmarks.c.cases, runs.c.request, environment).join(runs)
        query = query.where(benchmarks.c.op == self._op, benchmarks.c.device == device)
        query = query.where(is_in(history_to(run_id), benchmarks.c.run))
        worse = select(*findings.c["run", "kind", "rest"]).filter_by(op=self._op, device=device)
        worse = worse.where(findings.c.kind.in_([Kind.SLOWDOWN, Kind.MORE_MEMORY]))
        found = {(row.run, row.kind) for row in self._database.rows(worse) if row.rest["case"] == case}
        return [
            BenchmarkPoint(
                run=row.run,
                commit=from_data(Commit, row.request["head"]),
                environment=row.environment or "",
                device_us=own["device_us"],
                speedup=own.get("speedup"),
                is_slowdown=(row.run, Kind.SLOWDOWN) in found,
                peak_bytes=own.get("peak_bytes"),
                reference_peak_bytes=own.get("reference_peak_bytes"),
                is_more_memory=(row.run, Kind.MORE_MEMORY) in found,
            )
            for row in reversed(self._database.rows(query.order_by(benchmarks.c.run.desc()).limit(MAX_RUNS)))
            if (own := next((each for each in records(row.cases) if each["case"] == case), {})).get("device_us")
        ]

    def errors(self, run_id: int, device: str) -> list[ErrorSample]:
        """Returns the op's errors up to this run, the oldest first.

        Only passing tests record their errors. A run in which some failed has no shares, and neither has a dtype that
        fell back to torch, because the remaining errors would make either look like an improvement.
        """
        own = op_summaries.c
        query = select(*own["run", "failed", "fallbacks", "tolerance_used", "tolerance_by_dtype"], runs.c.request)
        query = query.join(runs).where(own.run.in_(select(history_to(run_id).c.id)), own.op == self._op)
        query = query.where(own.device == device, own.tolerance_used.is_not(None) | (own.failed > 0))
        samples = []
        for row in reversed(self._database.rows(query.order_by(own.run.desc()).limit(MAX_RUNS))):
            shares = {} if row.failed else row.tolerance_by_dtype or {"": row.tolerance_used}
            shares = {dtype: shares[dtype] for dtype in shares if {dtype, "all"}.isdisjoint(row.fallbacks or ())}
            commit = from_data(Commit, row.request["head"])
            samples.append(ErrorSample(run=row.run, commit=commit, failed=row.failed or 0, tolerance_by_dtype=shares))
        return samples

    def cases(self, run_id: int, device: str) -> list[CaseState]:
        """Returns the op's accuracy cases in one run: failures first, then tests, then conformance cases.

        Once retention has deleted the run's per-case results, only the failures are known.
        """
        query = select(findings).where(findings.c.kind.in_(QUARANTINABLE))
        with self._database.read() as connection:
            found = map(finding_of, connection.execute(query.filter_by(op=self._op, run=run_id, device=device)))
            bad = {each.case: _state_of(each) for each in found if _has_cases(each.job)}
            states = self._tried(connection, run_id, device) | bad

        def rank(each: CaseState) -> tuple[bool, bool, bool, str]:
            return each.case not in bad, each.case.startswith(CONFORMANCE), each.outcome == "passed", each.case

        return sorted(states.values(), key=rank)

    def _tried(self, connection: Connection, run_id: int, device: str) -> dict[str, CaseState]:
        own = select(func.coalesce(jobs.c.reused_from, jobs.c.id), jobs.c.task).where(jobs.c.run == run_id)
        own = own.where(jobs.c.device == device, jobs.c.side == Side.HEAD, ~jobs.c.is_retry)
        rows = connection.execute(own.where(jobs.c.state + "" == JobState.DONE))
        tasks = {job: from_data(Task, task) for job, task in rows}
        wanted = [job for job, task in tasks.items() if _has_cases(task.kind) and task.covers([self._op])]
        wanted = [job for job in wanted if not (tasks[job].variant or tasks[job].since)]
        query = select(attempts.c.results).join(jobs, of_attempt(jobs.c.id, jobs.c.attempt))
        ended: dict[int, tuple[str, str]] = {}
        for packed in filter(None, connection.scalars(query.where(jobs.c.id.in_(wanted)))):
            ended |= {each["case"]: (each["outcome"], each["message"]) for each in packed["tries"]}
            ended |= dict.fromkeys(accumulate(packed["passed"]), (Outcome.PASSED.value, ""))
        if not ended:
            return {}
        naming = select(cases).where(cases.c.description.contains(json.dumps(self._op), autoescape=True))
        naming = naming.where(is_among(connection, cases.c.id, list(ended)))
        named = {row.id: from_json(Case, row.description) for row in connection.execute(naming)}
        return {
            case.id: CaseState(case=case.id, outcome=ended[number][0], message=ended[number][1])
            for number, case in named.items()
            if number in ended and self._op in case.ops
        }


def _has_cases(kind: JobKind) -> bool:
    return kind.traits.checks_accuracy or kind.traits.only_compiles


def _state_of(finding: Finding) -> CaseState:
    return CaseState(case=finding.case, outcome=OUTCOMES.get(finding.kind, finding.kind), message=finding.message)
