"""Compile and tuning caches that are kept between commits: one set for each library and environment."""

import hashlib
import os
from dataclasses import dataclass, replace
from pathlib import Path

from jobs.workspaces import folders
from results.model.environments import Environment

ENTRY_DEPTH = 3  # As in LIBRARY-TOOLCHAIN/triton/KERNEL and LIBRARY-TOOLCHAIN/private/NAME.


@dataclass(frozen=True)
class Caches:
    folder: Path

    @classmethod
    def of(cls, all_caches: Path, library: str, environment: Environment) -> "Caches":
        """Compiler settings and Triton's build decide what wins in tuning. Installing other packages does not."""
        builds = [each for each in environment.installed if "triton" in each[0]]
        deciding = replace(environment, packages=""), environment.variables, builds
        toolchain = hashlib.sha256(repr(deciding).encode()).hexdigest()[:12]
        return cls(all_caches / f"{library}-{toolchain}")

    @property
    def instrumented(self) -> "Caches":
        """The caches for coverage jobs. No other job may use their instrumented kernels or their tuning."""
        return Caches(self.folder.with_name(f"{self.folder.name}-coverage"))

    @property
    def triton(self) -> Path:
        """Triton's compile cache, which processes can share."""
        return self.folder / "triton"

    def private(self, name: str) -> Path:
        """Returns a folder for the library's own caches. One process uses it at a time, as a tuning database locks."""
        all_caches = self.folder.parent
        with folders.opened(all_caches.parent, all_caches.name, self.folder.name, "private", name) as folder:
            os.utime(folder)
        return self.folder / "private" / name


def trim(all_caches: Path, limit: float) -> None:
    """Removes whole cache entries, the least recently used first, until at most `limit` bytes are left."""
    with folders.opened(all_caches.parent, all_caches.name) as folder:
        folders.trim(folder, ENTRY_DEPTH, limit)
