"""Runs the benchmark of false alarms and detected slowdowns on a CPU, so that it works when a GPU is available."""

import ast
import json
import random
import sys
from dataclasses import replace

import pytest

from benchmarks.verdicts import collect, edits, rates
from results.model.reports import Clock
from results.model.settings import Settings
from tests.slots import cpu_slot

SPEED = """
@pytest.mark.negate
def test_negate(farm_bench):
    farm_bench(lambda: mylib.negate(torch.ones(1)), name="small")
"""


def run_rates(monkeypatch, capsys, *arguments):
    monkeypatch.setattr(sys, "argv", ["rates", *map(str, arguments)])
    rates.main()
    return capsys.readouterr().out


def test_every_edit_applies_to_the_kernels(tmp_path):
    library = collect.Copy(collect.copy_of_kernels(tmp_path))
    for edit in (*edits.KERNELS, edits.AGAINST_THE_CLOCK):
        before = ast.dump(ast.parse((collect.CHECKOUT / edit.file).read_text()))
        library.commit_on_base(edit)
        assert (ast.dump(ast.parse((tmp_path / edit.file).read_text())) == before) == (edit.slows is None)


def test_what_is_collected_can_be_analysed(library, tmp_path, home, monkeypatch, capsys):
    library.set('benchmarks = ["speed"]\nleast_change = "50%"').test("speed/test_speed.py", SPEED)
    copy = collect.Copy(collect.copy_files(library.root, tmp_path / "copy"))
    settings = Settings(name="mylib", source=("mylib",), tests=("tests",), benchmarks=("speed",))
    data = collect.sample(cpu_slot(), copy, settings, 8, tmp_path / "worker")
    assert [len(processes) for processes in data["samples"].values()] == [8]
    data["forks"] = collect.sample(cpu_slot(), copy, settings, 8, tmp_path / "worker", forks=True)["samples"]
    data["forks_environment"] = data["environment"]

    slow = "import time; time.sleep(0.005); return"
    edit = edits.Edit(name="a nap", op="negate", file="mylib/negate.py", old="return", new=slow, slows="device")
    data["edits"] = {found["name"]: found for found in collect.judge(cpu_slot(), copy, [edit])}
    (tmp_path / "times.json").write_text(json.dumps(data))
    output = run_rates(monkeypatch, capsys, tmp_path / "times.json", "--runs", 2)
    assert all(text in output for text in ("Same code in 1 of 1 cases", "| Kernelfarm |", "| a nap | yes | regressed"))
    assert "| Kernelfarm |" in output.partition("from forks")[2]


def test_a_file_without_the_clock_is_refused(tmp_path, monkeypatch, capsys):
    (tmp_path / "times.json").write_text('{"blocked/add": [[1]]}')
    with pytest.raises(SystemExit, match="no times of the clock 'device'; --clocks can name blocked"):
        run_rates(monkeypatch, capsys, tmp_path / "times.json")


def test_a_bias_of_each_process_fools_a_single_timing_and_not_the_rule():
    draw = random.Random(0)
    kernel = [[100 * draw.lognormvariate(0, 0.015)] * 5 for _ in range(64)]
    times = rates.read_times({"device/add": kernel}, ["device"], "second")
    ours, theirs = (rates.rates(rule, times, 20) for rule in (rates.Kernelfarm(), rates.single_timing))
    assert (ours[0], float(ours[1].partition("%")[0]) >= 95) == ("0 of 20", True)
    assert (theirs[0] != "0 of 20", float(theirs[1].partition("%")[0]) < 70) == (True, True)


def test_the_rule_holds_on_the_tuning_half_of_an_h100s_times():
    samples = json.loads((collect.CHECKOUT / "benchmarks/verdicts/h100.json").read_text())["samples"]
    alarms, *caught = rates.rates(rates.Kernelfarm(), rates.read_times(samples, ["device", "host"], "first"), 25)
    assert alarms == "0 of 25" and all(float(share.partition("%")[0]) >= 95 for share in caught)


def test_a_harmless_change_of_a_wrapper_takes_few_pairs_and_a_tenth_more_host_time_is_caught():
    samples = json.loads((collect.CHECKOUT / "benchmarks/verdicts/h100.json").read_text())["samples"]
    times = rates.read_times(samples, ["device", "host"], "first")
    times = replace(times, device=times.device[:9], host=times.host[:9], copies=1)
    rule, draw = rates.Kernelfarm(same_kernels=True), random.Random(0)
    assert not any(any(rule(times, draw, None)) for _ in range(10))
    assert max(rule.pairs) <= 20
    assert all(any(rule(times, draw, Clock.HOST)) for _ in range(5))
