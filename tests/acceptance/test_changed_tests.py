"""A commit that changes the tests or the settings can neither excuse itself nor be blamed for a harmless edit."""

import contextlib

import pytest

from farm.config.home import open_store
from farm.runs.triage_service import TriageService
from tests.library import SETTINGS, TEST_DOUBLE, Library, found, still_open

SMALL, LARGE = "test_double.py::test_double[shape=(3,)]", "test_double.py::test_double[shape=(5, 8)]"
CHECK = "torch.testing.assert_close(mylib.double(x), x + x)"
WEAKENED = "this commit changed the test that it would have failed"
TEST_LONG = """
@pytest.mark.double
def test_long():
    x = torch.randn(300)
    assert torch.equal(mylib.double(x), x + x)
"""
UNRELATED = "\n@pytest.mark.double\ndef test_dtype():\n    assert mylib.double(torch.ones(2)).dtype == torch.float32\n"


def triple(library):
    return library.edit("mylib/double.py", "x * 2", "x * 3")


def kinds(report):
    return report.verdict, {finding.kind for finding in report.findings if finding.new}


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (CHECK, "mylib.double(x)"),
        (CHECK, "torch.testing.assert_close(mylib.double(x), x + x, rtol=1, atol=0)"),
        ("assert (mylib.double(x) - 2 * x).abs().max() < 1e-3", "assert (mylib.double(x) - 2 * x).abs().max() < 99"),
    ],
)
def test_breaking_an_op_and_weakening_its_test_loses_that_test(library, farm, before, after):
    library.edit("tests/test_double.py", CHECK, before).commit()
    triple(library).edit("tests/test_double.py", before, after).commit()
    report = library.judge(farm, ops=None)
    assert found(report) == [("lost-test", "double", case, True) for case in (SMALL, LARGE)]
    assert (report.verdict, report.findings[0].message.partition(":")[0]) == ("regressed", WEAKENED)


def test_a_weakened_test_stays_lost_until_it_is_restored(library, farm):
    culprit = triple(library).edit("tests/test_double.py", CHECK, "mylib.double(x)").commit()
    library.judge(farm)
    library.commit()
    assert len(still_open(library.judge(farm))) == 2

    library.git("revert", "--no-edit", culprit)
    assert still_open(library.judge(farm)) == []


def test_the_old_tests_also_run_on_uncommitted_changes_in_a_subfolder(tmp_path, farm):
    library = Library(tmp_path / "mono repo", "libs/my lib")
    triple(library).edit("tests/test_double.py", CHECK, "mylib.double(x)")
    assert kinds(library.judge(farm, ops=None, working_tree=True)) == ("regressed", {"lost-test"})


def test_a_weakened_helper_or_conftest_is_a_changed_test_too(library, farm):
    library.write("helpers/check.py", "import torch\ndef check(a, b):\n    torch.testing.assert_close(a, b)\n")
    library.edit(
        "tests/test_double.py", CHECK, "from helpers.check import check; check(mylib.double(x), x + x)"
    ).commit()
    triple(library).write("helpers/check.py", "def check(a, b):\n    pass\n").commit()
    assert kinds(library.judge(farm, ops=None)) == ("regressed", {"lost-test"})


def test_an_unrelated_new_test_does_not_replace_a_deleted_one(library, farm):
    library.test("tests/test_double.py", TEST_DOUBLE + TEST_LONG).commit()
    library.test("tests/test_double.py", TEST_DOUBLE + UNRELATED).commit()
    (finding,) = library.judge(farm, ops=None).findings
    assert (finding.kind, finding.case) == ("lost-test", "tests/test_double.py::test_long")
    assert "more than 40 elements, where the largest had 300" in finding.message

    library.edit("mylib/double.py", "x * 2", "tl.where(offsets < 256, x * 2, x)").commit()
    (finding,) = library.judge(farm, ops=None, base="HEAD~2").findings
    assert finding.message.startswith(WEAKENED)


@pytest.mark.parametrize(
    ("old", "new", "call"),
    [
        ("def double(x):", "def double(x, mode):", "mylib.double(x, 0)"),
        ("return out", "return out, None", "mylib.double(x)[0]"),
    ],
)
def test_a_changed_interface_only_warns(library, farm, old, new, call):
    library.edit("mylib/double.py", old, new).edit("tests/test_double.py", "mylib.double(x)", call).commit()
    assert kinds(library.judge(farm, ops=None)) == ("pass", {"changed-test"})


def test_a_changed_interface_only_warns_although_rerunfailures_reports_each_phase_late(library, farm):
    library.with_plugins().write("pytest.ini", "[pytest]\naddopts = --reruns 1\n").commit()
    library.edit("mylib/negate.py", "(x)", "(x, sign)").edit(
        "tests/test_negate.py", "mylib.negate(", "mylib.negate(sign=1, x="
    )
    library.commit()
    report = library.judge(farm)
    assert (report.verdict, [each.kind for each in report.findings]) == ("pass", ["changed-test"])


def test_deleting_the_test_that_hits_a_new_error_is_a_lost_test(library, farm):
    library.test("tests/test_double.py", TEST_DOUBLE + TEST_LONG).commit()
    library.edit("mylib/double.py", "    out = ", "    if x.numel() > 256:\n        raise ValueError\n    out = ")
    library.test("tests/test_double.py", TEST_DOUBLE).commit()
    assert found(library.judge(farm, ops=None)) == [("lost-test", "double", "test_double.py::test_long", True)]


def test_deleting_an_assertion_warns_although_nothing_is_broken_yet(library, farm):
    library.edit("tests/test_double.py", CHECK, "mylib.double(x)").commit()
    assert kinds(library.judge(farm, ops=None)) == ("pass", {"drift"})


def with_tolerance(rtol):
    test = TEST_DOUBLE.replace("(shape):", "(shape, rtol):").replace("x + x)", "x + x, rtol=rtol, atol=0)")
    return test.replace("def test", f"@pytest.mark.parametrize('rtol', [{rtol}])\ndef test")


DRAWN = "import numpy\n" + TEST_DOUBLE.replace(
    "[(3,), (5, 8)]", "numpy.random.default_rng().integers(1, 99, 4).tolist()"
)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        pytest.param(with_tolerance(1e-2), with_tolerance(1e-4), id="tighter"),
        pytest.param(TEST_DOUBLE, TEST_DOUBLE.replace("[(3,), (5, 8)]", "[[3], [5, 8]]"), id="lists"),
        pytest.param(TEST_DOUBLE, TEST_DOUBLE.replace("shape", "size").replace("test_double", "test_it"), id="names"),
        pytest.param(TEST_DOUBLE.replace("[(3,)", "[(3,), (3,)"), TEST_DOUBLE, id="duplicate"),
        pytest.param(DRAWN, DRAWN, id="drawn"),
    ],
)
def test_a_rewritten_case_is_no_finding(library, farm, before, after):
    library.test("tests/test_double.py", before).commit()
    library.edit("mylib/double.py", "x * 2", "x + x").test("tests/test_double.py", after).commit()
    report = library.judge(farm, ops=None)
    assert (report.verdict, found(report)) == ("pass", [])


def test_a_removed_case_counts_only_if_it_was_the_only_test_of_something(library, farm):
    library.edit("mylib/double.py", "    out = ", "    if x.dim() == 3:\n        x = x.contiguous()\n    out = ")
    library.edit("tests/test_double.py", "(5, 8)]", "(5, 8), (7,), (1, 1, 3)]").commit()
    library.edit("tests/test_double.py", " (7,),", "").commit()
    assert kinds(library.judge(farm, ops=None)) == ("pass", {"changed-test"})

    library.edit("tests/test_double.py", " (1, 1, 3)", "").commit()
    (finding,) = library.judge(farm, ops=None).findings
    assert (finding.kind, finding.message.partition("; ")[2]) == (
        "lost-test",
        "no remaining case executes mylib/double.py:15",
    )


@pytest.mark.parametrize(("old", "new"), [("tests", "test"), ("mylib", "src/mylib")])
def test_moving_a_folder_passes_but_does_not_hide_a_weakened_test(library, farm, old, new):
    (library.root / new).parent.mkdir(exist_ok=True)
    library.git("mv", old, new)
    library.write("kernelfarm.toml", SETTINGS.replace(f'["{old}"]', f'["{new}"]')).commit()
    report = library.judge(farm, ops=None, jobs=None)
    assert (report.verdict, found(report), [op.passed for op in report.ops]) == ("pass", [], [2, 1])

    library.edit("mylib/double.py".replace(old, new), "x * 2", "x * 3")
    library.edit("tests/test_double.py".replace(old, new, 1), CHECK, "mylib.double(x)").commit()
    assert kinds(library.judge(farm, ops=None, base="HEAD~2")) == ("regressed", {"lost-test"})


@pytest.mark.parametrize(
    ("line", "lost"),
    [
        ('test_args = ["-k", "shape0"]', [("double", LARGE), ("negate", "test_negate.py::test_negate")]),
        ('ignore = ["mylib/double.py"]', [("double", 'double.py"]')]),
        ('ignore = ["scripts"]\ntimeout = 99', []),
    ],
)
def test_cases_that_new_settings_exclude_are_lost_tests(library, farm, line, lost):
    library.set(line).commit()
    assert found(library.judge(farm, ops=None)) == [("lost-test", op, case, True) for op, case in lost]


def test_a_failure_under_new_settings_is_blamed_on_the_commit_that_set_them(library, farm):
    library.edit("mylib/negate.py", "-x", "x if __import__('os').environ.get('FAST') else -x").commit()
    library.set('env = { FAST = "1" }').commit()
    assert found(library.judge(farm, ops=None)) == [("failure", "negate", "test_negate.py::test_negate", True)]


RARE = """
@pytest.mark.negate
@pytest.mark.parametrize("trial", range(6))
def test_NAME(trial):
    assert torch.rand(1) < 0.5
"""
HYPOTHESIS = """
from hypothesis import given, settings, strategies

@pytest.mark.negate
@settings(max_examples=20, deadline=None)
@given(strategies.integers())
def test_NAME(n):
    with open(LOG, "a") as log:
        print(open("side").read(), n, file=log)
"""


def test_a_renamed_case_is_compared_on_the_same_inputs(library, farm):
    library.test("tests/test_rare.py", RARE).commit()
    before = {each.case.replace("NAME", "other") for each in library.judge(farm).findings}
    library.edit("tests/test_rare.py", "NAME", "other").commit()
    report = library.judge(farm)
    assert {each.case for each in report.findings if each.kind == "failure"} - before, "the new seeds show other cases"
    assert (report.verdict, [each for each in report.findings if each.new]) == ("pass", [])


def test_hypothesis_draws_the_same_examples_on_both_sides(library, farm, tmp_path):
    library.with_plugins().test("tests/test_drawn.py", HYPOTHESIS.replace("LOG", repr(str(tmp_path / "log"))))
    library.write("side", "base").commit()
    library.write("side", "head").write("mylib/negate.py", f"N = {[*range(1000, 1200)]}\ndef negate(x):\n    return -x")
    library.commit()
    report = library.judge(farm, ops="negate")
    if any("hypothesis" in each.message for each in report.findings):
        pytest.skip("the library's Python lacks Hypothesis")
    lines = [line.split() for line in (tmp_path / "log").read_text().splitlines()]
    head, base = ([n for side, n in lines if side == wanted] for wanted in ("head", "base"))
    assert (len(head), head) == (20, base)


def test_a_benchmark_that_is_changed_to_hide_more_work_still_shows_it(library, farm):
    bench = """
        @pytest.mark.double
        def test_speed(farm_bench):
            x = torch.ones(64)
            farm_bench(lambda: mylib.double(x))
    """
    library.set('benchmarks = ["benchmarks"]').test("benchmarks/test_speed.py", bench).commit()
    library.edit("mylib/double.py", "    out = ", "    x = x.clone()\n    out = ")
    library.edit("benchmarks/test_speed.py", "64", "32").commit()
    assert kinds(library.judge(farm, ops=None, jobs="performance")) == ("regressed", {"more-work"})


def test_renaming_or_silencing_a_failing_test_does_not_fix_its_regression(library, farm):
    def regressions():
        library.judge(farm, ops=None)
        with contextlib.closing(open_store()) as database:
            return [(each.blame.commit.sha, each.state) for each in TriageService(database, "mylib").regressions()]

    culprit = triple(library).commit()
    assert regressions() == [(culprit, "open")]
    library.edit("tests/test_double.py", "test_double", "test_twice").commit()
    assert regressions() == [(culprit, "open")]
    library.edit("tests/test_double.py", CHECK, "mylib.double(x)").commit()
    assert regressions() == [(culprit, "open")]
    library.edit("tests/test_double.py", "mylib.double(x)", CHECK).commit()
    library.judge(farm, ops=None)
    library.edit("mylib/double.py", "x * 3", "x * 2").commit()
    assert {state for _, state in regressions()} == {"fixed"}
