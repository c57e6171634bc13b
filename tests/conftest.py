import contextlib
import os
import shutil
import signal
import sys
import tempfile
import uuid

import pytest
from hypothesis import settings
from sqlalchemy import create_engine, text

from farm.local.local_farm import LocalFarm
from jobs.machines.vendors import stand_ins
from results.store.database import Database
from tests.cluster import Postgres, start_redis
from tests.library import Library
from tests.services import free_port, wait_until_listening

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")

# Each process takes a whole file at a time. The slowest files start first, so that none is left running alone.
SLOWEST = ("test_demo.py", "test_faults.py", "test_full_demo.py", "test_command.py", "test_conformance.py")
FOLDERS = ("acceptance", "compatibility", "integration", "github")


def pytest_collection_modifyitems(items):
    def rank(name, order):
        return order.index(name) if name in order else len(order)

    items.sort(key=lambda item: (rank(item.path.parent.name, FOLDERS), rank(item.path.name, SLOWEST)))


@pytest.fixture(scope="module", autouse=True)
def _away_from_the_users_state(tmp_path_factory):
    """Gives each module its own home, because selection learns from stored runs and the order of modules varies."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("KERNELFARM_", "GIT_", "PYTEST_XDIST_"))]:
            patch.delenv(name)
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # Stale bytecode is one of the things under test.
        patch.setenv("KERNELFARM_HOME", str(tmp_path_factory.mktemp("shared home")))
        # Loading the pytest plugins that happen to be installed is half the cost of a job. See `Library.with_plugins`.
        patch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
        patch.setenv("OMP_NUM_THREADS", "1")  # The tests keep every core busy, so further threads would only spin.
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
def farm(request):
    """Real workers, shared by a module's tests so that torch is imported once. The module may name its DEVICES."""
    slots = [stand_ins()[device] for device in getattr(request.module, "DEVICES", ["interpreter"])]
    with LocalFarm(slots, os.environ.get("LIBRARY_PYTHON", sys.executable)) as running:
        yield running


@pytest.fixture
def redis_url(tmp_path):
    port = free_port()
    server = start_redis(tmp_path, port)
    wait_until_listening(port)
    yield f"redis://127.0.0.1:{port}/0"
    server.stop()


@pytest.fixture(scope="session")
def postgres_server():
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(folder)
        yield server.url
        server.stop(signal.SIGINT)


@contextlib.contextmanager
def temporary_database(server, template="template1"):
    """Drops the database at once, so that its many files never have to be written to the disk."""
    name = f"test_{uuid.uuid4().hex}"
    engine = create_engine(f"{server}/postgres", isolation_level="AUTOCOMMIT")
    with engine.connect() as connection:
        connection.execute(text(f"CREATE DATABASE {name} TEMPLATE {template}"))
        yield f"{server}/{name}"
        connection.execute(text(f"DROP DATABASE {name} WITH (FORCE)"))
    engine.dispose()


@pytest.fixture
def postgres_url(postgres_server):
    """A database without tables."""
    with temporary_database(postgres_server) as url:
        yield url


@pytest.fixture(scope="session")
def _migrated_postgres(postgres_server):
    with temporary_database(postgres_server) as url:
        Database(url).close()
        yield url.rpartition("/")[2]


@pytest.fixture
def _postgres_store(postgres_server, _migrated_postgres):
    with temporary_database(postgres_server, template=_migrated_postgres) as url:
        yield url


@pytest.fixture(scope="session")
def _migrated_sqlite(tmp_path_factory):
    file = tmp_path_factory.mktemp("migrated") / "store.sqlite"
    Database(file).close()
    return file


@pytest.fixture
def sqlite_file(_migrated_sqlite, tmp_path):
    """An empty store. It is a copy of a migrated one, since migrating takes longer than most tests."""
    return shutil.copy(_migrated_sqlite, tmp_path / "store.sqlite")


@pytest.fixture(params=["sqlite", "postgresql"])
def database(request):
    """An empty store of each kind."""
    address = request.getfixturevalue("sqlite_file" if request.param == "sqlite" else "_postgres_store")
    with contextlib.closing(Database(address)) as opened:
        yield opened
