"""Compile-only devices, with the real compiler. One commit has all the planted faults, and three targets judge it."""

import contextlib
import csv
import io
import os
import subprocess
import sys
from textwrap import dedent
from xml.etree import ElementTree

import pytest

from farm.local.local_farm import LocalFarm
from farm.render.badge import verdict_badge
from farm.render.json_report import data
from farm.worker.machine import find_slots
from tests.library import Library, still_open
from tests.one_job import PYTHON
from tests.services import kernelfarm_in_process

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
    tile = x_ptr + tl.arange(0, 16)[:, None] * DEPTH + tl.arange(0, DEPTH)[None, :]
    square = x_ptr + tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    tl.store(square, tl.dot(tl.load(tile), tl.trans(tl.load(tile + 16 * DEPTH))))


@triton.jit
def center_kernel(x_ptr, BLOCK: tl.constexpr):
    x = tl.load(x_ptr + tl.arange(0, BLOCK))
    tl.store(x_ptr + tl.arange(0, BLOCK), x - tl.sum(x))


tuned = triton.autotune([triton.Config({"UNUSED": n}, num_warps=8) for n in (1, 2)], key=[])(dot_kernel)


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


def with_fallback(x):
    try:
        return launch(x, block=3)
    except triton.CompilationError:
        return launch(x)


class Twice(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x + x)
    backward = staticmethod(lambda _, gradient: launch(gradient, "narrow"))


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
    "fallback": "mylib.with_fallback(x)",
    "reading": "mylib.sized_by_result(x)",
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
    library.write("mylib/__init__.py", "from .ops import *\n").write("mylib/ops.py", OPS)
    library.test("tests/test_ops.py", "".join(TEST.format(op, op, body) for op, body in BODIES.items())).commit()
    library.edit("mylib/ops.py", "tl.sqrt(x)", "libdevice.rcbrt(x)").edit("mylib/ops.py", "tl.float16", "tl.float8e4nv")
    library.edit("mylib/ops.py", "DEPTH = 16", "DEPTH = 1536 // 3 * 4").edit(
        "mylib/ops.py", "x, 32,", "x, 8192,"
    ).commit()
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
        ("dot", SM80),
    }
    assert set(errors(report)) == {each for each in wanted if each[1] in DEVICES}
    assert set(errors(report, new=False)) == {("old_fault", device) for device in DEVICES}
    assert (report.verdict, report.problems) == ("regressed", ())


def test_an_error_has_the_compilers_message_and_the_line(report):
    found = errors(report)
    assert "fp8e4nv" in found["narrow", SM80].message
    assert found["narrow", SM80].message.endswith(f"in kernel at mylib/ops.py:{line_of('tl.float16')}")
    assert found["dot", SM80].message.startswith("no autotuning candidate fits; the smallest is out of shared memory")


def test_an_errors_script_shows_it_with_triton_alone(report, tmp_path):
    (script := tmp_path / "script.py").write_text(errors(report)["narrow", SM80].detail)
    variables = os.environ | {"TRITON_CACHE_DIR": str(tmp_path)}
    ended = subprocess.run([PYTHON, script], env=variables, capture_output=True, text=True)
    assert "mylib" not in script.read_text()
    assert "fp8e4nv" in ended.stderr.splitlines()[-1] or "not supported" in ended.stderr


def test_what_only_the_stand_in_causes_is_not_reached_and_no_error(report):
    states = {op.op: (op.compiled, op.failed, op.skipped) for op in report.ops if op.device == SM90}
    assert [states[op] for op in ("asserting", "expecting", "fallback")] == [(1, 0, 0)] * 3
    assert [states[op] for op in ("reading", "unknown_query")] == [(0, 0, 1)] * 2
    notes = "\n".join(report.notes)
    assert f"On {SM90}, reading was not reached: it reads a tensor's values" in notes
    assert f"On {SM90}, unknown_query was not reached: it asks the card for unheard_of" in notes


def test_a_new_spill_is_a_warning(report):
    spills = {(each.op, each.device, each.case) for each in report.findings if each.kind == "spill"}
    assert ("center", SM90, "center_kernel") in spills
    assert {op for op, _, _ in spills} <= {"center", "dot"}
