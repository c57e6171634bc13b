"""A slot's files stay within their limits, and a full disk counts as a fault of the farm and not of the commit."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest

from jobs.faults import JobFault
from jobs.machines.vendors import stand_ins
from jobs.runner import Runner
from results.model.job_results import Results
from tests.one_job import PYTHON, outcomes, run_job
from tests.services import need

WELL = "def test_well(): pass\n"
FILL = """
def fill():
    with open("filler", "wb", buffering=0) as file:
        while True:
            file.write(bytes(100_000))
"""


def runner_in(folder):
    return contextlib.closing(Runner(stand_ins()["interpreter"], PYTHON, folder))


@pytest.fixture(scope="module")
def small_disk(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small disk")
    mount = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", folder], capture_output=True)
    need(mount.returncode == 0, "mounting a small disk takes root")
    try:
        with pytest.MonkeyPatch.context() as patch, runner_in(folder / "slot") as runner:
            patch.setenv("KERNELFARM_FREE_MB", "1")
            yield folder, runner
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


@pytest.mark.parametrize(
    "body",
    [
        "fill()",
        "try: fill()\n    finally: os.unlink('filler')",
        "try: fill()\n    except OSError: pass\n    assert 0, 'the compiler failed'",
        "try: fill()\n    except OSError: os.abort()",
        "try: fill()\n    except OSError: pass\n    pytest.skip('no compiler')",
    ],
)
def test_a_disk_that_fills_during_a_case_fails_no_case(small_disk, body):
    _, runner = small_disk
    results = Results()
    with pytest.raises(JobFault, match="disk is full"):
        run_job(runner, f"{FILL}{WELL}def test_it():\n    {body}", results=results)
    assert {each.outcome for each in results.tries} <= {"passed"}
    assert outcomes(run_job(runner, WELL)) == {"test_well": "passed"}


def test_a_slot_takes_no_jobs_while_something_else_fills_its_disk(small_disk):
    folder, runner = small_disk
    with pytest.raises(JobFault, match="disk is full"):
        run_job(runner, "#" * 9_000_000)
    with pytest.raises(OSError, match="No space"):
        (folder / "other").write_bytes(bytes(9_000_000))
    runner.check()  # It gives up its own files first.
    with pytest.raises(OSError, match="No space"):
        (folder / "more").write_bytes(bytes(9_000_000))
    for attempt in (runner.check, lambda: run_job(runner, WELL)):
        with pytest.raises(JobFault, match=r"disk is full: .* has 0 MB free"):
            attempt()
    (folder / "more").unlink()
    assert runner.check().origin == "interpreted"


def test_output_checkouts_and_caches_are_bounded(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELFARM_OUTPUT_MB", "1")
    endless = "def test_endless():\n    while True:\n        print('x' * 10_000)\n        time.sleep(0.001)\n"
    hoard = "def test_hoard():\n    pathlib.Path(os.environ['CACHE'], 'hoard').write_bytes(bytes(50_000))\n"
    with runner_in(tmp_path) as runner:
        tries = run_job(runner, endless + hoard, name="old", env=(("CACHE", "{cache}"),))
        assert (tries["test_endless"].outcome, tries["test_hoard"].outcome) == ("crashed", "passed")
        assert "printing more than 1 MB" in tries["test_endless"].detail

        tries = run_job(runner, endless + WELL, test_args=("-s",), timeout=2)
        assert (tries["test_endless"].outcome, tries["test_well"].outcome) == ("timed-out", "passed")
        log = (tmp_path / "lanes/0/job-1.log").stat()
        assert log.st_blocks * 512 < min(4e6, log.st_size - 1e6)

        assert list(tmp_path.rglob("hoard"))
        used = sum(path.stat().st_size for path in Path(tmp_path, "checkouts/lib").rglob("*") if path.is_file())
        monkeypatch.setenv("KERNELFARM_CHECKOUT_GB", str((used + 1) / 1e9))
        monkeypatch.setenv("KERNELFARM_CACHE_GB", "0.00004")
        runner.check()
        assert (os.listdir(tmp_path / "checkouts"), list(tmp_path.rglob("hoard"))) == (["lib"], [])
