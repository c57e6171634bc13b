"""Compiles a sample of FlagGems' ops without a card, and checks each error with a script that uses only Triton.

    python -m benchmarks.compiling FLAGGEMS --python PYTHON --device compile-sm80,compile-gfx942
    python -m benchmarks.compiling FLAGGEMS --python NEW --base-python OLD --device compile-sm80

The second form reports only the errors that are new under NEW.
"""

import argparse
import json
import os
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

SETTINGS = """
preset = "flaggems"
benchmarks = []
test_args = ["--ref=cpu", "--quick"]
plain_ops = []
timeout = 120
"""
# To save time, only the first cases of each test are compiled.
CONFTEST = """
from itertools import groupby, islice

def pytest_collection_modifyitems(items):
    tests = groupby(items, lambda item: item.nodeid.partition("[")[0])
    items[:] = [item for _, cases in tests for item in islice(cases, 2)]
"""


def git(folder: Path, *arguments: str | Path) -> None:
    identity = "-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.org"
    subprocess.run(["git", "-C", folder, *identity, *arguments], check=True)


def copy_without_history(library: Path, copy: Path) -> None:
    """A root commit has no base, so its kernels are compiled once and all of its errors are reported."""
    git(copy.parent, "clone", "--quiet", "--shared", library.resolve(), copy)
    git(copy, "checkout", "--quiet", "--orphan", "sample")
    (copy / "conftest.py").write_text(CONFTEST)
    (copy / "kernelfarm.toml").write_text(SETTINGS)
    git(copy, "add", "conftest.py", "kernelfarm.toml")
    git(copy, "commit", "--quiet", "--message", "A sample")


def timed_run(library: Path, *arguments: str) -> Any:
    """Returns the JSON report of `kernelfarm run`, and prints how long it took."""
    started, cpu_before = time.monotonic(), sum(os.times()[2:4])
    command = [sys.executable, "-m", "farm", "run", "--json", "--repo", str(library), *arguments]
    output = subprocess.run(command, stdout=subprocess.PIPE).stdout
    print(f"{time.monotonic() - started:.0f} s, and {sum(os.times()[2:4]) - cpu_before:.0f} s of CPU time", flush=True)
    return json.loads(output)


def sample(library: Path, size: int) -> list[str]:
    """Draws from the ops that have a test file of their own, with a marker of the op's name."""
    files = {file.stem.removeprefix("test_"): file for file in sorted(library.glob("tests/test_*.py"))}
    ops = [op for op, file in files.items() if f"pytest.mark.{op}\n" in file.read_text()]
    random.Random(0).shuffle(ops)
    return [op for op in ops[:size] if op != "svd"]  # Each of its kernels takes minutes to compile.


def is_confirmed(finding: dict[str, Any], python: str, scratch: Path) -> bool:
    """Whether the finding's script fails, and does so with the compiler's message that was reported."""
    script = scratch / "script.py"
    script.write_text(f"import sys\nsys.modules['torch'] = None\n{finding['detail']}")
    variables = os.environ | {"TRITON_CACHE_DIR": str(scratch / "triton")}
    ended = subprocess.run([python, script], env=variables, capture_output=True, text=True)
    message = finding["message"].rpartition("\n")[0]
    wanted = re.search(r"out of shared memory: it needs [\d,]*\d", message)
    return bool(ended.returncode) and (wanted[0] if wanted else message.splitlines()[0]) in ended.stderr


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("library", type=Path)
    parser.add_argument("--python", default=sys.executable)
    parser.add_argument("--base-python")
    parser.add_argument("--device", required=True)
    parser.add_argument("--ops", type=int, default=135, help="the size of the sample")
    parser.add_argument("--report", type=Path, help="where to keep the run's JSON report")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        copy_without_history(options.library, library := Path(folder, "library"))
        pythons = ["--python", options.python, *(["--base-python", options.base_python] if options.base_python else [])]
        ops = ",".join(sample(library, options.ops))
        report = timed_run(library, *pythons, "--device", options.device, "--ops", ops)
        if options.report:
            options.report.write_text(json.dumps(report))
        for device in report["environments"]:
            own = [op for op in report["ops"] if op["device"] == device]
            states = Counter("error" if op["failed"] else "compiled" if op["compiled"] else "not reached" for op in own)
            found = [each for each in report["findings"] if (each["device"], each["kind"]) == (device, "compile-error")]
            found = [each for each in found if each["new"]]
            # An error is one message at one place, however many cases meet it.
            errors = {each["message"]: each for each in found}
            confirmed = {text for text, each in errors.items() if is_confirmed(each, options.python, Path(folder))}
            print(f"{device}: ops {dict(states)}; {len(confirmed)} of {len(errors)} errors confirmed")
            for cause, number in Counter(each["message"].splitlines()[0] for each in found).most_common():
                print(f"  {number} cases: {cause}")
            for message in sorted(errors.keys() - confirmed):
                print(f"  not confirmed: {message!r}")
        for cause in report["causes"]:
            print(f"One cause, {cause['findings']} findings in {len(cause['ops'])} ops: {cause['cause']}")


if __name__ == "__main__":
    main()
