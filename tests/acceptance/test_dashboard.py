"""The dashboard in a real browser: behind a farm's port, signing in and deciding, and with hostile text."""

import contextlib
import re
import time
from dataclasses import replace
from datetime import timedelta
from urllib.parse import parse_qsl, quote, urlencode

import pytest
from playwright.sync_api import expect

from benchmarks.dashboard.generate import LIBRARY, generate
from farm.config.home import open_store
from farm.runs.triage_service import TriageService
from farm.server.access import FRESH_SECONDS
from farm.server.dashboard_process import local_dashboard
from results.model.cases import CONFORMANCE, Outcome, Try
from results.model.job_kinds import JobKind
from results.model.measurements import Measurement, Samples
from results.model.regressions import FailurePattern
from results.model.runs import Job, Side
from results.model.serialization import to_data
from results.model.tasks import Claim, Ending, Task
from results.model.workers import Heartbeat, KnownWorker
from results.rules.early_results import unfinished_ops
from results.rules.line_coverage import CommitSource
from results.rules.verdict import judge
from results.store.database import Database, now
from results.store.early_failures import EarlyFailures
from results.store.job_store import JobStore
from results.store.leases import Leases
from results.store.run_store import RunStore
from results.store.triage_store import Triage
from results.store.worker_store import Role, Tokens, Workers
from tests.browser import DESKTOP, chromium, downloaded, follow, go, rows, sees, window
from tests.cluster import Cluster
from tests.library import Library
from tests.records import CARD, case, comparison, results, run, tries
from tests.services import free_port, wait_until

SOON = now().date() + timedelta(days=3)
NASTY = "=<img src=/html> ![a](/markdown) <a href='/link'>**b**</a>"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Its store has a short generated history, whose last commit is a slowdown."""
    folder = tmp_path_factory.mktemp("farm")
    settings = 'url = "https://farm.example.org"\nlease_seconds = 2\n[libraries.mylib]\npoll_seconds = 1\n'
    settings += f'repository = "{Library(folder / "origin").path}"'
    farm = Cluster(folder, settings, dashboard=True)
    with contextlib.closing(Database(farm.database)) as database:
        generate(database, 40, ops=50)
    with farm:
        wait_until(lambda: farm.api.get(farm.url).is_success)
        yield farm


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture(scope="module")
def windows(cluster, browser):
    """A maintainer's window and a reader's. Tests share them, because loading Streamlit without a cache is slow."""
    viewer = cluster.token("viewer", Role.READER)
    with (
        window(browser, http_credentials={"username": "", "password": cluster.maintainer}) as maintainers,
        window(browser, http_credentials={"username": "", "password": viewer}) as readers,
    ):
        yield maintainers, readers, viewer


@pytest.fixture
def page(windows):
    for each in windows[:2]:
        each.context.clear_cookies()
        each.set_viewport_size(DESKTOP)
    return windows[0]


def is_signed_in(page, name):
    sees(page, "Sign out" if name else "Sign in", ".st-key-top")
    expect(page.locator(".kf-who")).to_have_text([name] if name else [])


def undo(page, which, reason):
    go(page, page="regressions", library=LIBRARY, state="decisions")
    page.get_by_role("button", name="Undo a decision…").click()
    page.get_by_role("combobox", name="Decision").click()
    page.get_by_role("option", name=which).click()
    page.get_by_label("Reason").fill(reason)
    page.get_by_role("button", name="Undo", exact=True).click()
    sees(page, reason, "[aria-label=decisions]")


def decisions(page):
    assert {row["Who"] for row in rows(page, "decisions")} == {"maintainer"}
    return [(row["Decision"], row["State"], row["Why"]) for row in rows(page, "decisions")]


def test_behind_a_farms_port_a_reader_reads_and_a_maintainer_accepts_a_slowdown(cluster, windows):
    _, page, reader = windows
    page.goto(f"{cluster.url}/?library={LIBRARY}")
    sees(page, "1–40 of 50")
    assert len(downloaded(page, "ops")) == 50 * 4
    page.locator(".kf-matrix td", has_text="slowdown").click()
    sees(page, "Speedup by shape and dtype", "h2")
    page.reload()
    sees(page, "new toolchain", ".annotation")
    sees(page, "100%", ".st-key-chart-error .ytick")
    sees(page, "bfloat16", ".st-key-chart-error .legend")
    point = page.locator(".st-key-chart-time .scatterlayer .trace").last.locator(".point")
    point.hover(force=True)
    point.click(force=True)
    sees(page, "Generated change 40", ".st-key-page-runs h1")

    follow(page, "Regressions", "nav")
    page.get_by_role("button", name="Accept…").click()
    page.get_by_label("Reason").fill("It is more exact")
    for token, answer in (("wrong", "unknown or revoked"), (reader, "viewer's is a reader's")):
        page.get_by_label("A maintainer's token").fill(token)
        page.get_by_role("button", name="Accept", exact=True).click()
        sees(page, answer)
    page.get_by_label("A maintainer's token").fill(cluster.maintainer)
    page.get_by_role("button", name="Accept", exact=True).click()
    follow(page, "Accepted or quarantined 1")
    sees(page, "accepted by maintainer: It is more exact")
    follow(page, "Runs", "nav")
    sees(page, re.compile("✓ pass.*Generated change 40"), "tr")  # The verdict follows the decision.

    undo(page, "It is more exact", "It is not")
    assert decisions(page)[:2] == [("End of acceptance", "", "It is not"), ("Acceptance", "lifted", "It is more exact")]
    follow(page, "Runs", "nav")
    sees(page, re.compile("✗ regressed.*Generated change 40"), "tr")


def test_a_maintainers_password_signs_in_to_quarantine(cluster, page):
    page.goto(f"{cluster.url}/?page=regressions&library={LIBRARY}")
    page.get_by_role("button", name="Quarantine a flaky case").click()
    page.get_by_label("Reason").fill("It has no seed")
    for until, answer in (
        ("2020-01-01", "a quarantine must end between today and a year from now"),
        ("31.1.", "'31.1.' is not a date"),
        (str(SOON), f"quarantined by maintainer until {SOON}: It has no seed"),
    ):
        page.get_by_label("Ignore its failures until").fill(until)
        page.get_by_role("button", name="Quarantine", exact=True).click()
        sees(page, answer)
    with contextlib.closing(Database(cluster.database)) as database:
        assert [each.until for each in Triage(database).decisions(LIBRARY) if each.reason == "It has no seed"] == [SOON]


def test_quarantines_and_known_failures_are_named_on_every_page_and_can_be_lifted(cluster, page):
    with contextlib.closing(Database(cluster.database)) as database:
        service = TriageService(database, LIBRARY)
        regression = next(each for each in service.regressions() if "change 25" in each.blame.commit.subject)
        found = regression.findings or regression.fixed
        cases, op = sorted({each.case for each in found}), found[0].op
        for number, case_id in enumerate(cases[1:]):
            service.quarantine(case_id, None, SOON, f"Reason {number}", "maintainer")
        service.mark_known(FailurePattern(vendor="nvidia", cases=cases[0]), None, False, "No tl.sort", "maintainer")
    as_of = {"library": LIBRARY, "run": regression.run}

    page.goto(f"{cluster.url}/?{urlencode(as_of)}&page=overview&find={op}")
    sees(page, re.compile("No regression is open.*accepted or quarantined 1 regression"), ".kf-notice")
    assert rows(page, "ops")[0][found[0].device].endswith("failed failure, quarantined failure, known")
    follow(page, "accepted or quarantined 1 regression")
    sees(page, "● known failure, quarantined", "h3")
    for reason in ("No tl.sort", "Reason 0", "Reason 1", "Reason 2"):
        sees(page, reason, ".kf-finding")
    go(page, page="op", op=op, **as_of)
    expect(page.locator(".kf-stack", has_text="Reason 0").locator("h2")).to_have_text(
        "Accepted or quarantined findings"
    )

    undo(page, "Reason 1", "It is seeded now")
    undo(page, "No tl.sort", "The compiler has it now")
    assert set(decisions(page)) >= {
        ("Quarantine", f"in force until {SOON}", "Reason 0"),
        ("Quarantine", "lifted", "Reason 1"),
        ("End of quarantine", "", "It is seeded now"),
        ("Known failure", "lifted", "No tl.sort"),
        ("End of known failure", "", "The compiler has it now"),
    }
    counting = {
        each["case"]
        for each in cluster.get(f"/runs/{regression.run}")["findings"]
        if each["new"] and not each["excuse"]
    }
    assert counting == {cases[0], cases[2]}


def test_on_a_farm_signing_in_and_out_lasts_across_reloads_and_affects_one_browser(cluster, page, windows):
    address, other, page = f"{cluster.url}/?page=runs&library={LIBRARY}", page, windows[1]
    with cluster.client(None) as stranger:
        assert stranger.get(address).status_code == 401
    page.goto(address)
    page.get_by_role("button", name="Sign in").click()
    page.get_by_label("A maintainer's token").fill(token := cluster.token("ada", Role.MAINTAINER))
    page.keyboard.press("Enter")
    is_signed_in(page, "ada")

    other.goto(address)
    is_signed_in(other, "maintainer")
    other.get_by_role("button", name="Sign out").click()
    is_signed_in(other, None)
    other.reload()  # The browser sends its password again.
    is_signed_in(other, None)

    page.reload()
    is_signed_in(page, "ada")
    with contextlib.closing(Database(cluster.database)) as database:
        Tokens(database).revoke("ada")
    with cluster.client(token) as ada:
        wait_until(lambda: ada.get("/me").status_code == 401)
    time.sleep(FRESH_SECONDS)  # The dashboard has a cache of tokens of its own, which may be newer than the farm's.
    follow(page, "Farm", "nav")
    is_signed_in(page, None)


def test_a_link_signs_in_and_going_back_after_signing_out_does_not(cluster, page):
    assert page.goto(f"{cluster.url}/?token=wrong").status == 403
    expect(page.locator("h2")).to_have_text("Could not sign in with this link: this token is unknown or revoked")
    page.goto(f"{cluster.url}/?page=runs&library={LIBRARY}&token={cluster.token('bob', Role.MAINTAINER)}")
    assert page.url == f"{cluster.url}/?page=runs&library={LIBRARY}"
    is_signed_in(page, "bob")
    follow(page, "Farm", "nav")
    sees(page, "Farm", "h1")
    page.get_by_role("button", name="Sign out").click()
    is_signed_in(page, None)
    page.go_back()
    sees(page, "Runs", "h1")
    is_signed_in(page, None)
    page.go_back()
    assert page.url == f"{cluster.url}/?token=wrong"  # The link with the right token is not in the history.


def test_behind_a_farms_port_a_path_opens_its_page_or_says_that_there_is_none(cluster, page):
    assert page.goto(f"{cluster.url}/foo/<b>bar").status == 404
    expect(page.locator("h2")).to_have_text("There is no page at /foo/<b>bar")
    assert page.get_by_role("link").evaluate("link => link.href") == f"{cluster.url}/"
    page.goto(f"{cluster.url}/regressions/?library={LIBRARY}")
    sees(page, "Regressions", "h1")
    assert page.url == f"{cluster.url}/?library={LIBRARY}&page=regressions"


def test_the_farm_page_shows_waiting_commits_a_lost_worker_and_outages_as_the_api_does(cluster, page):
    def tile(name, figure):
        sees(page, re.compile(f"^{name}{figure}$"), ".kf-card")

    (waiting,) = wait_until(lambda: cluster.get("/submissions", library="mylib"))
    page.goto(f"{cluster.url}/?page=farm")
    tile("Runs waiting to start", 1)
    sees(page, "No worker has joined", ".kf-notice")
    assert [(row["Commit"], row["State"]) for row in rows(page, "unfinished")] == [
        (waiting["head"][:10], "waiting to start")
    ]

    with cluster.client(cluster.token("box", Role.WORKER)) as worker:
        own = {"worker": "0", "environment": to_data(CARD)}

        def takes_a_job():
            worker.post("/pulse", json=own | {"device": "h100", "vendor": "nvidia"}).raise_for_status()
            jobs = cluster.get(f"/submissions/{waiting['id']}")["jobs"]
            return jobs and worker.post(f"/jobs/{jobs[0]['job']['id']}/lease", json=own | {"probe": ""}).json()

        wait_until(takes_a_job)
    cluster.redis.stop()
    (cluster.folder / "origin").rename(cluster.folder / "gone")
    wait_until(lambda: {"broker", "git mylib"} == cluster.get("/troubles").keys())
    wait_until(lambda: cluster.get(f"/submissions/{waiting['id']}")["jobs"][0]["job"]["state"] == "queued")
    status = cluster.get(f"/submissions/{waiting['id']}")
    assert status["offline"] == ["h100"]

    go(page, page="farm", library="mylib")
    for part, problem in cluster.get("/troubles").items():
        sees(page, f"Not working: {part}. {problem}", ".kf-notice")
    sees(page, "1 stalled run. No worker can take the jobs for h100", ".kf-notice")
    tile("Farm faults", 1)
    tile("Jobs queued", len(status["jobs"]))
    assert [row["Worker"] for row in rows(page, "faults")] == ["box/0"]
    assert [row["State"] for row in rows(page, "unfinished")] == ["stalled: no worker for h100"]
    follow(page, waiting["head"][:10])
    sees(page, "! stalled", ".kf-subtitle")
    follow(page, "Runs", "nav")
    sees(page, "! stalled", "[aria-label=runs]")


def test_controls_update_the_url_and_a_bad_url_is_explained(cluster, page):
    page.goto(f"{cluster.url}/?library={LIBRARY}&view=speedup&dtype=float16")
    page.get_by_placeholder("Find an op").fill("op_001")
    page.keyboard.press("Enter")
    sees(page, "10 ops", "th")
    page.reload()
    sees(page, "10 ops", "th")
    assert "speedup float16" in downloaded(page, "ops")[0]
    for query, text in {
        "page=nowhere&run=99999999999999999999&colour=red": "has no run.*There is no page 'nowhere'",
        "hide=y": "There is no filter 'y' here. The URL parameter hide can be healthy",
        "page=op&op=none&device=other": "There is no op 'none'.*There is no device 'other'",
        "page=speedups&target=nan&days=1&part-bandwidth=99": "target must be a number.*Largest losses",
        "page=coverage&file=src/ops/op_0003.py&line=-1": "line must be a number from 1 to.*kernels [0-9]",
        "page=runs&view=commits&a=%00zz": "No run of commit 'zz' has finished",
        "page=runs&view=commits": r"card-a.*Slower.*op_\d+.*6 slowdowns",
        "page=runs&view=devices&a=card-c": "Different support.*card-c.*card-a",
    }.items():
        go(page, library=LIBRARY, **dict(parse_qsl(query)))
        sees(page, re.compile(text, re.DOTALL))


def test_a_path_wraps_after_a_slash(cluster, page):
    lines_of = """element => {
        const texts = document.createTreeWalker(element, NodeFilter.SHOW_TEXT), letter = new Range(), lines = {};
        for (let text; text = texts.nextNode();) [...text.data].forEach((each, at) => {
            letter.setStart(text, at); letter.setEnd(text, at + 1);
            (lines[letter.getBoundingClientRect().top] ??= []).push(each);
        });
        return Object.values(lines).map(line => line.join(""));
    }"""
    page.set_viewport_size({"width": 700, "height": 1600})
    page.goto(f"{cluster.url}/?page=coverage&library={LIBRARY}&find=op_0003")
    sees(page, "src/ops/op_0003.py", ".kf-code")
    lines = page.locator(".kf-code", has_text="src/ops/op_0003.py").evaluate(lines_of)
    assert sorted(lines) == ["op_0003.py", "src/ops/"]


def test_a_live_run_updates_the_page_and_its_text_is_never_rendered_as_markup(home, browser):
    with contextlib.closing(open_store()) as database, local_dashboard(free_port()) as served, window(browser) as page:
        page.goto(served.url)
        sees(page, "No run is stored yet")

        planned = run(ops={NASTY: (NASTY,)})
        request = RunStore(database).add(replace(planned, head=replace(planned.head, subject=NASTY)))
        task, which = Task(kind=JobKind.ACCURACY), case(op=NASTY, n=NASTY)
        (job,) = JobStore(database).add([Job(run=request.id, device=NASTY, side=Side.HEAD, task=task)])
        page.goto(f"{served.url}/?library=lib&run={request.id}")
        sees(page, "queued", "[aria-label=jobs]")
        leases = Leases(database)
        leases.take(job, request, Claim(worker=NASTY, probe="", environment=CARD))
        leases.record(job.id, 1, 0, results(tries(which, "F"), expected=8))
        sees(page, "1 of 8", "[aria-label=jobs]")
        sees(page, re.compile(r"0 of 1 have ended, about \d+ \w+ left"))
        sees(page, re.compile(f"not confirmed yet.*{re.escape(NASTY)}"), "[aria-label=failing]")
        leases.end(job.id, 1, Ending(log=NASTY, fault=NASTY))
        Workers(database).save(
            [KnownWorker(heartbeat=Heartbeat(worker=NASTY, device=NASTY, vendor="", problem=NASTY), seen_at=now())]
        )

        timed = case(op=f"{NASTY}!", n=NASTY)
        samples = Samples(process="a", device_us=(1,), host_us=(), reference_us=(2,))
        measured = results(
            tries(timed, "."), measurements=[Measurement(case=timed, name=NASTY, dtype=NASTY, samples=samples)]
        )
        odd = case(op=f"{NASTY}!", file=CONFORMANCE, n=NASTY)
        falling = Try(case=timed, outcome=Outcome.PASSED, launched=False)
        mismatch = Try(case=odd, outcome=Outcome.FAILED, message=NASTY, detail=f"script {NASTY}")
        both = [
            comparison([*tries(which, "FFFF", NASTY), falling, mismatch], [], device=NASTY),
            comparison(measured, [], JobKind.PERFORMANCE, NASTY),
        ]
        report = replace(
            judge(request, both, CommitSource()),
            time_spent=JobStore(database).time_spent(request.id),
            unconfirmed=tuple(EarlyFailures(database).of(request.id)),
            unfinished=tuple(unfinished_ops(job, tries(which, "F.."))),
        )
        RunStore(database).finish(report, CommitSource(), previous=None, still_open=[], fixed=[])
        sees(page, "✗ 1 of 1 failed", "[aria-label=ops]")  # With no reload.
        page.goto(f"{served.url}/?page=runs&run={request.id}")
        for name, text in {"failing": NASTY, "unfinished": "1 failed, 2 passed", "time": "Waiting"}.items():
            sees(page, text, f"[aria-label={name}]")

        views = ["overview", "regressions", "op", f"op&op={quote(NASTY)}!", "speedups", "runs&run=1&log=1-1", "farm"]
        for view in views:
            go(page, **dict(parse_qsl(f"page={view}")))
            sees(page, NASTY, ".ytick" if view == "speedups" else "[class*=st-key-page]")
            expect(page.locator("img, a[href='/link'], svg a")).to_have_count(0)
            if view == "overview":
                sees(page, "↪ no kernel", ".kf-matrix")
            if view == "regressions":
                sees(page, NASTY, "[aria-label=mismatch]")
        assert downloaded(page, "workers")[0]["Worker"] == f"'{NASTY}"
