import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import pytest
from hypothesis import settings
from sqlalchemy import create_engine, text

from farm.local import LocalFarm
from jobs.vendors import stand_ins
from results.store.database import Database
from tests.library import Library
from tests.services import free_port, need, wait_until, wait_until_listening

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _away_from_the_users_state(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("KERNELFARM_", "GIT_"))]:
            patch.delenv(name)
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # Stale bytecode is one of the things under test.
        patch.setenv("KERNELFARM_HOME", str(tmp_path_factory.mktemp("shared home")))
        patch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
        for role in ("AUTHOR", "COMMITTER"):
            patch.setenv(f"GIT_{role}_NAME", "Tests")
            patch.setenv(f"GIT_{role}_EMAIL", "tests@kernelfarm.invalid")
        yield


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELFARM_HOME", str(tmp_path / "own home"))
    return tmp_path / "own home"


@pytest.fixture
def library(tmp_path):
    return Library(tmp_path / "my library")


@pytest.fixture(scope="module")
def farm():
    """Real workers, shared by a module's tests so that torch is imported once."""
    seats = [stand_ins()[device] for device in ("interpreter", "interpreter-iluvatar")]
    with LocalFarm(seats, os.environ.get("LIBRARY_PYTHON", sys.executable)) as running:
        yield running


@pytest.fixture
def redis_url(tmp_path):
    program = need(shutil.which("redis-server"), "redis-server is not installed")
    port = free_port()
    command = [program, "--port", str(port), "--bind", "127.0.0.1", "--save", "", "--dir", str(tmp_path)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as server:
        wait_until_listening(port)
        yield f"redis://127.0.0.1:{port}/0"
        server.kill()


@pytest.fixture(scope="session")
def postgres_server():
    initdb = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    programs = Path(need(initdb, "PostgreSQL's server is not installed")).resolve().parent
    user = "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        quiet = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        subprocess.run(
            [programs / "initdb", "-A", "trust", "-U", "farm", "-E", "UTF8", "-N", "data"], check=True, **quiet
        )
        port = str(free_port())
        command = [programs / "postgres", "-D", "data", "-F", "-h", "127.0.0.1", "-p", port, "-k", folder]
        with subprocess.Popen(command, **quiet) as server:
            wait_until(
                lambda: subprocess.run([programs / "pg_isready", "-h", folder, "-p", port], **quiet).returncode == 0
            )
            yield f"postgresql://farm@127.0.0.1:{port}"
            server.send_signal(2)


@pytest.fixture
def postgres_url(postgres_server):
    name = f"test_{uuid.uuid4().hex}"
    engine = create_engine(f"{postgres_server}/postgres", isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        connection.execute(text(f"CREATE DATABASE {name}"))
    engine.dispose()
    return f"{postgres_server}/{name}"


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request, tmp_path):
    address = tmp_path / "store.sqlite" if request.param == "sqlite" else request.getfixturevalue("postgres_url")
    with contextlib.closing(Database(address)) as opened:
        yield opened
