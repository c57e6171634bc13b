"""The rules for paired timing, on made-up times."""

import random
import re
import subprocess
import sys
from dataclasses import replace
from math import exp

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from farm.render.terminal import print_report
from results.model.job_kinds import JobKind
from results.model.measurements import Footprint, Launch, Measurement, Pair, Samples, TimingRule
from results.model.reports import Clock
from results.model.runs import JobState
from results.rules.fixes import finding_changes
from results.rules.line_coverage import CommitSource
from results.rules.retries import retries
from results.rules.slowdown_causes import causes
from results.rules.time_change import LOOKS, compare
from results.rules.verdict import judge
from tests.records import CARD, case, comparison, results, run, tries
from tests.services import ROOT

KERNEL = Launch(kernel="add", code="c", grid=(8, 1, 1), warps=4, registers=32, spills=0, constants=(("BLOCK", "512"),))
OLD = Footprint(device="old", python="old", launches=1, kernels=(KERNEL,), python_calls=9, python_lines=4)
NEW_KERNEL = replace(OLD, device="new", kernels=(replace(KERNEL, code="d", registers=64),))
NEW_PYTHON = replace(OLD, python="new", python_lines=40)
ratios = st.lists(st.floats(0.5, 2), min_size=3, max_size=40)


def samples(device_us, host_us):
    return Samples(process="p", device_us=(device_us,) * 5, host_us=(host_us,) * 5)


def first_jobs(head=NEW_KERNEL, base=OLD, head_us=100, ops=("add",), **rule):
    def side(footprint, device_us):
        timed = [
            Measurement(case=case(op, op), name="x", samples=samples(device_us, 20), footprint=footprint) for op in ops
        ]
        return results([tries(each.case, ".")[0] for each in timed], measurements=timed, timing_rule=TimingRule(**rule))

    return comparison(side(head, head_us), side(base, 100), JobKind.PERFORMANCE)


def to_the_end(current, device=1.0, host=1.0, noise=0.0, seed=0, base_us=100, failing=(), **fields):
    """Does the jobs that the rules ask for. `device` and `host` are the head's true ratios."""
    draw = random.Random(seed)

    def process(device_us, host_us):
        return samples(device_us * exp(draw.gauss(0, noise)), host_us * exp(draw.gauss(0, noise)))

    while jobs := retries(current, failing=failing):
        for job in jobs:
            for test in job.task.timed * job.task.rounds:
                times = {"base": process(base_us, 20), "head": process(base_us * device, 20 * host)}
                pairs = (Pair(benchmark=f"{test.head}::{name}", **times | fields) for name, _ in test.names)
                current.head.results.pairs.extend(pairs)
            ended = replace(job, state=JobState.DONE, environment=CARD)
            current = replace(current, head=replace(current.head, jobs=(*current.head.jobs, ended)))
    return current


def report_of(current):
    return judge(run(kinds=(JobKind.PERFORMANCE,)), [current], CommitSource())


STEADY, ONE_SLOW_ROUND = (1663, 1663, 1664, 1664, 1664), (1746, 1747, 1747, 1746, 2987)
UNSTEADY = (3497, 3500, 4853, 4852, 4700)


@pytest.mark.parametrize(
    ("cases", "host_us", "noted"),
    [
        pytest.param([UNSTEADY] * 3 + [STEADY] * 6, (20,), ["3 of the 9 longest"], id="a third"),
        pytest.param([UNSTEADY] * 3 + [STEADY] * 7, (20,), [], id="fewer"),
        pytest.param([UNSTEADY] * 2, (20,), [], id="too few cases to blame the card"),
        pytest.param([ONE_SLOW_ROUND] * 3, (20,), [], id="one slow round"),
        pytest.param([(4, 4, 5, 5, 5)] * 3, (20,), [], id="short calls"),
        pytest.param([UNSTEADY] * 3, (), [], id="a CPU"),
    ],
)
def test_a_card_with_unsteady_times_gets_a_note(cases, host_us, noted):
    timed = [
        Measurement(
            case=case("add", "add"), name=str(name), samples=Samples(process="p", device_us=us, host_us=host_us)
        )
        for name, us in enumerate(cases)
    ]
    side = results(tries(timed[0].case, "."), measurements=timed)
    notes = report_of(comparison(side, side, JobKind.PERFORMANCE)).notes
    assert re.findall(r"\d+ of the \d+ longest", " ".join(notes)) == noted


def outcome(current):
    report = report_of(current)
    return report.verdict, *((each.standing, each.host_standing, each.pairs) for each in report.benchmarks)


@given(ratios, st.floats(1, 1000))
def test_swapping_the_sides_swaps_the_standing_and_the_unit_is_nothing(values, unit):
    forth = compare([(unit, unit * ratio) for ratio in values], least=0.02, among=10)
    back = compare([(ratio, 1) for ratio in values], least=0.02, among=10)
    assert back.standing == {"slower": "faster", "faster": "slower"}.get(forth.standing, forth.standing)
    assert forth.interval[0] < forth.fraction < forth.interval[1]
    assert (1 + forth.fraction) * (1 + back.fraction) == pytest.approx(1)


@given(st.lists(st.floats(1.03, 1.06), min_size=3, max_size=40), st.floats(0.01, 0.1))
def test_slower_takes_the_least_change_and_more_cases_take_more_proof(values, least):
    pairs = [(1, ratio) for ratio in values]
    if (among_many := compare(pairs, least=least, among=1000)).standing == "slower":
        assert among_many.fraction >= least * 0.999
        assert compare(pairs, least=least, among=1).standing == "slower"
    assert among_many.standing != "faster"


def test_a_few_pairs_that_agree_prove_only_a_large_change():
    standings = [compare([(4.4, us)] * size, least=0.02, among=1).standing for us, size in [(4.9, 4), (4.9, 8), (9, 4)]]
    assert standings == ["undecided", "slower", "slower"]


def test_noise_is_not_blamed_and_a_slowdown_in_it_is():
    def regressed(seeds, ops, ratio):
        runs = (to_the_end(first_jobs(ops=ops), device=ratio, noise=0.03, seed=seed) for seed in seeds)
        return sum(report_of(each).verdict == "regressed" for each in runs)

    assert regressed(range(30), [f"op{n}" for n in range(20)], 1.0) == 0
    assert regressed(range(30), ["add"], 1.1) == 30


@pytest.mark.parametrize(
    ("first", "truth", "expected"),
    [
        ({"head": OLD}, {}, ("pass", ("same code", "same code", 0))),
        ({"head": OLD, "same_code": False}, {}, ("pass", ("same", "same", 4))),
        ({"head": Footprint(), "base": Footprint()}, {}, ("pass", ("same", "same", 4))),
        ({}, {"device": 1.05, "host": 2}, ("regressed", ("slower", "same code", 8))),
        ({}, {"device": 0.5}, ("pass", ("faster", "same code", 4))),
        ({}, {"device": 1.01}, ("pass", ("same", "same code", 4))),
        ({"least_change": 0.1}, {"device": 1.05}, ("pass", ("same", "same code", 4))),
        ({"head": NEW_PYTHON}, {"host": 1.2}, ("regressed", ("same code", "slower", 8))),
        ({}, {"device": 1.05, "footprints": (OLD, OLD)}, ("pass", ("same code", "same code", 4))),
        ({"head": OLD, "head_us": 200}, {}, ("pass", ("same code", "same code", 4))),
        ({"head": OLD, "head_us": 200}, {"device": 2}, ("regressed", ("slower", "same code", 4))),
        ({}, {"void": "heat", "base": None, "head": None}, ("incomplete", ("undecided", "same code", 0))),
        ({"budget": 10}, {"device": 1.1, "noise": 0.1, "seconds": 2}, ("pass", ("undecided", "same code", 8))),
    ],
)
def test_what_is_timed_and_what_it_means(first, truth, expected):
    assert outcome(to_the_end(first_jobs(**first), **truth)) == expected


@given(st.floats(0, 0.3), st.floats(0.8, 1.2), st.integers(0, 100))
def test_looking_ends(noise, ratio, seed):
    assert len(to_the_end(first_jobs(), device=ratio, noise=noise, seed=seed).head.results.pairs) in LOOKS


def test_a_case_that_the_base_lacks_is_new():
    both = first_jobs()
    both.base.results.measurements.clear()
    assert outcome(to_the_end(both)) == ("pass", ("new", None, 0))


def test_many_cases_become_several_jobs_that_name_their_ops():
    jobs = retries(first_jobs(ops=[f"op{n:03}" for n in range(450)]))
    assert [len(job.task.ops) for job in jobs] == [200, 200, 50]
    assert all(job.task.ops == tuple(test.ops[0] for test in job.task.timed) for job in jobs)


def test_what_a_slowdown_says():
    report = report_of(to_the_end(first_jobs(head=replace(NEW_KERNEL, python="new")), device=1.1, host=1.5))
    (finding,) = report.findings
    assert (
        finding.message == "device time 100.0 µs → 110.0 µs, +10.0% (+9.7% to +10.3%); add: its compiled code changed"
    )
    assert finding.detail.splitlines() == [
        "add: registers 32 → 64",
        "its Python changed",
        "host time 20.0 µs → 30.0 µs, +50.0% (+49.6% to +50.4%)",
    ]
    console = Console(width=200, record=True, quiet=False)
    print_report(console, report)
    text = console.export_text()
    assert all(
        part in text
        for part in ("add: registers 32", "slower +50.0% (", "Device time compared with the base: 1 slower.")
    )


@pytest.mark.parametrize(
    ("fields", "kernel", "expected"),
    [
        (
            {"torch_ops": (("aten.clone", 2), ("aten.empty", 1)), "launches": 2},
            {},
            ["added 2 × aten.clone", "launches 1 → 2"],
        ),
        ({}, {"spills": 6, "code": "d"}, ["add: spills 0 → 6", "add: its compiled code changed"]),
        (
            {},
            {"constants": (("BLOCK", "64"),), "warps": 8, "grid": (64, 2, 1), "tuned": True, "code": "d"},
            ["add: tuned configuration BLOCK 512 → 64, warps 4 → 8", "add: grid 8 → 64×2"],
        ),
        ({}, {"kernel": "add2", "code": "d"}, ["add2, in place of add: its compiled code changed"]),
        ({}, {}, ["the arguments of a launch or a torch op changed"]),
        ({"python": None}, {}, ["its code could not be read"]),
    ],
)
def test_causes(fields, kernel, expected):
    assert (
        causes(OLD, replace(OLD, device="new", kernels=(replace(KERNEL, **kernel),), **fields), Clock.DEVICE)
        == expected
    )


@pytest.mark.parametrize(
    ("head", "head_us", "ratio", "is_fixed"),
    [
        (OLD, 100, 1 / 1.3, True),
        (replace(OLD, device="other"), 100, 1 / 1.3, True),
        (replace(OLD, device="other"), 100, 1 / 1.1, False),  # Faster, but not as fast as it was.
        (replace(OLD, device="other"), 90, 1, False),  # One lucky time.
        (NEW_KERNEL, 90, 1, False),
    ],
)
def test_when_a_slowdown_is_gone(head, head_us, ratio, is_fixed):
    (finding,) = report_of(to_the_end(first_jobs(), device=1.3)).findings
    later = to_the_end(first_jobs(head, NEW_KERNEL, head_us), device=ratio, base_us=130)
    assert (
        finding_changes({7: finding}, report_of(later), [later], CommitSource(), lambda *_: True).fixed
        == [7] * is_fixed
    )


def test_scipy_is_loaded_only_for_times():
    script = "import sys, farm.runs.coordinator; sys.exit('scipy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], cwd=ROOT).returncode == 0


@pytest.mark.parametrize(
    ("ratio", "standing", "pairs"), [(1, "undecided", 4), (1.035, "undecided", 4), (1.1, "slower", 8)]
)
def test_an_op_whose_tests_newly_fail_is_timed_further_only_if_it_looks_clearly_slower(ratio, standing, pairs):
    assert outcome(to_the_end(first_jobs(), noise=0.012))[1][2] > 4
    found = outcome(to_the_end(first_jobs(), device=ratio, noise=0.012, failing={"add"}))
    assert found[1] == (standing, "same code", pairs)


@pytest.mark.parametrize(("failing", "paired"), [({"add"}, "bdf"), ({"mul"}, "abcdef")])
def test_of_an_op_whose_tests_newly_fail_only_the_cases_that_rose_most_are_paired(failing, paired):
    def side(footprint, figures):
        timed = [
            Measurement(case=case(), name=name, samples=replace(samples(us, 20), peak_bytes=peak), footprint=footprint)
            for name, (us, peak) in zip("abcdef", figures, strict=True)
        ]
        return results(tries(case(), "."), measurements=timed, timing_rule=TimingRule())

    head = side(NEW_KERNEL, [(101, 8), (110, 8), (90, 8), (100, 9), (100, 8), (104, 8)])
    current = comparison(head, side(OLD, [(100, 8)] * 6), JobKind.PERFORMANCE)
    report = report_of(to_the_end(current, noise=0.1, failing=failing))
    print_report(console := Console(record=True, width=200), report)
    assert "".join(re.findall(r"::(.) +nvidia +undecided", console.export_text())) == paired
    assert ("".join(each.case[-1] for each in report.benchmarks if each.pairs), report.problems) == (paired, ())


def test_a_case_whose_pairs_were_all_discarded_is_listed_beside_those_that_have_pairs():
    current = first_jobs()
    for side in (current.head, current.base):
        side.results.measurements.append(replace(side.results.measurements[0], name="y"))
    pairs = to_the_end(current).head.results.pairs
    pairs[:] = [Pair(benchmark=each.benchmark, void="heat") if each.benchmark[-1] == "y" else each for each in pairs]
    print_report(console := Console(record=True, width=200), report_of(current))
    assert re.findall(r"::(.) +nvidia +undecided", console.export_text()) == ["y"]


def test_once_an_op_is_slower_only_a_case_that_can_be_proven_too_keeps_the_card():
    def pairs_taken(host):
        current = first_jobs(replace(NEW_KERNEL, python="new"))
        while jobs := retries(current):
            for number in range(jobs[0].task.rounds):
                head = samples(200, 20 * host * exp(0.08 * (-1) ** number))
                current.head.results.pairs.append(
                    Pair(benchmark=f"{jobs[0].task.timed[0].head}::x", base=samples(100, 20), head=head)
                )
            ended = replace(jobs[0], state=JobState.DONE, environment=CARD)
            current = replace(current, head=replace(current.head, jobs=(*current.head.jobs, ended)))
        return outcome(current)[1]

    assert pairs_taken(1.03) == ("slower", "undecided", 8)
    assert pairs_taken(1.1) == ("slower", "slower", 20)


@pytest.mark.parametrize(
    ("ratio", "timed", "verdict"),
    [(1.0, "cdeg", "pass"), (1.5, "cdeg", "regressed"), (0.5, "abcdefg", "pass")],
    ids=["unchanged", "slower", "faster, which may fix a finding of any case"],
)
def test_a_change_of_python_alone_is_timed_on_a_sample_of_small_cases(ratio, timed, verdict):
    def side(footprint):
        own = [
            Measurement(
                case=case(),
                name=name,
                samples=samples(1000 if name in "ab" else 5, 20),
                footprint=replace(footprint, python_calls=99) if name == "g" else footprint,
            )
            for name in "abcdefg"
        ]
        return results(tries(case(), "."), measurements=own, timing_rule=TimingRule())

    report = report_of(to_the_end(comparison(side(NEW_PYTHON), side(OLD), JobKind.PERFORMANCE), host=ratio))
    assert ("".join(each.case[-1] for each in report.benchmarks if each.pairs), report.verdict) == (timed, verdict)
