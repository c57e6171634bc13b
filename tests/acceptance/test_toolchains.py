"""One commit under two toolchains, through real workers. The toolchains are wrapper scripts around this Python."""

import json
import os
import re
import shlex
import shutil
import sys

import pytest

from farm.git.repository import Repository
from farm.local.local_farm import LocalFarm
from farm.render.json_report import data
from tests.cluster import Cluster
from tests.library import preparing
from tests.services import kernelfarm, need, wait_until
from tests.slots import STAND_IN_DRIVER, cpu_slot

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


@pytest.fixture(scope="module")
def farm(tmp_path_factory):
    folder, older = tmp_path_factory.mktemp("toolchains"), os.environ.get("OLDER_TRITON", "")
    named = {"older": wrapper(folder / "older", PYTHONPATH=older), "copy": wrapper(folder / "copy")}
    with LocalFarm([cpu_slot()], sys.executable, None, named) as running:
        yield running


def compare(library, farm, base_toolchain, **request):
    repository = Repository(library.root)
    with preparing(repository, {"x86": "x86"}, base_toolchain=base_toolchain, jobs="accuracy", **request) as run:
        return data(farm.judge(run, repository, lambda _: None))


def test_two_real_tritons_tell_apart_the_kernels_that_use_block_pointers(library, farm):
    need(os.environ.get("OLDER_TRITON"), "OLDER_TRITON must name a folder with Triton 3.6 in it")
    library.write("mylib/blocks.py", BLOCK_POINTERS).test("tests/test_double.py", TEST_BLOCKS)
    library.write("tests/conftest.py", STAND_IN_DRIVER + "install()").commit()
    report = compare(library, farm, "older")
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


def test_a_toolchain_and_its_copy_give_no_finding_and_both_really_run(library, farm):
    library.edit("tests/test_negate.py", "assert mylib.negate(torch.ones(1)).item() == -1", "assert False").commit()
    compare(library, farm, None, ops="negate")  # Its results must not stand in for the copy's.
    report = compare(library, farm, "copy", ops="negate")
    assert (report["verdict"], report["toolchains"][0]["differences"], report["notes"]) == ("pass", [], [])
    assert [each["new"] for each in report["findings"]] == [False]


def test_on_a_sandboxed_worker_a_compiler_setting_explains_a_slowdown_and_nothing_is_shared(library, tmp_path):
    bwrap, secret = need(shutil.which("bwrap"), "bubblewrap is not installed"), tmp_path / "farm/one.toml"
    (log := tmp_path / "log").touch()
    sandbox = f"{bwrap} --unshare-all --die-with-parent --cap-drop ALL --ro-bind / / --dev /dev --proc /proc"
    sandbox += f" --ro-bind /dev/null {secret} --tmpfs {tmp_path}/farm/one --bind {log} {log}"
    sandbox += " --ro-bind {readable} {readable} --bind {writable} {writable} --remount-ro " + f"{tmp_path}/farm/one"
    library.set('benchmarks = ["benchmarks"]\nleast_change = "50%"\nprocesses = 2\nenv = { OWN_CACHE = "{cache}" }')
    library.write("benchmarks/conftest.py", STAND_IN_DRIVER + SLOW_WITHOUT_OPTIMISATION)
    library.test("benchmarks/test_speed.py", f"LOG = {str(log)!r}\n{BENCHMARK}").commit()
    worker = f'devices = ["x86"]\nsandbox = "{sandbox}"\n[vendors.x86]\ntorch_device = "cpu"\n[toolchains]\n'
    worker += f'debug = "{wrapper(tmp_path / "debug", DISABLE_PTXAS_OPT="1")}"\n'
    (tmp_path / "torch.py").write_text("raise ImportError('a library is missing')")
    worker += f'broken = "{wrapper(tmp_path / "broken", PYTHONPATH=str(tmp_path))}"\n'
    with Cluster(
        tmp_path / "farm", f'[libraries.mylib]\nrepository = "{library.path}"\nbranches = ["unused"]'
    ) as cluster:
        cluster.add_worker("one", worker)
        wait_until(lambda: cluster.states() == {"one/x86-0": "idle"})
        done = cluster.command(
            "run", "main", "--toolchain", "debug", "--jobs", "performance", "--json", cwd=library.root
        )
        refused = cluster.command("run", "main", "--toolchain", "broken", cwd=library.root)
        status = cluster.command("status", COLUMNS="300").stdout
    assert re.search("no worker of x86 offers the toolchain broken.*a library is missing", refused.stderr)
    assert "toolchain debug" in status
    report = json.loads(done.stdout)
    (finding,), (change,) = report["findings"], report["toolchains"]
    assert change["differences"] == [{"part": "variable", "name": "DISABLE_PTXAS_OPT", "before": None, "after": "1"}]
    assert (finding["kind"], finding["cause"]) == ("slowdown", "the compiler generates other code for the same kernels")
    assert "--toolchain debug --base-toolchain default" in finding["command"]
    before, after = re.search(r"; double_kernel: machine code (\S+) → (\S+) bytes", finding["message"]).groups()
    assert int(after.replace(",", "")) > 2 * int(before.replace(",", ""))

    seen = [line.split("|") for line in log.read_text().splitlines()]
    for place in (1, 2):  # Triton's cache, and the checkout.
        base, head = ({line[place] for line in seen if line[0] == setting} for setting in "01")
        assert (len(base), len(head), base & head) == (1, 1, set())
    assert len(seen) >= 10
    assert {line[3] for line in seen} == {"False"}  # No process saw what another had tuned.


def test_the_command_leads_with_the_differences_and_groups_failures_by_cause(library, home, tmp_path):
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
        "What differs on interpreter, from --base-python to --python",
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


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (["--base-python", "no-such-python"], "--base-python no-such-python: there is no such program"),
        (["--base-python", ""], "--base-python names no Python"),
        (["--toolchain", "next"], "named toolchains belong to a farm"),
    ],
)
def test_a_base_python_that_cannot_be_used_is_refused(library, arguments, error):
    done = kernelfarm("run", "--device", "interpreter", *arguments, cwd=library.root)
    assert (done.returncode, error in done.stderr) == (2, True)
