"""Finds a library in its repository, and chooses the settings under which a commit is judged."""

import posixpath
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from farm.config.library_file import FILE_NAME, parse
from farm.config.toml_file import read_bytes
from farm.errors import BadInput
from farm.git.repository import Repository
from results.model.runs import Commit
from results.model.settings import Settings, is_inside, moved_path, named_by_build

PATHS = ("source", "tests", "benchmarks")


@dataclass(frozen=True, kw_only=True)
class Library:
    root: str  # The library's folder in the repository, or "." for the top.
    settings: Settings  # `Run` describes this field and the next three.
    base_settings: Settings | None = None
    next_settings: Settings | None = None
    has_fixed_settings: bool = False
    is_from_head: bool = False  # The base has no usable settings, so its jobs run with the head's.
    notes: tuple[str, ...] = ()


def find_library(
    repository: Repository, head: Commit, base: Commit | None, config_file: Path | None, folder: str | None = None
) -> Library:
    """Looks upwards from `folder`, and then below it. A `config_file` replaces the settings in the repository."""
    paths = {path for commit in (base, head) if commit for path in repository.files(commit.tree)}
    start = PurePosixPath(folder or repository.prefix)
    upwards = [str(folder) for folder in (start, *start.parents)]
    if config_file:
        settings = parse(read_bytes(config_file), str(config_file))
        beside = config_file.resolve().parent
        roots = upwards + ([str(beside.relative_to(repository.path))] if beside.is_relative_to(repository.path) else [])
        root = next((root for root in roots if not _absent(settings.source + settings.tests, root, paths)), roots[0])
        library = Library(root=root, settings=settings, has_fixed_settings=True)
    else:
        library = _from_repository(repository, head, base, _root(repository, upwards, paths))
    for key in PATHS:
        if absent := _absent(getattr(library.settings, key), library.root, paths):
            is_on_disk = (repository.path / library.root / absent[0]).exists()
            advice = "Commit it, or use --working-tree." if is_on_disk else f"Correct `{key}` in {FILE_NAME}."
            raise BadInput(f"no {key} found: {join(library.root, absent[0])} is not in {head.short}. {advice}")
    return library


def join(root: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(root, path))


def _absent(places: Iterable[str], root: str, paths: set[str]) -> list[str]:
    return [place for place in places if not any(is_inside(path, [join(root, place)]) for path in paths)]


def _root(repository: Repository, upwards: list[str], paths: set[str]) -> str:
    for root in upwards:
        if join(root, FILE_NAME) in paths or (repository.path / root / FILE_NAME).is_file():
            return root
    below = sorted(
        posixpath.dirname(path) for path in paths if path.endswith(f"/{FILE_NAME}") and is_inside(path, upwards[:1])
    )
    if len(below) > 1:
        raise BadInput(f"there are several libraries here: {', '.join(below)}. Name one with --repo.")
    if not below:
        where = repository.path / repository.prefix
        raise BadInput(f"no {FILE_NAME} in {where}. Write one with `kernelfarm init`, or name one with --config.")
    return below[0]


def _from_repository(repository: Repository, head: Commit, base: Commit | None, root: str) -> Library:
    """Prefers the base's settings to the head's, so that a commit cannot pass by loosening its own settings."""
    path = join(root, FILE_NAME)
    before, after = (_settings_in(repository, commit, path) for commit in (base, head))
    if isinstance(after, BadInput):
        raise after
    if base and isinstance(before, Settings):
        if after is None or after == before:
            return Library(root=root, settings=before)
        old, new = (set(repository.files(each.tree)) for each in (base, head))
        settings = _with_build(_with_moved_paths(before, after, root, old, new), after, root, old, new)
        if not set(after.comparators) <= set(before.comparators):
            # Both sides watch the old and the new helpers, so that renaming one does not look like dropping a check.
            both = tuple(dict.fromkeys(after.comparators + before.comparators))
            settings, before = (replace(each, comparators=both) for each in (settings, before))
        note = f"The base's settings were used. This change to {path} applies from the next commit."
        return Library(
            root=root,
            settings=settings,
            base_settings=None if settings == before else before,
            next_settings=None if settings == after else after,
            notes=() if settings == after else (note,),
        )
    if after:
        notes = (f"The head's settings were used, because the base's are invalid: {before}",) if before else ()
        return Library(root=root, settings=after, is_from_head=True, notes=notes)
    if isinstance(before, BadInput):
        raise before
    settings = parse(read_bytes(repository.path / path), path)
    note = f"The settings were read from {path} in the working tree, because this commit does not have that file."
    return Library(root=root, settings=settings, has_fixed_settings=True, notes=(note,))


def _settings_in(repository: Repository, commit: Commit | None, path: str) -> Settings | BadInput | None:
    if not commit or (content := repository.read(commit.tree, path)) is None:
        return None
    try:
        return parse(content, f"{path} in {commit.short}")
    except BadInput as error:
        return error


def _with_build(settings: Settings, after: Settings, root: str, base: set[str], head: set[str]) -> Settings:
    """The head is built with the base's command, so that it cannot turn off a build that it breaks.

    Its own command applies if the base has none, or if it removed something that the base's build settings name.
    """
    named = [*named_by_build(settings), *settings.build_inputs]
    if not settings.build or set(_absent(named, root, head)) - set(_absent(named, root, base)):
        return replace(settings, build=after.build, build_inputs=after.build_inputs, build_timeout=after.build_timeout)
    inputs = after.build_inputs if after.build else settings.build_inputs
    if inputs != settings.build_inputs:  # The build gets every file that either list admits.
        both = dict.fromkeys(inputs + settings.build_inputs if inputs and settings.build_inputs else ())
        inputs = tuple(each for each in both if each[0] != "!" or (each in inputs and each in settings.build_inputs))
    return replace(settings, build_inputs=inputs, build_timeout=max(settings.build_timeout, after.build_timeout))


def _with_moved_paths(before: Settings, after: Settings, root: str, base: set[str], head: set[str]) -> Settings:
    """The base's settings, with the head's paths for folders that the commit moved or added.

    A path of the base that still exists is never dropped, so a commit cannot hide tests by editing its settings.
    """
    paths: dict[str, Any] = {}
    for key in PATHS:
        old, new = getattr(before, key), getattr(after, key)
        gone = _absent(old, root, head)
        added = [path for path in (new if gone else _absent(new, root, base)) if not _absent([path], root, head)]
        kept = (*(path for path in added if path not in old), *(path for path in old if path not in gone))
        paths[key] = new if set(kept) == set(new) != set(old) else kept or old
    settings = replace(before, **paths)
    moved = partial(moved_path, before=before, after=settings)
    return replace(
        settings,
        ignore=tuple(map(moved, before.ignore)),
        vendor_folder=before.vendor_folder and moved(before.vendor_folder),
        vendor_defaults=tuple(map(moved, before.vendor_defaults)),
    )
