"""Guesses `op_names` and `ignore_ops` for a library whose test files name its ops."""

import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from farm.git.layout import Layout
from farm.planning.selection.graph import Graph
from farm.planning.selection.outline import KERNEL, outline
from jobs.probe.ops import TEST_FILE, op_of_file
from results.model.grouping import group_values
from results.model.settings import Settings, is_inside

OTHER = "other"  # The one op for all tests that are about no op.
# A test file with one of these words in its name is not about one op.
NO_OP_WORDS = frozenset(
    {
        *("api", "backend", "backends", "compat", "e2e", "examples", "helpers", "import", "imports", "integration"),
        *("model", "models", "package", "patch", "registry", "release", "util", "utilities", "utils", "version"),
    }
)
PLAIN = re.compile(r"\w{1,200}", re.ASCII)  # Such a name needs no quotes as a key, and is not a pattern.
FEW_FILES = 5  # A test that depends on the kernels of more files than this is a test of the whole library.


def bare_name(name: str) -> str:
    """Both `softmax_layers` and `softmax_kernels` are about the op `softmax`."""
    return re.sub(r"(?<=\w)_(kernel|layer|op)s?$", "", name)


def guess_op_names(root: Path, python: list[str], settings: Settings) -> tuple[dict[str, list[str]], list[str]]:
    """Returns the values of both settings. `python` has the library's Python files."""
    layout = Layout(settings)
    names = {op_of_file(path) for path in python if TEST_FILE.search(path) and is_inside(path, settings.tests)}
    # The modules at any depth below each folder of the source, by the folder's name.
    modules = group_values(
        (folder, PurePosixPath(path).stem)
        for path in filter(layout.is_source, python)
        for folder in PurePosixPath(path).parent.parts
    )
    no_ops = {
        name
        for name in names
        if not NO_OP_WORDS.isdisjoint(name.split("_")) or len(names.intersection(modules.get(name, ())) - {name}) > 2
    }
    if no_ops == names:  # A small library may have all its tests in test_api.py.
        return {}, []
    files_used = _kernel_files_used(root, python, layout) if no_ops else Counter()
    ignored = {name for name in no_ops if files_used[name] > FEW_FILES and PLAIN.fullmatch(name)}
    ops = names - no_ops
    renamed = {name: bare_name(_variant_of(name, ops, modules)) for name in ops} | dict.fromkeys(
        no_ops - ignored, OTHER
    )
    merged = group_values((new, old) for old, new in sorted(renamed.items()) if new != old and PLAIN.fullmatch(old))
    return dict(sorted(merged.items())), sorted(ignored)


def _variant_of(name: str, ops: Collection[str], modules: dict[str, list[str]]) -> str:
    """`cutile_rms_norm_sm90` is a variant of the op `rms_norm` if the source has a folder cutile with rms_norm.py."""
    words = name.split("_")
    for folder, rest in ((words[0], words[1:]), (words[-1], words[:-1])):
        for op in ("_".join(rest[:end]) for end in range(len(rest), 0, -1)):
            if op in ops and op in modules.get(folder, ()) and folder not in ops:
                return op
    return name


def _kernel_files_used(root: Path, python: list[str], layout: Layout) -> Counter[str]:
    """For each op, the number of source files in which a changed kernel would select it."""
    code = (path for path in python if layout.is_source(path) or layout.is_suite(path))
    files = {path: whole for path in code if (whole := outline((root / path).read_bytes()))}
    graph, used = Graph(files, layout, {}, {}), Counter[str]()
    for path in filter(layout.is_source, files):
        if kernels := [(path, name) for name, unit in files[path].units.items() if unit.kind == KERNEL]:
            reach = graph.reach(kernels, layout.vendor_of(path) or "")
            used.update({*reach.ops, *reach.dynamic_ops})
    return used
