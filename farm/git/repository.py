"""Reads a library's repository. Nothing here writes to it, to its index or to its working tree."""

import contextlib
import io
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from farm.errors import BadInput
from results.model.runs import Commit
from results.model.tasks import TreeEntry

Files = dict[str, TreeEntry]  # By path.

SUBMODULE = "160000"
LFS_STORE = "lfs"  # How the name of the repository that holds fetched LFS files starts.
POINTER_REFS = "refs/pointers/"  # Such a ref is named after an LFS pointer's blob, and leads to the real content.
MAX_LFS_BYTES_AT_ONCE = 64 * 2**20
MAX_ANCESTRY = 10_000
HUNK = re.compile(rb"^@@ -(\d+)(?:,(\d+))? \+(\d+)(?:,(\d+))? @@", re.MULTILINE)
DEEPEN = "This is a shallow clone: fetch more with `git fetch --deepen=50` (in GitHub Actions, `fetch-depth: 0`)."
# Git sets these while a hook runs. If we inherited them, they would point us at another repository or index.
HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX", "GIT_COMMON_DIR", "GIT_DIFF_OPTS")


class GitError(BadInput):
    """A git command failed."""


class Submodule(NamedTuple):
    commit: str
    is_present: bool


class _Listing(NamedTuple):
    files: Files
    submodules: dict[str, Submodule]


def git_environment() -> dict[str, str]:
    """The environment for running git: it never prompts, and its messages are not translated."""
    inherited = {name: value for name, value in os.environ.items() if name not in HOOK_VARIABLES}
    return inherited | {"LC_ALL": "C", "GIT_TERMINAL_PROMPT": "0"}


class Repository:
    def __init__(self, folder: Path) -> None:
        """`folder` may be any folder inside the repository."""
        if not folder.is_dir():
            raise BadInput(f"{folder} is not a folder")
        self.path = folder.resolve()
        self._variables = git_environment() | {"GIT_OPTIONAL_LOCKS": "0"}
        self._trees: dict[str, _Listing] = {}
        self._alternates: set[Path] = set()
        self._lfs_blobs: dict[str, str] = {}  # The blob of each fetched LFS file, by its pointer's blob.
        self._lfs_sizes: dict[str, int] = {}  # The sizes of those blobs.
        try:
            self._git_folder = self.path / self.text("rev-parse", "--git-common-dir")
        except GitError as error:
            if "not a git repository" in str(error):
                raise BadInput(f"{self.path} is not in a git repository. Name the library with --repo.") from error
            raise
        self.is_bare = self.text("rev-parse", "--is-inside-work-tree") == "false"
        self.prefix = self.text("rev-parse", "--show-prefix").rstrip("/")  # Where `folder` is in the repository.
        if not self.is_bare:
            self.path = Path(self.text("rev-parse", "--show-toplevel"))
        modules = list(_repositories_in(self._git_folder / "modules"))
        self._add_alternates(*(module / "objects" for module in modules))
        self.lfs_folders = [folder / "lfs" for folder in (self._git_folder, *modules)]  # Where git-lfs keeps files.

    def read_from(self, folder: Path) -> None:
        """Makes the submodules and LFS files that were fetched into this folder part of the trees that have them."""
        for store in _repositories_in(folder):
            self._add_alternates(store / "objects")
            if store.name.startswith(LFS_STORE):
                columns = "--format=%(refname:strip=2) %(objectname) %(objectsize)"
                for line in self.text(f"--git-dir={store}", "for-each-ref", columns, POINTER_REFS).splitlines():
                    pointer, blob, size = line.split()
                    self._lfs_blobs[pointer], self._lfs_sizes[blob] = blob, int(size)
        self._trees = {}

    def run(self, *arguments: str, given: bytes = b"", variables: dict[str, str] | None = None) -> bytes:
        environment = self._variables | (variables or {})
        try:
            # In its own process group, git survives Ctrl-C, after which a run still has to be judged.
            done = subprocess.run(
                ["git", *arguments], cwd=self.path, env=environment, input=given, capture_output=True, process_group=0
            )
        except FileNotFoundError as error:
            raise BadInput("git is not installed") from error
        if done.returncode:
            raise GitError(f"git {_subcommand(arguments)}: {done.stderr.decode(errors='replace').strip()}")
        return done.stdout

    def text(self, *arguments: str) -> str:
        return os.fsdecode(self.run(*arguments)).removesuffix("\n")

    def commit(self, revision: str) -> Commit:
        try:
            name = self.text("rev-parse", "--verify", "--quiet", "--end-of-options", revision)
            sha = self.text("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}")
            fields = self.run("rev-list", "--max-count=1", "--encoding=UTF-8", "--format=%T %ct %s", sha, "--")
            tree, seconds, subject = fields.decode(errors="replace").split("\n")[1].split(" ", 2)
        except (GitError, ValueError) as error:
            if not self.text("rev-list", "--all", "--max-count=1"):
                raise BadInput(f"{self.path} has no commits yet") from error
            raise BadInput(f"unknown revision {revision!r} in {self.path}. {self._shallow_hint()}".strip()) from error
        return Commit(sha=sha, tree=tree, subject=subject.strip()[:200], time=datetime.fromtimestamp(int(seconds), UTC))

    def first_parent(self, commit: Commit) -> Commit | None:
        # Read the raw commit object, because other commands show a shallow clone's oldest commit without parents.
        header = self.run("cat-file", "commit", commit.sha).partition(b"\n\n")[0]
        if not (parent := re.search(rb"^parent (\w+)", header, re.MULTILINE)):
            return None
        try:
            return self.commit(parent[1].decode())
        except BadInput as error:
            raise BadInput(f"the base of {commit.short}, its parent, is missing. {DEEPEN}") from error

    def merge_base(self, commit: Commit, revision: str) -> Commit:
        other = self.commit(revision)
        try:
            return self.commit(self.text("merge-base", commit.sha, other.sha))
        except GitError as error:
            message = f"{commit.short} and {revision!r} have no commit in common. {self._shallow_hint()}"
            raise BadInput(message.strip()) from error

    def with_depth(self, commit: Commit) -> Commit:
        return replace(commit, depth=int(self.text("rev-list", "--count", "--first-parent", commit.sha, "--")))

    def is_ancestor(self, older: str, newer: str) -> bool:
        return self._succeeds("merge-base", "--is-ancestor", older, newer)

    def commits(self, after: str, last: str) -> tuple[str, ...]:
        """The commits after `after` up to `last`, following first parents, oldest first."""
        listed = self.text("rev-list", "--first-parent", f"--max-count={MAX_ANCESTRY}", last, f"^{after}", "--")
        return tuple(reversed(listed.split()))

    def has_tree(self, tree: str) -> bool:
        return b"missing" not in self.run("cat-file", "--batch-check", given=f"{tree}\n".encode())

    def ancestry(self, commit: Commit) -> list[str]:
        """The commit and its ancestors, children before their parents."""
        return self.text("rev-list", "--date-order", f"--max-count={MAX_ANCESTRY}", commit.sha, "--").split()

    @contextlib.contextmanager
    def working_tree(self, *, without: Path) -> Iterator[Commit]:
        """Yields HEAD with the uncommitted changes, including new files that git does not ignore.

        The new objects go to a temporary object store, so they exist only inside the `with` block. The folder
        `without` is left out.
        """
        if self.is_bare:
            raise BadInput(f"{self.path} has no working tree")
        head = self.commit("HEAD")
        with tempfile.TemporaryDirectory(prefix="kernelfarm-edits-") as scratch:
            self._variables["GIT_OBJECT_DIRECTORY"] = scratch
            self.lfs_folders.append(Path(scratch, "lfs"))
            try:
                tree = self._snapshot(self.path, scratch, without)
                yield replace(head, tree=tree, subject="uncommitted edits", time=datetime.now(UTC))
            finally:
                del self._variables["GIT_OBJECT_DIRECTORY"]

    def _snapshot(self, folder: Path, scratch: str, without: Path) -> str:
        """Returns a tree with the present files of a working tree: the repository's own, or a submodule's."""
        git = ["-C", str(folder), "-c", "core.splitIndex=false", "-c", f"lfs.storage={scratch}/lfs"]
        index = {"GIT_INDEX_FILE": f"{tempfile.mkdtemp(dir=scratch)}/index"}
        self._add_alternates(folder / self.text(*git, "rev-parse", "--git-common-dir") / "objects")
        # The copy keeps the index's timestamp. Otherwise git would miss an edit made in the same second.
        with contextlib.suppress(FileNotFoundError):
            shutil.copy2(folder / self.text(*git, "rev-parse", "--git-path", "index"), index["GIT_INDEX_FILE"])
        pathspecs = [f":(exclude,glob)**/{cache}/**" for cache in ("__pycache__", ".pytest_cache")]
        if without.is_relative_to(folder) and not self._succeeds(*git, "check-ignore", "--", str(without)):
            pathspecs.append(f":(exclude,literal){without.relative_to(folder)}")
        self.run(*git, "add", "--all", "--", ".", *pathspecs, variables=index)
        listed = (
            self.run(*git, "ls-files", "-z", "--stage", variables=index) if (folder / ".gitmodules").exists() else b""
        )
        for commit, path in re.findall(rf"(?:^|\0){SUBMODULE} (\w+) \d\t([^\0]+)", os.fsdecode(listed)):
            if (folder / path / ".git").exists():
                tree = self._snapshot(folder / path, scratch, without)
                if tree != self.text(
                    "rev-parse", f"{commit}^{{tree}}"
                ):  # For listing files, a tree serves as a commit.
                    self.run(*git, "update-index", "--cacheinfo", f"{SUBMODULE},{tree},{path}", variables=index)
        return self.run(*git, "write-tree", variables=index).decode().strip()

    def files(self, tree: str) -> Files:
        """A tree's files by path, including those of submodules. Unlike `git archive`, it ignores `export-ignore`."""
        return self._listing(tree).files

    def submodules(self, tree: str) -> dict[str, Submodule]:
        """A tree's submodules by path, including the nested ones of those that are present."""
        return self._listing(tree).submodules

    def _listing(self, tree: str) -> _Listing:
        if (listing := self._trees.get(tree)) is None:
            self._list(tree, "", listing := _Listing({}, {}))
            # The cache is replaced and never changed in place, because threads share it.
            self._trees = (self._trees if len(self._trees) < 16 else {}) | {tree: listing}
        return listing

    def _list(self, tree: str, prefix: str, listing: _Listing) -> None:
        for line in filter(None, self.text("ls-tree", "-r", "-z", "--full-tree", tree).split("\0")):
            facts, _, path = line.partition("\t")
            (mode, _, name), path = facts.split(), prefix + path
            if mode != SUBMODULE:
                listing.files[path] = TreeEntry(path=path, mode=mode, blob=self._lfs_blobs.get(name, name))
                continue
            listing.submodules[path] = Submodule(name, is_present=False)
            with contextlib.suppress(GitError):
                self._list(name, f"{path}/", listing)
                listing.submodules[path] = Submodule(name, is_present=True)

    def blobs(self, names: Sequence[str]) -> dict[str, bytes]:
        stream = io.BytesIO(self.run("cat-file", "--batch", given="".join(f"{name}\n" for name in names).encode()))
        contents = {}
        for name in names:
            header = stream.readline().split()
            if header[-1] == b"missing":
                raise GitError(f"the repository lacks the object {name}")
            contents[name] = stream.read(int(header[-1]) + 1)[:-1]
        return contents

    def first_batch(self, names: Sequence[str]) -> Sequence[str]:
        """As many of these blobs as should be in memory at once, and at least one. Only LFS files are counted."""
        totals = accumulate(self._lfs_sizes.get(name, 0) for name in names)
        return names[: max(1, sum(total <= MAX_LFS_BYTES_AT_ONCE for total in totals))]

    def read(self, tree: str, path: str) -> bytes | None:
        entry = self.files(tree).get(path)
        return self.blobs([entry.blob])[entry.blob] if entry else None

    def changes(self, base: str, head: str) -> list[tuple[str | None, str | None]]:
        """The old and new path of each file that differs between two trees; None where it is absent."""
        fields = iter(self.text("diff-tree", "-r", "-z", "-M", "--name-status", base, head).split("\0"))
        pairs = []
        for status in filter(None, fields):
            old = next(fields)
            new = next(fields) if status[0] in "RC" else old
            pairs.append((None if status == "A" else old, None if status == "D" else new))
        return pairs

    def hunks(self, old_blob: str, new_blob: str) -> list[tuple[range, range]]:
        """The old and the new line numbers of each changed part of a file."""
        options = ["-U0", "--inter-hunk-context=0", "--text", "--no-color", "--no-ext-diff", "--no-textconv"]
        diff = self.run("diff", *options, "--patience", "--ignore-space-at-eol", old_blob, new_blob)
        return [(_span(*match.group(1, 2)), _span(*match.group(3, 4))) for match in HUNK.finditer(diff)]

    def _shallow_hint(self) -> str:
        return DEEPEN if self.text("rev-parse", "--is-shallow-repository") == "true" else ""

    def _succeeds(self, *arguments: str) -> bool:
        try:
            self.run(*arguments)
        except GitError:
            return False
        return True

    def _add_alternates(self, *folders: Path) -> None:
        """Lets git also read objects from these folders."""
        if new := [folder for folder in folders if folder not in self._alternates]:
            self._alternates.update(new)
            quoted = ['"{}"'.format(str(folder).replace("\\", "\\\\").replace('"', '\\"')) for folder in new]
            known = self._variables.get("GIT_ALTERNATE_OBJECT_DIRECTORIES")
            self._variables["GIT_ALTERNATE_OBJECT_DIRECTORIES"] = ":".join(filter(None, [known, *quoted]))


def _repositories_in(folder: Path) -> Iterator[Path]:
    """The git directories below a folder, and those of their submodules."""
    for parent, children, _ in os.walk(folder):
        if "objects" in children and "refs" in children:
            children.clear()
            yield Path(parent)
            yield from _repositories_in(Path(parent, "modules"))


def _subcommand(arguments: Sequence[str]) -> str:
    return _subcommand(arguments[2:]) if arguments[0] in ("-C", "-c") else arguments[0]


def _span(start: bytes, length: bytes | None) -> range:
    size = 1 if length is None else int(length)
    first = int(start) + (size == 0)  # Git names an empty range by the line before it.
    return range(first, first + size)
