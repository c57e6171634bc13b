"""Gives a `Runner` a job directly, without a coordinator."""

import hashlib
import os
import sys
from textwrap import dedent

from results.model.job_kinds import JobKind
from results.model.job_results import Results
from results.model.settings import Settings
from results.model.tasks import Lease, Task, TreeEntry

PYTHON = os.environ.get("LIBRARY_PYTHON", sys.executable)


class Files:
    """A commit's files by path. A text that begins with `-> ` is a link."""

    def __init__(self, files):
        self.entries, self._contents = [], {}
        for path, text in files.items():
            content = dedent(text).removeprefix("-> ").encode()
            blob = hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
            self.entries.append(TreeEntry(path=path, mode="120000" if text.startswith("-> ") else "100644", blob=blob))
            self._contents[blob] = content

    def tree(self, *, base=False):
        return self.entries

    def blobs(self, names):
        return [(name, self._contents[name]) for name in names]


def run_job(runner, tests, /, *, untrusted=False, kind=JobKind.ACCURACY, task=None, results=None, files=(), **settings):
    """Runs a job on a library whose only test file is `tests`. Returns each test's try by the test's name."""
    results = Results() if results is None else results
    settings = Settings(**{"name": "lib", "source": ("lib",), "tests": ("tests",), "ops": "file"} | settings)
    lease = Lease(job=1, attempt=1, root=".", settings=settings, task=task or Task(kind=kind), untrusted=untrusted)
    usual = {"lib/__init__.py": "", "tests/test_it.py": "import os, sys, time, pathlib, pytest, lib\n" + dedent(tests)}
    runner.run(lease, Files(usual | dict(files)), results.extend)
    return {each.case.test: each for each in results.tries}


def outcomes(tries):
    return {test: each.outcome.value if not each.outcome.is_bad else each.message for test, each in tries.items()}
