"""A local run that is watched in a terminal, and stopped by Ctrl-C or by its deadline."""

import contextlib
import json
import os
import pty
import re
import signal
import subprocess

import pytest

from tests.services import KERNELFARM, kernelfarm, kernelfarm_in_process, processes_in, stored_report

pytestmark = pytest.mark.usefixtures("home")


def read_until(terminal, text=None):
    """Returns the terminal's output without its escape codes, up to `text` or else up to its end."""
    seen = b""
    with contextlib.suppress(OSError):  # Linux answers EIO once the last process has closed the terminal.
        while not (text and text.encode() in seen):
            seen += os.read(terminal, 65536)
    return re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", seen.decode(errors="replace"))


def test_a_terminal_shows_a_confirmed_failure_and_ctrl_c_reports_it(library, home):
    library.set('benchmarks = ["benchmarks"]')
    library.test("benchmarks/test_negate.py", "def test_hang():\n    time.sleep(600)").commit()
    library.edit("mylib/negate.py", "-x", "+x").commit()
    plan = ("plan", "--repo", library.root, "--device", "interpreter")
    assert "Estimated time on interpreter: perhaps" in kernelfarm_in_process(*plan)

    terminal, its_end = pty.openpty()
    command = [KERNELFARM, "run", "--device", "interpreter"]
    options = {"stdout": its_end, "stderr": its_end, "env": os.environ | {"TERM": "xterm", "COLUMNS": "140"}}
    with subprocess.Popen(command, cwd=library.root, process_group=0, **options) as run:
        os.close(its_end)
        shown = read_until(terminal, "confirmed new failure") + read_until(terminal, "performance of the head")
        os.killpg(run.pid, signal.SIGINT)  # Ctrl-C signals the whole process group.
        report = read_until(terminal)
    os.close(terminal)

    assert re.search(r"interpreter .*\d of \d jobs done, (about|perhaps) \d+ \w+ left; \w+ of the head", shown)
    assert "✗ confirmed new failure: negate on interpreter: tests/test_negate.py::test_negate" in shown
    assert "the run was interrupted" in report
    assert "; no benchmark ran." in " ".join(report.split())
    assert re.search(r"interpreter took [\d.]+ s: import [\d.]+ s, compile .*, test .*, timing .*, waiting", report)
    assert (run.returncode, report.splitlines()[-1], processes_in(home)) == (130, "REGRESSED  1 new failure", [])
    stored = stored_report(1)
    spent = stored["time"]["interpreter"]
    assert (stored["verdict"], spent["import"] > 0, spent["unreported"] > 0) == ("regressed", True, True)
    assert json.loads(kernelfarm_in_process(*plan, "--json"))["estimates"]["interpreter"]["seconds"] > 0


def test_a_deadline_ends_a_run_as_incomplete(library, home):
    library.test("tests/test_hang.py", "def test_hang():\n    time.sleep(600)").commit()
    done = kernelfarm("run", "--device", "interpreter", "--deadline", 2, "--json", cwd=library.root)
    report = json.loads(done.stdout)
    assert (done.returncode, report["verdict"], processes_in(home)) == (3, "incomplete", [])
    assert report["problems"] == ["interpreter: the run reached its deadline of 2 s"]
    assert stored_report(1) == report
