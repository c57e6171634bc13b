"""Everything that release 7f0443e offered still exists, and its workers can serve today's coordinator.

The snapshots in the folder 7f0443e were made from that release, and are never made from later code:

    mkdir released && git archive 7f0443e | tar -x -C released
    python -m tests.compatibility.offers released
"""

import subprocess

import pytest

from tests.cluster import Cluster
from tests.compatibility import offers
from tests.compatibility.offers import RELEASE, snapshot
from tests.services import ROOT, kernelfarm_in_process, need, wait_until


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return offers.regressed_library(tmp_path_factory.mktemp("origin") / "library")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, library):
    with Cluster(tmp_path_factory.mktemp("farm"), offers.farm_settings(library)) as running:
        yield running


@pytest.fixture(scope="module")
def document(cluster):
    return cluster.get(f"{cluster.url}/openapi.json")


def assert_still_offered(name, offered):
    missing = sorted(snapshot(name) - set(offered))
    assert not missing, "\n".join([f"Release {RELEASE} offered these, and they are gone:", *missing])


def test_every_command_has_its_released_options():
    assert_still_offered("options", offers.options(kernelfarm_in_process))


def test_the_ops_of_kernels_have_their_released_signatures():
    assert_still_offered("kernels", offers.kernel_signatures(ROOT))


def test_the_openapi_document_has_every_released_route_and_schema(document):
    assert_still_offered("openapi", offers.routes_and_schemas(document))


def test_no_released_request_needs_a_new_field(document):
    released = snapshot("openapi")
    added = set(offers.required_inputs(document)) - snapshot("required-inputs")
    owners = {line: line.partition(" requires ")[0] for line in added}
    assert [line for line, owner in owners.items() if any(each.startswith(f"{owner} ") for each in released)] == []


def test_local_commands_print_every_released_json_key(library, tmp_path):
    assert_still_offered("local-json", offers.json_keys(offers.local_outputs(library, tmp_path)))


def test_remote_commands_print_every_released_json_key(cluster, library):
    worker = cluster.add_worker("current")
    try:
        assert_still_offered("remote-json", offers.json_keys(offers.remote_outputs(cluster, library)))
    finally:
        worker.stop()


def test_a_released_worker_does_every_job_of_a_run(library, tmp_path):
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
    need(archive.returncode == 0, f"this clone lacks the commit {RELEASE}; `git fetch --unshallow` gets it")
    released = tmp_path / "released"
    released.mkdir()
    subprocess.run(["tar", "-x", "-C", released], input=archive.stdout, check=True)

    with Cluster(tmp_path / "farm", offers.farm_settings(library)) as cluster, pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(released))
        cluster.add_worker("released")
        wait_until(lambda: cluster.states() == {"released/interpreter-0": "idle"})
        (probe,) = (cluster.folder / "released").rglob("_kernelfarm_probe")
        assert probe.resolve().is_relative_to(released)

        number = cluster.submit("main", ops="all")
        report, jobs = cluster.report(number), cluster.get(f"/submissions/{number}")["jobs"]
    assert (report["verdict"], report["problems"]) == ("regressed", [])
    assert [(each["kind"], each["op"], each["new"]) for each in report["findings"]] == [("failure", "negate", True)]
    assert {each["op"]: (each["passed"], each["failed"]) for each in report["ops"]} == {
        "double": (2, 0),
        "negate": (0, 1),
    }
    assert report["coverage"] and [each["launches"] for each in report["benchmarks"]] == [1]
    assert {(each["job"]["state"], each["job"]["attempt"]) for each in jobs} == {("done", 1)}
