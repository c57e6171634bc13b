"""Libraries as people really lay them out, and tests that misbehave."""

import pytest

from farm.runs.scheduler import Scheduler
from tests.library import found, tally

WELL = {"double": (2, 0, 0), "negate": (1, 0, 0)}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "import unittest\nclass Ünï(unittest.TestCase):\n    def test_é(self):\n        self.assertTrue(1)",
            (1, 0, 0),
        ),
        ("@pytest.mark.parametrize('x', [1, 1, '\\ud800::\\0', float('nan')])\ndef test_it(x):\n    pass", (4, 0, 0)),
        ("def test_it():\n    os.chdir('/')\n    print('x' * 3_000_000)\n    assert 0, '\\ud800' * 99_999", (0, 1, 0)),
        ("def test_it():\n    input()", (0, 1, 0)),
        ("def test_it():\n    raise KeyboardInterrupt", (0, 1, 0)),
        ("def test_it():\n    os.closerange(3, 999)", (0, 1, 0)),
        ("def test_it():\n    os.kill(os.getppid(), 9)\n    time.sleep(9)", (0, 1, 0)),
        ("@pytest.fixture\ndef f():\n    yield\n    1 / 0\ndef test_it(f):\n    pass", (0, 1, 0)),
        (
            "def test_it():\n    import threading\n    threading.Thread(target=time.sleep, args=[600]).start()",
            (1, 0, 0),
        ),
        ("def test_it():\n    import multiprocessing as m\n    assert m.Pool(1).map(abs, [-1]) == [1]", (1, 0, 0)),
        ("@pytest.mark.xfail\ndef test_it():\n    1 / 0", (0, 0, 1)),
        ("@pytest.mark.parametrize('x', [])\ndef test_it(x):\n    pass", (0, 0, 1)),
    ],
)
def test_an_odd_test_disturbs_no_other(library, farm, text, expected):
    library.test("tests/test_a.py", text).commit()
    report = library.judge(farm, jobs="accuracy,coverage")
    assert (tally(report), report.problems) == (WELL | {"a": expected}, ())


def test_a_file_that_starts_to_skip_itself_loses_its_tests(library, farm):
    library.edit(
        "tests/test_negate.py", "import mylib\n", "import mylib\npytest.importorskip('nothing_like_it')\n"
    ).commit()
    report = library.judge(farm, ops=None)
    assert (report.verdict, found(report)) == (
        "regressed",
        [("lost-test", "negate", "test_negate.py::test_negate", True)],
    )


@pytest.mark.parametrize(
    ("moves", "source", "tests"),
    [
        ({"mylib": "src/mylib"}, "src", "tests"),
        ({"mylib": "python/mylib"}, "python/mylib", "tests"),
        ({"tests": "mylib/tests"}, "mylib", "mylib/tests"),
        ({"tests": "mylib/checks"}, "mylib", "mylib"),
        ({}, ".", "."),
    ],
)
def test_common_layouts_of_source_and_tests_work(library, farm, moves, source, tests):
    for old, new in moves.items():
        (library.root / new).parent.mkdir(exist_ok=True)
        (library.root / old).rename(library.root / new)
    library.write("kernelfarm.toml", f'name = "laid out"\nsource = ["{source}"]\ntests = ["{tests}"]').commit()
    library.edit(next(library.root.rglob("mylib/double.py")), "x * 2", "x * 3").commit()
    report = library.judge(farm, ops=None, jobs=None)
    assert (report.verdict, tally(report), report.problems) == ("regressed", {"double": (0, 2, 0)}, ())
    assert [(each.file.rpartition("/")[2], each.missed) for each in report.coverage] == [("double.py", ())]


def test_benchmarks_inside_the_tests_folder_run_only_as_benchmarks(library, farm):
    library.set('benchmarks = ["tests/speed"]')
    library.test(
        "tests/speed/test_speed.py", "@pytest.mark.double\ndef test_it(farm_bench):\n    farm_bench(list)"
    ).commit()
    library.commit()
    report = library.judge(farm, jobs=None)
    assert (report.verdict, tally(report), len(report.benchmarks)) == ("pass", WELL, 1)


def test_a_renamed_test_file_is_no_loss_under_selection(library, farm):
    library.git("mv", "tests/test_double.py", "tests/test_pointwise.py")
    library.commit()
    report = library.judge(farm, ops=None, jobs=None)
    assert (report.verdict, found(report), tally(report)) == ("pass", [], {"double": (2, 0, 0)})


def test_a_new_op_with_its_tests_passes(library, farm):
    library.write("mylib/gelu.py", "def gelu(x):\n    return x").edit(
        "mylib/__init__.py", "from .negate", "from .gelu import gelu\nfrom .negate"
    )
    library.test("tests/test_gelu.py", "@pytest.mark.gelu\ndef test_it():\n    assert mylib.gelu(1)").commit()
    report = library.judge(farm, ops=None, jobs=None)
    assert (report.verdict, found(report), tally(report)) == ("pass", [], {"gelu": (1, 0, 0)})


def test_selection_finds_a_deleted_test_beside_an_unrelated_broken_file(library, farm):
    library.write("tests/test_a.py", "1 / 0").commit()
    library.remove("tests/test_negate.py").commit()
    assert found(library.judge(farm, ops=None, jobs=None)) == [
        ("coverage-drop", "negate", "negate.py:2", True),
        ("lost-test", "negate", "test_negate.py::test_negate", True),
    ]


def test_a_tests_folder_without_an_init_is_the_librarys_and_not_ours(library, farm):
    library.write("tests/helpers.py", "").test(
        "tests/test_a.py", "import tests.helpers\ndef test_it():\n    pass"
    ).commit()
    assert found(library.judge(farm)) == []


def test_a_local_run_may_outlast_the_time_that_a_farm_waits_for_a_worker(library, farm, monkeypatch):
    watch = Scheduler.watch_workers

    def an_hour_later(scheduler):
        scheduler._watching_since = float("-inf")
        scheduler._offline_since = {key: since - 3600 for key, since in scheduler._offline_since.items()}
        watch(scheduler)

    monkeypatch.setattr(Scheduler, "watch_workers", an_hour_later)
    report = library.judge(farm, ops="negate")
    assert (report.verdict, report.problems) == ("pass", ())
