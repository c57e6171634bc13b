"""Reads two commits and says, for each vendor, which ops their difference can affect."""

import gc
import posixpath
from collections.abc import Collection, Mapping
from pathlib import Path

from farm.config import FILE_NAME
from farm.git import Repository
from farm.layout import Layout
from farm.presets import catalogue, op_list_path
from farm.selection.graph import Graph
from farm.selection.impact import Change, Impact, Placer
from farm.selection.names import Node
from farm.selection.outline import Outline, merged
from farm.selection.outlines import load_outlines
from farm.tables import changed_keys
from results.records import Settings, TreeEntry

EMPTY = Outline(digest=b"", units={}, stars=(), exports=None, words=())


class Selector:
    def __init__(self, repository: Repository, root: str, settings: Settings, cache: Path) -> None:
        self._repository = repository
        self._root = root
        self._settings = settings
        self._layout = Layout(settings)
        self._cache = cache

    def impacts(
        self, base: str, head: str, vendors: Collection[str], observed: Mapping[Node, set[str]]
    ) -> dict[str, Impact]:
        """Between two trees."""
        before, after = self._files(base), self._files(head)
        changed = [
            path
            for path in self.changed_paths(base, head)
            if not self._layout.is_inert(path) and self._serves(path, vendors)
        ]
        if not changed:
            return {vendor: Impact() for vendor in vendors}
        gc.disable()  # The graph is many small objects and no garbage; collecting would double the time.
        try:
            outlines = self._outlines(
                [
                    *self._code(after, vendors).values(),
                    *(before[p] for p in self._code(before, vendors) if p in changed),
                ]
            )
            changes = [self._change(path, before, after, outlines, base, head) for path in changed]
            graph = self._graph(
                head,
                vendors,
                outlines,
                {path: outlines.get(before[path].blob) for path in changed if path in before and self._is_code(path)},
            )
            return {vendor: Placer(graph, vendor, observed).impact(changes) for vendor in vendors}
        finally:
            gc.enable()

    def all_ops(self, tree: str) -> list[str]:
        """As far as the text of the tests tells."""
        return sorted(self._graph(tree, (), self._outlines(list(self._code(self._files(tree), ()).values())), {}).ops)

    def changed_paths(self, base: str, head: str) -> list[str]:
        before, after = self._files(base), self._files(head)
        return sorted(path for path in before.keys() | after.keys() if before.get(path) != after.get(path))

    def _files(self, tree: str) -> dict[str, TreeEntry]:
        files = self._repository.files(tree)
        return (
            files
            if self._root == "."
            else {posixpath.relpath(f"/{path}", f"/{self._root}"): entry for path, entry in files.items()}
        )

    def _serves(self, path: str, vendors: Collection[str]) -> bool:
        return self._layout.vendor_of(path) in (None, *vendors)

    def _is_code(self, path: str) -> bool:
        return (
            path.endswith(".py")
            and not path.startswith("../")
            and (self._layout.is_suite(path) or self._layout.is_source(path))
        )

    def _code(self, files: dict[str, TreeEntry], vendors: Collection[str]) -> dict[str, TreeEntry]:
        return {path: entry for path, entry in files.items() if self._serves(path, vendors) and self._is_code(path)}

    def _outlines(self, entries: list[TreeEntry]) -> dict[str, Outline | None]:
        return load_outlines(self._repository, {entry.blob for entry in entries}, self._cache)

    def _graph(
        self,
        tree: str,
        vendors: Collection[str],
        outlines: Mapping[str, Outline | None],
        old: Mapping[str, Outline | None],
    ) -> Graph:
        """Of both commits at once, so that what was removed still leads to its ops."""
        files = {path: outlines[entry.blob] or EMPTY for path, entry in self._code(self._files(tree), vendors).items()}
        for path, outline in old.items():
            files[path] = _both(outline or EMPTY, files.get(path, EMPTY))
        return Graph(files, self._layout, catalogue(self._repository, tree, self._root, self._settings))

    def _change(
        self,
        path: str,
        before: dict[str, TreeEntry],
        after: dict[str, TreeEntry],
        outlines: Mapping[str, Outline | None],
        base: str,
        head: str,
    ) -> Change:
        entries = before.get(path), after.get(path)
        if self._is_code(path):
            old, new = (outlines[entry.blob] if entry else EMPTY for entry in entries)
            is_link = any(entry and entry.mode == "120000" for entry in entries)
            return Change(path=path, outlines=(old or EMPTY, new) if new and not is_link else None)
        if path == op_list_path(self._settings):
            was, now = (catalogue(self._repository, tree, self._root, self._settings) for tree in (base, head))
            keys = frozenset(op for op in was.keys() | now.keys() if was.get(op) != now.get(op))
            return Change(path=path, keys=keys if now else None, is_op_list=True)
        if posixpath.basename(path) in (FILE_NAME, "pyproject.toml", "pytest.toml"):
            return Change(path=path)
        contents = self._repository.blobs([entry.blob for entry in entries if entry])
        changed = changed_keys(path, *(contents[entry.blob] if entry else None for entry in entries))
        return Change(path=path, keys=None if changed is None else frozenset(changed))


def _both(before: Outline, after: Outline) -> Outline:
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
