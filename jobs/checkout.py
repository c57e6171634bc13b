"""Makes a folder equal to a git tree, fetching only the files that differ. Unchanged files keep their bytecode."""

import glob
import hashlib
import os
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath
from typing import Protocol

from jobs.vendors import JobFault
from results.records import TreeEntry

LINK = "120000"
EXECUTABLE = "100755"

Fetch = Callable[[list[str]], Iterable[tuple[str, bytes]]]


class Source(Protocol):
    """Where a job's files come from."""

    def tree(self, *, base: bool = False) -> list[TreeEntry]:
        """Of the job's commit, or for a paired job of its base."""

    def blobs(self, names: list[str]) -> Iterable[tuple[str, bytes]]: ...


def sync(folder: Path, entries: list[TreeEntry], fetch: Fetch) -> None:
    wanted = {entry.path: entry for entry in entries}
    folders = {str(parent) for path in wanted for parent in PurePosixPath(path).parents}
    for path in wanted:
        if path.startswith("/") or ".." in path.split("/") or path in folders:
            raise JobFault(f"the commit holds a path that cannot be checked out safely: {path!r}")

    folder.mkdir(parents=True, exist_ok=True)
    # Stops pytest's search for a configuration, which would go on into whatever lies above.
    (folder.parent / "pytest.ini").write_text("[pytest]\n")
    intact = set(_prune(folder, "", wanted, folders))
    missing: dict[str, list[TreeEntry]] = {}
    for entry in entries:
        if entry.path not in intact:
            missing.setdefault(entry.blob, []).append(entry)
    for blob, content in fetch(list(missing)) if missing else ():
        for entry in missing.pop(blob):
            _write(folder / entry.path, entry.mode, content)
    if missing:
        raise JobFault(f"the coordinator did not send {len(missing)} of the commit's files")


def _prune(folder: Path, prefix: str, wanted: dict[str, TreeEntry], folders: set[str]) -> Iterable[str]:
    """Removes what an earlier commit or its tests left, and yields the paths that are already right."""
    for child in list(os.scandir(folder)):
        path = prefix + child.name
        if not child.is_dir(follow_symlinks=False):
            if path in wanted and _matches(child, wanted[path]):
                yield path
            else:
                os.unlink(child)
        elif path in folders:
            yield from _prune(Path(child), f"{path}/", wanted, folders)
        elif child.name != "__pycache__":
            shutil.rmtree(child)


def _matches(file: os.DirEntry[str], entry: TreeEntry) -> bool:
    if entry.mode == LINK or not file.is_file(follow_symlinks=False):
        return False
    content = Path(file).read_bytes()
    digest = hashlib.new("sha1" if len(entry.blob) == 40 else "sha256", b"blob %d\0" % len(content) + content)
    return digest.hexdigest() == entry.blob and bool(file.stat().st_mode & 0o100) == (entry.mode == EXECUTABLE)


def _write(path: Path, mode: str, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if mode == LINK:
        path.symlink_to(os.fsdecode(content))
    else:
        path.write_bytes(content)
        path.chmod(0o755 if mode == EXECUTABLE else 0o644)
    # Bytecode is checked by size and second, so an edit of equal length within a second would run the old code.
    for bytecode in path.parent.glob(f"__pycache__/{glob.escape(path.stem)}.*.pyc"):
        bytecode.unlink()
