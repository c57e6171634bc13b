"""Plans which ops a run tests on each device, from test selection or from `--ops`, within the time budget.

It also records what each run observed, such as job times and executed functions, for planning later runs.
"""

import difflib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from farm.config.home import home
from farm.config.library_file import FILE_NAME
from farm.errors import BadInput
from farm.git.absent_ops import absent_ops
from farm.git.layout import Layout
from farm.git.overlay import library_files
from farm.git.repository import Repository
from farm.planning.selection.impact import LOADED, Impact, Placer
from farm.planning.selection.select import Selector
from farm.planning.sizing import expected_seconds
from jobs.probe.ops import TEST_FILE, final_names, op_of_file
from results.model.cases import Outcome
from results.model.grouping import group_values
from results.model.job_kinds import JobKind
from results.model.plans import Plan
from results.model.reports import Finding
from results.model.runs import Comparison, Narrowing, Run, Side
from results.model.settings import fewer_conformance_checks, ignore_entry, ignore_ops_entry, is_inside, replay_entries
from results.rules.line_coverage import CommitSource
from results.store.observations import Function, Observation, Observed
from results.wording import some


class Planner:
    def __init__(self, repository: Repository, run: Run, observed: Observed) -> None:
        self._repository = repository
        self._run = run
        self.observed = observed
        self._selector = Selector(repository, run.root, run.settings, home(), run.base_settings)
        self._vendors = set(run.vendors.values())
        self._executing: dict[Function, set[str]] = defaultdict(set)
        self._files_seen: dict[str, set[str]] = defaultdict(set)  # The files that ops were seen to execute, by vendor.
        for (op, device), observation in observed.items():
            for function in observation.functions:
                self._executing[function].add(op)
                self._files_seen[run.vendors.get(device, "")].add(function[0])
        self._impacts: dict[str, dict[str, Impact]] = {}
        self._new_ops: dict[tuple[str, ...], set[str]] = {}  # By suite.

    def planned(self, budget: float | None) -> Run:
        """Returns the run with a plan for each device, which holds the ops that the change can affect."""
        run = self._run
        if run.base is None:
            reasons = dict.fromkeys(self.all_ops(), "there is no base to compare with")
            whole = {device: Plan(reasons=reasons, everything=True) for device in run.vendors}
        else:
            whole = {device: self._plan(run.base.tree, device) for device in run.vendors}
        plans = {device: self._within(plan, device, budget) if budget else plan for device, plan in whole.items()}
        return replace(run, plans=plans, notes=(*run.notes, *self._notes(plans)))

    def _plan(self, since: str, device: str) -> Plan:
        impact = self._impacts_since(since)[self._run.vendors[device]]
        idle = self._always_skipped(since, device)
        reasons = {op: reason for op, reason in impact.ranked().items() if op not in idle}
        # A run of benchmarks alone times every selected op, since it would otherwise judge nothing of some of them.
        has_both_suites = len({kind.traits.runs_benchmarks for kind in self._run.kinds_on(device)}) > 1
        return Plan(
            reasons=reasons,
            everything=bool(impact.everything),
            required=tuple(sorted(impact.untested)),
            changed=tuple(sorted(impact.changed)),
            untimed=tuple(sorted(impact.untimed & reasons.keys())) if has_both_suites else (),
        )

    def _always_skipped(self, since: str, device: str) -> list[str]:
        """The guessed ops whose cases were all skipped when they last ran on the device, in the same test files.

        An op that visibly uses the changed code is never among them, since that code may decide its skipping.
        """
        run = self._run
        files = library_files(self._repository, run.head.tree, run.root)

        def is_skipped(op: str) -> bool:
            by_kind = [
                self.observed.get((op, device), Observation()).skipped.get(kind) for kind in run.kinds_on(device)
            ]
            blobs = [pair for skipped in by_kind for pair in (skipped or {}).items()]
            is_unchanged = all(path in files and files[path].blob == blob for path, blob in blobs)
            return None not in by_kind and bool(blobs) and is_unchanged

        return sorted(filter(is_skipped, self._impacts_since(since)[run.vendors[device]].guessed))

    def new_ops(self, kind: JobKind) -> set[str]:
        """The ops that the commit adds to this kind's suite, so that the base certainly has no case of them.

        If the commit also edits another op's tests, it may have moved cases to a new op, and no op counts as new.
        """
        run = self._run
        changed = self._selector.changed_paths(run.base.tree, run.head.tree) if run.base else ()
        if not (run.base and any(is_inside(path, kind.traits.folders(run.settings)) for path in changed)):
            return set()
        suite = kind.traits.folders(run.settings_for(Side.BASE))
        if suite not in self._new_ops:
            edited = [impact.with_edited_tests for impact in self._impacts_since(run.base.tree).values()]
            ops = set() if None in edited else {op for own in edited for op in own or ()}
            is_all_new = absent_ops(self._repository, run.base.tree, run.root, suite, ops, run.settings) == ops
            self._new_ops[suite] = ops if is_all_new else set()
        return self._new_ops[suite]

    def with_test_changes(self, run: Run) -> Run:
        """Records in the run how the commit changes the library's tests and settings."""
        if not run.base or run.cases is not None:
            return run
        layout = Layout.of_both(run.settings, run.base_settings)
        changed = self._selector.changed_paths(run.base.tree, run.head.tree)
        source = [path for path in changed if not layout.decides_tests(path) and path != FILE_NAME]
        same_source = all(layout.is_inert(path) and not is_inside(path, layout.settings.source) for path in source)
        impacts = self._impacts_since(run.base.tree).values() if any(map(layout.decides_tests, changed)) else ()
        ops = [impact.retested for impact in impacts]
        retested = None if None in ops else tuple(sorted({op for own in ops for op in own or ()}))
        return replace(
            run,
            retested=retested,
            changes_benchmarks=any(map(layout.is_benchmark, changed)),
            same_source=same_source,
            narrowings=tuple(self._narrowings(layout)),
        )

    def _narrowings(self, layout: Layout) -> Iterator[Narrowing]:
        run = self._run
        if not (after := run.next_settings):
            return
        files = library_files(self._repository, run.head.tree, run.root)
        used = [
            path for path in files if (layout.is_source(path) or layout.is_suite(path)) and not layout.is_inert(path)
        ]
        for pattern in sorted(after.ignore):  # An old pattern covers new files too, if an exception was removed.
            alone = replace(after, ignore=(pattern, *(each for each in after.ignore if each.startswith("!"))))
            if ignored := list(filter(Layout(alone).is_ignored, used)):
                graph = self._selector.graph(run.head.tree, self._vendors)
                impacts = (Placer(graph, vendor, self._executing).place_files(ignored) for vendor in self._vendors)
                if ops := tuple(sorted({op for impact in impacts for op in impact.reasons})):
                    effect = f"a change to {some(ignored, 3)} will run no tests"
                    yield Narrowing(entry=ignore_entry(pattern), ops=ops, effect=effect)
        # A new name can also hide an op, if an old pattern matches it.
        named = self._selector.graph(run.head.tree) if after.ignore_ops else None
        for pattern in after.ignore_ops:
            if named and (ops := named.ops_left_out_by(after.op_names, pattern)):
                yield Narrowing(entry=ignore_ops_entry(pattern), ops=ops, effect=f"{some(ops)} will not be tested")
        for entry, ops in fewer_conformance_checks(run.settings, after):
            yield Narrowing(entry=entry, ops=ops, effect="fewer runs will check ops against torch")
        for entry, ops in replay_entries(after).items():
            if entry not in replay_entries(run.settings):
                yield Narrowing(entry=entry, ops=ops, effect="ops will be checked less beyond their tests")

    def all_ops(self) -> list[str]:
        return self._selector.all_ops(self._run.head.tree)

    def was_passed_over(self, finding: Finding, since: str) -> bool:
        """Whether selection would skip the finding's op, given everything that changed since the tree `since`."""
        ops = self._plan(since, finding.device).ops_for(finding.job)
        return ops is not None and finding.op not in ops

    def _impacts_since(self, tree: str) -> dict[str, Impact]:
        if tree not in self._impacts:
            self._impacts[tree] = self._selector.impacts(
                tree, self._run.head.tree, self._vendors, self._executing, self._files_seen
            )
        return self._impacts[tree]

    def _within(self, plan: Plan, device: str, budget: float) -> Plan:
        seconds = [
            expected_seconds(self.observed, device, kind, plan.without_untimed(plan.reasons, kind))
            for kind in self._run.kinds_on(device)
        ]
        sides, total = 2 if self._run.base else 1, 0.0
        for position, op in enumerate(plan.reasons):
            total += sides * sum(of_kind.get(op, 0) for of_kind in seconds)
            if total > budget and position:  # The first op always runs, however long it takes.
                ranked = list(plan.reasons.items())
                return replace(plan, reasons=dict(ranked[:position]), left=dict(ranked[position:]), everything=False)
        return plan

    def _notes(self, plans: Mapping[str, Plan]) -> Iterator[str]:
        if not self._run.base:
            return
        if ignored := sorted({op for each in self._impacts_since(self._run.base.tree).values() for op in each.ignored}):
            yield f"The change also affects tests that `ignore_ops` leaves out: {some(ignored)}."
        for ops, devices in group_values((plan.untimed, name) for name, plan in plans.items() if plan.untimed).items():
            yield f"These ops are not timed on {some(devices)}, because only their tests changed: {some(ops)}."
        for device in plans:
            if skipped := self._always_skipped(self._run.base.tree, device):
                yield f"Left out on {device}, where all their cases were skipped when they last ran: {some(skipped)}."
        if not (idle := [device for device, plan in plans.items() if plan.ops == ()]):
            return
        changed = self._selector.changed_paths(self._run.base.tree, self._run.head.tree)
        if len(idle) < len(plans):
            yield f"The change affects no op on {some(idle)}."
        elif changed:
            yield (
                f"No op is affected: the change to {some(changed, 3)} touches only docs, comments, ignored files "
                "or other vendors' code. To run some ops anyway, name them with --ops."
            )


def check_op_names(repository: Repository, run: Run) -> None:
    """Raises `BadInput` for a requested op that is in neither the tests nor the source of either commit."""
    trees = [commit.tree for commit in (run.head, run.base) if commit]
    unknown = {op for plan in run.plans.values() for op in plan.required}
    # Most ops have a test file named after them, and then the library need not be parsed.
    by_file = (op_of_file(path) for path in repository.files(run.head.tree) if TEST_FILE.search(path))
    unknown -= set(final_names(by_file, run.settings.op_names, run.settings.ignore_ops))
    selector, known = Selector(repository, run.root, run.settings, home(), run.base_settings), set[str]()
    for tree in trees if unknown else ():
        graph = selector.graph(tree)
        tests = (graph.files[path] for path in graph.files if TEST_FILE.search(path))
        if graph.has_computed_markers or not all(outline.digest for outline in tests):  # Only pytest knows the ops.
            return
        known |= graph.ops | graph.op_list.keys()
        unknown = {op for op in unknown - known if not any(graph.names.has(package, op) for package in graph.packages)}
        if not unknown:
            return
    for op in sorted(unknown):
        nearest = difflib.get_close_matches(op, known)
        hint = f"Did you mean {' or '.join(nearest)}?" if nearest else f"Its ops are {some(sorted(known)) or 'none'}."
        raise BadInput(f"{run.library} has no op {op[:80]!r}. {hint}")


def observe(comparisons: Sequence[Comparison], code: CommitSource) -> Observed:
    observed: Observed = defaultdict(Observation)
    tested: dict[str, set[str]] = defaultdict(set)
    for comparison in comparisons:
        tested[comparison.device] |= {op for each in comparison.head.results.tries for op in each.case.ops}
    for comparison in (each for each in comparisons if each.is_usable):
        for op, seconds in comparison.head.results.seconds.items():
            observed[op, comparison.device].seconds[comparison.kind] = seconds
        for op, skipped in _skipped_files(comparison, tested[comparison.device], code):
            observed[op, comparison.device].skipped[comparison.kind] = skipped
        for entry in comparison.head.results.executed if comparison.kind.traits.records_lines else ():
            if entry.op and entry.loaded and not entry.file.endswith("__init__.py"):  # Every op loads it.
                observed[entry.op, comparison.device].functions.add((entry.file, LOADED))
            elif entry.op and (source := code.files.get(entry.file)):
                lines = source.statements_at(entry.lines)
                names = {function.outermost for function in source.functions if function.body & lines}
                observed[entry.op, comparison.device].functions |= {(entry.file, name) for name in names}
    return observed


def _skipped_files(
    comparison: Comparison, ops: set[str], code: CommitSource
) -> Iterator[tuple[str, dict[str, str] | None]]:
    """Yields each op with its entry for `Observation.skipped`. The entry is empty if this suite has no case of it."""
    tries = group_values((op, each) for each in comparison.head.results.tries for op in each.case.ops)
    for op in ops:
        is_skipped = not comparison.unfinished and all(each.outcome is Outcome.SKIPPED for each in tries[op])
        yield op, {each.case.file: code.blobs.get(each.case.file, "") for each in tries[op]} if is_skipped else None
