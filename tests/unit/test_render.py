from dataclasses import replace
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from farm.cli.common.output import show
from farm.errors import BadInput
from farm.integrations.github.posts import comment, status
from farm.render.cobertura import cobertura
from farm.render.digest import Digest, digest_of
from farm.render.junit import junit
from farm.render.markdown import markdown
from farm.render.markdown_parts import Links
from results.model.cases import CONFORMANCE, Outcome, Try
from results.model.environments import Origin
from results.model.job_kinds import JobKind
from results.model.job_results import Phase
from results.model.plans import Plan
from results.model.reports import Benchmark, FileCoverage, Finding, Kind, OpSummary, Report, Standing, Verdict
from results.rules.line_coverage import CommitSource
from results.rules.time_spent import TimedAttempt, time_spent
from results.rules.verdict import command, command_for_op, judge
from results.wording import distinction, line_ranges, percent, shapes
from tests.records import case, comparison, run, tries
from tests.services import ROOT

LINKS = Links("https://farm.example.org")
DEVICES = {"iluvatar": "iluvatar", "nvidia": "nvidia"}
PLAN = Plan(reasons={"logit": "lib/logit.py changed", "mul": "lib/mul.py changed"})
RUN = run(id=7, vendors=DEVICES, plans=dict.fromkeys(DEVICES, PLAN))
PIECES = ["`", "```", "|", "\n", "\\", "<img src=x>", "![a](http://b)", "@all", "]]>", "](", "</details>"]
nasty = st.lists(st.sampled_from([*PIECES, "\0", "\x1b", "\r", "🔥", " ", "a"]), min_size=1).map("".join)


def found(kind, op, device, case, message, job=JobKind.ACCURACY, new=True, **fields):
    finding = Finding(kind=kind, op=op, device=device, case=case, message=message, job=job, new=new, **fields)
    return replace(finding, command=command(RUN, finding))


def summary(op, device, **figures):
    return OpSummary(op=op, device=device, origin=Origin.MEASURED, **{"passed": 18} | figures)


def clean():
    ops = tuple(summary(op, device) for op in PLAN.reasons for device in DEVICES)
    return digest_of(Report(run=RUN, verdict=Verdict.PASS, ops=ops))


def regressed():
    cases = [f"tests/test_mul.py::test_mul[n={n}]" for n in (1, 2, 3)]
    wrong, slower = (
        "Tensor-likes are not close!",
        "device time 68.0 µs → 79.6 µs, +17.1% (+15.2% to +19.0%); BLOCK 1024 → 64",
    )
    findings = (
        *(found(Kind.FAILURE, "mul", device, each, wrong, test=each) for device in DEVICES for each in cases),
        found(Kind.LOST_TEST, "logit", "iluvatar", "tests/test_logit.py::test_nan", "skipped now: too slow"),
        found(Kind.SLOWDOWN, "logit", "nvidia", "bench/test_logit.py::test_fp16", slower, JobKind.PERFORMANCE),
        found(
            Kind.COVERAGE_DROP,
            "mul",
            "nvidia",
            "lib/mul.py:30-31",
            "2 changed lines that no test executed",
            JobKind.COVERAGE,
            file="lib/mul.py",
        ),
        found(Kind.FLAKY, "logit", "nvidia", "tests/test_logit.py::test_random", "1 of 4 tries failed"),
        found(Kind.TIMEOUT, "logit", "iluvatar", "tests/test_logit.py::test_large", "over 300 s", new=False),
    )
    ops = (
        summary("logit", "iluvatar", passed=16, failed=1, skipped=1),
        summary("logit", "nvidia", flaky=1, speedup=1.31, worst_speedup=0.94),
        *(summary("mul", device, passed=15, failed=3) for device in DEVICES),
    )
    benchmarks = (Benchmark(op="logit", device="nvidia", case="bench/test_logit.py::test_bf16", standing=Standing.NEW),)
    return digest_of(Report(run=RUN, verdict=Verdict.REGRESSED, findings=findings, ops=ops, benchmarks=benchmarks))


def incomplete():
    ops = tuple(summary(op, "nvidia") for op in PLAN.reasons)
    return digest_of(Report(run=RUN, verdict=Verdict.INCOMPLETE, ops=ops, problems=("iluvatar: it is offline",)))


def pending():
    out = {
        "iluvatar": tuple(kind for kind in JobKind if kind.runs_on("iluvatar")),
        "nvidia": (JobKind.PERFORMANCE,),
        "sunrise": (),
    }
    return Digest(head="b" * 40, is_running=True, out=out, offline=("iluvatar",))


def unapproved():
    return Digest(head="b" * 40, needs_approval=True)


EXAMPLES = [clean, regressed, incomplete, pending, unapproved]


@pytest.mark.parametrize("example", EXAMPLES)
def test_the_comments_exact_text(example):
    assert comment(example(), LINKS) == (ROOT / f"tests/unit/comments/{example.__name__}.md").read_text()


def test_the_comment_says_where_the_time_went():
    spent = time_spent("nvidia", [TimedAttempt(1, 4, {Phase.TEST: 3})])
    text = comment(digest_of(replace(clean().whole, time_spent=(spent,))), LINKS)
    assert "`nvidia took 4.0 s: import 0.0 s, compile 0.0 s, test 3.0 s" in text


def test_the_docs_show_the_tested_comment():
    quoted = "".join(f"> {line}".rstrip() + "\n" for line in comment(regressed(), LINKS).splitlines())
    assert quoted in (ROOT / "docs/github-reference.md").read_text()


def test_the_command_prints_the_comment_with_links_only_if_it_knows_a_dashboard(monkeypatch, capsys):
    assert show(clean().whole, "markdown") == 0
    assert "](" not in capsys.readouterr().out
    monkeypatch.setenv("KERNELFARM_URL", f"{LINKS.url}/")
    show(clean().whole, "markdown")
    assert capsys.readouterr().out == comment(clean(), LINKS)


@pytest.mark.parametrize("filler", ["x", "🔥" * 600, "`" * 600], ids=["short", "wide", "backticks"])
def test_5000_findings_fit_and_are_all_counted(filler):
    findings = tuple(
        found(Kind.FAILURE, f"{n // 4}{filler}", "nvidia", f"{n}{filler}", f"{n}{filler}", test=filler, new=n < 4000)
        for n in range(5000)
    )
    texts = tuple(f"{n}{filler}" for n in range(5000))
    report = Report(run=RUN, verdict=Verdict.REGRESSED, findings=findings, problems=texts, notes=texts)
    text = comment(digest_of(report), LINKS)
    assert len(text.encode()) < 65_000
    assert "(4,000 new failures; 1,000 findings already on the base)" in text
    shown = text.partition("<details>")[0].count("**Failure**")
    assert (shown > 0, f"And {4000 - 4 * shown:,} more findings." in text) == (True, True)
    assert text.endswith("</details>\n")


@given(nasty, nasty)
def test_a_librarys_text_stays_text(op, message):
    old = tries(case("test_old", op=op), "FF", message)
    report = judge(run(), [comparison(tries(case(op=op, n=op), "FFFF", message) + old, old)], CommitSource())
    assert ElementTree.fromstring(junit(report)).get("failures") == "1"
    report = replace(
        report,
        findings=(*report.findings, replace(report.findings[0], case=message, excuse=message)),
        ops=(summary(op, "nvidia", speedup=2.0, worst_speedup=1.0),),
        benchmarks=(Benchmark(op=op, device="nvidia", case=message, standing=Standing.FASTER),),
        problems=(message,),
        notes=(message,),
    )
    blocks = MarkdownIt().enable("table").parse(comment(digest_of(report), LINKS))
    inline = [token for block in blocks for token in block.children or ()]
    assert not {"image", "html_inline"} & {token.type for token in inline}
    assert all(token.attrs["href"].startswith(f"{LINKS.url}/?") for token in inline if token.type == "link_open")
    assert not any("@" in token.content for token in inline if token.type == "text")
    assert sum(block.type == "html_block" for block in blocks) == 2 * 3
    cells = [blocks[number + 1].content for number, block in enumerate(blocks) if block.type == "td_open"]
    assert (len(cells), cells[-2:]) == (9, ["2.00×", "1.00×"])


def test_a_status_fits_githubs_limit():
    findings = tuple(found(kind, "mul", "nvidia", str(n), "") for kind in Kind for n in range(1000))
    digest = digest_of(Report(run=RUN, verdict=Verdict.REGRESSED, findings=findings))
    said = status(digest, None, "kernelfarm/lib", None)["status"]["description"]
    assert (len(said), said.startswith("regressed: 1,000 new failures")) == (140, True)


def test_a_problem_that_names_no_device_keeps_every_device_from_passing():
    digest = digest_of(replace(clean().whole, verdict=Verdict.INCOMPLETE, problems=("mul has no tests",)))
    assert [digest.state(device) for device in DEVICES] == ["incomplete", "incomplete"]
    assert [incomplete().state(device) for device in DEVICES] == ["incomplete", "pass"]


@pytest.mark.parametrize(
    ("part", "whole", "text"), [(9996, 10000, "99%"), (1, 10000, "1%"), (5, 5, "100%"), (0, 5, "0%"), (0, 0, "–")]
)
def test_percent_has_honest_edges(part, whole, text):
    assert percent(part, whole) == text


def test_line_ranges():
    assert line_ranges({9, 1, 2, 3, 7}) == "1-3,7,9"


def test_cobertura_merges_devices_and_leaves_out_what_none_could_measure():
    def lines(device=None):
        root = ElementTree.fromstring(cobertura(report, device))
        (file,) = root.iter("class")
        hits = {int(line.get("number")): int(line.get("hits")) for line in file.iter("line")}
        return file.get("filename"), root.get("line-rate"), hits

    on_card = FileCoverage(file="lib/<a>.py", device="nvidia", blob="", executed=(1,), missed=(2, 3), unmeasured=(4, 5))
    interpreted = replace(on_card, device="interpreter", executed=(1, 2, 4), missed=(3,), unmeasured=(5,))
    report = Report(run=run(), verdict=Verdict.PASS, coverage=(interpreted, on_card))
    assert lines() == ("lib/<a>.py", "0.75", {1: 2, 2: 1, 3: 0, 4: 1})
    assert lines("nvidia") == ("lib/<a>.py", "0.333333", {1: 1, 2: 0, 3: 0})
    with pytest.raises(BadInput, match="no coverage on 'arm', only on interpreter, nvidia"):
        lines("arm")


def test_a_mismatch_comes_with_its_script_and_a_command_that_checks_conformance():
    wrong = [
        Try(case=case(file=CONFORMANCE, n=n), outcome=Outcome.FAILED, message="wrong result", detail="a = 1\n```")
        for n in range(5)
    ]
    crashed = [replace(each, message="crash") for each in wrong[:4]]
    report = judge(run(), [comparison(wrong * 2, (crashed + wrong[4:]) * 2)], CommitSource())
    assert [(each.kind, each.new) for each in report.findings] == [("mismatch", True)] * 4 + [("mismatch", False)]
    assert command_for_op(report.findings[0]).endswith("--ops add --case '(conformance)'")
    text = markdown(digest_of(report), Links())
    assert "**Mismatch** in `add` on `nvidia`, 4 cases" in text and "````\na = 1\n```\n````" in text


@pytest.mark.parametrize(
    ("stored", "shown"),
    [("[[2, 3], [], [3]]", "[2, 3] [] [3]"), ("[[4]]", "[4]"), ("[4, 4]", "[4, 4]"), ("[[4], 2]", "[[4], 2]")],
)
def test_shapes_lose_their_outer_brackets_and_other_text_stays(stored, shown):
    assert shapes(stored) == shown


def test_cases_of_one_shape_are_told_apart_by_what_differs():
    plain, turned = (f"a.py::test_mm[n=4, turned={value}]::mm(x=float16[4, 4])" for value in (False, True))
    assert (distinction(turned, [plain, turned]), distinction(plain, [plain])) == ("turned=True", "")
