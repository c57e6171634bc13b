"""Drift is seen through a library's own comparison helpers, and a report says where it cannot be seen."""

import tomllib

import pytest
import torch

from farm.adoption.guess import guess
from jobs.probe.closeness import ClosenessRecorder
from jobs.probe.fallbacks import LaunchWatch
from results.model.cases import Closeness
from results.rules.drift import drift
from tests.library import found

BY_ELEMENT = """
def assert_near(got, want, rtol=1e-3, atol=0, note=""):
    if ((got - want).abs() > atol + rtol * want.abs()).any():
        raise AssertionError(note)
"""
BY_RATIO = """
def relative_error(a, b):
    return ((a.detach() - b.detach()).norm() / a.norm()).item()

def assert_small(label, ref, out, ratio, err_atol=1e-9):
    assert (ref - out).abs().max() <= err_atol or relative_error(ref, out) < ratio, label
"""
OTHERS = """
def assert_through_torch(a, b, tol=0.5):
    assert (a - b).max() < 9
    torch.testing.assert_close(a, b, rtol=0, atol=tol)

def assert_similar(a, b, threshold=0.5):
    assert 1 - torch.cosine_similarity(a, b, 0) < threshold

def check_op(x, op):
    assert (op(x) - 2 * x).max() < 1
"""
TESTS = """
from helpers import assert_near

@pytest.mark.double
def test_by_element():
    x = torch.randn(40)
    assert_near(mylib.double(x), x + x)

@pytest.mark.double
def test_by_ratio():
    from mylib.checks import assert_small
    x = torch.randn(40)
    assert_small("out", x + x, mylib.double(x), 0.002)
"""


def measured(name, *args, **kwargs):
    helpers, recorder = {"torch": torch}, ClosenessRecorder(LaunchWatch(on_card=False))
    exec(BY_ELEMENT + BY_RATIO + OTHERS, helpers)
    with recorder.recording():
        recorder.wrap_helper(helpers[name])(*args, **kwargs)
    return [Closeness(**each) for each in recorder.take()]


def test_drift_is_seen_once_the_helpers_are_listed(library, farm):
    library.write("tests/helpers.py", BY_ELEMENT).write("mylib/checks.py", BY_RATIO)
    library.test("tests/test_double.py", TESTS).commit()
    library.edit("mylib/double.py", "x * 2", "x * 2.001").commit()
    blind = library.judge(farm)
    assert found(blind) == []
    assert [note.partition(", ")[0] for note in blind.notes if "comparators" in note] == [
        "Drift cannot be seen in most tests of double on interpreter"
    ]

    library.set('comparators = ["tests.helpers.assert_near", "mylib.checks.assert_small", "gone.away"]')
    library.edit("kernelfarm.toml", 'replay.off = ["all"]', "").git("commit", "--all", "--amend", "--no-edit")
    report = library.judge(farm)
    assert [each.message.partition("; ")[0] for each in report.findings] == [
        "the error grew from 0% to 50% of the tolerance (rtol=0.001, atol=0)",
        "the error grew from 0% to 25% of the tolerance (rtol=0.002, atol=1e-09)",
    ]
    assert not [note for note in report.notes if "comparators" in note]

    # The helper in the package is not replayed as if it were an op, and a new name for a helper is no drift.
    for file in ("tests/helpers.py", "tests/test_double.py", "kernelfarm.toml"):
        library.write(file, (library.root / file).read_text().replace("assert_near", "assert_nearby"))
    library.commit()
    report = library.judge(farm, ops="double")
    assert [each for each in found(report) if each[0] == "drift"] == []
    assert "assert_small" not in repr((report.checks, report.findings)) and report.checks


def test_a_commit_cannot_hide_drift_by_dropping_a_helper_from_the_list(library, farm):
    library.write("tests/helpers.py", BY_ELEMENT).write("mylib/checks.py", BY_RATIO).test("tests/test_double.py", TESTS)
    library.set('comparators = ["helpers.assert_near"]').git("add", "--all")
    library.git("commit", "--amend", "--no-edit")
    library.edit("kernelfarm.toml", '"helpers.assert_near"', "").edit("mylib/double.py", "x * 2", "x * 2.001").commit()
    assert found(library.judge(farm)) == [("drift", "double", "test_double.py::test_by_element", True)]


@pytest.mark.parametrize("factor", [0.99, 1.01])
def test_a_share_of_one_is_where_the_helper_starts_to_fail(factor):
    want = torch.randn(300_000, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    got = want * (1 + 0.25 * factor)
    for call in (("assert_near", got, want, 0.25), ("assert_small", "x", want, got, 0.25)):
        if factor < 1:
            assert [each.share for each in measured(*call)] == [factor]
        else:
            with pytest.raises(AssertionError):
                measured(*call)


def test_other_shapes_of_helper():
    one = torch.ones(100)
    assert [(each.atol, each.calls, each.share) for each in measured("assert_through_torch", one + 0.25, one)] == [
        (0.5, 1, 0.5)
    ]
    assert [each.share for each in measured("assert_small", "x", 0 * one, one / 4, 0.1, err_atol=1)] == [0.25]
    assert measured("check_op", one, lambda x: x + x) == []
    base = measured("assert_similar", one + 1e-4, one)
    assert drift(measured("assert_similar", one + 2e-4, one), base) is None
    assert "grew from 0.0001 to 0.01 of the reference" in drift(measured("assert_similar", one + 1e-2, one), base)
    assert "loosened from 0.5 to 0.9" in drift(measured("assert_similar", one + 1e-4, one, threshold=0.9), base)


def test_init_lists_the_helpers(library):
    library.write("tests/helpers.py", BY_ELEMENT + OTHERS + BY_ELEMENT.replace("near", "unused"))
    library.write("mylib/checks.py", BY_RATIO + "def isclose(a, b):\n    return (a - b).abs() < 1\n")
    library.write("tests/broken.py", "def assert_near(:")
    library.write("tests/test_all.py", TESTS + "isclose(), assert_through_torch(), assert_similar(), check_op()")
    files = [str(path.relative_to(library.root)) for path in library.root.rglob("*.py")]
    assert tomllib.loads(guess(library.root, files))["comparators"] == [
        "mylib.checks.assert_small",
        "tests.helpers.assert_near",
        "tests.helpers.assert_similar",
    ]
