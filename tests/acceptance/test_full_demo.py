"""`kernelfarm demo --full`, whose history the demo's recording is made from."""

import contextlib

from farm.cli.demo import import_recording
from farm.config.home import open_store
from results.queries.run_history import RunHistory
from tests.services import kernelfarm, stored_report


def heads(library):
    with contextlib.closing(open_store()) as database:
        return [each.run.head for each in RunHistory(database, library).search(limit=99)]


def test_the_full_demo_finds_exactly_the_planted_faults_and_can_be_recorded(home, tmp_path, monkeypatch):
    assert kernelfarm("demo", "--full", "--no-serve", "--device", "interpreter").returncode == 0
    reports = [stored_report(number) for number in range(12, 17)]
    assert [(each["verdict"], {(own["kind"], own["op"]) for own in each["findings"]}) for each in reports] == [
        ("pass", set()),
        ("pass", {("drift", "pow_scalar")}),
        ("pass", {("coverage-drop", "logit")}),
        ("regressed", {("lost-test", "logit")}),
        ("regressed", {("mismatch", "addr_")}),
    ]

    file = tmp_path / "recording.tar.gz"
    assert kernelfarm("export", file, "--library", "demo").returncode == 0
    own = heads("demo")
    monkeypatch.setenv("KERNELFARM_HOME", str(tmp_path / "elsewhere"))  # This home has the shipped recording.
    assert import_recording(file)
    assert heads("demo-recorded") == own and len(own) == 16
