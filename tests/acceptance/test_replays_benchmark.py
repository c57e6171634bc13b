"""The benchmark that counts what replays find in many ops, and confirms it with scripts."""

import json
import subprocess
import sys

from tests.services import ROOT


def test_a_wrong_op_is_counted_and_its_script_is_run(library, tmp_path):
    library.edit("kernelfarm.toml", '["all"]', "[]")
    library.edit("mylib/double.py", "torch.empty_like(x)", "torch.empty(x.shape)")
    command = [sys.executable, "-m", "benchmarks.replays", library.root, tmp_path / "found.json", "double", "negate"]
    done = subprocess.run([*command, "--device", "interpreter"], cwd=ROOT, capture_output=True, text=True, check=True)
    assert done.stdout.endswith("1 ops replayed, 1 reported as wrong, 1 of their scripts fail\n")
    (ending,) = json.loads((tmp_path / "found.json").read_text())["scripts"].values()
    assert ending.startswith("AssertionError: Tensor-likes are not close")
