"""Submodules and LFS files, with real git and git-lfs, from a user's clone and through a farm's mirror."""

import contextlib
import hashlib
import json
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from farm.errors import BadInput
from farm.git import lfs
from farm.git.mirror import Mirror
from farm.git.remotes import relative_to
from farm.git.repository import Repository
from farm.planning.planner import Planner
from farm.planning.preparation import prepare
from results.model.submissions import RunRequest
from results.store.database import Database
from tests.library import AUTHOR, found, preparing
from tests.services import need
from tests.stepped_farm import SteppedFarm

TOKEN = "Authorization: Basic dGVzdDp0ZXN0"
STORED = {hashlib.sha256(each.encode()).hexdigest(): each for each in ("one", "two")}
DATA = "tests/data.bin"


def git(folder, *arguments):
    command = ["git", *AUTHOR, "-c", "protocol.file.allow=always", *map(str, arguments)]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout.strip()


def commit_in(folder, **files):
    folder.mkdir(exist_ok=True)
    git(folder, "init", "--quiet")
    for name, text in files.items():
        (folder / f"{name}.py").write_text(text)
    git(folder, "add", "--all")
    git(folder, "commit", "--allow-empty", "--message", "Change")
    return git(folder, "rev-parse", "HEAD")


def link(library, path, commit, url=None):
    """Commits a submodule without cloning it."""
    if url:
        library.git("config", "--file", ".gitmodules", f"submodule.{path}.path", path)
        library.git("config", "--file", ".gitmodules", f"submodule.{path}.url", str(url))
    (library.path / path).mkdir(parents=True, exist_ok=True)
    library.git("update-index", "--add", "--cacheinfo", f"160000,{commit},{path}")
    return library.commit()


def pointer(content):
    oid = hashlib.sha256(content.encode()).hexdigest()
    return f"version https://git-lfs.github.com/spec/v1\noid sha256:{oid}\nsize {len(content)}\n"


def on_farm(mirror, head):
    mirror.fetch()
    mirror.fetch("+refs/pull/*:refs/pull/*")
    with prepare(mirror.repository, RunRequest(head=head), {}, upstream=mirror.upstream) as run:
        return run


@contextlib.contextmanager
def as_fork(library):
    """Commits made inside are reachable from a pull request's ref, and from no branch."""
    library.git("switch", "--detach")
    yield
    library.git("update-ref", "refs/pull/1/head", "HEAD")
    library.git("switch", "--force", "main")


class Host(BaseHTTPRequestHandler):
    """Serves Git LFS, and records each request's path and credentials. Other paths are redirected or unknown."""

    def do_POST(self):
        self.server.seen.append((self.path, self.headers["Authorization"]))
        wanted = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["objects"]
        for each in wanted:
            action = {"actions": {"download": {"href": f"{self.server.storage}/{each['oid']}"}}}
            each.update(action if each["oid"] in STORED else {"error": {"code": 404, "message": "unknown"}})
        self.answer(200, json.dumps({"objects": wanted}), {"Content-Type": "application/vnd.git-lfs+json"})

    def do_GET(self):
        self.server.seen.append((self.path, self.headers["Authorization"]))
        if self.path.startswith("/moved"):
            return self.answer(301, "", {"Location": self.server.storage + self.path.replace("moved", "here")})
        content = STORED.get(self.path[1:])
        return self.answer(200 if content else 404, content or "", {})

    def answer(self, status, text, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(text)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def hosts(monkeypatch):
    """The library's own host, and another one, which also stores the first one's LFS files."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    own, other = servers = [ThreadingHTTPServer(("127.0.0.1", 0), Host) for _ in range(2)]
    for server in servers:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}"
        server.storage = f"http://127.0.0.1:{other.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield own, other
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def hosted(library, hosts, tmp_path):
    """A mirror whose library is at the first host, with credentials. Its own commits come from the disk."""
    mirror = Mirror(tmp_path / "mirror", f"{hosts[0].url}/org/lib.git", ["main"])
    mirror.credentials = lambda: TOKEN
    mirror.fetch = lambda *_: git(tmp_path / "mirror", "fetch", library.path, "+refs/*:refs/*")
    return mirror


@pytest.fixture
def git_lfs():
    need(shutil.which("git-lfs"), "git-lfs is not installed")


def test_a_run_fetches_what_the_clone_lacks_and_finds_what_that_breaks(library, farm, tmp_path, git_lfs):
    commit_in(tmp_path / "deep", sign="SIGN = -1\n")
    commit_in(inner := tmp_path / "inner")
    git(inner, "submodule", "add", "../deep", "deep")
    library.git("lfs", "install", "--local")
    library.git("lfs", "track", "*.bin")
    library.write("mylib/negate.py", "from .inner.deep.sign import SIGN\n\ndef negate(x):\n    return SIGN * x\n")
    library.write(DATA, "-1").edit("tests/test_negate.py", "== -1", f"== int(open({DATA!r}).read())")
    link(library, "mylib/inner", commit_in(inner), "../inner")
    library.write(DATA, "-2").commit()
    commit_in(tmp_path / "deep", sign="SIGN = -2\n")
    git(inner, "submodule", "update", "--remote")
    link(library, "mylib/inner", commit_in(inner))
    link(library, "mylib/inner", library.git("rev-parse", "HEAD^:mylib/inner"))
    git(tmp_path, "clone", "--no-checkout", library.path, "clone")

    def judged(revision):
        repository = Repository(tmp_path / "clone")
        with preparing(repository, {"interpreter": "generic"}, revision, jobs="accuracy") as run:
            return farm.judge(run, repository, lambda _: None)

    before = sorted((tmp_path / "clone").rglob("*"))
    broken = [("failure", "negate", "test_negate.py::test_negate", True)]
    bumped = judged("HEAD")
    assert (found(bumped), bumped.run.ops, bumped.run.unfetched) == (broken, {"interpreter": ("negate",)}, ())
    assert found(judged("HEAD~2")) == broken
    assert sorted((tmp_path / "clone").rglob("*")) == before


def test_lfs_files_of_the_clone_and_its_uncommitted_ones_need_no_server(library, git_lfs, monkeypatch):
    library.git("lfs", "install", "--local")
    library.git("lfs", "track", "*.bin")
    library.git("remote", "add", "origin", str(library.path / "gone"))
    library.write(DATA, "one").commit()
    library.write(DATA, "two!")
    repository, before = Repository(library.path), sorted((library.path / ".git/lfs").rglob("*"))
    with preparing(repository, {}, working_tree=True) as run:
        assert [repository.read(each.tree, DATA) for each in (run.base, run.head)] == [b"one", b"two!"]
        blobs = [repository.files(each.tree)[DATA].blob for each in (run.base, run.head)]
    assert sorted((library.path / ".git/lfs").rglob("*")) == before
    assert repository.first_batch(blobs) == blobs
    monkeypatch.setattr("farm.git.repository.MAX_LFS_BYTES_AT_ONCE", 2)
    assert repository.first_batch(blobs) == blobs[:1]


def test_uncommitted_edits_in_a_submodule_are_judged(library, tmp_path):
    commit_in(tmp_path / "inner", x="1")
    git(library.path, "submodule", "add", tmp_path / "inner", "mylib/inner")
    library.commit()
    repository = Repository(library.path)
    with preparing(repository, {}, working_tree=True) as run:
        assert run.head.tree == run.base.tree
    library.write("mylib/inner/x.py", "2")
    with preparing(repository, {}, working_tree=True) as run:
        assert [repository.read(each.tree, "mylib/inner/x.py") for each in (run.base, run.head)] == [b"1", b"2"]
    assert git(library.path / "mylib/inner", "status", "--short") == "M x.py"


def test_a_farm_serves_a_submodule_even_after_a_restart(library, sqlite_file, redis_url, home, tmp_path):
    head = link(library, "third_party/x", commit_in(tmp_path / "inner", x="1"), "../inner")
    with contextlib.closing(Database(sqlite_file)) as database:
        farm = SteppedFarm(database, redis_url, library)
        farm.join("worker")
        submission = farm.submit(head)
        farm.step()
        shutil.rmtree(tmp_path / "inner")
        farm.restart()
        job = farm.coordinator.jobs.of_run(farm.farm.submissions.get(submission.id).run)[0]
        assert farm.read_checkout(job, "third_party/x/x.py") == "1"


@pytest.mark.parametrize("path", ["third_party/x", "mylib/x"])
def test_a_changed_submodule_that_the_graph_cannot_place_selects_every_op(library, tmp_path, path):
    link(library, path, commit_in(tmp_path / "inner", x="A = 1"), tmp_path / "inner")
    link(library, path, commit_in(tmp_path / "inner", x="A = 2"))
    repository = Repository(library.path)
    with preparing(repository, {"interpreter": "generic"}) as run:
        assert Planner(repository, run, {}).planned(None).ops == {"interpreter": None}


def test_what_cannot_be_fetched_is_neither_passed_nor_blamed(library, tmp_path):
    def prepared():
        with preparing(Repository(library.path), {}) as run:
            return run

    link(library, "docs/theme", "1" * 40, tmp_path / "gone")
    assert (prepared().notes, prepared().problems) == ((), ())
    link(library, "stray", "1" * 40)
    assert prepared().notes == ("Jobs ran without stray, which could not be fetched: .gitmodules has no URL for it.",)
    link(library, "third_party/x", "2" * 40, tmp_path / "gone")
    with pytest.raises(BadInput, match=r"changes third_party/x, which could not be fetched: git fetch: .*gone"):
        prepared()
    library.commit()
    assert (prepared().unfetched, prepared().problems) == (("stray", "third_party/x"), ())
    link(library.set('ignore = ["third_party"]'), "third_party/x", "3" * 40)
    assert [each.partition(",")[0] for each in prepared().problems] == ["this commit changes third_party/x"]
    link(library, "third_party/x", "4" * 40)
    assert prepared().problems == ()


def test_a_forks_urls_are_never_used(library, tmp_path, hosts):
    commit_in(tmp_path / "deep", deep="1")
    commit_in(inner := tmp_path / "inner", x="1")
    link(library, "third_party/x", commit_in(inner), "../inner")
    private, mirror = commit_in(tmp_path / "private", secret="1"), Mirror(tmp_path / "mirror", str(library.path))
    with as_fork(library):
        bumped = link(library, "third_party/x", commit_in(inner, x="2"), hosts[1].url)
        redirected = link(library, "third_party/x", private, tmp_path / "private")
        link(library, "third_party/x", git(inner, "rev-parse", "HEAD"))
        added = link(library, "third_party/y", private, tmp_path / "private")
        git(inner, "submodule", "add", "../private", "nested")
        nested = link(library, "third_party/x", commit_in(inner))
    assert mirror.repository.read(on_farm(mirror, bumped).head.tree, "third_party/x/x.py") == b"2"
    for head, why in ((redirected, "not our ref"), (added, "fork cannot add"), (nested, "nested, .* fork cannot add")):
        with pytest.raises(BadInput, match=why):
            on_farm(mirror, head)
    assert (mirror.repository.has_tree(private), hosts[1].seen) == (False, [])


def test_even_a_branch_reaches_no_local_path_and_sends_no_credentials_elsewhere(library, hosted, hosts, tmp_path):
    own, other = hosts
    private = commit_in(tmp_path / "private", secret="1")
    (tmp_path / "included").write_text(f'[submodule "x"]\nurl = {other.url}/included\n')
    urls = [tmp_path / "private", f"file://{tmp_path}/private", f"ext::git %s {tmp_path}/private"]
    for number, url in enumerate([*urls, "../x.git", f"{other.url}/x.git", f"{own.url}/moved.git"]):
        link(library, "x", f"{number + 1}" * 40, url)
        library.git("config", "--file", ".gitmodules", "include.path", str(tmp_path / "included"))
        with pytest.raises(BadInput, match="could not be fetched"):
            on_farm(hosted, link(library, "x", private))
    assert {(path.partition("/info")[0], header) for path, header in own.seen} == {
        ("/org/x.git", TOKEN.partition(" ")[2]),
        ("/moved.git", TOKEN.partition(" ")[2]),
    }
    assert {(path.partition("/info")[0], header) for path, header in other.seen} == {("/x.git", None)}
    assert not hosted.repository.has_tree(private)


def test_lfs_files_come_from_the_librarys_server_whatever_a_fork_says(library, hosted, hosts, git_lfs, monkeypatch):
    own, other = hosts
    library.write(".gitattributes", "*.other filter=lfs").write(DATA, pointer("one")).commit()
    with as_fork(library):
        head = library.write(".lfsconfig", f"[lfs]\nurl = {other.url}/evil").write(DATA, pointer("two")).commit()
    run = on_farm(hosted, head)
    assert [hosted.repository.read(each.tree, DATA) for each in (run.base, run.head)] == [b"one", b"two"]
    assert set(own.seen) == {("/org/lib.git/info/lfs/objects/batch", TOKEN.partition(" ")[2])}
    assert [(len(path), header) for path, header in other.seen] == [(65, None)] * 2

    library.write(".lfsconfig", f"[lfs]\nurl = {other.url}/ours").write(DATA, pointer("lost"))
    with pytest.raises(BadInput, match=f"changes {DATA}, which could not be fetched: git lfs"):
        on_farm(hosted, library.commit())
    assert ("/ours/objects/batch", None) in other.seen
    monkeypatch.setattr(lfs, "MAX_FILE_BYTES", 3)
    assert "an LFS file may have at most" in on_farm(hosted, library.commit()).notes[0]


@pytest.mark.parametrize(
    ("parent", "url", "expected"),
    [
        ("https://host.invalid/org/lib.git/", "../x.git", "https://host.invalid/org/x.git"),
        ("https://host.invalid/lib", "../../../other.invalid/x", "https://host.invalid/other.invalid/x"),
        ("git@host.invalid:org/lib.git", "../../team/x", "git@host.invalid:team/x"),
        ("/srv/lib", "./x", "/srv/lib/x"),
        ("/srv/lib", "https://host.invalid/../x", "https://host.invalid/../x"),
    ],
)
def test_relative_urls(parent, url, expected):
    assert relative_to(parent, url) == expected
