"""Runs git against other repositories, and describes where a library's submodules and LFS files may come from."""

import contextlib
import fcntl
import os
import posixpath
import re
import signal
import subprocess
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from farm.git.repository import GitError, git_environment

FETCH_SECONDS = 900
HOST_AND_PATH = re.compile(r"(\w[\w+.-]*://[^/]*|[^/]*:|)(.*)", re.DOTALL)  # Also for `host:path` and a plain path.
OBJECT_FORMATS = {40: "sha1", 64: "sha256"}  # By the length of an object's id.
Config = Sequence[tuple[str, str]]


def run_git(folder: Path, *arguments: str, config: Config = (), given: bytes = b"", protocols: str = "") -> str:
    """Runs git with a time limit. `config` goes in the environment, as `ps` would show credentials in arguments."""
    config = [("gc.autoDetach", "false"), ("http.lowSpeedLimit", "1"), ("http.lowSpeedTime", "60"), *config]
    variables = git_environment() | {"GIT_CONFIG_COUNT": str(len(config))}
    variables |= {"GIT_ALLOW_PROTOCOL": protocols} if protocols else {}
    variables.pop("GIT_DEFAULT_HASH", None)  # `git init` would apply it even to an existing repository.
    for number, (key, value) in enumerate(config):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    with subprocess.Popen(
        ["git", *arguments],
        cwd=folder,
        env=variables,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    ) as process:
        try:
            output, errors = process.communicate(given, timeout=FETCH_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            raise GitError(f"git {arguments[0]} did not finish within {FETCH_SECONDS} s") from None
    if process.returncode:
        message = re.sub(r"://[^/\s]*@", "://", errors.decode(errors="replace").strip())
        raise GitError(f"git {arguments[0]}: {message}")
    return output.decode(errors="replace")


def relative_to(parent: str, url: str) -> str:
    """Resolves a submodule's URL, like `../sibling.git`. Unlike git, it never climbs to another host."""
    if not (url.startswith(("./", "../")) and (parts := HOST_AND_PATH.fullmatch(parent))):
        return url
    return parts[1] + posixpath.normpath(posixpath.join(parts[2], url))


def is_local(url: str) -> bool:
    return url.lower().startswith("file:") or not re.match(r"[^/]*:", url)


@dataclass(frozen=True, kw_only=True)
class Upstream:
    """The repository that a library comes from. The defaults suit a local run, which trusts every commit."""

    url: str
    folder: Path  # What is fetched goes into bare repositories in this folder.
    config: Config = ()
    allows_paths: bool = True  # Whether a commit may name a repository on this machine.
    credentials: Callable[[], str | None] = lambda: None  # An HTTP header, for the host of `url` alone.
    # For a commit that is not trusted, the trusted ones whose URLs are used instead of its own. Otherwise None.
    stand_ins: Callable[[str], Sequence[str] | None] = lambda _: None

    def fetch(self, store: Path, url: str, *arguments: str, config: Config = ()) -> None:
        """Runs a git command that talks to `url`."""
        if is_local(url) and not self.allows_paths:
            raise GitError("its URL is a path on the coordinator, and the library's is not")
        config = [*self.config, *config]
        own = re.match(r"(https?://)(?:[^/]*@)?([^/]+)", self.url)
        if own and (header := self.credentials()):
            # After a redirect, git would send the header to the new host too.
            host = f"http.{own[1]}{own[2]}/"
            config += [(f"{host}.extraHeader", header), (f"{host}.followRedirects", "false")]
        run_git(store, *arguments, config=config, protocols="https:http:ssh:git" + ":file" * self.allows_paths)

    @contextlib.contextmanager
    def store(self, name: str, object_id: str) -> Iterator[Path]:
        """Yields a bare repository for objects with ids like `object_id`, locked against other local runs."""
        kind = OBJECT_FORMATS[len(object_id)]
        store = self.folder / f"{name}-{kind}"
        store.mkdir(parents=True, exist_ok=True)
        with (store / "in-use").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            remove_stale_locks(store)
            run_git(store, "init", "--quiet", "--bare", f"--object-format={kind}")
            yield store


def remove_stale_locks(folder: Path) -> None:
    """A fetch that was killed leaves these behind."""
    for stale in [*folder.glob("*.lock"), *folder.glob("refs/**/*.lock")]:
        stale.unlink()
