"""Caches outlines on disk by blob hash, so that after the first run only a commit's changed files are parsed."""

import contextlib
import hashlib
import json
import marshal
import os
import sqlite3
import subprocess
import sys
from collections import ChainMap
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from farm.git.repository import Repository
from farm.planning.selection import outline as outlining
from farm.planning.selection import references
from farm.planning.selection.outline import Outline, Unit, outline

MAX_BYTES = 256 * 2**20
FILES_PER_PROCESS = 200


def load_outlines(repository: Repository, blobs: Collection[str], folder: Path) -> dict[str, Outline | None]:
    # The cache's name has a hash of the parser's source and of Python's version, so a stale outline is never read.
    code = b"".join(Path(str(module.__file__)).read_bytes() for module in (outlining, references))
    version = hashlib.sha256(code + sys.version.encode()).hexdigest()[:12]
    file = folder / f"outlines-{version}.sqlite"
    for other in folder.glob("outlines-*.sqlite"):
        with contextlib.suppress(FileNotFoundError):
            if other != file or other.stat().st_size > MAX_BYTES:
                other.unlink()
    try:
        return _load(repository, blobs, str(file))
    except (sqlite3.DatabaseError, EOFError, ValueError):  # The cache is damaged. Go on without it.
        file.unlink(missing_ok=True)
        return _load(repository, blobs, ":memory:")


def _load(repository: Repository, blobs: Collection[str], file: str) -> dict[str, Outline | None]:
    with contextlib.closing(sqlite3.connect(file, timeout=60)) as cache, cache:
        cache.execute("PRAGMA synchronous = OFF")
        cache.execute("CREATE TABLE IF NOT EXISTS outlines (blob TEXT PRIMARY KEY, outline BLOB)")
        query = "SELECT blob, outline FROM outlines WHERE blob IN (SELECT value FROM json_each(?))"
        packed = dict(cache.execute(query, [json.dumps(list(blobs))]))
        contents = repository.blobs([blob for blob in blobs if blob not in packed])
        new = _parse_in_parallel(list(contents.items()))
        cache.executemany("INSERT OR IGNORE INTO outlines VALUES (?, ?)", new.items())
    return {blob: _unpack(data) for blob, data in (packed | new).items()}


def _parse_in_parallel(files: list[tuple[str, bytes]]) -> dict[str, bytes]:
    """A library's first plan parses thousands of files. `multiprocessing` would run the caller's script again."""
    if (size := min(len(os.sched_getaffinity(0)), len(files) // FILES_PER_PROCESS)) < 2:
        return _parse(files)

    def parse_part(number: int) -> bytes:
        command, part = [sys.executable, "-P", "-m", __name__], marshal.dumps(files[number::size])
        return subprocess.run(command, input=part, stdout=subprocess.PIPE, check=True, process_group=0).stdout

    with ThreadPoolExecutor(size) as threads:
        return dict(ChainMap(*map(marshal.loads, threads.map(parse_part, range(size)))))


def _parse(files: list[tuple[str, bytes]]) -> dict[str, bytes]:
    return {blob: _pack(outline(content)) for blob, content in files}


def _pack(whole: Outline | None) -> bytes:
    return marshal.dumps(
        whole and (whole.digest, {name: tuple(unit) for name, unit in whole.units.items()}, *whole[2:])
    )


def _unpack(data: bytes) -> Outline | None:
    if not (fields := marshal.loads(data)):
        return None
    return Outline(fields[0], {name: Unit._make(unit) for name, unit in fields[1].items()}, *fields[2:])


if __name__ == "__main__":
    sys.stdout.buffer.write(marshal.dumps(_parse(marshal.loads(sys.stdin.buffer.read()))))
