"""Benchmarks as libraries write them, without pytest. The slowdowns are large, so a busy machine finds them too."""

import importlib.util
import os
import sys

import pytest

from farm.local.local_farm import LocalFarm
from farm.server.dashboard_process import local_dashboard
from jobs.machines.vendors import stand_ins
from tests.acceptance.test_dashboard_figures import plotted
from tests.acceptance.test_slowdowns import judge
from tests.browser import browsing, go, sees
from tests.services import free_port, kernelfarm_in_process, need
from tests.slots import cpu_slot

NEGATE = """\
import time

import torch


class Negate(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        time.sleep(0.001)
        return -x

    @staticmethod
    def backward(_, gradient):
        time.sleep(0.001)
        return -gradient


def negate(x):
    return Negate.apply(x)
"""
# A runner of the library's own, with providers, modes and a CSV file. It notes each case whose inputs it prepares.
RUNNER = """
import csv, os, sys
from importlib.metadata import version
import torch, triton.testing

VERSION = version("my-lib")

def speed(forward, x, mode):
    if mode == "forward":
        return triton.testing.do_bench(forward, quantiles=[0.5, 0.2, 0.8])[0]
    y, gradient = forward(), torch.ones_like(x)
    return triton.testing.do_bench(lambda: y.backward(gradient, retain_graph=True), grad_to_none=[x])

def run_benchmarks(prepare, providers, sizes):
    rows = []
    for mode in ["forward", "backward"]:
        for provider in providers:
            for size in sizes:
                with open(os.environ["PREPARED"], "a") as log:
                    print(f"{os.getpid()}:{sys.modules['mylib'].IMPORTER}", mode, provider, size, file=log)
                rows.append([mode, provider, size, speed(*prepare(provider, size), mode), VERSION])
    with open(os.path.join(os.path.dirname(__file__), "results.csv"), "w") as file:
        csv.writer(file).writerows(rows)
"""
WITH_RUNNER = """
import argparse, torch
from utils import run_benchmarks
import mylib

def prepare(provider, size):
    if provider == "rival":
        import rival_kernels
    x = torch.ones(size, requires_grad=True)
    layer = mylib.negate if provider == "ours" else torch.neg
    return (lambda: layer(x)), x

if __name__ == "__main__":
    argparse.ArgumentParser().parse_args()
    run_benchmarks(prepare, ["rival", "torch", "ours"], [8, 16, 32, 64, 2**19])
"""
PERF_REPORT = """
import matplotlib.pyplot as plt
import torch, triton.testing
import mylib

PROVIDERS = ["naive", "compiled", "fused", "naive_bwd", "fused_bwd"]

@triton.testing.perf_report(triton.testing.Benchmark(["N"], [4], "provider", PROVIDERS, PROVIDERS, "plot", {"B": 2}))
def benchmark(B, N, provider):
    x = torch.ones(B, N, requires_grad=True)
    op = mylib.negate if "fused" in provider else torch.neg
    return triton.testing.do_bench_cudagraph((lambda: op(x).backward(x)) if "bwd" in provider else lambda: op(x))

table = benchmark.run(print_data=True, save_path="plots", return_df=True)
figure, axes = plt.subplots()
print(f"{table['fused'].mean():.2f}")
"""
# Its reference is part of the library, and it has a relative import.
BARE = """
import sys, torch
from triton.testing import do_bench
from mylib import negate, reference
from .sizes import SIZE

if not sys.argv[1:]:
    sys.exit(2)
torch.set_default_dtype(getattr(torch, sys.argv[1]))
x = torch.ones(SIZE)
print(do_bench(lambda: reference.negate(x)) / do_bench(lambda: negate(x)))
"""
TORCH_TIMER = """
import torch
import mylib

if __name__ == "__main__":
    from torch.utils import benchmark

    times = {}
    for n in range(1, 6):
        for name, op in {"ours": mylib.negate, "abs": torch.abs, "eager": torch.neg}.items():
            timer = benchmark.Timer("op(x)", setup=f"x = torch.ones({n})", globals={"op": op}, label=name)
            times[n, name] = timer.blocked_autorange().median
    print(times[2, "ours"])
"""


@pytest.fixture(scope="module")
def farm():
    slots = [cpu_slot(), stand_ins()["interpreter"]]
    with LocalFarm(slots, os.environ.get("LIBRARY_PYTHON", sys.executable)) as running:
        yield running


def with_scripts(library, prepared, **scripts):
    library.write("pyproject.toml", '[project]\nname = "my_lib"\n').write("mylib/negate.py", NEGATE)
    library.write("mylib/reference.py", "def negate(x):\n    return -x\n")
    library.write("mylib/__init__.py", "import os\nfrom .negate import negate\n\nIMPORTER = os.getpid()\n")
    library.remove("mylib/double.py", "tests/test_double.py")
    library.write("benchmarks/utils.py", RUNNER.replace('os.environ["PREPARED"]', repr(str(prepared))))
    for name, text in scripts.items():
        library.write(f"benchmarks/{name}.py", text)
    return library


def references(report):
    return {each.case.removeprefix("benchmarks/"): each.reference for each in report.benchmarks}


def test_after_init_a_scripts_slowdown_and_extra_copy_are_found_and_plotted(library, farm, tmp_path):
    with_scripts(library, tmp_path / "prepared", benchmark_negates=WITH_RUNNER, benchmark_sizes="SIZES = [1]\n")
    library.remove("kernelfarm.toml")
    kernelfarm_in_process("init", "--no-check", "--repo", library.root)
    settings = library.root / "kernelfarm.toml"
    settings.write_text(f'least_change = "50%"\n{settings.read_text()}')
    library.commit()
    library.edit("benchmarks/utils.py", "def speed", "# Moves the loops.\ndef speed").commit()
    report = judge(library, farm)
    assert (report.verdict, {(each.op, each.standing) for each in report.benchmarks}) == (
        "pass",
        {("negate", "same code")},
    )
    calls = {"forward": "layer", "backward": "backward"}
    cases = [
        f"mode='{mode}', provider=%r, size={n}: {calls[mode]}(float32[{n}])" for mode in calls for n in (8, 32, 2**19)
    ]
    assert references(report) == {f"benchmark_negates.py::main::{case % 'ours'}": case % "torch" for case in cases}
    assert [note.partition("scripts ")[2] for note in report.notes if "scripts" in note] == [
        "left out these sizes, to keep within `scripts.sizes`: size=16, size=64 in benchmarks/benchmark_negates.py.",
        "left out what needs these missing packages: rival_kernels in benchmarks/benchmark_negates.py.",
    ]

    (tmp_path / "prepared").unlink()
    worse = "        if len(gradient) > 100:\n            time.sleep(0.03)\n            return -gradient.clone()\n"
    library.edit("mylib/negate.py", "        return -gradient", f"{worse}        return -gradient").commit()
    library.edit("benchmarks/utils.py", "Moves the loops.", "A comment.").commit()
    report = judge(library, farm, base="HEAD~2", ops=None)
    case = f"benchmarks/benchmark_negates.py::main::{cases[-1] % 'ours'}"
    assert [(each.kind, each.op, each.case) for each in report.findings] == [
        ("slowdown", "negate", case),
        ("more-memory", "negate", case),
    ]
    assert report.findings[1].message == "peak memory 2.0 MiB → 4.0 MiB, +2.0 MiB; the reference takes 2.0 MiB"
    # A paired process prepares cases only until it has seen the sweep's loops, and then just those that it times.
    lines = [line.split(" ", 1) for line in (tmp_path / "prepared").read_text().splitlines()]
    last = [prepared for process, prepared in lines if process == lines[-1][0]]
    assert [each for each in last if "rival" not in each and "backward ours" not in each] == ["forward torch 8"]
    # The head's first timing and the four pairs of the first look come from one import of each side.
    processes = list(dict.fromkeys(process for process, _ in lines))
    assert len({process.partition(":")[2] for process in processes[:9]}) == 2

    with local_dashboard(free_port()) as served, browsing() as page:
        page.goto(served.url)
        sees(page, "Overview")
        go(page, page="op", library="mylib", op="negate", run=report.run.id)
        sees(page, "confirmed rise", ".st-key-chart-memory .legend")
        traces = {name: each["y"] for name, each in plotted(page, "memory")["traces"].items()}
    assert traces == {"reference": [2, 2], "op": [2, 4], "confirmed rise": [4]}


def test_each_kind_of_script_gives_cases_with_references(library, farm, tmp_path):
    scripts = {"bench_plot": PERF_REPORT, "run": BARE, "bare_benchmark": BARE, "bench_timer": TORCH_TIMER}
    scripts |= {"bench_rival": "import rival_kernels\nrival_kernels.main()", "sizes": "SIZE = 4"}
    scripts |= {"bench_stale": "import mylib\nfrom mylib import removed\nmain()"}
    with_scripts(library, tmp_path / "prepared", **scripts).set('benchmarks = ["benchmarks"]\nscripts.sizes = 2')
    library.set('scripts.commands.negate = ["benchmarks/run.py float64", "./benchmarks/run.py  float16"]').commit()
    library.commit()
    report = judge(library, farm)
    assert references(report) == {
        "bench_plot.py::main::B=2, N=4, provider='fused': op(float32[2, 4])": (
            "B=2, N=4, provider='naive': op(float32[2, 4])"
        ),
        "bench_plot.py::main::B=2, N=4, provider='fused_bwd': op.backward(float32[2, 4])": (
            "B=2, N=4, provider='naive_bwd': op.backward(float32[2, 4])"
        ),
        **{
            f"bench_timer.py::main::n={n}, name='ours', op=negate: op(float32[{n}])": (
                f"n={n}, name='abs', op=abs: op(float32[{n}])"
            )
            for n in (1, 5)
        },
        "run.py::main(float64)::negate(float64[4])": "reference.negate(float64[4])",
        "run.py::main(float16)::negate(float16[4])": "reference.negate(float16[4])",
    }
    assert {each.op for each in report.benchmarks if each.speedup < 1} == {"negate", "plot", "timer"}
    assert [(each.op, each.new, each.message[:42]) for each in report.findings] == [
        ("stale", False, "ImportError: cannot import name 'removed' ")
    ]
    notes = " ".join(report.notes)
    assert "every benchmark of these ops was skipped: bare, rival." in notes
    assert "`scripts.skip` names: compiled in benchmarks/bench_plot.py." in notes
    assert "(KeyError: (2, 'ours')) in benchmarks/bench_timer.py" in notes


def test_settings_name_the_reference_and_end_a_long_script(library, farm, tmp_path):
    late = "        if n > 1:\n            import time\n            time.monotonic = lambda: time.perf_counter() + 60\n"
    slow = TORCH_TIMER.replace("        for name", f"{late}        for name")
    with_scripts(library, tmp_path / "prepared", bench_negate=slow).set('benchmarks = ["benchmarks"]')
    library.set('scripts.reference = "EAGER"').commit()
    report = judge(library, farm, base="HEAD")
    first = "n=1, name='ours', op=negate: op(float32[1])"
    assert references(report) == {f"bench_negate.py::main::{first}": "n=1, name='eager', op=neg: op(float32[1])"}
    assert any(f"ran out of `scripts.seconds`, and left out: (everything after {first})" in n for n in report.notes)


def test_a_script_that_needs_its_whole_sweep_is_still_timed_in_pairs(library, farm, tmp_path):
    script = """
        import torch, triton.testing, mylib

        x = torch.ones(2)
        for repeat in ("first", "second"):
            times = {}
            for name, op in (("torch", torch.neg), ("copy", torch.clone), ("ours", mylib.negate)):
                times[name] = triton.testing.do_bench(lambda: op(x))
                if name == "ours":
                    print(times["ours"] / times["copy"])
    """
    with_scripts(library, tmp_path / "prepared", bench_negate=script)
    library.set('benchmarks = ["benchmarks"]\nleast_change = "50%"').commit()
    library.edit("mylib/negate.py", "0.001)\n        return -x", "0.015)\n        return -x").commit()
    assert [each.kind for each in judge(library, farm).findings] == ["slowdown"] * 2


def test_compile_helpers_leave_a_scripts_results_file_alone(library, farm, tmp_path):
    script = f"""
        import os, time, triton.testing, torch, mylib

        def builds():  # A slow first call that changes Triton's cache brings in the helpers.
            if not os.path.exists(done := os.path.join(os.environ["TRITON_CACHE_DIR"], {tmp_path.name!r})):
                os.makedirs(done)
                time.sleep(2.1)
            return mylib.negate(torch.ones(1))

        os.mkdir(f"{tmp_path}/ran-{{os.getpid()}}")
        triton.testing.do_bench(builds)
        with open("{tmp_path}/results", mode="a") as results:
            results.write("row")
    """
    with_scripts(library, tmp_path / "prepared", bench_negate=script)
    library.set('benchmarks = ["benchmarks"]\nprocesses = 2').commit()
    assert judge(library, farm, base="HEAD").verdict == "pass"
    assert 0 < (tmp_path / "results").read_text().count("row") == len(list(tmp_path.glob("ran-*"))) - 1


def test_the_interpreter_counts_the_smallest_size_and_gives_up_on_a_slow_script(library, farm, tmp_path):
    endless = """
        import signal, triton.testing

        signal.setitimer(signal.ITIMER_VIRTUAL, signal.getitimer(signal.ITIMER_VIRTUAL)[0] / 1000)  # Shortens the wait.
        triton.testing.do_bench(lambda: any(0 for _ in iter(int, 1)))
    """
    with_scripts(library, tmp_path / "prepared", bench_negate=WITH_RUNNER, bench_endless=endless)
    library.set('benchmarks = ["benchmarks"]').commit()
    library.edit("mylib/negate.py", "return -x", "return -x.clone()").commit()
    report = library.judge(farm, jobs="performance")
    assert [(each.kind, each.case.rpartition("::")[2]) for each in report.findings] == [
        ("more-work", "mode='forward', provider='ours', size=8: layer(float32[8])")
    ]
    assert "On interpreter, every benchmark of these ops was skipped: endless." in report.notes


def test_pytest_benchmarks_fixture_gives_cases(library, farm, tmp_path):
    need(importlib.util.find_spec("pytest_benchmark"), "pytest-benchmark is not installed")
    benchmarks = """
        def test_call(benchmark):
            assert benchmark(mylib.negate, torch.ones(3)).sum() == -3
            assert benchmark.stats.stats.mean > 0

        def test_pedantic(benchmark):
            benchmark.pedantic(mylib.negate, setup=lambda: ((torch.ones(5),), {}), rounds=100_000)
    """
    with_scripts(library, tmp_path / "prepared").test("benchmarks/test_negate.py", benchmarks)
    library.set('benchmarks = ["benchmarks"]\nbenchmark_args = ["-p", "pytest_benchmark.plugin"]').commit()
    report = judge(library, farm, base="HEAD")
    assert (report.findings, {each.case.partition("::")[2]: each.device_us >= 1000 for each in report.benchmarks}) == (
        (),
        {"test_call::negate(float32[3])": True, "test_pedantic::negate(float32[5])": True},
    )
