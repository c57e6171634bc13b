"""Compile and tuning caches that outlive a commit: one set for each library and environment, bounded in size."""

import contextlib
import hashlib
import os
import shutil
import time
from dataclasses import dataclass, replace
from pathlib import Path

from jobs.vendors import JobFault
from results.records import Environment

DEFAULT_GIGABYTES = 10.0
TRIM_SECONDS = 600  # Measuring a large cache takes seconds, so it is not done before every job.


@dataclass(frozen=True)
class Caches:
    folder: Path

    @classmethod
    def of(cls, all_caches: Path, library: str, environment: Environment) -> "Caches":
        toolchain = hashlib.sha256(repr(replace(environment, packages="")).encode()).hexdigest()[:12]
        return cls(all_caches / f"{library}-{toolchain}")

    @property
    def triton(self) -> Path:
        """Triton's own, which processes can share."""
        return self.folder / "triton"

    def private(self, name: str) -> Path:
        """The library's own, for one process at a time: a tuning database would lock."""
        path = self.folder / "private" / name
        path.mkdir(parents=True, exist_ok=True)
        os.utime(path)
        return path


def limit_in_bytes() -> float:
    text = os.environ.get("KERNELFARM_CACHE_GB") or str(DEFAULT_GIGABYTES)
    with contextlib.suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e9
    raise JobFault(f"KERNELFARM_CACHE_GB must be a number of gigabytes, not {text!r}")


def trim_if_due(all_caches: Path) -> None:
    stamp, limit = all_caches / "trimmed", limit_in_bytes()
    with contextlib.suppress(FileNotFoundError):
        if time.time() - stamp.stat().st_mtime < TRIM_SECONDS and stamp.read_text() == str(limit):
            return
    trim(all_caches, limit)
    all_caches.mkdir(exist_ok=True)
    stamp.write_text(str(limit))


def trim(all_caches: Path, limit: float) -> None:
    """Removes whole entries, the longest unused first."""
    entries = []
    for entry in all_caches.glob("*/*/*"):
        files = [os.lstat(os.path.join(folder, name)) for folder, _, names in os.walk(entry) for name in names]
        used = max([entry.lstat().st_mtime, *(max(file.st_atime, file.st_mtime) for file in files)])
        entries.append((used, sum(file.st_size for file in files), entry))
    total = sum(size for _, size, _ in entries)
    for _, size, entry in sorted(entries):
        if total <= limit:
            break
        shutil.rmtree(entry, ignore_errors=True)
        total -= size
