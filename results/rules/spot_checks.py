"""Judges conformance sample by sample: which ops of a change get spot checks, and whether a mismatch is new.

The head checks first. The base runs only the samples that mismatched there, so an old mismatch hides no new one, and
a sample that a budget left out can never be blamed. Whole cases that fail on both sides are settled likewise.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

from results.model.cases import ALL_SAMPLES, Case, Outcome, Try
from results.model.grouping import group_values
from results.model.job_kinds import JobKind
from results.model.reports import Finding, Kind
from results.model.runs import Comparison, Job, Run, Side
from results.model.tasks import Task
from results.rules.early_results import tests_the_head
from results.wording import gist, some

SECONDS_PER_OP = 0.4  # A budget is shared among at most one op for each such span.
DIRECT_WEIGHT = 4  # An op that was changed or named gets this many times the share of one that is only affected.
OPS_PER_JOB = 20
BLOCK_EDGE = ("variation", "block-edge")


def _due_ops(run: Run, device: str) -> list[str]:
    """The ops that are due for spot checks, the most directly affected first."""
    settings, plan = run.settings.conformance, run.plans.get(device)
    if not (settings and plan) or settings.when != "changes" or run.conforms or run.cases is not None:
        return []
    retested, exempt = run.retested or (), {op for op, names in settings.ops if not names}
    changed = sorted(plan.changed, key=lambda op: op not in retested)
    ranked = dict.fromkeys([*changed, *plan.required, *retested, *plan.reasons])
    planned = None if plan.ops is None else set(plan.ops)
    return [op for op in ranked if op not in exempt and (planned is None or op in planned)]


def _budgets(run: Run, device: str) -> dict[str, float]:
    """Each op's share depends on the plan alone, and not on how the run was split into jobs."""
    if not ((settings := run.settings.conformance) and (due := _due_ops(run, device))):
        return {}
    plan, ops = run.plans[device], due[: max(1, round(settings.seconds / SECONDS_PER_OP))]
    weights = {op: DIRECT_WEIGHT if op in (*plan.changed, *plan.required) else 1 for op in ops}
    return {op: settings.seconds * weight / sum(weights.values()) for op, weight in weights.items()}


def budgets_of(run: Run, job: Job) -> tuple[tuple[str, float], ...]:
    """The ops that get spot checks in this job, each with its seconds."""
    if not (tests_the_head(job) and job.task.kind.traits.checks_accuracy) or job.task.shard:
        return ()
    return tuple((op, seconds) for op, seconds in _budgets(run, job.device).items() if job.task.covers([op]))


def _sample(result: Try) -> str:
    return dict(result.case.params).get("sample", "")


def _part(case: Case) -> tuple[str, str]:
    """The case's op, and its variation if it is in float32 or else its dtype."""
    params = dict(case.params)
    return case.test, params["variation"] if params["dtype"] == "torch.float32" else params["dtype"].partition(".")[2]


class SpotChecks:
    def __init__(self, run: Run, comparison: Comparison) -> None:
        self._run, self._comparison = run, comparison
        results = comparison.head.results.spot_checks
        self._tries = group_values((each.case.id, each) for each in results if each.case.is_conformance)
        self._head = [tries[0] for tries in self._tries.values()]
        self._by_case = group_values((each.case.parent, each) for each in self._head)
        self._base = {each.case.id: each for each in comparison.base.results.spot_checks}
        self._mismatches = [each for each in self._head if each.outcome.is_bad]
        self._error = next((each.message for each in results if each.case.is_import and each.outcome.is_bad), None)
        is_first = comparison.kind.traits.checks_accuracy and not comparison.since
        self._due = _due_ops(run, comparison.device) if is_first else []
        self._budgets = _budgets(run, comparison.device) if is_first else {}

    @cached_property
    def _suspects(self) -> dict[Case, list[str]]:
        """The whole cases whose outcomes do not show whether a mismatch is new, each with the samples to run again.

        That is so if the base fails too, or if its block sizes may have given it other samples.
        """
        head, base = (
            group_values((each.case, each) for each in suite.results.tries if each.case.is_conformance)
            for suite in (self._comparison.head, self._comparison.base)
        )
        found = {}
        for case, tries in head.items():
            before = base.get(case, [])
            is_unclear = any(each.outcome.is_bad for each in before) or (before and BLOCK_EDGE in case.params)
            if is_unclear and all(each.outcome in (Outcome.FAILED, Outcome.CRASHED) for each in tries):
                known = {sample for each in before for sample in each.failing_samples}
                has_died = tries[0].outcome is Outcome.CRASHED  # It then never came to its other samples.
                found[case] = [ALL_SAMPLES] if has_died else sorted(set(tries[0].failing_samples) - known)
        return {case: samples for case, samples in found.items() if samples}

    def jobs(self) -> list[Job]:
        """The jobs that are needed next. Call it once the retries are over."""
        head, base = self._comparison.head, self._comparison.base
        on_head, on_base = ([job for job in suite.jobs if job.task.samples] for suite in (head, base))
        if not self._run.base:
            return []
        if self._suspects and not on_head:
            suspects = self._suspects.items()
            return self._jobs(Side.HEAD, ((case.test, (case.id, each)) for case, own in suspects for each in own))
        if not on_base:
            return self._jobs(Side.BASE, ((x.case.test, (x.case.parent, _sample(x))) for x in self._mismatches))
        if any(job.id > on_base[0].id for job in on_head):
            return []
        # The head repeats the base's job. Otherwise a kernel that reads stray memory could fail among the head's other
        # samples and pass alone on the base, although it has not changed.
        ops = {each.case.test for each in self._mismatches if self._is_right_on_base(each)}
        return [head.jobs[0].follow_up(job.task, is_retry=True) for job in on_base if ops & set(job.task.ops or ())]

    def _jobs(self, side: Side, samples: Iterable[tuple[str, tuple[str, str]]]) -> list[Job]:
        head, by_op, jobs = self._comparison.head, group_values(samples), []
        for ops in (sorted(by_op)[start : start + OPS_PER_JOB] for start in range(0, len(by_op), OPS_PER_JOB)):
            task = Task(
                kind=JobKind.ACCURACY,
                ops=tuple(ops),
                samples=tuple(sorted(sample for op in ops for sample in by_op[op])),
                since=head.jobs[0].task.since,
            )
            jobs.append(replace(head.jobs[0].follow_up(task, is_retry=True), side=side))
        return jobs

    def merged(self, failures: Iterable[Finding]) -> Iterator[Finding]:
        """Adds the samples' findings to those of the tests and of whole cases, with one finding for each case."""
        own = {finding.case: finding for finding in self._findings()}
        unsettled = {case.id for case in self._suspects if BLOCK_EDGE in case.params}
        for finding in failures:
            if (by_sample := own.pop(finding.case, None)) and by_sample.new:
                yield by_sample
            else:
                yield replace(finding, new=False) if finding.case in unsettled else finding
        yield from own.values()

    def _findings(self) -> Iterator[Finding]:
        for case, results in group_values((each.case.parent, each) for each in self._mismatches).items():
            telling = list(filter(self._is_new, results)) or results
            shown = min(telling, key=lambda each: (len(each.detail), each.case.id))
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
                    test=case,
                    samples=tuple(sorted(map(_sample, telling))),
                )

    def _is_right_on_base(self, mismatch: Try) -> bool:
        base = self._base.get(mismatch.case.id)
        return bool(base and base.outcome in (Outcome.PASSED, Outcome.UNSUPPORTED))

    def _is_new(self, mismatch: Try) -> bool:
        tries = self._tries[mismatch.case.id]
        is_confirmed = len(tries) > 1 and all(each.outcome.is_bad for each in tries)
        return not self._run.base or (is_confirmed and self._is_right_on_base(mismatch))

    def is_fixed(self, finding: Finding) -> bool:
        """A finding is fixed once its own samples, or else all samples of its case, have run without a mismatch."""
        own = self._by_case.get(finding.case, [])
        ran = set(map(_sample, own))
        has_rerun = bool(finding.samples) and ran.issuperset(finding.samples)
        return bool(own) and not any(each.outcome.is_bad for each in own) and (has_rerun or ALL_SAMPLES not in ran)

    def figures(self, op: str) -> dict[str, Any]:
        """The values of the corresponding fields of `OpChecks`."""
        if op not in self._due or not self._comparison.has_judged_op(op):
            return {}
        tally = Counter(each.outcome for each in self._head if each.case.test == op)
        mismatching = sum(number for outcome, number in tally.items() if outcome.is_bad)
        reason = None
        if op not in self._budgets:
            reason = "the budget left it out"
        elif not (tally[Outcome.PASSED] or mismatching):
            reason = f"they could not start ({gist(self._error, 200)})" if self._error else "torch has no sample for it"
            reason = "the budget ran out before a usable sample" if tally[Outcome.SKIPPED] else reason
            reason = "it refuses torch's samples" if tally[Outcome.UNSUPPORTED] else reason
        return {
            "samples_agreeing": tally[Outcome.PASSED],
            "samples_mismatching": mismatching,
            "cases_unfinished": tally[Outcome.SKIPPED],
            "not_compared": reason,
        }

    def notes(self) -> Iterator[str]:
        device = self._comparison.device
        if self._error and self._due:
            yield f"On {device}, conformance checks stopped with an error: {gist(self._error, 200)}"
        left = [f"the ops {some(ops)}"] if (ops := self._due[len(self._budgets) :]) else []
        unfinished = {_part(each.case) for each in self._head if _sample(each) == ALL_SAMPLES}
        reached = {_part(each.case) for each in self._head if _sample(each) != ALL_SAMPLES}
        left += [f"{op} for {', '.join(parts)}" for op, parts in group_values(sorted(unfinished - reached)).items()]
        if ops := sorted({op for op, _ in unfinished & reached}):
            left.append(f"further samples of {some(ops)}")
        if left:
            yield f"On {device}, the limit `conformance.seconds` left out {'; '.join(left)}."
