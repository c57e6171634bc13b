"""A Python file cut into units (functions, constants, imports, table entries), each with what it refers to.

Comments, docstrings and layout leave no trace, so editing them changes no unit.
"""

import ast
import hashlib
import warnings
from collections.abc import Iterable, Iterator
from typing import NamedTuple

FUNCTION, KERNEL, CLASS, VALUE, IMPORT, TABLE, ENTRY, EFFECT = (
    *("function", "kernel", "class", "value"),
    *("import", "table", "entry", "effect"),
)
AUTOUSE = "<autouse>"
# A dotted name. It starts with a name of the file, or with a module as "@level:dotted.name"; "[key]" may end it.
Chain = tuple[str, ...]
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


class Unit(NamedTuple):
    kind: str
    digest: bytes
    chains: tuple[Chain, ...]
    strings: tuple[str, ...] = ()  # That it passes to calls or looks up: keys of tables, perhaps.
    labels: tuple[str, ...] = ()  # Keys that it is registered under: an entry's, or those given to its decorators.
    markers: tuple[str, ...] = ()
    scoped_calls: tuple[tuple[Chain, str], ...] = ()  # What it calls inside `with` blocks, and under which context.


class Outline(NamedTuple):
    digest: bytes
    units: dict[str, Unit]
    stars: tuple[str, ...]  # Modules of `from module import *`.
    exports: tuple[str, ...] | None  # Its `__all__`, if that is a plain list.
    words: tuple[str, ...]  # Its strings that could be attributes, if it calls `getattr`.


def outline(content: bytes) -> Outline | None:
    """None if it is not Python that we can parse."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(content)
        return _Cutter(tree, b"getattr" in content or b"hasattr" in content).outline
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def entry_name(table: str, key: str) -> str:
    return f"{table}[{key}]"


def merged(one: Unit, other: Unit) -> Unit:
    """For a name that is defined twice, as under `if` and `else`."""
    lists = (tuple(dict.fromkeys([*first, *second])) for first, second in zip(one[2:], other[2:], strict=True))
    return Unit(other.kind, _digest(one.digest + other.digest), *lists)  # type: ignore[arg-type]


class _Cutter:
    def __init__(self, tree: ast.Module, has_getattr: bool) -> None:
        self._units: dict[str, Unit] = {}
        self._stars: list[str] = []
        self._exports: list[str] | None = None
        self._order: list[bytes] = []
        _drop_docstrings(tree)
        self._cut(tree.body, [])
        words = (
            {text for node in ast.walk(tree) if (text := _text(node)) and text.isidentifier()} if has_getattr else ()
        )
        self.outline = Outline(
            digest=_digest(b"".join(self._order) + repr((self._stars, self._exports)).encode()),
            units=self._units,
            stars=tuple(self._stars),
            exports=None if self._exports is None or "*" in self._exports else tuple(self._exports),
            words=tuple(words),
        )

    def _cut(self, body: list[ast.stmt], conditions: list[ast.AST]) -> None:
        for node in body:
            if isinstance(node, ast.If):
                if "__name__" not in ast.dump(node.test):
                    self._cut(node.body, [*conditions, node.test])
                self._cut(node.orelse, [*conditions, ast.UnaryOp(ast.Not(), node.test)])
            elif isinstance(node, ast.Try):
                caught = [handler.type or ast.Pass() for handler in node.handlers]
                self._cut(node.body + node.orelse + node.finalbody, conditions + caught)
                for handler in node.handlers:
                    self._cut(handler.body, [*conditions, *caught, ast.Raise()])
            elif isinstance(node, ast.Import | ast.ImportFrom):
                for name, chain in _bindings(node):
                    if name == "*":
                        self._stars.append(chain[0])
                    else:
                        self._add(name, IMPORT, [ast.Constant(repr(chain)), *conditions], first=chain)
            elif isinstance(node, Definition):
                self._add(node.name, _kind(node), [node, *conditions], labels=_decorator_labels(node))
            elif not isinstance(node, ast.Pass):
                self._cut_statement(node, conditions)

    def _cut_statement(self, node: ast.stmt, conditions: list[ast.AST]) -> None:
        targets: list[ast.expr] = getattr(node, "targets", [])
        if isinstance(node, ast.AnnAssign | ast.AugAssign):
            targets = [node.target]
        chains = [_chain(each) for target in targets for each in getattr(target, "elts", [target])]
        value = getattr(node, "value", None)
        if chains == [("__all__",)] and (entries := _entries(value)) is not None:
            self._exports = [*(self._exports or ()), *(key for key, _ in entries)]
        elif len(chains) == 1 and len(chains[0]) == 2 and chains[0][1].startswith("[") and self._is_own(chains[0][0]):
            self._add_table(chains[0][0], [(chains[0][1][1:-1], value or node)], [node, *conditions], conditions)
        elif len(chains) == 1 and len(chains[0]) == 1 and (entries := _entries(value)):
            self._add_table(chains[0][0], entries, [node, *conditions], conditions)
        elif chains and all(len(chain) == 1 for chain in chains):
            for (name,) in chains:
                self._add(name, VALUE, [node, *conditions])
        else:
            call = value if isinstance(node, ast.Expr) and isinstance(value, ast.Call) else None
            subject = _chain(call.func) if call else chains[0] if chains else ()
            if subject[:1] == ("__all__",):
                self._exports = ["*"]
            labels = [text for text in map(_text, call.args[:1]) if text] if call else []
            name = f"<{_digest(ast.dump(node).encode()).hex()}>"
            self._add(name, EFFECT, [node, *conditions], labels=labels, first=subject or ("",))

    def _is_own(self, name: str) -> bool:
        return name in self._units and self._units[name].kind != IMPORT

    def _add_table(
        self, name: str, entries: list[tuple[str, ast.AST]], whole: list[ast.AST], conditions: list[ast.AST]
    ) -> None:
        for key, node in entries:
            self._add(entry_name(name, key), ENTRY, [node, *conditions], labels=[key])
        self._add(name, TABLE, [ast.Constant(_dump(whole))])

    def _add(
        self, name: str, kind: str, nodes: list[ast.AST], *, labels: Iterable[str] = (), first: Chain = ()
    ) -> None:
        found = _References(nodes)
        unit = Unit(
            kind=kind,
            digest=_digest(_dump(nodes)),
            chains=tuple(dict.fromkeys([first, *found.chains] if first else found.chains)),
            strings=tuple(found.strings),
            labels=tuple(labels),
            markers=tuple(found.markers),
            scoped_calls=tuple(found.scoped_calls),
        )
        self._order.append(unit.digest)
        self._units[name] = merged(self._units[name], unit) if name in self._units else unit


class _References:
    def __init__(self, nodes: list[ast.AST]) -> None:
        self.chains: list[Chain] = []
        self.strings: set[str] = set()
        self.markers: set[str] = set()
        self.scoped_calls: set[tuple[Chain, str]] = set()
        self._imported: dict[str, Chain] = {}  # Inside a function.
        for node in nodes:
            self._visit(node)
        self.chains = [self._imported.get(chain[0], chain[:1]) + chain[1:] for chain in self.chains]

    def _visit(self, node: ast.AST) -> None:
        if isinstance(node, ast.Name | ast.Attribute | ast.Subscript) and (chain := _chain(node)):
            self.chains.append(chain)
            self.strings.update([chain[-1][1:-1]] if chain[-1].startswith("[") else ())
            self.markers.update(chain[chain.index("mark") + 1 :][:1] if "mark" in chain[:2] else ())
            return
        if isinstance(node, ast.Call) and (chain := _spelled_attribute(node)):
            self.chains.append(chain)
            node = ast.Tuple(node.args[2:])
        elif isinstance(node, ast.Import | ast.ImportFrom):
            self._imported.update(_bindings(node))
        elif isinstance(node, ast.arg):  # It may name a fixture.
            self.chains.append(("(" + node.arg,))
        elif isinstance(node, ast.Subscript):
            self.strings.update(filter(None, [_text(node.slice)]))
        elif isinstance(node, ast.Call):
            self._note_call(node)
        elif isinstance(node, ast.With):
            contexts = [_chain(getattr(item.context_expr, "func", item.context_expr)) for item in node.items]
            calls = [
                _chain(each.func) or (getattr(each.func, "attr", ""),)
                for each in ast.walk(node)
                if isinstance(each, ast.Call)
            ]
            self.scoped_calls.update(
                (context, name) for context in contexts if context for call in calls for name in _torch_names(call)
            )
        for child in ast.iter_child_nodes(node):
            self._visit(child)

    def _note_call(self, node: ast.Call) -> None:
        texts = [text for text in map(_text, node.args) if text]
        named = [text for each in node.keywords if (text := _text(each.value)) and each.arg and "name" in each.arg]
        self.strings.update(text for text in texts + named if len(text) < 100)
        called = _chain(node.func)[-1:]
        if called == ("import_module",) and texts and not texts[0].startswith("."):
            self.chains.append((f"@0:{texts[0]}",))
        elif called in (("usefixtures",), ("getfixturevalue",)):
            self.chains += [("(" + text,) for text in texts]


def _torch_names(call: Chain) -> list[str]:
    """Names that torch might dispatch a call by: `torch.special.i0` is `special_i0`, `ops.aten.add.out` is `add`."""
    if "aten" in call[:-1]:
        return [call[call.index("aten") + 1]]
    return [call[-1], *(["_".join(call[-2:])] if call[0] == "torch" and len(call) == 3 else [])]


def _chain(node: ast.AST) -> Chain:
    if isinstance(node, ast.Name):
        return (node.id,)
    if isinstance(node, ast.Attribute):
        return (*before, node.attr) if (before := _chain(node.value)) else ()
    if isinstance(node, ast.Subscript) and (key := _text(node.slice)):
        return (*before, f"[{key}]") if (before := _chain(node.value)) else ()
    return ()


def _spelled_attribute(call: ast.Call) -> Chain:
    """`getattr(module, "name")` uses that name, and not the whole module."""
    if _chain(call.func) in (("getattr",), ("hasattr",), ("setattr",)) and len(call.args) > 1:
        owner, name = _chain(call.args[0]), _text(call.args[1])
        return (*owner, name) if owner and name else ()
    return ()


def _bindings(node: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, Chain]]:
    for alias in node.names:
        if isinstance(node, ast.ImportFrom):
            yield alias.asname or alias.name, (f"@{node.level}:{node.module or ''}", alias.name)
        else:
            module = alias.name if alias.asname else alias.name.partition(".")[0]
            yield alias.asname or module, (f"@0:{module}",)


def _entries(node: ast.AST | None) -> list[tuple[str, ast.AST]] | None:
    """Of a dict with texts as keys, a list of texts, or a list of tuples that each start with one."""
    pairs: list[tuple[str | None, ast.AST]]
    if isinstance(node, ast.Dict):
        pairs = list(zip(map(_text, node.keys), node.values, strict=True))
    elif isinstance(node, ast.List | ast.Tuple | ast.Set):
        pairs = [(_text((getattr(item, "elts", None) or [item])[0]), item) for item in node.elts]
    else:
        return None
    entries = [(key, value) for key, value in pairs if key]
    return entries if len(entries) == len(pairs) else None


def _decorator_labels(node: Definition) -> Iterator[str]:
    for call in (each for each in node.decorator_list if isinstance(each, ast.Call)):
        yield from filter(None, map(_text, call.args))
        yield from (AUTOUSE for keyword in call.keywords if keyword.arg == "autouse")


def _kind(node: Definition) -> str:
    if isinstance(node, ast.ClassDef):
        return CLASS
    decorators = (_chain(getattr(each, "func", each)) for each in node.decorator_list)
    return KERNEL if any(chain[-1:] == ("jit",) for chain in decorators) else FUNCTION


def _text(node: ast.AST | None) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def _drop_docstrings(tree: ast.Module) -> None:
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [each for each in body if not (isinstance(each, ast.Expr) and _text(each.value) is not None)]


def _dump(nodes: list[ast.AST]) -> bytes:
    return "".join(map(ast.dump, nodes)).encode()


def _digest(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=8).digest()
