"""A real farm from its users' side: pushes, `run --server`, tokens and the dashboard."""

import json
import os
import re
import shlex
import shutil
import subprocess

import httpx
import pytest
from playwright.sync_api import sync_playwright
from prometheus_client.parser import text_string_to_metric_families

from results.store.worker_store import Role
from tests.cluster import Cluster
from tests.library import Library
from tests.services import KERNELFARM, kernelfarm, need, wait_until

SLOW = "@pytest.mark.slow_op\ndef test_slow():\n    time.sleep(600)\n"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return Library(tmp_path_factory.mktemp("origin") / "my library")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, library):
    settings = f"""
        url = "https://farm.example.org"
        lease_seconds = 12
        [libraries.mylib]
        repository = "{library.path}"
        poll_seconds = 0.5
        backlog = 1
    """
    with Cluster(tmp_path_factory.mktemp("farm"), settings, dashboard=True) as running:
        running.add_worker("one")
        assert running.report(wait_until(lambda: running.get("/submissions"))[0]["id"])
        yield running


def push(library, commits):
    """Moves main over all the commits at once, because a poll could otherwise see only some of them."""
    library.git("switch", "--quiet", "--detach", "main")
    made = [change() or library.commit(subject) for subject, change in commits]
    library.git("switch", "--quiet", "-C", "main")
    return made


def on_a_branch(library, change):
    library.git("switch", "--quiet", "--detach", "main")
    change()
    commit = library.commit()
    library.git("branch", f"topic-{commit}")
    return commit


def test_a_batch_is_bisected_and_its_regression_is_seen_fixed(cluster, library):
    def note(number):
        return f"Note {number}", lambda: library.write("notes.md", str(number)) and None

    broken = "Forget the sign", lambda: library.edit("mylib/negate.py", "-x", "+x") and None
    commits = push(library, [note(1), broken, note(2), note(3)])

    (regression,) = wait_until(lambda: [each for each in cluster.get("/regressions") if not each["is_bisecting"]])
    assert (regression["state"], regression["blame"]["commit"]["sha"]) == ("open", commits[1])
    steps = [each for each in cluster.get("/submissions") if each["source"] == "bisection"]
    assert [each["cases"] for each in steps] == [["tests/test_negate.py::test_negate"]] * 2
    assert f"open: {commits[1][:10]} (Forget the sign)" in cluster.command("regressions").stdout

    words = shlex.split(regression["findings"][0]["command"].replace("https://farm.example.org", cluster.url))
    assert kernelfarm(*words[1:], KERNELFARM_TOKEN=cluster.maintainer).returncode == 1

    marked = cluster.command("quarantine", "tests/test_n*", "--vendor", "generic", "--reason", "a compiler bug")
    assert marked.stdout == "Failures of tests/test_n* on generic no longer count.\n"
    assert cluster.get("/regressions")[0]["state"] == "accepted"

    (fix,) = push(library, [("Mend it", lambda: library.edit("mylib/negate.py", "+x", "-x") and None)])
    assert wait_until(lambda: cluster.get("/regressions")[0]["fixed_in"]) == fix
    listing, _, lift = cluster.command("regressions").stdout.partition("$ kernelfarm")
    assert "by maintainer (a compiler bug)" in listing
    assert "No longer failing: tests/test_negate.py::test_negate." in listing
    assert cluster.command(*shlex.split(lift)).returncode == 0
    assert cluster.command("regressions").stdout == "No regression is open.\n"


def test_a_lost_test_is_accepted_through_the_farm(cluster, library):
    skip = "@pytest.mark.skip\n@pytest.mark.negate"
    commit = on_a_branch(library, lambda: library.edit("tests/test_negate.py", "@pytest.mark.negate", skip))
    done = cluster.command("run", "--jobs", "accuracy", "--ops", "all", "--json", cwd=library.path)
    assert (done.returncode, json.loads(done.stdout)["commit"]) == (1, commit)

    assert cluster.command("accept", commit[:8], "--reason", "moved\nelsewhere").returncode == 0
    done = cluster.command("report", commit, "--json")
    assert done.returncode == 0
    assert [each["excuse"] for each in json.loads(done.stdout)["findings"]] == [
        "accepted by maintainer: moved elsewhere"
    ]
    assert "attempt 1 on one/interpreter-0" in cluster.command("report", commit, "--logs").stdout

    lift = ("accept", commit[:8], "--lift", "--reason", "it did not move")
    assert "maintainer no longer accepts" in cluster.command(*lift).stdout
    assert cluster.command("report", commit).returncode == 1
    assert "is not an accepted commit of mylib" in cluster.command(*lift).stderr


def test_a_run_is_cancelled_and_retried_and_a_drained_worker_takes_nothing(cluster, library):
    commit = on_a_branch(library, lambda: library.test("tests/test_slow.py", SLOW))
    number = cluster.submit(commit, jobs=["accuracy"])
    wait_until(lambda: any(each["expected"] for each in cluster.get(f"/submissions/{number}")["jobs"]))
    assert re.search(
        rf"Submission {number}: 0 of \d jobs? done, .* left; interpreter", cluster.command("status").stdout
    )
    (progress,) = json.loads(cluster.command("status", "--json").stdout)["progress"]
    assert (progress["submission"], len(progress["running"]), progress["time_left"]["seconds"] > 0) == (number, 1, True)
    assert cluster.command("retry", number).returncode == 2
    assert cluster.command("drain", "one").returncode == 0
    assert cluster.command("cancel", number).returncode == 0
    assert cluster.report(number)["problems"] == ["interpreter: the run was cancelled: maintainer asked for it"]
    wait_until(lambda: cluster.states() == {"one/interpreter-0": "drained"})

    again = cluster.api.post(f"/submissions/{number}/retry").json()["id"]
    assert wait_until(lambda: cluster.get(f"/submissions/{again}")["offline"]) == ["interpreter"]
    assert "drained" in cluster.command("status").stdout
    assert {each["job"]["attempt"] for each in cluster.get(f"/submissions/{again}")["jobs"]} == {0}
    cluster.command("drain", "one", "--undo")
    wait_until(lambda: any(each["expected"] for each in cluster.get(f"/submissions/{again}")["jobs"]))
    cluster.command("cancel", again)


def test_a_deadline_or_a_signal_cancels_a_submission_and_prints_its_report(cluster, library):
    commit = on_a_branch(library, lambda: library.test("tests/test_slow.py", f"{SLOW}# Again"))
    command = [KERNELFARM, "run", commit, "--jobs", "accuracy", "--json", "--server", cluster.url]
    options = {"env": os.environ | {"KERNELFARM_TOKEN": cluster.maintainer}, "cwd": library.path, "text": True}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options) as run:
        assert any(" done, " in line for line in run.stderr)
        run.terminate()
        report = json.loads(run.communicate()[0])
    assert (run.returncode, report["verdict"]) == (130, "incomplete")

    done = subprocess.run([*command, "--deadline", "2"], capture_output=True, **options)
    # On a busy machine the farm may not have planned the run by then, and there is an error in place of a report.
    assert (done.returncode, "it reached the deadline that maintainer set" in done.stdout) == (3, True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["f" * 40], "has no commit 'ffff"),
        (["main", "--library", "other"], "there is no library 'other': this farm has mylib"),
        (["main", "--device", "tpu"], "unknown device 'tpu'. The devices are interpreter."),
        (["main", "--working-tree"], "need a local run"),
        (["main", "--jobs", "speed"], "the jobs are"),
    ],
)
def test_bad_arguments_are_refused(cluster, tmp_path, arguments, message):
    done = cluster.command("run", *arguments, cwd=tmp_path)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr


def test_a_token_allows_only_what_its_role_does(cluster):
    tokens = {role: cluster.token(f"a-{role}", role) for role in Role} | {"none": None, "wrong": "kf_wrong"}
    calls = {
        "read": ("GET", "/submissions", None),
        "metrics": ("GET", f"{cluster.url}/metrics", None),
        "act": ("POST", "/submissions/999/cancel", None),
        "excuse": ("POST", "/known-failures", {"vendor": "generic", "op": "misspelt", "reason": "none"}),
        "work": ("POST", "/jobs/999/lease", {"worker": "w", "probe": "p", "environment": None}),
    }
    statuses = {}
    for role, token in tokens.items():
        with cluster.client(token) as client:
            statuses[role] = [
                client.request(method, path, json=body).status_code for method, path, body in calls.values()
            ]
    assert statuses == {
        "worker": [403, 403, 403, 403, 200],
        "reader": [200, 200, 403, 403, 403],
        "maintainer": [200, 200, 404, 400, 403],
        "none": [401] * 5,
        "wrong": [401] * 5,
    }
    stored = b"".join(file.read_bytes() for file in cluster.home.glob("store.sqlite*"))
    assert not any(tokens[role].encode() in stored for role in Role)


def test_a_revoked_worker_stops_and_says_why(cluster):
    worker = cluster.add_worker("two", 'devices = ["interpreter-arm"]')
    wait_until(lambda: "two/interpreter-arm-0" in cluster.states())
    assert kernelfarm("token", "revoke", "two", **cluster.variables).returncode == 0
    assert worker.process.wait(60) == 2
    assert "this token is unknown or revoked" in worker.log.read_text()
    wait_until(lambda: "two/interpreter-arm-0" not in cluster.states())


def test_requests_have_limits(cluster):
    assert cluster.api.post("/submissions", json={"commit": "x" * 2**20}).status_code == 413
    unannounced = cluster.api.post("/submissions", content=iter([b" " * 2**20] * 2))
    assert (unannounced.status_code, unannounced.json()["detail"]) == (413, "this request may hold 1 MiB")
    for body in (b"[" * 100_000, b'{"commit": "\\ud800"}', b'{"commit": "a\\u0000"}', b"\xff"):
        answer = cluster.api.post("/submissions", content=body, headers={"Content-Type": "application/json"})
        assert answer.status_code in (400, 422)


def test_a_key_stands_for_one_request_whatever_its_length(cluster, library):
    def submit(key, **order):
        # No worker has this device, so nothing runs.
        return cluster.api.post("/submissions", json={"commit": "main", "devices": ["tpu"], "key": key} | order)

    keys = ["short", "k" * 3999 + "1", "k" * 3999 + "2"]
    numbers = [submit(key).json()["id"] for key in keys * 2]
    assert (len(set(numbers)), numbers[:3]) == (3, numbers[3:])
    for name, value in {"commit": on_a_branch(library, lambda: None), "ops": "all"}.items():
        answer = submit("short", **{name: value})
        assert (answer.status_code, answer.json()["detail"].endswith(f"differs from it in: {name}.")) == (409, True)


def test_health_metrics_and_docs(cluster):
    assert httpx.get(f"{cluster.url}/healthz", trust_env=False).json() == {"ok": True, "troubles": []}
    families = text_string_to_metric_families(cluster.api.get(f"{cluster.url}/metrics").text)
    samples = {(each.name, each.labels.get("device")): each.value for family in families for each in family.samples}
    assert samples["kernelfarm_device_online", "interpreter"] == 1
    assert samples["kernelfarm_case_results_total", "interpreter"] >= 3
    assert "/api/v1/submissions" in cluster.get(f"{cluster.url}/openapi.json")["paths"]
    assert "POST /api/v1/acceptances" in cluster.api.get(f"{cluster.url}/docs").text


def test_the_coordinators_own_user_needs_no_token_and_cannot_start_a_second(cluster):
    assert kernelfarm("status", "--server", cluster.url, **cluster.variables).returncode == 0
    assert "Set KERNELFARM_TOKEN" in kernelfarm("status", "--server", cluster.url).stderr
    second = subprocess.run([KERNELFARM, "serve", "--config", cluster.config], capture_output=True, text=True)
    assert (second.returncode, "cannot listen on 127.0.0.1" in second.stderr) == (2, True)


def test_the_dashboard_is_behind_the_same_port_and_tokens(cluster):
    assert httpx.get(cluster.url, trust_env=False).status_code == 401
    wait_until(lambda: cluster.api.get(cluster.url).is_success)
    chromium = need(shutil.which("chromium"), "Chromium is not installed")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        page = browser.new_page(http_credentials={"username": "", "password": cluster.token("viewer", Role.READER)})
        page.goto(f"{cluster.url}/?library=mylib&run=1")
        page.get_by_text("Change something").first.wait_for(timeout=120_000)
