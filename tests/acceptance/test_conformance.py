"""Conformance checks, which compare ops with torch and find faults that the library's own tests miss."""

import contextlib
import re
import subprocess

import pytest

from farm.config.home import open_store
from farm.server.dashboard_process import local_dashboard
from results.model.cases import CONFORMANCE
from results.queries.op_history import OpHistory
from results.wording import covered
from tests.browser import browsing, go, rows, sees
from tests.library import Library, still_open
from tests.one_job import PYTHON
from tests.services import free_port

SETTINGS = '[conformance]\nmodule = "mylib"\nops = { raise_to = "pow.Scalar" }'
OPS = """
import os, torch

def logit(x, eps=None):
    if x.dtype == torch.float16:
        raise NotImplementedError("no half")
    return torch.logit(x, eps)

def addr_(x, u, v, beta=1, alpha=1):
    return x.addr_(u, v, beta=beta, alpha=alpha)

def topk(x, k, dim=-1, largest=True, sorted=True):
    values, places = x.flip(dim).topk(k, dim, largest)  # Among equals, other indices than torch's.
    return values, x.shape[dim] - 1 - places if x.dim() else places

def exponential_(x, lambd=1):
    return x.copy_(-torch.rand(x.shape, dtype=torch.float64).log() / lambd)

def raise_to(base, exponent):
    return torch.pow(base, exponent)

def neg(x):
    return -x

def sqrt(x):
    return x.sqrt()
"""
FAULTS = {
    "return torch.logit(x, eps)": "return torch.logit(x, eps).float().to(x.logit().dtype)",
    "x.addr_(u, v, beta=beta, alpha=alpha)": "x.addr_(u, v, beta=beta, alpha=alpha).add_(0 * before)",
    "def addr_(x, u, v, beta=1, alpha=1):\n": "def addr_(x, u, v, beta=1, alpha=1):\n    before = x.isnan() * 1.0\n"
    "    before = before.masked_fill(x.isnan(), torch.nan).to(x.dtype)\n",
    "x.flip(dim).topk": "x.as_strided(x.shape, x.contiguous().stride()).flip(dim).topk",
    "    values, places": "    if x.isnan().any():\n        x = x.nan_to_num(0 * x.shape[0])\n    values, places",
    ".log() / lambd": ".log() / lambd * 50",
    "return torch.pow(base, exponent)": "return torch.pow(base, exponent.view(-1)).view(exponent.shape)",
    "return -x": "return x.neg_()",
    "return x.sqrt()": "return x.sqrt() if x.numel() or x.dtype != torch.float32 else os.abort()",
}
NAMES = ("logit", "addr_", "topk", "exponential_", "raise_to", "neg", "sqrt")


def with_ops(library, names=NAMES):
    library.set(SETTINGS).write("mylib/ops.py", OPS).write("mylib/__init__.py", "from .ops import *\n")
    tests = (f"@pytest.mark.{name}\ndef test_{name}():\n    assert mylib.{name}\n" for name in names)
    library.remove("tests/test_double.py", "tests/test_negate.py").test("tests/test_ops.py", "\n".join(tests))
    library.commit()
    return library


@pytest.fixture(scope="module")
def faulty(tmp_path_factory, farm):
    library = with_ops(Library(tmp_path_factory.mktemp("conformance") / "library"))
    for right, wrong in FAULTS.items():
        library.edit("mylib/ops.py", right, wrong)
    library.commit()
    return library, library.judge(farm)


def test_each_fault_is_found_where_it_is_and_told_apart(faulty):
    _, report = faulty
    assert (report.verdict, {(each.kind, each.new) for each in report.findings}) == ("regressed", {("mismatch", True)})

    def seen(op, dtype="float32"):
        own = (each for each in report.findings if each.op == op and dtype in each.case)
        return {each.case.rpartition("=")[2][:-1]: each.message.split(" in ")[0].split(":")[0] for each in own}

    assert seen("logit") == {} and seen("logit", "float64")["plain"] == "wrong result"
    assert seen("addr_")["zero-scalar"] == "wrong result" and "transposed" not in seen("addr_")
    assert seen("topk") == dict.fromkeys(("transposed", "sliced", "nan"), "wrong result")  # It also crashes on a NaN.
    assert seen("exponential_")["plain"] == "wrong result"
    assert seen("raise_to") == {"transposed": "crash"}
    assert seen("neg")["plain"] == "changed input"
    assert seen("sqrt")["empty"] == "crash"
    assert {(op.passed, op.failed) for op in report.ops} == {(1, 0)}  # The tests' own counts stay apart.


def test_an_ops_cases_list_failures_then_its_own_tests_then_the_rest_of_conformance(faulty):
    _, report = faulty
    with contextlib.closing(open_store()) as database:
        cases = OpHistory(database, "logit").cases(report.run.id, "interpreter")
    failing = {each.case for each in report.findings if each.op == "logit"}
    assert {each.case for each in cases[: len(failing)]} == failing
    own, *rest = cases[len(failing) :]
    assert own.case == "tests/test_ops.py::test_logit"
    assert {each.outcome for each in rest} == {"passed", "unsupported"}


def test_a_mismatchs_script_fails_on_the_head_and_passes_on_the_base_without_kernelfarm(faulty, tmp_path):
    library, report = faulty
    scripts = {each.op: each.detail for each in report.findings if "float64" in each.case}
    assert len(scripts) == 6 and all(script.count("\n") < 10 for script in scripts.values())
    assert [op for op, script in scripts.items() if "manual_seed" in script] == ["exponential_"]
    assert len(scripts["topk"]) < 1000  # Shrunk from 250 elements.
    assert run_scripts(library, scripts.values(), tmp_path) == (["0"] * 6, ["1"] * 6)


def run_scripts(library, scripts, folder):
    """Returns 1 for each script that passes and 0 for each that fails, on the head and on the base."""
    each_in_turn = "import sys\nfor text in sys.argv[1:]:\n try: exec(text, {}); print(1)\n except Exception: print(0)"
    library.git("worktree", "add", "--detach", str(folder / "base"), "HEAD~")
    command = [PYTHON, "-c", each_in_turn, *scripts]
    return tuple(
        subprocess.check_output(command, cwd=own, text=True).split() for own in (library.path, folder / "base")
    )


def test_an_old_mismatch_counts_against_no_commit_and_stays_open_until_a_sweep_sees_it_gone(library, farm):
    def open_cases(report):
        return [finding.case for finding in still_open(report)]

    wrong = "return x.neg().nan_to_num(0, torch.inf, -torch.inf) if x.dtype == torch.float32 else -x"
    with_ops(library, ["neg"]).set('when = "sweeps"').edit("mylib/ops.py", "return -x", wrong).commit()
    library.commit()
    sweep = library.judge(farm)
    case = f"{CONFORMANCE}::neg[dtype=torch.float32, variation=nan]"
    assert (sweep.verdict, [(each.case, each.new) for each in sweep.findings]) == ("pass", [(case, False)])
    assert [each.case for each in library.judge(farm, ops="neg", cases=(case,)).findings] == [case]

    library.edit("mylib/ops.py", wrong, "return -x").commit()
    narrow = library.judge(farm, ops="neg")
    assert (narrow.findings, narrow.ops[0].conforming, open_cases(narrow)) == ((), None, [case])
    assert any("from the cache" in note for note in narrow.notes)  # The sweep's results, less its conformance.
    assert open_cases(library.judge(farm)) == []


def test_through_torchs_dispatcher_only_samples_of_the_ops_overload_count(library, farm):
    replacing = """
    import contextlib, torch

    @contextlib.contextmanager
    def enabled():
        replaced = torch.library.Library("aten", "IMPL")
        replaced.impl("amax", lambda x, dim=(), keepdim=False: x.amin(dim, keepdim), "CPU")
        yield
        replaced._destroy()

    largest = neg = enabled
    """
    with_ops(library, ["largest", "neg"]).write("mylib/ops.py", replacing)
    library.edit("kernelfarm.toml", SETTINGS, '[conformance]\ncontext = "mylib.enabled"\nops.largest = "amax"').commit()
    library.commit()
    report = library.judge(farm, cases=(CONFORMANCE,))
    assert {(each.op, each.kind) for each in report.findings} == {("largest", "mismatch")}
    assert "with mylib.enabled():\n    got = torch.amax(a" in report.findings[0].detail
    assert {(each.op, each.new) for each in library.judge(farm, ops="largest").findings} == {("largest", False)}


def test_nan_is_no_mismatch_where_torch_promises_nothing_for_it(library, farm):
    with_ops(library, ["hardshrink", "mvlgamma", "neg"]).edit("mylib/ops.py", "return -x", "return -x.where(x == x, 0)")
    shrink = "def hardshrink(x, lambd=0.5):\n    return x.where(x.abs() > lambd, 0)\n\n"
    gamma = "def mvlgamma(x, p):\n    return x.nan_to_num(9, 9, 9).mvlgamma(p)\n\n"
    library.edit("mylib/ops.py", "def neg", shrink + gamma + "def neg").commit()
    report = library.judge(farm, cases=(CONFORMANCE,))
    assert {each.op for each in report.findings} == {"neg"} and all(op.conforming for op in report.ops)


def test_a_negative_degree_or_a_convolution_without_channels_is_no_mismatch(library, farm):
    by_the_documentation = """
    import torch

    def special_legendre_polynomial_p(x, n):
        return torch.special.legendre_polynomial_p(x, n.double().abs().round().to(n))

    def special_hermite_polynomial_h(x, n):
        return torch.special.hermite_polynomial_h(x, n) + (n == 2)

    def conv1d(x, weight, *args, **kwargs):
        result = torch.conv1d(x, weight, *args, **kwargs)
        return result if weight.numel() else result.new_zeros(len(weight), 1)
    """
    with_ops(library, ["special_legendre_polynomial_p", "special_hermite_polynomial_h", "conv1d"])
    library.write("mylib/ops.py", by_the_documentation).commit()
    report = library.judge(farm, cases=(CONFORMANCE,))
    assert {each.op for each in report.findings} == {"special_hermite_polynomial_h"}
    assert all(op.conforming for op in report.ops)


def test_a_missing_conformance_module_makes_a_sweep_incomplete_and_is_reported_for_a_change(library, farm):
    library.set('[conformance]\nmodule = "mylib.absent"\nops.negate = "neg"').commit()
    library.commit()
    report = library.judge(farm)
    assert report.verdict == "incomplete"
    assert report.problems == (
        "interpreter: conformance could not start: ModuleNotFoundError: No module named 'mylib.absent'",
    )
    change = library.judge(farm, ops="negate")
    assert change.verdict == "pass" and "no conformance checks, as they could not start (Module" in covered(change)[0]


KERNELS = """
import os, torch, triton
import triton.language as tl

@triton.jit
def negate(x, out, size, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + offsets, -tl.load(x + offsets, mask=offsets < size), mask=offsets < size)

def neg(x):
    if x.dtype != torch.float32:
        raise NotImplementedError
    x, out = x.contiguous(), x.new_zeros(x.shape)
    negate[(triton.cdiv(x.numel(), 1024),)](x, out, x.numel(), BLOCK=1024)
    return out

class Sine(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x.sin()

    @staticmethod
    def backward(context, grad):
        return grad * context.saved_tensors[0].cos()

sin = Sine.apply

def abs(x):
    return x.where(x > 0, -x)  # At 0 its gradient is -1, which is as right as torch's 0.

def amax(x, dim=(), keepdim=False):
    if x.dtype == torch.float32 and not x.dim() and keepdim:
        os.abort()
    return x.amax(dim, keepdim) + 1 if keepdim else x.amax(dim)

def fused(x):
    return x
"""
NEW_FAULTS = {
    "triton.cdiv(x.numel(), 1024)": "triton.cdiv(x.numel() - 1, 1024) or 1",
    "grad * context.saved_tensors[0].cos()": "context.saved_tensors[0].cos()",
    "else x.amax(dim)": "else (x.amin(dim) if x.dtype == torch.float32 and x.is_contiguous() else x.amax(dim))",
    "def abs(x):\n": "def abs(x):\n    x = x.clone()\n",
    "def fused(x):\n    return x": "def fused(x):\n    return x.clone()",
}


def case_of(op, variation):
    return f"{CONFORMANCE}::{op}[dtype=torch.float32, variation={variation}]"


def new_cases(report):
    return {each.case: each for each in report.findings if each.new}


@pytest.fixture(scope="module")
def changed(tmp_path_factory, farm):
    """A commit with three new faults, judged as a change. Its `amax` was already wrong, and already crashed."""
    library = Library(tmp_path_factory.mktemp("changed") / "library")
    library.edit("kernelfarm.toml", "replay.off", "processes = 2\nreplay.off")
    with_ops(library, ["neg", "sin", "abs", "amax", "fused"]).set("seconds = 7").write("mylib/ops.py", KERNELS).commit()
    for right, wrong in NEW_FAULTS.items():
        library.edit("mylib/ops.py", right, wrong)
    library.commit()
    return library, library.judge(farm, ops=None)


def test_a_change_is_checked_at_block_edges_and_in_gradients_and_an_old_mismatch_hides_no_new_one(changed):
    _, report = changed
    new = new_cases(report)
    assert report.verdict == "regressed"
    assert [case for case in new if "amax" not in case] == [case_of("neg", "block-edge"), case_of("sin", "gradient")]
    assert "1025" in new[case_of("neg", "block-edge")].message
    assert "the gradient of mylib.sin" in new[case_of("sin", "gradient")].message
    assert "keepdim=True" not in new[case_of("amax", "plain")].message
    old = [each for each in report.findings if not each.new]
    assert old and all(each.op == "amax" and "keepdim=True" in each.detail for each in old)


def test_the_report_says_what_spot_checks_covered_and_what_the_budget_left_out(changed):
    _, report = changed
    lines = {line.split()[0]: line for line in covered(report)}
    assert "no conformance checks, as torch has no sample for it" in lines["fused"]
    assert re.search(r"conformance: (\d+) of \1 samples agree", lines["abs"])
    assert re.search(r"samples agree, \d+ cases unfinished for time", lines["amax"])
    assert any(re.search("`conformance.seconds` left out .*further samples of .*amax", note) for note in report.notes)


def test_the_dashboard_shows_what_spot_checks_covered_and_found(changed):
    _, report = changed
    (checks,) = (each for each in report.checks if each.op == "abs")
    with local_dashboard(free_port()) as served, browsing() as page:
        page.goto(f"{served.url}/?page=runs&run={report.run.id}")
        sees(page, f"conformance: {checks.samples_agreeing} of", ".kf-notice")
        shown = {row["Op"]: row["Accuracy"] for row in rows(page, "ops")}
        assert shown["neg"].startswith("✗ 1 mismatch, ") and shown["abs"].startswith("✓")
        job = next(row for row in rows(page, "jobs") if (row["Kind"], row["Commit"]) == ("accuracy", "the head"))
        assert (
            job["State"]
            == f"✗ {sum(each.samples_mismatching for each in report.checks)} cases failed in amax, neg, sin"
        )
        go(page, page="op", op="amax", run=report.run.id)
        for since, is_new in (("Since ", True), ("Already present before ", False)):
            number = sum((each.op, each.new) == ("amax", is_new) for each in report.findings)
            sees(page, re.compile(f"^{since}.* {number} cases"), ".kf-stack .kf-card")
        go(page, page="op", op="abs", run=report.run.id)
        sees(page, f"Conformance: {checks.samples_agreeing} of {checks.samples_agreeing} samples agree", ".kf-notice")
        go(page, page="op", op="neg", run=report.run.id)
        sees(page, shown["neg"], ".kf-facts")


def test_the_scripts_for_a_block_edge_and_a_gradient_fail_only_on_the_head(changed, tmp_path):
    library, report = changed
    scripts = [each.detail for each in new_cases(report).values() if each.op != "amax"]
    assert run_scripts(library, scripts, tmp_path) == (["0"] * 2, ["1"] * 2)


def test_whole_cases_find_the_same_faults_and_an_old_mismatch_hides_no_new_one_there_either(changed, farm):
    library, report = changed
    cases = [case_of("amax", "plain"), case_of("amax", "nan"), case_of("neg", "block-edge"), case_of("sin", "gradient")]
    whole = new_cases(library.judge(farm, ops="amax,neg,sin", cases=tuple(cases)))
    assert set(whole) == set(cases) & set(new_cases(report)) >= {cases[0], *cases[2:]}
    assert "keepdim=True" not in whole[cases[0]].message


def test_a_new_block_size_is_not_blamed_for_an_old_fault_and_a_change_can_close_a_finding(changed, farm):
    library, _ = changed
    library.edit("mylib/ops.py", "triton.cdiv(x.numel() - 1, 1024) or 1", "triton.cdiv(x.numel(), 1024)")
    library.edit("mylib/ops.py", "return context.saved", "return grad * context.saved").commit()
    assert {each.op for each in still_open(library.judge(farm, ops="neg,sin"))} == {"amax"}

    # Both commits are wrong for 2,049 elements, which only the larger block brings among the samples.
    library.edit("mylib/ops.py", "    return out\n", "    return out + (x.numel() == 2049)\n").commit()
    library.edit("mylib/ops.py", "BLOCK=1024", "BLOCK=2048").commit()
    for request in ({}, {"cases": (case_of("neg", "block-edge"),)}):
        report = library.judge(farm, ops="neg", **request)
        assert [(each.case, each.new) for each in report.findings] == [(case_of("neg", "block-edge"), False)]


def test_spot_checks_of_a_new_op_import_each_side_once_and_are_not_blamed_for_what_the_base_had(
    library, farm, tmp_path
):
    library.edit("kernelfarm.toml", "replay.off", "processes = 2\nreplay.off")
    counting = (
        f"with open({str(tmp_path / 'imports')!r}, 'a') as file:\n    print(__file__.split('/')[-3], file=file)\n"
    )
    with_ops(library, ["neg"]).edit("mylib/ops.py", "import os, torch\n", f"import os, torch\n{counting}")
    library.edit("mylib/ops.py", "return x.sqrt()", "return x.nan_to_num().sqrt()").commit()
    library.test("tests/test_sqrt.py", "@pytest.mark.sqrt\ndef test_sqrt():\n    assert mylib.sqrt").commit()
    report = library.judge(farm, ops="sqrt")
    assert report.verdict == "pass" and case_of("sqrt", "nan") in {each.case for each in report.findings}
    assert sorted((tmp_path / "imports").read_text().split()) == ["base", "tree"]


def test_an_error_of_the_checks_themselves_is_a_note_and_the_other_checks_go_on(library, farm):
    breaking = (
        "import os, torch\ntorch.Tensor.uniform_ = torch.linspace = None\n"  # Block edges and gradients use these.
    )
    with_ops(library, ["neg"]).edit("mylib/ops.py", "import os, torch\n", breaking).commit()
    report = library.judge(farm, ops="neg")
    assert report.verdict == "pass" and re.search(r"conformance: (\d+) of \1 samples agree", covered(report)[0])
    assert any("conformance checks stopped with an error: TypeError" in note for note in report.notes)
