"""Finds the code that can call what a top-level statement like `backends.register(Fast())` registers.

Any other statement in a package's `__init__.py` is taken to affect every op. A registration only stores its arguments,
so it affects the code that can take them out again. Two forms are understood, and the rest count as plain statements.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cache

from farm.planning.selection.names import FOREIGN, Names, Node, imported
from farm.planning.selection.outline import CLASS, EFFECT, FUNCTION, IMPORT, ON_RESULT, REGISTER, VALUE, Outline, Unit
from farm.planning.selection.references import Chain


class Registrations:
    def __init__(self, files: Mapping[str, Outline], names: Names, direct_users: Callable[[Node], set[Node]]) -> None:
        self._files = files
        self._names = names
        self._direct_users = direct_users
        self._statements = {
            (path, name): unit
            for path, outline in files.items()
            for name, unit in outline.units.items()
            if unit.kind == EFFECT and len(unit.chains[0]) == 2 and unit.chains[0][1].startswith(REGISTER)
        }
        self._users_of_foreign = cache(self._find_users_of_foreign)

    def affected(self, suite: Collection[str]) -> Iterator[tuple[Node, set[Node]]]:
        """Each registration that is understood, with the units that a change to what it registers can affect."""
        for node, unit in self._statements.items():
            if own := self._names.definition(node[0], unit.chains[0][:1]):
                # In `Registry("add").register(Fast())`, the statement stands for a registry that has no name.
                users = self._of_own_registry(node if self._class_of(node) else own)
            else:
                users = self._of_foreign_registry(node[0], unit)
            if users and node[0] not in suite:
                yield node, users - self._statements.keys()

    def _unit(self, node: Node | None) -> Unit | None:
        return self._files[node[0]].units.get(node[1]) if node and node[0] in self._files else None

    def _is(self, node: Node | None, kind: str) -> bool:
        return bool((unit := self._unit(node)) and unit.kind == kind)

    def _of_foreign_registry(self, path: str, unit: Unit) -> set[Node]:
        """`AutoModel.register(MyConfig, MyModel)` stores its value under one of the library's classes.

        So only code that has this class can get the value. If the key is an attribute of the class, like a name, any
        user of the registry can.
        """
        registry = self._origin(path, unit.chains[0][0])
        if not registry or registry[0].removeprefix("@0:").partition(".")[0] in FOREIGN or len(unit.arguments) < 2:
            return set()
        key = unit.arguments[0]
        if not (key and (owner := self._names.definition(path, key)) and self._is(owner, CLASS)):
            return set()
        return {owner} if key[-1] == owner[1] else {owner, *self._users_of_foreign(registry)}

    def _find_users_of_foreign(self, registry: Chain) -> set[Node]:
        """The units that use another package's name, whether their file imports it or they do."""
        return {
            (path, name)
            for path, outline in self._files.items()
            for name, unit in outline.units.items()
            if unit.kind != IMPORT and any(registry[-1] in chain for chain in unit.chains)
        }

    def _origin(self, path: str, name: str) -> Chain:
        unit = self._unit((path, name))
        return imported(unit) if unit and unit.kind == IMPORT else ()

    def _of_own_registry(self, registry: Node) -> set[Node]:
        """After `backends = Registry("add")`, code finds `backends` by that variable, or else through its class.

        Callers like `dispatch("mul")` ask the class for another registry, and are left out.
        """
        if not (kind := self._class_of(registry)):
            return set()
        users = self._direct_users(kind)
        siblings = {user for user in users if self._class_of(user) == kind}
        own, others = self._strings(registry), {text for each in siblings for text in self._strings(each)}

        def asks_for_another(user: Node) -> bool:
            return bool(own) and own.isdisjoint(self._strings(user)) and not others.isdisjoint(self._strings(user))

        found = {registry}
        for user in users - siblings - {kind}:
            # A function that takes the registry's name as an argument is judged by its callers.
            callers = self._direct_users(user) if self._is(user, FUNCTION) and not own & self._strings(user) else set()
            kept = {caller for caller in callers if not asks_for_another(caller)}
            found |= {user} if kept == callers else kept
        return found

    def _class_of(self, registry: Node) -> Node | None:
        """The library's class that a top-level variable is an instance of, or that a statement makes one of."""
        unit = self._unit(registry)
        if unit and registry in self._statements and unit.chains[0][1].endswith(ON_RESULT):
            kind = self._names.definition(registry[0], unit.chains[0][:1])
        elif unit and unit.kind == VALUE and len(unit.chains) > 1:  # The first is the variable's own name.
            kind = self._names.definition(registry[0], unit.chains[1])
        else:
            return None
        return kind if self._is(kind, CLASS) else None

    def _strings(self, node: Node) -> set[str]:
        return set(getattr(self._unit(node), "strings", ()))
