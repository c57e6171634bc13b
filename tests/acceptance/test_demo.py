"""The demo, and its dashboard in a real browser."""

import contextlib
import re
import signal
import subprocess
from itertools import takewhile
from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from farm.cli.demo import RECORDING, import_recording
from farm.config.home import open_store
from farm.demo.commits import STEPS, UNSEEN_BY_TESTS
from results.queries.overview import Overviews
from results.queries.run_history import RunHistory
from tests.browser import browsing, follow, sees
from tests.services import KERNELFARM, free_port, kernelfarm_json, processes_in, stored_report

VENDORS = [f"interpreter-{vendor}" for vendor in ("arm", "iluvatar", "nvidia", "sunrise")]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    home, port = tmp_path_factory.mktemp("demo home"), free_port()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERNELFARM_HOME", str(home))
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        with subprocess.Popen([KERNELFARM, "demo", "--port", str(port)], stdout=subprocess.PIPE, text=True) as process:
            printed = "".join(takewhile(lambda line: not line.startswith("Ctrl-C"), process.stdout))
            links = re.findall(rf"http://127.0.0.1:{port}\S*", printed)
            yield SimpleNamespace(url=links[0], before_the_fixes=links[1], recorded=links[2], signed_in=links[-1])
            process.send_signal(signal.SIGINT)
    assert (process.returncode, processes_in(home)) == (0, [])


def test_each_planted_fault_is_found_where_it_is_and_nothing_else(demo):
    seen = []
    for number in range(1, 13):
        report = stored_report(number)
        assert {op["speedup"] for op in report["ops"]} == {None}
        seen.append(
            (report["verdict"], sorted({(each["kind"], each["op"], each["device"]) for each in report["findings"]}))
        )
    clean = ("pass", [])
    assert seen == [
        clean,
        clean,
        ("regressed", [("failure", "logit", device) for device in VENDORS]),
        clean,
        ("pass", [("coverage-drop", "logit", device) for device in VENDORS]),
        ("regressed", [("more-work", "pow_scalar", device) for device in VENDORS]),
        ("regressed", [("failure", "pow_scalar", "interpreter-iluvatar")]),
        clean,
        clean,
        clean,
        ("regressed", [("mismatch", "addr_", device) for device in VENDORS]),
        clean,
    ]


def test_links_lead_from_the_overview_to_a_regression_its_op_its_run_and_a_missed_line(demo):
    visited = []

    def arrive(text, where):
        sees(page, text, where)
        visited.append((page.url, text, where))

    with browsing() as page:
        page.goto(demo.url)
        sees(page, "No regression is open")
        page.locator(".kf-mark.kf-bad").nth(2).click()
        arrive("2 open regressions", ".kf-alarm")
        assert page.url.endswith("run=7") and demo.before_the_fixes.endswith("/?library=demo&run=11")
        visited.append((demo.before_the_fixes, "1 open regression", ".kf-alarm"))
        cells = page.locator(".kf-matrix tr", has=page.get_by_role("link", name="pow_scalar", exact=True)).locator("td")
        expect(cells).to_contain_text(["pow_scalar", "✓", "✗", "✓", "✓"])
        expect(page.locator(".kf-card-head", has_text="interpreted")).to_have_count(4)

        follow(page, "Protect the input of pow_scalar", ".kf-alarm")
        arrive("--jobs performance --ops pow_scalar", ".st-key-page-regressions .kf-command")
        follow(page, re.compile("^pow_scalar$"), ".st-key-page-regressions")
        arrive("Work by shape and dtype", ".st-key-page-op h2")
        page.locator(".kf-stack .kf-card", has_text="Protect the input").get_by_role("link").first.click()
        arrive("Protect the input of pow_scalar", ".st-key-page-runs h1")
        sees(page, "agreeing; its tests notice a wrong result", ".kf-notice")
        follow(page, "Previous run")
        arrive("Let logit take eps as a tensor", ".st-key-page-runs h1")
        follow(page, "kernels/ops/logit.py:", ".kf-gist")
        arrive("eps = eps.item()", ".kf-line-missed.kf-target")
        sees(page, "tl.where", ".kf-line-executed")  # The body of a kernel.
        page.go_back()
        sees(page, "Let logit take eps as a tensor", ".st-key-page-runs h1")

        for url, text, where in visited:
            page.goto(url)
            sees(page, text, where)

        page.goto(f"{demo.url}/?library=demo&run=7&op=pow_scalar&device=interpreter-iluvatar")  # As comments link.
        sees(page, "Only pow_scalar on interpreter-iluvatar", ".kf-notice")
        page.locator("[aria-label=jobs] a").first.click()
        sees(page, "Log of job", "h2")


def test_the_printed_link_signs_in_to_accept(demo):
    with browsing() as page:
        page.goto(f"{demo.signed_in}&page=regressions&run=6")
        page.get_by_role("button", name="Accept…").click()
        assert "token" not in page.url
        page.get_by_label("Reason").fill("The copy is wanted")
        page.get_by_role("button", name="Accept", exact=True).click()
        sees(page, "No regression is open")
    assert kernelfarm_json("report", "--run", 6)[1]["verdict"] == "pass"


def test_the_recording_is_a_library_of_its_own_and_is_imported_once(demo, tmp_path):
    assert not import_recording(tmp_path / "absent.tar.gz")
    assert import_recording(RECORDING)
    with contextlib.closing(open_store()) as database:
        assert Overviews(database).libraries() == ["demo", "demo-recorded"]
        own, recorded = (RunHistory(database, name).search(limit=99) for name in ("demo", "demo-recorded"))
    assert [each.run.head.subject for each in reversed(recorded)] == [step.subject for step in STEPS + UNSEEN_BY_TESTS]
    assert kernelfarm_json("report")[1]["run"] == own[0].run.id

    reports = [stored_report(each.run.id) for each in reversed(recorded)]
    assert [(op["origin"], op["failed"], op["speedup"] > 0) for op in reports[0]["ops"]] == [("measured", 0, True)] * 6
    found = {
        number: {(each["kind"], each["op"]) for each in report["findings"]} for number, report in enumerate(reports, 1)
    }
    assert {number: own for number, own in found.items() if own} == {
        3: {("failure", "logit")},
        5: {("coverage-drop", "logit")},
        6: {("slowdown", "pow_scalar"), ("more-memory", "pow_scalar")},
        11: {("mismatch", "addr_")},
        13: {("drift", "pow_scalar")},
        14: {("coverage-drop", "logit")},
        15: {("lost-test", "logit")},
        16: {("mismatch", "addr_")},
    }


def test_the_recording_says_what_it_is_and_shows_what_only_a_card_can(demo):
    with browsing() as page:
        page.goto(demo.recorded)
        sees(page, "Recorded. These runs were made on another machine", ".kf-notice")
        sees(page, "NVIDIA H200", ".kf-card-head")
        sees(page, "no kernel for float64", ".kf-matrix")
        follow(page, "Regressions")
        sees(page, "Mismatches", "h2")
        follow(page, "kernels/ops/logit.py:")
        sees(page, "compiled, never reached", ".kf-target")
        expect(page.locator(".kf-line").last).to_contain_text("return logit(input, eps, out=out)")

        page.goto(f"{demo.recorded}&page=regressions")
        follow(page, "Recently fixed")
        sees(page, "Simplify the clamp in logit", "h3")

        page.goto(f"{demo.recorded}&page=op&op=addmm")
        sees(page, "Error on nvidia", "h2")
        sees(page, "Jan 2", ".st-key-chart-time .xtick")  # Days around its one run.
        for transposed in (False, True):
            sees(page, f"[1, 8192] [8192, 8192] [8192] float16, transposed={transposed}", ".kf-matrix tr")
