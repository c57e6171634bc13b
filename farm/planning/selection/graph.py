"""A library's dependency graph. It leads from each definition to the code that uses it, and on to the ops' tests.

A registry, which is a table keyed by op names, needs special treatment. Every test reaches the function that installs
all its entries, and so would depend on every op. Therefore an entry leads to the ops that its key names, and not to
the code that reads the registry.
"""

import posixpath
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache

from farm.config.presets import ListedOp
from farm.git.layout import Layout
from farm.planning.selection.loaders import loaded_modules
from farm.planning.selection.names import MODULE, WHOLE, Names, Node, imported
from farm.planning.selection.outline import AUTOUSE, EFFECT, ENTRY, FUNCTION, IMPORT, KERNEL, TABLE, Outline, Unit
from farm.planning.selection.references import OWN_MODULE, OWN_NAMES
from farm.planning.selection.registrations import Registrations
from farm.planning.selection.scripts import script_ops
from farm.planning.selection.tests import UNKNOWN_OP, find_tests
from jobs.probe.ops import TEST_FILE, final_names
from results.model.grouping import group_values
from results.model.settings import is_inside

FEW_OPS = 10  # Code that more than this many ops depend on counts as shared code.


@dataclass
class Reach:
    """What a change to some nodes can affect."""

    ops: dict[str, int] = field(default_factory=dict)  # Each op with its distance from the change, in steps.
    nodes: dict[Node, int] = field(default_factory=dict)
    # Ops whose tests use a whole package or registry as a value, and so may look up anything in it.
    dynamic_ops: set[str] = field(default_factory=set)


def op_name(key: str) -> str:
    """Normalises a registry key to the name that tests use: `_add_relu.Tensor` becomes `add_relu_tensor`."""
    return key.lstrip("_").replace(".", "_").lower()


def _reachable(start: Iterable[Node], neighbours: Callable[[Node], Iterable[Node]]) -> Iterator[Node]:
    """Yields these nodes, and every node that `neighbours` leads to from them in any number of steps."""
    seen = set(start)
    pending = list(seen)
    while pending:
        yield (node := pending.pop())
        pending += (new := set(neighbours(node)) - seen)
        seen |= new


class Graph:
    def __init__(
        self,
        files: Mapping[str, Outline],
        layout: Layout,
        op_list: Mapping[str, ListedOp],
        borrowed: Mapping[str, set[str]],
    ) -> None:
        """`borrowed` has, for each vendor, the other vendors' files that it imports."""
        self._borrowed = borrowed
        self.files = files
        self.layout = layout
        self.op_list = op_list
        self._suite = {path for path in files if layout.is_suite(path)}
        self.names = Names(files, layout.settings.source)
        self.packages = self.names.packages
        self._users: dict[Node, set[Node]] = defaultdict(set)
        self._dynamic_users: dict[Node, set[Node]] = defaultdict(set)
        self._op_finders: set[Node] = set()  # The library's own code that looks up its public names by computed name.
        self._nodes_in: dict[str, set[str]] = defaultdict(set)
        self._string_users: dict[str, list[Node]] = defaultdict(list)  # By each string that is passed or looked up.
        self._dispatching: dict[str, list[Node]] = defaultdict(list)  # Tests, by each torch function that they call.
        self._ops_by_torch_name = group_values((key, op) for op in op_list for key in op_list[op].stands_for)

        # The names that markers and files give, before the settings rename ops or leave them out.
        self.written_ops = dict(find_tests(files, self._suite, self.names, layout.settings))
        self.scripts = script_ops(files, self._suite, layout.settings)
        self.written_ops |= {(path, MODULE): ops for path, ops in self.scripts.items()}
        naming = layout.settings.op_names, layout.settings.ignore_ops
        written = {op for ops in self.written_ops.values() for op in ops} - {UNKNOWN_OP}
        self._final = {op: final_names([op], *naming) for op in written} | {UNKNOWN_OP: [UNKNOWN_OP]}
        self._test_ops = {
            node: [op for each in ops for op in self._final[each]] for node, ops in self.written_ops.items()
        }
        self.ops = {op for ops in self._test_ops.values() for op in ops} - {UNKNOWN_OP}
        tests = (ops for (_, name), ops in self._test_ops.items() if name != MODULE)
        self.ops_with_test_functions = {op for ops in tests for op in ops} - {UNKNOWN_OP}
        self.has_computed_markers = any(UNKNOWN_OP in ops for ops in self._test_ops.values())
        self.tested_ops = {
            op for (path, _), ops in self._test_ops.items() if not layout.is_benchmark(path) for op in ops
        }
        self._by_name = {op_name(old): new for old in sorted(written) for new in self._final[old]}
        self._by_name |= {op_name(op): op for op in sorted(self.ops)}
        self._registries = set(self._find_registries())
        self._modules_as_values: list[tuple[Node, str]] = []
        for path, whole in files.items():
            for name, unit in whole.units.items():
                self._link((path, name), unit)
        self._link_modules_as_values()
        self._link_computed_exports()
        self._link_imported_names()
        # The statements like `backends.register(Fast())`, each with the units that can call what it registers.
        self.registrations = dict(Registrations(files, self.names, self.direct_users).affected(self._suite))
        unread = list(self._link_loaders())
        self._link_registry_readers()
        self._readers = cache(self._find_readers)
        # These ops import modules by computed names, so any change may affect them.
        self.ops_loading_anything = {op for loader in unread for op in self._few_ops_using(loader)}

    def reach(self, start: Iterable[Node], vendor: str) -> Reach:
        """Searches breadth-first for everything that uses these nodes, within the files that this vendor uses."""
        found = Reach(nodes=dict.fromkeys(start, 0))
        dynamic: list[Node] = []
        pending = deque(found.nodes)
        while pending:
            node = pending.popleft()
            steps = found.nodes[node]
            for op in self.ops_at(node):
                found.ops.setdefault(op, steps)
            dynamic += self._dynamic_users.get(node, ())
            for user in self._users_of(node):
                if user not in found.nodes and self.serves(user[0], vendor):
                    unit = self.unit(user)
                    found.nodes[user] = steps + bool(unit and unit.kind != IMPORT)
                    pending.append(user)
        lookups = set(dynamic) - found.nodes.keys()
        # A tool like a tuner takes any op by name. Its tests are about the tool, and the op has tests of its own.
        through_tools = self._tested_through(lookups & self._op_finders)
        found.dynamic_ops = self._tested_through(lookups - self._op_finders) | {
            op for op in through_tools if not self.op_list or op.lstrip("_") in self.op_list
        }
        return found

    def ignored_ops(self, nodes: Iterable[Node]) -> set[str]:
        """The ops that these nodes test, and that `ignore_ops` leaves out."""
        return {op for node in nodes for op in self.written_ops.get(node, ()) if not self._final[op]}

    def ops_left_out_by(self, op_names: tuple[tuple[str, tuple[str, ...]], ...], pattern: str) -> tuple[str, ...]:
        """The ops that are tested now, and would lose tests under these names with this entry of `ignore_ops`."""
        lost = {op for old, new in self._final.items() if not final_names([old], op_names, [pattern]) for op in new}
        return tuple(sorted(lost - {UNKNOWN_OP}))

    def _tested_through(self, nodes: Iterable[Node]) -> set[str]:
        return {op for node in _reachable(nodes, self._users_of) for op in self._test_ops.get(node, ())}

    def serves(self, path: str, vendor: str) -> bool:
        """Whether this vendor's devices use the file."""
        return self.layout.vendor_of(path) in (None, vendor) or path in self._borrowed.get(vendor, ())

    def unit(self, node: Node) -> Unit | None:
        return self.files[node[0]].units.get(node[1]) if node[0] in self.files else None

    def is_registry(self, node: Node) -> bool:
        """Whether a node is a registry, or an entry of one."""
        return (node[0], node[1].partition("[")[0]) in self._registries

    def serves_every_test(self, node: Node) -> bool:
        """True for a package's import-time code, and for a conftest.py's hooks, autouse fixtures and statements."""
        if node[1] == MODULE:
            return node[0].endswith("__init__.py") and node[0] not in self._suite
        unit = self.unit(node) if node[0].endswith("conftest.py") else None
        return bool(
            unit and (unit.kind == EFFECT or node[1].startswith(("pytest_", "collect_")) or AUTOUSE in unit.labels)
        )

    def serves_only_tests(self, path: str, vendor: str) -> bool:
        """True for a test file that only other test files use. A benchmark may import its inputs from a test file."""

        def is_test_file(file: str) -> bool:
            is_test = file in self._suite and bool(TEST_FILE.search(file))
            return is_test and not is_inside(file, self.layout.settings.benchmarks)

        return is_test_file(path) and all(is_test_file(file) for file, _ in self.reach([(path, MODULE)], vendor).nodes)

    def using_string(self, key: str) -> list[Node]:
        """The units that pass this string to a call, or look it up in a table."""
        return self._string_users.get(key, [])

    def ops_named(self, key: str) -> list[str]:
        named = [self._by_name.get(op_name(name)) for name in (key, key.partition(".")[0])]
        return [op for op in (*named, *self._ops_by_torch_name.get(key, ())) if op and op in self.ops]

    def ops_at(self, node: Node) -> Iterable[str]:
        """The ops that a node tests, or that it implements according to its name or its registration."""
        if node in self._test_ops:
            return self._test_ops[node]
        unit = self.unit(node)
        if not unit or node[0] in self._suite or (unit.kind == ENTRY and not self.is_registry(node)):
            return ()
        own_name = [node[1]] if unit.kind in (FUNCTION, KERNEL) else []
        return [op for key in (*own_name, *unit.labels) for op in self.ops_named(key)]

    def _users_of(self, node: Node) -> Iterator[Node]:
        yield from self._users.get(node, ())
        path, name = node
        unit = self.unit(node)
        if name == MODULE:
            yield from ((path, other) for other in self._nodes_in[path])
        elif node in self.registrations and not self.ops_at(node):
            yield from self.registrations[node]
        elif unit and unit.kind == EFFECT and not self.ops_at(node):  # `register("add", add)` affects only add.
            yield path, MODULE
        elif unit and unit.kind == ENTRY and self.is_registry(node):
            key = unit.labels[0]
            readers = self._readers((path, name.partition("[")[0]))
            yield from (user for user in self.using_string(key) if user in readers or not readers)
            yield from self._dispatching.get(key.partition(".")[0], ())
        elif unit and unit.kind == ENTRY:
            yield path, name.partition("[")[0]

    def _find_readers(self, table: Node) -> set[Node]:
        """Everything that uses a table, directly or not. It is empty if the source does not show who reads it."""
        return set(_reachable(self._users.get(table, ()), lambda node: self._users.get(node, ())))

    def _find_registries(self) -> Iterator[Node]:
        """A table is a registry if at least half of its keys, and at least two, name ops."""
        for path in self.files.keys() - self._suite:
            tables = defaultdict(list)
            for name, unit in self.files[path].units.items():
                if unit.kind == ENTRY:
                    tables[name.partition("[")[0]].append(bool(self.ops_named(unit.labels[0])))
            yield from ((path, table) for table, hits in tables.items() if sum(hits) >= max(2, len(hits) / 2))

    def _link(self, node: Node, unit: Unit) -> None:
        path, name = node
        is_suite = path in self._suite
        self._nodes_in[path].add(name)
        for chain in unit.chains:
            if chain[0].startswith("(") and not is_suite:
                continue
            for used in self.names.walk(path, chain):
                if used[1] != WHOLE:
                    self._use(used, node)
                elif unit.kind != IMPORT:
                    self._modules_as_values.append((node, used[0]))
        if OWN_MODULE in unit.chains:
            self._modules_as_values.append((node, path))
        if unit.kind == EFFECT and unit.chains[0] in unit.writes:  # `config.MODE = mode()` redefines that name.
            for written in list(self.names.walk(path, unit.chains[0]))[-1:]:
                if written[1].isidentifier() and unit.chains[0][-1] == written[1]:
                    self._use(node, written)
        if unit.kind != ENTRY or not self.is_registry(node):
            for text in unit.strings:
                self._string_users[text].append(node)
        for context, called in unit.scoped_calls if is_suite else ():
            # Inside one of the library's context managers, like `with use_gems():`, torch may call the library.
            if any(used[0] not in self._suite for used in self.names.walk(path, context)):
                self._dispatching[called].append(node)
        if name in ("pytestmark", "setup_module", "setup_function", "pytest_generate_tests") or AUTOUSE in unit.labels:
            self._use(node, (path, MODULE))
        if path in self.scripts:  # All of a script runs as one test.
            self._use(node, (path, MODULE))
        # A vendor's `foo` overrides the library's `foo`.
        if path.endswith("__init__.py") and self.layout.vendor_of(path):
            for package in self.packages:
                self._use(node, (package, name))

    def _use(self, used: Node, user: Node) -> None:
        self._users[used].add(user)
        self._nodes_in[used[0]].add(used[1])

    def _link_modules_as_values(self) -> None:
        """Links code like `getattr(module, name)` to every name in the module.

        For a package, if the calling file has some of its names as strings, only those names are linked.
        """
        for user, module in self._modules_as_values:
            words = self.files[user[0]].words if module.endswith("__init__.py") else ()
            spelled = [word for word in words if self.names.has(module, word)]
            for name in spelled:
                self._use((module, name), user)
            if module in self.packages and user[0] not in self._suite:
                self._op_finders.add(user)
            for path, name in self._everything_in(module, set()) if not spelled else ():
                if module not in self._suite and (user[0] in self._suite or module.endswith("__init__.py")):
                    self._dynamic_users[path, name].add(user)
                else:
                    self._use((path, name), user)

    def _link_computed_exports(self) -> None:
        """A package that assigns to `globals()` may export or override any name that its subpackages export."""
        packages = [path for path in self.files.keys() - self._suite if path.endswith("/__init__.py")]
        for package in packages:
            if any(OWN_NAMES in unit.chains for unit in self.files[package].units.values()):
                for inner in packages:
                    if inner != package and inner.startswith(package.removesuffix("__init__.py")):
                        for path, name in self._everything_in(inner, set()):
                            if (package, name) in self._users and not name.startswith("_"):
                                self._use((path, name), (package, name))

    def _link_loaders(self) -> Iterator[Node]:
        """Links code that loads a module by name to everything in it. Yields the loaders whose module is unknown."""
        for user, module in list(loaded_modules(self.files, self.packages, self.direct_users)):
            for used in self._everything_in(module, set()) if module else ():
                self._use(used, user)
            if not module and user[0] not in self._suite:  # Tests do this only to see what is installed.
                yield user

    def _few_ops_using(self, node: Node) -> set[str]:
        """The ops that use a node. For shared code it is empty, or else every change would select nearly every op."""
        ops: set[str] = set()
        for user in _reachable([node], self._users_of):
            ops.update(self.ops_at(user))
            runs_for_all = user[1] == MODULE and user[0] in self.packages
            if len(self.ops if runs_for_all else ops) > FEW_OPS:
                return set()
        return ops - {UNKNOWN_OP}

    def _everything_in(self, module: str, seen: set[str]) -> Iterator[Node]:
        if module in self.files and module not in seen:
            seen.add(module)
            yield from ((module, name) for name in self.files[module].units)
            for star in self.files[module].stars:
                yield from self._everything_in(self.names.module(posixpath.dirname(module), star) or "", seen)

    def _link_imported_names(self) -> None:
        """Links names that a file does not define to their source: those of `import *`, and imported tables' keys."""
        pending = list(self._users)
        while pending:
            node = pending.pop()
            path, (name, bracket, key) = node[0], node[1].partition("[")
            whole = self.unit((path, name))
            if self.unit(node) or path not in self.files:
                continue
            sources = [(source, node[1])] if not whole and (source := self.names.star_source(path, name)) else []
            if whole and whole.kind == IMPORT:
                sources = [(used[0], used[1] + bracket + key) for used in self.names.walk(path, imported(whole))]
            elif whole and whole.kind != TABLE:
                sources = [(path, name)]
            elif not (whole or sources) and self._provides_on_demand(path, name):
                sources = [(path, "__getattr__")]
            for used in sources:
                pending += [] if used in self._users else [used]
                self._use(used, node)

    def _provides_on_demand(self, path: str, name: str) -> bool:
        """Whether a module's `__getattr__` may provide this name. If the file lists such names, it must be one."""
        if not self.unit((path, "__getattr__")) or self.names.is_module(path, name):
            return False
        words = set(self.files[path].words).difference(self.files[path].exports or ())
        return name in self.files[path].words or not any((path, word) in self._users for word in words)

    def _link_registry_readers(self) -> None:
        for path, table in self._registries:
            readers = {user for user in self.direct_users((path, table)) if user[0] in self._suite}
            for name in self.files[path].units if readers else ():
                if name.startswith(f"{table}["):
                    self._dynamic_users[path, name] |= readers

    def direct_users(self, node: Node) -> set[Node]:
        """The units that use a name directly. Imports of the name are followed, and are not included."""
        found, pending, seen = set(), [node], {node}
        while pending:
            for user in self._users.get(pending.pop(), set()) - seen:
                seen.add(user)
                unit = self.unit(user)
                if unit is None or unit.kind == IMPORT:
                    pending.append(user)
                else:
                    found.add(user)
        return found
