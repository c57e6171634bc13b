"""Finds lost and changed tests, by running the base's tests on the head's source.

A commit could otherwise weaken or delete the very test that it breaks. The same run, with coverage, shows whether a
case that is gone was rewritten or was the only test of something.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property

from results.model.cases import Case, Cause, Outcome, Try
from results.model.job_kinds import JobKind
from results.model.reports import Finding, Kind
from results.model.runs import Job
from results.model.tasks import Task, Variant
from results.rules.accuracy import findings_of
from results.rules.analysis import Analysis
from results.rules.base_benchmarks import BaseBenchmarks
from results.rules.case_history import History, inputs, is_hidden
from results.rules.pass_evidence import dtype_of
from results.rules.removed_cases import only_tested_before
from results.rules.retries import CaseStatus, SuiteComparison

WEAKENED = "this commit changed the test that it would have failed"
GONE = "passed on the base and no longer exists"


class BaseTests:
    def __init__(self, analysis: Analysis) -> None:
        self._analysis = analysis
        self._run, self._comparison, self._code = analysis.run, analysis.comparison, analysis.code
        self._head, self._base = analysis.cases.head, analysis.cases.base
        self._successors = analysis.cases.successors
        self._is_accuracy = not self._comparison.kind.traits.runs_benchmarks

    def jobs(self) -> list[Job]:
        """The jobs that are needed next. Call it once the head's and the base's retries are over."""
        comparison = self._comparison
        if self._run.cases is not None or not comparison.is_usable:
            return []
        if not (comparison.old_tests.jobs or self._run.same_source) and (ops := self._ops_to_rerun()):
            task = Task(kind=comparison.kind, ops=ops, cold_rounds=int(self._run.cold), variant=Variant.OLD_TESTS)
            return [self._job(task)]
        if not self._is_accuracy:
            return self._benchmarks.jobs()
        reruns = () if self._run.same_source else ((base, self.rerun(base.case.id)) for base in self._at_risk)
        failing = {old.case.id for base, old in reruns if old and old.bad and self._counts(base, old)}
        return (self._old.retries(failing) if failing else []) or self._coverage_jobs()

    def findings(self) -> Iterator[Finding]:
        for base in self._at_risk:
            if not set(base.case.ops) <= self._code.removed_ops or base.case.id in self._successors:
                yield from self._findings_of(base)
        if not self._is_accuracy:
            yield from self._benchmarks.findings()

    def rerun(self, case: str) -> History | None:
        """How a case of the base does on the head's source, if that is known."""
        if self._run.same_source:
            return self._base.get(case)
        return next(iter(self._old.successors.get(case, ())), None) if self._comparison.old_tests.jobs else None

    @cached_property
    def _old(self) -> SuiteComparison:
        """Compares the base's tests on the head's source, as its `head`, with the same tests on the base."""
        return SuiteComparison(self._comparison, self._comparison.old_tests, self._comparison.base)

    @cached_property
    def _at_risk(self) -> list[History]:
        """The cases that passed on the base, except those that a failure of the head already accounts for."""

        def is_reported(case: str) -> bool:
            return any(each.always_failed for each in self._successors.get(case, ()))

        # In a sweep, nearly all tests still pass under their ids and were not rerun. They need no closer look.
        safe = {
            case for case, each in self._head.items() if self._is_accuracy and each.tries[0].outcome is Outcome.PASSED
        }
        rerun = {op for job in self._comparison.old_tests.first_jobs for op in job.task.ops or ()}
        return [
            base
            for case, base in self._base.items()
            if (case not in safe or not rerun.isdisjoint(base.case.ops))
            and base.ever_passed
            and not (base.case.is_import or is_reported(case))
            and (
                case in self._successors
                or not (is_hidden(base.case, self._analysis.cases.broken_imports) or is_reported(base.case.parent))
            )
            and self._comparison.has_judged(base.case)
        ]

    def _passing(self, base: History) -> list[History]:
        return [each for each in self._successors.get(base.case.id, ()) if each.ever_passed]

    def _is_kept(self, base: History) -> bool:
        """Whether the same test still passes with the same inputs. A test of another name may be an unrelated one."""
        case = base.case
        if any(each.case.test == case.test or not self._is_accuracy for each in self._passing(base)):
            return True
        return (case.file, case.test, case.parent, inputs(case)) in self._passing_inputs  # It was a duplicate.

    @cached_property
    def _passing_inputs(self) -> set[tuple[object, ...]]:
        cases = (each.case for each in self._head.values() if each.ever_passed)
        return {(case.file, case.test, case.parent, inputs(case)) for case in cases}

    @cached_property
    def _change_in_cases(self) -> Counter[object]:
        """How many more cases run on the head than on the base, for each op and for each (op, test)."""
        change = _tally(each.case for each in self._head.values() if not each.never_ran)
        change.subtract(_tally(each.case for each in self._base.values() if not each.never_ran))
        return change

    @cached_property
    def _tested_ops(self) -> set[str]:
        cases = (each.case for each in self._head.values() if each.ever_passed)
        return {op for case in cases if case.is_library_test for op in case.ops}

    def _ops_to_rerun(self) -> tuple[str, ...]:
        """Includes ops whose retries or replays did not finish. Their removed cases would otherwise look lost."""
        ops = {op for base in self._at_risk if not self._is_kept(base) for op in base.case.ops}
        if self._run.retested != () and (self._is_accuracy or self._run.changes_benchmarks):
            tests = (each for each in self._base.values() if each.case.is_library_test)
            judged = (each for each in tests if not each.never_ran and self._comparison.has_judged(each.case))
            had_cases = {op for base in judged for op in base.case.ops}
            ops |= had_cases if self._run.retested is None else had_cases.intersection(self._run.retested)
        if not self._is_accuracy:
            ops |= self._benchmarks.ops
        return tuple(sorted(ops and ops & self._tested_ops))

    def _breaks(self, base: History) -> History | None:
        """The tries of the base's test on the head's source, if it newly fails there."""
        old = self.rerun(base.case.id)
        if self._run.same_source or not (old and old.bad and self._is_accuracy):
            return None
        return old if self._old.standing(old.case.id) is CaseStatus.NEW else None

    def _counts(self, base: History, old: History) -> bool:
        """Whether the failure of the base's test shows a fault, and not merely a change of the op's interface."""
        cause = old.bad[0].cause
        if cause is not Cause.ERROR:
            return cause is not Cause.INTERFACE
        # The library raises an error. That is a change of the interface if the new test checks as much in another way.
        if not (passing := self._passing(base)):
            return self._has_fewer_cases(base, in_its_test=True)
        return _compared(passing) < _compared([base]) or _largest(passing) < _largest([base])

    def _has_fewer_cases(self, base: History, *, in_its_test: bool = False) -> bool:
        return any(self._change_in_cases[(op, base.case.test) if in_its_test else op] < 0 for op in base.case.ops)

    def _needs_coverage(self, base: History) -> bool:
        if self._is_kept(base) or base.case.is_conformance or not self._tested_ops.issuperset(base.case.ops):
            return False
        old = self.rerun(base.case.id)
        return bool(old and old.ever_passed and not self._breaks(base))

    def _coverage_jobs(self) -> list[Job]:
        """Two coverage jobs on the head's source: one for the removed cases, and one for the remaining cases.

        Both start with empty caches. Otherwise only the first would execute the lines that fill the caches.
        """
        if any(job.task.for_accuracy for job in self._comparison.jobs):
            return []
        cases = [old.case for base in self._at_risk if self._needs_coverage(base) and (old := self.rerun(base.case.id))]
        ops = tuple(sorted({op for case in cases for op in case.ops}))
        task = Task(kind=JobKind.COVERAGE, ops=ops, cold_rounds=1, for_accuracy=True)
        old_task = replace(task, variant=Variant.OLD_TESTS, cases=tuple(sorted(case.id for case in cases)))
        return [self._job(each, is_retry=True) for each in (task, old_task)] if cases else []

    def _job(self, task: Task, *, is_retry: bool = False) -> Job:
        first = self._comparison.head.jobs[0]
        return first.follow_up(replace(task, since=first.task.since), is_retry=is_retry)

    def _findings_of(self, base: History) -> Iterator[Finding]:
        now = self._successors.get(base.case.id, [])
        passing, old = self._passing(base), self._breaks(base)
        case = (passing or now or [base])[0].case
        if old and self._counts(base, old):
            first = old.bad[0]
            yield from findings_of(
                self._comparison,
                case if case.test == base.case.test else base.case,
                kind=Kind.LOST_TEST,
                message=f"{WEAKENED}: {first.message}",
                detail=f"The base's {base.case.id} fails {len(old.bad)} of {len(old.tries)} tries.\n{first.detail}",
                test_files=self._code.old_test_files(base.case.file) if passing else (),
            )
            return
        what = f"passed on the base and is now skipped: {now[0].tries[0].message}" if now and not passing else GONE
        if misfit := old.bad[0] if old else self._import_error(base):
            # If other old cases of the op still pass, this one tested something that the interface no longer has.
            is_obsolete = self._ops_that_old_tests_fit.issuperset(base.case.ops)
            if passing or (not now and (is_obsolete or not self._has_fewer_cases(base))):
                message = f"the base's version of this test no longer fits the interface: {misfit.message}"
                yield from findings_of(self._comparison, case, Kind.CHANGED_TEST, message)
                return
        if self._is_kept(base):
            return
        loss = self._loss(base)
        if loss is None and not passing:
            message = f"{what}; other cases test the op as well as before"
            yield from findings_of(self._comparison, case, Kind.CHANGED_TEST, message)
        elif loss is not None and (loss or not passing):
            message = f"{what}; {loss}" if loss else what
            yield from findings_of(self._comparison, base.case if passing else case, Kind.LOST_TEST, message)

    def _import_error(self, base: History) -> Try | None:
        """The error that kept the file of the base's test from being imported on the head's source, if any."""
        if not self._comparison.old_tests.jobs or self.rerun(base.case.id):
            return None
        if not any(job.task.includes(base.case) for job in self._comparison.old_tests.first_jobs):
            return None
        errors = (self._old.head[file] for file in self._old.broken_imports)
        return next((each.bad[0] for each in errors if _may_hold(each.case, base.case)), None)

    @cached_property
    def _ops_that_old_tests_fit(self) -> set[str]:
        return {op for each in self._old.head.values() if each.ever_passed for op in each.case.ops}

    def _loss(self, base: History) -> str | None:
        """Says what only this case tested. Returns "" if that is unknown, and None if other cases test all of it."""
        case, old = base.case, self.rerun(base.case.id)
        if case.is_conformance or not self._tested_ops.issuperset(case.ops):
            return ""
        if (dtype := dtype_of(case)) and not all(dtype in self._dtypes[op] for op in case.ops):
            return f"no remaining case uses {dtype}"
        if not self._is_accuracy:
            return None if old and old.ever_passed and not self._has_fewer_cases(base) else ""
        if old and old.ever_passed and any(job.task.for_accuracy for job in self._comparison.jobs):
            loss = next(filter(None, map(self._only_tested_before.get, case.ops)), None)
            # Coverage is known for each op, not for each case. A case that was plainly removed is the likelier cause.
            return None if self._passing(base) and self._ops_with_removals.issuperset(case.ops) else loss
        # Parameters that come from the system's entropy or from the source differ without any change to the test.
        is_redrawn = not (old or case.id in self._successors or self._has_fewer_cases(base, in_its_test=True))
        return None if is_redrawn and self._comparison.old_tests.jobs else ""

    @cached_property
    def _only_tested_before(self) -> dict[str, str]:
        return only_tested_before(self._comparison.old_tests.results, self._comparison.head.results)

    @cached_property
    def _ops_with_removals(self) -> set[str]:
        removed = (base for base in self._at_risk if not self._passing(base) and self._needs_coverage(base))
        return {op for base in removed for op in base.case.ops}

    @cached_property
    def _dtypes(self) -> dict[str, set[str]]:
        dtypes = defaultdict(set)
        for case in (each.case for each in self._head.values() if not (each.never_ran or each.case.is_conformance)):
            for op in case.ops:
                dtypes[op].add(dtype_of(case))
        for operand in self._comparison.head.results.operands:
            dtypes[operand.op].add(operand.dtype)
        return dtypes

    @cached_property
    def _benchmarks(self) -> BaseBenchmarks:
        return BaseBenchmarks(self._analysis, {base.case.id: self._passing(base) for base in self._at_risk})


def _may_hold(file: Case, case: Case) -> bool:
    """Whether a file that failed to import may contain this case.

    The file may have moved with its package, so it is matched by its ops as well as by its path. A conftest.py has no
    ops, and matches every case.
    """
    return not file.ops or file.file == case.file or not set(file.ops).isdisjoint(case.ops)


def _tally(cases: Iterable[Case]) -> Counter[object]:
    tests = (case for case in cases if case.is_library_test)
    return Counter(key for case in tests for op in case.ops for key in (op, (op, case.test)))


def _compared(cases: Iterable[History]) -> int:
    """How many elements these cases compared with a reference."""
    return sum(each.elements for case in cases for each in case.closeness)


def _largest(cases: Iterable[History]) -> int:
    return max(each.largest for case in cases for each in case.tries)
