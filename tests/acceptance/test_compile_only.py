"""Compile-only devices, with the real compiler. One commit has all the planted faults, and three targets judge it."""

import contextlib
import csv
import io
import os
import subprocess
from xml.etree import ElementTree

import pytest

from farm.config.home import open_store
from farm.local.local_farm import LocalFarm
from farm.server.dashboard_process import local_dashboard
from farm.server.support_routes import _badge
from farm.worker.machine import find_slots
from tests.browser import browsing, go, rows, sees
from tests.library import Library, still_open
from tests.one_job import PYTHON
from tests.services import free_port, kernelfarm_in_process, stored_report

SM80, SM90, GFX942 = "compile-sm80", "compile-sm90", "compile-gfx942"
# Triton 3.1 needs ROCm's linker to compile for AMD.
DEVICES = [SM80, SM90] if "LIBRARY_PYTHON" in os.environ else [SM80, SM90, GFX942]
OPS = """\
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

CARD = torch.cuda.get_device_properties(0).name
DEPTH = 16


@triton.jit
def narrowed(x):
    return x.to(tl.float16)


@triton.jit
def kernel(x_ptr, out_ptr, WHAT: tl.constexpr, BLOCK: tl.constexpr):
    x = tl.load(x_ptr + tl.arange(0, BLOCK))
    if WHAT == "root":
        x = tl.sqrt(x)
    if WHAT == "narrow":
        x = narrowed(x).to(tl.float32)
    tl.store(out_ptr + tl.arange(0, BLOCK), x)


@triton.jit
def dot_kernel(x_ptr, DEPTH: tl.constexpr, UNUSED: tl.constexpr):
    rows, inner, columns = tl.arange(0, 64)[:, None], tl.arange(0, DEPTH), tl.arange(0, 16)[None, :]
    left, right = tl.load(x_ptr + rows * DEPTH + inner[None, :]), tl.load(x_ptr + inner[:, None] * 16 + columns)
    tl.store(x_ptr + rows * 16 + columns, tl.dot(left, right))


@triton.jit
def center_kernel(x_ptr, BLOCK: tl.constexpr):
    x = tl.load(x_ptr + tl.arange(0, BLOCK))
    tl.store(x_ptr + tl.arange(0, BLOCK), x - tl.sum(x))


tuned = triton.autotune([triton.Config({"UNUSED": n}, num_warps=16) for n in (1, 2)], key=[])(dot_kernel)


def launch(x, what="", block=16):
    assert x.is_cuda and x.device.type == "cuda"
    with torch.cuda.device(x.device):
        kernel[(1,)](x, out := torch.empty_like(x, device=x.device), what, block)
    return out


def dot(x):
    tuned[(1,)](x, DEPTH)


def center(x):
    center_kernel[(1,)](x, 32, num_warps=1)


def sized_by_result(x):
    return launch(x, block=int(launch(x).max()))


def sized_by_guess(x):
    try:
        block = int(x.max())
    except RuntimeError:
        block = 3
    return launch(x, block=block)


def with_fallback(x):
    try:
        return launch(x, block=3)
    except triton.CompilationError:
        return launch(x)


class Twice(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x + x)
    backward = staticmethod(lambda _, gradient: launch(gradient, "narrow"))


def near(a, b):
    assert (a - b).abs().max() < 1e-3


def for_torch():
    library = torch.library.Library("aten", "IMPL")
    library.impl("square", lambda x: launch(x, "narrow"), "CUDA")
    return library
"""
BODIES = {
    "root": "torch.testing.assert_close(mylib.launch(x, 'root').cpu(), x.cpu().sqrt())",
    "narrow": "mylib.launch(x, 'narrow')",
    "dot": "mylib.dot(x)",
    "center": "mylib.center(x)",
    "dispatched": "library = mylib.for_torch(); x.cpu().square(); x.square()",
    "backward": "y = mylib.Twice.apply(x.requires_grad_()); assert torch.allclose(y, x); y.backward(x.detach())",
    "old_fault": "mylib.launch(x, block=3)",
    "asserting": "mylib.launch(x); assert 1 == 2",
    "expecting": "mylib.launch(x); pytest.raises(Exception, mylib.launch, x, block=5)",
    "own_comparator": "mylib.near(x, x); mylib.launch(x)",
    "fallback": "mylib.with_fallback(x)",
    "reading": "mylib.sized_by_result(x)",
    "guessing": "mylib.sized_by_guess(x)",
    "on_the_cpu": "y = torch.ones(16); mylib.kernel[(1,)](y, y, '', 16); mylib.launch(x, block=3 * int(y[0]))",
    "unknown_query": "mylib.launch(x, block=torch.cuda.get_device_properties(0).unheard_of)",
}
TEST = "\n@pytest.mark.{}\ndef test_{}():\n    x = torch.randn(16, device='cuda')\n    {}\n"


@pytest.fixture(scope="module")
def farm():
    with LocalFarm(find_slots(DEVICES)[0], PYTHON) as running:
        yield running


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    library = Library(tmp_path_factory.mktemp("planted") / "library")
    library.remove("tests/test_double.py", "tests/test_negate.py", "mylib/double.py", "mylib/negate.py")
    library.set('comparators = ["mylib.ops.near"]')
    library.write("mylib/__init__.py", "from .ops import *\n").write("mylib/ops.py", OPS)
    library.test("tests/test_ops.py", "".join(TEST.format(op, op, body) for op, body in BODIES.items())).commit()
    library.edit("mylib/ops.py", "tl.sqrt(x)", "libdevice.rcbrt(x)").edit("mylib/ops.py", "tl.float16", "tl.float8e4nv")
    library.edit("mylib/ops.py", "DEPTH = 16", "DEPTH = 512").edit("mylib/ops.py", "x, 32,", "x, 8192,").commit()
    return library


@pytest.fixture(scope="module")
def report(planted, farm):
    return planted.judge(farm, DEVICES, jobs=None)


def errors(report, *, new=True):
    found = (each for each in report.findings if each.kind == "compile-error" and each.new == new)
    return {(each.op, each.device): each for each in found}


def line_of(text):
    return OPS[: OPS.index(text)].count("\n") + 1


def test_each_planted_fault_is_found_on_the_right_targets_only(report):
    wanted = {
        ("narrow", SM80),
        ("dispatched", SM80),
        ("backward", SM80),
        ("root", GFX942),
        ("dot", GFX942),
    }
    assert set(errors(report)) == {each for each in wanted if each[1] in DEVICES}
    assert set(errors(report, new=False)) == {("old_fault", device) for device in DEVICES}
    assert (report.verdict, report.problems) == ("regressed", ())


def test_an_error_has_the_compilers_message_and_the_line(report):
    found = errors(report)
    assert "fp8e4nv" in found["narrow", SM80].message
    assert found["narrow", SM80].message.endswith(f"in kernel at mylib/ops.py:{line_of('tl.float16')}")
    if GFX942 in DEVICES:
        assert found["root", GFX942].message.endswith(f"in kernel at mylib/ops.py:{line_of('tl.sqrt')}")
        assert found["dot", GFX942].message.startswith("no autotuning candidate fits; the smallest is out of shared")


def test_an_errors_script_shows_it_with_triton_alone(report, tmp_path):
    (script := tmp_path / "script.py").write_text(errors(report)["narrow", SM80].detail)
    variables = os.environ | {"TRITON_CACHE_DIR": str(tmp_path)}
    ended = subprocess.run([PYTHON, script], env=variables, capture_output=True, text=True)
    assert "mylib" not in script.read_text()
    assert errors(report)["narrow", SM80].message.splitlines()[0] in ended.stderr


def test_what_only_the_stand_in_causes_is_not_reached_and_no_error(report):
    states = {op.op: (op.compiled, op.failed, op.skipped) for op in report.ops if op.device == SM90}
    assert [states[op] for op in ("asserting", "expecting", "own_comparator", "on_the_cpu", "fallback")] == [
        (1, 0, 0)
    ] * 5
    assert [states[op] for op in ("reading", "guessing", "unknown_query")] == [(0, 0, 1)] * 3
    notes = "\n".join(report.notes)
    assert f"On {SM90}, reading was not reached: it reads a tensor's values" in notes
    assert f"On {SM90}, unknown_query was not reached: it asks the card for unheard_of" in notes


def test_a_new_spill_is_a_warning(report):
    spills = {(each.op, each.device, each.case) for each in report.findings if each.kind == "spill"}
    assert ("center", SM80, "center_kernel") in spills
    assert {op for op, _, _ in spills} <= {"center", "dot"}


def test_no_format_of_the_report_shows_a_pass(report):
    text, comment, junit = (
        kernelfarm_in_process("report", "--run", report.run.id, "--format", format)
        for format in ("text", "markdown", "junit")
    )
    assert all(words in text for words in ("1 compiled", "1 not compiling", "1 not reached", "so no test ran"))
    assert f"`{SM90}` (compiled, not run) | no new error |" in comment
    assert "passed" not in text + comment
    cases = {each.get("name"): each[0].tag for each in ElementTree.fromstring(junit).iter("testcase")}
    assert (cases["center: compiles"], cases["reading: not reached"]) == ("skipped", "skipped")
    ops = stored_report(report.run.id)["ops"]
    assert {(op["origin"], op["passed"], op["speedup"]) for op in ops} == {("compiled", 0, None)}


def test_the_matrix_and_the_badge_say_compiles(report):
    table = csv.DictReader(io.StringIO(kernelfarm_in_process("matrix", report.run.head.sha, "--format", "csv")))
    states = {(row["op"], row["device"]): (row["state"], row["compiled"]) for row in table}
    assert [states[key] for key in [("narrow", SM80), ("narrow", SM90), ("reading", SM90)]] == [
        ("does-not-compile", "0"),
        ("compiles", "1"),
        ("not-measured", "0"),
    ]
    with contextlib.closing(open_store()) as database:
        badge = _badge(database, "mylib", "ops", None, SM90)
    assert (badge.label, badge.value) == (f"ops compiling on {SM90} (compiled)", "11 of 15")


@pytest.mark.skipif("LIBRARY_PYTHON" in os.environ, reason="the pages do not depend on the library's Python")
def test_the_dashboard_says_compiles(report):
    with local_dashboard(free_port()) as served, browsing() as page:
        page.goto(f"{served.url}?run={report.run.id}")
        sees(page, "Cases compiling", ".kf-card")
        cells = {next(iter(row.values())): list(row.values())[1:] for row in rows(page, "ops")}
        assert cells["narrow"][:2] == ["◇ compiles in 1 case", "✗ does not compile in 1 of 1 case compile error"]
        assert cells["reading"] == ["⊘ not reached"] * 3
        assert "pass" not in "".join(page.locator(".kf-cards, [aria-label=ops]").all_inner_texts())
        sees(page, "15 ops, 4 not compiling, 3 not reached", ".kf-card")
        go(page, page="overview", hide="healthy", run=report.run.id)
        assert [row["10 ops"] for row in rows(page, "ops")][-3:] == ["guessing", "reading", "unknown_query"]
        go(page, page="regressions", run=report.run.id)
        assert ("center", SM80) in [(row["Op"], row["Device"]) for row in rows(page, "spill")]
        go(page, page="matrix", run=report.run.id)
        narrow = next(row for row in rows(page, "support") if "narrow" in row.values())
        assert [narrow[f"{device} (compiled)"].strip() for device in (SM80, SM90)] == [
            "✗ does not compile",
            "◇ compiles",
        ]
        go(page, page="op", op="reading", run=report.run.id)
        assert rows(page, "cases")[0]["Outcome"] == "⊘ not reached"


def test_a_fix_closes_the_finding(planted, farm, report):
    planted.edit("mylib/ops.py", "tl.float8e4nv", "tl.float16").commit()
    fixed = planted.judge(farm, [SM80], ops="narrow")
    assert (fixed.verdict, fixed.findings) == ("pass", ())
    assert {each.op for each in still_open(fixed) if each.new and each.device == SM80} >= {"dispatched"}
    assert "narrow" not in {each.op for each in still_open(fixed)}
    assert "Newly compiles" in kernelfarm_in_process("compare", report.run.head.sha, fixed.run.head.sha)


def with_line(library, line):
    library.write("tests/conftest.py", "import mylib").commit()
    return library.edit("mylib/double.py", "as tl\n", f"as tl\n{line}\n")


@pytest.mark.parametrize("line", ["import a_package_that_only_the_card_has", "FREE = torch.cuda.mem_get_info()"])
def test_an_import_that_a_card_might_help_is_no_error(library, farm, line):
    with_line(library, line).commit()
    judged = library.judge(farm, [SM90], ops="double")
    assert (judged.verdict, judged.findings) == ("incomplete", ())


def test_a_name_that_triton_lacks_breaks_the_import_and_hides_no_error_behind_it(library, farm):
    with_line(library, "ROOT = tl.math.unheard_of").edit("mylib/double.py", "BLOCK=16", "BLOCK=3").commit()
    (broken,) = library.judge(farm, [SM90], ops="double").findings
    assert (broken.kind, broken.new, broken.message.splitlines()[-1]) == ("compile-error", True, "at mylib/double.py:4")
    assert "To reproduce it" not in kernelfarm_in_process("report", library.git("rev-parse", "HEAD"))  # No script.
    library.edit("mylib/double.py", "unheard_of", "sqrt").commit()
    repaired = library.judge(farm, [SM90], ops="double")
    assert repaired.verdict == "regressed"
    assert {(each.op, each.since) for each in repaired.findings} == {("double", library.git("rev-parse", "HEAD~2"))}


# Each case waits until a case has started in another process.
MEETING = """
@pytest.mark.double
@pytest.mark.parametrize("case", range(16))
def test_meeting(case):
    os.makedirs(f"{folder}/{{os.getpid()}}", exist_ok=True)
    deadline = time.time() + 60
    while len(os.listdir({folder!r})) < 2:
        if time.time() > deadline:
            os.makedirs("{folder}/alone")
        time.sleep(0.01)
    mylib.double(torch.ones(4, device="cuda"))
"""


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="one core has one lane")
def test_a_single_target_compiles_on_several_cores_at_once(library, tmp_path):
    library.test("tests/test_double.py", MEETING.format(folder=str(tmp_path / "met"))).commit()
    with LocalFarm(find_slots([SM80])[0], PYTHON) as alone:
        judged = library.judge(alone, [SM80], ops="double")
    assert [(each.op, each.compiled) for each in judged.ops] == [("double", 16)]
    assert not (tmp_path / "met/alone").exists()


def test_a_changed_op_whose_test_imports_on_neither_side_is_no_pass(library, farm):
    library.edit("mylib/double.py", "as tl\n", "as tl\nROOT = tl.math.unheard_of\n").commit()
    library.edit("mylib/double.py", "x * 2", "x + x").commit()
    judged = library.judge(farm, [SM90], ops=None)
    assert (judged.verdict, {each.new for each in judged.findings}) == ("incomplete", {False})
    assert "unheard_of" in judged.problems[0]
