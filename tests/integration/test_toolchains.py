"""Named toolchains on a farm, and what a change of a device's environment breaks."""

import contextlib
import time
from dataclasses import replace
from datetime import timedelta

import pytest
from playwright.sync_api import expect

from farm.config.farm_file import ComparisonConfig
from farm.config.home import open_store
from farm.integrations.announcer import announcement
from farm.render.digest import digest_of
from farm.render.markdown import markdown
from farm.render.markdown_parts import Links
from farm.render.regression_list import regression_lines
from farm.render.summary import headline
from farm.runs import branch_watcher
from farm.server.dashboard_process import local_dashboard
from results.model.environments import Origin
from results.model.job_kinds import JobKind
from results.model.runs import Source
from tests.browser import browsing, downloaded, follow, go, rows, sees
from tests.records import CARD
from tests.services import free_port
from tests.stepped_farm import change

ACCURACY = {"jobs": (JobKind.ACCURACY,)}
UPGRADED = replace(CARD, triton="4")
NEXT = {"toolchains": {"next": replace(UPGRADED, toolchain="next")}}
CHANGE = "the change of nvidia's environment (Triton: 3 → 4)"


@pytest.fixture
def database(sqlite_file, monkeypatch):
    monkeypatch.setenv("KERNELFARM_DATABASE", f"sqlite:///{sqlite_file}")
    with contextlib.closing(open_store()) as opened:
        yield opened


def regressions(farm):
    found = farm.farm.triage.regressions("mylib", "main")
    return [(each.blame.environment_change or each.blame.commit.sha, each.state, ops(each.findings)) for each in found]


def ops(findings):
    return sorted({each.op for each in findings})


def failures(report):
    return [(each.new, each.environment_change) for each in report.findings if each.kind == "failure"]


def push(farm, library, op, mark=""):
    sha = change(library, op, mark)
    farm.poll()
    farm.settle()
    return sha


def last_report(farm, source=Source.BRANCH):
    return farm.report(farm.submissions(source)[-1])


def test_a_comparison_runs_only_where_both_toolchains_are_and_stays_out_of_the_history(start, library):
    farm = start()
    farm.join("two", **NEXT)
    farm.join("other", "amd")
    head = push(farm, library, "negate", "NOT UNDER TRITON 4")
    farm.done.clear()
    submission = farm.submit(head, toolchain="next", ops=None, **ACCURACY)
    farm.settle("one", "other")
    assert farm.done == []
    farm.settle()
    report = farm.report(submission)
    assert (report.verdict, ops(report.findings), [op.device for op in report.ops]) == (
        "regressed",
        ["negate"],
        ["nvidia"] * 2,
    )
    leases = farm.leases[-len(farm.done) :]
    assert {(lease.is_base, lease.toolchain) for lease in leases} == {(False, "next"), (True, None)}
    assert not [job for lease in leases for job in lease.upcoming if job.is_base != lease.is_base]
    text = markdown(digest_of(report), Links())
    assert (
        text.index("What differs on nvidia, from default to next") < text.index("Triton: 3 → 4") < text.index("Cause")
    )
    assert regressions(farm) == []

    # The next commit's base is the compared commit, and must not get the results of the other toolchain.
    push(farm, library, "negate", "BROKEN")
    assert failures(last_report(farm)) == [(True, None)] * 2


@pytest.mark.parametrize(
    ("wanted", "problem"),
    [
        ({"toolchain": "nxt"}, "no worker of amd, nvidia offers the toolchain nxt. The workers offer: default, next."),
        ({"toolchain": "next", "devices": ("amd", "nvidia")}, "no worker of amd offers the toolchain next."),
        ({"toolchain": "next", "untrusted": True}, "named toolchains run only commits of the repository's own"),
    ],
)
def test_a_comparison_that_no_worker_may_run_is_refused(start, library, wanted, problem):
    farm = start()
    farm.join("one", **NEXT)
    farm.join("other", "amd")
    submission = farm.submit(library.commit(), **wanted)
    farm.step()
    assert farm.farm.submissions.get(submission.id).problem.startswith(problem)


def test_a_comparison_is_incomplete_once_its_toolchain_has_been_offline_too_long(start, library):
    farm = start(lease_seconds=0.5, offline_seconds=0.01)
    farm.join("two", **NEXT)
    del farm.heartbeats["two"]
    submission, deadline = farm.submit(library.commit(), toolchain="next", **ACCURACY), time.monotonic() + 60
    while not farm.report(submission) and time.monotonic() < deadline:
        farm.step()
    assert farm.report(submission).problems == ("nvidia: no worker has been online that offers next",)


def test_a_scheduled_comparison_waits_for_its_toolchain_and_is_repeated_when_due(start, library, monkeypatch):
    farm = start(watch={"comparisons": (ComparisonConfig(toolchain="next", hours=24, **ACCURACY),)})
    tip = push(farm, library, "negate", "NOT UNDER TRITON 4")
    assert [each.state for each in farm.submissions(Source.SCHEDULE)] == ["waiting"]
    farm.join("two", **NEXT)
    farm.settle()
    farm.poll()
    (first,) = farm.submissions(Source.SCHEDULE)
    assert (first.head, ops(farm.report(first).findings)) == (tip, ["negate"])

    monkeypatch.setattr(branch_watcher, "now", lambda: first.created_at + timedelta(hours=25))
    farm.poll()
    farm.poll()
    assert [each.head for each in farm.submissions(Source.SCHEDULE)] == [tip, tip]


def test_what_an_upgrade_breaks_is_one_regression_of_the_upgrade_until_it_is_fixed(start, library):
    farm = start()
    for op in ("double", "negate"):
        push(farm, library, op, "NOT UNDER TRITON 4")
    farm.join("one", environment=UPGRADED)
    push(farm, library, "negate", "still NOT UNDER TRITON 4")
    report = last_report(farm)
    assert (report.verdict, failures(report)) == ("pass", [(False, CHANGE)])
    assert headline(report).startswith("no regression of this commit; 1 failure caused by a change of environment")
    assert "Broken by the change of environment" in markdown(digest_of(report), Links())
    # No commit selected `double`, so the sweep that follows the change found it.
    assert last_report(farm, Source.CATCH_UP).selection_misses == 0
    assert regressions(farm) == [(CHANGE, "open", ["double", "negate"])]
    (regression,) = farm.farm.triage.regressions("mylib", "main")
    assert next(regression_lines([regression], [], None)) == f"open: {CHANGE}"
    assert announcement(regression, "main", "").lines[0] == f"Culprit: {CHANGE}"

    push(farm, library, "negate")
    assert regressions(farm) == [(CHANGE, "open", ["double"])]
    push(farm, library, "double")
    assert (regressions(farm), len(farm.submissions(Source.CATCH_UP))) == ([(CHANGE, "fixed", [])], 1)


def test_what_an_upgrade_no_longer_compiles_is_a_regression_of_the_upgrade(start, library):
    device, compiler = "compile-sm80", replace(CARD, origin=Origin.COMPILED)
    farm = start(watch={"devices": (device,)})
    farm.join("two", device, vendor="nvidia", environment=compiler)
    for op in ("double", "negate"):
        push(farm, library, op, "NOT UNDER TRITON 4")
    farm.join("two", device, vendor="nvidia", environment=replace(compiler, triton="4"))
    push(farm, library, "negate", "still NOT UNDER TRITON 4")
    assert regressions(farm) == [(CHANGE.replace("nvidia", device), "open", ["double", "negate"])]


def test_an_upgrade_is_blamed_neither_for_an_old_failure_nor_for_a_commits(start, library):
    farm = start(watch={"sweep_new_environments": False})
    push(farm, library, "negate")
    old = push(farm, library, "double", "BROKEN")
    farm.join("one", environment=UPGRADED)
    push(farm, library, "double", "still BROKEN")
    new = push(farm, library, "negate", "NOT UNDER TRITON 4")
    assert regressions(farm) == [(new, "open", ["negate"]), (old, "open", ["double"])]
    assert farm.submissions(Source.CATCH_UP) == []


def test_an_upgrade_is_not_blamed_for_what_a_commit_broke_that_selection_had_skipped(start, library):
    farm = start(watch={"sweep_new_environments": False})
    push(farm, library, "negate")
    culprit = library.write("negate.md", "BROKEN").commit()
    farm.poll()
    farm.settle()
    farm.join("one", environment=UPGRADED)
    push(farm, library, "negate")
    assert failures(last_report(farm)) == [(True, None)]
    assert regressions(farm) == [(culprit, "open", ["negate"])]


def test_the_dashboard_shows_a_comparison_by_cause_and_the_regression_of_an_upgrade(start, library):
    farm, nasty = start(), "<img src=/html> ![a](/markdown)"
    old = replace(CARD, variables=(("TRITON_INTERPRET", "0"),))
    new = replace(old, triton="4", variables=(("PTXAS_OPTIONS", nasty), *old.variables))
    farm.join("one", environment=old, toolchains={"next": replace(new, toolchain="next")})
    head = [push(farm, library, op, "NOT UNDER TRITON 4") for op in ("double", "negate")][-1]
    farm.submit(head, toolchain="next", **ACCURACY)
    farm.settle()
    with local_dashboard(free_port()) as served, browsing() as page:
        page.goto(f"{served.url}/?page=runs")
        follow(page, "Toolchains")
        sees(page, "default → next", "[aria-label=toolchains]")
        (listed,) = rows(page, "toolchains")
        assert listed["What differs"] == f"Triton: 3 → 4, PTXAS_OPTIONS: not set → {nasty}"
        follow(page, "default → next")
        sees(page, "What differs on nvidia, from default to next", "h2")
        assert rows(page, "differences-0") == [
            {"What": "Triton", "Kind": "version", "default": "3", "next": "4"},
            {"What": "PTXAS_OPTIONS", "Kind": "variable", "default": "not set", "next": nasty},
        ]
        expect(page.locator(".kf-finding .kf-card-head")).to_contain_text(["double, negate on nvidia · 2 cases"])
        expect(page.locator("img")).to_have_count(0)
        assert {row["Toolchain"]: "failed" in row["State"] for row in rows(page, "jobs")} == {
            "default": False,
            "next": True,
        }
        go(page, page="farm")
        sees(page, "toolchain next", "[aria-label=workers]")

        farm.join("one", environment=new)
        push(farm, library, "negate", "still NOT UNDER TRITON 4")
        go(page, page="overview")
        follow(page, "The change of nvidia's environment (Triton: 3 → 4")
        sees(page, "All regressions")
        expect(page.locator(".kf-finding .kf-card-head")).to_contain_text(["2 cases"])
        assert sorted(row["op"] for row in downloaded(page, "regressions")) == ["double", "negate"]
        follow(page, "run ", ".st-key-entry-0")
        sees(page, "Broken by the change of environment, not by this commit", "h2")
        go(page, page="op", op="negate")
        sees(page, "Since the change of nvidia's environment (Triton: 3 → 4", ".kf-stack")
        expect(page.get_by_text("Findings that the base also has")).to_have_count(0)
