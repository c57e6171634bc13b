"""On a card, a job's lanes take over each other's cases, and paired timing ends its test early."""

import contextlib

import pytest

from jobs.processes import shares
from jobs.runner import Runner
from results.model.job_kinds import JobKind
from results.model.job_results import Results
from results.model.tasks import PairedTest, Task
from tests.library import DOUBLE
from tests.one_job import PYTHON, run_job
from tests.slots import STAND_IN_DRIVER, cpu_slot

TESTS = """
@pytest.fixture(scope="session", autouse=True)
def once():
    assert not os.environ.get("WAS_SET_UP")
    os.environ["WAS_SET_UP"] = "1"

@pytest.mark.parametrize("n", range(40))
def test_it(n):
    folder = pathlib.Path({folder!r})
    (folder / f"{{n}} {{os.getpid()}}").touch(exist_ok=False)
    {body}
"""


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    with contextlib.closing(Runner(cpu_slot(), PYTHON, tmp_path_factory.mktemp("slot"))) as running:
        yield running


def run_tests(runner, folder, body):
    """Returns the number of processes that ran cases, and the cases that did not pass."""
    results = Results()
    run_job(runner, TESTS.format(folder=str(folder), body=body), results=results, processes=4)
    cases, processes = zip(*(file.name.split() for file in folder.iterdir()), strict=True)
    assert sorted(map(int, cases)) == list(range(40))
    assert results.expected == len(results.tries) == 40
    return len(set(processes)), [each.case.params for each in results.tries if each.outcome != "passed"]


def test_quick_tests_need_one_process(runner, tmp_path, monkeypatch):
    monkeypatch.setattr(shares, "START_SECONDS", 600)
    assert run_tests(runner, tmp_path, "pass") == (1, [])


def test_a_crash_in_a_share_that_was_taken_over_costs_one_case(runner, tmp_path, monkeypatch):
    monkeypatch.setattr(shares, "START_SECONDS", 600)
    _, failed = run_tests(runner, tmp_path, "len(os.listdir(folder)) == 25 and os._exit(3)")
    assert len(failed) == 1


def test_a_crash_in_the_last_case_of_a_share_loses_no_later_share(runner, tmp_path, monkeypatch):
    monkeypatch.setattr(shares, "START_SECONDS", 600)
    _, failed = run_tests(runner, tmp_path, "os._exit(3)")
    assert len(failed) == 40


def test_every_case_runs_although_the_template_dies(runner, tmp_path, monkeypatch):
    monkeypatch.setattr(shares, "START_SECONDS", 600)
    tests = f"""
    @pytest.mark.parametrize("n", range(40))
    def test_it(n):
        if n > 20 and not (killed := pathlib.Path({str(tmp_path)!r}, "killed")).exists():
            killed.touch()
            watcher = pathlib.Path(f"/proc/{{os.getppid()}}/stat").read_text()
            os.kill(int(watcher.rpartition(")")[2].split()[1]), 9)
            time.sleep(60)
    """
    run_job(runner, tests, results=(results := Results()), processes=4)
    assert [each.outcome for each in results.tries] == ["passed"] * 40
    assert len({each.case.id for each in results.tries}) == results.expected == 40


def test_the_other_lanes_relieve_one_whose_first_case_is_slow(runner, tmp_path, monkeypatch):
    monkeypatch.setattr(shares, "START_SECONDS", 0.05)
    # Each lane has about ten cases, so 35 can run meanwhile only if most of the slow lane's are taken over.
    body = """try:
        os.mkdir(f"{folder}-slow")
    except FileExistsError:
        return
    while len(os.listdir(folder)) < 35:
        time.sleep(0.01)"""
    assert run_tests(runner, tmp_path, body)[1] == []


def test_the_recorded_calls_do_not_depend_on_which_process_runs_a_share(runner, monkeypatch):
    tests = """
    import torch

    @pytest.mark.parametrize("n", range(1, 41))
    def test_it(n):
        lib.scaled(torch.ones(2, 2), n)
    """
    library = f"{DOUBLE}\n\ndef scaled(x, factor):\n    return double(x) * factor\n"
    files, recorded = {"lib/__init__.py": library, "tests/conftest.py": f"{STAND_IN_DRIVER}install()"}, []
    for seconds in (600, 0.01):
        monkeypatch.setattr(shares, "START_SECONDS", seconds)
        run_job(runner, tests, results=(results := Results()), files=files, processes=4)
        recorded.append({call.id for call in results.calls})
    assert recorded[0] == recorded[1] != set()


def test_slow_tests_get_every_lane(runner, tmp_path, monkeypatch):
    monkeypatch.setattr(shares, "START_SECONDS", 0.05)
    waits = "while len({name.split()[1] for name in os.listdir(folder)}) < 4: time.sleep(0.01)"
    assert run_tests(runner, tmp_path, waits) == (4, [])


def test_a_paired_process_makes_no_more_inputs_after_its_last_case(runner, tmp_path):
    benchmark = f"""
    def test_it(farm_bench):
        for name in "abcd":
            pathlib.Path({str(tmp_path)!r}, name).touch()
            farm_bench(lambda: None, name=name)
    """
    test = "tests/test_it.py::test_it"
    timed = PairedTest(head=test, base=test, ops=("it",), names=(("b", "b"),))
    results, task = Results(), Task(kind=JobKind.PERFORMANCE, paired=True, timed=(timed,))
    run_job(runner, benchmark, task=task, results=results, benchmarks=("tests",), tests=())
    assert [(pair.benchmark, pair.void) for pair in results.pairs] == [(f"{test}::b", None)]
    assert sorted(file.name for file in tmp_path.iterdir()) == ["a", "b", "c"]
