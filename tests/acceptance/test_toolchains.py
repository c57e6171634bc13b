"""One commit under two toolchains, through real workers. The toolchains are wrapper scripts around this Python."""

import os
import re
import shlex
import sys
from pathlib import Path

import pytest

from farm.git.repository import Repository
from farm.local.local_farm import LocalFarm
from farm.render.json_report import data
from tests.library import found, preparing
from tests.services import kernelfarm, need, stored_report
from tests.slots import cpu_slot

STAND_IN_DRIVER = (Path(__file__).parents[1] / "stand_in_driver.py").read_text()
BLOCK_POINTERS = """
import triton
import triton.language as tl


@triton.jit
def load_block(x_ptr):
    return tl.load(tl.make_block_ptr(x_ptr, (16,), (1,), (0,), (16,), (0,)))


@triton.jit
def direct_kernel(x_ptr):
    tl.store(tl.make_block_ptr(x_ptr, (16,), (1,), (0,), (16,), (0,)), tl.zeros((16,), tl.float32))


@triton.jit
def nested_kernel(x_ptr):
    tl.store(x_ptr + tl.arange(0, 16), load_block(x_ptr))
"""
TEST_BLOCKS = """
from mylib import blocks

@pytest.mark.direct
@pytest.mark.parametrize("size", [16, 32])
def test_direct(size):
    blocks.direct_kernel[(1,)](torch.ones(size))

@pytest.mark.nested
def test_nested():
    blocks.nested_kernel[(1,)](torch.ones(16))

@pytest.mark.double
def test_double():
    mylib.double(torch.ones(16))
"""
# The stand-in's launches take longer where the assembler did not optimise, as a card's would.
SLOW_WITHOUT_OPTIMISATION = """
SECONDS_A_PROGRAM *= 100 if os.environ.get("DISABLE_PTXAS_OPT") else 10
install()
"""
BENCHMARK = """
@pytest.mark.double
def test_double(farm_bench):
    x = torch.ones(32)
    farm_bench(lambda: mylib.double(x), name="ours")
    with open(LOG, "a") as log:
        own = [os.environ.get("DISABLE_PTXAS_OPT", "0"), os.environ["TRITON_CACHE_DIR"], mylib.__file__]
        print(*own, os.path.exists(tuned := os.environ["OWN_CACHE"] + "/tuned"), sep="|", file=log)
    open(tuned, "w").close()
"""


def wrapper(path, **variables):
    exports = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())
    path.write_text(f'#!/bin/sh\n{exports}exec {shlex.quote(sys.executable)} "$@"\n')
    path.chmod(0o755)
    return str(path)


def compare(library, farm, **request):
    repository = Repository(library.root)
    with preparing(repository, {"x86": "x86"}, base_toolchain="base", **request) as run:
        return farm.judge(run, repository, lambda _: None)


def test_two_real_tritons_tell_apart_the_kernels_that_use_block_pointers(library, tmp_path):
    older = need(os.environ.get("OLDER_TRITON"), "OLDER_TRITON must name a folder with Triton 3.6 in it")
    library.write("mylib/blocks.py", BLOCK_POINTERS).test("tests/test_double.py", TEST_BLOCKS)
    library.write("tests/conftest.py", STAND_IN_DRIVER + "install()").commit()
    with LocalFarm([cpu_slot()], sys.executable, None, {"base": wrapper(tmp_path / "old", PYTHONPATH=older)}) as farm:
        report = data(compare(library, farm, jobs="accuracy"))
    assert (report["verdict"], report["base"]) == ("regressed", report["commit"])
    assert report["causes"] == [
        {
            "kind": "failure",
            "cause": "Block pointers have been removed in favor of the tensor descriptor API",
            "ops": ["direct", "nested"],
            "devices": ["x86"],
            "findings": 3,
        }
    ]
    assert {op["op"]: op["failed"] for op in report["ops"]} == {"direct": 2, "double": 0, "negate": 0, "nested": 1}
    first = report["toolchains"][0]["differences"][0]
    assert (first["name"], first["before"], first["after"][:3]) == ("Triton", "3.6.0", "3.9")


def test_a_compiler_setting_that_slows_a_kernel_is_explained_and_nothing_is_shared(library, tmp_path):
    library.set('benchmarks = ["benchmarks"]\nleast_change = "50%"\nprocesses = 2\nenv = { OWN_CACHE = "{cache}" }')
    library.write("benchmarks/conftest.py", STAND_IN_DRIVER + SLOW_WITHOUT_OPTIMISATION)
    library.test("benchmarks/test_speed.py", f"LOG = {str(tmp_path / 'log')!r}\n{BENCHMARK}").commit()
    unoptimised = wrapper(tmp_path / "new", DISABLE_PTXAS_OPT="1")
    with LocalFarm([cpu_slot()], unoptimised, None, {"base": sys.executable}) as farm:
        report = compare(library, farm, jobs="performance")
    assert found(report) == [("slowdown", "double", "test_speed.py::test_double::ours", True)]
    (finding,), (change,) = report.findings, report.toolchains
    assert [(each.name, each.before, each.after) for each in change.differences] == [("DISABLE_PTXAS_OPT", None, "1")]
    assert finding.cause == "the compiler generates other code for the same kernels"
    before, after = re.search(r"; double_kernel: machine code (\S+) → (\S+) bytes", finding.message).groups()
    assert int(after.replace(",", "")) > 2 * int(before.replace(",", ""))

    seen = [line.split("|") for line in (tmp_path / "log").read_text().splitlines()]
    for place in (1, 2):  # Triton's cache, and the checkout.
        base, head = ({line[place] for line in seen if line[0] == setting} for setting in "01")
        assert (len(base), len(head), base & head) == (1, 1, set())
    assert len(seen) >= 10
    assert {line[3] for line in seen} == {"False"}  # No process saw what another had tuned.


def test_the_command_leads_with_the_differences_and_groups_failures_by_cause(library, tmp_path):
    check = "import os\n\ndef check(size):\n    if os.environ.get('VENDOR_MODE') == 'new':\n"
    library.write("mylib/check.py", f"{check}        raise RuntimeError(f'cannot lower a block of {{size}}')\n")
    test = "\n@pytest.mark.{0}\n@pytest.mark.parametrize('size', [8, 16])\ndef test_{0}(size):\n    check(size)\n"
    library.test("tests/test_more.py", f"from mylib.check import check\n{test.format('first')}{test.format('second')}")
    library.commit("Add two ops")
    new = wrapper(tmp_path / "new python", VENDOR_MODE="new", VENDOR_TOKEN="hunter2")
    old = wrapper(tmp_path / "old python", VENDOR_MODE="old")
    options = "--device", "interpreter", "--jobs", "accuracy", "--base-python", old

    done = kernelfarm("run", *options, "--python", new, cwd=library.root)
    lines = done.stdout.splitlines()
    assert (done.returncode, lines[0].endswith("(Add two ops) under two toolchains")) == (1, True)
    assert lines[2:8] == [
        "What differs on interpreter, from the base's toolchain to the head's",
        "  VENDOR_MODE: old → new",
        "  VENDOR_TOKEN: not set → (hidden)",
        "",
        "✗ new failure: 2 ops on interpreter, 4 cases",
        "    Cause: RuntimeError: cannot lower a block of 8",
    ]
    assert "    Ops: first, second" in lines
    command = shlex.split(next(line for line in lines if "$ kernelfarm" in line))
    assert "--base" not in command
    assert [command[command.index(flag) + 1] for flag in ("--python", "--base-python")] == [new, old]
    assert "No regression is open" in kernelfarm("regressions", "--library", "mylib").stdout


def test_a_toolchain_and_its_copy_give_no_finding_and_the_base_really_runs(library, tmp_path, home):
    library.edit("tests/test_negate.py", "assert mylib.negate(torch.ones(1)).item() == -1", "pass").commit()
    copy = wrapper(tmp_path / "copy")
    options = "--device", "interpreter", "--python", sys.executable, "--ops", "negate,double"
    kernelfarm("run", *options, "--jobs", "accuracy", cwd=library.root)
    done = kernelfarm("run", *options, "--base-python", copy, cwd=library.root)
    report = stored_report(2)
    assert (done.returncode, report["findings"], report["toolchains"][0]["differences"]) == (0, [], [])
    assert "Nothing that Kernelfarm can see" in done.stdout
    assert "came from the cache" not in done.stdout


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (["--base-python", "no-such-python"], "--base-python no-such-python: there is no such program"),
        (["--base-python", ""], "--base-python names no Python"),
    ],
)
def test_a_base_python_that_cannot_be_used_is_refused(library, arguments, error):
    done = kernelfarm("run", "--device", "interpreter", *arguments, cwd=library.root)
    assert (done.returncode, error in done.stderr) == (2, True)
