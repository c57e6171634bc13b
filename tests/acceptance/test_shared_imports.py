"""The jobs, lanes and retries of a commit share one import of the library, wherever that is safe."""

import contextlib
from collections import Counter
from unittest.mock import Mock

import pytest
from triton.backends import backends
from triton.backends.nvidia import driver as nvidia

from jobs.machines.vendors import stand_ins
from jobs.probe.template import answering_for_triton
from jobs.runner import Runner
from results.model.job_kinds import JobKind
from results.model.job_results import Results
from results.model.tasks import Task
from tests.library import found
from tests.one_job import PYTHON, outcomes, run_job

BENCHMARK = """
@pytest.mark.double
def test_speed(farm_bench):
    farm_bench(lambda: mylib.double(torch.ones(4)))
"""


def count_imports(library, file):
    counting = f"with open({str(file)!r}, 'a') as file:\n    print(__file__.split('/')[-3], file=file)\n"
    library.edit("mylib/__init__.py", "from .double", f"{counting}from .double")


@pytest.mark.parametrize("processes", [1, 2], ids=["one after another", "ahead of time"])
def test_three_jobs_and_their_retries_import_each_side_twice(farm, library, tmp_path, processes):
    count_imports(library, tmp_path / "imports")
    library.set(f'benchmarks = ["benchmarks"]\nprocesses = {processes}').test("benchmarks/test_double.py", BENCHMARK)
    library.commit()
    library.edit("mylib/negate.py", "-x", "x").commit()
    report = library.judge(farm, jobs=None)
    assert found(report) == [("failure", "negate", "test_negate.py::test_negate", True)]
    assert Counter((tmp_path / "imports").read_text().split()) == {"tree": 2, "base": 2}
    double = next(op for op in report.ops if op.op == "double")
    assert (double.passed, double.benchmarks, double.executed) == (2, 1, double.statements)


def test_the_bases_tests_run_last_so_that_replays_need_no_further_import(farm, library, tmp_path):
    count_imports(library, tmp_path / "imports")
    library.edit("kernelfarm.toml", 'replay.off = ["all"]', "").commit()
    library.edit("mylib/double.py", "x * 2", "x + x").edit("tests/test_double.py", "x + x", "2 * x").commit()
    report = library.judge(farm, ops=None)
    assert [(each.op, each.agreeing > 0, each.tests_notice) for each in report.checks] == [("double", True, True)]
    assert Counter((tmp_path / "imports").read_text().split()) == {"tree": 2, "base": 1}


def test_an_import_that_cannot_be_shared_is_repeated_and_the_report_says_why(farm, library):
    thread = (
        "import threading, time\nthreading.Thread(target=time.sleep, args=[60], name='idle', daemon=True).start()\n"
    )
    library.edit("mylib/__init__.py", "from .double", f"{thread}from .double").commit()
    report = library.judge(farm)
    assert report.verdict == "pass"
    note = "Each process imported the library anew, which is slower, because importing it starts threads, such as idle."
    assert note in report.notes


def test_pyarrow_a_log_file_and_xdist_with_rerunfailures_do_not_prevent_sharing(farm, library, tmp_path):
    library.with_plugins().write("pytest.ini", "[pytest]\naddopts = -n 2 --reruns 2\nlog_file = tests.log\n")
    count_imports(library, tmp_path / "imports")
    library.edit("mylib/__init__.py", "from .double", "import pyarrow\nfrom .double").commit()
    library.edit("mylib/negate.py", "-x", "x").commit()
    assert library.judge(farm).verdict == "regressed"
    assert Counter((tmp_path / "imports").read_text().split()) == {"tree": 1, "base": 1}


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    with contextlib.closing(Runner(stand_ins()["interpreter"], PYTHON, tmp_path_factory.mktemp("slot"))) as running:
        yield running


@pytest.mark.parametrize(
    ("at_import", "reason"),
    [
        ("kept = open(__file__)", "leaves tests/test_it.py open"),
        ("kept = open('/dev/zero')", "starts the device"),
        ("import tempfile; kept = tempfile.TemporaryDirectory()", "makes a temporary folder"),
        ("pathlib.Path(os.environ['OWN'], 'tuning.db').touch()", "writes to its cache folder"),
        ("pathlib.Path(os.environ['OWN']).resolve()", "resolves the path of its cache folder"),
        ("import numpy; numpy.ones((300, 300)) @ numpy.ones((300, 300))", None),
    ],
)
def test_what_keeps_an_import_from_being_shared(runner, at_import, reason):
    results = Results()
    tries = run_job(runner, f"{at_import}\ndef test_it(): pass", results=results, env=(("OWN", "{cache}"),))
    assert (outcomes(tries), results.unshared_import) == ({"test_it": "passed"}, reason)


def test_each_fork_has_its_own_cache_folder_and_output(runner, tmp_path):
    tests = f"""
    import subprocess
    CACHE = pathlib.Path(os.environ["OWN"], "tuning")
    CACHE.mkdir(exist_ok=True)
    IMPORTED_BY = os.getpid()

    @pytest.mark.parametrize("number", range(8))
    def test_it(number):
        assert os.getpid() != IMPORTED_BY
        subprocess.run(["touch", CACHE / str(os.getpid())], check=True)
        assert os.listdir(os.environ["OWN"] + "/tuning") == [str(os.getpid())]
        pathlib.Path({str(tmp_path)!r}, str(os.getpid())).touch()
        for _ in range(20):
            os.write(1, b"%d" % number)
            time.sleep(0.002)
        assert os.pread(1, 100, 0) == b"%d" % number * 20
    """
    results = Results()
    run_job(runner, tests, results=results, env=(("OWN", "{cache}"),), processes=2, name="own")
    assert [each.message or each.outcome for each in results.tries] == ["passed"] * 8
    assert len(list(tmp_path.iterdir())) == 2


def test_a_fork_that_dies_with_a_lock_from_the_import_blocks_no_other(runner):
    tests = """
    import multiprocessing
    LOCK = multiprocessing.Lock()
    def test_a():
        with LOCK:
            os.abort()
    def test_b():
        assert LOCK.acquire(block=False)
        assert not LOCK.acquire(block=False)
    """
    results = Results()
    tries = run_job(runner, tests, results=results)
    assert (tries["test_a"].outcome, tries["test_b"].outcome, results.unshared_import) == ("crashed", "passed", None)


def test_a_crash_costs_one_case_and_no_further_import(runner, tmp_path):
    tests = f"""
    pathlib.Path({str(tmp_path)!r}, str(os.getpid())).touch()
    def test_a(): os.abort()
    def test_b(): pass
    """
    tries = run_job(runner, tests)
    assert (tries["test_a"].outcome, tries["test_b"].outcome) == ("crashed", "passed")
    assert "tests/test_it.py:4" in tries["test_a"].message
    assert len(list(tmp_path.iterdir())) == 1


def test_shards_and_their_lanes_run_each_case_exactly_once(runner):
    tests, shards = "@pytest.mark.parametrize('n', range(40))\ndef test_it(n): pass", [Results(), Results()]
    for shard, results in enumerate(shards):
        run_job(runner, tests, task=Task(kind=JobKind.ACCURACY, shard=shard, shards=2), results=results, processes=2)
    numbers = [[int(each.case.params[0][1]) for each in results.tries] for results in shards]
    assert sorted(numbers[0] + numbers[1]) == list(range(40))
    assert min(map(len, numbers)) > 10


def test_an_import_learns_the_cards_shared_memory_from_triton_without_starting_the_card(monkeypatch):
    def not_started(_):
        raise RuntimeError("initialization error")

    monkeypatch.setattr(nvidia, "CudaUtils", lambda: Mock(get_device_properties=not_started))  # It needs libcuda.
    with answering_for_triton({"max_shared_mem": 232448}):
        driver = backends["nvidia"].driver()
        assert driver.utils.get_device_properties(0) == {"max_shared_mem": 232448}
    for each in (driver, backends["nvidia"].driver()):
        assert each.utils.get_device_properties is not_started


def test_the_setting_turns_sharing_off(runner):
    tests = "IMPORTED_BY = os.getpid()\ndef test_it(): assert os.getpid() == IMPORTED_BY"
    assert outcomes(run_job(runner, tests, share_imports=False)) == {"test_it": "passed"}
