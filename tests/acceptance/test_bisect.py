"""`kernelfarm bisect`, and accepting or quarantining what it finds, without a server."""

import json
from datetime import UTC, datetime, timedelta

from tests.services import kernelfarm, kernelfarm_in_process, kernelfarm_json

BENCHMARK = (
    "@pytest.mark.double\ndef test_speed(farm_bench):\n    x = torch.ones(8)\n    farm_bench(lambda: mylib.double(x))\n"
)


def history(library, length, changes):
    commits = []
    for number in range(length):
        for edit in changes.get(number, ()):
            library.edit(*edit)
        commits.append(library.write("notes.md", str(number)).commit(f"Commit {number}"))
    return commits


def unimportable(number):
    return {
        number: [("mylib/__init__.py", "from .double", "from .gone")],
        number + 1: [("mylib/__init__.py", "from .gone", "from .double")],
    }


def test_a_failure_is_traced_among_30_commits_of_which_one_does_not_import(library, home):
    good = library.git("rev-parse", "HEAD")
    commits = history(library, 30, unimportable(14) | {20: [("mylib/negate.py", "-x", "+x")]})
    done = kernelfarm("bisect", good, "HEAD", cwd=library.root)
    assert done.returncode == 0
    assert done.stdout == f"First in {commits[20][:10]} (Commit 20)\n  failure: negate on interpreter, 1 case\n"
    assert f"Step 1: {commits[14][:10]} cannot tell" in done.stderr
    assert done.stderr.count("Step ") <= 6

    (regression,) = kernelfarm_json("regressions")[1]["regressions"]
    assert regression["blame"]["commit"]["sha"] == commits[20]
    refused = kernelfarm("accept", commits[20], "--reason", "no time")
    assert (refused.returncode, "A failure has to be fixed" in refused.stderr) == (2, True)

    its_case, tomorrow = "tests/test_negate.py::test_negate", datetime.now(UTC).date() + timedelta(days=1)
    assert (
        f"Did you mean {its_case!r}?"
        in kernelfarm("quarantine", f"{its_case}s", "--until", tomorrow, "--reason", "x").stderr
    )
    assert kernelfarm("quarantine", its_case, "--until", "2020-01-01", "--reason", "x").returncode == 2
    assert kernelfarm("quarantine", its_case, "--until", tomorrow, "--reason", "it flickers").returncode == 0
    assert kernelfarm("report", "HEAD", cwd=library.root).returncode == 0
    assert f"In quarantine until {tomorrow}" in kernelfarm("regressions").stdout
    assert kernelfarm("quarantine", its_case, "--lift", "--reason", "mended").returncode == 0
    assert kernelfarm("report", "HEAD", cwd=library.root).returncode == 1


def test_more_work_is_traced_and_accepted_and_a_hidden_culprit_is_not_guessed(library, home, tmp_path):
    good = library.set('benchmarks = ["benchmarks"]').test("benchmarks/test_speed.py", BENCHMARK).commit()
    changes = unimportable(2) | {0: [("mylib/double.py", "    out =", "    x = x.clone()\n    out =")]}
    changes[3].append(("mylib/negate.py", "-x", "+x"))
    commits = history(library, 5, changes)
    status, found = kernelfarm_json("bisect", good, "HEAD", "--repo", library.root)
    assert (status, found["commit"], found["candidates"]) == (3, None, commits[2:4])
    assert [(each["kind"], each["commit"]) for each in found["findings"]] == [
        ("failure", None),
        ("more-work", commits[0]),
    ]

    assert kernelfarm("accept", commits[0][:7], "--reason", "the copy is needed").returncode == 0
    elsewhere = {"KERNELFARM_HOME": str(tmp_path / "elsewhere")}
    kernelfarm("export", tmp_path / "all.tar.gz")
    kernelfarm("import", tmp_path / "all.tar.gz", **elsewhere)
    listed = kernelfarm_json("regressions", "--all", **elsewhere)[1]
    assert listed == kernelfarm_json("regressions", "--all")[1]
    assert [each["state"] for each in listed["regressions"]] == ["open", "accepted"]
    assert all(listed["decisions"][0][key] for key in ("who", "at"))

    kernelfarm_in_process("accept", commits[0][:7], "--lift", "--reason", "it is not")
    listed = json.loads(kernelfarm_in_process("regressions", "--json"))
    assert [each["state"] for each in listed["regressions"]] == ["open", "open"]


def test_bad_arguments_are_refused(library):
    library.commit()
    assert "Give the good commit first" in kernelfarm("bisect", "HEAD", "HEAD~1", cwd=library.root).stderr
    done = kernelfarm("bisect", "HEAD~1", "HEAD", cwd=library.root)
    assert (done.returncode, "there is nothing to trace" in done.stderr) == (2, True)


def test_a_slowdown_is_traced_by_paired_runs_and_its_times_are_kept(library, home):
    home.mkdir()
    (home / "vendors.toml").write_text('[vendors.host]\ntorch_device = "cpu"')
    library.write("mylib/negate.py", "import time\n\ndef negate(x):\n    time.sleep(0.002)\n    return -x\n")
    library.set('benchmarks = ["benchmarks"]\nleast_change = "50%"')
    good = library.test("benchmarks/test_speed.py", BENCHMARK.replace("double", "negate")).commit()
    commits = history(library, 4, {1: [("mylib/negate.py", "0.002", "0.03")]})
    status, found = kernelfarm_json(
        "bisect", good, "HEAD", "--device", "host", "--jobs", "performance", cwd=library.root
    )
    assert (status, found["commit"], [each["kind"] for each in found["findings"]]) == (0, commits[1], ["slowdown"])
    (listed,) = kernelfarm_json("history", "negate")[1]["history"]
    assert [(each["commit"], each["microseconds"] > 30_000) for each in listed["series"]["points"]] == [
        (commits[3], True)
    ]
    assert f"{commits[3][:7]} " in kernelfarm("history", "negate").stdout
