"""The jobs of a run share a card that has room for several processes, except while one of them times or retries."""

import itertools
import json

from farm.git.repository import Repository
from farm.local.local_farm import LocalFarm
from tests.library import found, preparing
from tests.one_job import PYTHON
from tests.slots import cpu_slot

# Each call notes when it ran. The first try of the test lasts until another job has been seen running at the same time.
NOTING = """
import contextlib, json, os, time

@contextlib.contextmanager
def noting(what):
    start = time.time()
    try:
        yield
    finally:
        with open({file!r}, "a") as file:
            print(json.dumps([what, start, time.time()]), file=file)

def meet_another_job():
    folder = {file!r} + "-met"
    os.makedirs(f"{{folder}}/{{os.getpid()}}")
    deadline = time.time() + 60
    while len(os.listdir(folder)) < 2:
        assert time.time() < deadline, "no other job ran beside this one"
        time.sleep(0.01)

def wait_for_timing_process():
    deadline = time.time() + 60
    while not os.path.exists({file!r} + "-started"):
        assert time.time() < deadline, "the timing process did not start"
        time.sleep(0.01)
"""
TEST = """
from noting import *

@pytest.mark.negate
def test_meeting():
    with noting("test"):
        meet_another_job()
        time.sleep(0.3)
        assert mylib.negate(torch.ones(1)).item() == -1
"""
BENCHMARK = """
from noting import *

@pytest.mark.negate
def test_speed(farm_bench):
    with noting("benchmark"):
        time.sleep(0.3)
        farm_bench(lambda: mylib.negate(torch.ones(4)))
"""


def judge_a_fault(farm, library, notes, jobs):
    library.write("noting.py", NOTING.format(file=str(notes)))
    library.set('benchmarks = ["benchmarks"]\nprocesses = 3').test("benchmarks/test_negate.py", BENCHMARK)
    library.test("tests/test_meeting.py", TEST)
    library.commit()
    library.edit("mylib/negate.py", "-x", "x").commit()
    report = library.judge(farm, jobs=jobs)
    return report, sorted((json.loads(line) for line in notes.read_text().splitlines()), key=lambda span: span[1])


def test_tests_overlap_but_benchmarks_and_retries_have_the_card_alone(farm, library, tmp_path):
    report, spans = judge_a_fault(farm, library, tmp_path / "notes", jobs=None)
    failures = {each.case: each.message for each in report.findings if each.kind == "failure"}
    assert "1.0 == -1" in failures["tests/test_meeting.py::test_meeting"], found(report)
    together = {(one[0], other[0]) for one, other in itertools.combinations(spans, 2) if other[1] < one[2]}
    assert together == {("test", "test")}
    assert [span[0] for span in spans].count("benchmark") == 2
    tests = [span for span in spans if span[0] == "test"]
    retries = tests[-6:]  # Three on each side.
    assert len(tests) >= 9
    assert not any(one is not other and one[1] < other[2] and other[1] < one[2] for one in retries for other in spans)


def test_a_failure_is_retried_before_timing_takes_the_card(farm, library, tmp_path):
    (tmp_path / "notes-met/nobody").mkdir(parents=True)  # Here the test need not wait for another job.
    _, spans = judge_a_fault(farm, library, tmp_path / "notes", "accuracy,performance")
    assert [span[0] for span in spans] == ["test"] * 8 + ["benchmark"] * 2


def test_the_timing_process_starts_during_the_tests_and_waits_for_their_end(library, tmp_path):
    notes = tmp_path / "notes"
    # Compile helpers run the benchmarks too, with caches of their own.
    is_timing = 'os.environ["CACHE"].endswith("benchmarks")'
    library.write("noting.py", NOTING.format(file=str(notes)))
    library.set('benchmarks = ["benchmarks"]\nprocesses = 8\nenv = { CACHE = "{cache}" }')
    library.test("tests/test_meeting.py", TEST.replace("meet_another_job()", "wait_for_timing_process()"))
    benchmark = BENCHMARK.replace('"benchmark"', f'"timing" if {is_timing} else "helper"')
    library.test("benchmarks/test_negate.py", benchmark)
    hook = f"import os\ndef pytest_collection_finish():\n    {is_timing} and open('{notes}-started', 'w').close()\n"
    library.write("benchmarks/conftest.py", hook).commit()
    library.commit()
    repository, request = Repository(library.root), {"jobs": "accuracy,performance", "ops": "negate"}
    with LocalFarm([cpu_slot()], PYTHON) as farm, preparing(repository, {"x86": "x86"}, **request) as run:
        report = farm.judge(run, repository, lambda _: None)
    assert report.verdict == "pass", found(report)
    spans = [json.loads(line) for line in notes.read_text().splitlines()]
    timed = [span for span in spans if span[0] == "timing"]
    assert len(timed) >= 2  # Noise may add paired timing.
    assert not any(one is not other and one[1] < other[2] and other[1] < one[2] for one in timed for other in spans)
