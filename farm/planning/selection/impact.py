"""Traces a commit's changed files to the ops that they can affect on one vendor, and gives a reason for each op.

To "place" a change is to find its ops. A change that cannot be placed selects every op.
"""

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from farm.planning.selection.effects import Effects
from farm.planning.selection.graph import FEW_OPS, Graph, Reach, op_name
from farm.planning.selection.names import MODULE, Node, imported
from farm.planning.selection.outline import CLASS, EFFECT, ENTRY, FUNCTION, IMPORT, MAIN, TABLE, Outline, Unit
from farm.planning.selection.tests import UNKNOWN_OP
from results.model.settings import is_inside

FAR = 10**6  # Reasons ranked at or just below this come after all reasons that the graph gives.
GUESS = (FAR - 1, 0)  # The rank of an op that is selected only because it looks something up by a computed name.
VERSION = re.compile(r"__version(_info|_tuple)?__|VERSION")  # If nothing visibly uses it, it is only for packaging.
LOADED = "<loaded>"  # A pseudo-name in observations: earlier runs saw an op open this file, or import it by name.


class Trigger(NamedTuple):
    """The change that a reason refers to."""

    path: str
    part: str = ""  # The part of the file that changed, if that is known.
    detail: str = ""
    used: str = ""  # What the affected ops use, if it is not the changed part itself.

    def __str__(self) -> str:
        return f"{self.part} changed in {self.path}{self.detail}" if self.part else f"{self.path} changed"

    @property
    def as_dependency(self) -> str:
        if self.used:
            return f"{self}, and this op uses {self.used}"
        return f"this op uses {self.part}, which changed in {self.path}"


@dataclass(frozen=True, kw_only=True)
class ChangedFile:
    """One changed file. If it has neither outlines nor keys, we do not know how it changed."""

    path: str
    outlines: tuple[Outline, Outline] | None = None  # For a Python file: before and after.
    keys: frozenset[str] | None = None  # For a data file: the keys of the changed entries.
    all_keys: frozenset[str] = frozenset()
    is_op_list: bool = False
    is_packaging: bool = False  # Only the way that the library is installed has changed.

    @property
    def is_empty(self) -> bool:
        """Whether only comments or layout changed."""
        return self.keys == frozenset() or bool(self.outlines and self.outlines[0].digest == self.outlines[1].digest)


@dataclass
class Impact:
    """What a commit can affect on one vendor."""

    reasons: dict[str, tuple[tuple[int, int], str]] = field(default_factory=dict)  # Each op's best rank and reason.
    untested: set[str] = field(default_factory=set)  # Changed ops for which no test was found.
    changed: set[str] = field(default_factory=set)  # Ops whose own code changed, and not just shared code.
    ignored: set[str] = field(default_factory=set)  # Affected ops that `ignore_ops` leaves out.
    untimed: set[str] = field(default_factory=set)  # Ops selected only by test files that no benchmark uses.
    with_edited_tests: Set[str] | None = frozenset()  # Ops whose tests changed. None means all ops.
    known: Set[str] = frozenset()  # All the ops that the tests name.
    everything: str | None = None  # Why every op is selected, if some change could not be placed.

    @property
    def retested(self) -> Set[str] | None:
        """The ops whose tests may have been weakened. Any new test file can weaken others that are imported with it."""
        return self.with_edited_tests and self.with_edited_tests | self.changed

    @property
    def guessed(self) -> list[str]:
        """The selected ops that nothing but a computed name connects with the change."""
        return [op for op, (rank, _) in self.reasons.items() if rank == GUESS and not self.everything]

    def add(self, op: str, rank: tuple[int, int], reason: str) -> None:
        """Keeps an op's most direct reason. The rank is (ops that the change reaches, steps from it to this op)."""
        self.reasons[op] = min(self.reasons.get(op, (rank, reason)), (rank, reason))

    def ranked(self) -> dict[str, str]:
        return {op: reason for op, (_, reason) in sorted(self.reasons.items(), key=lambda item: (item[1][0], item[0]))}


@dataclass
class Placer:
    graph: Graph
    vendor: str
    observed: Mapping[Node, set[str]]  # The ops that earlier runs saw execute each function, or load each file.

    def __post_init__(self) -> None:
        self._source: str | None = None  # The source file whose change is being placed.
        self._impact = Impact(known=self.graph.ops)

    def impact(self, changes: list[ChangedFile]) -> Impact:
        for_tests = {change.path for change in changes if self.graph.serves_only_tests(change.path, self.vendor)}
        self._place(change for change in changes if change.path not in for_tests)
        timed = set(self._impact.reasons)
        self._place(change for change in changes if change.path in for_tests)
        if self._impact.everything:
            for op in self.graph.ops:
                self._impact.add(op, (FAR, 0), self._impact.everything)
        else:
            self._impact.untimed = self._impact.reasons.keys() - timed
        return self._impact

    def _place(self, changes: Iterable[ChangedFile]) -> None:
        for change in changes:
            if not self.graph.serves(change.path, self.vendor) or change.is_empty:
                continue
            self._source = None if self.graph.layout.decides_tests(change.path) else change.path
            self._place_loaded(change)
            if self.graph.layout.is_inert(change.path):
                continue
            if change.outlines:
                self._place_python(change.path, *change.outlines)
            elif change.is_packaging:
                self._select(self._reach(self.graph.using_string(change.path)), Trigger(change.path))
            elif change.keys is not None:
                self._place_keys(change, change.keys)
            else:
                self._select_all(Trigger(change.path))

    def place_files(self, paths: Iterable[str]) -> Impact:
        """The impact if everything in these files had changed."""
        for path in paths:
            if path not in self.graph.files:
                self._select_all(Trigger(path))
            elif self.graph.files[path].units:
                self._place_file(path, Trigger(path))
        return self.impact([])

    def _place_loaded(self, change: ChangedFile) -> None:
        trigger = Trigger(change.path)
        for op in self.observed.get((change.path, LOADED), set()) & self.graph.ops:
            self._impact.add(op, (FAR - 2, 0), f"{trigger}, and earlier runs saw this op load that file")
        for op in self.graph.ops_loading_anything if self._source and change.outlines else ():
            self._impact.add(op, GUESS, f"{trigger}, and this op imports a module by a computed name")

    def _place_python(self, path: str, before: Outline, after: Outline) -> None:
        names = sorted(_changed_names(before, after))
        if MAIN in names and path not in self.graph.scripts:
            names.remove(MAIN)
            if not names:
                return
        for name in names:
            self._place_effects((path, name), before.units.get(name), after.units.get(name))
        unplaced = [name for name in names if not self._place_name((path, name))]
        # If other changes in the file were placed, ignore names that nothing uses and that were only added or removed.
        if len(unplaced) < len(names) and not any(name in before.units and name in after.units for name in unplaced):
            return
        trigger = Trigger(path, _describe(unplaced[0]) if unplaced else "")
        if not self._place_file(path, trigger):
            self._select_all(trigger)

    def _place_effects(self, node: Node, before: Unit | None, after: Unit | None) -> None:
        graph, (path, name) = self.graph, node
        unit, is_suite = after or before, graph.layout.is_suite(path)
        # A test's writes are meant for that test. Only what a test file does at import affects other files.
        if not unit or unit.kind in (IMPORT, ENTRY) or (is_suite and unit.kind != EFFECT):
            return
        effects = Effects(graph, node, before, after)
        if not is_suite and (package := effects.other_package()):
            self._select_all(f"{path} changed how it sets the state of {package}")
        # Skip variables of the suite itself: many benchmark files set those, and each would select every op.
        targets = (each for each in effects.targets() if each != node and not graph.layout.is_suite(each[0]))
        for target in dict.fromkeys(targets):
            trigger = Trigger(path, _describe(name), f", which sets {target[1]} of {target[0]}", used=target[1])
            self._select(self._reach([target]), trigger)

    def _place_name(self, node: Node) -> bool:
        graph, (path, name) = self.graph, node
        unit, trigger = graph.unit(node), Trigger(path, _describe(name))
        if unit and unit.kind == TABLE and graph.is_registry(node):
            return True  # The registry's changed entries are placed one by one.
        if self._select(self._reach([node]), trigger) or VERSION.fullmatch(name):
            return True
        if unit and unit.kind == FUNCTION and name.startswith("test") and graph.layout.is_suite(path):
            # Its file is not named like a test file, so pytest runs it only if the library's settings say so.
            marked = [op for marker in unit.markers for op in graph.ops_named(marker)]
            return graph.layout.settings.ops == "marker" and self._select(Reach(dict.fromkeys(marked, 0)), trigger)
        if unit and unit.kind == TABLE:  # The table is only read by key, so placing its entries is enough.
            return any(other.startswith(f"{name}[") for other in graph.files[path].units)
        if unit and unit.kind == ENTRY:
            table = path, name.partition("[")[0]
            return self._place_key(path, unit.labels[0], trigger) or self._select(self._reach([table]), trigger)
        if unit and unit.kind == IMPORT and not self._imports_a_helper(node, unit):
            return any(
                target != path and self._place_file(target, trigger)
                for target, _ in graph.names.walk(path, imported(unit))
            )
        return False

    def _imports_a_helper(self, node: Node, unit: Unit) -> bool:
        """Whether an import only takes a name that other files use already, so that their ops are not affected.

        Any other unused import may be there for its module's side effects, or to export part of a package.
        """
        graph, (folder, file) = self.graph, posixpath.split(node[0])
        helper = graph.names.definition(node[0], imported(unit))
        if not (helper and graph.unit(helper)) or file == "conftest.py":
            return False
        is_export = file == "__init__.py" and is_inside(helper[0], [folder])
        return not is_export and any(user[0] not in (node[0], helper[0]) for user in graph.direct_users(helper))

    def _place_file(self, path: str, trigger: Trigger) -> bool:
        """Selects the ops that use anything in the file, and the op that the file is named after."""
        reach = self._reach([(path, MODULE)])
        if not self.graph.layout.is_suite(path):
            reach.ops |= dict.fromkeys(self.graph.ops_named(posixpath.basename(path).removesuffix(".py")), 0)
        return self._select(reach, trigger._replace(used="that file" if path == trigger.path else path))

    def _place_keys(self, change: ChangedFile, keys: frozenset[str]) -> None:
        # If most keys name ops, each entry belongs to one op. In any other table, code may use a computed key.
        is_by_op = 2 * sum(bool(self.graph.ops_named(key)) for key in change.all_keys) >= len(change.all_keys)
        readers = self.graph.using_string(posixpath.basename(change.path))
        for key in sorted(keys):
            trigger = Trigger(change.path, f"the entry {key}")
            if change.is_op_list:
                self._impact.add(key, (1, 0), str(trigger))
                self._impact.untested.update({key} & self.graph.op_list.keys() - self.graph.tested_ops)
                continue
            is_placed = self._place_key(change.path, key, trigger)
            if not (is_placed and is_by_op):
                is_placed |= self._select(self._reach(readers), trigger)
            if not is_placed:
                self._select_all(trigger)

    def _place_key(self, table: str, key: str, trigger: Trigger) -> bool:
        """Selects the ops that use code which looks this key up, and the ops that the key names."""
        graph = self.graph
        is_suite = graph.layout.is_suite(table)
        users = [node for node in graph.using_string(key) if graph.serves(node[0], self.vendor)]
        users += [
            (path, key)
            for path, whole in graph.files.items()
            if is_suite and key in whole.units and whole.units[key].kind == CLASS
        ]
        reach = self._reach(node for node in users if graph.layout.is_suite(node[0]) == is_suite)
        reach.ops |= dict.fromkeys(graph.ops_named(key), 0)
        return self._select(reach, trigger)

    def _reach(self, start: Iterable[Node]) -> Reach:
        return self.graph.reach(start, self.vendor)

    def _select(self, reach: Reach, trigger: Trigger) -> bool:
        """Adds the ops that a change reaches, or that earlier runs saw execute it. Returns whether it is placed."""
        seen: dict[str, tuple[int, str]] = {}
        for node in reach.nodes.keys() & self.observed.keys():
            for op in self.observed[node] & self.graph.ops - reach.ops.keys():
                seen[op] = min(seen.get(op, (FAR, "")), (reach.nodes[node], node[1]))
        if self._source:
            self._impact.changed |= self._own_ops(self._source, reach)
        if hook := next((node for node in reach.nodes if self.graph.serves_every_test(node)), None):
            through_hook = f"{trigger}, and {hook[0]} uses that at import or in a hook"
            self._select_all(trigger if hook[0] == trigger.path else through_hook)
            return True
        if UNKNOWN_OP in reach.ops:
            self._select_all(f"{trigger}, and tests with computed markers use it")
            return True
        reach.dynamic_ops.discard(UNKNOWN_OP)
        self._impact.ignored |= (ignored := self.graph.ignored_ops(reach.nodes))
        width = len(reach.ops) + len(seen)
        for op, steps in reach.ops.items():
            self._impact.add(op, (width, steps), trigger.as_dependency if steps else str(trigger))
        for op, (steps, function) in seen.items():
            self._impact.add(op, (width, steps + 100), f"{trigger}, and earlier runs saw this op execute {function}")
        for op in reach.dynamic_ops:
            self._impact.add(op, GUESS, f"{trigger}, and this op's tests may look that up by name")
        if self.graph.tested_ops.isdisjoint([*reach.ops, *seen]):
            return self._note_untested(reach, trigger) or bool(width or ignored)
        return True

    def _own_ops(self, path: str, reach: Reach) -> set[str]:
        """The ops whose own code a change touches: those that it reaches if they are few, or else those of its file.

        A pytest marker may be only a category and not an op, so ops that the source names are preferred.
        """
        graph = self.graph
        ops = reach.ops.keys() & graph.ops_with_test_functions
        is_narrow = len(ops) <= FEW_OPS
        nodes = (node for node in reach.nodes if node[0] == path or (is_narrow and not graph.layout.is_suite(node[0])))
        named = {
            *graph.ops_named(posixpath.basename(path).removesuffix(".py")),
            *(op for node in nodes for op in graph.ops_at(node)),
        }
        return ops & named or (ops if is_narrow else set())

    def _note_untested(self, reach: Reach, trigger: Trigger) -> bool:
        ops = {op for node in reach.nodes if (op := self._op_defined_at(node)) and op not in self.graph.tested_ops}
        for op in ops:
            self._impact.add(op, (0, 0), f"{trigger}, and this op has no tests")
        self._impact.untested |= ops
        return bool(ops)

    def _op_defined_at(self, node: Node) -> str | None:
        """The op that an untested node defines. None if it looks like a helper, used in a way that we cannot see."""
        graph, (path, name) = self.graph, node
        unit = graph.unit(node)
        if not unit or graph.layout.is_suite(path):
            return None
        if unit.kind == ENTRY and graph.is_registry(node) and unit.chains and not graph.layout.vendor_of(path):
            listed = [op for op, entry in graph.op_list.items() if unit.labels[0] in entry.stands_for]
            return listed[0] if listed else op_name(unit.labels[0])
        if unit.kind != FUNCTION:
            return None
        if graph.op_list:
            return name.lstrip("_") if name.lstrip("_") in graph.op_list else None
        is_offered = any(graph.names.has(package, name) for package in graph.packages)
        folder, stem = posixpath.split(path.removesuffix(".py"))
        is_among_ops = name == stem and any(posixpath.join(folder, f"{op}.py") in graph.files for op in graph.ops)
        is_beside_ops = not graph.ops.isdisjoint(graph.files[path].units) and not graph.ops_named(stem)
        return name if not name.startswith("_") and (is_offered or is_among_ops or is_beside_ops) else None

    def _select_all(self, trigger: Trigger | str) -> None:
        self._impact.everything = self._impact.everything or f"{trigger}: that could affect any op"


def _changed_names(before: Outline, after: Outline) -> Iterator[str]:
    for name in before.units.keys() | after.units.keys():
        if name not in before.units or name not in after.units or before.units[name].digest != after.units[name].digest:
            yield name
    if before.units and after.units:
        if before.stars != after.stars or (before.exports is None) != (after.exports is None):
            yield MODULE
        yield from (set(before.exports or ()) ^ set(after.exports or ())) & before.units.keys() & after.units.keys()


def _describe(name: str) -> str:
    table, _, key = name.partition("[")
    return f"the entry {key[:-1]} of {table}" if key else "a statement" if name.startswith("<") else name
