"""Makes a run's plans: from selection or from `--ops`, within the budget. It also learns from each run for the next."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from farm.git import Repository
from farm.home import home
from farm.selection.impact import Impact
from farm.selection.select import Selector
from farm.sizing import expected_seconds
from results.plan import Plan
from results.records import JobKind
from results.report import Finding
from results.rules.lines import Code
from results.runs import Comparison, Run
from results.store.observations import Function, Observation, Observed
from results.wording import some


class Planner:
    def __init__(self, repository: Repository, run: Run, observed: Observed) -> None:
        self._repository = repository
        self._run = run
        self._observed = observed
        self._selector = Selector(repository, run.root, run.settings, home())
        self._executing: dict[Function, set[str]] = defaultdict(set)
        for (op, _), observation in observed.items():
            for function in observation.functions:
                self._executing[function].add(op)
        self._impacts: dict[str, dict[str, Impact]] = {}

    def planned(self, budget: float | None) -> Run:
        """The run with plans from what changed."""
        run = self._run
        if run.base is None:
            reasons = dict.fromkeys(self.all_ops(), "there is no base to compare with")
            whole = {device: Plan(reasons=reasons, everything=True) for device in run.vendors}
        else:
            impacts = self._impacts_since(run.base.tree)
            whole = {device: _plan(impacts[vendor]) for device, vendor in run.vendors.items()}
        plans = {device: self._within(plan, device, budget) if budget else plan for device, plan in whole.items()}
        return replace(run, plans=plans, notes=(*run.notes, *self._notes(plans)))

    def all_ops(self) -> list[str]:
        return self._selector.all_ops(self._run.head.tree)

    def was_passed_over(self, finding: Finding, since: str) -> bool:
        """Whether selection sees nothing for the finding's op in all that changed since this tree."""
        impact = self._impacts_since(since)[self._run.vendors[finding.device]]
        return not impact.everything and finding.op not in impact.reasons

    def _impacts_since(self, tree: str) -> dict[str, Impact]:
        if tree not in self._impacts:
            vendors = set(self._run.vendors.values())
            self._impacts[tree] = self._selector.impacts(tree, self._run.head.tree, vendors, self._executing)
        return self._impacts[tree]

    def _within(self, plan: Plan, device: str, budget: float) -> Plan:
        seconds = [expected_seconds(self._observed, device, kind, plan.reasons) for kind in self._run.kinds]
        sides, total = 2 if self._run.base else 1, 0.0
        for position, op in enumerate(plan.reasons):
            total += sides * sum(of_kind[op] for of_kind in seconds)
            if total > budget and position:  # The first op runs whatever it takes.
                ranked = list(plan.reasons.items())
                return replace(plan, reasons=dict(ranked[:position]), left=dict(ranked[position:]), everything=False)
        return plan

    def _notes(self, plans: Mapping[str, Plan]) -> Iterator[str]:
        idle = [device for device, plan in plans.items() if plan.ops == ()]
        if not idle or not self._run.base:
            return
        changed = self._selector.changed_paths(self._run.base.tree, self._run.head.tree)
        if len(idle) < len(plans):
            yield f"The change affects no op on {some(idle)}."
        elif changed:
            yield (
                f"No op is affected: the change to {some(changed, 3)} touches only docs, comments, ignored files "
                "or other vendors' code. --ops runs some all the same."
            )


def _plan(impact: Impact) -> Plan:
    return Plan(reasons=impact.ranked(), everything=bool(impact.everything), required=tuple(sorted(impact.untested)))


def observe(comparisons: Sequence[Comparison], code: Code) -> Observed:
    observed: Observed = defaultdict(Observation)
    for comparison in (each for each in comparisons if each.is_usable):
        for op, seconds in comparison.head.results.seconds.items():
            observed[op, comparison.device].seconds[comparison.kind] = seconds
        for entry in comparison.head.results.executed if comparison.kind is JobKind.COVERAGE else ():
            if entry.op and (source := code.files.get(entry.file)):
                lines = source.statements_at(entry.lines)
                names = {function.outermost for function in source.functions if function.body & lines}
                observed[entry.op, comparison.device].functions |= {(entry.file, name) for name in names}
    return observed
