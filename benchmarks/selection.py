"""Replays selection over a library's history, using only the source, and reports how much it selects and misses.

From the checkout: python -m benchmarks.selection REPOSITORY CONFIG [REV [COMMITS]]
"""

import ast
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import mean, median

from farm.adoption.op_names import bare_name
from farm.config import library_file
from farm.git.layout import Layout
from farm.git.repository import Repository
from farm.planning.selection.select import Selector
from jobs.probe.ops import NOT_OPS, TEST_FILE, final_names, op_of_file
from results.model.settings import is_inside

VENDORS = ("nvidia", "iluvatar", "arm", "sunrise")
KERNEL = re.compile(r"^@triton\.jit", re.MULTILINE)


def without_test_changes(repository: Repository, base: str, head: str, layout: Layout, scratch: str) -> str:
    """Builds a tree with the base's source and the head's other files, so that only the source differs from head."""
    before, after = repository.files(base), repository.files(head)
    paths = [
        path for path in before.keys() | after.keys() if layout.is_source(path) and before.get(path) != after.get(path)
    ]
    lines = [f"{before[p].mode} {before[p].blob}\t{p}\n" if p in before else f"0 {'0' * 40}\t{p}\n" for p in paths]
    index = {"GIT_INDEX_FILE": f"{scratch}/index"}
    repository.run("read-tree", head, variables=index)
    repository.run("update-index", "--index-info", given="".join(lines).encode(), variables=index)
    return repository.run("write-tree", variables=index).decode().strip()


def changed_definitions(repository: Repository, base: str, head: str, layout: Layout) -> Iterator[tuple[str, str, str]]:
    """The path, name and text of each new or changed function."""
    before, after = repository.files(base), repository.files(head)
    kinds = (ast.FunctionDef,) if layout.settings.ops == "marker" else (ast.FunctionDef, ast.ClassDef)
    for path in (path for path in after if path.endswith(".py") and before.get(path) != after[path]):
        old, new = (definitions(repository.read(tree, path), kinds) for tree in (base, head))
        yield from ((path, name, text) for name, text in new.items() - old.items())


def definitions(content: bytes | None, kinds: tuple[type[ast.FunctionDef | ast.ClassDef], ...]) -> dict[str, str]:
    """A docstring is left out, because editing it changes no op."""
    nodes = [node for node in ast.parse(content or b"").body if isinstance(node, kinds)]
    for node in (inner for each in nodes for inner in ast.walk(each)):
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and ast.get_docstring(node) is not None:
            node.body[0] = ast.Pass()
    return {node.name: ast.unparse(node) for node in nodes}


def ops_changed_with_their_tests(changed: list[tuple[str, str, str]], layout: Layout) -> set[str]:
    """Finds the ops that selection should pick. It matches names only, so that selection is not checked against itself.

    With markers, an op counts if a changed test has its marker, and a changed function has its name or is in a file
    with its name. Otherwise it counts if its test file changed, and a file or a folder of changed source has its name.
    """
    settings, names, tested = layout.settings, set(), set()
    for path, name, text in changed:
        if layout.is_suite(path) and settings.ops == "marker":
            tested |= set(re.findall(r"mark\.(\w+)", text)) - NOT_OPS
        elif layout.is_suite(path):
            tested |= set(ops_of_test_file(path, layout))
        elif layout.is_source(path):
            names |= {name.lstrip("_"), Path(path).stem.lstrip("_")}
            names |= set() if settings.ops == "marker" else {*Path(path).parent.parts, bare_name(Path(path).stem)}
    return tested & names


def ops_of_test_file(path: str, layout: Layout) -> list[str]:
    is_test = TEST_FILE.search(path) and is_inside(path, layout.settings.tests)
    return final_names([op_of_file(path)], layout.settings.op_names, layout.settings.ignore_ops) if is_test else []


def share_of_test_files(paths: Iterable[str], ops: set[str], layout: Layout) -> float:
    """The share of test files that a run of these ops imports. Those that `ignore_ops` leaves out do not count."""
    files = list(filter(None, (ops_of_test_file(path, layout) for path in paths)))
    return sum(not ops.isdisjoint(own) for own in files) / max(1, len(files))


def main(folder: str, config_file: str, revision: str = "HEAD", number: str = "300") -> None:
    repository, settings = Repository(Path(folder)), library_file.parse(Path(config_file).read_bytes(), config_file)
    layout = Layout(settings)
    sizes, pairs, possible, everything, hidden, found = [], 0, 0, 0, 0, 0
    known, shares = 0, dict[str, list[float]]()
    with tempfile.TemporaryDirectory() as scratch:
        selector = Selector(repository, ".", settings, Path(scratch))
        for sha in repository.text(
            "rev-list", "--first-parent", "--min-parents=1", "--reverse", f"-{number}", revision
        ).split():
            head, base = repository.commit(sha).tree, repository.commit(f"{sha}^").tree
            impacts = selector.impacts(base, head, VENDORS, {}).values()
            sizes.append(len(ops := {op for impact in impacts for op in impact.reasons}))
            for_any = list(changed_definitions(repository, base, head, layout))
            changed = [each for each in for_any if layout.vendor_of(each[0]) in (None, *VENDORS)]
            for whose, own in (("these vendors", changed), ("any hardware", for_any)):
                if any(layout.is_source(path) and KERNEL.search(text) for path, _, text in own):
                    shares.setdefault(whose, []).append(share_of_test_files(repository.files(head), ops, layout))
            pairs += sum(len(impact.reasons) for impact in impacts)
            known = max(len(impact.known) for impact in impacts) or known or len(selector.all_ops(head))
            possible += known * len(VENDORS)
            if reasons := [impact.everything for impact in impacts if impact.everything]:
                everything += 1
                print(f"{sha[:9]} everything on {len(reasons)} vendors: {reasons[0]}")
            elif sizes[-1] > 50:
                widest = max((list(each.ranked().values()) for each in impacts), key=len)
                print(f"{sha[:9]} {sizes[-1]} ops: {widest[len(widest) // 2]}")
            if expected := ops_changed_with_their_tests(changed, layout):
                blind = selector.impacts(
                    without_test_changes(repository, base, head, layout, scratch), head, VENDORS, {}
                )
                missed = expected.difference(*(impact.reasons for impact in blind.values()))
                hidden, found = hidden + 1, found + (not missed)
                if missed:
                    print(f"{sha[:9]} missed {sorted(missed)}")
    if not sizes:
        sys.exit(f"error: {revision} has no parent, so there is no change to select ops for")
    print(f"{len(sizes)} commits: median {median(sizes):g} ops, mean {mean(sizes):.0f}; {everything} select everything")
    print(f"{pairs:,} of {possible:,} op-and-device pairs: {pairs / possible:.1%}")
    for whose, values in shares.items() if settings.ops == "file" else ():
        print(f"{len(values)} commits change a kernel for {whose}; median: {median(values):.1%} of the test files")
    print(f"With the test changes hidden, every such op is selected in {found} of {hidden} commits")


if __name__ == "__main__":
    main(*sys.argv[1:])
