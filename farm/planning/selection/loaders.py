"""Finds the modules that code loads by name, as with `importlib.import_module`, where no import shows them."""

import posixpath
from collections.abc import Callable, Iterable, Iterator, Mapping

from farm.planning.selection.names import Node
from farm.planning.selection.outline import ENTRY, VALUE, Outline, Unit
from farm.planning.selection.references import ANY_FILE, ANY_MODULE
from results.model.grouping import group_values


def loaded_modules(
    files: Mapping[str, Outline], packages: Iterable[str], callers: Callable[[Node], Iterable[Node]]
) -> Iterator[tuple[Node, str | None]]:
    """Pairs each loader, or caller of one, with each file that it names. The file is None if it cannot be told."""
    by_stem = group_values((_stem(path), path) for path in files)
    own = {_stem(package.removesuffix("/__init__.py")) for package in packages}

    def named(user: Node, texts: Iterable[str]) -> list[tuple[Node, str]]:
        ends = {"/" + text.removesuffix(".py").replace(".", "/").strip("/") + ".py" for text in texts}
        return [
            (user, path)
            for end in ends
            for path in by_stem.get(_stem(end), ())
            if f"/{path}".endswith(end) and path != user[0]
        ]

    for path, outline in files.items():
        for name, unit in ((name, unit) for name, unit in outline.units.items() if unit.loads):
            found = named((path, name), unit.loads)
            if ANY_MODULE in unit.loads or ANY_FILE in unit.loads:
                texts = list(_texts_in_reach(unit, outline))
                found += named((path, name), texts)
                for file, caller in callers((path, name)):
                    given = getattr(files[file].units.get(caller), "strings", ())
                    found += named((file, caller), _completed(given, texts, own))
                if ANY_MODULE in unit.loads and not found and _may_load_from(own, texts, outline):
                    yield (path, name), None
            yield from found


def _completed(given: Iterable[str], texts: list[str], packages: set[str]) -> Iterator[str]:
    """The modules that a loader may load when it is given these strings.

    If it builds names like `f"mylib.ops.{name}.backends"`, then "add" does not stand for just any file add.py.
    """
    starts = [text for text in texts if text.endswith(".") and text.partition(".")[0] in packages]
    ends = ["", *(text for text in texts if text.startswith(".") and text != ".")]
    is_nested = "." in texts  # As in `f"mylib.{group}.{name}"`.
    for text in given:
        if not starts or is_nested or "." in text:
            yield text
        yield from (start + text + end for start in starts for end in ends)


def _stem(path: str) -> str:
    return posixpath.basename(path).removesuffix(".py")


def _texts_in_reach(unit: Unit, outline: Outline) -> Iterator[str]:
    """A unit's own strings, and the strings of the constants that it uses from its file."""
    yield from unit.texts
    used = {chain[0] for chain in unit.chains}
    for name, constant in outline.units.items():
        if constant.kind in (VALUE, ENTRY) and name.partition("[")[0] in used:
            yield from constant.texts


def _may_load_from(packages: set[str], texts: list[str], outline: Outline) -> bool:
    """Whether a loader may load one of the library's modules.

    We assume that it does not if it never names the library, and its file names modules of other packages.
    """
    if any(text.partition(".")[0] in ("", *packages) for text in texts):
        return True
    roots = {text.partition(".")[0] for unit in outline.units.values() for text in unit.texts if "." in text}
    return roots <= {"", *packages}
