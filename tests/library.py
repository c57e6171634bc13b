"""A small real Triton library in a real git repository, for tests to edit and judge."""

import contextlib
import subprocess
from textwrap import dedent

from farm.config.home import open_store
from farm.git.repository import Repository
from farm.planning.preparation import parse_jobs, prepare
from farm.worker.machine import vendors_of
from results.model.submissions import RunRequest
from results.queries.overview import Overviews
from results.store.job_store import JobStore

AUTHOR = ("-c", "user.name=Tests", "-c", "user.email=tests@kernelfarm.invalid")
# Replays are off, as this library's kernel is right only for contiguous tensors.
SETTINGS = 'name = "mylib"\nsource = ["mylib"]\ntests = ["tests"]\nreplay.off = ["all"]\n'
DOUBLE = """\
import torch
import triton
import triton.language as tl


@triton.jit
def double_kernel(x_ptr, out_ptr, size, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offsets, mask=offsets < size)
    tl.store(out_ptr + offsets, x * 2, mask=offsets < size)


def double(x):
    out = torch.empty_like(x)
    double_kernel[(triton.cdiv(x.numel(), 16),)](x, out, x.numel(), BLOCK=16)
    return out
"""
PRELUDE = "import os, random, time\nimport pytest, torch\nimport mylib\n\n"
TEST_DOUBLE = """
@pytest.mark.double
@pytest.mark.parametrize("shape", [(3,), (5, 8)])
def test_double(shape):
    x = torch.randn(shape)
    torch.testing.assert_close(mylib.double(x), x + x)
"""
TEST_NEGATE = """
@pytest.mark.negate
def test_negate():
    assert mylib.negate(torch.ones(1)).item() == -1
"""


class Library:
    def __init__(self, path, folder="."):
        self.path = path
        self.root = path / folder
        self.root.mkdir(parents=True)
        self.git("init", "--quiet", "--initial-branch=main")
        self.write("kernelfarm.toml", SETTINGS)
        self.write("mylib/__init__.py", "from .double import double\nfrom .negate import negate\n")
        self.write("mylib/double.py", DOUBLE)
        self.write("mylib/negate.py", "def negate(x):\n    return -x\n")
        self.test("tests/test_double.py", TEST_DOUBLE)
        self.test("tests/test_negate.py", TEST_NEGATE)
        self.write("tests/origin.txt", str(path))  # Keeps other tests' stored results from being reused.
        self.commit()

    def git(self, *arguments):
        return subprocess.run(
            ["git", *AUTHOR, *arguments], cwd=self.path, check=True, capture_output=True, text=True
        ).stdout.strip()

    def write(self, file, text):
        (self.root / file).parent.mkdir(parents=True, exist_ok=True)
        (self.root / file).write_text(dedent(text))
        return self

    def test(self, file, text):
        return self.write(file, PRELUDE + dedent(text))

    def edit(self, file, old, new):
        before, after = (self.root / file).read_text().split(old)
        (self.root / file).write_text(before + new + after)
        return self

    def set(self, line):
        (self.root / "kernelfarm.toml").write_text(f"{(self.root / 'kernelfarm.toml').read_text()}{line}\n")
        return self

    def with_plugins(self):
        """Lets this library's jobs load the installed pytest plugins, which tests/conftest.py turns off for speed."""
        self.set('env = { PYTEST_DISABLE_PLUGIN_AUTOLOAD = "" }').commit()
        return self

    def remove(self, *files):
        for file in files:
            (self.root / file).unlink()
        return self

    def commit(self, subject="Change something"):
        self.git("add", "--all")
        self.git("commit", "--quiet", "--allow-empty", "--message", subject)
        return self.git("rev-parse", "HEAD")

    def judge(self, farm, devices=("interpreter",), **request):
        repository = Repository(self.root)
        with preparing(repository, vendors_of(devices), **{"jobs": "accuracy", "ops": "all"} | request) as run:
            return farm.judge(run, repository, lambda _: None)


def preparing(repository, vendors, revision="HEAD", jobs=None, config=None, working_tree=False, **request):
    """Prepares a run from arguments that are named like the command's options."""
    request = RunRequest(head=revision, jobs=parse_jobs(jobs), **request)
    return prepare(repository, request, vendors, config=config, working_tree=working_tree)


def found(report):
    return sorted(
        (finding.kind, finding.op, finding.case.rpartition("/")[2], finding.new) for finding in report.findings
    )


def still_open(report):
    with contextlib.closing(open_store()) as database:
        return [tracked.finding for tracked in Overviews(database).unfixed(report.run.id)]


def stored_comparison(report):
    """The jobs and results of a run that has one kind of job and one device."""
    with contextlib.closing(open_store()) as database:
        return JobStore(database).comparison(JobStore(database).of_run(report.run.id))


def tally(report):
    return {op.op: (op.passed, op.failed, op.skipped) for op in report.ops}
