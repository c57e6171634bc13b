import re
import shlex
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from results.model.executed_lines import Executed
from results.model.job_kinds import JobKind
from results.model.measurements import Measurement, Samples
from results.model.plans import Plan
from results.model.problems import Problem, ProblemCode
from results.model.reports import Kind, Report
from results.model.runs import FaultCode, JobState, Side
from results.model.serialization import from_data, to_data
from results.model.tasks import Task
from results.rules.findings import FINDING_KINDS
from results.rules.line_coverage import CommitSource
from results.rules.retries import retries
from results.rules.source import FileChange, Hunk, read_source
from results.rules.verdict import judge
from results.wording import problem
from tests.records import CARD, case, comparison, results, run, tries

suites = st.dictionaries(
    st.tuples(st.sampled_from(["add", "mul"]), st.integers(0, 5)), st.sampled_from(".FCTs"), min_size=1
)


def verdict_of(head, base):
    return judge(run(), [comparison(head, base)], CommitSource())


def spelled(suite, test="test_it", file="tests/test_it.py"):
    return [each for (op, n), sign in suite.items() for each in tries(case(f"{test}_{op}", op, file, n=n), sign)]


@pytest.mark.parametrize(
    ("head", "base", "expected"),
    [
        ("FFFF", "....", [("failure", True)]),
        ("CCCC", "....", [("crash", True)]),
        ("TT", "..", [("timeout", True)]),
        ("FFFF", "s", [("failure", True)]),
        ("FFFF", "", [("failure", True)]),
        ("FF", "FF", [("failure", False)]),
        ("F.......", "....", [("flaky", True)]),
        ("F...F...", "." * 16, [("failure", True)]),
        ("F...F...", "....F...", [("flaky", False)]),
        ("FFFFFFFF", "F.F.FF.F", [("failure", False)]),
        ("FFFFFFFF", "F.......", [("failure", True)]),
        ("FFF.FFFF", "F" + "." * 15, [("failure", True)]),
        ("C.......", "." * 16, [("crash", True)]),
        ("s", ".", [("lost-test", True)]),
        ("u", ".", [("lost-test", True)]),
        ("", ".", [("lost-test", True)]),
        ("s", "F", []),
        (".", "F", []),
    ],
)
def test_what_tries_mean(head, base, expected):
    report = verdict_of(tries(case(), head), tries(case(), base))
    assert [(finding.kind, finding.new) for finding in report.findings] == expected


@pytest.mark.parametrize(("base", "verdict"), [("", "incomplete"), ("....", "regressed")])
def test_a_case_that_needs_a_card_is_blamed_only_if_it_ran_without_one_before(base, verdict):
    other, error = tries(case("test_other"), "."), "AssertionError: Torch not compiled with CUDA enabled"
    report = verdict_of(other + tries(case(), "FFFF", error), other + tries(case(), base))
    assert (report.verdict, f"nvidia: the tests need a card: {error}" in report.problems) == (verdict, not base)


def test_every_kind_of_finding_has_an_entry():
    assert list(FINDING_KINDS) == list(Kind)


@pytest.mark.parametrize("kind", JobKind)
def test_every_kind_of_job_has_traits_and_can_show_some_finding(kind):
    assert kind.traits.case_noun in ("test", "benchmark")
    assert any(kind in entry.jobs for entry in FINDING_KINDS.values())


@given(suites, st.randoms())
def test_renaming_and_reordering_is_never_blamed(suite, random):
    head = spelled(suite, "test_renamed", "tests/test_moved.py")
    random.shuffle(head)
    assert not any(finding.new for finding in verdict_of(head, spelled(suite)).findings)


@given(suites, st.data())
def test_a_case_that_stops_passing_always_regresses(suite, data):
    key = data.draw(st.sampled_from(sorted(suite)))
    head = suite | {key: data.draw(st.sampled_from(["FFFF", "CCCC", "TT", "s", ""]))}
    assert verdict_of(spelled(head), spelled(suite | {key: "."})).verdict == "regressed"


def test_one_new_case_is_the_new_name_of_only_one():
    report = verdict_of(tries(case("test_c"), "."), tries(case("test_a"), ".") + tries(case("test_b"), "."))
    assert [finding.kind for finding in report.findings] == ["lost-test"]


def retried(on_head, on_base):
    """The comparison once its retries have ended, if each side's tries end as spelled."""
    fate = {Side.HEAD: on_head, Side.BASE: on_base}
    current = comparison(tries(case(), on_head[0]), tries(case(), on_base[0]))
    while jobs := retries(current):
        for job in jobs:
            suite = getattr(current, job.side)
            done = len(suite.results.tries)
            assert done + job.task.rounds <= 16
            suite.results.tries += tries(case(), fate[job.side][done : done + job.task.rounds])
            ended = replace(job, state=JobState.DONE, environment=CARD)
            current = replace(current, **{job.side: replace(suite, jobs=(*suite.jobs, ended))})
    return current


@given(st.text(".FT", min_size=16, max_size=16), st.text(".FT", min_size=16, max_size=16))
def test_retries_end_and_blame_needs_repeated_failure_and_as_many_tries_on_the_base(on_head, on_base):
    current = retried(on_head, on_base)
    if judge(run(), [current], CommitSource()).verdict == "regressed":
        head, base = current.head.results.tries, current.base.results.tries
        assert sum(each.outcome.is_bad for each in head) >= 2
        assert len(base) >= len(head)


@given(st.sets(st.integers(0, 15), max_size=9), st.permutations(range(1, 8)))
def test_more_failures_on_the_head_never_give_a_milder_verdict(failing_on_base, order):
    def spelled_out(failing):
        return "".join(".F"[number in failing] for number in range(16))

    comparisons = (retried(spelled_out({0, *order[:more]}), spelled_out(failing_on_base)) for more in range(8))
    is_regressed = [judge(run(), [each], CommitSource()).verdict == "regressed" for each in comparisons]
    assert is_regressed == sorted(is_regressed)


def test_a_retry_runs_alone_and_then_after_all_that_its_first_job_ran():
    failing, neighbour = case(op="mul"), case("test_sub", op="sub", file="tests/test_sub.py")
    for outcomes, expected in {"F": (("mul",), (), False), "F.": (None, ("add",), True)}.items():
        both = comparison(tries(failing, outcomes) + tries(neighbour, "."), [])
        share = replace(both.head.jobs[0], task=Task(kind=JobKind.ACCURACY, without=("add",)))
        (job,) = retries(replace(both, head=replace(both.head, jobs=(share,))))
        assert (job.task.ops, job.task.without, job.task.in_context, job.task.cases) == (*expected, (failing.id,))


def many_retried(on_head="F", on_base=".", *, size=40, odd=None, faults=0):
    """Judges `size` cases after their retries, and counts each side's tries. `odd` has other fates for some numbers."""
    cases = {
        each.id: (each, n) for n in range(size) for each in [case("test_out" if n == 7 else "test_add", n=f"{n:02}")]
    }

    def next_try(side, found, name):
        which, number = cases[name]
        fate = (odd or {}).get(number, (on_head, on_base))[side is Side.BASE]
        return tries(which, fate[min(len(fate) - 1, sum(each.case is which for each in found))])

    current = comparison(*([each for name in cases for each in next_try(side, [], name)] for side in Side))
    while jobs := retries(current):
        for job in jobs:
            suite, state = getattr(current, job.side), JobState.FAULT if faults > 0 else JobState.DONE
            for name in job.task.cases * job.task.rounds if state is JobState.DONE else ():
                suite.results.tries += next_try(job.side, suite.results.tries, name)
            ended, faults = replace(job, state=state, environment=CARD), faults - 1
            current = replace(current, **{job.side: replace(suite, jobs=(*suite.jobs, ended))})
    report = judge(run(), [current], CommitSource())
    return report, (len(current.head.results.tries), len(current.base.results.tries))


def test_of_many_cases_that_fail_alike_only_a_sample_is_retried():
    report, tried = many_retried()
    assert (report.verdict, [(each.kind, each.new) for each in report.findings]) == (
        "regressed",
        [("failure", True)] * 40,
    )
    assert tried == (40 + 3 * 3, 40 + 3 * 3)
    assert [n for n, each in enumerate(report.findings) if "4 of 4 tries" in each.detail] == [0, 7, 21]
    assert report.findings[1].detail == (
        "Failed 1 of 1 tries; on the base 0 of 1. "
        "It was not retried, because 3 cases that fail alike failed in every retry."
    )
    assert many_retried(size=9)[1] == (9 * 4, 9 * 4)
    assert many_retried(odd={3: ("C", ".")})[1] == (40 + 4 * 3, 40 + 4 * 3), "a crash is not like the others"


@pytest.mark.parametrize(
    ("fates", "verdict", "expected"),
    [
        ({"on_head": "F."}, "pass", {("flaky", True): 40}),
        ({"on_base": ".F"}, "pass", {("failure", False): 40}),
        ({"odd": {0: ("F.", "."), 3: ("F.", ".")}}, "regressed", {("failure", True): 38, ("flaky", True): 2}),
        ({"faults": 1}, "regressed", {("failure", True): 37}),
        ({"faults": 9}, "incomplete", {}),
    ],
)
def test_if_the_sample_is_not_confirmed_the_others_get_their_own_retries(fates, verdict, expected):
    report, _ = many_retried(**fates)
    assert (report.verdict, Counter((each.kind, each.new) for each in report.findings)) == (verdict, expected)
    assert not any("1 of 1 tries" in each.detail for each in report.findings)


def test_a_faulted_job_costs_only_its_own_ops():
    both = comparison(tries(case(), "FFFF"), tries(case(), "....") + tries(case("test_mul", "mul"), "."))
    lost = replace(
        both.head.jobs[0], task=Task(kind=JobKind.ACCURACY, ops=("mul",)), state=JobState.FAULT, fault="gone"
    )
    report = judge(run(), [replace(both, head=replace(both.head, jobs=(*both.head.jobs, lost)))], CommitSource())
    assert (report.verdict, report.problems) == ("regressed", ("nvidia: gone",))
    assert [(each.kind, each.op) for each in report.findings] == [("failure", "add")]
    assert [(each.op, each.failed) for each in report.ops] == [("add", 1)]


def test_a_fault_is_never_a_finding_and_regressed_outranks_it():
    broken = comparison(tries(case(), "FFFF"), tries(case(), "...."), device="other")
    faulted = replace(
        broken, base=replace(broken.base, jobs=(replace(broken.base.jobs[0], state=JobState.FAULT, fault="disk full"),))
    )
    two = run(ops={"nvidia": None, "other": None})
    report = judge(two, [faulted], CommitSource())
    assert (report.verdict, report.findings, report.problems) == ("incomplete", (), ("other: disk full",))
    assert judge(two, [faulted, comparison(tries(case(), "FFFF"), [])], CommitSource()).verdict == "regressed"


def test_different_environments_are_not_compared():
    both = comparison(tries(case(), "FFFF"), tries(case(), "...."))
    older = replace(both.base.jobs[0], environment=replace(CARD, driver="0"))
    report = judge(run(), [replace(both, base=replace(both.base, jobs=(older,)))], CommitSource())
    assert report.verdict == "incomplete"
    assert report.coded_problems == (Problem(ProblemCode.DIFFERENT_ENVIRONMENTS, "nvidia"),)


def test_a_device_that_was_left_out_gives_its_fault_code_and_no_problem():
    both = comparison(tries(case(), "."), tries(case(), "."))
    lost = replace(both.base.jobs[0], state=JobState.FAULT, fault="gone", fault_code=FaultCode.NO_WORKER)
    report = judge(run(), [replace(both, base=replace(both.base, jobs=(lost,)))], CommitSource(), left_out=["nvidia"])
    assert (report.problems, report.fault_codes) == ((), (FaultCode.NO_WORKER,))


@pytest.mark.parametrize("code", ProblemCode)
def test_every_problem_code_has_a_sentence_that_keeps_a_librarys_braces(code):
    text = problem(Problem(code, "arm", subject="{op}", file="{file}", message="{0}", names=("{a}",), count=2))
    assert text.startswith("arm: ") and "{" not in re.sub(r"{(op|file|0|a)}", "", text)


@pytest.mark.parametrize(
    ("sentence", "code", "device"),
    [
        ("no case 'a.py::test_a'", ProblemCode.UNKNOWN_CASE, None),
        ("no tests for op 'gelu'", ProblemCode.OP_WITHOUT_TESTS, None),
        ("nvidia: the card fell off", ProblemCode.OTHER, "nvidia"),
        ("arm: no such device", ProblemCode.OTHER, None),
    ],
)
def test_a_report_that_was_stored_without_codes_gets_them_from_its_sentences(sentence, code, device):
    stored = from_data(Report, {"run": to_data(run()), "verdict": "incomplete", "problems": [sentence]})
    assert stored.problems == (sentence,)
    assert [(each.code, each.device) for each in stored.coded_problems] == [(code, device)]


def test_a_plan_that_was_stored_without_its_flag_is_still_known_as_named():
    assert from_data(Plan, {"reasons": {"add": "named by --ops"}}).is_named
    assert not from_data(Plan, {"reasons": {"add": "add.py changed"}}).is_named


@pytest.mark.parametrize(
    ("host_us", "skips_library", "expected"),
    [(5, False, (2, None)), (160, False, (2, 0.125)), (160, True, (None, None))],
)
def test_a_callers_speedup_is_given_where_the_host_dominates_and_none_without_the_library(
    host_us, skips_library, expected
):
    samples = Samples(process="p", device_us=(9,), host_us=(host_us,), reference_us=(18,), reference_host_us=(20,))
    timed = [Measurement(case=case(), name="a", samples=samples, skips_library=skips_library)]
    speed = comparison(results(tries(case(), "."), measurements=timed), [], JobKind.PERFORMANCE)
    (benchmark,) = judge(run(), [speed], CommitSource()).benchmarks
    assert (benchmark.speedup, benchmark.caller_speedup) == expected


@pytest.mark.parametrize(("accuracy", "expected"), [(".", (1.0, 0.25)), ("F.", (1.0, 0.25)), ("FF", (None, None))])
def test_speedup_is_a_geometric_mean_with_its_worst_and_only_for_a_right_op(accuracy, expected):
    timed = [
        Measurement(
            case=case(),
            name=str(ours),
            samples=Samples(process="p", device_us=(ours, ours, 99), host_us=(5,), reference_us=(8,)),
        )
        for ours in (2, 32)
    ]
    speed = comparison(results(tries(case(), "."), measurements=timed), [], JobKind.PERFORMANCE)
    (op,) = judge(run(), [comparison(tries(case(), accuracy), []), speed], CommitSource()).ops
    assert (op.speedup, op.worst_speedup) == pytest.approx(expected)


def test_kernel_bodies_on_a_card_are_unmeasured_and_not_missed():
    source = read_source("blob", b"@triton.jit\ndef kernel():\n    pass\n\ndef add():\n    kernel()\n")
    code = CommitSource(
        files={"add.py": source},
        changes={"add.py": FileChange(base_path=None, hunks=(Hunk(old=range(0), new=range(1, 7)),))},
    )
    ran = results(
        tries(case(), "."),
        executed=[Executed(op=None, file="add.py", lines=(1, 2, 5)), Executed(op="add", file="add.py", lines=(6,))],
    )
    report = judge(run(), [comparison(ran, [], JobKind.COVERAGE)], code)
    assert (report.findings, report.coverage[0].missed, report.coverage[0].unmeasured) == ((), (), (3,))


@given(st.text(st.characters(categories=["L", "P", "S", "Zs"]), min_size=1))
def test_a_command_keeps_any_case_as_one_word(text):
    which = case(value=text)
    (finding,) = verdict_of(tries(which, "FFFF"), []).findings
    assert shlex.split(finding.command)[-2:] == ["--case", which.id]


def test_a_selection_that_matches_no_case_is_no_pass():
    selected = replace(run(), plans={"nvidia": Plan(reasons={"add": "it changed"})})
    nothing = comparison(replace(results(), suite_ops=["plus"]), [])
    assert judge(selected, [nothing], CommitSource()).verdict == "incomplete"
