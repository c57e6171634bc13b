"""What a run shows before its verdict, and what it keeps when it is stopped."""

import pytest

from results.model.job_kinds import JobKind
from results.model.progress import UnfinishedOp
from results.model.replays import RecordedCall
from results.model.runs import Estimate, Side
from results.wording import cases_so_far
from tests.records import case, results, tries
from tests.stepped_farm import SteppedFarm, change

ACCURACY, COVERAGE = JobKind.ACCURACY, JobKind.COVERAGE


def progress(farm, submission):
    return farm.coordinator.jobs.run_progress(farm.farm.submissions.get(submission.id).run)


def failures(farm, submission):
    return {each.op: each.confirmation for each in progress(farm, submission).failures}


def work(farm, jobs):
    """Lets the worker run so many more jobs, with a step of the coordinator after each."""
    wanted = len(farm.done) + jobs
    farm.step()
    while len(farm.done) < wanted:
        assert farm.work("one")
        farm.step()


def stop(farm, submission):
    farm.farm.submissions.cancel(submission.id, "time is up")
    farm.step()
    return farm.report(submission)


def test_a_failure_is_confirmed_before_the_other_jobs_run_and_then_survives_a_stop(start, library):
    farm = start()
    change(library, "double", "BROKEN")
    submission = farm.submit(change(library, "negate", "BROKEN"))
    work(farm, 1)
    assert failures(farm, submission) == {"double": "pending", "negate": "pending"}
    work(farm, 5)
    assert [(job.task.kind, job.is_retry) for job, _ in farm.done] == [(ACCURACY, False)] * 2 + [(ACCURACY, True)] * 4
    assert failures(farm, submission) == {"double": "dismissed", "negate": "confirmed"}

    work(farm, 1)
    assert (farm.done[-1][0].task.kind, farm.done[-1][0].side) == (COVERAGE, Side.HEAD)
    report = stop(farm, submission)
    assert (report.verdict, [each.op for each in report.findings if each.new]) == ("regressed", ["negate"])
    assert (report.unconfirmed, failures(farm, submission)) == ((), {})


def test_a_stopped_run_keeps_what_it_saw_and_blames_nothing_unconfirmed(start, library):
    farm = start()
    submission = farm.submit(change(library, "negate", "BROKEN"), jobs=(ACCURACY,))
    farm.step()
    end = farm.take("one")
    ((job, run),) = farm.done
    farm.coordinator.leases.record(job.id, 1, 0, farm.answer(job, run))
    report = stop(farm, submission)
    assert (report.verdict, report.findings, report.ops) == ("incomplete", (), ())
    assert [(each.op, each.message) for each in report.unconfirmed] == [("negate", "wrong")]
    assert report.unfinished == (
        UnfinishedOp(op="double", device="nvidia", job=ACCURACY, passed=1, failed=0, skipped=0),
        UnfinishedOp(op="negate", device="nvidia", job=ACCURACY, passed=0, failed=1, skipped=0),
    )
    end()
    assert farm.report(submission) == report


def test_a_compile_error_is_shown_early_and_survives_a_stop(start, library):
    farm = start()
    farm.join("two", "compile-sm80", vendor="nvidia")
    head = change(library, "negate", "BROKEN")
    submission = farm.submit(head, devices=("compile-sm80",))
    farm.step()
    farm.take("two")
    ((job, run),) = farm.done
    farm.coordinator.leases.record(job.id, 1, 0, farm.answer(job, run))
    report = stop(farm, submission)
    assert (report.verdict, [each.op for each in report.unconfirmed]) == ("incomplete", ["negate"])
    assert list(map(cases_so_far, report.unfinished)) == ["1 compiled", "1 not compiling"]

    submission = farm.submit(head, jobs=(ACCURACY,))
    farm.settle("two")
    assert failures(farm, submission) == {"negate": "confirmed"}
    report = stop(farm, submission)
    assert (report.verdict, report.unconfirmed) == ("regressed", ())


def test_jobs_are_estimated_from_the_times_of_earlier_runs(start, library):
    farm = start()

    def estimates(**request):
        submission = farm.submit(library.commit(), jobs=(ACCURACY,), **request)
        farm.settle()
        return {each.job.estimate for each in progress(farm, submission).jobs}

    assert estimates(ops="negate") == {Estimate(seconds=20, is_guess=True)}
    assert estimates(ops="negate") == {Estimate(seconds=30)}
    assert estimates(ops="all") == {Estimate(seconds=60)}
    farm.join("two")
    assert estimates(ops="negate") == {Estimate(seconds=15)}, "two cards share the op"


def test_the_stopped_shards_of_an_op_are_counted_together(start, library):
    farm = start()
    farm.submit(library.commit(), jobs=(ACCURACY,))
    farm.settle()
    farm.join("two")
    submission = farm.submit(library.commit(), ops="negate", jobs=(ACCURACY,))
    farm.step()
    for name in ("one", "two"):
        farm.take(name)
        job, run = farm.done[-1]
        farm.coordinator.leases.record(job.id, 1, 0, farm.answer(job, run))
    assert [(each.op, each.passed) for each in stop(farm, submission).unfinished] == [("negate", 2)]


@pytest.mark.parametrize("outcome", [".", "F"], ids=["during replays", "during retries"])
def test_a_run_that_stops_before_the_bases_tests_ran_blames_no_rewritten_test(start, library, outcome):
    call = RecordedCall(id="1", op="negate", file="tests/test_negate.py", module="mylib", function="f", arguments="")

    class Farm(SteppedFarm):
        def answer(self, job, run):
            name, size = ("test_new", 2) if job.side is Side.HEAD else ("test_old", 1)
            other = tries(case("test_other", "negate", call.file), outcome if job.side is Side.HEAD else ".")
            return results([*tries(case(name, "negate", call.file, size=size), "."), *other], calls=[call])

    library.edit("kernelfarm.toml", 'replay.off = ["all"]', "").commit()
    library.edit("tests/test_negate.py", "def test_negate", "def test_new").edit("mylib/negate.py", "-x", "0 - x")
    farm = start(Farm)
    submission = farm.submit(library.commit(), ops=None, jobs=(ACCURACY,))
    work(farm, 2)
    report = stop(farm, submission)
    assert (report.verdict, report.findings) == ("incomplete", ())
