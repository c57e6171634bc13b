"""Compiles each vendor's kernels in `kernels/` for an H100 and inspects the code, which the interpreter cannot do."""

import json
import os
import subprocess
import sys

import pytest

from tests.services import ROOT

OVERRIDDEN = {"iluvatar": ["pow_scalar", "exponential_"], "arm": ["addmm"], "sunrise": ["topk"]}
STREAMING = {"logit_kernel", "pow_scalar_kernel", "addr_kernel", "row_kernel", "chunk_best_kernel"}


def run(module, *arguments, **variables):
    variables = os.environ | {"CUDA_VISIBLE_DEVICES": ""} | variables
    done = subprocess.run(
        [sys.executable, "-m", module, *arguments], cwd=ROOT, env=variables, text=True, capture_output=True
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return done.stdout.splitlines()


def compiled(vendor, *ops):
    lines = run("tests.compile_kernels", *ops, TRITON_INTERPRET="0", KERNELFARM_VENDOR=vendor)
    return [json.loads(line) for line in lines]


@pytest.fixture(scope="module")
def nvidia():
    return compiled("nvidia")


def test_every_kernel_compiles(nvidia):
    sources = "".join(path.read_text() for path in (ROOT / "kernels/ops").rglob("*.py"))
    assert len({each["kernel"] for each in nvidia}) == sources.count("_kernel(\n")


def test_large_tensors_move_128_bits_at_a_time_and_nothing_spills(nvidia):
    large = [each for each in nvidia if each["case"] in ("", "row", "row, transposed")]
    assert {each["kernel"] for each in large} >= STREAMING
    assert [each for each in large if each["kernel"] in STREAMING and not each["wide_loads"]] == []
    assert [each for each in large if each["op"] not in ("addmm", "topk") and not each["wide_stores"]] == []
    assert [each for each in large if each["spilled"]] == []


def test_16_bit_products_use_the_matrix_units_and_fp32_never_tf32(nvidia):
    squares = {(each["dtype"], each["wgmma"]) for each in nvidia if each["case"] == "square"}
    assert squares == {("float16", True), ("bfloat16", True), ("float32", False), ("float64", False)}
    assert [each for each in nvidia if each["tf32"]] == []


def test_the_persistent_kernel_uses_the_matrix_units_and_spills_nothing(nvidia):
    assert {(each["wgmma"], each["spilled"]) for each in nvidia if each["case"] == "persistent"} == {(True, 0)}


def test_a_repeated_call_launches_its_kernels_without_tritons_dispatch(nvidia):
    assert [each for each in nvidia if each["through_triton"] or not each["direct_launches"]] == []


@pytest.mark.parametrize("vendor", OVERRIDDEN)
def test_the_overrides_compile(vendor):
    assert {each["op"] for each in compiled(vendor, *OVERRIDDEN[vendor])} == set(OVERRIDDEN[vendor])


def test_the_tuning_script_checks_its_candidates_and_states_no_interpreted_time():
    lines = run("benchmarks.tune", "logit", "exponential_", "addr_", "row", TRITON_INTERPRET="1")
    assert {line.rpartition(": ")[2] for line in lines if line.startswith(" ")} == {"right"}
    assert not any("µs" in line for line in lines)


def test_the_comparison_with_torch_finds_each_ops_launches_and_states_no_interpreted_time():
    lines = run("benchmarks.kernel_times", "-k", "dtype0", TRITON_INTERPRET="1")
    launches = [line.partition(": ")[2] for line in lines if line.startswith("test_") and "copy" not in line]
    assert launches == ["1 launches, interpreted"] * 8
