"""Each page's figures, held against the JSON of the same run, and how the pages fit a screen.

One store has the demo's recording, a generated history on four devices, and FlagGems' result files.
"""

import contextlib
import re
from statistics import geometric_mean
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from benchmarks.dashboard.generate import LIBRARY, generate
from farm.cli.demo import RECORDED_LIBRARY, RECORDING, import_recording
from farm.config.home import open_store
from farm.runs.killed_runs import KILLED, end_killed_runs, owning
from farm.server.dashboard_process import local_dashboard
from results.model.executed_lines import KernelSight
from results.model.job_kinds import JobKind
from results.model.plans import Plan
from results.model.runs import Job, Side
from results.model.settings import Settings
from results.model.tasks import Task
from results.queries.run_history import RunHistory
from results.store.job_store import JobStore
from results.store.run_store import RunStore
from results.wording import percent, size
from tests.browser import DESKTOP, browsing, downloaded, follow, go, rows, sees
from tests.integration.test_exchange import REAL
from tests.records import run
from tests.services import free_port, kernelfarm_in_process, stored_report
from tests.unit import test_lines

PHONE = {"width": 390, "height": 800}
needs_flaggems = pytest.mark.skipif(not REAL.is_dir(), reason="FLAGGEMS_RESULTS names no folder of FlagGems' results")


@pytest.fixture(scope="module")
def site():
    with contextlib.closing(open_store()) as database:
        generate(database, 2, ops=30)
        assert import_recording(RECORDING)
        if REAL.is_dir():
            kernelfarm_in_process("import", REAL / "site-hopper.json", REAL / "site-iluvatar.json")
        recorded = {
            each.run.head.subject: each.run.id for each in RunHistory(database, RECORDED_LIBRARY).search(limit=99)
        }
        with local_dashboard(free_port()) as served, browsing() as page:
            page.goto(served.url)
            sees(page, "Overview")
            yield SimpleNamespace(page=page, url=served.url, database=database, recorded=recorded)


@pytest.fixture
def page(site):
    site.page.set_viewport_size(DESKTOP)
    return site.page


@pytest.fixture
def recorded(site, page):
    """Opens a page of the recording as of the run whose title has these words, and returns that run's JSON."""

    def open_page(words, /, **parameters):
        (number,) = (number for subject, number in site.recorded.items() if words in subject)
        go(page, library=RECORDED_LIBRARY, run=number, **parameters)
        return stored_report(number)

    return open_page


def latest(report):
    return {(op["op"], op["device"]): op for op in report["ops"] + report["carried"]}


def accuracy(op):
    return f"✗ {op['failed']} of {op['failed'] + op['passed']} failed" if op["failed"] else f"✓ {op['passed']} passed"


def plotted(page, name):
    return page.locator(f".st-key-chart-{name} .js-plotly-plot").evaluate(
        "chart => ({axis: chart.layout.yaxis, traces: Object.fromEntries(chart.data.map(each => [each.name, each]))})"
    )


@pytest.mark.parametrize("words", ["Simplify the clamp", "Protect the input"])
def test_every_pages_figures_are_those_of_the_runs_json(page, recorded, words):
    report = recorded(words, page="overview")
    ops = {op: figures for (op, _), figures in latest(report).items()}
    total = {name: sum(op[name] for op in ops.values()) for name in ("passed", "failed", "executed", "statements")}
    speedups = {name: op["speedup"] for name, op in ops.items() if op["speedup"]}
    mean, covered = f"{geometric_mean(speedups.values()):.2f}×", percent(total["executed"], total["statements"], 1)
    passing = percent(total["passed"], total["passed"] + total["failed"], 1)
    expect(page.locator(".kf-subtitle .kf-badge")).to_contain_text(report["verdict"])
    expect(page.locator(".kf-figure b")).to_have_text([passing, mean, covered])
    shown = {row["6 ops"]: row["nvidia"] for row in rows(page, "ops")}
    assert {name: shown[name][: len(accuracy(op))] for name, op in ops.items()} == {
        name: accuracy(op) for name, op in ops.items()
    }

    recorded(words, page="speedups", target=1000)
    assert {row["Op"]: row["Speedup"] for row in rows(page, "under-target")} == {
        name: f"{speedup:.2f}×" for name, speedup in speedups.items()
    }
    (device,) = rows(page, "devices")
    assert (device["Geometric mean"], device["Left out"]) == (mean, str(len(ops) - len(speedups)))

    recorded(words, page="coverage", view="ops")
    assert {row["6 ops"]: row["nvidia"].partition("%")[0] + "%" for row in rows(page, "ops")} == {
        name: percent(op["executed"], op["statements"]) for name, op in ops.items()
    }
    sees(page, "nvidia", ".st-key-chart-coverage .legend")
    trend = plotted(page, "coverage")["traces"]["nvidia"]["y"]
    assert (rows(page, "devices")[0]["Op coverage"], f"{trend[-1]:.1%}") == (covered, covered)

    own = report["ops"][-1]
    recorded(words, page="op", op=own["op"])
    speedup = f"{own['speedup']:.2f}×" if own["speedup"] else "wrong result"
    figures = [accuracy(own), speedup, percent(own["executed"], own["statements"])]
    expect(page.locator(".kf-facts > span:not(.kf-muted)")).to_have_text(figures)
    assert {row["Shape and dtype"]: row["nvidia (speedup)"] for row in downloaded(page, "benchmarks")} == {
        each["case"]: str(each["speedup"] or "") for each in report["benchmarks"] if each["op"] == own["op"]
    }

    recorded(words, page="runs")
    expect(page.locator(".kf-subtitle .kf-badge")).to_contain_text(report["verdict"])
    assert {row["Op"]: row["Accuracy"] for row in rows(page, "ops")} == {op["op"]: accuracy(op) for op in report["ops"]}
    if found := sorted((each["kind"], each["case"]) for each in report["findings"]):
        assert sorted((row["kind"], row["case"]) for row in downloaded(page, "new-findings")) == found
        recorded(words, page="regressions")
        assert sorted((row["kind"], row["case"]) for row in downloaded(page, "regressions")) == found


def test_a_failing_job_says_what_failed_and_a_finding_links_to_its_log(site, page, recorded):
    report = recorded("Simplify the clamp", page="runs")
    job = next(row for row in rows(page, "jobs") if (row["Kind"], row["Commit"]) == ("accuracy", "the head"))
    assert (job["Ops"], job["State"]) == ("logit", f"✗ {len(report['findings'])} cases failed in logit")
    assert {row["State"][:10] for row in rows(page, "jobs") if row["Commit"] == "the base"} == {"● finished"}

    recorded("Simplify the clamp", page="regressions")
    follow(page, "Log →")
    sees(page, f"Log of job {job['Job']}", "h2")
    (attempt,) = (each for each in JobStore(site.database).attempts(report["run"]) if str(each.job.id) == job["Job"])
    assert attempt.log and page.locator(".kf-log").text_content().strip() == attempt.log.strip()


def test_a_run_of_all_ops_still_says_why_each_was_selected(site, page):
    reasons = {"add": "add.py changed", "mul": "conftest.py changed: that could affect any op"}
    settings, plans = Settings(name="whole", source=(), tests=()), {"nvidia": Plan(reasons=reasons, everything=True)}
    go(page, page="runs", library="whole", run=RunStore(site.database).add(run(settings=settings, plans=plans)).id)
    assert {row["Op"]: row["Why"] for row in rows(page, "why")} == reasons


def test_a_mismatch_and_a_fallback_are_named_and_never_shown_as_a_plain_pass(page, recorded):
    report = recorded("Skip addr_", page="runs")
    (wrong,) = (op for op in report["ops"] if op["mismatching"])
    text = f"✗ {len(report['findings'])} mismatches, {wrong['passed']} passed"
    assert rows(page, "ops")[0]["Accuracy"] == text
    recorded("Skip addr_", page="overview")
    shown = {row["6 ops"]: row["nvidia"] for row in rows(page, "ops")}
    assert shown["addr_"].startswith(text) and "falls back to torch" in shown["logit"]
    sees(page, "6 ops, 1 not passing", ".kf-card-foot")
    expect(page.get_by_text(re.compile("lost.test"))).to_have_count(0)
    recorded("Skip addr_", page="op", op="addr_")
    sees(page, text, ".kf-facts")
    cases = wrong["conforming"] + wrong["mismatching"]
    sees(page, f"Conformance: {wrong['conforming']} of {cases} cases agree.", ".kf-notice")
    sees(page, f"{wrong['passed']} passed, and {len(downloaded(page, 'cases')) - wrong['passed']} beyond the tests")


def test_peak_memory_is_shown_beside_the_references_and_over_commits(page):
    report = stored_report(2)
    op, device = report["ops"][0]["op"], "card-b"
    own = {each["case"]: each for each in report["benchmarks"] if (each["op"], each["device"]) == (op, device)}
    texts = [f"{size(each['peak_bytes'])}reference {size(each['reference_peak_bytes'])}" for each in own.values()]
    go(page, page="runs", library=LIBRARY, run=2, op=op, device=device)
    assert [row["Peak memory"] for row in rows(page, "benchmarks")] == texts[:8]

    case, last = list(own.items())[-1]
    go(page, page="op", library=LIBRARY, run=2, op=op, device=device, case=case)
    assert [row[device] for row in rows(page, "memory")] == texts
    sees(page, "reference", ".st-key-chart-memory .legend")
    assert {name: trace["y"] for name, trace in plotted(page, "memory")["traces"].items()} == {
        "op": [last["peak_bytes"] / 2**20] * 2,
        "reference": [last["reference_peak_bytes"] / 2**20] * 2,
    }


def test_the_coverage_of_files_is_that_of_the_json_and_its_other_measure_is_explained(page, recorded):
    report = recorded("Add six ops", page="coverage")
    counts = {
        each["file"]: (len(each["executed"]), len(each["executed"] + each["missed"])) for each in report["coverage"]
    }
    assert {row["file"]: (int(row["executed"]), int(row["statements"])) for row in downloaded(page, "files")} == counts
    assert rows(page, "devices")[0]["All lines"] == percent(*map(sum, zip(*counts.values(), strict=True)))
    sees(page, "Op coverage counts only the functions that an op's tests call")
    expect(page.get_by_text("last measured")).to_have_count(0)


def test_source_from_an_older_commit_or_executed_in_an_older_run_says_so(page, recorded):
    recorded("Skip addr_", page="coverage", file="kernels/ops/addr.py")
    sees(page, re.compile("last measured at the earlier commit .* .Add six ops"), ".kf-notice")
    expect(page.locator(".kf-source")).not_to_contain_text("alpha != 0")

    report = recorded("Explain the default", page="coverage", file="kernels/tensors.py")  # It ran only logit.
    (missed,) = (each["missed"] for each in report["coverage"] if each["file"] == "kernels/tensors.py")
    explained = page.locator(".kf-line-executed", has_text=f"executed in an earlier run, not in run {report['run']}")
    drawn_as_missed = page.locator(".kf-line:is(.kf-line-missed, .kf-line-unreached, .kf-line-uncompiled)")
    assert explained.count() > 0
    assert (
        sorted(int(text) for each in (explained, drawn_as_missed) for text in each.locator("a").all_inner_texts())
        == missed
    )


def test_the_source_shows_each_state_of_a_kernel_line(site, page):
    store = RunStore(site.database)
    report = test_lines.judged(KernelSight.EXECUTED, ((7, 9), (8,)), request=store.add(run()))
    store.finish(report, test_lines.CODE, previous=None, still_open=[], fixed=[])
    go(page, page="coverage", library="lib")
    sees(page, re.compile(r"80%\s*100%\s*50%"), "[aria-label=devices] tr")
    follow(page, re.compile("2 missed, 2 in kernels"))
    sees(page, "if x < 0", ".kf-line-executed")
    sees(page, re.compile("return.*compiled, never reached"), ".kf-line-unreached")
    sees(page, re.compile(r"x = x \*.*never compiled"), ".kf-line-uncompiled")
    sees(page, "return 2 * n", ".kf-line-unmeasured")


def test_speedups_filter_by_device_and_name_the_ops_that_they_leave_out(page):
    go(page, page="speedups", library=LIBRARY, run=1)
    follow(page, "card-a", ".kf-pills")
    sees(page, "card-a", ".kf-pills [aria-current]")
    ops = [op for op in stored_report(1)["ops"] if op["device"] == "card-a"]
    wrong = [(op["op"], "card-a") for op in ops if op["failed"]]
    assert wrong and [(row["Op"], row["Device"].strip()) for row in rows(page, "left-out")] == wrong
    assert [(row["Device"], row["Ops"]) for row in rows(page, "devices")] == [("card-a", str(len(ops) - len(wrong)))]
    assert {row["Device"] for name in ("under-target", "bandwidth") for row in downloaded(page, name)} == {"card-a"}


@needs_flaggems
def test_imported_devices_each_name_their_own_file_and_no_op_at_1x_is_under_1x(page):
    go(page, library="flaggems")
    expect(page.locator(".kf-matrix th")).to_have_text(["506 ops", "hopper imported", "iluvatar imported"])
    mean = page.locator(".kf-card", has_text="iluvatar").get_by_title("The geometric mean of 272 ops that pass")
    expect(mean.filter(has_text=re.compile("^float16"))).to_have_text("float16 1.18×")

    go(page, page="regressions", library="flaggems")
    sees(page, "Imported results cannot show regressions")

    go(page, page="speedups", library="flaggems", dtype="float16", target=1)
    hopper, iluvatar = rows(page, "devices")
    assert "site-hopper.json" in hopper["Device"] and "site-iluvatar.json" in iluvatar["Device"]
    expect(page.locator(".kf-subtitle")).not_to_contain_text(".json")
    assert (iluvatar["Geometric mean"], iluvatar["Ops"]) == ("1.18×", "272")
    under = [f"{float(row['Speedup']):.2f}" for row in downloaded(page, "under-target")]
    assert (under[-1], len(under)) == ("0.99", int(hopper["Under 1×"]) + int(iluvatar["Under 1×"]))


def test_the_op_page_opens_on_the_ops_own_benchmark_and_names_its_baseline(page, recorded):
    recorded("Simplify the clamp", page="op")  # The op is chosen because it fails here, and it does not fail later.
    expect(page.get_by_label("Benchmark case")).to_have_value(re.compile("::test_logit"))
    names = [row["Shape and dtype"].rpartition(", ")[2] for row in rows(page, "benchmarks")]
    assert names == ["test_logit"] * 6 + ["test_device_copy"] * 2
    follow(page, "Back to the latest")
    sees(page, "Skip addr_", ".kf-subtitle")
    expect(page.locator("h1")).to_have_text("logit")


def test_the_error_chart_marks_failures_and_zero_and_shows_no_false_improvement(site, page, recorded):
    report = recorded("Skip addr_", page="op", op="logit")
    sees(page, "tests failed", ".st-key-chart-error .legend")
    chart, healthy = plotted(page, "error"), stored_report(min(site.recorded.values()))
    ticks, traces = dict(zip(chart["axis"]["tickvals"], chart["axis"]["ticktext"], strict=True)), chart["traces"]
    assert traces["tests failed"]["customdata"] == [[site.recorded["Simplify the clamp in logit"]]]
    assert {ticks[y] for y in traces["float16"]["y"]} == {"0%"}
    # Its share is far smaller in the run that broke the op, and again once torch computes that dtype.
    assert set(traces["float64"]["y"]) == {latest(healthy)["logit", "nvidia"]["tolerance_by_dtype"]["float64"]}
    share = latest(report)["logit", "nvidia"]["tolerance_by_dtype"]["float32"]
    assert traces["float32"]["hovertext"][-1].startswith(f"<b>float32: {share:.1%}</b><br>")


def test_the_list_of_runs_searches_titles_and_shows_a_new_run_by_itself(site, page):
    go(page, page="runs", library=RECORDED_LIBRARY, find="CLAMP in")
    assert [row["Commit"][11:] for row in rows(page, "runs")] == [each for each in site.recorded if "clamp in" in each]
    new = run(settings=Settings(name="new", source=(), tests=()))
    RunStore(site.database).add(new)
    go(page, page="runs", library="new")
    expect(page.locator("[aria-label=runs] tbody tr")).to_have_count(1)
    RunStore(site.database).add(new)
    expect(page.locator("[aria-label=runs] tbody tr")).to_have_count(2)


def test_a_local_run_stops_reading_running_once_its_command_is_gone(site, page):
    request = RunStore(site.database).add(run(settings=Settings(name="killed", source=(), tests=())))
    JobStore(site.database).add([Job(run=request.id, device="gone", side=Side.HEAD, task=Task(kind=JobKind.ACCURACY))])
    with contextlib.suppress(SystemExit), owning(site.database, request):
        end_killed_runs(site.database)
        go(page, page="runs", library="killed", run=request.id)
        sees(page, "running", ".kf-subtitle")
        raise SystemExit
    sees(page, "incomplete", ".kf-subtitle")
    sees(page, KILLED, ".kf-notice")
    go(page, page="farm")
    assert [row["Queued"] for row in rows(page, "queues") if row["Device"] == "gone"] == ["0"]


def test_an_address_scrolls_to_its_line_or_log(site, page):
    job = JobStore(site.database).of_run(first := min(site.recorded.values()))[0]
    page.set_viewport_size({"width": 1280, "height": 600})
    page.goto(f"{site.url}/?page=coverage&library={LIBRARY}&file=src/ops/op_0003.py&line=101")
    sees(page, "x101", ".kf-target")
    expect(page.locator(".kf-target")).to_be_in_viewport()
    page.goto(f"{site.url}/?page=runs&library={RECORDED_LIBRARY}&run={first}&log={job.id}-1")
    sees(page, f"Log of job {job.id}", "h2")
    expect(page.locator(".kf-log")).to_be_in_viewport()


def test_no_column_is_cut_on_a_laptop_and_a_phone_has_room_for_the_page(page, recorded):
    page.set_viewport_size({"width": 1280, "height": 800})
    for view in ("overview", "coverage", "speedups"):
        go(page, page=view, library=LIBRARY)
        assert page.locator(".kf-scroll").evaluate_all("all => all.filter(e => e.scrollWidth > e.clientWidth)") == []
    page.set_viewport_size(PHONE)
    go(page, page="runs", library=RECORDED_LIBRARY)
    assert page.locator(".st-key-top").bounding_box()["height"] < 0.15 * PHONE["height"]
    assert set(page.locator(".kf-hash").evaluate_all("all => all.map(each => each.getClientRects().length)")) == {1}
    for view in ("regressions", "runs"):  # Their tables have up to eight columns.
        recorded("Skip addr_", page=view)
        assert page.locator(".kf-scroll").evaluate_all("all => all.filter(e => e.scrollWidth > e.clientWidth)") == []


def test_a_path_opens_its_page_or_says_that_there_is_none(site, page):
    assert page.goto(f"{site.url}/foo/bar").status == 404
    expect(page.locator("h2")).to_have_text("There is no page at /foo/bar")
    page.goto(f"{site.url}/regressions?library={LIBRARY}")
    sees(page, "Regressions", "h1")
