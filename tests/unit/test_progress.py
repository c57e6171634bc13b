"""How long a run has left, where its time went, and how a log shows both."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from farm.render import progress as progress_module
from farm.render.progress import MAX_FAILURES, ProgressView, status_line
from results.model.job_kinds import JobKind
from results.model.job_results import Phase
from results.model.progress import Confirmation, EarlyFailure, RunProgress
from results.model.runs import Estimate, Job, JobState, Progress, Side
from results.model.tasks import PairedTest, Task
from results.rules.time_left import time_left
from results.rules.time_spent import TimedAttempt, time_spent
from tests.services import wait_until

QUEUED, LEASED, DONE = JobState.QUEUED, JobState.LEASED, JobState.DONE
SECONDS = st.integers(0, 10_000).map(lambda tenths: tenths / 10)


def job(state, planned=None, *, tried=0, of=0, seconds=0, device="nvidia", is_guess=False, **task):
    estimate = None if planned is None else Estimate(seconds=planned, is_guess=is_guess)
    task = Task(**{"kind": JobKind.ACCURACY} | task)
    own = Job(run=1, device=device, side=Side.HEAD, task=task, state=state, estimate=estimate)
    return Progress(job=own, tried=tried, expected=of, seconds=seconds)


FINISHED = job(DONE, 20, tried=10, of=10, seconds=5, is_guess=True)


@pytest.mark.parametrize(
    ("jobs", "seconds"),
    [
        pytest.param([job(QUEUED, 10), job(QUEUED, 30)], 40, id="one after another"),
        pytest.param([job(QUEUED, 10), job(QUEUED, 30, device="arm")], 30, id="the slowest device"),
        pytest.param([job(LEASED, 10), job(LEASED, 10), job(QUEUED, 10)], 15, id="two cards"),
        pytest.param([job(LEASED, 40, tried=1, of=4, seconds=10)], 30, id="on time"),
        pytest.param([job(LEASED, 40, tried=2, of=4, seconds=10)], 20, id="ahead of time"),
        pytest.param([job(LEASED, 10, seconds=100)], 25, id="overdue"),
        pytest.param([FINISHED, job(QUEUED, 20, is_guess=True)], 5, id="this run's pace replaces a guess"),
        pytest.param([FINISHED, job(QUEUED, 20)], 20, id="but not a measured time"),
        pytest.param([FINISHED, job(QUEUED, cases=("a", "b"), rounds=3)], 3, id="retries"),
    ],
)
def test_the_time_left(jobs, seconds):
    assert time_left(jobs) == Estimate(seconds=seconds)


def test_paired_timing_takes_its_pace_from_the_last_round_and_not_from_a_first_timing_that_compiled():
    timed = (PairedTest(head="a", base="a", ops=("a",), names=(("x", "x"),) * 20),)
    paired = {"kind": JobKind.PERFORMANCE, "paired": True, "cases": ("a",), "timed": timed}
    first = job(DONE, tried=1, of=1, seconds=800, kind=JobKind.PERFORMANCE)
    assert time_left([first, job(QUEUED, rounds=4, **paired)]) == Estimate(seconds=32, is_guess=True)
    rounds = [job(DONE, seconds=seconds, rounds=4, **paired) for seconds in (5, 16)]
    assert time_left([first, *rounds, job(QUEUED, rounds=8, **paired)]) == Estimate(seconds=32)


@given(
    st.lists(
        st.builds(
            job,
            st.sampled_from(JobState),
            st.none() | SECONDS,
            tried=st.integers(0, 9),
            of=st.integers(-1, 9),
            seconds=SECONDS,
            is_guess=st.booleans(),
            kind=st.sampled_from(JobKind),
        ),
        max_size=6,
    )
)
def test_there_is_an_estimate_exactly_while_a_job_is_left(jobs):
    left = time_left(jobs)
    assert left is None if all(each.job.state.is_final for each in jobs) else left.seconds >= 0


def test_a_status_line_says_what_is_done_left_and_running():
    running = job(LEASED, 40, tried=1, of=4, seconds=10)
    assert status_line([FINISHED, running]) == (
        "1 of 2 jobs done, about 30 s left; nvidia: accuracy of the head (1 of 4 cases)"
    )
    assert status_line([job(QUEUED, 600, is_guess=True)]) == (
        "0 of 1 job done, perhaps 10 min left; waiting for a worker"
    )


def test_time_between_jobs_is_waiting_and_a_stopped_jobs_time_is_not_guessed():
    attempts = [TimedAttempt(2, 7, {Phase.IMPORT: 1, Phase.TEST: 4}), TimedAttempt(8, 11, {})]
    parts = {"import": 1, "compile": 0, "test": 4, "timing": 0, "waiting": 3, "unreported": 3}
    assert time_spent("nvidia", attempts).parts == parts


def test_what_a_job_did_after_its_import_until_it_was_stopped_is_not_waiting():
    parts = time_spent("nvidia", [TimedAttempt(1, 10, {Phase.IMPORT: 2}, is_cut_short=True)]).parts
    assert (parts["import"], parts["unreported"], parts["waiting"]) == (2, 7, 1)


def test_a_job_that_waits_while_others_test_on_its_card_adds_no_waiting():
    tests = [TimedAttempt(1, 7, {Phase.IMPORT: 2, Phase.TEST: 4})] * 2
    parts = {"import": 2, "compile": 0, "test": 4, "timing": 5, "waiting": 1, "unreported": 0}
    assert time_spent("nvidia", [*tests, TimedAttempt(1, 12, {Phase.TIMING: 5})]).parts == parts


PHASES = st.dictionaries(st.sampled_from(Phase), SECONDS)


@given(st.lists(st.tuples(SECONDS, SECONDS, PHASES, st.sampled_from("ab"), st.booleans()), min_size=1, max_size=5))
def test_the_parts_add_up_to_the_wall_time_however_jobs_overlap(drawn):
    attempts = [TimedAttempt(start, start + length, *rest) for start, length, *rest in drawn]
    parts = time_spent("nvidia", attempts).parts.values()
    assert min(parts) >= 0
    assert sum(parts) == pytest.approx(max(each.end for each in attempts), abs=0.05)


def failure(op, confirmation=Confirmation.PENDING):
    own = {"device": "nvidia", "job": JobKind.ACCURACY, "case": "test[bold]", "message": "off\nby \x1b[2J one"}
    return EarlyFailure(op=op, confirmation=confirmation, **own)


@pytest.fixture
def log(capsys, monkeypatch):
    for name in ("FORCE_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)
    return lambda: capsys.readouterr().err


def test_a_log_is_never_silent(log, monkeypatch):
    monkeypatch.setattr(progress_module, "STATUS_SECONDS", 0.01)
    with ProgressView(is_brief=True) as view:
        wait_until(lambda: "] planning the run" in log())
        view.show(RunProgress(jobs=[job(LEASED, 40)]))
        wait_until(lambda: "] 0 of 1 job done, about 40 s left; nvidia: accuracy of the head" in log())


def test_a_failure_is_logged_once_in_each_state_as_plain_text(log):
    states = [Confirmation.PENDING] * 2 + [Confirmation.CONFIRMED] * 2
    with ProgressView() as view:
        for state in states:
            view.show(RunProgress(failures=[failure("add", state), failure("known", Confirmation.DISMISSED)]))
    assert log().splitlines() == [
        "? failing, not confirmed yet: add on nvidia: test[bold]",
        "    off by \\x1b[2J one",
        "✗ confirmed new failure: add on nvidia: test[bold]",
        "    off by \\x1b[2J one",
    ]


def test_many_old_failures_neither_flood_a_log_nor_hide_a_confirmed_one(log):
    failures = [failure(f"op{number}") for number in range(100)]
    with ProgressView() as view:
        view.show(RunProgress(failures=failures))
        view.show(RunProgress(failures=[*failures[:-1], replace(failures[-1], confirmation=Confirmation.CONFIRMED)]))
    headings = [line for line in log().splitlines() if not line.startswith(" ")]
    assert headings[MAX_FAILURES:] == [
        "? failing, not confirmed yet: more ops, which are not listed here",
        "✗ confirmed new failure: op99 on nvidia: test[bold]",
    ]
