"""What `init` and `doctor` say about a library that they try, and what a run makes of the settings from `init`."""

import os
import sys

import pytest

from farm.local.local_farm import LocalFarm
from jobs.machines.vendors import stand_ins
from tests import shapes
from tests.plans import selected
from tests.services import kernelfarm, kernelfarm_in_process, kernelfarm_json


@pytest.mark.parametrize(
    ("shape", "op", "timed", "unused"),
    [
        ("OWN_RUNNER", "double", "double", ["benchmark/data/results.csv", "native/native/__init__.py"]),
        ("REGISTERED_BACKENDS", "double", "double", ["setup.py", "legacy/training/__init__.py"]),
        ("BARE_TIMERS", "double", "double", ["tools/release.sh"]),
        ("TIMED_EXAMPLES", "double", "mlp", ["examples/digits/main.py"]),
        ("PERF_REPORT", "double_attention", "double_attention", []),
    ],
)
def test_each_shape_of_library_is_judged_with_the_settings_from_init(library, farm, shape, op, timed, unused):
    files = shapes.for_each_op(getattr(shapes, shape))
    library.git("rm", "-r", "--quiet", "mylib", "tests/test_*.py", "kernelfarm.toml")
    for path, text in files.items():
        library.write(path, text)
    kernelfarm_in_process("init", "--no-check", "--repo", library.root)
    library.commit()

    kernel, *for_ascend = sorted((path for path in files if files[path] == shapes.DOUBLE), key=len)
    for path in unused + for_ascend:
        library.write(path, "SIZE = 1\n")
    assert selected(library)["nvidia"] == set()

    library.edit(kernel, "x * 2", "x * 3").commit()
    report = library.judge(farm, ops=None, jobs="accuracy,performance")
    assert set(report.run.plans["interpreter"].reasons) == {op, timed}
    assert ([(each.kind, each.op, each.new) for each in report.findings], report.problems) == (
        [("failure", op, True)],
        (),
    )
    assert {each.op for each in report.benchmarks} == {timed}


def test_git_in_a_job_finds_no_repository_around_the_checkout(library, monkeypatch):
    library.test("tests/test_negate.py", "def test_it():\n    assert os.system('git rev-parse HEAD')").commit()
    monkeypatch.setenv("KERNELFARM_HOME", str(library.root / "state"))
    with LocalFarm([stand_ins()["interpreter"]], os.environ.get("LIBRARY_PYTHON", sys.executable)) as farm:
        assert [each.passed for each in library.judge(farm, ops="negate", base="HEAD").ops] == [1]


def test_init_says_what_it_collected_and_what_it_cannot_judge(library, home):
    library.remove("kernelfarm.toml").write("tests/test_absent.py", "import absent")
    library.write("tests/test_optional.py", "import pytest\npytest.importorskip('absent')")
    library.test("tests/test_card.py", "def test_it():\n    torch.ones(1, device='cuda')")
    library.write("csrc/scan/scan.cu", "")
    done = kernelfarm("init", cwd=library.root, CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 0
    assert done.stdout.splitlines()[-7:-1] == [
        "✓ 4 test cases of 3 ops collected on interpreter: card, double, negate",
        "✗ tests/test_absent.py cannot be imported: ModuleNotFoundError: No module named 'absent' "
        "(at tests/test_absent.py:1)",
        "– These ops have no test case here, as when a file skips itself: optional.",
        "– Tests that name the device cuda need a card. They are in tests/test_card.py.",
        "– The C++ or CUDA code in csrc is not built, so its changes will not be judged. See `build`.",
        "– No benchmarks were found, so speed and memory will not be judged.",
    ]


def test_doctor_shows_why_a_conftest_cannot_be_imported(library, home):
    library.write("tests/conftest.py", "import mylib").write("mylib/negate.py", "\nraise ValueError('no such key')")
    status, seen = kernelfarm_json("doctor", "--strict", cwd=library.root, CUDA_VISIBLE_DEVICES="")
    assert (status, "tests" in seen["works"], seen["problems"]) == (
        1,
        False,
        ["tests: tests/conftest.py cannot be imported: ValueError: no such key (at mylib/negate.py:2)"],
    )


def test_a_failure_in_bfloat16_under_the_interpreter_says_that_a_card_may_differ(library, farm):
    library.test(
        "tests/test_negate.py",
        """
        @pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
        def test_parameter(dtype):
            assert False

        def test_variable():
            x = torch.ones(1, dtype=torch.bfloat16)
            assert False
        """,
    ).commit()
    findings = library.judge(farm, ops="negate").findings
    noted = {each.case.partition("::")[2]: "bfloat16 is not a card's" in each.message for each in findings}
    assert [case for case in sorted(noted) if noted[case]] == ["test_parameter[dtype=torch.bfloat16]", "test_variable"]
    assert noted["test_parameter[dtype=torch.float32]"] is False
