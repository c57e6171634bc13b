"""The rules of the support matrix and of release notes, and their formats."""

import csv
import io
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from farm.render.badge import Badge, verdict_badge
from results.exchange.matrix_formats import render_matrix
from results.exchange.release_notes import TITLES, render_notes
from results.model.cases import CONFORMANCE, Outcome, Try
from results.model.changes import Change, ChangeKind, DeviceChanges, DeviceTotals, ReleaseNotes
from results.model.environments import Origin
from results.model.job_kinds import JobKind
from results.model.reports import TALLIES, Finding, Kind, OpSummary, Verdict
from results.model.support import Age, MatrixDevice, Support, SupportMatrix
from results.rules.changes import OpAt, changes_of
from results.rules.line_coverage import CommitSource
from results.rules.pass_evidence import dtype_of
from results.rules.support import (
    differences,
    dtype_of_finding,
    filtered,
    is_uncounted_failure,
    overall,
    support_rows,
    with_gaps,
)
from results.rules.verdict import judge
from tests.records import OUTCOMES, case, commit, comparison, run

NASTY = "=<img src=/html> | ![a](/markdown) `<a href='/link'>**b**</a>\x1b[2J\udce9"
CASES = st.lists(
    st.tuples(st.sampled_from(["float16", "int8", None]), st.sampled_from(".Fsu"), st.booleans()), min_size=1
)


def summary(device="card", **figures):
    return OpSummary(**{"op": "add", "device": device, "origin": Origin.MEASURED, "passed": 2, "failed": 0} | figures)


def finding(kind, dtype="float16", **fields):
    own = case(file=CONFORMANCE if kind is Kind.MISMATCH else "tests/test_add.py", dtype=f"torch.{dtype}")
    fields = {"new": True, "message": "wrong", "job": JobKind.ACCURACY} | fields
    return Finding(kind=kind, op="add", device="card", case=own.id, **fields)


def judged(cases):
    found = [
        Try(case=case(n=n, **{"dtype": dtype} if dtype else {}), outcome=OUTCOMES[sign], launched=launched)
        for n, (dtype, sign, launched) in enumerate(cases)
    ]
    found = [each if each.outcome is Outcome.PASSED else replace(each, launched=None) for each in found]
    (own,) = judge(run(), [comparison(found, found)], CommitSource()).ops
    return own


def at(own, *findings):
    return OpAt(own, support_rows(own, own.cases_by_dtype), findings)


def kinds(a, b):
    return [each.kind for each in changes_of("add", a, b, None)]


@given(CASES)
def test_the_rows_of_an_op_agree_with_its_verdicts_figures(cases):
    own = judged(cases)
    rows = support_rows(own, own.cases_by_dtype)
    for word in TALLIES:
        assert sum(tally.get(word, 0) for tally in own.cases_by_dtype.values()) == getattr(own, word)
    assert (overall(rows) is Support.WRONG) == own.is_wrong
    assert any(row.state is Support.FALLS_BACK for row in rows) == bool(own.fallbacks)
    for row in rows:
        signs = {sign for dtype, sign, _ in cases if dtype == (None if row.dtype in ("all", "other") else row.dtype)}
        assert (row.state in (Support.PASSES, Support.FALLS_BACK)) == ("." in signs and "F" not in signs)


@given(CASES, CASES)
def test_two_results_show_a_change_exactly_if_they_differ_and_what_breaks_one_way_is_fixed_the_other(first, second):
    a, b = at(judged(first)), at(judged(second))
    assert kinds(a, a) == []
    if any(getattr(a.summary, word) != getattr(b.summary, word) for word in ("passed", "failed", "skipped")):
        assert kinds(a, b)
    assert (ChangeKind.BROKEN in kinds(a, b)) == (ChangeKind.FIXED in kinds(b, a))


@pytest.mark.parametrize(
    "params", [{"dtype": "torch.float16", "shape": (2, 3)}, {"a": [1, 2], "x": "torch.int8"}, {"name": "float32"}, {}]
)
def test_a_finding_has_the_dtype_of_its_case(params):
    own = case(**params)
    assert dtype_of_finding(replace(finding(Kind.FAILURE), case=own.id)) == dtype_of(own)


def test_an_op_whose_tests_pass_is_wrong_where_a_mismatch_or_a_silenced_failure_is_open():
    found = [finding(Kind.MISMATCH, "int8"), finding(Kind.FAILURE, is_untested=True), finding(Kind.DRIFT, "float32")]
    tallies = {"float16": {"passed": 1}, "float32": {"passed": 1}}
    rows = support_rows(summary(), tallies, list(filter(is_uncounted_failure, found)))
    assert [(row.dtype, row.state, row.open_findings) for row in rows] == [
        ("float16", "wrong", 1),
        ("float32", "passes", 0),
        ("int8", "wrong", 1),
    ]


@pytest.mark.parametrize("status", ["timeout", "not found", "failed"])
def test_an_imported_op_without_a_result_neither_passes_nor_is_wrong(status):
    assert [(row.dtype, row.state) for row in support_rows(summary(status=status), None)] == [("all", "not-measured")]


def matrix_of(*summaries):
    devices = [MatrixDevice(device=each.device, origin=each.origin, environment=None) for each in summaries]
    age = Age(run=1, commit="a" * 40, time=commit("a").time, commits_ago=3, seconds_ago=9 * 86400, is_stale=True)
    measured = {each.device: support_rows(each, each.cases_by_dtype, age=age) for each in summaries}
    rows = with_gaps(summaries[0].op, measured)
    return SupportMatrix(library=summaries[0].op, run=2, commit=commit("b"), devices=devices, rows=rows)


def test_a_dtype_that_only_another_device_has_is_not_measured_and_a_filter_keeps_results_that_name_none():
    matrix = matrix_of(
        summary("a", cases_by_dtype={"int16": {"passed": 1}, "int8": {"failed": 1}}),
        summary("b", cases_by_dtype={"int16": {"passed": 1}, "": {"passed": 1}}),
        summary("c"),
    )
    assert [row.dtype for row in matrix.rows if row.device == "b"] == ["int8", "int16", "other"]
    part = filtered(matrix, find="AD", dtype="int8", state=Support.WRONG)
    assert [(row.device, row.state) for row in part.rows] == [("a", "wrong"), ("b", "not-measured"), ("c", "passes")]
    assert "filtered by name AD, dtype int8, state wrong" in render_matrix(part, "text")
    assert filtered(matrix, devices=["b"], state=Support.WRONG).rows == []


@pytest.mark.parametrize(
    ("before", "after", "closed", "opened", "expected"),
    [
        ({"speedup": 2.0}, {"speedup": 1.9}, [], [], []),
        ({"speedup": 2.0}, {"speedup": 1.0}, [], [], ["lower-speedup"]),
        ({"speedup": 2.0}, {"speedup": 1.0}, [], [finding(Kind.SLOWDOWN)], ["slower"]),
        ({"speedup": 1.0}, {"speedup": 2.0}, [], [], ["higher-speedup"]),
        ({}, {}, [finding(Kind.SLOWDOWN)], [finding(Kind.MORE_WORK)], ["finding-opened", "faster"]),
        ({}, {}, [], [finding(Kind.MISMATCH)], ["broken"]),
        ({}, {}, [], [finding(Kind.MISMATCH, new=False)], ["found-wrong"]),
        ({}, {}, [], [finding(Kind.FLAKY)], []),
        ({"failed": 1}, {"failed": 2}, [], [], ["more-failures"]),
        ({"failed": 1}, {"passed": 0, "skipped": 3}, [], [], ["no-longer-tested"]),
        ({"status": "passed"}, {"status": "timeout"}, [], [], ["no-longer-tested"]),
        ({"executed": 9, "statements": 10}, {"executed": 9, "statements": 11}, [], [], ["lower-coverage"]),
        ({"executed": 10, "statements": 10}, {"executed": 9, "statements": 9}, [], [], []),
    ],
)
def test_what_a_change_is_called(before, after, closed, opened, expected):
    assert kinds(at(summary(**before), *closed), at(summary(**after), *opened)) == expected


def test_a_fallback_that_only_a_sweeps_conformance_cases_show_does_not_come_and_go():
    usual = summary(cases_by_dtype={"float16": {"passed": 2}})
    swept = replace(usual, fallbacks=("int8",))
    assert [row.state for row in at(swept).rows] == ["passes", "falls-back"]
    assert kinds(at(usual), at(swept)) == kinds(at(swept), at(usual)) == []


def notes_of(name, origin):
    own = summary(op=name, status=name, statements=2, executed=1, speedup=1.0)
    totals = dict.fromkeys(("passed", "failed", "executed", "statements", "ops", "last_run"), 1)
    side = DeviceTotals(origin=origin, environment=None, speedup=None, **totals)
    changes = [Change(kind=kind, op=name, dtypes=(name,), before=own, after=own) for kind in TITLES]
    changes.append(Change(kind=ChangeKind.BROKEN, op=None, finding=Kind.FAILURE, findings=1, message=name))
    device, head = DeviceChanges(device=name, before=side, after=side, changes=changes), commit("a")
    return ReleaseNotes(library=name, a=head, b=replace(head, subject=name), devices=[device])


def test_every_format_labels_interpreted_results_and_gives_each_cells_age():
    matrix = matrix_of(summary(origin=Origin.INTERPRETED))
    for format in ("text", "markdown", "html"):
        assert "(interpreted)" in render_matrix(matrix, format)
        assert "stale: 3 commits, 9 days old" in render_matrix(matrix, format)
    (row,) = csv.DictReader(io.StringIO(render_matrix(matrix, "csv")))
    assert (row["origin"], row["commits_ago"], row["is_stale"]) == ("interpreted", "3", "True")
    assert list(TITLES) == list(ChangeKind)
    for format in ("text", "markdown"):
        assert "(interpreted)" in render_notes(notes_of("card", Origin.INTERPRETED), format)


def test_a_librarys_text_stays_text_in_every_format():
    matrix = matrix_of(summary(NASTY, op=NASTY, status=NASTY), summary(op=NASTY, cases_by_dtype={NASTY: {"passed": 1}}))
    notes, markdown = notes_of(NASTY, Origin.IMPORTED), MarkdownIt().enable("table").render
    pages = [markdown(render_matrix(matrix, "markdown")), markdown(render_notes(notes, "markdown"))]
    pages += [render_matrix(matrix, "html"), Badge(NASTY, NASTY).svg()]
    for page in pages:
        assert "&lt;img src=/html&gt; |" in page
        assert not any(markup in page for markup in ("<img", "<a ", "<strong"))
    for text in [*pages, render_notes(notes, "text"), *(render_matrix(matrix, each) for each in ("text", "csv"))]:
        assert b"\x1b" not in text.encode()
    assert {row["op"][:2] for row in csv.DictReader(io.StringIO(render_matrix(matrix, "csv")))} == {"'="}
    assert ElementTree.fromstring(Badge(NASTY).svg()).get("aria-label").startswith("=<img src=/html>")


def test_a_passing_commit_does_not_hide_an_open_regression_or_the_interpreter_from_the_badge():
    clean, burdened = (verdict_badge("main", Verdict.PASS, n, [Origin.INTERPRETED]) for n in (0, 2))
    assert (clean.label, clean.value, burdened.value) == ("main (interpreted)", "pass", "pass, 2 open regressions")
    assert clean.colour != burdened.colour


@pytest.mark.parametrize(
    ("on_a_card", "compiling", "states"),
    [
        ({}, {"compiled": 2}, set()),
        ({"failed": 1}, {"compiled": 2}, {"wrong", "compiles"}),
        ({}, {"failed": 2}, {"passes", "does-not-compile"}),
        ({}, {"skipped": 2}, {"passes", "not-measured"}),
    ],
)
def test_a_compile_only_device_differs_from_a_card_unless_it_compiles_what_passes(on_a_card, compiling, states):
    compiled = support_rows(summary("compile-sm80", origin=Origin.COMPILED, passed=0, **compiling), {"": compiling})
    assert differences(support_rows(summary(**on_a_card), None), compiled) == states
