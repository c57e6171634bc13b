"""What `init` and `doctor` say about a library that they try."""

from tests.services import kernelfarm, kernelfarm_json


def test_init_says_what_it_collected_and_what_it_cannot_judge(library, home):
    library.remove("kernelfarm.toml").write("tests/test_absent.py", "import absent")
    library.write("tests/test_optional.py", "import pytest\npytest.importorskip('absent')")
    library.test("tests/test_card.py", "def test_it():\n    torch.ones(1, device='cuda')")
    done = kernelfarm("init", cwd=library.root, CUDA_VISIBLE_DEVICES="")
    assert done.returncode == 0
    assert done.stdout.splitlines()[-6:-1] == [
        "✓ 4 test cases of 3 ops collected on interpreter: card, double, negate",
        "✗ tests/test_absent.py cannot be imported: ModuleNotFoundError: No module named 'absent' "
        "(at tests/test_absent.py:1)",
        "– These ops have no test case here, as when a file skips itself: optional.",
        "– Tests that name the device cuda need a card. They are in tests/test_card.py.",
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
