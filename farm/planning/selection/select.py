"""Compares two commits, and finds for each vendor the ops that the difference can affect."""

import contextlib
import gc
import posixpath
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from farm.config.library_file import FILE_NAME
from farm.git.data_files import changed_keys
from farm.git.layout import Layout
from farm.git.op_list import op_list_path, read_op_list
from farm.git.overlay import library_files
from farm.git.repository import Files, Repository
from farm.planning.selection.graph import Graph
from farm.planning.selection.impact import LOADED, ChangedFile, Impact, Placer
from farm.planning.selection.names import Names, Node
from farm.planning.selection.outline import Outline, merged
from farm.planning.selection.outline_cache import load_outlines
from farm.planning.selection.packaging import pytest_part
from farm.planning.selection.shared_vendor_files import borrowed_files
from results.model.settings import Settings
from results.model.tasks import TreeEntry

EMPTY = Outline(digest=b"", units={}, stars=(), exports=None, words=())


@dataclass
class Selector:
    repository: Repository
    root: str
    settings: Settings
    cache: Path
    base_settings: Settings | None = None

    def __post_init__(self) -> None:
        self._layout = Layout.of_both(self.settings, self.base_settings)
        self._outlines: dict[str, Outline | None] = {}  # By blob.

    def impacts(
        self,
        base: str,
        head: str,
        vendors: Collection[str],
        observed: Mapping[Node, set[str]],
        files_seen: Mapping[str, Collection[str]] | None = None,
    ) -> dict[str, Impact]:
        """The impact, for each vendor, of the change from the tree `base` to the tree `head`.

        `observed` has the ops that earlier runs saw execute each function. `files_seen` has, for each vendor, the
        files that earlier runs saw its devices use.
        """
        before, after, layout = self._files(base), self._files(head), self._layout
        changed = [
            path
            for path in self.changed_paths(base, head)
            if not layout.is_inert(path) or ((path, LOADED) in observed and not layout.is_ignored(path))
        ]
        if not changed:
            return {vendor: Impact() for vendor in vendors}
        with _without_garbage_collection():
            borrowed = self._borrowed(after, vendors, files_seen or {}, changed)
            in_use = set().union(*borrowed.values())
            if not (changed := [path for path in changed if self._serves(path, vendors) or path in in_use]):
                return {vendor: Impact() for vendor in vendors}
            old = self._load({path: before[path] for path in changed if path in before and self._is_code(path)})
            graph = self._graph(head, vendors, old, borrowed)
            changes = [self._change(path, (before.get(path), after.get(path)), base, head) for path in changed]
            of_tests = [change for change in changes if layout.decides_tests(change.path)]
            impacts = {vendor: Placer(graph, vendor, observed).impact(changes) for vendor in vendors}
            for vendor, impact in impacts.items():
                on_tests = Placer(graph, vendor, observed).impact(of_tests)
                impact.with_edited_tests = None if on_tests.everything else set(on_tests.reasons)
            return impacts

    def all_ops(self, tree: str) -> list[str]:
        """The ops that the tests name, as far as reading their source can tell."""
        return sorted(self.graph(tree).ops)

    def graph(self, tree: str, vendors: Collection[str] = ()) -> Graph:
        with _without_garbage_collection():
            return self._graph(tree, vendors, {}, {})

    def changed_paths(self, base: str, head: str) -> list[str]:
        before, after = self._files(base), self._files(head)
        return sorted(path for path in before.keys() | after.keys() if before.get(path) != after.get(path))

    def _files(self, tree: str) -> Files:
        return library_files(self.repository, tree, self.root)

    def _serves(self, path: str, vendors: Collection[str]) -> bool:
        return self._layout.vendor_of(path) in (None, *vendors)

    def _is_code(self, path: str) -> bool:
        is_python = path.endswith(".py") and not path.startswith("../")
        return is_python and (self._layout.is_suite(path) or self._layout.is_source(path))

    def _load(self, files: Files) -> dict[str, Outline]:
        if blobs := {entry.blob for entry in files.values()} - self._outlines.keys():
            self._outlines |= load_outlines(self.repository, blobs, self.cache)
        return {path: self._outlines[entry.blob] or EMPTY for path, entry in files.items()}

    def _borrowed(
        self, files: Files, vendors: Collection[str], seen: Mapping[str, Collection[str]], changed: list[str]
    ) -> dict[str, set[str]]:
        """For each vendor, the other vendors' files that it uses, and the changed files that those name."""
        code = {path: entry for path, entry in files.items() if self._is_code(path)}
        names = Names(dict.fromkeys(code, EMPTY), self._layout.settings.source)

        def outlines_of(paths: Collection[str]) -> dict[str, Outline]:
            return self._load({path: code[path] for path in paths if path in code})

        borrowed = {}
        for vendor in vendors:
            own = {path for path in code if self._serves(path, [vendor])}
            found = borrowed_files(self._layout, names, outlines_of, own, seen.get(vendor, ()))
            units = (unit for outline in outlines_of(found).values() for unit in outline.units.values())
            named = {text for unit in units for text in unit.strings}
            borrowed[vendor] = found | {path for path in changed if posixpath.basename(path) in named}
        return borrowed

    def _graph(
        self, tree: str, vendors: Collection[str], old: Mapping[str, Outline], borrowed: Mapping[str, set[str]]
    ) -> Graph:
        """Builds one graph from the head and the `old` outlines, so that removed code still leads to its ops."""
        in_use = set().union(*borrowed.values())
        entries = self._files(tree).items()
        files = self._load({p: e for p, e in entries if (self._serves(p, vendors) or p in in_use) and self._is_code(p)})
        for path, outline in old.items():
            files[path] = _both(outline, files.get(path, EMPTY))
        return Graph(files, self._layout, read_op_list(self.repository, tree, self.root, self.settings), borrowed)

    def _change(self, path: str, entries: tuple[TreeEntry | None, ...], base: str, head: str) -> ChangedFile:
        if self._layout.feeds_build(path):
            return ChangedFile(path=path)
        if self._is_code(path):
            old, new = (self._outlines[entry.blob] if entry else EMPTY for entry in entries)
            is_link = any(entry and entry.mode == "120000" for entry in entries)
            return ChangedFile(path=path, outlines=(old or EMPTY, new) if new and not is_link else None)
        if path == op_list_path(self.settings):
            was, now = (read_op_list(self.repository, tree, self.root, self.settings) for tree in (base, head))
            keys = frozenset(op for op in was.keys() | now.keys() if was.get(op) != now.get(op))
            return ChangedFile(path=path, keys=keys if now else None, is_op_list=True)
        contents = self.repository.blobs([entry.blob for entry in entries if entry])
        versions = [contents[entry.blob] if entry else None for entry in entries]
        if self._layout.is_packaging(path) and pytest_part(path, versions[0]) == pytest_part(path, versions[1]):
            return ChangedFile(path=path, is_packaging=True)
        if posixpath.basename(path) in (FILE_NAME, "pyproject.toml", "pytest.toml"):
            return ChangedFile(path=path)
        changed = changed_keys(path, *versions)
        if changed is None:
            return ChangedFile(path=path)
        last = changed_keys(path, None, contents[next(filter(None, reversed(entries))).blob]) or ()
        return ChangedFile(path=path, keys=frozenset(changed), all_keys=frozenset(last))


@contextlib.contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Building the graph makes many small objects and no garbage. The collector would double the time."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def _both(before: Outline, after: Outline) -> Outline:
    """Merges the outlines of two versions of a file."""
    units = before.units | after.units
    for name in before.units.keys() & after.units.keys():
        if before.units[name].digest != after.units[name].digest:
            units[name] = merged(after.units[name], before.units[name])._replace(kind=after.units[name].kind)
    listed = [outline.exports for outline in (before, after) if outline is not EMPTY]
    return Outline(
        digest=after.digest,
        units=units,
        stars=tuple(dict.fromkeys(before.stars + after.stars)),
        exports=None if None in listed else tuple(name for names in listed for name in names or ()),
        words=before.words + after.words,
    )
