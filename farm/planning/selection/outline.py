"""Splits a Python file into units (functions, constants, imports, table entries), and notes what each refers to.

Comments, docstrings and formatting are ignored, so editing them changes no unit.
"""

import ast
import hashlib
import warnings
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from farm.planning.selection.references import Chain, References, bindings, chain_of, imports, text_of

FUNCTION, KERNEL, CLASS, VALUE, IMPORT, TABLE, ENTRY, EFFECT = (
    *("function", "kernel", "class", "value"),
    *("import", "table", "entry", "effect"),
)
AUTOUSE = "<autouse>"
MAIN = "<main>"  # The block under `if __name__ == "__main__"`, which runs only in a benchmark script.
REGISTER = "register"  # How the name of a method begins that stores its arguments for later.
ON_RESULT = "()"  # In a statement's first chain, this follows a method that is called on the result of a call.
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


class Unit(NamedTuple):
    """One top-level definition or statement, or one entry of a top-level table."""

    kind: str  # EFFECT is a statement that defines no name.
    digest: bytes
    chains: tuple[Chain, ...]  # The dotted names that it uses.
    strings: tuple[str, ...] = ()  # The strings that it passes to calls or looks up, which may be keys of tables.
    labels: tuple[str, ...] = ()  # The keys that it is registered under: an entry's key, or its decorators' strings.
    markers: tuple[str, ...] = ()  # Its pytest markers.
    scoped_calls: tuple[tuple[Chain, str], ...] = ()  # What it calls inside `with` blocks, and under which context.
    writes: tuple[Chain, ...] = ()  # What it assigns to or changes in place, besides its own local names.
    singletons: tuple[str, ...] = ()  # The globals that it only creates on first use, from constants.
    loads: tuple[str, ...] = ()  # The modules that it loads by name. See `ANY_MODULE`.
    texts: tuple[str, ...] = ()  # Its strings that could name a module, if its file loads any by name.
    arguments: tuple[Chain, ...] = ()  # For a statement that is a call: the name that each positional argument is.


class Outline(NamedTuple):
    digest: bytes
    units: dict[str, Unit]
    stars: tuple[str, ...]  # The modules in its `from module import *` statements.
    exports: tuple[str, ...] | None  # Its `__all__`, if that is a plain list.
    words: tuple[str, ...]  # Its strings that could be attributes, if it calls `getattr`.
    imports: tuple[tuple[Chain, tuple[str, ...]], ...] = ()  # See `references.imports`.


def outline(content: bytes) -> Outline | None:
    """Returns None if the content cannot be parsed as Python."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(content)
        return _Splitter(tree, b"getattr" in content or b"hasattr" in content).outline
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def merged(one: Unit, other: Unit) -> Unit:
    """Combines two definitions of one name, such as those under `if` and `else`."""
    lists = (tuple(dict.fromkeys([*first, *second])) for first, second in zip(one[2:], other[2:], strict=True))
    both = Unit(other.kind, _digest(one.digest + other.digest), *lists)  # type: ignore[arg-type]
    return both._replace(singletons=tuple(name for name in one.singletons if name in other.singletons))


class _Splitter:
    def __init__(self, tree: ast.Module, has_getattr: bool) -> None:
        self._units: dict[str, Unit] = {}
        self._stars: list[str] = []
        self._exports: list[str] | None = None
        self._order: list[bytes] = []
        _drop_docstrings(tree)
        self._split(tree.body, [])
        words = (
            {text for node in ast.walk(tree) if (text := text_of(node)) and text.isidentifier()} if has_getattr else ()
        )
        loads = any(unit.loads for unit in self._units.values())
        self.outline = Outline(
            digest=_digest(b"".join(self._order) + repr((self._stars, self._exports)).encode()),
            units=self._units if loads else {name: unit._replace(texts=()) for name, unit in self._units.items()},
            stars=tuple(self._stars),
            exports=None if self._exports is None or "*" in self._exports else tuple(self._exports),
            words=tuple(words),
            imports=tuple(imports(tree)),
        )

    def _split(self, body: list[ast.stmt], conditions: list[ast.AST]) -> None:
        for node in body:
            if isinstance(node, ast.If):
                if _is_main(node.test):
                    self._add(MAIN, VALUE, [*node.body])
                else:
                    self._split(node.body, [*conditions, node.test])
                self._split(node.orelse, [*conditions, ast.UnaryOp(ast.Not(), node.test)])
            elif isinstance(node, ast.Try):
                caught = [handler.type or ast.Pass() for handler in node.handlers]
                self._split(node.body + node.orelse + node.finalbody, conditions + caught)
                for handler in node.handlers:
                    self._split(handler.body, [*conditions, *caught, ast.Raise()])
            elif isinstance(node, ast.Import | ast.ImportFrom):
                for name, chain in bindings(node):
                    if name == "*":
                        self._stars.append(chain[0])
                    else:
                        self._add(name, IMPORT, [ast.Constant(repr(chain)), *conditions], first=chain)
            elif isinstance(node, Definition):
                self._add(node.name, _kind(node), [node, *conditions], labels=_decorator_labels(node))
            elif not isinstance(node, ast.Pass):
                self._split_statement(node, conditions)

    def _split_statement(self, node: ast.stmt, conditions: list[ast.AST]) -> None:
        targets: list[ast.expr] = getattr(node, "targets", [])
        if isinstance(node, ast.AnnAssign | ast.AugAssign):
            targets = [node.target]
        chains = [chain_of(each) for target in targets for each in getattr(target, "elts", [target])]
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
            subject = _callee(call) if call else chains[0] if chains else ()
            if subject[:1] == ("__all__",):
                self._exports = ["*"]
            labels = [text for text in map(text_of, call.args[:1]) if text] if call else []
            name = f"<{_digest(ast.dump(node).encode()).hex()}>"
            self._add(name, EFFECT, [node, *conditions], labels=labels, first=subject or ("",))
            if call:
                self._units[name] = self._units[name]._replace(arguments=tuple(map(chain_of, call.args)))

    def _is_own(self, name: str) -> bool:
        return name in self._units and self._units[name].kind != IMPORT

    def _add_table(
        self, name: str, entries: list[tuple[str, ast.AST]], whole: list[ast.AST], conditions: list[ast.AST]
    ) -> None:
        for key, node in entries:
            self._add(f"{name}[{key}]", ENTRY, [node, *conditions], labels=[key])
        self._add(name, TABLE, [ast.Constant(_dump(whole))])

    def _add(
        self, name: str, kind: str, nodes: list[ast.AST], *, labels: Iterable[str] = (), first: Chain = ()
    ) -> None:
        found = References(nodes)
        unit = Unit(
            kind=kind,
            digest=_digest(_dump(nodes)),
            chains=tuple(dict.fromkeys([first, *found.chains] if first else found.chains)),
            strings=tuple(found.strings),
            labels=tuple(labels),
            markers=tuple(found.markers),
            scoped_calls=tuple(found.scoped_calls),
            writes=tuple(dict.fromkeys(found.writes)),
            singletons=tuple(found.singletons),
            loads=tuple(found.loads),
            texts=tuple(found.texts),
        )
        self._order.append(unit.digest)
        self._units[name] = merged(self._units[name], unit) if name in self._units else unit


def _callee(call: ast.Call) -> Chain:
    method = call.func
    if isinstance(method, ast.Attribute) and isinstance(method.value, ast.Call) and method.attr.startswith(REGISTER):
        return (*maker, method.attr + ON_RESULT) if (maker := chain_of(method.value.func)) else ()
    return chain_of(method)


def _is_main(test: ast.expr) -> bool:
    """Whether this is `__name__ == "__main__"`, under which nothing runs at import."""
    if not (isinstance(test, ast.Compare) and [type(op) for op in test.ops] == [ast.Eq]):
        return False
    return {ast.unparse(test.left), ast.unparse(test.comparators[0])} == {"__name__", "'__main__'"}


def _entries(node: ast.AST | None) -> list[tuple[str, ast.AST]] | None:
    """The keys and values of a table: a dict with string keys, or a list of strings or of tuples starting with one."""
    pairs: list[tuple[str | None, ast.AST]]
    if isinstance(node, ast.Dict):
        pairs = list(zip(map(text_of, node.keys), node.values, strict=True))
    elif isinstance(node, ast.List | ast.Tuple | ast.Set):
        pairs = [(text_of((getattr(item, "elts", None) or [item])[0]), item) for item in node.elts]
    else:
        return None
    entries = [(key, value) for key, value in pairs if key]
    return entries if len(entries) == len(pairs) else None


def _decorator_labels(node: Definition) -> Iterator[str]:
    for call in (each for each in node.decorator_list if isinstance(each, ast.Call)):
        yield from filter(None, map(text_of, call.args))
        yield from (AUTOUSE for keyword in call.keywords if keyword.arg == "autouse")


def _kind(node: Definition) -> str:
    if isinstance(node, ast.ClassDef):
        return CLASS
    decorators = (chain_of(getattr(each, "func", each)) for each in node.decorator_list)
    return KERNEL if any(chain[-1:] == ("jit",) for chain in decorators) else FUNCTION


def _drop_docstrings(tree: ast.Module) -> None:
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [each for each in body if not (isinstance(each, ast.Expr) and text_of(each.value) is not None)]


def _dump(nodes: list[ast.AST]) -> bytes:
    return "".join(map(ast.dump, nodes)).encode()


def _digest(data: bytes) -> bytes:
    return hashlib.blake2b(data, digest_size=8).digest()
