"""How a toolchain is described, how two are told apart, and how findings are grouped by cause."""

from dataclasses import replace

import pytest

from jobs.probe.failures import PASS_FAILED, with_mlir_diagnostic
from jobs.processes.toolchain import describe
from jobs.workspaces.caches import Caches
from jobs.workspaces.workspace import Workspace
from results import wording
from results.model.job_kinds import JobKind
from results.model.measurements import Footprint, Launch
from results.model.reports import Clock, Finding, Kind
from results.rules.causes import by_cause, cause
from results.rules.environment_changes import change_between
from results.rules.slowdown_causes import toolchain_causes
from tests.records import CARD
from tests.slots import cpu_slot

KERNEL = Launch(kernel="add", code="a", registers=32, spills=0, code_bytes=1000)
FOOTPRINT = Footprint(device="d", python="p", launches=1, kernels=(KERNEL,), python_calls=3)


@pytest.fixture
def observed(tmp_path):
    def observed(installed=("torch-2.dist-info",), **variables):
        variables = cpu_slot().variables() | variables
        return replace(CARD, **describe(installed, variables, list(variables), cpu_slot(), Workspace(tmp_path)))

    return observed


def differences(before, after):
    return [wording.difference(each) for each in change_between("nvidia", before, after).differences]


def test_a_setting_counts_if_triton_reads_it_or_a_wrapper_sets_it(observed, monkeypatch, tmp_path):
    inherited = {"DISABLE_PTXAS_OPT": "1", "EDITOR": "vi"}
    for name, value in inherited.items():
        monkeypatch.setenv(name, value)
    after = observed(**inherited, VENDOR_OPT="", VENDOR_KEY="hunter2", SHLVL="9", PYENV_DIR=f"{tmp_path}/lanes/0")
    assert differences(observed(), after) == [
        "DISABLE_PTXAS_OPT: not set → 1",
        "VENDOR_KEY: not set → (hidden)",
        'VENDOR_OPT: not set → ""',
    ]


def test_a_package_is_listed_with_the_version_that_python_imports(observed):
    before = observed(["NumPy-1.26.dist-info", "six-1.dist-info", "triton-3.dist-info"])
    after = observed(["numpy-2.1.dist-info", "numpy-1.26.dist-info", "triton-4.dist-info"])
    assert differences(before, replace(after, triton="4")) == [
        "Triton: 3 → 4",
        "numpy: 1.26 → 2.1",
        "six: 1 → not installed",
    ]


def test_an_environment_of_an_earlier_release_differs_only_if_its_digest_does(observed):
    stored = replace(now := observed(), variables=(), installed=())
    assert differences(stored, now) == []
    assert differences(replace(stored, packages="0"), now) == [f"packages and variables: 0 → {now.packages[:8]}"]


def test_caches_depend_on_compiler_settings_and_tritons_build_but_not_on_other_packages(observed, tmp_path):
    plain, more, *others = (
        Caches.of(tmp_path, "lib", each)
        for each in (
            observed(["triton-3.dist-info"]),
            observed(["triton-3.dist-info", "six-1.dist-info"]),
            observed(["triton-3.dist-info"], PTXAS_OPTIONS="-O1"),
            observed(["triton-3+git1.dist-info"]),
        )
    )
    assert (plain == more, len({plain, *others})) == (True, 3)


def groups(*messages, kind=Kind.FAILURE):
    common = {"kind": kind, "device": "nvidia", "case": "", "new": True, "job": JobKind.ACCURACY}
    findings = [Finding(op=str(number), message=message, **common) for number, message in enumerate(messages)]
    return ["".join(each.op for each in own) for own in by_cause(replace(each, cause=cause(each)) for each in findings)]


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        (
            ["x.CompilationError: at 2:4:\ndef a():\n  f()\n  ^\nno f", "at 9:1:\ndef b():\n  y = 1 ^ f()\n ^\nno f"],
            ["01"],
        ),
        (["at 2:4:\ndef a():\n  f()\n  ^\nno f", "at 2:4:\ndef a():\n  f()\n  ^\nno g"], ["0", "1"]),
        (
            [
                "OutOfResources: Required: 131072, limit: 101376. Reduce it.",
                "OutOfResources: Required: 9, limit: 8. Reduce it.",
            ],
            ["01"],
        ),
        (
            ["OSError: /tmp/tmpa1/k.so at 0x7f00", "ValueError: other", "OSError: /tmp/tmpb2/k.so at 0x7fee"],
            ["02", "1"],
        ),
        (["ValueError: no fp8e4nv", "ValueError: no fp8e5"], ["0", "1"]),
        (["AssertionError: Tensor-likes are not close!"] * 2, ["0", "1"]),
        (["assert 1 == 2"] * 2, ["0", "1"]),
    ],
)
def test_failures_share_a_cause_if_their_errors_differ_only_in_place_and_size(messages, expected):
    assert groups(*messages) == expected


@pytest.mark.parametrize(
    ("printed", "reason"),
    [
        ("python: Pointers.cpp:14: void run(): Assertion `a == b' failed.", "Assertion `a == b' failed"),
        ("/lib/ops.py:7:4: error: failed to legalize operation 'tt.dot'", "failed to legalize operation 'tt.dot'"),
    ],
)
def test_a_failed_compiler_pass_is_explained_by_what_mlir_printed(printed, reason):
    stderr = (
        f"{printed}\n/lib/ops.py:9:0: error: Failures have been detected while processing an MLIR pass pipeline\n"
        "/lib/ops.py:9:0: note: Pipeline failed while executing [`Lowering` on 'tt.func' operation: @kernel]"
    )
    assert (
        with_mlir_diagnostic(f"{PASS_FAILED}\nin kernel", stderr) == f"{reason}\n{PASS_FAILED} in Lowering\nin kernel"
    )
    assert with_mlir_diagnostic("ValueError: other", stderr) == "ValueError: other"
    assert with_mlir_diagnostic(PASS_FAILED, "") == PASS_FAILED


def test_crashes_of_different_ops_are_not_taken_for_one_cause():
    assert groups(*["the process was ended by signal 11"] * 2, kind=Kind.CRASH) == ["0", "1"]


@pytest.mark.parametrize(
    ("head", "clock", "shared", "own"),
    [
        (
            {"kernels": (replace(KERNEL, code="b", registers=64, spills=8, code_bytes=9000),)},
            Clock.DEVICE,
            "the compiler generates other code for the same kernels",
            "add: machine code 1,000 → 9,000 bytes, spills 0 → 8, registers 32 → 64",
        ),
        ({"launches": 2}, Clock.DEVICE, "the library does other work under this toolchain", "launches 1 → 2"),
        ({}, Clock.HOST, "launches and torch ops take longer on the host", "the library makes the same calls"),
        ({}, Clock.DEVICE, "", "the same kernels ran, so the driver or a torch op may be slower"),
    ],
)
def test_a_slowdown_between_toolchains_is_explained(head, clock, shared, own):
    assert toolchain_causes(FOOTPRINT, replace(FOOTPRINT, **head), clock) == (shared, [own])
