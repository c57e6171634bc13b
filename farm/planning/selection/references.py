"""Collects what Python code refers to: the names that it reads and writes, the keys that it looks up, its imports."""

import ast
import re
from collections import Counter
from collections.abc import Iterator

# A dotted name, split into its parts. The first is a name in the file, a module written as "@level:dotted.name", or
# a possible pytest fixture written as "(name". A lookup with a constant key is a part of the form "[key]".
Chain = tuple[str, ...]
ANY_MODULE = "*"  # In `loads`, this stands for a module whose name is computed.
ANY_FILE = "/"  # In `loads`, this stands for a module whose path is computed. Most such modules are generated code.
OWN_MODULE: Chain = ("globals()",)  # Marks code that looks up the names of its own file through `globals()`.
OWN_NAMES: Chain = ("globals()[]",)  # Marks code that defines names in its own file through `globals()`.
IN_METHOD = "<method>"  # Among the guards of an import, this says that the import is inside a method.
IMPORTERS = ("import_module", "__import__", "run_module", "find_spec")
FILE_LOADERS = ("spec_from_file_location", "SourceFileLoader", "run_path")
PATCHERS = (("monkeypatch", "setattr"), ("monkeypatch", "delattr"), ("patch", "object"))
MUTATORS = ("update", "append", "extend", "insert", "setdefault", "pop", "clear", "remove", "add", "discard")
DATA_FILE = re.compile(r"[\w.-]+\.(json|ya?ml|toml)$|\b(setup\.(py|cfg)|MANIFEST\.in|requirements[\w.-]*\.txt)$")


class References:
    """Visits some syntax trees, and collects the fields that `outline.Unit` describes."""

    def __init__(self, nodes: list[ast.AST]) -> None:
        self.chains: list[Chain] = []
        self.strings: set[str] = set()
        self.markers: set[str] = set()
        self.scoped_calls: set[tuple[Chain, str]] = set()
        self.writes: list[Chain] = []
        self.singletons: set[str] = set()
        self.texts: set[str] = set()  # All strings that could name a module.
        self.loads: set[str] = set()  # The modules that it loads by name.
        self._imported: dict[str, Chain] = {}  # The names that are imported inside a function.
        self._results: set[ast.AST] = set()  # Expressions whose value is stored, passed on or computed with.
        self._globals: list[str] = []  # The names in its `global` statements.
        for node in nodes:
            self._visit(node)
        if only_assigned := set(self._globals) - {chain[0] for chain in self.writes if chain}:
            self.singletons = only_assigned & _singletons([each for node in nodes for each in ast.walk(node)])
        self.writes += [(name,) for name in self._globals]
        self.chains, self.writes = (
            [self._imported.get(chain[0], chain[:1]) + chain[1:] for chain in chains if chain]
            for chains in (self.chains, self.writes)
        )

    def _visit(self, node: ast.AST) -> None:
        if isinstance(node, ast.Constant):
            self._note_text(text_of(node) or "")
            return
        if isinstance(node, ast.Assign | ast.Call | ast.BinOp | ast.keyword):
            self._results.update(ast.iter_child_nodes(node))
        if isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            self.writes.append(_container(node))
        elif isinstance(node, ast.Global):
            self._globals += node.names
        elif isinstance(node, ast.Subscript) and chain_of(node.value) == ("sys", "modules"):
            self.loads.add(text_of(node.slice) or ANY_MODULE)
        elif isinstance(node, ast.Call):
            self._note_effects(node)
        owner = node.value if isinstance(node, ast.Subscript | ast.Attribute) else None
        if isinstance(owner, ast.Call) and chain_of(owner.func) == ("globals",):
            is_store = not isinstance(getattr(node, "ctx", None), ast.Load) or getattr(node, "attr", "") == "update"
            self.chains.append(OWN_NAMES if is_store else OWN_MODULE)
        if isinstance(node, ast.Name | ast.Attribute | ast.Subscript) and (chain := chain_of(node)):
            self.chains.append(chain)
            self.loads.update(key[1:-1] for key in chain[2:3] if chain[:2] == ("sys", "modules") and key[0] == "[")
            self.strings.update([chain[-1][1:-1]] if chain[-1].startswith("[") else ())
            self.markers.update(chain[chain.index("mark") + 1 :][:1] if "mark" in chain[:2] else ())
            return
        if isinstance(node, ast.Call) and (chain := _spelled_attribute(node)):
            self.chains.append(chain)
            node = ast.Tuple([*node.args[2:], *(each.value for each in node.keywords)])
        elif isinstance(node, ast.Import | ast.ImportFrom):
            self._imported.update(bindings(node))
        elif isinstance(node, ast.arg):  # A parameter may name a pytest fixture.
            self.chains.append(("(" + node.arg,))
        elif isinstance(node, ast.Subscript):
            self.strings.update(filter(None, [text_of(node.slice)]))
        elif isinstance(node, ast.Call):
            self._note_call(node)
        elif isinstance(node, ast.With):
            contexts = [chain_of(getattr(item.context_expr, "func", item.context_expr)) for item in node.items]
            calls = [
                chain_of(each.func) or (getattr(each.func, "attr", ""),)
                for each in ast.walk(node)
                if isinstance(each, ast.Call)
            ]
            self.scoped_calls.update(
                (context, name) for context in contexts if context for call in calls for name in _torch_names(call)
            )
        for child in ast.iter_child_nodes(node):
            self._visit(child)

    def _note_text(self, text: str) -> None:
        if len(text) < 200 and re.fullmatch(r"[\w./-]+", text):
            self.texts.add(text)
            self.strings.update(file[0] for file in [DATA_FILE.search(text)] if file)

    def _note_effects(self, node: ast.Call) -> None:
        called, first = chain_of(node.func) or ("",), next(iter(node.args), None)
        if called[-1] in IMPORTERS or called == ("sys", "modules", "get"):
            self.loads.add(text_of(first) or ANY_MODULE)
        elif called[-1] in FILE_LOADERS:
            self.loads.add(ANY_FILE)
        elif called in (("setattr",), ("delattr",)) and first:
            self.writes.append(_spelled_attribute(node) or chain_of(first))
        elif called[-1] in MUTATORS and called[:-1] and called[-2] not in ("torch", "tl", "np", "operator", "os"):
            # Most of these methods return nothing. So in `total = ct.add(a, b)`, `ct` is a module with a function.
            # So it is in TileLang's `T.clear(tile)`, since a container's `clear` takes no argument.
            is_function = node in self._results or (called[-1] == "clear" and first)
            if not is_function or called[-1] in ("pop", "setdefault") or len(called) > 2:
                self.writes.append(called[:-1])
        elif len(called) == 2 and called[0] == "torch" and called[1].startswith(("set_", "use_")):
            self.writes.append(called)

    def _note_call(self, node: ast.Call) -> None:
        texts = [text for text in map(text_of, node.args) if text]
        named = [text for each in node.keywords if (text := text_of(each.value)) and each.arg and "name" in each.arg]
        self.strings.update(text for text in texts + named if len(text) < 100)
        called = chain_of(node.func)[-1:]
        if called == ("import_module",) and texts and not texts[0].startswith("."):
            self.chains.append((f"@0:{texts[0]}",))
        elif called in (("usefixtures",), ("getfixturevalue",)):
            self.chains += [("(" + text,) for text in texts]


def _singletons(nodes: list[ast.AST]) -> set[str]:
    """The names that are assigned only as in `if NAME is None: NAME = make("constants")`."""
    others = Counter(each.id for each in nodes if isinstance(each, ast.Name) and not isinstance(each.ctx, ast.Load))
    for node in nodes:
        match node:
            case ast.If(
                ast.Compare(ast.Name(name), [ast.Is()], [ast.Constant(None)]),
                [ast.Assign([ast.Name(target)], ast.Call(_, arguments, keywords))],
            ) if name == target:
                values = [*arguments, *(each.value for each in keywords)]
                others[name] -= all(isinstance(each, ast.Constant) for each in values)
    return {name for name, count in others.items() if not count}


def _torch_names(call: Chain) -> list[str]:
    """Names that torch might dispatch a call by: `torch.special.i0` is `special_i0`, `ops.aten.add.out` is `add`."""
    if "aten" in call[:-1]:
        return [call[call.index("aten") + 1]]
    return [call[-1], *(["_".join(call[-2:])] if call[0] == "torch" and len(call) == 3 else [])]


def chain_of(node: ast.AST) -> Chain:
    """The dotted name that an expression spells. It is empty for any other expression."""
    if isinstance(node, ast.Name):
        return (node.id,)
    if isinstance(node, ast.Attribute):
        return (*before, node.attr) if (before := chain_of(node.value)) else ()
    if isinstance(node, ast.Subscript) and (key := text_of(node.slice)):
        return (*before, f"[{key}]") if (before := chain_of(node.value)) else ()
    return ()


def _container(node: ast.AST) -> Chain:
    """The name that an assignment to this target changes: `table[key].size` changes `table`."""
    while not chain_of(node) and isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return chain_of(node)


def _spelled_attribute(call: ast.Call) -> Chain:
    """`getattr(module, "name")` uses that name, and not the whole module. So does a test that patches the name."""
    called = chain_of(call.func)
    if (called in (("getattr",), ("hasattr",), ("setattr",)) or called[-2:] in PATCHERS) and len(call.args) > 1:
        owner, name = chain_of(call.args[0]), text_of(call.args[1])
        return (*owner, name) if owner and name else ()
    return ()


def bindings(node: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, Chain]]:
    """Each name that an import statement defines, with what it refers to."""
    for alias in node.names:
        if isinstance(node, ast.ImportFrom):
            yield alias.asname or alias.name, (f"@{node.level}:{node.module or ''}", alias.name)
        else:
            module = alias.name if alias.asname else alias.name.partition(".")[0]
            yield alias.asname or module, (f"@0:{module}",)


def imports(node: ast.AST, guards: tuple[str, ...] = ()) -> Iterator[tuple[Chain, tuple[str, ...]]]:
    """Each import at any depth, with the strings that the enclosing `if` statements compare something with."""
    if isinstance(node, ast.Import):
        yield from (((f"@0:{alias.name}",), guards) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from ((chain, guards) for _, chain in bindings(node))
    for field in ("body", "orelse", "finalbody", "handlers", "cases"):
        own = _tested_for(node.test) if isinstance(node, ast.If) and field == "body" else ()
        for child in children if isinstance(children := getattr(node, field, None), list) else ():
            is_method = isinstance(node, ast.ClassDef) and isinstance(child, ast.FunctionDef)
            yield from imports(child, guards + own + (IN_METHOD,) * is_method)


def _tested_for(test: ast.expr) -> tuple[str, ...]:
    if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And):
        return tuple(text for each in test.values for text in _tested_for(each))
    is_equality = isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.Eq)
    return tuple(filter(None, map(text_of, ast.iter_child_nodes(test)))) if is_equality else ()


def text_of(node: ast.AST | None) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None
