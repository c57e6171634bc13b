"""Workers on a farm: over TLS, in a sandbox, with a broken card, and after losing their connection."""

import shutil
import signal

import pytest
import trustme

from farm.errors import BadInput
from farm.queue.broker import Broker, JobPublisher
from results.store.worker_store import Role
from tests.cluster import Cluster
from tests.faults import Cable
from tests.services import kernelfarm, need, wait_until

CPU = 'devices = ["x86"]\n{}\n[vendors.x86]\ntorch_device = "cpu"\n'
SPY = """
def test_spy():
    assert not os.access({secret!r}, os.R_OK) or not os.path.getsize({secret!r})
    assert not [value for value in os.environ.values() if "kf_" in value or "redis" in value]
"""
BENCHMARK = """
@pytest.mark.negate
def test_speed(farm_bench):
    x = torch.ones(8)
    farm_bench(lambda: mylib.negate(x), lambda: -x)
"""
BREAKING = """
import os, sys

if "zygote" in str(sys.orig_argv):
    import torch

    os.register_at_fork(after_in_child=lambda: os.path.exists({sign!r}) and setattr(torch, "tensor", None))
"""


def watching(library, more=""):
    return f'{more}\n[libraries.mylib]\nrepository = "{library.path}"\nbranches = ["unused"]'


@pytest.fixture
def tls(tmp_path):
    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    certificate.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    certificate.private_key_pem.write_to_path(tmp_path / "key.pem")
    return tmp_path


def test_a_sandboxed_cpu_worker_over_tls_times_a_forks_commit(library, tls, tmp_path):
    bwrap, secret = need(shutil.which("bwrap"), "bubblewrap is not installed"), str(tmp_path / "farm/walled.toml")
    sandbox = f"{bwrap} --unshare-all --die-with-parent --cap-drop ALL --ro-bind / / --dev /dev --proc /proc"
    sandbox += f" --ro-bind /dev/null {secret} --bind {{writable}} {{writable}}"
    library.remove("tests/test_double.py").set('benchmarks = ["benchmarks"]').test(
        "benchmarks/test_speed.py", BENCHMARK
    )
    library.commit()
    library.git("switch", "--quiet", "--detach")
    fork = library.test("tests/test_spy.py", SPY.format(secret=secret)).commit()
    with Cluster(tmp_path / "farm", watching(library), tls=tls) as cluster:
        trusting = f'ca_file = "{tls}/ca.pem"'
        cluster.add_worker("walled", CPU.format(f'{trusting}\nsandbox = "{sandbox}"'), forks=True)
        distrustful = cluster.add_worker("distrustful", CPU.format(""))
        library.git("push", "--quiet", cluster.home / "mirrors/mylib.git", f"{fork}:refs/pull/1/head")
        number = cluster.submit(fork, ops="all")
        report = cluster.report(number)
        assert cluster.get(f"/submissions/{number}")["submission"]["untrusted"]
        assert (report["verdict"], report["environments"]["x86"]["origin"]) == ("pass", "measured")
        assert {op["op"]: (op["passed"], bool(op["speedup"])) for op in report["ops"]} == {
            "negate": (1, True),
            "spy": (1, False),
        }

        assert "CERTIFICATE_VERIFY_FAILED" in distrustful.log.read_text()
        assert "CERTIFICATE_VERIFY_FAILED" in cluster.command("status").stderr
        assert "walled/x86-0" in cluster.command("status", KERNELFARM_CA_FILE=str(tls / "ca.pem")).stdout
        for url, authority in (
            (cluster.broker, None),
            (cluster.broker.replace("127.0.0.1", "localhost"), tls / "ca.pem"),
        ):
            with pytest.raises(BadInput, match="certificate verify failed") as refusal:
                JobPublisher(Broker(url=url, ca_file=authority and str(authority)))
            assert "secret" not in str(refusal.value)


def test_a_broken_card_stops_its_worker_taking_jobs_and_no_commit_is_blamed(library, tmp_path):
    broken, site = tmp_path / "broken", tmp_path / "site"
    site.mkdir()
    (site / "sitecustomize.py").write_text(BREAKING.format(sign=str(broken)))
    once = f"def test_once():\n    if not os.path.exists('{broken}.done'):\n"
    once += f"        open('{broken}', 'w'), open('{broken}.done', 'w'), os.abort()"
    commit = library.test("tests/test_once.py", once).commit()
    with Cluster(tmp_path / "farm", watching(library)) as cluster, pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", str(site))
        worker = cluster.add_worker("one")
        number = cluster.submit(commit, ops="once", jobs=["accuracy"])
        wait_until(lambda: cluster.states() == {"one/interpreter-0": "stood down"})
        assert "cannot use the card" in cluster.get("/workers")[0]["pulse"]["problem"]
        assert "taking no jobs" in worker.log.read_text()
        broken.unlink()
        report = cluster.report(number)
        assert (report["verdict"], report["findings"]) == ("pass", [])


def test_results_survive_a_lost_connection_and_a_restart_and_no_other_worker_can_write_them(library, tmp_path):
    go = tmp_path / "go"
    library.test("tests/test_wait.py", f"def test_wait():\n    while not os.path.exists('{go}'): time.sleep(0.1)")
    library.git("add", "--all")
    library.git("commit", "--quiet", "--amend", "--message", "A root commit, whose run is one job")
    with Cluster(tmp_path / "farm", watching(library, "lease_seconds = 3")) as cluster:
        cable = Cable(cluster.port)
        worker = cluster.add_worker("one", server=f"http://127.0.0.1:{cable.port}")
        number = cluster.submit("main", ops="wait", jobs=["accuracy"])

        def job():
            return next(iter(cluster.get(f"/submissions/{number}")["jobs"]), {})

        wait_until(lambda: job().get("expected"))
        with cluster.client(cluster.token("two", Role.WORKER)) as other:
            for method, path in (("PUT", "batches/9"), ("PUT", "end"), ("GET", "tree")):
                assert other.request(method, f"/jobs/1/attempts/1/{path}", json={}).status_code == 403
        cable.cut()
        go.touch()
        wait_until(lambda: list(cluster.folder.glob("one/workers/*/undelivered-*.json")))
        worker.stop(signal.SIGTERM)
        wait_until(lambda: job()["job"]["state"] == "queued")
        cable.is_cut = False
        worker.start()
        report = cluster.report(number)
        assert (report["verdict"], report["ops"][0]["passed"], job()["job"]["attempt"]) == ("pass", 1, 1)
        cable.close()


def test_serving_needs_its_file_and_a_broker(tmp_path, home):
    assert "there is no farm.toml here" in kernelfarm("serve", cwd=tmp_path).stderr
    (tmp_path / "farm.toml").write_text("")
    assert "a farm needs Redis" in kernelfarm("serve", cwd=tmp_path).stderr
