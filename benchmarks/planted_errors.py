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
KERNEL = """

from triton.language.extra import libdevice


@triton.jit
def planted(ptr):
    {}
"""
LAUNCH = "    planted[(1,)](torch.empty(2**15, device=grad_output.device), num_warps=16)\n"
LARGE_BLOCK = """rows, inner, columns = tl.arange(0, 64)[:, None], tl.arange(0, 512), tl.arange(0, 16)[None, :]
    left, right = tl.load(ptr + rows * 512 + inner[None, :]), tl.load(ptr + inner[:, None] * 16 + columns)
    tl.store(ptr + rows * 16 + columns, tl.dot(left, right))"""
# The body of a kernel that the op also launches, and the targets that must report it.
PLANTED = {
    "a function that AMD lacks": ("tl.store(ptr, libdevice.rcbrt(tl.load(ptr)))", {GFX942}),
    "an fp8 type that sm80 lacks": ("tl.store(ptr, tl.load(ptr).to(tl.float8e4nv).to(tl.float32))", {SM80}),
    "a block too large for 64 KiB of shared memory": (LARGE_BLOCK, {GFX942}),
}


def plant(library: Path, title: str, body: str) -> None:
    git(library, "checkout", "--quiet", "--detach", NEW_OPS[-1])
    before, call, after = (library / FILE).read_text().partition("    return _logit_backward_impl(")
    (library / FILE).write_text(before + LAUNCH + call + after + KERNEL.format(body))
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
        for title, (body, wanted) in PLANTED.items():
            plant(library, title, body)
            results.append(is_right(title, "HEAD", wanted))
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
