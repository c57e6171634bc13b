"""No false green: whatever was asked for must have run, or the verdict is incomplete."""

import difflib
import re
from collections.abc import Collection, Iterator

from results.records import CONFORMANCE, JobKind, Outcome
from results.runs import Comparison, Run
from results.wording import count, some

NO_CARD = re.compile(r"not compiled with CUDA|no NVIDIA driver|No CUDA GPUs|0 active drivers")


def gaps(run: Run, usable: list[Comparison], removed_ops: Collection[str]) -> Iterator[str]:
    for comparison in usable:
        yield from _empty_suite(run, comparison)
        yield from _without_conformance(comparison)
    everything = [result for comparison in usable for result in comparison.head.results.tries]
    if everything and all(result.outcome is Outcome.UNSUPPORTED for result in everything):
        yield f"no case could run: {everything[0].message}"
    for device, plan in run.plans.items():
        if plan.left:
            yield f"{device}: the budget left out {count(len(plan.left), 'affected op')}: {some(list(plan.left))}"
        if here := [comparison for comparison in usable if comparison.device == device]:
            yield from _unknown_names(run, here, removed_ops)
            plan, is_idle = (
                run.plans[device],
                not any(each.head.results.tries or each.base.results.tries for each in here),
            )
            if is_idle and plan.ops and not plan.required and run.kinds != (JobKind.PERFORMANCE,):
                yield f"{device}: no case belongs to the selected ops, {some(plan.ops)}. `--ops all` runs every test."


def _without_conformance(comparison: Comparison) -> Iterator[str]:
    starts = [result for result in comparison.head.results.tries if result.case.id == CONFORMANCE]
    if starts and all(result.outcome.is_bad for result in starts):
        yield f"{comparison.device}: conformance could not start: {starts[0].message}"


def _empty_suite(run: Run, comparison: Comparison) -> Iterator[str]:
    results = comparison.head.results
    is_benchmark = comparison.kind is JobKind.PERFORMANCE
    folders = ", ".join(run.settings.benchmarks if is_benchmark else run.settings.tests)
    cases = [result for result in results.tries if not result.case.is_import]
    cases = [result for result in cases if not result.case.is_conformance] or cases
    if not cases and results.tries:
        yield f"no test of {folders} ran: {results.tries[0].case.file} cannot be imported"
    elif not results.suite_ops and run.cases is None:
        yield f"no tests found in {folders}"
    elif not any(result.outcome is Outcome.PASSED for result in cases) and (not is_benchmark or len(run.kinds) == 1):
        skipped = [result for result in cases if result.outcome is Outcome.SKIPPED]
        if skipped and not any(result.outcome.is_bad for result in cases):
            yield f"{comparison.device}: every case was skipped: {skipped[0].message}"
        elif needs_card := next((result for result in cases if NO_CARD.search(result.message)), None):
            yield f"{comparison.device}: the tests need a card: {needs_card.message}"


def _unknown_names(run: Run, comparisons: list[Comparison], removed_ops: Collection[str]) -> Iterator[str]:
    # An op's benchmarks are no substitute for its tests, unless they are all that was asked for.
    only_benchmarks = run.kinds == (JobKind.PERFORMANCE,)
    suites = [each.head.results for each in comparisons if only_benchmarks or each.kind is not JobKind.PERFORMANCE]
    known = sorted({op for results in suites for op in results.suite_ops})
    unimportable = {op for results in suites for result in results.tries for op in result.case.ops}
    for op in sorted(set(run.plans[comparisons[0].device].required).difference(known, unimportable, removed_ops)):
        if suites:
            nearest = difflib.get_close_matches(op, known) or known
            hint = f"; there are some for {some(nearest)}" if nearest else ""
            yield f"no {'benchmarks' if only_benchmarks else 'tests'} for op {op!r}{hint}"
    seen = [result.case for each in comparisons for result in each.head.results.tries]
    for absent in sorted(set(run.cases or ()) - {name for case in seen for name in (case.id, case.file)}):
        yield f"no case {absent!r}"
