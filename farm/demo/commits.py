"""Builds the demo's git repository. Its commits have fixed dates, so they have the same hashes every time."""

import os
import shutil
import subprocess
from dataclasses import dataclass, replace
from pathlib import Path

from farm.errors import BadInput

SETTINGS = """\
name = "demo"
source = ["kernels"]
tests = ["kernels/tests"]
benchmarks = ["kernels/benchmarks"]
timing_budget = 1  # One look at each op: enough for the planted slowdown, and quick.
"""
CONFORMANCE = """
[conformance]
module = "kernels"
ops = { pow_scalar = "pow.Scalar", addmm = [], topk = [] }
when = "sweeps"
"""
FIRST_COMMIT_TIME = 1_767_258_000
LEFT_OUT = ("__pycache__", ".*", "thorough")  # The thorough tests would take the interpreter minutes.


@dataclass(frozen=True, kw_only=True)
class DemoCommit:
    subject: str
    planted: str = ""  # Describes the planted fault to the user. The verdict does not see it.
    op: str = "all"
    jobs: str | None = None  # As for `--jobs`. Default: every kind of job.
    file: str = ""
    old: str = ""
    new: str = ""

    def fix(self, subject: str) -> "DemoCommit":
        return replace(self, subject=subject, planted="", old=self.new, new=self.old)


HARMLESS = DemoCommit(
    subject="Explain the default of eps",
    op="logit",
    file="kernels/ops/logit.py",
    old="clamped to [eps, 1 - eps].",
    new="clamped to [eps, 1 - eps]; by default not.",
)
WRONG = DemoCommit(
    subject="Simplify the clamp in logit",
    planted="a wrong result",
    op="logit",
    file="kernels/ops/logit.py",
    old="tl.where(above, eps, q))",
    new="tl.where(above, 1 - eps, q))",
)
UNTESTED = DemoCommit(
    subject="Let logit take eps as a tensor",
    planted="an untested branch",
    op="logit",
    file="kernels/ops/logit.py",
    old="    return launch(logit_kernel",
    new="    if isinstance(eps, torch.Tensor):\n        eps = eps.item()\n    return launch(logit_kernel",
)
TESTED = DemoCommit(
    subject="Test logit with eps as a tensor",
    op="logit",
    file="kernels/tests/test_logit.py",
    old="def test_transposed_and_sliced():",
    new=(
        "def test_eps_as_a_tensor():\n"
        "    x = torch.rand(8, device=DEVICE)\n"
        "    torch.testing.assert_close(logit(x, torch.tensor(0.25)), logit(x, 0.25))\n\n\n"
        "def test_transposed_and_sliced():"
    ),
)
COPY = DemoCommit(
    subject="Protect the input of pow_scalar",
    planted="a needless copy",
    op="pow_scalar",
    file="kernels/ops/pow_scalar.py",
    old="launch(pow_scalar_kernel, exponent,",
    new="launch(pow_scalar_kernel, exponent.clone(),",
)
WRONG_FOR_ONE = DemoCommit(
    subject="Drop the sign of the base on Iluvatar",
    planted="a wrong result for one vendor",
    op="pow_scalar",
    file="kernels/vendors/iluvatar.py",
    old="generic.pow_scalar(base, exponent",
    new="generic.pow_scalar(abs(base), exponent",
)
WRONG_LAYOUT = DemoCommit(
    subject="Specialise addr_ for contiguous rows",
    planted="a wrong result for a layout that no test has",
    op="addr_",
    jobs="accuracy",
    file="kernels/ops/addr.py",
    old="*x.stride(), *left",
    new="*((n, 1) if x.stride(1) == 1 else x.stride()), *left",
)
STEPS = (
    DemoCommit(subject="Add six ops, with a subset of their cases"),
    HARMLESS,
    WRONG,
    WRONG.fix("Fix the upper clamp in logit"),
    UNTESTED,
    COPY,
    WRONG_FOR_ONE,
    WRONG_FOR_ONE.fix("Restore negative bases on Iluvatar"),
    COPY.fix("Remove the copy from pow_scalar"),
    TESTED,
    WRONG_LAYOUT,
    WRONG_LAYOUT.fix("Respect the row stride in addr_"),
)
UNSEEN_BY_TESTS = (
    DemoCommit(
        subject="Round the logarithm of the base",
        planted="an error that grows",
        op="pow_scalar",
        jobs="accuracy",
        file="kernels/ops/pow_scalar.py",
        old="head, log - head",
        new="head, round(log - head, 11)",
    ),
    DemoCommit(
        subject="Let a block past the end leave at once",
        planted="a kernel line that is never reached",
        op="logit",
        jobs="coverage",
        file="kernels/ops/logit.py",
        old="    inside = offsets < size\n",
        new="    if tl.program_id(0).to(INDEX) * BLOCK >= size:\n        return\n    inside = offsets < size\n",
    ),
    DemoCommit(
        subject="Leave logit in float64 to torch",
        planted="a fallback",
        op="logit",
        jobs="accuracy",
        file="kernels/ops/logit.py",
        old="    return launch(logit_kernel",
        new=(
            "    if input.dtype == torch.float64:\n"
            "        return torch.logit(input, eps, out=out)\n"
            "    return launch(logit_kernel"
        ),
    ),
    DemoCommit(
        subject="Skip addr_ where alpha is 0",
        planted="a wrong result that no test has",
        jobs="accuracy",
        file="kernels/ops/addr.py",
        old="    if x.numel():",
        new="    if x.numel() and alpha != 0:",
    ),
)


def library_source() -> Path:
    """The example library is package data in a wheel, and a top-level folder in a checkout."""
    packaged = Path(__file__).parent / "data" / "kernels"
    return packaged if packaged.is_dir() else Path(__file__).parents[2] / "kernels"


def build(folder: Path, *, full: bool = False) -> list[tuple[DemoCommit, str]]:
    """Builds the repository, and returns each step with the hash of its commit."""
    if folder.exists() and any(folder.iterdir()) and not (folder / ".git" / "kernelfarm-demo").exists():
        raise BadInput(f"{folder} is not the demo's own. Move it, or set KERNELFARM_HOME to another folder.")
    shutil.rmtree(folder, ignore_errors=True)
    (folder / ".git").mkdir(parents=True)
    (folder / ".git" / "kernelfarm-demo").touch()
    shutil.copytree(library_source(), folder / "kernels", ignore=shutil.ignore_patterns(*LEFT_OUT))
    (folder / "kernelfarm.toml").write_text(SETTINGS + CONFORMANCE * full)
    _git(folder, 0, "init", "--quiet", "--initial-branch=main")
    commits = []
    for number, step in enumerate(STEPS + UNSEEN_BY_TESTS * full):
        if step.file:
            before, after = (folder / step.file).read_text().split(step.old)
            (folder / step.file).write_text(before + step.new + after)
        _git(folder, number, "add", "--all")
        _git(folder, number, "commit", "--quiet", "--message", step.subject)
        commits.append((step, _git(folder, number, "rev-parse", "HEAD")))
    return commits


def _git(folder: Path, hour: int, *arguments: str) -> str:
    # The user's git hooks, signing and identity must not apply here.
    variables = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    variables |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    who = {
        "NAME": "Kernelfarm demo",
        "EMAIL": "demo@kernelfarm.invalid",
        "DATE": f"{FIRST_COMMIT_TIME + 3600 * hour} +0000",
    }
    variables |= {f"GIT_{role}_{key}": value for role in ("AUTHOR", "COMMITTER") for key, value in who.items()}
    if not shutil.which("git"):
        raise BadInput("git is not installed")
    return subprocess.check_output(["git", *arguments], cwd=folder, env=variables, text=True).strip()
