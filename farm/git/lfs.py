"""Turns Git LFS pointers into ordinary blobs, so that selection, workers and caches treat LFS files like any other."""

import contextlib
import hashlib
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from farm.git.remotes import Upstream, run_git
from farm.git.repository import LFS_STORE, POINTER_REFS, Files, GitError, Repository

POINTER = re.compile(
    rb"version https://git-lfs\.github\.com/spec/v1\r?\noid sha256:([0-9a-f]{64})\r?\nsize (\d{1,18})\s*"
)
POINTER_SIZES = range(120, 200)
MAX_FILE_BYTES = 256 * 2**20  # The coordinator holds a file in memory while it sends it to a worker.
MAX_COMMIT_BYTES = 2 * 2**30


@dataclass(frozen=True)
class Pointer:
    blob: str
    content: bytes
    oid: str
    size: int


def find_pointers(repository: Repository, files: Files) -> dict[str, Pointer]:
    """The files that are still pointers, by path. In a tree whose attributes do not mention LFS, there are none."""
    attributes = [entry.blob for path, entry in files.items() if path.rpartition("/")[2] == ".gitattributes"]
    if not (attributes and any(b"filter=lfs" in text for text in repository.blobs(attributes).values())):
        return {}
    names = "".join(f"{blob}\n" for blob in {entry.blob for entry in files.values()})
    listed = map(str.split, repository.run("cat-file", "--batch-check", given=names.encode()).decode().splitlines())
    small = repository.blobs([row[0] for row in listed if row[1] == "blob" and int(row[2]) in POINTER_SIZES])
    matches = {blob: match for blob, content in small.items() if (match := POINTER.fullmatch(content))}
    pointers = {blob: Pointer(blob, match[0], match[1].decode(), int(match[2])) for blob, match in matches.items()}
    return {path: pointers[entry.blob] for path, entry in files.items() if entry.blob in pointers}


def over_limits(pointers: dict[str, Pointer]) -> Iterator[tuple[str, str]]:
    """The files that are not fetched because of their size, each with the reason. The smallest files are kept."""
    total = 0
    for path, pointer in sorted(pointers.items(), key=lambda each: each[1].size):
        if pointer.size > MAX_FILE_BYTES:
            yield path, f"an LFS file may have at most {MAX_FILE_BYTES // 2**20} MiB"
        elif (total := total + pointer.size) > MAX_COMMIT_BYTES:
            yield path, f"at most {MAX_COMMIT_BYTES // 2**30} GiB of LFS files are fetched for one commit"


def fetch_files(
    repository: Repository, upstream: Upstream, pointers: Sequence[Pointer], url: str, lfs_url: str | None
) -> dict[str, str]:
    """Gets the files from the user's clone, or else from the server. Returns why each one failed, by its pointer."""
    reason = "its content does not match its pointer"
    with upstream.store(LFS_STORE, pointers[0].blob) as store:
        found = _on_disk(pointers, repository.lfs_folders)
        if wanted := [pointer for pointer in pointers if pointer not in found]:
            try:
                _download(upstream, store, wanted, url, lfs_url)
            except GitError as error:  # The other files may have arrived.
                reason = str(error)
            found |= _on_disk(wanted, [store / "lfs"])
        blobs = _add_blobs(store, found.values())
        refs = (f"update {POINTER_REFS}{pointer.blob} {blob}\n" for pointer, blob in zip(found, blobs, strict=True))
        run_git(store, "update-ref", "--stdin", given="".join(refs).encode())
        shutil.rmtree(store / "lfs", ignore_errors=True)
    repository.read_from(upstream.folder)
    return {pointer.blob: reason for pointer in pointers if pointer not in found}


def _on_disk(pointers: Sequence[Pointer], folders: Sequence[Path]) -> dict[Pointer, Path]:
    found = {}
    for pointer, folder in ((pointer, folder) for pointer in pointers for folder in folders):
        path = folder / "objects" / pointer.oid[:2] / pointer.oid[2:4] / pointer.oid
        with contextlib.suppress(OSError), path.open("rb") as file:
            if path.stat().st_size == pointer.size and hashlib.file_digest(file, "sha256").hexdigest() == pointer.oid:
                found[pointer] = path
    return found


def _download(upstream: Upstream, store: Path, pointers: Sequence[Pointer], url: str, lfs_url: str | None) -> None:
    """git-lfs is given a tree with only these pointers, so it never sees the commit's own `.lfsconfig`."""
    if not shutil.which("git-lfs"):
        raise GitError("git-lfs is not installed")
    (folder := store / "lfs" / "pointers").mkdir(parents=True, exist_ok=True)
    for pointer in pointers:
        (folder / pointer.blob).write_bytes(pointer.content)
    blobs = _add_blobs(store, (folder / pointer.blob for pointer in pointers))
    tree = run_git(store, "mktree", given="".join(f"100644 blob {blob}\t{blob}\n" for blob in blobs).encode()).strip()
    config = [("remote.origin.url", url), ("lfs.storage", "lfs"), *([("lfs.url", lfs_url)] if lfs_url else [])]
    upstream.fetch(store, lfs_url or url, "lfs", "fetch", "--include=", "--exclude=", "origin", tree, config=config)


def _add_blobs(store: Path, files: Iterable[Path]) -> list[str]:
    paths = b"".join(bytes(file) + b"\n" for file in files)
    return run_git(store, "hash-object", "-w", "--no-filters", "--stdin-paths", given=paths).split()
