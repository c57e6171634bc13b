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
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

# To save time, only the first shape and dtype of FlagGems' quick mode are compiled.
SETTINGS = """
preset = "flaggems"
benchmarks = []
test_args = ["--ref=cpu", "--quick", "-k", "not (dtype1 or dtype2 or dtype3 or shape1 or shape2 or shape3)"]
plain_ops = []
timeout = 40
"""


def sample(library: Path, size: int) -> list[str]:
    """Draws from the ops that have a test file of their own, with a marker of the op's name."""
    files = {file.stem.removeprefix("test_"): file for file in sorted(library.glob("tests/test_*.py"))}
    ops = [op for op, file in files.items() if f"pytest.mark.{op}\n" in file.read_text()]
    random.Random(0).shuffle(ops)
    return ops[:size]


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
        (config := Path(folder, "kernelfarm.toml")).write_text(SETTINGS)
        command = [sys.executable, "-m", "farm", "run", "--json", "--repo", options.library, "--config", config]
        command += ["--python", options.python, "--device", options.device]
        command += ["--base-python", options.base_python] if options.base_python else ["--base", "HEAD"]
        started = time.monotonic()
        output = subprocess.run(
            [*command, "--ops", ",".join(sample(options.library, options.ops))], stdout=subprocess.PIPE
        ).stdout
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        print(f"{time.monotonic() - started:.0f} s, and {used.ru_utime + used.ru_stime:.0f} s of CPU time")
        if options.report:
            options.report.write_bytes(output)
        report = json.loads(output)
        for device in report["environments"]:
            ops = [op for op in report["ops"] if op["device"] == device]
            states = Counter("error" if op["failed"] else "compiled" if op["compiled"] else "not reached" for op in ops)
            found = [each for each in report["findings"] if (each["device"], each["kind"]) == (device, "compile-error")]
            found = [each for each in found if each["new"] or not options.base_python]
            # An error is one message at one place, however many cases meet it.
            errors = {each["message"]: each for each in found}
            confirmed = {text for text, each in errors.items() if is_confirmed(each, options.python, Path(folder))}
            print(f"{device}: ops {dict(states)}; {len(confirmed)} of {len(errors)} errors confirmed")
            for cause, number in Counter(each["message"].splitlines()[0] for each in found).most_common():
                print(f"  {number} cases: {cause}")
            for message in sorted(errors.keys() - confirmed):
                print(f"  not confirmed: {message!r}")


if __name__ == "__main__":
    main()
