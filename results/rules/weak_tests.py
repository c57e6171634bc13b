"""Finds ops whose tests would not notice a wrong result, by running those tests while the op's results are spoiled."""

from collections.abc import Iterator
from dataclasses import replace

from results.model.cases import Outcome
from results.model.grouping import group_values
from results.model.job_kinds import JobKind
from results.model.replays import REPLAY, SPOILED
from results.model.reports import Finding, Kind
from results.model.runs import Comparison, Job, Run, Side, Suite
from results.model.tasks import Task
from results.rules.replays import calls_by_op
from results.wording import some


def case_name(op: str | None) -> str:
    return f"{REPLAY}::{op}[{SPOILED} result]"


def _noticed(suite: Suite) -> dict[str, bool]:
    by_op = group_values((op, each) for each in suite.results.spoiled if each.case.test for op in each.case.ops)
    asked = {op for job in suite.jobs for op, _ in job.task.spoils}
    return {op: any(each.outcome.is_bad for each in tries) for op, tries in by_op.items() if op in asked}


class WeakTests:
    def __init__(self, run: Run, comparison: Comparison) -> None:
        self._run, self._comparison = run, comparison
        self.noticed = _noticed(comparison.head)  # For each op that was checked, whether any of its cases failed.

    def jobs(self) -> list[Job]:
        """The head's job, for the ops whose code or tests changed. Then the base's, where changed tests are weak."""
        run, comparison = self._run, self._comparison
        plan, retested = run.plans[comparison.device], run.retested or ()
        if run.compares_only_toolchains:  # Both sides have the same tests.
            return []
        if not any(job.task.spoils for job in comparison.head.jobs):
            ops = [
                op for op in dict.fromkeys([*plan.changed, *retested, *plan.required]) if comparison.has_judged_op(op)
            ]
            return self._job(Side.HEAD, comparison.head, ops[: run.settings.replay.ops])
        if any(job.task.spoils for job in comparison.base.jobs):
            return []
        weak = [op for op, noticed in self.noticed.items() if not noticed and (run.retested is None or op in retested)]
        return self._job(Side.BASE, comparison.base, weak)

    def _job(self, side: Side, suite: Suite, ops: list[str]) -> list[Job]:
        calls, first = calls_by_op(suite), self._comparison.head.jobs[0]
        ops = [op for op in ops if op in calls and SPOILED in self._run.settings.replay.checks(op)]
        if not ops:
            return []
        # A case that fails anyway would seem to notice.
        failing = {each.case.parent or each.case.id for each in suite.results.tries if each.outcome.is_bad}
        passing = (each.case for each in suite.results.tries if each.outcome is Outcome.PASSED)
        task = Task(
            kind=JobKind.ACCURACY,
            ops=tuple(ops),
            cases=tuple(sorted({case.file for case in passing if case.is_library_test and set(ops) & set(case.ops)})),
            spoils=tuple(sorted({(op, call.function) for op in ops for call in calls[op]})),
            omitted=tuple(sorted(failing)),
            since=first.task.since,
        )
        return [replace(first.follow_up(task, is_retry=True), side=side)]

    def findings(self) -> Iterator[Finding]:
        comparison, before = self._comparison, _noticed(self._comparison.base)
        for op in (op for op, noticed in self.noticed.items() if not noticed and comparison.has_judged_op(op)):
            functions = sorted({call.function for call in comparison.head.results.calls if call.op == op})
            message = f"every value that {some(functions, 3)} returned was made wrong, and no test failed"
            message += ", although the base's tests notice that" if before.get(op) else ""
            kind = Kind.LOST_TEST if before.get(op) else Kind.WEAK_TEST
            yield Finding(
                kind=kind,
                op=op,
                device=comparison.device,
                case=case_name(op),
                new=True,
                job=comparison.kind,
                message=message,
            )
