"""Accuracy verdicts for real commits, run through Celery and the probe."""

import psutil
import pytest

from tests.library import TEST_DOUBLE, found, tally

DEVICES = ["interpreter", "interpreter-iluvatar"]
SHAPES = ["test_double.py::test_double[shape=(3,)]", "test_double.py::test_double[shape=(5, 8)]"]


def failing_on(library, tries):
    """A test that fails on these tries of each commit, counted outside the checkout."""
    return library.test(
        "tests/test_moody.py",
        f"""
        @pytest.mark.negate
        def test_moody():
            with open({str(library.path.parent)!r} + "/tries-" + open("side").read(), "a+") as counter:
                counter.write("x")
                assert counter.tell() not in {tries!r}
        """,
    )


def test_a_wrong_result_is_first_new_then_known_and_finally_fixed(library, farm):
    library.edit("mylib/double.py", "x * 2", "x * 3").commit()  # The same length, so old bytecode would pass.
    report = library.judge(farm)
    assert (report.verdict, found(report)) == ("regressed", [("failure", "double", case, True) for case in SHAPES])
    assert report.findings[0].message.startswith("AssertionError: Tensor-likes are not close!")
    assert report.findings[0].detail.startswith("Failed 4 of 4 tries; on the base 0 of 4.")
    assert tally(report) == {"double": (0, 2, 0), "negate": (1, 0, 0)}

    library.edit("mylib/negate.py", "-x", "0 - x").commit()
    report = library.judge(farm)
    assert (report.verdict, found(report)) == ("pass", [("failure", "double", case, False) for case in SHAPES])

    library.edit("mylib/double.py", "x * 3", "x * 2").commit()
    assert found(library.judge(farm)) == []


@pytest.mark.parametrize(
    ("body", "kind", "message"),
    [
        ("import ctypes; ctypes.string_at(0)", "crash", "signal 11 (Segmentation fault) at tests/test_a.py:8"),
        ("os._exit(0)", "crash", "the process exited with status 0"),
        ("pytest.exit('enough')", "crash", "the process exited"),
        ("time.sleep(600)", "timeout", "no end after 3 s at tests/test_a.py:8"),
        (
            "mylib.double = None; raise RuntimeError('CUDA error: an illegal memory access was encountered')",
            "crash",
            "illegal memory access",
        ),
    ],
)
def test_a_case_that_crashes_or_hangs_does_not_affect_the_others(library, farm, body, kind, message):
    library.set("timeout = 3").test("tests/test_a.py", "\n@pytest.mark.negate\ndef test_a():\n    pass\n").commit()
    library.edit("tests/test_a.py", "pass", body).commit()
    report = library.judge(farm)
    assert found(report) == [(kind, "negate", "test_a.py::test_a", True)]
    assert message in report.findings[0].message
    assert tally(report) == {"double": (2, 0, 0), "negate": (1, 1, 0)}


def test_a_process_that_a_case_started_is_killed_even_in_another_session(library, farm, tmp_path):
    library.test(
        "tests/test_a.py",
        f"""
        def test_a():
            import subprocess
            child = subprocess.Popen(["sleep", "600"], start_new_session=True)
            open({str(tmp_path / "pid")!r}, "w").write(str(child.pid))
        """,
    ).commit()
    assert library.judge(farm).verdict == "pass"
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


@pytest.mark.parametrize(
    ("on_base", "on_head", "expected", "verdict"),
    [
        ((), (1,), ("flaky", True), "pass"),
        ((), (1, 3, 5, 7), ("failure", True), "regressed"),
        ((6,), (1, 3, 5, 7), ("flaky", False), "pass"),
        ((1,), range(99), ("failure", True), "regressed"),
    ],
)
def test_retries_tell_flaky_cases_from_new_failures(library, farm, on_base, on_head, expected, verdict):
    failing_on(library.write("side", "base"), on_base).commit()
    failing_on(library.write("side", "head"), on_head).commit()
    report = library.judge(farm)
    assert [(finding.kind, finding.new) for finding in report.findings] == [expected]
    assert report.verdict == verdict


def test_a_failure_that_depends_on_earlier_cases_is_not_flaky(library, farm):
    first_size_forever = "SIZES = []\n\n\ndef double(x):\n    SIZES.append(x.shape)\n    x = x.reshape(SIZES[0])"
    library.edit("mylib/double.py", "def double(x):", first_size_forever).commit()
    report = library.judge(farm)
    assert found(report) == [("failure", "double", SHAPES[1], True)]
    assert "--case" not in report.findings[0].command


@pytest.mark.parametrize(
    ("file", "text", "expected"),
    [
        ("tests/test_double.py", "import nothing_like_it", [("failure", "double", "test_double.py", True)]),
        ("tests/test_double.py", "raise SystemExit", [("failure", "double", "test_double.py", True)]),
        ("tests/test_double.py", "import os; os.abort()", [("crash", "double", "test_double.py", True)]),
        ("tests/conftest.py", "def broken(:", [("failure", None, "conftest.py", True)]),
        ("tests/conftest.py", "import os; os.abort()", [("crash", None, ".", True)]),
        ("pytest.ini", "[pytest]\naddopts = --no-such-option", [("failure", None, ".", True)]),
        (
            "mylib/negate.py",
            "1 / 0",
            [("failure", "double", "test_double.py", True), ("failure", "negate", "test_negate.py", True)],
        ),
    ],
)
def test_a_new_import_error_is_a_failure_and_loses_no_test(library, farm, file, text, expected):
    library.write(file, text).commit()
    report = library.judge(farm)
    assert (report.verdict, found(report)) == ("regressed", expected)


def test_an_import_error_that_the_base_had_is_not_new(library, farm):
    library.write("tests/test_old.py", "import nothing_like_it").commit()
    library.commit()
    report = library.judge(farm)
    assert (report.verdict, found(report)) == ("pass", [("failure", "old", "test_old.py", False)])


def test_a_library_that_imports_on_neither_side_is_incomplete(library, farm):
    library.write("mylib/negate.py", "1 / 0").commit()
    library.commit()
    assert library.judge(farm).verdict == "incomplete"


def test_failures_are_incomplete_when_the_base_cannot_be_imported(library, farm):
    library.edit("mylib/double.py", "x * 2", "x * 3").write("tests/conftest.py", "1 / 0").commit()
    library.remove("tests/conftest.py").commit()
    report = library.judge(farm)
    assert (report.verdict, found(report)) == ("incomplete", [("failure", "double", case, False) for case in SHAPES])


def test_an_import_that_fails_once_is_flaky_and_its_cases_run(library, farm, tmp_path):
    once = f"if not os.path.exists({str(tmp_path / 'once')!r}):\n    os.mkdir({str(tmp_path / 'once')!r})\n    1 / 0\n"
    library.test("tests/test_double.py", once + TEST_DOUBLE).commit()
    report = library.judge(farm)
    assert (report.verdict, found(report)) == ("pass", [("flaky", "double", "test_double.py", True)])
    assert tally(report)["double"] == (2, 0, 0)


@pytest.mark.parametrize(
    ("old", "new", "lost"),
    [
        ("[(3,), (5, 8)]", "[(3,)]", SHAPES[1:]),
        ("def test_double", "@pytest.mark.skip\ndef test_double", SHAPES),
        ("[(3,), (5, 8)]", "[(1,), (3,), (5, 8)]", []),
        ("def test_double(", "def test_twice(", []),
        ("def test_double(shape)", "@pytest.mark.parametrize('more', [1, 2])\ndef test_double(shape, more)", []),
    ],
)
def test_removed_and_skipped_cases_are_lost_tests_but_added_and_renamed_ones_are_not(library, farm, old, new, lost):
    library.edit("tests/test_double.py", old, new).commit()
    assert found(library.judge(farm)) == [("lost-test", "double", case, True) for case in lost]


def test_deleting_tests_is_allowed_only_together_with_their_op(library, farm):
    library.remove("tests/test_negate.py").commit()
    assert found(library.judge(farm)) == [("lost-test", "negate", "test_negate.py::test_negate", True)]

    library.remove("mylib/negate.py").write(
        "mylib/__init__.py", "from .double import double  # negate is gone"
    ).commit()
    report = library.judge(farm, base="HEAD~2")
    assert (report.verdict, found(report), list(tally(report))) == ("pass", [], ["double"])


def test_random_numbers_are_the_same_on_base_head_and_retries(library, farm, tmp_path):
    library.write("tests/helper.py", "import random\nSIZE = random.randrange(10**9)")
    library.test(
        "tests/test_random.py",
        f"""
        import numpy
        from helper import SIZE
        FIRST = random.random()
        random.seed(time.time())

        @pytest.fixture(scope="module")
        def shared():
            return torch.rand(1).item()

        def test_first(shared):
            pass

        @pytest.mark.parametrize("drawn", [(SIZE, FIRST, random.random(), torch.rand(2), numpy.random.rand())])
        def test_second(drawn, shared):
            with open({str(tmp_path / "numbers")!r}, "a") as log:
                print(drawn, shared, random.random(), torch.rand(1), numpy.random.rand(), hash("a"), file=log)
            assert not os.path.exists("tests/test_earlier.py")
        """,
    ).commit()
    library.test(
        "tests/test_earlier.py", "import helper\ntorch.rand(9)\ndef test_earlier():\n    random.random()"
    ).commit()
    assert [finding.kind for finding in library.judge(farm).findings] == ["failure"]
    lines = (tmp_path / "numbers").read_text().splitlines()
    assert (len(lines), len(set(lines))) == (8, 1)


def test_inserting_a_random_parameter_loses_no_test(library, farm):
    test = "@pytest.mark.parametrize('x', [torch.randn(4), torch.randn(8)])\ndef test_x(x):\n    pass"
    library.test("tests/test_x.py", test).commit()
    library.edit("tests/test_x.py", "[torch", "[torch.randn(2), torch").commit()
    assert found(library.judge(farm)) == []


def test_a_job_gets_its_vendors_name_and_skips_unsupported_dtypes(library, farm):
    library.test(
        "tests/test_negate.py",
        """
        @pytest.mark.negate
        @pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
        def test_negate(dtype):
            assert os.environ["KERNELFARM_VENDOR"] != "iluvatar"
        """,
    ).commit()
    report = library.judge(farm, DEVICES, ops="negate")
    assert [(each.kind, each.device) for each in report.findings] == [("failure", "interpreter-iluvatar")]
    assert [(op.passed, op.failed, op.unsupported, op.origin) for op in report.ops] == [
        (2, 0, 0, "interpreted"),
        (0, 1, 1, "interpreted"),
    ]


def test_the_librarys_own_pytest_options_hide_nothing(library, farm):
    library.with_plugins().write("pytest.ini", "[pytest]\naddopts = -x -n 2 --trace\n")
    library.edit("mylib/double.py", "x * 2", "x * 3").commit()
    assert tally(library.judge(farm)) == {"double": (0, 2, 0), "negate": (1, 0, 0)}


def test_ops_are_named_by_marker_or_by_file_and_category_markers_are_ignored(library, farm):
    library.edit("tests/test_double.py", "@pytest.mark.double", "@pytest.mark.pointwise\n@pytest.mark.double")
    library.test("tests/test_addr_.py", "@pytest.mark.slow\n@pytest.mark.blas\ndef test_it():\n    pass").commit()
    assert set(tally(library.judge(farm))) == {"blas", "double", "negate"}
    library.set('ops = "file"').commit()
    library.commit()
    assert set(tally(library.judge(farm))) == {"addr_", "double", "negate"}


def test_importing_the_library_from_outside_the_checkout_is_incomplete(library, farm):
    library.write("tests/conftest.py", f"import sys\nsys.path.insert(0, {str(library.root)!r})").commit()
    report = library.judge(farm)
    assert report.verdict == "incomplete"
    assert "outside the checkout" in report.problems[0]


@pytest.mark.parametrize(
    ("text", "ops", "problem"),
    [
        ("", "all", "no tests found in tests"),
        ("@pytest.mark.skip(reason='no card')\ndef test_a():\n    pass", "all", "every case was skipped: no card"),
        ("def test_a():\n    pass", "doubel", "no tests for op 'doubel'; there are some for double"),
    ],
)
def test_a_run_in_which_no_case_ran_is_incomplete(library, farm, text, ops, problem):
    library.remove("tests/test_negate.py").test("tests/test_double.py", text).commit()
    library.commit()
    report = library.judge(farm, ops=ops)
    assert report.verdict == "incomplete"
    assert problem in report.problems[0]


def test_a_base_is_reused_only_under_the_same_settings(library, farm, tmp_path):
    log = tmp_path / "log"
    library.test("tests/test_a.py", f"def test_a():\n    open({str(log)!r}, 'a').write(open('side').read())")
    library.write("side", "1").commit()
    library.judge(farm)
    library.write("side", "2").commit()
    library.judge(farm, ops="a")
    assert log.read_text() == "12"

    (tmp_path / "other.toml").write_text((library.root / "kernelfarm.toml").read_text() + "timeout = 99")
    library.judge(farm, config=tmp_path / "other.toml")
    assert log.read_text() == "1221"


@pytest.mark.parametrize(
    ("kills", "findings"), [(1, []), (99, [("crash", "killed", "test_killed.py::test_killed", True)])]
)
def test_a_sigkill_is_a_crash_only_if_it_repeats(library, farm, tmp_path, kills, findings):
    (tmp_path / "kills").mkdir()
    text = f"""
        def test_killed():
            if len(done := os.listdir("{tmp_path}/kills")) < {kills}:
                os.mkdir(f"{tmp_path}/kills/{{len(done)}}")
                os.kill(os.getpid(), 9)
    """
    library.test("tests/test_killed.py", text).commit()
    assert found(library.judge(farm)) == findings
