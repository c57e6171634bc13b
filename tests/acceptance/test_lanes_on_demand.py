"""On a card, a job's first process takes over the lanes that are not needed, and paired timing ends its test early."""

import contextlib

import pytest

from jobs.processes import shares
from jobs.runner import Runner
from results.model.job_kinds import JobKind
from results.model.job_results import Results
from results.model.tasks import PairedTest, Task
from tests.one_job import PYTHON, run_job
from tests.slots import cpu_slot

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
