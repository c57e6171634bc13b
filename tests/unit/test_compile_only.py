"""The rules and the settings of compile-only devices."""

from dataclasses import replace

import pytest

from farm.errors import BadInput
from farm.render.badge import verdict_badge
from farm.render.digest import digest_of
from farm.worker.machine import find_slots
from jobs.kinds.compile_job import _with_cause_of_death
from results.model.cases import Case, Cause, Outcome, Try
from results.model.compiling import CompiledKernel
from results.model.environments import Origin
from results.model.job_kinds import JobKind
from results.rules.line_coverage import CommitSource
from results.rules.verdict import judge
from tests.records import CARD, case, comparison, run, tries

DEVICE, ADD = "compile-sm80", case()
IMPORT = Case(id="tests/conftest.py", file="tests/conftest.py")


def compiled(which=ADD, spilled=0, kernel="k"):
    return Try(case=which, outcome=Outcome.COMPILED, kernels=(CompiledKernel(name=kernel, spilled_bytes=spilled),))


def error(which=ADD, message="no fp8", line=1):
    return Try(case=which, outcome=Outcome.FAILED, cause=Cause.COMPILE, message=f"{message}\nin k at lib.py:{line}")


def stopped(kernels=0):
    return Try(case=ADD, outcome=Outcome.NOT_REACHED, message="reads", kernels=compiled().kernels * kernels)


def judged(head, base, on_card=None):
    compiling = comparison(head, base, JobKind.COMPILE, DEVICE, replace(CARD, origin=Origin.COMPILED))
    others = [comparison(on_card, on_card)] if on_card else []
    ops = {each.device: ("add",) for each in (compiling, *others)}
    return judge(run(ops=ops, kinds=(JobKind.ACCURACY, JobKind.COMPILE)), [compiling, *others], CommitSource())


@pytest.mark.parametrize(
    ("head", "base", "verdict"),
    [
        ([error()], [compiled()], "regressed"),
        ([error()], [], "regressed"),
        ([error(line=9)], [error()], "pass"),
        ([error(case("test_renamed"), line=9)], [error()], "pass"),
        ([error(case("test_new"), "other"), error()], [error()], "regressed"),
        # An error counts only if the base got past that point.
        ([error()], [stopped(kernels=1)], "regressed"),
        ([error()], [stopped()], "incomplete"),
        ([error()], [error(IMPORT, "no import")], "incomplete"),
        ([error(IMPORT)], [compiled()], "regressed"),
        ([error(IMPORT)], [error(IMPORT)], "incomplete"),
        ([stopped()], [compiled()], "incomplete"),
        (tries(ADD, "s"), tries(ADD, "s"), "nothing-to-run"),
    ],
)
def test_only_an_error_that_the_base_did_not_have_counts(head, base, verdict):
    assert judged(head, base).verdict == verdict


def test_a_card_makes_up_for_an_op_that_was_not_reached_but_compiling_does_not_test_an_op():
    assert judged([stopped()], [stopped()], on_card=tries(ADD, ".")).verdict == "pass"
    assert judged([compiled()], [compiled()], on_card=tries(ADD, "s")).verdict == "incomplete"


@pytest.mark.parametrize(
    ("base", "warns"),
    [([compiled()], True), ([], True), ([compiled(spilled=4)], False), ([compiled(spilled=4, kernel="old")], False)],
)
def test_a_spill_warns_only_if_it_is_new(base, warns):
    report = judged([compiled(spilled=64)], base)
    assert (report.verdict, [each.kind for each in report.findings]) == ("pass", ["spill"] * warns)


def test_a_pass_that_only_compiled_says_so_in_its_status_and_its_badge():
    report = judged([compiled()], [compiled()], on_card=tries(ADD, "."))
    assert [digest_of(report).summary(each) for each in (DEVICE, "nvidia")] == [
        "no regression; only compiled, so no test ran",
        "no regression",
    ]
    assert verdict_badge("main", report.verdict, 0, [Origin.COMPILED]).value == "compiles"


@pytest.mark.parametrize(
    ("file", "cause", "outcome"),
    [
        ("/env/triton/backends/amd/compiler.py", None, "failed"),
        ("/env/triton/backends/amd/compiler.py", Cause.KILLED, "not-reached"),
        ("/env/torch/_ops.py", None, "not-reached"),
    ],
)
def test_a_crash_is_an_error_only_inside_the_compiler(file, cause, outcome):
    stack = f'Current thread 0x1 (most recent call first):\n  File "{file}", line 1 in make_llir'
    assert _with_cause_of_death(Try(case=ADD, outcome=Outcome.CRASHED, detail=stack, cause=cause)).outcome == outcome


TARGET = "backend = 'cuda'\narch = 89\nshared_memory = 101376\n"


def test_a_table_adds_a_target_to_a_new_or_a_known_vendor(home):
    home.mkdir()
    acme = "[vendors.acme]\ntorch_device = 'cuda'\n[vendors.acme.targets.a1]\nbackend = 'acme'\narch = 'a1'\n"
    acme += "warp_size = 64\nshared_memory = 1024\nproperties = { name = 'Acme One', multi_processor_count = 16 }"
    (home / "vendors.toml").write_text(f"[vendors.nvidia.targets.sm89]\n{TARGET}{acme}")
    slots, missing = find_slots(["compile-sm89,compile-sm80,compile-a1"])
    assert ([(each.vendor, each.target.arch) for each in slots], missing) == (
        [("nvidia", 89), ("nvidia", 80), ("acme", "a1")],
        [],
    )
    assert slots[2].target_spec.properties == {"name": "Acme One", "multi_processor_count": 16}


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("[vendors.nvidia.targets.sm89]\nbackend = 'cuda'\narch = 89", "shared_memory"),
        (f"[vendors.nvidia.targets.sm89]\n{TARGET}warp_size = 0", "threads in a warp"),
        (f"[vendors.nvidia.targets.'../x']\n{TARGET}", "small letters"),
        (f"[vendors.amd.targets.sm80]\n{TARGET}", "two vendors have a target named sm80"),
        (f"[vendors.arm.targets.v9]\n{TARGET}", "targets have no use"),
        ("", "unknown device 'compile-sm89'.*compile-sm80"),
    ],
)
def test_a_bad_target_is_refused_with_its_cause(home, table, message):
    home.mkdir()
    (home / "vendors.toml").write_text(table)
    with pytest.raises(BadInput, match=message):
        find_slots(["compile-sm89"])
