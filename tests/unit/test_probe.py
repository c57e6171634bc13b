"""The probe's pure parts, its protocol, and the limits on what it may import."""

import ast
import enum
import functools
import subprocess
import sys
import time
from dataclasses import fields

import numpy
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from jobs.kinds import RUNNERS
from jobs.probe import protocol
from jobs.probe.identity import MAX_LENGTH, canonical
from jobs.probe.ops import op_of_file
from jobs.probe.seeds import is_from_clock, seed_all
from jobs.processes.library_python import PROBE
from results.model.cases import Case, Operand, Try
from results.model.environments import Environment
from results.model.executed_lines import Executed
from results.model.job_kinds import JobKind
from results.model.measurements import Measurement

values = st.recursive(
    st.none() | st.integers() | st.text(),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(st.text(), inner),
    max_leaves=5,
)


class Plain:
    def __init__(self, size):
        self.size = size


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ((3,), "(3,)"),
        (torch.float16, "torch.float16"),
        ({"b": 1, "a": {2, 1}}, "{'a': {1, 2}, 'b': 1}"),
        (Plain(3), "Plain(size=3)"),
        (object(), "<object>"),
        (torch.add, "torch.add"),
        (functools.partial(max, 1, key=None), "partial(max, 1, key=None)"),
        (enum.Enum("Mode", "FAST").FAST, "Mode.FAST"),
        ("/checkout/data/x.pt", "'data/x.pt'"),
    ],
)
def test_canonical_values(value, text):
    assert canonical(value, "/checkout") == text


@pytest.mark.parametrize(
    "make",
    [
        lambda n: torch.full((2, 2), n, dtype=torch.bfloat16).T,
        lambda n: torch.tensor(n),
        lambda n: numpy.full(3, n),
        lambda n: lambda x: x + n,
        lambda n: [0] * 500 + [n],
        Plain,
    ],
)
def test_a_name_follows_the_value_and_not_the_object(make):
    assert canonical(make(1)) == canonical(make(1)) != canonical(make(2))


@given(values, values)
def test_different_values_get_different_short_printable_names(one, other):
    assert (canonical(one) == canonical(other)) == (one == other)
    assert canonical(one).isprintable()
    assert len(canonical(one)) <= MAX_LENGTH


@pytest.mark.parametrize(
    ("file", "op"),
    [
        ("t/test_addr_.py", "addr_"),
        ("logit_test.py", "logit"),
        ("test_bench_topk.py", "topk"),
        ("test_mm_perf.py", "mm"),
    ],
)
def test_op_of_file(file, op):
    assert op_of_file(file) == op


def test_only_seeds_from_the_clock_are_replaced():
    assert all(map(is_from_clock, [None, time.time(), time.time() // 100, time.time_ns()]))
    assert not any(map(is_from_clock, [0, 42, 1234567890, "text"]))


@pytest.mark.parametrize("file", sorted(PROBE.rglob("*.py")), ids=lambda file: str(file.relative_to(PROBE)))
def test_the_probe_imports_only_what_a_library_has_and_parses_as_python_3_10(file):
    nodes = list(ast.walk(ast.parse(file.read_text(), feature_version=(3, 10))))
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    outside = {name.partition(".")[0] for name in names} - sys.stdlib_module_names
    assert outside <= {"pytest", "coverage", "torch", "triton", "numpy"}


def test_the_protocol_needs_only_the_standard_library():
    subprocess.run([sys.executable, "-E", "-S", "-c", "import probe.protocol"], cwd=PROBE.parent, check=True)


def test_nested_records_survive_the_pipe_and_users_keys_stay_data():
    request = protocol.PytestRequest(
        device=protocol.DeviceSpec("nvidia", "cuda"),
        library=protocol.LibrarySpec("/checkout", "/checkout/lib", ["lib"]),
        variables={"type": "CaseEnded", "BROKEN": "\udc80\n"},
        paired={"type": protocol.PairedCases(["x"], True)},
    )
    data = protocol.encode(protocol.ForkCommand(request, [], [], 1))
    received = protocol.decode(data).request
    assert (type(received), received.variables, received.paired) == (type(request), request.variables, request.paired)
    assert b"\n" not in data


@pytest.mark.parametrize(
    ("sent", "stored", "for_the_worker"),
    [
        (protocol.ProbeCase, Case, set()),
        (protocol.CaseEnded, Try, {"log_size", "subtests", "compile_seconds"}),
        (protocol.CallMeasured, Measurement, set()),
        (protocol.LinesExecuted, Executed, set()),
        (protocol.OperandSeen, Operand, set()),
        (protocol.EnvironmentObserved, Environment, {"device_answers", "at_start"}),
    ],
)
def test_no_field_of_an_event_is_dropped_when_it_becomes_a_result(sent, stored, for_the_worker):
    assert {each.name for each in fields(sent)} - {each.name for each in fields(stored)} == for_the_worker


def test_every_kind_of_job_has_a_runner():
    assert RUNNERS.keys() == set(JobKind)


def test_lines_are_recorded_where_coverages_c_extension_does_not_load(tmp_path):
    """As when our copy of coverage is brought into a Python of another version."""
    (tmp_path / "lib.py").write_text("def op():\n    return 1\n")
    script = """if True:
        import pathlib, sys
        sys.modules["coverage.tracer"] = None
        from jobs.probe import events, protocol
        from jobs.probe.line_recorder import LineRecorder
        events.pipe, root = 1, str(pathlib.Path.cwd())
        device, library = protocol.DeviceSpec("generic", None), protocol.LibrarySpec(root, root, ["lib.py"])
        recorder = LineRecorder(protocol.PytestRequest(device=device, library=library))
        with recorder.tracing():
            import lib
            for op in ("one", "two"):
                lib.op()
                recorder.flush([op])
    """
    output = subprocess.check_output([sys.executable, "-W", "error", "-c", script], cwd=tmp_path, text=True)
    assert [protocol.decode(line).lines for line in output.splitlines() if line] == [[1, 2], [2]]


def test_seeding_formats_no_stack_trace_for_the_cards_that_are_not_in_use(monkeypatch):
    monkeypatch.setattr("traceback.format_stack", lambda: pytest.fail("a stack trace was formatted"))
    seed_all(7)
    assert torch.initial_seed() == 7
