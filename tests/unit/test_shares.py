"""Each share of a job's cases goes to exactly one process, and a lane starts only if it is needed."""

from hypothesis import given
from hypothesis import strategies as st

from jobs.processes import shares
from jobs.processes.shares import Shares


def test_a_lane_that_finishes_early_takes_over_the_lanes_that_have_not_started(tmp_path, monkeypatch):
    monkeypatch.setattr(shares, "START_SECONDS", 0.01)
    left = Shares(4, 1, tmp_path)
    assert left.wait_until_due(0, lambda: None) and left.start(0)
    assert left.take_after(0) == 3
    assert left.wait_until_due(1, lambda: None) and left.start(1)
    assert left.wait_until_due(2, lambda: None)
    assert left.take_after(3) == 2  # Lane 2 was due, and still waited for room on the card.
    assert not left.start(2)
    assert not left.wait_until_due(3, lambda: None)
    assert left.take_after(1) is None
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"0": "3", "3": "2", "1": ""}


def test_a_lane_runs_its_own_shares_in_order_and_then_relieves_the_slowest_lane(tmp_path):
    left = Shares(3, 3, tmp_path)
    assert all(map(left.start, range(3)))
    assert left.take_after(2) == 5
    assert [left.take_after(0), left.take_after(3)] == [3, 6]
    assert left.take_after(6) == 7  # Lane 1 has two shares waiting, and lane 2 has one.
    assert [left.take_after(1), left.take_after(4), left.take_after(5)] == [4, 8, None]


@given(st.integers(1, 5), st.integers(1, 4), st.randoms(use_true_random=False))
def test_every_share_is_run_once_however_the_lanes_interleave(tmp_path_factory, lanes, each, random):
    left = Shares(lanes, each, tmp_path_factory.mktemp("answers"))
    steps, ran = [("start", lane) for lane in range(lanes)], []
    while steps:
        step, share = steps.pop(random.randrange(len(steps)))
        following = left.take_after(share) if step == "finish" else share if left.start(share) else None
        if following is not None:
            ran.append(following)
            steps.append(("finish", following))
    assert sorted(ran) == list(range(lanes * each))
