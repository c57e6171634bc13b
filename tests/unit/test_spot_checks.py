"""Conformance's spot checks: their budget, their rules, and how they observe compiled kernels."""

import importlib
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch
import triton

from jobs.probe.conformance import spot_checks
from jobs.probe.conformance.launch_meter import LaunchMeter
from jobs.probe.conformance.sample_check import Candidate
from jobs.probe.protocol import CaseEnded, DeviceSpec, ProbeCase
from results.model.cases import CONFORMANCE
from results.model.job_kinds import JobKind
from results.model.job_results import Results
from results.model.plans import Plan
from results.model.runs import Comparison, Job, JobState, Side, Suite
from results.model.settings import Conformance, Settings, fewer_conformance_checks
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
    ("table", "entries"),
    [
        ({"seconds": 0.1}, ["conformance.seconds = 0.1"]),
        ({"when": "sweeps"}, ['conformance.when = "sweeps"']),
        ({"seconds": 3}, []),
        ({"when": "always", "seconds": 0.1}, []),
    ],
)
def test_a_commit_cannot_cut_the_checks_unnoticed(table, entries):
    before, after = (with_conformance("c", **each).settings for each in ({}, table))
    assert [entry for entry, _ in fewer_conformance_checks(before, after)] == entries


def test_a_compile_only_device_gets_no_spot_checks():
    whole = with_conformance("c")
    whole = replace(whole, plans={"compile-sm90": whole.plans["nvidia"]}, kinds=tuple(JobKind))
    tasks = [Task(kind=kind) for kind in whole.kinds_on("compile-sm90")]
    assert [budgets_of(whole, Job(run=1, device="compile-sm90", side=Side.HEAD, task=each)) for each in tasks] == [()]


@pytest.mark.parametrize(("card", "samples"), [("cpu", 3), (None, 10)])
def test_on_a_card_slow_samples_end_the_checks_before_the_estimates_do(tmp_path, monkeypatch, card, samples):
    events = []
    monkeypatch.setattr(spot_checks, "send", events.append)
    monkeypatch.setattr(spot_checks, "time", SimpleNamespace(monotonic=lambda: len(events) / 2))  # 1 s for a sample.
    check = SimpleNamespace(has_function=True, run=lambda: None)
    candidates = (Candidate(str(number), lambda: check) for number in range(10))
    own = SimpleNamespace(
        case=ProbeCase("c", "", "c"), variation="plain", targets=[1], candidates=lambda *_: candidates
    )
    request = SimpleNamespace(device=DeviceSpec("nvidia", card), done=(), is_baseline=False)
    wanted = SimpleNamespace(ledger_folder=tmp_path, seconds={"c": 1}, samples={})
    spot_checks._Track(request, wanted, LaunchMeter(on_card=False), "track").run([own])
    outcomes = [each.outcome for each in events if isinstance(each, CaseEnded)]
    assert outcomes == ["passed"] * samples + ["skipped"] * (samples < 10)


def judged(whole, on_head, on_base=()):
    job = Job(run=1, device="nvidia", side=Side.HEAD, task=Task(kind=JobKind.ACCURACY), state=JobState.DONE)
    head, base = (Suite(jobs=(job,), results=Results(spot_checks=list(own))) for own in (on_head, on_base))
    return SpotChecks(whole, Comparison(device="nvidia", kind=JobKind.ACCURACY, head=head, base=base))


def test_the_note_names_the_ops_and_the_cases_that_the_budget_never_reached():
    def result(dtype, variation, sample):
        own = case(op="c", test="c", file=CONFORMANCE, dtype=f"torch.{dtype}", variation=variation, sample=sample)
        return tries(own, "s" if sample == "all" else ".")[0]

    ran = [result("float32", "plain", "1"), result("float16", "plain", "1")]
    left = [
        result(dtype, variation, "all") for dtype in ("float32", "float16", "bool") for variation in ("plain", "nan")
    ]
    assert list(judged(with_conformance("abcdef"), ran + left).notes()) == [
        "On nvidia, the limit `conformance.seconds` left out the ops f; c for bool, nan; further samples of c."
    ]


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
    findings = judged(with_conformance("c"), tries(sample, on_head), tries(sample, on_base)).merged([])
    assert [(each.case, each.new) for each in findings] == [("whole", is_new)]
