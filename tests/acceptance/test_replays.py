"""Replaying the tests' own calls finds faults that those tests miss, and leaves the honest exceptions alone."""

import json
import os
import re
import subprocess
from textwrap import dedent

import pytest
import torch

from jobs.probe.replay.checks import written_by_torch
from jobs.probe.replay.operands import Arguments
from results import wording
from tests.library import Library, found, still_open, stored_comparison
from tests.one_job import PYTHON

KERNELS = """
import torch
import triton
import triton.language as tl

@triton.jit
def scale(x, out, size, factor, BLOCK: tl.constexpr, MASKED: tl.constexpr = True):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, mask=at < size) * factor, mask=at < size + (0 if MASKED else 2))

def launch(x, out, factor=2, **options):
    scale[(triton.cdiv(x.numel(), 64),)](x, out, x.numel(), factor, BLOCK=64, **options)
    return out

def right(x, factor=2):
    x = x.contiguous()
    return launch(x, torch.empty_like(x), factor)

@triton.jit
def rows(x, out, stride, columns, INDEX: tl.constexpr):
    at = tl.arange(0, 1024)
    start = (tl.program_id(0) * stride).to(INDEX)
    row = tl.load(x + tl.abs(start) + at, mask=at < columns)
    tl.store(out + tl.program_id(0) * columns + at, row * 2, mask=at < columns)

@triton.jit
def add_atomically(x, out, size):
    at = tl.arange(0, 64)
    tl.atomic_add(out + at, tl.load(x + at, mask=at < size) * 2, mask=at < size)

@triton.jit
def add_noise(x, out, size, seed):
    at = tl.arange(0, 64)
    tl.store(out + at, tl.load(x + at, mask=at < size) * 2 + (tl.rand(seed, at) < 0), mask=at < size)

tuned = triton.autotune([triton.Config({"BLOCK": 64}), triton.Config({"BLOCK": 16})], key=[])(scale)

class OwnTuner(triton.runtime.autotuner.Autotuner):
    def run(self, *args, **kwargs):
        return self.fn.run(*args, **kwargs, **self.configs[0].all_kwargs())

class Remembering(triton.runtime.KernelInterface):
    def __init__(self, fn):
        self.fn, self.winner = fn, fn.configs[0]

    def run(self, *args, **kwargs):
        return self.fn.fn.run(*args, **kwargs, **self.winner.all_kwargs())

@Remembering
@lambda kernel: OwnTuner(kernel, kernel.arg_names, tuned.configs, [], None, None)
@triton.jit
def remembered(x, out, size, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at, mask=at < size) * 2, mask=at < size)
"""
LAYOUTS = {"transposed", "sliced", "padded", "expanded"}
# Each op doubles a matrix and passes its test. With it are the variations in which it must be reported.
FAULTS = {
    "flat": ("return launch(x, torch.empty(x.shape))", LAYOUTS),
    "one_buffer": ("return launch(x, BUFFER[: x.numel()].view(x.shape))", LAYOUTS),
    "dense_rows": (
        "return launch(x if x.stride(1) == 1 else x.contiguous(), torch.empty(x.shape))",
        {"padded", "expanded"},
    ),
    "no_offset": ("x = x.contiguous(); return right(x.as_strided(x.shape, x.stride(), 0))", {"offset"}),
    "unwritten": (
        "out = torch.empty(x.shape); out[0, 0] = out[0, 0] * 0; return right(x) + out[0, 0] if ARMED else right(x)",
        {"fresh-memory"},
    ),
    "overrun": ("x = x.contiguous(); return launch(x, torch.empty_like(x), MASKED=not ARMED)", {"fresh-memory"}),
    "stateful": ("CALLS.append(1); return right(x, 2 + len(CALLS) * ARMED)", {"repeated"}),
    "clobbers": ("out = right(x); x.data[0, 0] = 7; return out", {"changed-input"}),
    "one_block_size": (
        "x = x.contiguous(); out = x * 0; tuned[(triton.cdiv(x.numel(), 64),)](x, out, x.numel(), 2); return out",
        {"autotuning"},
    ),
    "own_tuner": ("x = x.contiguous(); out = x * 0; remembered[(1,)](x, out, x.numel()); return out", {"autotuning"}),
    "raises": ("return right(x.view(-1)).view(x.shape)", {"transposed", "padded", "expanded"}),
    "crashes": ("return right(x) if x.stride(1) != 2 else os.abort()", {"sliced"}),
    # As with a stray access on a card, whether it crashes or is only wrong depends on the process.
    "strays": ("return right(x) if x.stride(1) != 2 else os.abort() if 'pytest' in sys.modules else x", {"sliced"}),
}
HONEST = {
    "plain": "return right(x)",
    "refuses": "assert x.is_contiguous(), 'contiguous only'; return right(x)",
    "as_strided": "return launch(x, torch.empty(x.shape))",
    "noisy": "out = torch.empty(x.shape); add_noise[(1,)](x, out, x.numel(), 5); return out",
    "draws": "return right(x) + torch.rand_like(x) * ARMED",
    "atomic": (
        "CALLS.append(1); out = torch.full(x.shape, ARMED * len(CALLS) * 1.0); "
        "add_atomically[(1,)](x.contiguous(), out, x.numel()); return out"
    ),
    "fixed_size": "return right(x) if len(x) == 5 else os.abort()",
    "rounds": "return right(x) * (1 if x.is_contiguous() else 1.001)",
}
# An op shows some faults only outside its test, which could otherwise fail by chance.
HEADER = "import os, sys\nfrom .kernels import *\nCALLS = []\nBUFFER = torch.zeros(1024)\n"
ARMED = "('::test_it' not in os.environ.get('PYTEST_CURRENT_TEST', ''))"
TEST = """
@pytest.mark.{op}
def test_it():
    x = torch.randn(5, 8)
    want = x * 2
    torch.testing.assert_close(mylib.{op}(x), want)
"""


def with_replays(library, settings=""):
    library.edit("kernelfarm.toml", 'replay.off = ["all"]', settings).write("mylib/kernels.py", KERNELS)
    return library.edit(
        "mylib/double.py", "    out = torch.empty_like", "    x = x.contiguous()\n    out = torch.empty_like"
    )


def add_op(library, op, body, test=TEST, source=None):
    body = body.replace("ARMED", ARMED)
    library.write(f"mylib/op_{op}.py", HEADER + dedent(source or f"def {op}(x):\n    {body}\n"))
    init = library.root / "mylib/__init__.py"
    if (line := f"from .op_{op} import *\n") not in init.read_text():
        init.write_text(init.read_text() + line)
    return library.test(f"tests/test_{op}.py", test.replace("{op}", op))


def variations(report, op, *, new=True):
    mismatches = (each for each in report.findings if each.op == op and each.kind == "mismatch" and each.new == new)
    return {re.search(r"variation=(.*)]", each.case)[1] for each in mismatches}


TWO_OPERANDS = """
@pytest.mark.{op}
def test_it():
    x, out = torch.randn(5, 8), torch.empty(5, 8)
    mylib.{op}(x, out=out)
    torch.testing.assert_close(out, x * 2)
"""
AUTOGRAD = """
class Twice(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, factor):
        return right(x, factor)

    @staticmethod
    def backward(ctx, grad):
        return launch(grad, torch.empty(grad.shape)), None

class Doubler(torch.nn.Module):
    def forward(self, x):
        return Twice.apply(x, 2)
"""
# Backward passes that are right in every layout. With each are the variations in which it must be reported.
BACKWARDS = {
    "clean_backward": ("out = right(grad)", set()),
    "unwritten_gradient": (
        "out = right(grad) + torch.empty(grad.shape) * 0 if ARMED else right(grad)",
        {"fresh-memory"},
    ),
    "backward_overrun": (
        "out = launch(grad.contiguous(), torch.empty(grad.shape), MASKED=not ARMED)",
        {"fresh-memory"},
    ),
    "atomic_backward": (
        "CALLS.append(1); out = torch.full(grad.shape, ARMED * len(CALLS) * 1.0); "
        "add_atomically[(1,)](grad.contiguous(), out, grad.numel())",
        set(),
    ),
}
TEST_AUTOGRAD = """
@pytest.mark.{op}
def test_it():
    x = torch.randn(5, 8, requires_grad=True)
    result = mylib.Doubler()(x)
    torch.testing.assert_close(result, x * 2)
    result.backward(torch.ones(5, 8))
    assert (x.grad == 2).all()
"""
DISPATCHED = """
def dispatched(x):
    return launch(x, torch.empty(x.shape))

OPS = torch.library.Library("mylib", "DEF")
OPS.define("twice(Tensor x) -> Tensor")
OPS.impl("twice", dispatched, "CPU")
"""
OVERFLOWS = """
def overflows(x):
    x = x.contiguous()
    out = torch.empty_like(x)
    rows[(len(x),)](x, out, x.stride(0), x.shape[1], INDEX=tl.int8)
    return out
"""
COMPLEX = """
def complex_flat(x):
    return torch.view_as_complex(launch(torch.view_as_real(x), torch.empty(*x.shape, 2)))
"""
TIES = """
def first_largest(x):
    values = right(x.round())
    return values.argmax(1) if x.is_contiguous() else 7 - values.flip(1).argmax(1)
"""
TEST_TIES = """
@pytest.mark.{op}
def test_it():
    x = torch.ones(4, 8)
    assert (mylib.first_largest(x) == 0).all()
"""


@pytest.fixture(scope="module")
def planted(farm, tmp_path_factory):
    """One commit adds all of these ops. `huge` is small, as the interpreter would take hours for 2**31 elements."""
    settings = "replay = { huge = 200, ops = 50, seconds = 600 }"  # A busy machine must not use up the time.
    library = with_replays(Library(tmp_path_factory.mktemp("planted") / "library"), settings)
    library.commit()
    for op, body in ({op: body for op, (body, _) in FAULTS.items()} | HONEST).items():
        add_op(library, op, body)
    add_op(library, "flat_out", "", TWO_OPERANDS, "def flat_out(x, *, out):\n    launch(x.contiguous(), out)\n")
    add_op(library, "doubler", "", TEST_AUTOGRAD, AUTOGRAD)
    for op, (body, _) in BACKWARDS.items():
        source = AUTOGRAD.replace("return launch(grad, torch.empty(grad.shape))", f"{body}; return out")
        test = TEST_AUTOGRAD.replace("Doubler", op)
        add_op(library, op, "", test, source.replace("ARMED", ARMED).replace("Doubler", op))
    add_op(library, "dispatched", "", TEST.replace("mylib.{op}", "torch.ops.mylib.twice"), DISPATCHED)
    add_op(library, "overflows", "", source=OVERFLOWS)
    add_op(library, "complex_flat", "", TEST.replace("randn(5, 8)", "randn(5, 8, dtype=torch.complex64)"), COMPLEX)
    add_op(library, "first_largest", "", TEST_TIES, TIES.replace("x.round()", "x"))
    library.commit()
    return library, library.judge(farm, ops=None)


@pytest.mark.parametrize(
    ("op", "expected"),
    [
        *((op, wrong) for op, (_, wrong) in (FAULTS | BACKWARDS).items()),
        *((op, set()) for op in (*HONEST, "first_largest")),
        ("flat_out", LAYOUTS - {"expanded"}),
        ("doubler", LAYOUTS),
        ("dispatched", LAYOUTS),
        ("overflows", {"huge"}),
        ("complex_flat", LAYOUTS - {"expanded"}),
    ],
)
def test_each_fault_is_found_and_no_honest_exception(planted, op, expected):
    report = planted[1]
    summary, checks = (next(each for each in rows if each.op == op) for rows in (report.ops, report.checks))
    assert (summary.passed, summary.failed, checks.is_new) == (1, 0, True)
    assert variations(report, op) == expected
    assert checks.agreeing or expected


def test_a_mismatch_names_the_operand_and_the_likely_cause(planted):
    messages = {(each.op, each.case.partition("variation=")[2]): each.message for each in planted[1].findings}
    assert planted[1].verdict == "regressed"
    assert re.fullmatch(
        r"flat_out\(x: float32\[5, 8\], out: float32\[5, 8\]\) is wrong with out transposed: out differs in \d+ of 40 "
        r"elements: .* The op probably ignores strides, and takes the operand for contiguous\.",
        messages["flat_out", "transposed]"],
    )
    assert "is wrong with the result's gradient sliced: the gradient of x differs" in messages["doubler", "sliced]"]
    assert "what new memory holds: the gradient of x differs" in messages["unwritten_gradient", "fresh-memory]"]


RUN_EACH = """
import json, os, sys, torch, mylib
torch.testing.assert_close(mylib.plain(torch.ones(1)), torch.tensor([2.0]))  # Imports once what every script needs.
for script in json.load(sys.stdin):
    if not (child := os.fork()):
        try:
            exec(script, {})
        except (AssertionError, RuntimeError):
            os._exit(1)
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


def test_each_script_shows_its_fault_without_kernelfarm(planted):
    library, report = planted
    scripts = [each.detail for each in report.findings if each.kind == "mismatch"]
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    ran = subprocess.run(
        [PYTHON, "-c", RUN_EACH],
        input=json.dumps(scripts),
        cwd=library.root,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert ran.stdout.split() == ["-6" if "crashes" in script else "1" for script in scripts], ran.stderr
    assert max(map(len, scripts)) <= wording.MAX_SCRIPT


def test_a_line_says_what_the_run_covered(planted):
    line = next(line for line in wording.covered(planted[1]) if line.startswith("refuses "))
    assert line == (
        "refuses (new) on interpreter: tests: 1 passed; replays: 5 agreeing, 4 refused; "
        "its tests notice a wrong result; no benchmark."
    )


def test_only_what_is_new_counts_and_a_fix_closes_it(farm, library):
    old, worse = FAULTS["dense_rows"][0], FAULTS["flat"][0]
    add_op(with_replays(library), "twice", old).commit()
    add_op(library, "twice", old, TEST.replace("5, 8", "3, 7")).commit()
    report = library.judge(farm, ops=None)
    assert (report.verdict, variations(report, "twice", new=False)) == ("pass", {"padded", "expanded"})
    on_base = [call.tensors[0].shape for job in stored_comparison(report).base.jobs for call in job.task.calls]
    assert on_base == [(3, 7)]  # It could run the head's call, so its own was not needed.

    renamed = f"def twofold(x):\n    {old}\n"
    add_op(library, "twice", "", TEST.replace("mylib.{op}", "mylib.twofold"), renamed).commit()
    assert library.judge(farm, ops=None).verdict == "pass"

    library.edit("tests/test_twice.py", "mark.twice", "mark.again").git(
        "mv", "tests/test_twice.py", "tests/test_again.py"
    )
    library.commit()
    assert variations(library.judge(farm, ops=None), "again", new=False) == {"padded", "expanded"}
    library.git("reset", "--hard", "HEAD^")

    library.edit("mylib/op_twice.py", old, worse).commit()
    report = library.judge(farm, ops=None)
    assert (report.verdict, variations(report, "twice")) == ("regressed", {"transposed", "sliced"})
    assert len(still_open(report)) == 4

    library.edit("mylib/op_twice.py", worse, "return right(x)").commit()
    assert still_open(library.judge(farm, ops=None)) == []


def test_a_call_whose_operands_can_all_be_varied_is_preferred(farm, library):
    with_replays(library).commit()
    op = "import torch\nfrom .kernels import launch, right\n\ndef weigh(x, weights):\n"
    library.write("mylib/weigh.py", op + "    return right(x) * launch(weights, torch.empty(weights.shape)).sum()\n")
    test = """
    from mylib.weigh import weigh

    @pytest.mark.weigh
    @pytest.mark.parametrize(("rows", "count"), [(4, 1), (5, 3)])
    def test_weigh(rows, count):
        x, weights = torch.randn(rows, 8), torch.arange(count) + 5.0
        torch.testing.assert_close(weigh(x, weights), 4 * x * weights.sum())
    """
    library.test("tests/test_weigh.py", test).commit()
    report = library.judge(farm, ops="weigh")
    assert ("mismatch", "weigh", "(replay)::weigh[variation=sliced]", True) in found(report)


def test_settings_turn_a_variation_off_from_the_next_commit(farm, library):
    with_replays(library).commit()
    add_op(library, "twice", FAULTS["no_offset"][0]).set('replay.off_for = { twice = ["offset"] }').commit()
    assert found(library.judge(farm, ops=None)) == [
        ("lost-test", "twice", 'replay.off_for.twice = ["offset"]', True),
        ("mismatch", "twice", "(replay)::twice[variation=offset]", True),
    ]
    library.commit()
    assert found(library.judge(farm, ops="twice")) == []


def test_what_the_budget_leaves_out_is_said(farm, library):
    with_replays(library, "replay = { ops = 1, seconds = 0.000001 }").commit()
    add_op(add_op(library, "one", FAULTS["flat"][0]), "two", FAULTS["flat"][0]).commit()
    report = library.judge(farm, ops=None)
    assert "On interpreter, the limit `replay.ops` left out the replays of these ops: two, double." in report.notes
    assert any("`replay.seconds` left out some replays: one (fresh-memory)" in note for note in report.notes)


def test_an_op_that_is_slow_for_a_few_rows_is_not_tried_with_many(farm, library, tmp_path):
    # With 4,096 copies of its five rows as the huge call, the two smaller calls have 10 and 80 rows.
    with_replays(library, f"replay = {{ huge = {40 * 4096}, seconds = 120 }}").commit()
    notes = f"open({str(tmp_path / 'rows')!r}, 'a').write(f'{{len(x)}} ')"
    add_op(library, "slow", f"import time; {notes}; time.sleep(0.5 * (len(x) > 5)); return right(x)").commit()
    assert any("left out some replays: slow (huge)" in note for note in library.judge(farm, ops=None).notes)
    assert {*(tmp_path / "rows").read_text().split()} == {"5", "15", "10"}


@pytest.mark.parametrize("if_repeated", ["assert len(index) == 5", "time.sleep(0.5 * (len(index) > 5))"])
def test_an_index_that_is_as_long_as_the_rows_by_chance_does_not_hide_an_overflow(farm, library, if_repeated):
    with_replays(library, f"replay = {{ huge = {40 * 515}, seconds = 120 }}").commit()  # The larger trial has 10 rows.
    source = f"{OVERFLOWS}\nimport time\n\ndef picks(x, index):\n    {if_repeated}\n    return overflows(x)\n"
    add_op(library, "picks", "", TEST.replace("{op}(x)", "{op}(x, torch.arange(5))"), source).commit()
    assert variations(library.judge(farm, ops="picks"), "picks") == {"huge"}


def test_tests_that_miss_a_spoiled_result_warn_and_are_lost_if_they_noticed_before(farm, library):
    shape_only = TEST.replace(
        "torch.testing.assert_close(mylib.{op}(x), want)", "assert mylib.{op}(x).shape == x.shape"
    )
    add_op(with_replays(library), "old", HONEST["plain"]).commit()
    add_op(library, "young", HONEST["plain"], shape_only).commit()
    report = library.judge(farm, ops=None)
    assert (report.verdict, found(report)) == (
        "pass",
        [("weak-test", "young", "(replay)::young[spoiled result]", True)],
    )
    assert report.findings[0].message == "every value that young returned was made wrong, and no test failed"

    add_op(add_op(library, "old", HONEST["plain"], shape_only), "young", HONEST["plain"]).commit()
    report = library.judge(farm, ops=None)
    assert report.verdict == "regressed"
    assert [(each.kind, each.op) for each in still_open(report) if each.is_replay] == [("lost-test", "old")]


def test_a_reference_with_the_ops_name_is_not_spoiled(farm, library):
    with_replays(library).commit()
    library.write("mylib/reference.py", "def twice(x):\n    return x * 2\n")
    test = "import mylib.reference\n" + TEST.replace("want = x * 2", "want = mylib.reference.twice(x)")
    add_op(library, "twice", HONEST["plain"], test).commit()
    report = library.judge(farm, ops=None)
    assert (found(report), [each.tests_notice for each in report.checks if each.op == "twice"]) == ([], [True])


BENCHMARKS = """
@pytest.mark.double
def test_double(farm_bench):
    x = torch.ones(4)
    farm_bench(lambda: mylib.double(torch.rand_like(x)))

@pytest.mark.negate
def test_negate(farm_bench):
    x = torch.ones(4)
    farm_bench(lambda: torch.ones_like(x))
"""


def test_a_benchmark_that_misses_the_library_or_makes_its_inputs_is_named(farm, library):
    library.set('benchmarks = ["benchmarks"]').test("benchmarks/test_speed.py", BENCHMARKS).commit()
    library.commit()
    assert [note for note in library.judge(farm, jobs="performance").notes if note.startswith("On ")] == [
        "On interpreter, these ops have benchmarks that never reach the library, and give no speedup: negate.",
        "On interpreter, the times of these ops include making their inputs with torch.rand_like: double.",
    ]


def test_an_operand_may_be_written_if_torchs_op_of_that_name_writes_it():
    assert "zero_point" in written_by_torch("_fused_moving_avg_obs_fq_helper")
    assert [written_by_torch(name) for name in ("logit", "name", "Doubler.apply")] == [{"out"}, set(), set()]


def test_indices_into_the_result_keep_their_values():
    indices = torch.randperm(4096, generator=torch.Generator().manual_seed(0))[:64]
    _, recorded = Arguments("unpool", [("x", "", torch.ones(64)), ("indices", "", indices)]).operands(
        with_gradients=False
    )
    assert torch.equal(eval(recorded.source), indices)
