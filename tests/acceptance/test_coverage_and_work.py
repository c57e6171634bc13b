"""The coverage and performance jobs, under the interpreter."""

from results import wording
from tests.library import TEST_DOUBLE, found, still_open

DEVICES = ["interpreter", "interpreter-iluvatar"]
BRANCH = "    x = tl.load"
BENCHMARKS = """
import triton.testing
from triton.testing import do_bench

@pytest.mark.double
def test_fixture(farm_bench):
    for size in (16, 40):
        x = torch.ones(size)
        farm_bench(lambda: mylib.double(x), lambda: x * 2, name=f"size {size}")

@pytest.mark.double
def test_bare():
    for size in [8, 24]:
        x = torch.ones(size)
        low, high = do_bench(lambda: mylib.double(x), warmup=1000, quantiles=[0.2, 0.8])
"""


def with_benchmarks(library):
    library.set('benchmarks = ["benchmarks"]').test("benchmarks/test_speed.py", BENCHMARKS).commit()
    library.commit()  # A run uses the base's settings.
    return library


def test_an_untested_branch_in_a_kernel_is_named_and_only_warns(library, farm):
    library.edit(
        "mylib/double.py",
        BRANCH,
        f"    if size > 1000:\n        offsets = (\n            offsets + 0\n        )\n{BRANCH}",
    )
    library.commit()
    report = library.judge(farm, jobs="coverage")
    assert (report.verdict, found(report)) == ("pass", [("coverage-drop", "double", "double.py:10", True)])
    file = next(each for each in report.coverage if each.file == "mylib/double.py")
    assert (file.executed, file.missed) == ((1, 2, 3, 6, 7, 8, 9, 13, 14, 17, 18, 19, 20), (10,))
    assert {op.op: (op.executed, op.statements) for op in report.ops} == {"double": (7, 8), "negate": (1, 1)}


def test_a_line_that_only_the_base_executed_can_be_made_to_fail(library, farm):
    library.set('fail_on = ["coverage-drop"]')
    library.edit(
        "mylib/double.py", "    out = torch", "    if x.dim() > 1:\n        x = x.contiguous()\n    out = torch"
    ).commit()
    library.edit("tests/test_double.py", "(5, 8)", "(40,)").edit(
        "mylib/double.py", "import torch\n", "# Moved.\nimport torch\n"
    )
    library.commit()
    report = library.judge(farm, jobs="coverage")
    assert (report.verdict, found(report)) == ("regressed", [("coverage-drop", "double", "double.py:16", True)])
    assert report.findings[0].message == "the tests no longer execute 1 line that they executed on the base"


def test_a_branch_for_one_vendor_is_no_coverage_drop_on_the_others(library, farm):
    branch = """\
        import os

        def negate(x):
            if os.environ["KERNELFARM_VENDOR"] == "iluvatar":
                return x * -1
            return -x
    """
    library.write("mylib/negate.py", branch).write("mylib/_sunrise/ops.py", "UNUSED = 1\n").commit()
    report = library.judge(farm, DEVICES, jobs="coverage")
    assert found(report) == []
    missed = {each.device: each.missed for each in report.coverage if each.file == "mylib/negate.py"}
    assert missed == {"interpreter": (5,), "interpreter-iluvatar": (6,)}


def test_an_unimported_file_is_a_coverage_drop_only_in_a_run_of_all_ops(library, farm):
    library.write("mylib/extra.py", "def extra():\n    return 1\n").commit()
    assert found(library.judge(farm, jobs="coverage")) == [("coverage-drop", None, "extra.py:1-2", True)]
    assert found(library.judge(farm, jobs="coverage", ops="negate")) == []


def test_a_crash_keeps_earlier_coverage_and_is_no_coverage_drop(library, farm):
    library.write("mylib/negate.py", "import os\n\ndef negate(x):\n    os.abort()\n    return -x\n").commit()
    report = library.judge(farm, jobs="coverage")
    assert found(report) == []
    assert next(each.missed for each in report.coverage if each.file == "mylib/double.py") == ()


def test_work_is_counted_exactly_and_never_timed(library, farm):
    report = with_benchmarks(library).judge(farm, jobs="performance")
    assert {
        each.case.split("::", 1)[1]: (each.launches, each.bytes_moved, each.torch_ops) for each in report.benchmarks
    } == {
        "test_fixture::size 16": (1, 128, 1),
        "test_fixture::size 40": (1, 320, 1),
        "test_bare::mylib.double(x=float32[8])": (1, 64, 1),
        "test_bare::mylib.double(x=float32[24])": (1, 192, 1),
    }
    assert {(each.device_us, each.host_us, each.speedup) for each in report.benchmarks} == {(None, None, None)}
    assert [op.speedup for op in report.ops] == [None]


def test_a_needless_copy_is_more_work_and_its_removal_is_not(library, farm):
    with_benchmarks(library).edit("mylib/double.py", "(x, out, x.numel()", "(x.clone(), out, x.numel()").commit()
    report = library.judge(farm, jobs="performance")
    assert report.verdict == "regressed"
    assert [(each.kind, each.message) for each in report.findings] == [
        ("more-work", "torch ops 1 → 2 (aten.clone)")
    ] * 4
    library.edit("mylib/double.py", "x.clone()", "x.view(-1)").commit()
    assert found(library.judge(farm, jobs="performance", base="HEAD~2")) == []


def test_an_op_that_is_not_timed_keeps_its_open_findings(library, farm):
    with_benchmarks(library).edit("mylib/double.py", "(x, out, x.numel()", "(x.clone(), out, x.numel()").commit()
    assert len(still_open(library.judge(farm, jobs="performance", ops=None))) == 4
    library.edit("tests/test_double.py", "(5, 8)", "(5, 8), (4,)").edit("mylib/negate.py", "-x", "0 - x").commit()
    report = library.judge(farm, jobs="accuracy,performance", ops=None)
    assert (report.verdict, report.benchmarks) == ("pass", ())
    assert [each.kind for each in still_open(report) if each.job == "performance"] == ["more-work"] * 4


def test_an_ops_first_test_does_not_make_it_look_as_if_it_had_no_benchmark(library, farm):
    with_benchmarks(library.remove("tests/test_double.py").edit("kernelfarm.toml", 'replay.off = ["all"]', ""))
    library.test("tests/test_double.py", TEST_DOUBLE).commit()
    (line,) = wording.covered(library.judge(farm, jobs="accuracy,performance", ops=None))
    assert line.endswith("; not timed, because only its tests changed.")


def test_a_second_load_is_more_work(library, farm):
    with_benchmarks(library).edit(
        "mylib/double.py", "x * 2", "x + tl.load(x_ptr + offsets, mask=offsets < size)"
    ).commit()
    assert library.judge(farm, jobs="performance").findings[0].message == "bytes moved 128 → 192"


def test_an_inserted_benchmark_case_shifts_no_other(library, farm):
    with_benchmarks(library).edit("benchmarks/test_speed.py", "[8, 24]", "[999, 8, 24]").commit()
    assert found(library.judge(farm, jobs="performance")) == []


def test_autotuned_kernels_run_and_tuning_is_not_counted(library, farm):
    tuned = "@triton.autotune([triton.Config({}, num_warps=n) for n in (2, 4)], key=['size'])\n@triton.jit"
    with_benchmarks(library).edit("mylib/double.py", "@triton.jit", tuned).commit()
    report = library.judge(farm, jobs="accuracy,performance")
    assert (report.verdict, found(report), len(report.benchmarks)) == ("pass", [], 4)


def test_the_timeout_applies_to_each_timed_case(library, farm):
    slow = "def test_slow(farm_bench):\n    for n in range(4):\n        farm_bench(lambda: time.sleep(0.5), name=n)"
    library.set('benchmarks = ["benchmarks"]\ntimeout = 3').test("benchmarks/test_slow.py", slow).commit()
    library.commit()
    report = library.judge(farm, jobs="performance")
    assert (found(report), len(report.benchmarks)) == ([], 4)


def test_a_benchmark_that_breaks_is_a_failure(library, farm):
    with_benchmarks(library).edit("benchmarks/test_speed.py", "lambda: x * 2", "x * 2").commit()
    report = library.judge(farm, jobs="performance")
    assert found(report) == [("failure", "double", "test_speed.py::test_fixture", True)]
    assert "takes functions" in report.findings[0].message


def test_what_only_another_ops_tests_import_is_no_drop(library, farm):
    library.write("mylib/extra.py", "ONE = 1\nTWO = 2\n").test(
        "tests/test_extra.py", "import mylib.extra\ndef test_it():\n    pass"
    )
    library.commit()
    library.judge(farm, jobs="coverage")
    library.edit("mylib/extra.py", "2", "1 + 1").commit()
    assert found(library.judge(farm, jobs="coverage", ops="negate")) == []


def test_a_selected_run_names_changed_lines_that_belong_to_no_op(library, farm):
    library.write("mylib/util.py", "def minus(x):\n    return -x\n").write(
        "mylib/negate.py", "from .util import minus as negate\n"
    )
    library.commit()
    library.edit("mylib/util.py", "def minus", "def _spare():\n    return 0\n\ndef minus").commit()
    assert found(library.judge(farm, jobs="coverage", ops=None)) == [("coverage-drop", None, "util.py:2", True)]


def test_an_ops_coverage_is_the_same_alone_and_beside_others(library, farm):
    library.write("mylib/negate.py", "def negate(x):\n    if x.dim() > 1:\n        return x * -1\n    return -x\n")
    library.edit("tests/test_double.py", "x + x)", "mylib.negate(-2 * x))").commit()
    for ops in ("all", "negate"):
        report = library.judge(farm, jobs="coverage", ops=ops)
        assert [(op.executed, op.statements) for op in report.ops if op.op == "negate"] == [(2, 3)]
