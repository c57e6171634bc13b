"""The `kernelfarm` command, started as a process the way a user starts it."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import venv
from xml.etree import ElementTree

import pytest
import redis

from tests.library import SETTINGS, Library
from tests.services import (
    KERNELFARM,
    free_port,
    kernelfarm,
    kernelfarm_in_process,
    kernelfarm_json,
    processes_in,
    stored_report,
    wait_until,
)

pytestmark = pytest.mark.usefixtures("home")
QUICK = ("--device", "interpreter", "--jobs", "accuracy", "--ops", "all")


def test_init_run_reproduce_and_report(library, home):
    library.remove("kernelfarm.toml").commit()
    library.edit("mylib/double.py", "x * 2", "x * 3").commit("Break [bold]double[/bold] \x1b[2J")
    assert kernelfarm("init", "--no-check", cwd=library.root).returncode == 0

    done = kernelfarm("run", "--device", "interpreter", cwd=library.root / "tests")
    assert done.returncode == 1
    assert "Break [bold]double[/bold] \\x1b[2J" in done.stdout
    assert done.stdout.endswith("REGRESSED  2 new failures\n")
    assert processes_in(home) == []
    assert library.git("status", "--porcelain", "--ignored") == "?? kernelfarm.toml"

    command = next(line for line in done.stdout.splitlines() if "$ kernelfarm" in line)
    status, again = kernelfarm_json(*shlex.split(command)[2:], cwd=library.root)
    assert (status, [each["case"] for each in again["findings"]]) == (
        1,
        ["tests/test_double.py::test_double[shape=(3,)]"],
    )

    assert kernelfarm("report", "HEAD", cwd=library.root).stdout == done.stdout
    assert kernelfarm_json("report") == (1, again)
    suite = ElementTree.fromstring(kernelfarm("report", "--run", 1, "--format", "junit").stdout)
    assert suite.get("failures") == "2"
    assert kernelfarm("report", "--format", "markdown").stdout.startswith("### Kernelfarm: regressed")
    assert "Tensor-likes are not close" in kernelfarm("report", "--logs").stdout


def test_a_working_tree_run_in_a_subfolder_imports_the_librarys_packages_and_not_ours(tmp_path):
    library = Library(tmp_path / "mono repo", "libs/my lib")
    for package in ("jobs", "results", "dashboard"):
        library.write(f"{package}/__init__.py", "MINE = True")
    library.commit()
    library.test(
        "tests/test_new.py", "import jobs, results\ndef test_new():\n    assert not (jobs.MINE and results.MINE)"
    )
    before = library.git("status", "--porcelain"), library.git("count-objects")

    status, report = kernelfarm_json("run", "--working-tree", *QUICK, cwd=library.root, PYTHONPATH=".")
    assert (status, [each["message"][:15] for each in report["findings"]]) == (1, ["assert not (Tru"])
    assert (library.git("status", "--porcelain"), library.git("count-objects")) == before


def test_a_root_commit_runs_through_redis_and_postgresql(library, redis_url, postgres_url, home):
    status, report = kernelfarm_json(
        "run", *QUICK, "--broker", redis_url, cwd=library.root, KERNELFARM_DATABASE=postgres_url
    )
    assert (status, report["base"], [op["passed"] for op in report["ops"]]) == (0, None, [2, 1])
    assert not (home / "store.sqlite").exists()
    with redis.Redis.from_url(redis_url) as server:
        assert server.info("commandstats")["cmdstat_lpush"]["calls"] >= 1
        assert server.keys("*kernelfarm*") == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_nothing_running_and_what_was_known_is_kept(library, home, tmp_path, number):
    hang = f"""
        def test_hang():
            os.system("setsid sleep 600 &")
            os.mkdir({str(tmp_path / "began")!r})
            time.sleep(600)
    """
    library.test("tests/test_hang.py", hang).edit("mylib/double.py", "x * 2", "x * 3").commit()
    variables = os.environ | {"TMPDIR": str(tmp_path)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([KERNELFARM, "run", *QUICK, "--json"], cwd=library.root, env=variables, **pipes) as run:
        assert any("0 of 2 jobs done, perhaps" in line for line in run.stderr)
        assert any("failing, not confirmed yet: double on interpreter" in line for line in run.stderr)
        wait_until((tmp_path / "began").exists)
        run.send_signal(number)
        printed = run.communicate()[0]
    stored = stored_report(1)
    assert (stored["verdict"], stored["findings"]) == ("incomplete", [])
    if number == signal.SIGKILL:
        wait_until(lambda: not processes_in(home))
        assert "the command that started the run was killed" in stored["problems"][0]
    else:
        assert (run.returncode, json.loads(printed), processes_in(home)) == (130, stored, [])
    assert not any((home / "running").iterdir())
    assert [each["op"] for each in stored["unconfirmed"] + stored["unfinished"]] == ["double", "double"]
    text = kernelfarm_in_process("report")
    assert re.search(
        r"not confirmed, so not counted\n  double on .*double +interpreter +accuracy +\d failed", text, re.S
    )


def test_a_killed_workers_job_is_done_again(library, tmp_path):
    kill_once = f"""
        def test_kill():
            import psutil
            if not os.path.exists({str(tmp_path / "once")!r}):
                os.mkdir({str(tmp_path / "once")!r})
                psutil.Process().parent().parent().kill()
                time.sleep(600)
    """
    library.test("tests/test_kill.py", kill_once).commit()
    status, report = kernelfarm_json("run", *QUICK, cwd=library.root)
    assert (status, report["findings"], len(report["ops"])) == (0, [], 3)


def test_a_base_from_another_environment_is_run_again(library):
    kernelfarm("run", *QUICK, cwd=library.root)
    library.write("tests/more.txt", "").commit()
    assert "base: from the cache" in kernelfarm("run", *QUICK, cwd=library.root).stderr
    assert "base: 3 cases" in kernelfarm("run", *QUICK, cwd=library.root, TRITON_F32_DEFAULT="ieee").stderr


def test_a_missing_device_is_incomplete(library):
    status, report = kernelfarm_json("run", "--device", "sunrise", cwd=library.root)
    assert (status, report["verdict"]) == (3, "incomplete")
    assert "interpreter-sunrise" in report["problems"][0]


def test_a_card_that_torch_cannot_use_is_listed_and_makes_a_run_incomplete(library, tmp_path):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho '0, NVIDIA H100 80GB HBM3, 81559, GPU-absent, 580.1'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    path = f"{tmp_path}{os.pathsep}{os.environ['PATH']}"
    _, seen = kernelfarm_json("doctor", cwd=library.root, PATH=path, CUDA_VISIBLE_DEVICES="0")
    assert seen["cards"] == [{"vendor": "nvidia", "index": 0, "name": "NVIDIA H100 80GB HBM3", "memory_mib": 81559}]
    assert ["cannot use the card" in problem for problem in seen["problems"]] == [True]
    assert seen["works"]["compile-gfx942"].startswith("only compiled, for gfx942")
    status, report = kernelfarm_json("run", cwd=library.root, PATH=path, CUDA_VISIBLE_DEVICES="0")
    assert (status, report["ops"]) == (3, [])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "nowhere"], "unknown revision 'nowhere'"),
        (["run", "--base=--all"], "unknown revision '--all'"),
        (["run", "--repo", "/"], "/ is not in a git repository"),
        (["run", "--repo", "absent"], "absent is not a folder"),
        (["run", "--config", "absent.toml"], "cannot read absent.toml: No such file"),
        (["run", "--device", "tpu"], "unknown device 'tpu'. The devices are nvidia"),
        (["run", "--jobs", "speed"], "the jobs are accuracy, coverage, performance"),
        (["run", "--ops", ","], "--ops names no op"),
        (["run", "--case", "elsewhere.py::test"], "is in none of the suites"),
        (["run", "--python", "/bin/true"], "it is not Python 3.10 or later"),
        (["run", "--broker", "amqp://localhost"], "must be a Redis URL"),
        (["report"], "no run is stored yet"),
        (["report", "HEAD"], "no run of HEAD is stored"),
        (["init"], "exists already"),
    ],
)
def test_bad_arguments_get_a_one_line_error(library, arguments, message):
    done = kernelfarm(*arguments, cwd=library.root)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert message in done.stderr


def test_an_absent_broker_is_named_without_its_password(library, home):
    done = kernelfarm("run", *QUICK, "--broker", f"redis://:secret@127.0.0.1:{free_port()}", cwd=library.root)
    assert (done.returncode, "cannot reach the broker" in done.stderr, "secret" in done.stderr) == (2, True, False)
    assert processes_in(home) == []


def test_an_error_in_the_settings_is_printed_as_json_too(library):
    library.write("kernelfarm.toml", SETTINGS.replace("tests =", "test =")).commit()
    done = kernelfarm("run", "--json", cwd=library.root)
    assert done.returncode == 2
    assert json.loads(done.stdout)["error"].endswith("unknown key 'test'. Did you mean 'tests'?")


def test_a_shallow_clone_says_how_to_get_its_base(library, tmp_path):
    library.commit()
    library.git("clone", "--quiet", "--depth=1", library.path.as_uri(), str(tmp_path / "shallow"))
    done = kernelfarm("run", cwd=tmp_path / "shallow")
    assert (done.returncode, "git fetch --deepen" in done.stderr) == (2, True)


def test_a_python_without_torch_says_how_to_get_it(library, tmp_path):
    venv.create(tmp_path / "bare")
    done = kernelfarm("run", "--python", tmp_path / "bare/bin/python", cwd=library.root)
    assert (done.returncode, "-m pip install torch triton pytest" in done.stderr) == (2, True)


def test_a_damaged_store_is_named_and_left_alone(home):
    home.mkdir()
    (home / "store.sqlite").write_text("not a database, but somebody's file")
    done = kernelfarm("report")
    assert (done.returncode, "store.sqlite: file is not a database" in done.stderr) == (2, True)
    assert (home / "store.sqlite").read_text() == "not a database, but somebody's file"


def test_help_loads_nothing_heavy():
    imported = subprocess.run(
        [sys.executable, "-X", "importtime", KERNELFARM, "--help"], capture_output=True, text=True
    ).stderr
    names = {line.rpartition("|")[2].strip() for line in imported.splitlines()}
    assert "typer" in names
    assert names.isdisjoint({"celery", "sqlalchemy", "fastapi", "pydantic", "streamlit", "torch"})


def test_a_job_inherits_no_credentials_unless_the_library_names_them(library, tmp_path):
    secrets = {"GITHUB_TOKEN": "a", "ACTIONS_RUNTIME_URL": "b", "BOT": "ghp_c", "QUEUE": "redis://:d@localhost/0"}
    kept = {"TOKENIZERS_PARALLELISM": "false", "GH_TOKEN": "e"}
    library.set('env = { GH_TOKEN = "{inherit}", KERNELFARM_TOKEN = "{inherit}" }')
    library.test(
        "tests/test_a.py", f"import json\ndef test_a():\n    json.dump({{**os.environ}}, open('{tmp_path}/seen', 'w'))"
    )
    library.commit()
    library.commit()
    kernelfarm("run", *QUICK, cwd=library.root, KERNELFARM_TOKEN="f", **secrets, **kept)
    seen = json.loads((tmp_path / "seen").read_text())
    assert {name: seen[name] for name in (*secrets, *kept, "KERNELFARM_TOKEN") if name in seen} == kept


@pytest.mark.parametrize("command", ["run", "plan"])
def test_an_unknown_op_is_refused_with_a_suggestion(library, command):
    done = kernelfarm(command, "--device", "interpreter", "--ops", "negate,doubel", cwd=library.root)
    assert (done.returncode, done.stderr) == (2, "kernelfarm: mylib has no op 'doubel'. Did you mean double?\n")


def test_an_op_that_is_named_all_can_be_run_alone(library):
    library.test("tests/test_all.py", "@pytest.mark.all\ndef test_all():\n    assert False").commit()
    (finding,) = kernelfarm_json("run", *QUICK, cwd=library.root)[1]["findings"]
    words = shlex.split(finding["command"].partition(" --case")[0])[1:]
    assert [op["op"] for op in kernelfarm_json(*words, cwd=library.root)[1]["ops"]] == ["all"]


def test_report_finds_the_named_librarys_run_and_an_imported_commit(library, tmp_path):
    kernelfarm("run", *QUICK, cwd=library.root)
    imported = {"tests/test_add.py::test_add": {"params": {}, "result": "passed", "opname": ["add"]}}
    (tmp_path / "add.json").write_text(json.dumps(imported))
    short = library.git("rev-parse", "--short", "HEAD")
    assert (
        kernelfarm("import", tmp_path / "add.json", "--library", "other", "--device", "a", "--commit", short).returncode
        == 0
    )
    for name in ("mylib", "other"):
        assert kernelfarm_json("report", "HEAD", "--library", name, cwd=library.root)[1].get("library") == name
    assert "The stored libraries are other, mylib" in kernelfarm("report", "--library", "third").stderr
