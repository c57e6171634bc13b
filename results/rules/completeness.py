"""Finds what a run was asked to test and did not. Any such gap makes the verdict incomplete, and never a pass."""

import difflib
import re
from collections.abc import Collection, Iterator, Sequence

from results.model.cases import BUILD, CONFORMANCE, Outcome, Try
from results.model.problems import Problem, ProblemCode
from results.model.runs import Comparison, Run
from results.wording import TIMING_HINT, some

# The errors of torch and Triton on a machine without a GPU. They have no exception class of their own.
NO_CARD = re.compile(r"not compiled with CUDA|no NVIDIA driver|No CUDA GPUs|0 active drivers|dummy base class")


def missing_results(run: Run, comparisons: Sequence[Comparison], removed_ops: Collection[str]) -> Iterator[Problem]:
    """A comparison with an unfinished job is not searched: whatever it seems to lack may belong to that job."""
    for each in comparisons:
        if each.kind.traits.only_compiles and each.is_usable and not each.unfinished:
            yield from _unknown_names(run, [each], removed_ops)
    # Compiling an op does not test it. `Compilations.problems` finds the other gaps of compile-only devices.
    comparisons = [each for each in comparisons if not each.kind.traits.only_compiles]
    finished = [each for each in comparisons if each.is_usable and not each.unfinished]
    tests = _of_tests(comparisons) or list(comparisons)
    tested = {op for each in tests for op in _ops_that_ran(each)}
    for comparison in finished:
        yield from _empty_suite(run, comparison, is_tested_elsewhere=bool(tested))
        yield from _without_conformance(comparison)
        yield from _without_measurements(run, comparison)
    everything = _head_tries(finished)
    has_measured = any(each.head.results.measurements for each in finished)
    if everything and not has_measured and all(result.outcome is Outcome.UNSUPPORTED for result in everything):
        yield Problem(ProblemCode.ALL_UNSUPPORTED, message=everything[0].message)
    elif tested and run.cases is None:
        yield from _untested_ops(run, tests, {*tested, *removed_ops})
    for device, plan in run.plans.items():
        if plan.left:
            yield Problem(ProblemCode.OVER_BUDGET, device, names=tuple(plan.left))
        if here := [comparison for comparison in finished if comparison.device == device]:
            yield from _unknown_names(run, here, removed_ops)
            if plan.ops and not plan.required and _of_tests(here) and not any(each.has_tries for each in here):
                yield Problem(ProblemCode.NO_CASE_SELECTED, device, names=plan.ops)


def notes_on_skips(comparisons: Sequence[Comparison]) -> Iterator[str]:
    """Notes on what did not run, for the gaps that do not change the verdict."""
    for comparison in comparisons:
        cases, traits = _cases(comparison), comparison.kind.traits
        if cases and traits.checks_accuracy and any(each.case.id == BUILD for each in comparison.base.results.tries):
            yield f"On {comparison.device}, the base's build failed, so the head was not compared with it."
        skipped = sorted({op for each in cases for op in each.case.ops} - _ops_that_ran(comparison))
        if skipped and traits.has_outcomes:
            yield f"On {comparison.device}, every {traits.case_noun} of these ops was skipped: {some(skipped)}."
        if idle := [each.case.id for each in _idle_benchmarks(comparison)]:
            yield f"On {comparison.device}, these benchmarks measured nothing: {some(idle, 3)}. {TIMING_HINT}"


def _of_tests(comparisons: Sequence[Comparison]) -> list[Comparison]:
    return [each for each in comparisons if not each.kind.traits.runs_benchmarks]


def _head_tries(comparisons: Sequence[Comparison]) -> list[Try]:
    return [result for each in comparisons for result in each.head.results.tries]


def _cases(comparison: Comparison) -> list[Try]:
    return [result for result in comparison.head.results.tries if not result.case.is_import]


def _ran(result: Try) -> bool:
    return result.outcome is Outcome.PASSED or result.outcome.is_bad


def _ops_that_ran(comparison: Comparison) -> set[str]:
    """A benchmark that loops over dtypes can measure some of them before it ends as unsupported."""
    ran = [each.case for each in _cases(comparison) if _ran(each)]
    return {op for case in (*ran, *(each.case for each in comparison.head.results.measurements)) for op in case.ops}


def _untested_ops(run: Run, tests: list[Comparison], excepted: set[str]) -> Iterator[Problem]:
    """Reports each op that was changed or named, if none of its cases passed or failed on any device."""
    due = {op for plan in run.plans.values() for op in (*plan.changed, *plan.required) if op not in plan.left}
    required = {op for plan in run.plans.values() for op in plan.required}
    for op in sorted(due - excepted):
        own = [result for result in _head_tries(tests) if op in result.case.ops]
        if broken := next((result for result in own if result.outcome.is_bad), None):
            yield Problem(ProblemCode.OP_NOT_IMPORTED, subject=op, file=broken.case.file, message=broken.message)
        elif own:
            yield Problem(ProblemCode.OP_SKIPPED, subject=op, message=own[0].message)
        elif op not in required and _of_tests(tests) and all(each.has_judged_op(op) for each in tests):
            yield Problem(ProblemCode.OP_NOT_COLLECTED, subject=op)


def _idle_benchmarks(comparison: Comparison) -> list[Try]:
    """The benchmarks that passed without timing anything."""
    if not comparison.kind.traits.is_timed:
        return []
    measuring = {each.case.id for each in comparison.head.results.measurements}
    passed = {each.case.id: each for each in _cases(comparison) if each.outcome is Outcome.PASSED}
    return [each for case, each in passed.items() if case not in measuring and not each.case.parent]


def _without_measurements(run: Run, comparison: Comparison) -> Iterator[Problem]:
    """A benchmark with a timer that we cannot see is a gap only if its op was changed or named, or nothing is timed."""
    plan, idle = run.plans[comparison.device], _idle_benchmarks(comparison)
    measured = {op for each in comparison.head.results.measurements for op in each.case.ops}
    due = {*plan.changed, *plan.required} - measured
    if cases := tuple(each.case.id for each in idle if not measured or not due.isdisjoint(each.case.ops)):
        yield Problem(ProblemCode.NOTHING_MEASURED, comparison.device, names=cases)


def _without_conformance(comparison: Comparison) -> Iterator[Problem]:
    starts = [result for result in comparison.head.results.tries if result.case.id == CONFORMANCE]
    if starts and all(result.outcome.is_bad for result in starts):
        yield Problem(ProblemCode.CONFORMANCE_NOT_STARTED, comparison.device, message=starts[0].message)


def _empty_suite(run: Run, comparison: Comparison, *, is_tested_elsewhere: bool) -> Iterator[Problem]:
    results, traits = comparison.head.results, comparison.kind.traits
    folders = ", ".join(traits.folders(run.settings))
    cases = [result for result in _cases(comparison) if not result.case.is_conformance] or _cases(comparison)
    must_pass = not traits.runs_benchmarks or len(run.kinds) == 1
    if unbuilt := next((result for result in results.tries if result.case.id == BUILD), None):
        yield Problem(ProblemCode.BUILD_FAILED, comparison.device, message=unbuilt.message)
    elif not cases and results.tries:
        first = results.tries[0]
        yield Problem(ProblemCode.SUITE_NOT_IMPORTED, subject=folders, file=first.case.file, message=first.message)
        if NO_CARD.search(first.message):
            yield Problem(ProblemCode.NEEDS_CARD, comparison.device, message=first.message)
    elif not results.suite_ops and run.cases is None:
        yield Problem(ProblemCode.EMPTY_SUITE, subject=folders)
    elif must_pass and not any(result.outcome is Outcome.PASSED for result in cases):
        skipped = [result for result in cases if result.outcome is Outcome.SKIPPED]
        if skipped and not any(result.outcome.is_bad for result in cases):
            # A vendor may skip a few ops that other devices test. If it skips the whole suite, it is not set up.
            if not is_tested_elsewhere or run.plans[comparison.device].everything:
                yield Problem(ProblemCode.ALL_SKIPPED, comparison.device, message=skipped[0].message)
        elif needs_card := next((result for result in cases if NO_CARD.search(result.message)), None):
            yield Problem(ProblemCode.NEEDS_CARD, comparison.device, message=needs_card.message)


def _unknown_names(run: Run, comparisons: list[Comparison], removed_ops: Collection[str]) -> Iterator[Problem]:
    """Reports the required ops and the named cases that the suites do not have."""
    # An op's benchmarks are no substitute for its tests, unless only benchmarks were asked for.
    only_benchmarks = all(kind.traits.runs_benchmarks for kind in run.kinds)
    code = ProblemCode.OP_WITHOUT_BENCHMARKS if only_benchmarks else ProblemCode.OP_WITHOUT_TESTS
    suites = comparisons if only_benchmarks else _of_tests(comparisons)
    known, tries = sorted({op for each in suites for op in each.head.results.suite_ops}), _head_tries(suites)
    tried = {op for result in tries for op in result.case.ops}  # This includes the ops of files that failed to import.
    # If conftest.py failed to import, pytest cannot tell which tests there are.
    if suites and not any(each.outcome.is_bad and not each.case.ops for each in tries):
        for op in sorted(set(run.plans[comparisons[0].device].required).difference(known, tried, removed_ops)):
            yield Problem(code, subject=op, names=tuple(difflib.get_close_matches(op, known) or known))
    seen = {name for result in _head_tries(comparisons) for name in (result.case.id, result.case.file)}
    for absent in sorted(set(run.cases or ()) - seen):
        yield Problem(ProblemCode.UNKNOWN_CASE, subject=absent)
