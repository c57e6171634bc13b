"""Finds a library in its repository, and the settings that it is judged by."""

import posixpath
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from farm import config
from farm.errors import BadInput
from farm.git import Repository
from farm.toml import MAX_BYTES
from results.records import Settings, is_inside
from results.runs import Commit


@dataclass(frozen=True, kw_only=True)
class Library:
    root: str  # Its folder in the repository; "." for the top.
    settings: Settings
    notes: tuple[str, ...] = ()


def find_library(
    repository: Repository, head: Commit, base: Commit | None, config_file: Path | None, folder: str | None = None
) -> Library:
    commits = [commit for commit in (base, head) if commit]
    paths = {path for commit in commits for path in repository.files(commit.tree)}
    start = PurePosixPath(folder or repository.prefix)
    upwards = [str(folder) for folder in (start, *start.parents)]
    if config_file:
        settings = config.parse(_read(config_file), str(config_file))
        beside = config_file.resolve().parent
        roots = upwards + ([str(beside.relative_to(repository.path))] if beside.is_relative_to(repository.path) else [])
        root = next((root for root in roots if not _absent(settings.source + settings.tests, root, paths)), roots[0])
        library = Library(root=root, settings=settings)
    else:
        library = _from_repository(repository, head, base, _root(repository, upwards, paths))
    for key in ("source", "tests", "benchmarks"):
        if absent := _absent(getattr(library.settings, key), library.root, paths):
            is_on_disk = (repository.path / library.root / absent[0]).exists()
            advice = "Commit it, or use --working-tree." if is_on_disk else f"Correct `{key}` in {config.FILE_NAME}."
            raise BadInput(f"no {key} found: {join(library.root, absent[0])} is not in {head.short}. {advice}")
    return library


def join(root: str, path: str) -> str:
    return posixpath.normpath(posixpath.join(root, path))


def _absent(places: Iterable[str], root: str, paths: set[str]) -> list[str]:
    return [place for place in places if not any(is_inside(path, [join(root, place)]) for path in paths)]


def _root(repository: Repository, upwards: list[str], paths: set[str]) -> str:
    for root in upwards:
        if join(root, config.FILE_NAME) in paths or (repository.path / root / config.FILE_NAME).is_file():
            return root
    below = sorted(
        posixpath.dirname(path)
        for path in paths
        if path.endswith(f"/{config.FILE_NAME}") and is_inside(path, upwards[:1])
    )
    if len(below) > 1:
        raise BadInput(f"there are several libraries here: {', '.join(below)}. Name one with --repo.")
    if not below:
        where = repository.path / repository.prefix
        raise BadInput(
            f"no {config.FILE_NAME} in {where}. Write one with `kernelfarm init`, or name one with --config."
        )
    return below[0]


def _from_repository(repository: Repository, head: Commit, base: Commit | None, root: str) -> Library:
    """The base's settings come first, so that a commit cannot excuse itself."""
    path = join(root, config.FILE_NAME)
    found: list[Settings | BadInput] = []
    for commit in filter(None, (base, head)):
        if (content := repository.read(commit.tree, path)) is not None:
            try:
                found.append(config.parse(content, f"{path} in {commit.short}"))
            except BadInput as error:
                found.append(error)
    if not found:
        settings = config.parse(_read(repository.path / path), path)
        return Library(root=root, settings=settings, notes=(f"Settings are from {path}, which is not in this commit.",))
    if isinstance(last := found[-1], BadInput):
        raise last
    if isinstance(first := found[0], BadInput):
        return Library(root=root, settings=last, notes=(f"Settings are the head's, because of {first}",))
    notes = () if first == last else (f"Settings are the base's; this change to {path} applies from the next commit.",)
    return Library(root=root, settings=first, notes=notes)


def _read(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            return stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(f"cannot read {file}: {error.strerror}") from error
