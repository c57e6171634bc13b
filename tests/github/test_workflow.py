import os
import shutil
import subprocess
from pathlib import Path

import yaml

from tests.services import KERNELFARM, ROOT, need

WORKFLOW = ROOT / "deploy/github-workflow.yml"


def test_actionlint_finds_nothing():
    program = need(shutil.which("actionlint"), "actionlint is not installed")
    done = subprocess.run([program, *ROOT.glob("deploy/github-*.yml")], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


def test_its_script_gives_the_verdict_and_the_comments_text(library, home, tmp_path):
    (script,) = [
        step["run"] for step in yaml.safe_load(WORKFLOW.read_text())["jobs"]["judge"]["steps"] if "run" in step
    ]

    def judge(base):
        variables = {"BASE": base, "RUNNER_TEMP": str(tmp_path), "GITHUB_STEP_SUMMARY": str(tmp_path / "summary")}
        variables["PATH"] = f"{Path(KERNELFARM).parent}:{os.environ['PATH']}"
        command = ["bash", "-eo", "pipefail", "-c", script]  # As `shell: bash` does.
        done = subprocess.run(command, cwd=library.path, env=os.environ | variables, capture_output=True)
        return done.returncode, (tmp_path / "kernelfarm.md").read_text()

    library.git("update-ref", "refs/remotes/origin/main", "HEAD")
    head = library.edit("mylib/negate.py", "-x", "x").commit()
    status, text = judge("refs/heads/main")  # A merge queue gives the whole ref, and a pull request its name.
    assert (status, text) == (1, (tmp_path / "summary").read_text())
    assert text.startswith(f"### Kernelfarm: regressed at `{head[:10]}` (1 new failure)")
    assert judge("missing") == (2, "### Kernelfarm: no verdict. See the workflow's log.\n")
