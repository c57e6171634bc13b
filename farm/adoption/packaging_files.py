"""Reads which packages and test folders a project declares in pyproject.toml, setup.cfg or setup.py.

Nothing is run: of setup.py, only literal arguments are read. A file that cannot be parsed declares nothing.
"""

import ast
import configparser
import contextlib
import posixpath
import warnings
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from farm.config.toml_file import parse_toml, read_bytes
from farm.errors import BadInput
from results.text import decode

PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
UNREADABLE = (BadInput, ValueError, SyntaxError, RecursionError, TypeError, AttributeError, configparser.Error)


@dataclass(frozen=True)
class Search:
    """Where a project's top-level packages are, in the terms of setuptools' `find_packages`."""

    where: str = "."
    include: Collection[str] = ("*",)
    exclude: Collection[str] = ()
    modules: bool = False  # The names in `include` may also be single files, or folders without `__init__.py`.

    def matches(self, files: Collection[str]) -> set[str]:
        where, found = posixpath.normpath(self.where), set()
        for path in files if where == "." else (path for path in files if path.startswith(f"{where}/")):
            top, _, rest = (path if where == "." else path.removeprefix(f"{where}/")).partition("/")
            name = top if rest else top.removesuffix(".py")
            is_included = any(fnmatchcase(name, pattern.partition(".")[0]) for pattern in self.include)
            is_excluded = any(fnmatchcase(name, pattern) for pattern in self.exclude)
            if is_included and not is_excluded and (rest == "__init__.py" or self.modules):
                found.add(posixpath.normpath(f"{where}/{top}"))
        return found


def declared_packages(root: Path, files: Collection[str]) -> list[str]:
    """The top-level packages and modules that the project would install, among these Python files."""
    for searches in (_of_pyproject, _of_setup_cfg, _of_setup_py, _named_like_project):
        with contextlib.suppress(*UNREADABLE):
            if found := {path for search in searches(root) for path in search.matches(files)}:
                return sorted(found)
    return []


def declared_test_paths(root: Path) -> list[str]:
    """pytest's `testpaths`, which may be patterns."""
    for name, section in (("pytest.ini", "pytest"), ("tox.ini", "pytest"), ("setup.cfg", "tool:pytest")):
        with contextlib.suppress(*UNREADABLE):
            if paths := _ini(root / name).get(section, "testpaths", fallback="").split():
                return list(map(posixpath.normpath, paths))
    with contextlib.suppress(*UNREADABLE):
        table = _pyproject(root).get("tool", {}).get("pytest", {})
        listed = table.get("ini_options", table).get("testpaths", [])
        return list(map(posixpath.normpath, listed.split() if isinstance(listed, str) else listed))
    return []


def _pyproject(root: Path) -> dict[str, Any]:
    return parse_toml(read_bytes(root / "pyproject.toml"))


def _ini(file: Path) -> configparser.ConfigParser:
    parser = configparser.ConfigParser(interpolation=None)
    parser.read_string(decode(read_bytes(file)))
    return parser


def _of_pyproject(root: Path) -> Iterator[Search]:
    tool = _pyproject(root).get("tool", {})
    setuptools = tool.get("setuptools", {})
    home, packages = setuptools.get("package-dir", {}).get("", "."), setuptools.get("packages", [])
    if isinstance(packages, dict):
        find = packages.get("find", {})
        for where in find.get("where", [home]):
            yield Search(where, find.get("include", ["*"]), find.get("exclude", []))
    else:
        yield Search(home, packages, modules=True)
    yield Search(home, setuptools.get("py-modules", []), modules=True)
    for package in tool.get("poetry", {}).get("packages", []):
        yield Search(package.get("from", "."), [package.get("include", "").partition("/")[0]], modules=True)
    wheels = tool.get("hatch", {}).get("build", {}).get("targets", {}), tool.get("scikit-build", {})
    for path in (path for table in wheels for path in table.get("wheel", {}).get("packages", [])):
        yield Search(posixpath.dirname(path), [posixpath.basename(path)], modules=True)


def _of_setup_cfg(root: Path) -> Iterator[Search]:
    config = _ini(root / "setup.cfg")

    def words(section: str, key: str) -> list[str]:
        return config.get(section, key, fallback="").replace(",", " ").replace("=", " ").split()

    home, packages, find = (
        words("options", "package_dir")[-1:] or ["."],
        words("options", "packages"),
        "options.packages.find",
    )
    if packages in (["find:"], ["find_namespace:"]):
        yield Search((words(find, "where") or home)[0], words(find, "include") or ["*"], words(find, "exclude"))
    yield Search(home[0], packages + words("options", "py_modules"), modules=True)


def _of_setup_py(root: Path) -> Iterator[Search]:
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(read_bytes(root / "setup.py"))
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        name = ast.unparse(call.func).rpartition(".")[2]
        if name in ("find_packages", "find_namespace_packages"):
            yield Search(**_literal_arguments(call, ("where", "exclude", "include")))
        elif name == "setup":
            given = _literal_arguments(call, ("packages", "py_modules", "package_dir"))
            names = [*given.get("packages", ()), *given.get("py_modules", ())]
            yield Search(given.get("package_dir", {}).get("", "."), names, modules=True)


def _literal_arguments(call: ast.Call, names: tuple[str, ...]) -> dict[str, Any]:
    given = dict(zip(names, call.args, strict=False)) | {each.arg or "": each.value for each in call.keywords}
    values = {}
    for name in given.keys() & names:
        with contextlib.suppress(ValueError):  # It is computed.
            values[name] = ast.literal_eval(given[name])
    return values


def _named_like_project(root: Path) -> Iterator[Search]:
    """Flit, Hatch, Poetry and uv look for a package with the project's name, unless they are told otherwise."""
    table = _pyproject(root)
    tool = table.get("tool", {})
    for part in (tool.get("flit", {}).get("module", {}), table.get("project", {}), tool.get("poetry", {})):
        name = part.get("name", "").lower().replace("-", "_")
        yield from (Search(where, [name], modules=True) for where in (".", "src", "python"))
