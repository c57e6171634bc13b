"""Follows a dotted name through imports, as Python would, without running anything."""

import posixpath
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import cache

from farm.planning.selection.outline import IMPORT, Outline, Unit
from farm.planning.selection.references import Chain
from jobs.probe.library_imports import CONTAINERS

Node = tuple[str, str]  # A file, and a name in it.
MODULE = "<module>"  # A pseudo-name for the side effects of running a file's top level.
WHOLE = "*"  # A pseudo-name for a module that is used as a value.
FOREIGN = frozenset({*sys.stdlib_module_names, "numpy", "pytest", "torch", "triton"})
MAX_HOPS = 30


def imported(unit: Unit) -> Chain:
    """The chain that an import binds. The unit may have other chains too, if a fallback defines the same name."""
    return next(chain for chain in unit.chains if chain[0].startswith("@"))


class Names:
    def __init__(self, files: Mapping[str, Outline], source: Iterable[str]) -> None:
        self.paths = files.keys()
        self.packages = _packages(source, files)
        roots = [posixpath.dirname(package.removesuffix("/__init__.py")) or "." for package in self.packages]
        self._files = files
        self._import_roots = list(dict.fromkeys([*roots, "."]))
        self._folders = {path[:end] for path in files for end in range(len(path)) if path[end] == "/"}
        self.module = cache(self._module)
        self._module_named = cache(self._find_module_named)
        self._exports = cache(lambda path: frozenset(files[path].exports or ()))

    def walk(self, path: str, chain: Chain) -> Iterator[Node]:
        """Resolves a dotted name as it is used in the file `path`, and yields each name on the way."""
        first, module = chain[0], path
        if first.startswith("@"):
            module, chain = self.module(posixpath.dirname(path), first) or "", chain[1:]
        elif first.startswith("("):
            yield from self._fixture(path, first[1:])
            return
        elif first not in self._files[path].units and not self.star_source(path, first):
            return
        for position, name in enumerate(chain if module else ()):
            if not (inner := self._module_named(module, name, 0)):
                key = chain[position + 1 : position + 2]
                yield module, name + (key[0] if key and key[0].startswith("[") else "")
                return
            yield module, name
            module = inner
        if module:
            yield module, WHOLE

    def definition(self, path: str, chain: Chain) -> Node | None:
        """The definition that a name refers to, following imports. None if it is outside the library."""
        node, seen = next(reversed(list(self.walk(path, chain))), None), set()
        while node and node not in seen and node[0] in self._files:
            seen.add(node)
            if not (unit := self._files[node[0]].units.get(node[1])) or unit.kind != IMPORT:
                break
            node = next(reversed(list(self.walk(node[0], imported(unit)))), None)
        return node

    def is_module(self, path: str, name: str) -> bool:
        return bool(self._module_named(path, name, 0))

    def star_source(self, path: str, name: str, hops: int = 0) -> str | None:
        """The module from which `import *` brings a name."""
        for star in reversed(self._files[path].stars) if path in self._files and hops < MAX_HOPS else ():
            module = self.module(posixpath.dirname(path), star)
            if module and module in self._files and module != path:
                if self._files[module].exports is not None:
                    if name in self._exports(module):
                        return module
                elif not name.startswith("_") and self.has(module, name, hops + 1):
                    return module
        return None

    def has(self, path: str, name: str, hops: int = 0) -> bool:
        return path in self._files and (name in self._files[path].units or bool(self.star_source(path, name, hops)))

    def _module(self, folder: str, spec: str) -> str | None:
        """The file that a module, written as "@level:dotted.name", means for an import in `folder`."""
        level, _, dotted = spec[1:].partition(":")
        if level != "0":
            starts = [posixpath.normpath(posixpath.join(folder, *[".."] * (int(level) - 1)))]
        else:  # pytest, and libraries that edit sys.path, also import from the folders above a file.
            parts = [] if dotted.partition(".")[0] in FOREIGN else folder.split("/")
            starts = [*self._import_roots, *("/".join(parts[:end]) for end in range(len(parts), 0, -1))]
        return next(filter(None, (self._at(posixpath.join(start, *dotted.split("."))) for start in starts)), None)

    def _at(self, place: str) -> str | None:
        place = posixpath.normpath(place)
        package = posixpath.normpath(f"{place}/__init__.py")
        if package not in self._files and f"{place}.py" in self._files:
            return f"{place}.py"
        return package if place in self._folders or place == "." else None

    def _find_module_named(self, path: str, name: str, hops: int) -> str | None:
        """The module that a name refers to, or None if it refers to something else."""
        unit = self._files[path].units.get(name) if path in self._files else None
        if hops > MAX_HOPS or (unit and unit.kind != IMPORT):
            return None
        if unit:
            spec, *attribute = imported(unit)
            module = self.module(posixpath.dirname(path), spec)
            if not module or not attribute:
                return module
            if (module, attribute[0]) != (path, name):
                return self._module_named(module, attribute[0], hops + 1)
        elif source := self.star_source(path, name):
            return self._module_named(source, name, hops + 1)
        return self._at(posixpath.join(posixpath.dirname(path), name)) if path.endswith("__init__.py") else None

    def _fixture(self, path: str, name: str) -> Iterator[Node]:
        folders = path.split("/")[:-1]
        conftests = ("/".join([*folders[:end], "conftest.py"]) for end in range(len(folders) + 1))
        yield from ((file, name) for file in (path, *conftests) if self.has(file, name))


def _packages(source: Iterable[str], files: Mapping[str, Outline]) -> list[str]:
    """The library's top-level packages and modules."""
    found = []
    for place in source:
        if place == "." or (posixpath.basename(place) in CONTAINERS and f"{place}/__init__.py" not in files):
            inside = (path for path in files if place == "." or path.startswith(f"{place}/"))
            found += [path for path in inside if (posixpath.dirname(path.removesuffix("/__init__.py")) or ".") == place]
            continue
        while f"{posixpath.dirname(place)}/__init__.py" in files:
            place = posixpath.dirname(place)
        found.append(place if place.endswith(".py") else f"{place}/__init__.py")
    return list(dict.fromkeys(found))
