"""Conformance's spot checks: their budget, their rules, and how they observe compiled kernels."""

import importlib
from dataclasses import replace

import pytest
import torch
import triton

from jobs.probe.conformance.launch_meter import LaunchMeter
from results.model.cases import CONFORMANCE
from results.model.job_kinds import JobKind
from results.model.job_results import Results
from results.model.plans import Plan
from results.model.runs import Comparison, Job, JobState, Side, Suite
from results.model.settings import Conformance, Settings
from results.model.tasks import Task
from results.rules.spot_checks import SpotChecks, budgets_of
from tests import stand_in_driver
from tests.library import DOUBLE
from tests.records import case, run, tries


def test_compiled_launches_show_their_block_sizes_and_each_specialisation_is_charged_once(tmp_path, monkeypatch):
    for name, value in {"INTERPRET": "0", "DEFAULT_FP_FUSION": "1", "CACHE_DIR": str(tmp_path)}.items():
        monkeypatch.setenv(f"TRITON_{name}", value)
    (tmp_path / "metered.py").write_text(DOUBLE)
    monkeypatch.syspath_prepend(tmp_path)
    stand_in_driver.install()
    meter = LaunchMeter(on_card=True)
    try:
        with meter.watching():
            for size in (15, 17, 32):  # Triton specialises a size that 16 divides.
                importlib.import_module("metered").double(torch.ones(size))
    finally:
        triton.runtime.driver.set_active(None)
    assert (meter.blocks, len(meter.kernels)) == ({16}, 2)


def with_conformance(ops, **table):
    settings = Settings(name="lib", source=("lib",), tests=("tests",), conformance=Conformance(module="lib", **table))
    return run(settings=settings, plans={"nvidia": Plan(reasons=dict.fromkeys(ops, ""), changed=("c",))})


def budgets(whole, side=Side.HEAD, **task):
    return dict(budgets_of(whole, Job(run=1, device="nvidia", side=side, task=Task(kind=JobKind.ACCURACY, **task))))


def test_a_runs_budget_favours_changed_ops_and_does_not_depend_on_how_it_is_split():
    whole = with_conformance("abcdefgh")
    assert budgets(whole) == {"c": 1, "a": 0.25, "b": 0.25, "d": 0.25, "e": 0.25}
    assert budgets(whole, ops=("a", "h")) | budgets(whole, without=("a", "h")) == budgets(whole)
    assert budgets(whole, Side.BASE) == budgets(whole, shard=1, shards=2) == {}


@pytest.mark.parametrize(
    ("when", "expected"),
    [("never", (0, 0, 0)), ("sweeps", (0, 0, 1)), ("changes", (1, 0, 1)), ("always", (0, 1, 1))],
)
def test_when_decides_between_spot_checks_and_whole_cases(when, expected):
    change = with_conformance("c", when=when)
    sweep = replace(change, is_sweep=True)
    assert (len(budgets(change)), change.conforms, sweep.conforms) == expected
    assert budgets(sweep) == {}


@pytest.mark.parametrize(
    ("on_head", "on_base", "is_new"),
    [("FF", ".", True), ("FF", "u", True), ("F", "F", False), ("F", "", False), ("F.", ".", False), ("F", ".", False)],
)
def test_a_sample_is_blamed_only_if_the_base_ran_it_and_the_head_fails_again(on_head, on_base, is_new):
    sample = replace(case(op="c", test="c", file=CONFORMANCE, sample="1"), parent="whole")
    job = Job(run=1, device="nvidia", side=Side.HEAD, task=Task(kind=JobKind.ACCURACY), state=JobState.DONE)
    head, base = (Suite(jobs=(job,), results=Results(spot_checks=tries(sample, own))) for own in (on_head, on_base))
    comparison = Comparison(device="nvidia", kind=JobKind.ACCURACY, head=head, base=base)
    findings = SpotChecks(with_conformance("c"), comparison).merged([])
    assert [(each.case, each.new) for each in findings] == [("whole", is_new)]
