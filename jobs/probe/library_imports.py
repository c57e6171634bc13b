"""Makes sure that the code under test is imported from the checkout, and not from an installed copy."""

import importlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from .protocol import LibrarySpec

CONTAINERS = ("src", "python", "lib")  # Folders that usually hold packages without being one.


class LibraryImports:
    """The library's packages. Creating it puts them first on the import path, for subprocesses too."""

    def __init__(self, library: LibrarySpec) -> None:
        self._checkout, root = Path(library.checkout), Path(library.root)
        self._import_roots: list[Path] = []
        self._packages: set[str] = set()
        for path in (root / entry for entry in library.source):
            if path == root or (path.name in CONTAINERS and not _is_package(path)):
                self._import_roots.append(path)
                inside = path.iterdir() if path.is_dir() else ()
                self._packages |= {child.stem for child in inside if child.suffix == ".py" or _is_package(child)}
                continue
            while _is_package(path.parent) and path.parent != self._checkout:
                path = path.parent
            self._import_roots.append(path.parent)
            self._packages.add(path.stem)
        self._import_roots.append(root)
        self._preloaded = set(sys.modules)
        roots = list(dict.fromkeys(map(str, self._import_roots)))
        sys.path[:0] = roots
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [*roots, os.environ.get("PYTHONPATH")]))

    @property
    def packages(self) -> set[str]:
        return self._packages

    def import_packages(self) -> None:
        for name in sorted(self._packages):
            if any(_is_package(root / name) for root in self._import_roots):
                importlib.import_module(name)

    def modules(self) -> Iterator[tuple[str, ModuleType]]:
        for name, module in list(sys.modules.items()):
            if name.partition(".")[0] in self._packages and name not in self._preloaded and module:
                yield name, module

    def names(self) -> set[str]:
        """Returns every name that the library's imported modules define, without leading underscores."""
        return {
            str(attribute).lstrip("_")
            for name, module in self.modules()
            for attribute in (*name.split("."), *getattr(module, "__dict__", ()))
        }

    def stray_module(self) -> str | None:
        """Returns a message if one of the library's modules was imported from outside the checkout."""
        for name, module in self.modules():
            file, spec = map(getattr(module, "__dict__", {}).get, ("__file__", "__spec__"))
            is_outside = file and os.path.isabs(file) and not Path(os.path.abspath(file)).is_relative_to(self._checkout)
            if is_outside and (spec is None or spec.name == name):  # Under another name, it is an alias of some module.
                return f"{name} was imported from {file}, which is outside the checkout"
        return None


def _is_package(folder: Path) -> bool:
    return (folder / "__init__.py").is_file()
