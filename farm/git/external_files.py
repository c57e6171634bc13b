"""Fetches the files that a commit refers to and git does not hold: those of submodules, and those in Git LFS.

Their URLs come from `.gitmodules` and `.lfsconfig`. A fork controls those files, so a fork's are never read. Its
submodules and LFS files are fetched from the URLs that the library's own branches give for the same paths.
"""

import contextlib
import hashlib
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

from farm.config.home import home
from farm.errors import BadInput
from farm.git import lfs
from farm.git.discovery import Library
from farm.git.layout import Layout
from farm.git.remotes import Upstream, is_local, relative_to
from farm.git.repository import GitError, Repository
from results.model.grouping import group_values
from results.model.runs import Commit
from results.model.settings import Settings
from results.wording import gist, some

DOCS = re.compile(r"docs?/")  # No job needs a website's theme or its pictures.
LOCAL_CONFIG = r"^(http\.|credential\.|url\.|lfs\.url$)"  # The settings of a user's clone that a fetch may need.
TOP = ""  # The path of the repository itself, among those of its submodules.


@dataclass(frozen=True)
class _Urls:
    git: str
    lfs: str | None


@dataclass
class Gaps:
    """What could not be fetched, and what that means for a run."""

    paths: tuple[str, ...] = ()
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


class ExternalFiles:
    def __init__(self, repository: Repository, head: Commit, base: Commit | None, upstream: Upstream | None) -> None:
        """Fetches whatever the two commits lack. `upstream` is None in a local run."""
        self._repository = repository
        self._head, self._base = head, base
        self._given = upstream
        self._failures: dict[tuple[str, str], str] = {}  # So that a dead server is asked once.
        self._unlisted: set[str] = set()  # Nested repositories that are no submodules. Any clone lacks them too.
        # The head goes first, since it may correct a URL that the base has too.
        self._lacking = {commit.tree: self._fetch(commit) for commit in (head, base) if commit}

    def gaps(self, library: Library) -> Gaps:
        """Raises `BadInput` if the head lacks something that it changed, as its tests would fail through no fault."""
        head, base = self._head, self._base
        for path, link in self._repository.submodules(head.tree).items():
            if link.is_present:  # It may have come from the base's URL, after the head's had failed.
                self._lacking[head.tree].pop(path, "")
        reasons = {path: why for own in self._lacking.values() for path, why in own.items()}
        changed = [path for path in reasons if base and self._version(base, path) != self._version(head, path)]

        def matters(path: str, settings: Settings) -> bool:
            return not Layout(settings).is_inert(posixpath.relpath(f"/{path}", f"/{library.root}"))

        found = Gaps(paths=tuple(sorted(reasons)))
        for path in (path for path in changed if path not in self._unlisted and matters(path, library.settings)):
            message = f"this commit changes {path}, which could not be fetched: {reasons.pop(path)}"
            if path in self._lacking[head.tree] and matters(path, library.next_settings or library.settings):
                raise BadInput(f"{message}. If no test needs it, list it under `ignore`.")
            found.problems.append(message)
        for why, paths in group_values((why, path) for path, why in sorted(reasons.items())).items():
            found.notes.append(f"Jobs ran without {some(paths, 3)}, which could not be fetched: {why}.")
        return found

    def _version(self, commit: Commit, path: str) -> object:
        link = self._repository.submodules(commit.tree).get(path)
        return link.commit if link else self._repository.files(commit.tree).get(path)

    @cached_property
    def _upstream(self) -> Upstream:
        upstream = self._given or _local_upstream(self._repository)
        self._repository.read_from(upstream.folder)
        return upstream

    def _fetch(self, commit: Commit) -> dict[str, str]:
        """Returns the paths that are still lacking, each with the reason."""
        if not (self._absent_submodules(commit.tree) or self._pointers(commit.tree)):
            return {}
        if (stand_ins := self._upstream.stand_ins(commit.sha)) is None:
            lacking = self._fetch_submodules(commit.tree, None)
            urls = self._urls(commit.tree)
        else:
            urls = {}
            for tree in (self._repository.commit(sha).tree for sha in stand_ins):
                self._fetch_submodules(tree, None)  # They have the URLs of their own submodules.
                urls = self._urls(tree) | urls
            lacking = self._fetch_submodules(commit.tree, urls)
        lacking |= self._fetch_lfs(commit.tree, urls)
        return {path: gist(why, 300).rstrip(".") for path, why in lacking.items()}

    def _absent_submodules(self, tree: str) -> dict[str, str]:
        links = self._repository.submodules(tree).items()
        return {path: link.commit for path, link in links if not (link.is_present or DOCS.match(path))}

    def _pointers(self, tree: str) -> dict[str, lfs.Pointer]:
        pointers = lfs.find_pointers(self._repository, self._repository.files(tree))
        return {path: pointer for path, pointer in pointers.items() if not DOCS.match(path)}

    def _fetch_submodules(self, tree: str, allowed: dict[str, _Urls] | None) -> dict[str, str]:
        """Each round can reveal submodules of those that it fetched. With `allowed`, the tree's URLs are not read."""
        tried: dict[str, str] = {}
        unknown = ".gitmodules has no URL for it" if allowed is None else "a fork cannot add or move a submodule"
        while wanted := {path: sha for path, sha in self._absent_submodules(tree).items() if path not in tried}:
            urls = self._urls(tree) if allowed is None else allowed
            self._unlisted |= wanted.keys() - urls.keys() if allowed is None else set()
            for path, sha in wanted.items():
                tried[path] = self._fetch_commit(urls[path].git, sha) if path in urls else unknown
            self._repository.read_from(self._upstream.folder)
        return {path: tried[path] for path in self._absent_submodules(tree)}

    def _fetch_commit(self, url: str, sha: str) -> str:
        """Returns the reason to give if the commit is still absent afterwards."""
        if (url, sha) not in self._failures:
            self._failures[url, sha] = f"{sha} is not a complete commit"
            options = ["--quiet", "--depth=1", "--no-tags", "--no-write-fetch-head", "--end-of-options"]
            try:
                with self._upstream.store(_digest(url), sha) as store:
                    self._upstream.fetch(store, url, "fetch", *options, url, f"+{sha}:refs/commits/{sha}")
            except GitError as error:
                self._failures[url, sha] = str(error)
        return self._failures[url, sha]

    def _fetch_lfs(self, tree: str, urls: dict[str, _Urls]) -> dict[str, str]:
        pointers = self._pointers(tree)
        lacking = dict(lfs.over_limits(pointers))
        urls = {TOP: _Urls(self._upstream.url, None)} | urls

        def owner(path: str) -> _Urls:
            return urls[max((folder for folder in urls if path.startswith(f"{folder}/")), key=len, default=TOP)]

        for own, paths in group_values((owner(path), path) for path in pointers if path not in lacking).items():
            wanted = list({pointers[path] for path in paths})
            failed = lfs.fetch_files(self._repository, self._upstream, wanted, own.git, own.lfs)
            lacking |= {path: failed[pointers[path].blob] for path in paths if pointers[path].blob in failed}
        return lacking

    def _urls(self, tree: str) -> dict[str, _Urls]:
        """The URLs of the repository itself and of each submodule, by path, as far as the tree's files are present."""
        found, links = {}, self._repository.submodules(tree)
        pending = [(TOP, self._upstream.url)]
        for folder, url in pending:
            own = dict(self._upstream.config).get("lfs.url") if folder == TOP else None
            found[folder] = _Urls(url, own or dict(self._config(tree, folder, ".lfsconfig")).get("lfs.url"))
            modules = dict(self._config(tree, folder, ".gitmodules"))
            for key, name in modules.items():
                path, given = posixpath.join(folder, name), modules.get(f"{key.removesuffix('.path')}.url")
                if key.endswith(".path") and given and path in links and path != folder:
                    pending.append((path, relative_to(url, given)))
        return found

    def _config(self, tree: str, folder: str, name: str) -> Iterator[tuple[str, str]]:
        if entry := self._repository.files(tree).get(posixpath.join(folder, name)):
            yield from _read_config(self._repository, f"--blob={entry.blob}", "--no-includes", "--list")


def _read_config(repository: Repository, *arguments: str) -> Iterator[tuple[str, str]]:
    """Yields nothing if no key matches, or if git cannot parse the file."""
    with contextlib.suppress(GitError):
        for entry in filter(None, repository.text("config", "-z", *arguments).split("\0")):
            key, has_value, value = entry.partition("\n")
            yield key, value if has_value else "true"


def _local_upstream(repository: Repository) -> Upstream:
    remotes = dict(_read_config(repository, "--get-regexp", r"^remote\..*\.url$"))
    url = remotes.get("remote.origin.url") or next(iter(remotes.values()), ".")
    return Upstream(
        url=str((repository.path / url).resolve()) if is_local(url) and ":" not in url else url,
        folder=home() / "fetched" / _digest(str(repository.path)),
        config=list(_read_config(repository, "--local", "--includes", "--get-regexp", LOCAL_CONFIG)),
    )


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:16]
