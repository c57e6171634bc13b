"""Each share of a job's cases goes to exactly one process, and a lane starts only if it is needed."""

from jobs.processes import shares
from jobs.processes.shares import Shares


def test_a_lane_that_finishes_early_takes_over_the_lanes_that_have_not_started(tmp_path, monkeypatch):
    monkeypatch.setattr(shares, "START_SECONDS", 0.01)
    left = Shares(4, tmp_path)
    assert left.wait_until_due(0, lambda: None) and left.start(0)
    assert left.take_over(0) == 3
    assert left.wait_until_due(1, lambda: None) and left.start(1)
    assert left.wait_until_due(2, lambda: None)
    assert left.take_over(3) == 2  # Lane 2 was due, and still waited for room on the card.
    assert not left.start(2)
    assert not left.wait_until_due(3, lambda: None)
    assert left.take_over(1) is None
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"0": "3", "3": "2", "1": ""}
