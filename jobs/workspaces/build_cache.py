"""One build's folder in the cache, and the list of the files that it made.

The folder starts with the build's inputs alone, so a build cannot depend on a file that is not part of its key. It
stays where it is afterwards, because the paths that a linker records lead there. Jobs can write to it, so the list,
with a hash of each file, is kept where an isolated job cannot.
"""

import contextlib
import hashlib
import json
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath

from jobs.workspaces import checkout, folders
from jobs.workspaces.caches import Caches
from jobs.workspaces.workspace import Workspace
from results.model.tasks import TreeEntry

BUILDS, TREE = "builds", "tree"
MAX_FILES = 50_000
MAX_BYTES = 2 * 10**9


class BadOutput(Exception):
    """The build made something that cannot go into a checkout. The message completes "The build ..."."""


class Damaged(Exception):
    """A cached file is no longer what the build made."""


class CachedBuild:
    def __init__(self, workspace: Workspace, caches: Caches, key: str) -> None:
        self.folder = caches.folder / BUILDS / key / TREE
        self._writable = workspace.writable
        self._list = workspace.folder / BUILDS / caches.folder.name / key

    def outputs(self) -> list[TreeEntry] | None:
        """None if the build has not succeeded yet, or was trimmed from the cache."""
        if not (self._list.exists() and self.folder.exists()):
            return None
        with self._opened() as top:
            os.utime(top)
        return [TreeEntry(**entry) for entry in json.loads(self._list.read_bytes())]

    def start(self, inputs: list[TreeEntry], tracked: list[TreeEntry], fetch: checkout.Fetch) -> None:
        """Lays out the inputs. All the commit's folders are made too, for the build to write into."""
        self.forget()
        with folders.opened(self._writable, *self.folder.parent.relative_to(self._writable).parts) as above:
            folders.remove(above, TREE)
        checkout.sync(self.folder, inputs, fetch, root=self._writable)
        for parts in {PurePosixPath(entry.path).parent.parts for entry in tracked}:
            with self._opened(*parts):
                pass

    def finish(self, inputs: list[TreeEntry]) -> list[TreeEntry]:
        """Lists the files that are new or changed, and removes the others to save room."""
        known, size, algorithm = {(entry.path, entry.blob) for entry in inputs}, 0, _algorithm(inputs)
        outputs: list[TreeEntry] = []
        with self._opened() as top:
            for folder, name, path, length in _walk(top, ""):
                if size + length > MAX_BYTES or len(outputs) >= MAX_FILES:
                    raise BadOutput(f"left more than {MAX_FILES:,} files or {MAX_BYTES / 1e9:g} GB")
                mode, content = _read(folder, name)
                if (path, blob := _blob(content, algorithm)) in known:
                    folders.remove(folder, name)
                else:
                    outputs.append(TreeEntry(path=path, mode=mode, blob=blob))
                    size += length
        self._save(outputs)
        return outputs

    def contents(self, outputs: Iterable[TreeEntry]) -> Iterator[tuple[str, bytes]]:
        for entry in outputs:
            *parents, name = entry.path.split("/")
            try:
                with self._opened(*parents) as folder:
                    _, content = _read(folder, name)
            except (OSError, BadOutput) as error:
                raise Damaged(entry.path) from error
            if _blob(content, _algorithm([entry])) != entry.blob:
                raise Damaged(entry.path)
            yield entry.blob, content

    def forget(self) -> None:
        self._list.unlink(missing_ok=True)

    def _save(self, outputs: list[TreeEntry]) -> None:
        self._list.parent.mkdir(parents=True, exist_ok=True)
        for other in self._list.parent.iterdir():
            if not (self.folder.parents[1] / other.name).exists():  # Its build was trimmed.
                other.unlink()
        partial = self._list.with_suffix(".partial")
        partial.write_text(json.dumps([vars(entry) for entry in outputs]))
        partial.replace(self._list)

    def _opened(self, *names: str) -> contextlib.AbstractContextManager[int]:
        return folders.opened(self._writable, *self.folder.relative_to(self._writable).parts, *names)


def _walk(folder: int, prefix: str) -> Iterator[tuple[int, str, str, int]]:
    """Yields each file and link: its open folder, its name, its path and its size."""
    if prefix.count("/") > folders.MAX_DEPTH:
        raise BadOutput(f"nested folders more than {folders.MAX_DEPTH} deep")
    for name in sorted(set(os.listdir(folder)) - {checkout.BYTECODE}):
        own = os.lstat(name, dir_fd=folder)
        if stat.S_ISDIR(own.st_mode):
            with folders.opened(folder, name) as inner:
                yield from _walk(inner, f"{prefix}{name}/")
        elif stat.S_ISREG(own.st_mode) or stat.S_ISLNK(own.st_mode):
            yield folder, name, prefix + name, own.st_size


def _read(folder: int, name: str) -> tuple[str, bytes]:
    """Returns a file's git mode and content. For a link that is its target's name, so no link is followed."""
    if stat.S_ISLNK(os.lstat(name, dir_fd=folder).st_mode):
        return checkout.LINK, os.fsencode(os.readlink(name, dir_fd=folder))
    with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder), "rb") as file:
        own = os.fstat(file.fileno())
        # With a hard link to another user's file, a job could have that file read with the worker's rights.
        if not stat.S_ISREG(own.st_mode) or os.fstat(folder).st_uid not in (own.st_uid, os.geteuid()):
            raise BadOutput(f"left {name}, which is not a file of its own user")
        content = file.read(min(own.st_size, MAX_BYTES))
    return checkout.EXECUTABLE if own.st_mode & stat.S_IXUSR else "100644", content


def _algorithm(entries: list[TreeEntry]) -> str:
    return "sha1" if entries and len(entries[0].blob) == 40 else "sha256"


def _blob(content: bytes, algorithm: str) -> str:
    digest = hashlib.new(algorithm, b"blob %d\0" % len(content))
    digest.update(content)
    return digest.hexdigest()
