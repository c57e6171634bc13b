"""Chooses the recorded calls that are replayed, and decides whether what the replays found is new.

The head replays first. The base runs only the calls that mismatched there, with the very same scripts.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import zip_longest
from typing import Any

from results.model.cases import Outcome, Try
from results.model.grouping import group_values
from results.model.job_kinds import JobKind
from results.model.replays import BACKWARD, PLAIN, REPLAY, SPOILED, RecordedCall
from results.model.reports import Finding, Kind
from results.model.runs import Comparison, Job, Run, Side, Suite
from results.model.tasks import Task
from results.wording import some

CALLS_PER_OP = 3
OPS_PER_JOB = 6
UNSTEADY = (PLAIN, "fresh-memory")  # After a mismatch in one of these, a call's other variations cannot be checked.


def chosen_calls(calls: Iterable[RecordedCall]) -> list[RecordedCall]:
    """A few calls of one op: for each function the one that can show the most, and then ones that differ from it."""

    def ranked(own: list[RecordedCall]) -> list[RecordedCall]:
        own.sort(key=_preference)
        picked = own[:1]
        for feature in (lambda call: call.arguments, _dtypes, lambda call: call.has_matrix):
            picked += [call for call in own if feature(call) not in map(feature, picked)][:1]
        return picked

    by_function = group_values((call.function, call) for call in calls)
    turns = zip_longest(*(ranked(own) for _, own in sorted(by_function.items())))
    return [call for turn in turns for call in turn if call][: max(CALLS_PER_OP, min(len(by_function), 6))]


def _preference(call: RecordedCall) -> tuple[Any, ...]:
    return not call.has_matrix, call.elements <= 16, call.scalars, call.elements, _dtypes(call), call.id


def _dtypes(call: RecordedCall) -> tuple[bool, tuple[str, ...]]:
    """The most precise comparisons are those of float32, so it sorts first."""
    dtypes = tuple(tensor.dtype for tensor in call.tensors)
    return "float32" not in dtypes, dtypes


def calls_by_op(suite: Suite) -> dict[str, list[RecordedCall]]:
    return group_values((call.op, call) for call in suite.results.calls)


def _param(result: Try, name: str) -> str:
    return dict(result.case.params)[name]


def _is_mismatch(result: Try) -> bool:
    return result.outcome in (Outcome.FAILED, Outcome.CRASHED)


def _checks(suite: Suite) -> list[Try]:
    return [result for result in suite.results.replays if result.case.is_generated]


def _case_name(op: str | None, variation: str) -> str:
    """The name of a finding. It says nothing of the call, so that it outlasts changes of the tests and renames."""
    return f"{REPLAY}::{op}[variation={variation}]"


class Replays:
    def __init__(self, run: Run, comparison: Comparison) -> None:
        self._run, self._comparison = run, comparison
        self._recorded = calls_by_op(comparison.head)
        self._head = _checks(comparison.head)
        self._base = {result.case.id: result for result in _checks(comparison.base)}
        self._mismatches = list(filter(_is_mismatch, self._head))

    @cached_property
    def _due(self) -> list[str]:
        """The ops that have calls to replay, the most directly affected first."""
        plan, settings = self._run.plans[self._comparison.device], self._run.settings.replay
        old, retested = calls_by_op(self._comparison.base), self._run.retested or ()
        new = [op for op in retested if op not in old]
        ranked = dict.fromkeys([*new, *plan.changed, *retested, *plan.reasons, *sorted(self._recorded)])
        return [op for op in ranked if op in self._recorded and set(settings.checks(op)) - {BACKWARD, SPOILED}]

    @property
    def ops(self) -> list[str]:
        is_unlimited = self._run.is_sweep or self._run.plans[self._comparison.device].is_named
        return self._due if is_unlimited else self._due[: self._run.settings.replay.ops]

    def jobs(self) -> list[Job]:
        """The jobs that are needed next. Call it once the tests' retries are over."""
        comparison, settings = self._comparison, self._run.settings.replay
        if not any(job.task.calls for job in comparison.head.jobs):
            calls = [
                replace(call, variations=tuple(settings.checks(op)), seconds=settings.seconds)
                for op in filter(comparison.has_judged_op, self.ops)
                for call in chosen_calls(self._recorded[op])
            ]
            return self._jobs(Side.HEAD, calls)
        if not self._run.base:
            return []
        asked = {(call.op, call.id) for job in comparison.base.jobs for call in job.task.calls}
        return self._jobs(Side.BASE, [call for call in self._calls_for_base() if (call.op, call.id) not in asked])

    def _calls_for_base(self) -> Iterator[RecordedCall]:
        """The head's mismatching calls. If the base then skips one, because the function has changed, also its own."""
        by_op, own = (
            group_values((each.case.test, each) for each in self._mismatches),
            calls_by_op(self._comparison.base),
        )
        for op, mismatches in by_op.items():
            ids = {_param(each, "call") for each in mismatches}
            wanted = {*UNSTEADY, BACKWARD, *(_param(each, "variation") for each in mismatches)}
            variations = tuple(check for check in self._run.settings.replay.checks(op) if check in wanted)
            calls = [call for call in self._recorded[op] if call.id in ids]
            answers = (self._base.get(each.case.id) for each in mismatches)
            if any(each and each.outcome is Outcome.SKIPPED for each in answers):
                calls += chosen_calls(own.get(op) or self._renamed(op))
            yield from {call.id: replace(call, variations=variations) for call in calls}.values()

    def _renamed(self, op: str) -> list[RecordedCall]:
        """The base's calls of ops that the head lacks, if they have the same operands as a call of this new op."""
        operands = {tuple((x.shape, x.dtype) for x in call.tensors) for call in self._recorded[op]}
        gone = (call for call in self._comparison.base.results.calls if call.op not in self._recorded)
        return [replace(call, op=op) for call in gone if tuple((x.shape, x.dtype) for x in call.tensors) in operands]

    def _jobs(self, side: Side, calls: Sequence[RecordedCall]) -> list[Job]:
        first, ops = self._comparison.head.jobs[0], list(dict.fromkeys(call.op for call in calls))
        jobs = []
        for part in (ops[start : start + OPS_PER_JOB] for start in range(0, len(ops), OPS_PER_JOB)):
            own = tuple(call for call in calls if call.op in part)
            task = Task(kind=JobKind.ACCURACY, ops=tuple(part), cases=(REPLAY,), calls=own, since=first.task.since)
            jobs.append(replace(first.follow_up(task, is_retry=True), side=side))
        return jobs

    def findings(self) -> Iterator[Finding]:
        """One finding for each op and variation. It is new if any call or operand mismatches newly."""
        named = ((_case_name(each.case.test, _param(each, "variation")), each) for each in self._mismatches)
        for case, results in group_values(named).items():
            shown = min(results, key=lambda each: (not self._is_new(each), _param(each, "operand") == "all"))
            if self._comparison.has_judged_op(shown.case.test):
                yield Finding(
                    kind=Kind.MISMATCH,
                    op=shown.case.test,
                    device=self._comparison.device,
                    case=case,
                    new=self._is_new(shown),
                    job=JobKind.ACCURACY,
                    message=shown.message,
                    detail=shown.detail,
                )

    def _is_new(self, mismatch: Try) -> bool:
        if not self._run.base:
            return True
        if not (base := self._base.get(mismatch.case.id)):  # The base cannot be imported.
            return False
        if base.outcome is not Outcome.SKIPPED:
            return base.outcome in (Outcome.PASSED, Outcome.UNSUPPORTED)
        alike = (*UNSTEADY, _param(mismatch, "variation"))
        others = (each for each in self._base.values() if each.case.ops == mismatch.case.ops)
        return not any(_is_mismatch(each) and _param(each, "variation") in alike for each in others)

    def is_fixed(self, finding: Finding) -> bool:
        """A finding is fixed once its variation has run without a mismatch, or has been turned off."""
        op = finding.op or ""
        if finding.case not in (_case_name(op, check) for check in self._run.settings.replay.checks(op)):
            return True
        own = (each for each in self._by_op.get(op, ()) if _case_name(op, _param(each, "variation")) == finding.case)
        outcomes = {each.outcome for each in own} - {Outcome.SKIPPED}
        return bool(outcomes) and not any(outcome.is_bad for outcome in outcomes)

    @cached_property
    def _by_op(self) -> dict[str, list[Try]]:
        return group_values((each.case.test, each) for each in self._head)

    def figures(self, op: str) -> dict[str, Any]:
        """The values of the corresponding fields of `OpChecks`."""
        own = self._by_op.get(op, [])
        tally = Counter(each.outcome for each in own)
        reason = None
        if not self._run.settings.replay.checks(op):
            reason = "the settings turn it off"
        elif op not in self._recorded:
            reason = "no passing test makes a call that launches a kernel and can be written as a script"
        elif tally.total() == tally[Outcome.SKIPPED]:
            reason = own[0].message if own else "it was left out"
        return {
            "agreeing": tally[Outcome.PASSED],
            "mismatching": tally[Outcome.FAILED] + tally[Outcome.CRASHED],
            "refused": tally[Outcome.UNSUPPORTED],
            "out_of_time": tally[Outcome.TIMED_OUT],
            "not_replayed": reason,
        }

    def notes(self) -> Iterator[str]:
        device = self._comparison.device
        if left := self._due[len(self.ops) :]:
            yield f"On {device}, the limit `replay.ops` left out the replays of these ops: {some(left)}."
        if late := [each for each in self._head if each.outcome is Outcome.TIMED_OUT]:
            names = dict.fromkeys(f"{each.case.test} ({_param(each, 'variation')})" for each in late)
            yield f"On {device}, the limit `replay.seconds` left out some replays: {some(list(names))}."
