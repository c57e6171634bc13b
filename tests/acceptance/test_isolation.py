"""Isolation of jobs, as another user or inside bubblewrap. The secrets here are made up by the tests."""

import contextlib
import importlib.util
import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest

from jobs.faults import JobFault
from jobs.machines.vendors import stand_ins
from jobs.processes.isolation import Isolation
from jobs.runner import Runner
from results.model.job_kinds import JobKind
from tests.one_job import PYTHON, outcomes, run_job
from tests.services import need
from tests.slots import cpu_slot

SLOT = stand_ins()["interpreter"]
TOOLCHAIN = ("CPATH", "C_INCLUDE_PATH", "LIBRARY_PATH", "ROCM_PATH", "HSA_OVERRIDE_GFX_VERSION")


@pytest.fixture(scope="module")
def place():
    """A temporary folder that other users can enter, which pytest's own folders do not allow."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o755)
        (Path(name) / "etc").mkdir()
        (Path(name) / "etc/token").write_text("secret")
        (Path(name) / "etc/token").chmod(0o600)
        yield Path(name)


def bubblewrap(place, *more, without=None):
    bwrap = need(shutil.which("bwrap"), "bubblewrap is not installed")
    need(subprocess.call([bwrap, "--unshare-all", "--bind", "/", "/", "true"]) == 0, "namespaces are not allowed here")
    parts = {
        "root": ("--ro-bind", "/", "/", "--dev", "/dev", "--die-with-parent"),
        "processes": ("--unshare-all",),
        "proc": ("--proc", "/proc"),
        "capabilities": ("--cap-drop", "ALL"),
        "hiding": ("--tmpfs", str(place / "etc")),
        "folder": ("--bind", "{writable}", "{writable}"),
    }
    words = [word for name, part in parts.items() if name != without for word in part]
    return Isolation(sandbox=(bwrap, *words, *more), secrets=(str(place / "etc/token"),))


def other_users(place):
    need(os.geteuid() == 0, "running jobs as another user takes root")
    return Isolation(user="daemon", fork_user="nobody", secrets=(str(place / "etc/token"),))


def python_for_anyone(place):
    """A Python that other users can start. The one that runs the tests may be in root's home."""
    wrapper = place / "python"
    if not wrapper.exists():
        home = reachable(Path(sys.base_prefix), place)
        packages = reachable(Path(importlib.util.find_spec("torch").origin).parents[1], place)
        program = home / Path(sys.executable).resolve().relative_to(Path(sys.base_prefix).resolve())
        wrapper.write_text(f'#!/bin/sh\nLD_LIBRARY_PATH="{home}/lib" PYTHONPATH="{packages}" exec "{program}" "$@"')
        wrapper.chmod(0o755)
    return str(wrapper)


def reachable(folder, place):
    if subprocess.call(["test", "-r", folder], user="nobody", group=pwd.getpwnam("nobody").pw_gid) == 0:
        return folder
    link = ["--link"] if folder.stat().st_dev == place.stat().st_dev else []
    subprocess.run(["cp", "--archive", *link, folder.resolve(), place / folder.name], check=True)
    return place / folder.name


@pytest.fixture(scope="module", params=["sandbox", "user"])
def isolated(request, place):
    isolation, python = (
        (bubblewrap(place), PYTHON) if request.param == "sandbox" else (other_users(place), python_for_anyone(place))
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SOME_PASSWORD", "secret")
        for name in TOOLCHAIN:
            patch.setenv(name, "set")
        with contextlib.closing(Runner(SLOT, python, place / request.param, isolation)) as runner:
            with pytest.raises(JobFault, match="runs no code from forks"):
                run_job(runner, "", untrusted=True)
            runner.check()
            assert runner.is_isolated
            yield runner, place / request.param


def test_isolated_jobs_reach_no_secret_and_a_forks_job_cannot_change_trusted_files(isolated, place):
    runner, folder = isolated
    common = f"""
        def test_secrets():
            assert "secret" not in os.environ.values()
            assert [name for name in {TOOLCHAIN} if name not in os.environ] == []
            for path in ("{place}/etc/token", "/proc/{os.getpid()}/environ", "/proc/{os.getpid()}/mem"):
                pytest.raises(OSError, open, path)
            pytest.raises(OSError, os.kill, {os.getpid()}, 0)

        def test_probe():
            probe = pathlib.Path(sys.modules["_kernelfarm_probe"].__file__)
            for path in (probe, probe.with_name("new.py"), probe.parents[2] / "job.log", "{folder}/new"):
                pytest.raises(OSError, open, path, "a")

        def test_own_files(tmp_path):
            for folder in (tmp_path, pathlib.Path.home(), "lib", os.environ["CACHE"], os.environ["TRITON_CACHE_DIR"]):
                os.makedirs(folder, exist_ok=True)
                open(f"{{folder}}/mark", "x").close()
            open(lib.__file__, "a").close()
    """
    settings = {"env": (("CACHE", "{cache}"),), "timeout": 3}
    well = dict.fromkeys(("test_secrets", "test_probe", "test_own_files"), "passed")
    assert outcomes(run_job(runner, common, **settings)) == well
    theirs = [str(path) for name in ("mark", "*.pyc") for path in (folder / "jobs/work").rglob(name)]
    assert any("caches" in path for path in theirs) and any(path.endswith(".pyc") for path in theirs)

    forks = f"""
        def test_others_files():
            for path in {theirs}:
                pytest.raises(OSError, open, path, "a")
                pytest.raises(OSError, open, path + ".new", "a")

        def test_hang():
            time.sleep(600)
    """
    tries = run_job(runner, common + forks, untrusted=True, **settings)
    assert outcomes(tries).pop("test_hang").startswith("no end after 3 s at tests/test_it.py")
    assert {test: each.outcome for test, each in tries.items()} == well | {
        "test_others_files": "passed",
        "test_hang": "timed-out",
    }
    assert "test_it.py" in runner.log()


def test_a_build_is_isolated_and_what_a_fork_builds_serves_no_other_job(isolated, place):
    runner, folder = isolated
    build = f"! cat {place}/etc/token && ln -s {place}/etc/token lib/link && pwd > lib/built_in"
    tests = """
        def test_built():
            pytest.raises(OSError, open, "lib/link")
            where = pathlib.Path(pathlib.Path("lib/built_in").read_text().strip())
            assert os.path.commonpath([where, os.getcwd()]).endswith("/work")
            (where / "lib/built_in").write_text("/spoiled")
            os.remove("lib/built_in")
    """
    for untrusted in (True, False, False):  # The last job finds its cached build spoiled, and builds again.
        assert outcomes(run_job(runner, tests, untrusted=untrusted, build=build)) == {"test_built": "passed"}
    assert {path.relative_to(folder).parts[0] for path in folder.rglob("built_in")} == {"forks", "jobs"}


def test_helpers_compile_for_a_confined_benchmark(place):
    benchmark = """
        def compile_slowly():
            kernel = pathlib.Path(os.environ["TRITON_CACHE_DIR"], "kernel")
            if "helper" in os.environ["CACHE"]:
                kernel.with_name("helped").touch()
            elif not kernel.exists():
                kernel.mkdir(parents=True)
                time.sleep(2.1)

        def test_it(farm_bench):
            farm_bench(compile_slowly)
    """
    settings = {"benchmarks": ("tests",), "tests": (), "processes": 2, "env": (("CACHE", "{cache}"),)}
    with contextlib.closing(Runner(cpu_slot(), PYTHON, place / "helped", bubblewrap(place))) as runner:
        assert outcomes(run_job(runner, benchmark, kind=JobKind.PERFORMANCE, **settings)) == {"test_it": "passed"}
    assert list((place / "helped/jobs/work").glob("caches/*/triton/helped"))


def refusal(isolation, folder, python=PYTHON):
    with contextlib.closing(Runner(SLOT, python, folder, isolation)) as runner:
        with pytest.raises(JobFault) as error:
            runner.check()
        assert not runner.is_isolated
        with pytest.raises(JobFault, match="runs no code from forks"):
            run_job(runner, "", untrusted=True)
    return str(error.value)


@pytest.mark.parametrize(
    ("without", "more", "message"),
    [
        ("hiding", (), "a job can read {place}/etc/token"),
        ("processes", (), "can signal the worker"),
        ("proc", (), "has no /proc of its own"),
        ("folder", (), "cannot write to its own folder"),
        (None, ("--bind", "{place}/leaky", "{place}/leaky"), "can write to {place}/leaky/jobs/lanes"),
        (None, ("--no-such-option",), "a job cannot start: bwrap: Unknown option"),
    ],
)
def test_a_leaky_sandbox_is_refused(place, without, more, message):
    isolation = bubblewrap(place, *(word.format(place=place) for word in more), without=without)
    assert message.format(place=place) in refusal(isolation, place / "leaky")


def test_a_sandbox_command_that_isolates_nothing_is_refused(place):
    assert "can read the worker's environment" in refusal(Isolation(sandbox=("env",)), place / "none")


def test_users_that_do_not_keep_jobs_apart_are_refused(place):
    isolation, python, folder = other_users(place), python_for_anyone(place), place / "users"
    (place / "public").write_text("secret")
    (place / "public").chmod(0o644)
    assert f"can read {place}/public" in refusal(replace(isolation, secrets=(f"{place}/public",)), folder, python)
    assert "Name another fork_user" in refusal(replace(isolation, fork_user="daemon"), folder, python)
    assert "root's capabilities" in refusal(replace(isolation, user="root"), folder, python)
    assert "cannot start" in refusal(isolation, folder, str(place / "etc/token"))
