"""Finds the side effects of changed code. By setting a variable, it can affect code that never calls it."""

from collections.abc import Iterable, Iterator

from farm.planning.selection.graph import Graph
from farm.planning.selection.names import MODULE, WHOLE, Node, imported
from farm.planning.selection.outline import CLASS, EFFECT, FUNCTION, IMPORT, TABLE, VALUE, Unit
from farm.planning.selection.references import Chain

Write = tuple[str, Chain]  # A file, and the name that it writes to, as that file spells it.


class Effects:
    def __init__(self, graph: Graph, node: Node, before: Unit | None, after: Unit | None) -> None:
        """Takes one unit before and after a change. A version is None if the unit was added or removed."""
        self._graph = graph
        path, unit = node[0], graph.unit(node)
        writes: list[Write] = [(path, chain) for chain in unit.writes] if unit else []
        self._new: list[Write] = [(path, chain) for chain in _differing(before, after, "writes")]
        is_statement = bool(unit and unit.kind == EFFECT)
        if unit and is_statement:
            # `settings.set(9)` may change its object, and `torch.manual_seed(0)` another package.
            subject = [] if any(map(graph.ops_named, unit.labels)) else [(path, unit.chains[0])]
            writes += [write for write in subject if self._holds_state(write)]
            self._new += [] if node in graph.registrations else [(path, unit.chains[0])]
        # Calls from a top-level statement run at import, so follow them to any depth. For a function, follow only
        # the calls that changed, and only one step: the others were there before, and did no harm.
        called = list(self._writes_of_callees(path, _differing(before, after, "chains"), deep=is_statement))
        self._new += called
        self._writes = writes + called

    def targets(self) -> list[Node]:
        """The library's own names that the change may set."""
        found = []
        for file, name in filter(None, map(self._resolve, self._writes)):
            table, _, key = name.partition("[")
            found.append((file, name))
            if key and not self._graph.ops_named(key[:-1]):
                found.append((file, table))
            elif not key and file in self._graph.files:  # Any of its entries may change.
                found += [(file, entry) for entry in self._graph.files[file].units if entry.startswith(f"{table}[")]
        return found

    def other_package(self) -> str | None:
        """An outside package, like `torch` or `os`, whose state the change sets differently. All ops share that."""
        return next((chain[0].rpartition(":")[2] for path, chain in self._new if self._is_foreign(path, chain)), None)

    def _resolve(self, write: Write) -> Node | None:
        node = self._graph.names.definition(*write)
        return (node[0], MODULE) if node and node[1] == WHOLE else node

    def _holds_state(self, write: Write) -> bool:
        unit = (node := self._resolve(write)) and self._graph.unit(node)
        return bool(unit and unit.kind in (VALUE, TABLE, CLASS))

    def _writes_of_callees(self, path: str, chains: Iterable[Chain], *, deep: bool) -> Iterator[Write]:
        pending, seen = [(path, chain) for chain in chains], set()
        while pending:
            node = self._resolve(pending.pop())
            unit = self._graph.unit(node) if node and node not in seen else None
            if node and unit and unit.kind == FUNCTION:
                seen.add(node)
                yield from ((node[0], chain) for chain in unit.writes if not self._is_singleton(node[0], chain))
                pending += [(node[0], chain) for chain in unit.chains if deep and not chain[0].startswith("(")]

    def _is_singleton(self, path: str, chain: Chain) -> bool:
        """If each user of a variable creates it when it is missing, one more caller makes no difference to them."""
        users = list(map(self._graph.unit, self._graph.direct_users((path, chain[0]))))
        return bool(users) and all(user and chain[0] in user.singletons for user in users)

    def _is_foreign(self, path: str, chain: Chain) -> bool:
        if chain[:2] in (("torch", "library"), ("sys", "modules")):
            return False
        unit = self._graph.unit((path, chain[0]))
        source = chain if chain[0].startswith("@") else imported(unit) if unit and unit.kind == IMPORT else None
        return bool(source and not any(self._graph.names.walk(path, source)))


def _differing(before: Unit | None, after: Unit | None, field: str) -> set[Chain]:
    chains: set[Chain] = set(getattr(before, field, ())) ^ set(getattr(after, field, ()))
    return {chain for chain in chains if not chain[0].startswith("(")}
