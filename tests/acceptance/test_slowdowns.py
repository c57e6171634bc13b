"""Paired timing from end to end, by the host's clock. The slowdowns are large, so a busy machine finds them too."""

import os
import re
import shlex
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from farm.config.home import open_store
from farm.git.repository import Repository
from farm.local.local_farm import LocalFarm
from results.queries.overview import Overviews
from results.rules.time_change import LOOKS
from tests.library import found, preparing, stored_comparison
from tests.slots import STAND_IN_DRIVER, cpu_slot

NEGATE = "import time\n\nSECONDS = 0.002\n\ndef negate(x):\n    time.sleep(SECONDS)\n    return -x\n"
BENCHMARKS = """
@pytest.mark.negate
def test_negate(farm_bench):
    x = torch.ones(8)
    farm_bench(lambda: mylib.negate(x), lambda: -x, name="ours")
    farm_bench(lambda: time.sleep(0.002), name="untouched")
"""
# The base's first process measures it alone. All later ones belong to paired timing.
IS_PAIRED_BASE = """
import os

def is_paired_base():
    if "/base/" not in __file__:
        return False
    if not os.path.exists(first := "{}/first"):
        open(first, "w").write(str(os.getpid()))
    return open(first).read() != str(os.getpid())

"""
SLOWDOWN = ("slowdown", "negate", "test_speed.py::test_negate::ours", True)


@pytest.fixture(scope="module")
def farm():
    with LocalFarm([cpu_slot()], os.environ.get("LIBRARY_PYTHON", sys.executable)) as running:
        yield running


@pytest.fixture
def library(library):
    library.write("mylib/__init__.py", "from .negate import negate\n").write("mylib/negate.py", NEGATE)
    library.set('benchmarks = ["benchmarks"]\nleast_change = "50%"').test("benchmarks/test_speed.py", BENCHMARKS)
    library.commit()
    return library


def judge(library, farm, **request):
    repository = Repository(library.root)
    with preparing(repository, {"x86": "x86"}, **{"jobs": "performance", "ops": "all"} | request) as run:
        return farm.judge(run, repository, lambda _: None)


def standings(report):
    return {each.case.rpartition("::")[2]: each.standing for each in report.benchmarks}


def slow_down(library):
    return library.edit("mylib/negate.py", "0.002", "0.02").edit("mylib/negate.py", "-x", "-x.clone()").commit()


def open_findings(report):
    database = open_store()
    try:
        return [each.finding.kind for each in Overviews(database).tracked(report.run.id) if each.fixed_in is None]
    finally:
        database.close()


def test_a_slowdown_is_explained_run_again_by_its_case_and_seen_to_be_fixed(library, farm):
    slow_down(library)
    report = judge(library, farm)
    assert (report.verdict, found(report)) == ("regressed", [SLOWDOWN])
    assert standings(report) == {"ours": "slower", "untouched": "same code"}
    (finding,) = report.findings
    assert re.fullmatch(r"device time \S+ ms → \S+ ms, \+\S+% \(\S+% to \S+%\); added aten.clone", finding.message)

    library.edit("mylib/negate.py", "import time", "import time  # Still slow.").commit()
    report = judge(library, farm)
    assert (report.verdict, open_findings(report)) == ("pass", ["slowdown"])
    assert (set(standings(report).values()), report.problems) == ({"same code"}, ())

    again = judge(library, farm, base="HEAD~2", ops=None, cases=(shlex.split(finding.command)[-1],))
    assert found(again) == [SLOWDOWN]

    library.write("mylib/negate.py", NEGATE).commit()
    report = judge(library, farm)
    assert (report.verdict, standings(report)["ours"], open_findings(report)) == ("pass", "faster", [])


def test_only_times_that_a_verdict_rests_on_take_all_rounds(library, farm):
    slow_down(library)
    timed = stored_comparison(judge(library, farm))
    head, base = (
        [len(each.samples.device_us) for each in side.results.measurements] for side in (timed.head, timed.base)
    )
    assert (head, base) == ([5, 3], [3, 1])  # Like a reference, the second case never reaches the library.
    assert {len(side.device_us) for pair in timed.head.results.pairs for side in (pair.base, pair.head)} == {5}


def test_a_random_op_has_the_same_code_on_the_side_that_compiles_it(library, farm, tmp_path):
    """Triton specialises a kernel on its seed, so each seed may compile once, in whichever process comes first."""
    compiling = f"""
    if (seed := torch.initial_seed()) not in LOADED:
        LOADED.add(seed)
        if not os.path.exists(cached := f"{tmp_path}/{{seed}}"):
            os.mkdir(cached)
    time.sleep"""
    library.edit("mylib/negate.py", "import time\n", "import os, time, torch\nLOADED = set()\n")
    library.edit("mylib/negate.py", "\n    time.sleep", compiling).commit()
    library.edit("mylib/negate.py", "set()", "set()  # The seeds so far.").commit()
    assert [(each.standing, each.pairs) for each in judge(library, farm).benchmarks] == [("same code", 0)] * 2


def test_without_the_same_code_check_processes_that_start_together_take_turns(library, farm, tmp_path):
    note = f"open({str(tmp_path / 'turns')!r}, 'a').write(f'{{os.getpid()}} {{os.getcwd()}}\\n')"
    library.set("same_code = false\nprocesses = 4").edit(
        "benchmarks/test_speed.py", "    x = t", f"    {note}\n    x = t"
    )
    library.edit("benchmarks/test_speed.py", '"untouched")', f'"untouched")\n    {note}').commit()
    library.commit()
    report = judge(library, farm)
    assert (report.verdict, min(each.pairs for each in report.benchmarks) >= 4) == ("pass", True)
    assert set(standings(report).values()) <= {"same", "undecided"}
    lines = (tmp_path / "turns").read_text().splitlines()
    assert lines[::2] == lines[1::2]  # Each process ended before the next began.
    assert len(set(lines)) == len(lines) // 2
    sides = [Path(line.split(" ", 1)[1]).name for line in lines[4::2]]
    assert {frozenset(pair) for pair in zip(sides[::2], sides[1::2], strict=True)} == {frozenset(["base", "tree"])}


def test_a_renamed_test_of_references_and_ops_is_paired_with_its_old_name(library, farm):
    benchmarks = """
        from triton.testing import do_bench

        def latency(op, *args, **kwargs):
            return do_bench(lambda: op(*args, **kwargs))

        @pytest.mark.negate
        def test_old():
            for x in (torch.ones(1), torch.ones(2)):
                latency(torch.neg, x) / latency(mylib.negate, x)
    """
    library.set('do_bench = "reference-first"').test("benchmarks/test_speed.py", benchmarks).commit()
    library.edit("benchmarks/test_speed.py", "test_old", "test_new")
    library.edit("mylib/negate.py", "(SECONDS)", "(SECONDS * (10 if len(x) > 1 else 1))").commit()
    assert found(judge(library, farm)) == [("slowdown", "negate", "test_speed.py::test_new::float32[2]", True)]


def test_failures_are_confirmed_before_paired_timing_starts(library, farm, tmp_path):
    note = f"    print(%r, file=open({str(tmp_path / 'order')!r}, 'a'))\n"
    test = (
        f"@pytest.mark.negate\ndef test_slow():\n{note % 'test'}    time.sleep(0.5)\n    assert mylib.negate(1) == -1"
    )
    library.set("processes = 4").test("tests/test_negate.py", test).commit()
    library.edit("benchmarks/test_speed.py", "    x = ", f"{note % 'benchmark'}    x = ").commit()
    library.edit("mylib/negate.py", "0.002", "0.02").edit("mylib/negate.py", "-x", "x + 0").commit()
    report = judge(library, farm, jobs="accuracy,performance", ops="negate")
    assert {kind for kind, *_ in found(report)} == {"failure", "slowdown"}
    assert (tmp_path / "order").read_text().split()[-8:] == ["benchmark"] * 8  # These are the first four pairs.


def test_a_base_that_fails_in_paired_timing_makes_the_run_incomplete(library, farm, tmp_path):
    library.edit("mylib/negate.py", "import time\n", f"import time\n{IS_PAIRED_BASE.format(tmp_path)}")
    library.edit("mylib/negate.py", "    time.sleep", "    assert not is_paired_base(), 'moved'\n    time.sleep")
    library.commit()
    library.write("mylib/negate.py", NEGATE).set("# Edited.").commit()
    report = judge(library, farm)
    assert (report.verdict, found(report)) == ("incomplete", [])
    assert report.problems[0].endswith(
        "could not be compared with the base: it failed on the base: AssertionError: moved"
    )


def test_a_tuned_triton_kernel_is_the_same_code_after_a_comment_and_names_its_new_grid(library, farm):
    tuned = "@triton.autotune([triton.Config({}, num_warps=n) for n in (1, 2, 4, 8)], key=['size'])\n@triton.jit"
    library.write("benchmarks/conftest.py", STAND_IN_DRIVER + "install()")
    library.test("benchmarks/test_speed.py", BENCHMARKS.replace("negate", "double").replace("(8)", "(256)"))
    library.write("mylib/__init__.py", "from .double import double\n").edit("mylib/double.py", "@triton.jit", tuned)
    library.commit()
    library.edit("mylib/double.py", "import torch\n", "# Moves every line.\nimport torch\n").commit()
    assert set(standings(judge(library, farm)).values()) == {"same code"}

    library.edit("mylib/double.py", "numel(), 16)", "numel(), 1)").commit()
    (finding,) = judge(library, farm).findings
    assert finding.message.endswith("; double_kernel: grid 16 → 256")


def test_a_pair_on_a_throttled_card_is_discarded_and_repeated(library, tmp_path, monkeypatch, home):
    """The base's first paired process heats the card, and the stand-in for nvidia-smi says so once."""
    hot, done = tmp_path / "hot", tmp_path / "done"
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\nrm '{hot}' && echo 0x20, 0, 0\nexit 0\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    heat = f"    if is_paired_base() and not os.path.exists('{done}'): open('{hot}', 'w'), open('{done}', 'w')\n"
    library.edit("benchmarks/test_speed.py", "@pytest", f"{IS_PAIRED_BASE.format(tmp_path)}@pytest")
    library.edit("benchmarks/test_speed.py", "    x = ", f"{heat}    x = ").commit()
    slow_down(library)
    slot = cpu_slot()
    with LocalFarm([replace(slot, card=replace(slot.card, vendor="nvidia"))], sys.executable) as farm:
        report = judge(library, farm)
    assert (found(report), max(each.pairs for each in report.benchmarks) in LOOKS) == ([SLOWDOWN], True)
    assert "x86: left out 1 paired timing, because the card was throttled (heat)." in report.notes
