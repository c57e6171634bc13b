"""The demo, and the dashboard in a real browser."""

import contextlib
import shutil
import signal
import subprocess

import pytest
from playwright.sync_api import expect, sync_playwright

from farm.commands.dashboard import serving
from farm.home import open_store
from results.rules.lines import Code
from results.rules.verdict import judge
from results.store.runs import RunStore
from tests.records import case, comparison, run, tries
from tests.services import KERNELFARM, free_port, kernelfarm_json, need, processes_in

VENDORS = [f"interpreter-{vendor}" for vendor in ("arm", "iluvatar", "nvidia", "sunrise")]
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture
def page():
    program = need(shutil.which("chromium") or shutil.which("chromium-browser"), "Chromium is not installed")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=QUIET)
        opened = browser.new_page(viewport={"width": 1400, "height": 1600})
        expect.set_options(timeout=60_000)
        requested = []
        opened.on("request", lambda request: requested.append(request.url))
        yield opened
        browser.close()
    assert [url for url in requested if not url.startswith(("http://127.0.0.1:", "data:", "blob:"))] == []


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    home, port = tmp_path_factory.mktemp("demo home"), free_port()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERNELFARM_HOME", str(home))
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        with subprocess.Popen([KERNELFARM, "demo", "--port", str(port)], stdout=subprocess.PIPE, text=True) as process:
            assert any(line.startswith("Ctrl-C") for line in process.stdout)
            yield f"http://127.0.0.1:{port}"
            process.send_signal(signal.SIGINT)
    assert (process.returncode, processes_in(home)) == (0, [])


def test_each_planted_fault_is_found_where_it_is_and_nothing_else(demo):
    seen = []
    for number in range(1, 11):
        _, report = kernelfarm_json("report", "--run", number)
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
    ]


def test_the_first_page(demo, page):
    page.goto(demo)
    expect(page.get_by_text("None at this commit")).to_be_visible()
    expect(page.locator("tr", has_text="Remove the copy from pow_scalar")).to_contain_text("more-work")

    mark = page.locator(".scatterlayer .trace").nth(1).locator(".point").last
    mark.hover(force=True)
    mark.click(force=True)
    expect(page.get_by_text("Open findings 3")).to_be_visible()
    assert page.url.endswith("run=7")
    cells = page.locator(".kf-matrix tr", has_text="pow_scalar").locator("td")
    expect(cells).to_contain_text(["✓", "✗ 4\xa0failed", "✓", "✓"])
    expect(cells).to_contain_text(["none: interpreted"] * 4)
    page.get_by_text("how to reproduce").first.click()
    expect(page.locator("code").first).to_contain_text("--device interpreter-iluvatar")

    page.goto(f"{demo}/?run=99")
    expect(page.get_by_text("demo has no run '99'")).to_be_visible()


def test_an_empty_store_says_what_to_do_and_a_librarys_text_stays_text(home, page):
    nasty = "<img src=/html> ![a](/markdown) **b**"
    with contextlib.closing(open_store()) as database, serving(free_port()) as (url, _):
        page.goto(url)
        expect(page.get_by_text("No run is stored yet")).to_be_visible()

        request = RunStore(database).add(run())
        report = judge(request, [comparison(tries(case(op=nasty, n=nasty), "FFFF", nasty), [])], Code())
        RunStore(database).finish(report, Code(), previous=None, still_open=[], fixed=[])
        page.reload()
        expect(page.locator(".kf-matrix tbody th")).to_have_text(nasty)
        page.get_by_text("how to reproduce").click()
        expect(page.locator(".kf-message")).to_contain_text(nasty)
        expect(page.locator("img")).to_have_count(0)
