"""Stores people's decisions and the culprits that bisection found, and groups findings into regressions."""

import uuid
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from results.model.figures import TrackedFinding
from results.model.regressions import Blame, Decision, KnownFailure, Regression, presumed_blame
from results.model.reports import FAILURES, Finding, Kind, Report, Verdict
from results.model.runs import Run
from results.model.serialization import from_data, to_data
from results.rules.decisions import acceptance, excuse, excuse_if_known, excused, state_of
from results.rules.findings import QUARANTINABLE, counts_against
from results.rules.known_failures import KnownFailures, matches
from results.store.database import Database, chunks, insert_missing, is_among, now
from results.store.finding_history import new_findings, opened_findings, track
from results.store.run_store import RunStore, finding_of, run_of
from results.store.tables import IS_FINISHED, blames, decisions, findings, renames, runs, submissions


class FailedCase(NamedTuple):
    vendor: str | None
    device: str
    op: str | None
    case: str


class Triage:
    def __init__(self, database: Database) -> None:
        self._database = database

    def decide(self, decision: Decision) -> Decision:
        decision = replace(decision, at=now(), key=decision.key or uuid.uuid4().hex)
        with self._database.write() as connection:
            row = {"library": decision.library, "key": decision.key, "decision": to_data(decision)}
            insert_missing(connection, decisions, [row])
        return decision

    def decisions(self, library: str) -> list[Decision]:
        """Returns the library's decisions, the newest first."""
        rows = self._database.scalars(select(decisions.c.decision).filter_by(library=library))
        return sorted(from_data(list[Decision], rows), key=lambda decision: decision.at or now(), reverse=True)

    def blame(self, library: str, by_finding: Mapping[int, Blame]) -> None:
        rows = [
            {"finding": finding, "library": library, "commit": each.commit and each.commit.sha, "blame": to_data(each)}
            for finding, each in by_finding.items()
        ]
        with self._database.write() as connection:
            insert_missing(connection, blames, rows)

    def excused(self, report: Report) -> Report:
        """Returns the report with all maintainers' decisions applied to its findings and its verdict."""
        run = report.run
        if not report.findings or not (made := self.decisions(run.library)):
            return report
        with self._database.read() as connection:
            started: datetime = connection.execute(select(runs.c.created_at).where(runs.c.id == run.id)).scalar_one()
            commits = max((part.commits for part in (run, *run.earlier.values())), key=len)
            traced = _culprits(connection, run, commits) if run.is_history and len(commits) > 1 else {}

        def candidates(finding: Finding) -> Sequence[str]:
            if not run.is_history:  # A pull request is accepted as a whole, by its head commit.
                return () if run.working_tree or run.compares_toolchains else (run.head.sha,)
            return traced.get(finding.identity) or presumed_blame(run, finding).candidates

        return excused(report, made, candidates, started)

    def excused_findings(self, run: Run, found: Iterable[Finding]) -> tuple[Finding, ...]:
        return self.excused(Report(run=run, verdict=Verdict.PASS, findings=tuple(found))).findings

    def newest_run(self, library: str, branch: str | None = None) -> int | None:
        query = select(func.max(runs.c.id)).where(runs.c.library == library, runs.c.is_history)
        if branch:
            query = query.join(submissions, submissions.c.run == runs.c.id).where(submissions.c.branch == branch)
        return self._database.scalar(query.where(IS_FINISHED))

    def regressions(
        self, library: str, branch: str | None = None, *, at: int | None = None, max_fixed: int | None = None
    ) -> list[Regression]:
        """Returns the regressions in the branch history up to the run `at`, the newest first.

        `at` defaults to the newest run of the library, or of the watched `branch`. See `new_findings` for `max_fixed`.
        """
        newest = at or self.newest_run(library, branch)
        found = new_findings(self._database, newest, max_fixed) if newest else []
        run_ids = {run for each in found for run in (each.opened_in, each.fixed_in) if run}
        with self._database.read() as connection:
            query = select(*runs.c["id", "request", "finished_at", "created_at"])
            rows = {row.id: row for row in connection.execute(query.where(is_among(connection, runs.c.id, [*run_ids])))}
            query = select(blames).where(is_among(connection, blames.c.finding, [each.id for each in found]))
            blamed = {row.finding: from_data(Blame, row.blame) for row in connection.execute(query)}
        seen = {number: run_of(row) for number, row in rows.items()}
        groups: dict[tuple[object, bool], list[tuple[TrackedFinding, Blame]]] = defaultdict(list)
        for tracked in found:
            run = seen[tracked.opened_in]
            if run.base and (counts_against(tracked.finding, run) or tracked.finding.environment_change):
                blame = blamed.get(tracked.id) or presumed_blame(run, tracked.finding)
                groups[
                    blame.environment_change or blame.candidates, not blame.commit and tracked.id not in blamed
                ].append((tracked, blame))

        made, today, regressions = self.decisions(library), now().date(), []
        known = KnownFailures(made, today)
        for (_, is_bisecting), members in groups.items():
            blame, first = members[0][1], min(tracked.opened_in for tracked, _ in members)
            accepted = acceptance(made, blame.candidates, rows[first].created_at)
            unfixed = tuple(
                excuse_if_known(excuse(each.finding, made, accepted, today), known, seen[each.opened_in])
                for each, _ in members
                if not each.fixed_in
            )
            last_fix = max(each.fixed_in or 0 for each, _ in members)
            regressions.append(
                Regression(
                    library=library,
                    blame=blame,
                    is_bisecting=is_bisecting,
                    state=state_of(unfixed),
                    run=first,
                    opened_at=rows[first].finished_at,
                    findings=unfixed,
                    fixed=tuple(each.finding for each, _ in members if each.fixed_in),
                    fixed_in=None if unfixed else seen[last_fix].head.sha,
                    decision=accepted,
                )
            )
        return regressions

    def kinds_by_commit(self, library: str, prefix: str) -> dict[str, set[Kind]]:
        """Returns the kinds of new finding of each commit whose hash starts with the prefix."""
        commit = func.coalesce(blames.c.commit, runs.c.commit)
        query = select(commit, findings.c.kind).select_from(findings).join(runs, runs.c.id == findings.c.run)
        query = query.outerjoin(blames, blames.c.finding == findings.c.id)
        found = defaultdict(set)
        query = query.where(runs.c.library == library, findings.c.new, commit.startswith(prefix, autoescape=True))
        for sha, kind in self._database.rows(query.distinct()):
            found[sha].add(Kind(kind))
        return dict(found)

    def failed_cases(self, library: str) -> set[FailedCase]:
        """Returns each case that has had a finding that can be quarantined, also under its later names."""
        query = select(*findings.c["run", "device", "op", "rest"]).join(runs, runs.c.id == findings.c.run)
        query = query.where(runs.c.library == library)
        rows = self._database.rows(query.where(findings.c.kind.in_(QUARANTINABLE), findings.c.opens | findings.c.new))
        found = [(row.run, row.device, row.op, row.rest["case"]) for row in rows]
        for row in self._database.rows(select(renames).join(runs).where(runs.c.library == library)):
            found += [(row.run, entry["device"], entry["op"], entry["new"]) for entry in row.entries]
        vendors = self._vendors((run, device) for run, device, _, _ in found)
        return {FailedCase(vendors[device], device, op, case) for _, device, op, case in found}

    def known_failures(self, library: str, branch: str | None = None) -> list[KnownFailure]:
        """Returns the known failures that are in force, the oldest first, with their cases' state on the branch."""
        marks = KnownFailures(self.decisions(library), now().date()).marks
        newest = marks and self.newest_run(library, branch)
        found = track(self._database, newest, opened_findings(newest, findings.c.kind.in_(FAILURES))) if newest else []
        vendors = self._vendors((each.opened_in, each.finding.device) for each in found)
        with self._database.read() as connection:
            is_fix = is_among(connection, runs.c.id, [*{each.fixed_in for each in found if each.fixed_in}])
            fix_times = connection.execute(select(runs.c.id, runs.c.finished_at).where(is_fix)).all()
        listed = []
        for pattern, decision in marks.items():
            later = {number for number, finished_at in fix_times if finished_at > decision.at}
            own = [
                (finding.case, each.fixed_in)
                for each in found
                for finding in [each.finding]
                if matches(pattern, vendors[finding.device], finding.device, finding.op, finding.case)
            ]
            failing = {case for case, fixed_in in own if not fixed_in}
            fixed = {case for case, fixed_in in own if fixed_in in later} - failing
            listed.append(KnownFailure(decision=decision, failing=(*sorted(failing),), fixed=(*sorted(fixed),)))
        return listed

    def _vendors(self, devices_by_run: Iterable[tuple[int, str]]) -> dict[str, str | None]:
        """Returns the vendor that each device had in the latest of its runs."""
        latest, store = {device: run for run, device in sorted(devices_by_run)}, RunStore(self._database)
        return {device: run.vendors.get(device) for device, number in latest.items() if (run := store.get(number))}

    def unblamed(self, run_id: int, *, opened: bool = True) -> dict[int, Finding]:
        """Returns, by id, a run's new findings that have no culprit. With `opened`, only those that it opened."""
        query = select(findings).outerjoin(blames, blames.c.finding == findings.c.id)
        query = query.where(findings.c.run == run_id, findings.c.new, blames.c.finding.is_(None))
        query = query.where(findings.c.opens) if opened else query
        return {row.id: finding_of(row) for row in self._database.rows(query.order_by(findings.c.id))}


def _culprits(connection: Connection, run: Run, commits: Sequence[str]) -> dict[object, Sequence[str]]:
    """For a run that spans several commits, returns the commits that may have caused each finding.

    The result is keyed by finding identity. It draws on bisections, and on runs of single commits in the range.
    """
    query = select(findings, blames.c.blame).join(blames, blames.c.finding == findings.c.id)
    own = connection.execute(query.where(findings.c.run == run.id))
    found: dict[object, Sequence[str]] = {finding_of(row).identity: row.blame["candidates"] for row in own}
    for chunk in chunks(commits):
        alone = select(findings, runs.c.commit, runs.c.request).join(runs, runs.c.id == findings.c.run)
        alone = alone.where(runs.c.library == run.library, runs.c.commit.in_(chunk), runs.c.is_history, findings.c.new)
        rows = [row for row in connection.execute(alone) if len(row.request.get("commits", ())) <= 1]
        rows = [row for row in rows if not row.rest.get("since")]
        traced = select(findings, blames.c.commit).join(blames, blames.c.finding == findings.c.id)
        rows += connection.execute(traced.where(blames.c.library == run.library, blames.c.commit.in_(chunk)))
        found |= {finding_of(row).identity: [row.commit] for row in rows}
    return found
