"""The coordinator's bare clone of a library's repository, which it keeps up to date by fetching."""

import re
import shutil
import subprocess
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from farm.errors import BadInput
from farm.git.remotes import OBJECT_FORMATS, Upstream, is_local, remove_stale_locks, run_git
from farm.git.repository import GitError, Repository

OLDEST_GIT = (2, 31)  # The first that reads settings, and so our credentials, from GIT_CONFIG_COUNT.
BRANCHES_AND_TAGS = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
MERGE_QUEUE = "gh-readonly-queue/"  # GitHub's merge queues keep their commits on branches with this prefix.


class Mirror:
    def __init__(self, folder: Path, url: str, watched: Sequence[str] = ()) -> None:
        """`watched` has the branches that the farm tests. By default that is the default branch."""
        _check_git()
        self._folder = folder
        self._url = url
        self._watched = watched
        self._lock = threading.Lock()
        self._default_branch: str | None = None
        self._has_remote_format = False
        self.tips: dict[str, str] | None = None  # By branch. Each fetch of all branches puts a new dictionary here.
        # Gives the HTTP header that authenticates a fetch. It is called for each fetch, because tokens expire.
        self.credentials: Callable[[], str | None] = lambda: None
        folder.mkdir(parents=True, exist_ok=True)
        self._git("init", "--quiet", "--bare")
        remove_stale_locks(folder)
        self.repository = Repository(folder)
        self.upstream = Upstream(
            url=url,
            folder=folder / "fetched",
            allows_paths=is_local(url),
            credentials=lambda: self.credentials(),
            stand_ins=self._stand_ins,
        )
        self.repository.read_from(self.upstream.folder)

    def fetch(self, *refspecs: str) -> None:
        """Fetches the given refspecs, or by default all branches and tags."""
        with self._lock:
            if not self._has_remote_format:
                self._adopt_remote_format()
            options = ["--quiet", "--no-tags", "--prune", "--no-write-fetch-head", "--end-of-options"]
            self._git("fetch", *options, self._url, *(refspecs or BRANCHES_AND_TAGS))
            if not refspecs:
                self.tips = self._branches()

    def default_branch(self) -> str:
        if not self._default_branch:
            listed = self._git("ls-remote", "--symref", "--end-of-options", self._url, "HEAD")
            if not (head := re.match(r"ref: refs/heads/(\S+)", listed)):
                raise GitError("the repository has no default branch; name one under `branches`")
            self._default_branch = str(head[1])
        return self._default_branch

    def tip(self, branch: str) -> str | None:
        return self.resolve(f"refs/heads/{branch}")

    def resolve(self, revision: str) -> str | None:
        try:
            return self.repository.commit(revision).sha
        except BadInput:
            return None

    def is_on_a_branch(self, commit: str) -> bool:
        """Only a commit on a branch can be trusted: anyone can get another into the mirror, by a pull request.

        A merge queue's branches do not count, because they can hold a fork's code that is never merged.
        """
        return any(not branch.startswith(MERGE_QUEUE) for branch in self._branches(f"--contains={commit}"))

    def _stand_ins(self, commit: str) -> list[str] | None:
        """A fork chooses its own base, and an old commit's URLs may have changed hands. So only the tips will do."""
        if self.is_on_a_branch(commit):
            return None
        return list(filter(None, map(self.tip, self._watched or [self.default_branch()])))

    def _branches(self, *filters: str) -> dict[str, str]:
        listed = self.repository.text(
            "for-each-ref", "--format=%(objectname) %(refname:strip=2)", *filters, "refs/heads"
        )
        return {name: tip for tip, _, name in (line.partition(" ") for line in listed.split("\n") if line)}

    def _adopt_remote_format(self) -> None:
        """Git cannot fetch between SHA-1 and SHA-256 repositories, so a mirror of the wrong kind is made anew."""
        if listed := self._git("ls-remote", "--heads", "--end-of-options", self._url).split():
            wanted = OBJECT_FORMATS[len(listed[0])]
            if self.repository.text("rev-parse", "--show-object-format") != wanted:
                shutil.rmtree(self._folder)
                self._folder.mkdir()
                self._git("init", "--quiet", "--bare", f"--object-format={wanted}")
            self._has_remote_format = True

    def _git(self, *arguments: str) -> str:
        header = arguments[0] != "init" and self.credentials()
        return run_git(self._folder, *arguments, config=[("http.extraHeader", header)] if header else [])


def _check_git() -> None:
    """An older git would ignore the credentials in silence, and then fail as if they were wrong."""
    if not (program := shutil.which("git")):
        raise BadInput("git is not installed")
    version = subprocess.run([program, "--version"], capture_output=True, text=True).stdout.strip()
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST_GIT:
        oldest = ".".join(map(str, OLDEST_GIT))
        raise BadInput(f"a farm's coordinator needs git {oldest} or later, but {program} is {version!r}")
