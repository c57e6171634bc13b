"""Finds the files that belong to one vendor, but that another vendor's devices import too."""

import posixpath
import re
from collections.abc import Callable, Collection, Iterator, Mapping

from farm.git.layout import Layout
from farm.planning.selection.names import Names
from farm.planning.selection.outline import Outline
from farm.planning.selection.references import IN_METHOD


def borrowed_files(
    layout: Layout,
    names: Names,
    outlines_of: Callable[[Collection[str]], Mapping[str, Outline]],
    own: Collection[str],
    seen: Collection[str],
) -> set[str]:
    """The other vendors' files that one vendor imports, directly or not.

    `own` has the generic files and this vendor's. `seen` has the files that earlier runs saw its devices use.
    """
    found = {path for path in seen if path not in own and layout.vendor_of(path)}
    others = {vendor for path in names.paths if path not in own and (vendor := layout.vendor_of(path))}
    pending = {*own, *found} if others else set()
    while pending:
        outlines = outlines_of(pending)
        imported = {file for path in outlines for file in _imported(layout, names, path, outlines[path], others)}
        pending = imported.difference(own, found)
        found |= pending
    return found


def _imported(layout: Layout, names: Names, path: str, outline: Outline, vendors: set[str]) -> Iterator[str]:
    """The files of `vendors` that a file imports. One under `if vendor == "arm"` is skipped: only arm runs it.

    So is what a method in arm's files imports from arm's files. Every vendor imports such a backend class in order to
    register it, and the class imports its kernels late because only arm can.
    """
    is_inside = layout.vendor_of(path) in vendors  # Such a file's relative imports need not name the vendor.
    naming = re.compile("|".join(map(re.escape, sorted(vendors))))
    for chain, guards in outline.imports:
        only_for = (*guards, layout.vendor_of(path)) if IN_METHOD in guards else guards
        if is_inside or naming.search(".".join(chain)):
            level, _, module = chain[0].partition(":")
            parts = [*filter(None, module.split(".")), *chain[1:]]
            # Try the module and the name imported from it. Parent packages would bring in all of a vendor's ops.
            for end in {len(parts), max(1, len(parts) - len(chain) + 1)}:
                file = names.module(posixpath.dirname(path), f"{level}:{'.'.join(parts[:end])}")
                if file and layout.vendor_of(file) in vendors.difference(only_for):
                    yield file
