"""The broker of files, and who may call the API."""

import contextlib
import socket
from concurrent.futures import ThreadPoolExecutor
from queue import Empty
from types import SimpleNamespace

import httpx
import pytest
from kombu import Connection

from farm.config.farm_file import FarmConfig
from farm.git.repository import Repository
from farm.local.local_coordinator import HOLDER
from farm.planning.preparation import prepare
from farm.runs.coordinator import Coordinator
from farm.runs.dispatcher import Dispatcher
from farm.runs.roster import Roster
from farm.server.access import Access
from farm.server.http_server import new_api, serving
from farm.server.job_routes import jobs_router
from farm.worker.consumer import JobConsumer
from farm.worker.worker_setup import WorkerSetup
from results.model.serialization import to_data
from results.model.submissions import RunRequest
from results.model.tasks import Claim
from results.model.workers import Heartbeat
from results.store.database import Database
from results.store.worker_store import digest
from tests.records import CARD
from tests.slots import cpu_slot


def test_every_message_arrives_whole_and_once(tmp_path):
    def channel():
        options = dict.fromkeys(("data_folder_in", "data_folder_out", "control_folder"), str(tmp_path))
        return Connection(transport="farm.queue.file_transport:Transport", transport_options=options).channel()

    def consume(own):
        received = []
        while True:
            try:
                message = own._get("queue")
            except Empty:
                continue
            if message is None:
                return received
            received.append(message["number"])

    with ThreadPoolExecutor(3) as pool:
        consumers = [pool.submit(consume, channel()) for _ in range(3)]
        sender = channel()
        for message in [*({"number": number, "padding": "x" * 50_000} for number in range(300)), None, None, None]:
            sender._put("queue", message)
        assert sorted(number for consumer in consumers for number in consumer.result()) == list(range(300))


@pytest.fixture
def served(library, tmp_path):
    """The workers' API of a local farm with one run. Gives the address, the run and its first job."""
    config, repository = FarmConfig(), Repository(library.root)
    with (
        contextlib.closing(Database(tmp_path / "store")) as database,
        prepare(repository, RunRequest(ops="all"), {"x86": "x86"}) as run,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        coordinator, roster = Coordinator(database, config, retries_faults=False), Roster(config)
        roster.hear(Heartbeat(worker="local/w", device="x86", vendor="x86"))
        access = Access(lambda: {digest("token"): HOLDER})
        with serving(new_api(jobs_router(Dispatcher(coordinator, roster, None), access)), listener):
            coordinator.start(run, repository)
            api = f"http://127.0.0.1:{listener.getsockname()[1]}"
            yield SimpleNamespace(api=api, run=run, job=coordinator.unsent.get().id, jobs=coordinator.jobs)


def test_the_source_goes_only_to_the_holder_of_a_lease(served):
    job, claim = served.job, to_data(Claim(worker="w", probe="p", environment=CARD))
    with httpx.Client(base_url=f"{served.api}/api/v1/jobs/", trust_env=False) as client:
        assert client.post(f"{job}/lease", json=claim).status_code == 401
        client.headers["Authorization"] = "Bearer token"
        assert client.get(f"{job}/attempts/1/tree").status_code == 409
        assert client.post(f"{job}/lease", json=claim).json()["attempt"] == 1
        assert client.post(f"{job}/lease", json=claim).json() is None
        assert "mylib/double.py" in [entry["path"] for entry in client.get(f"{job}/attempts/1/tree").json()]
        assert client.post(f"{job}/attempts/1/blobs", json=[served.run.head.sha]).status_code == 404


def test_a_worker_that_disconnects_during_an_upload_leaves_no_error_in_the_log(served, caplog):
    def half_a_batch():
        yield b'{"tries": ['
        raise ConnectionAbortedError

    headers, batches = {"Authorization": "Bearer token"}, "attempts/1/batches"
    with httpx.Client(base_url=f"{served.api}/api/v1/jobs/{served.job}/", headers=headers, trust_env=False) as client:
        client.post("lease", json=to_data(Claim(worker="w", probe="p", environment=CARD)))
        with pytest.raises((ConnectionAbortedError, httpx.TransportError)):
            client.put(f"{batches}/0", content=half_a_batch())
        assert client.put(f"{batches}/0", content=b"{}").status_code == 204
    assert [record.getMessage() for record in caplog.records if record.exc_info] == []


def test_a_bug_in_the_workers_check_of_its_card_ends_the_attempt_as_a_fault(served, tmp_path):
    setup = WorkerSetup(
        name="w", slot=cpu_slot(), python="", folder=str(tmp_path), api=served.api, token="token", broker=None
    )
    consumer = JobConsumer(setup, SimpleNamespace(environments=lambda: {}["card"], log=str), exit_with=None)
    with consumer._client._http:
        assert not consumer._run_job(served.job)
    assert served.jobs.get(served.job).fault == "the worker failed: KeyError: 'card'"
