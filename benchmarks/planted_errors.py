"""Times the verdict of three compile-only devices on FlagGems' commits that add one op, and on planted errors.

    python -m benchmarks.planted_errors FLAGGEMS --python PYTHON

Use an empty KERNELFARM_HOME, so that the first run has cold caches. Exits with 1 if an error is missed, or is reported
on a target that does not have it.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from benchmarks.compiling import git, timed_run

SM80, SM90, GFX942 = "compile-sm80", "compile-sm90", "compile-gfx942"
NEW_OPS = ("1ed901cf7", "89bbcf918")  # They add _conj_copy and logit_backward.
FILE = "src/flag_gems/ops/logit_backward.py"
LOGGER = "logger = logging.getLogger(__name__)\n"
LARGE_BLOCK = """

@triton.jit
def staged(ptr, DEPTH: tl.constexpr):
    rows, inner, columns = tl.arange(0, 64)[:, None], tl.arange(0, DEPTH), tl.arange(0, 16)[None, :]
    left, right = tl.load(ptr + rows * DEPTH + inner[None, :]), tl.load(ptr + inner[:, None] * 16 + columns)
    tl.store(ptr + rows * 16 + columns, tl.dot(left, right))
"""
NARROWING = """

@triton.jit
def staged(ptr, DEPTH: tl.constexpr):
    tl.store(ptr, tl.load(ptr).to(tl.float8e4nv).to(tl.float32))
"""
LAUNCH = "    staged[(1,)](torch.empty(2**15, device=grad_output.device), 512, num_warps=16)\n"
# What is added to the op's file, and the targets that must report it.
PLANTED = {
    "a function that AMD's libdevice lacks": (
        "from flag_gems.utils import tl_extra_shim\nroot = tl_extra_shim.rcbrt\n",
        {GFX942},
    ),
    "an fp8 type that sm80 lacks": (NARROWING, {SM80}),
    "a block too large for 64 KiB of shared memory": (LARGE_BLOCK, {GFX942}),
}


def plant(library: Path, title: str, code: str) -> None:
    git(library, "checkout", "--quiet", "--detach", NEW_OPS[-1])
    lines = (library / FILE).read_text().splitlines(keepends=True)
    if "staged" in code:
        lines.insert(1 + next(n for n, line in enumerate(lines) if "logger.debug" in line), LAUNCH)
    (library / FILE).write_text("".join(lines).replace(LOGGER, LOGGER + code))
    git(library, "commit", "--quiet", "--all", "--message", f"Plant {title}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("library", type=Path)
    parser.add_argument("--python", default=sys.executable)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        library, config = Path(folder, "library"), Path(folder, "kernelfarm.toml")
        git(library.parent, "clone", "--quiet", "--shared", "--no-checkout", options.library.resolve(), library)
        config.write_text('preset = "flaggems"')

        def is_right(title: str, commit: str, wanted: set[str]) -> bool:
            print(f"{title}: ", end="")
            arguments = "--config", str(config), "--python", options.python, "--device", f"{SM80},{SM90},{GFX942}"
            report = timed_run(library, commit, *arguments)
            found = {each["device"]: each["message"] for each in report["findings"] if each["kind"] == "compile-error"}
            print(f"  {report['verdict']}; {sum(op['compiled'] for op in report['ops'])} cases compiled; {found}")
            return found.keys() == wanted and report["verdict"] == ("regressed" if wanted else "pass")

        results = [is_right(commit, commit, set()) for commit in NEW_OPS]
        for title, (code, wanted) in PLANTED.items():
            plant(library, title, code)
            results.append(is_right(title, "HEAD", wanted))
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
