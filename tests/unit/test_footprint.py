"""Real Triton compiles real PTX here; only the driver is a stand-in.

This module needs nothing of Kernelfarm's own environment, so a vendor's Python can run it with `pytest --noconftest`.
"""

import importlib.util
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
import triton
from triton.runtime.autotuner import Autotuner

from jobs.probe.benchmark_plugin import BenchmarkPlugin
from jobs.probe.compile_sharing import SharedCompiler
from jobs.probe.fallbacks import LaunchWatch
from jobs.probe.fingerprint import fingerprint
from jobs.probe.launches import code_digest
from jobs.probe.protocol import DeviceSpec, LibrarySpec, PytestRequest
from jobs.probe.tuning import (
    compile_candidates_together,
    put_small_candidates_first,
    remember_tuning,
    take_first_candidate,
)
from tests import stand_in_driver

SOURCE = '''\
import torch
import triton
import triton.language as tl

REPEATS = 1


@triton.jit
def twice(x):
    return x * 2


@triton.jit
def kernel(x_ptr, out_ptr, size, scale, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offsets, mask=offsets < size)
    tl.store(out_ptr + offsets, twice(x) * scale - tl.sum(x), mask=offsets < size)


def op(x):
    """Doubles."""
    out = torch.empty_like(x)
    for _ in range(REPEATS):
        compiled = kernel[(2,)](x, out, x.numel(), 1.5, BLOCK=128)
    return compiled
'''
TUNED = (
    "@triton.jit\ndef kernel",
    "@triton.autotune([triton.Config({}, num_warps=n) for n in (1, 2, 4, 8)], key=['size'])\n@triton.jit\ndef kernel",
)
COMMENTS = ("import torch\n", "# A comment\n# that moves every line.\nimport torch\n", "Doubles.", "Doubles x.")
numbers = itertools.count()


@pytest.fixture(scope="module", autouse=True)
def _driver(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_INTERPRET", "0")
        patch.setenv("TRITON_DEFAULT_FP_FUSION", "1")  # Triton 3.9 warns unless it is set.
        patch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.mktemp("triton")))
        stand_in_driver.install()
        yield
        triton.runtime.driver.set_active(None)


@pytest.fixture
def load(tmp_path):
    def in_a_checkout_of_its_own(*edits):
        text = SOURCE
        for old, new in zip(edits[::2], edits[1::2], strict=True):
            assert old in text
            text = text.replace(old, new)
        file = tmp_path / f"checkout{next(numbers)}" / "lib.py"
        file.parent.mkdir()
        file.write_text(text)
        spec = importlib.util.spec_from_file_location("lib", file)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return module

    return in_a_checkout_of_its_own


def of_call(call, host_is_timed=False):
    call()
    return fingerprint(call, "/nowhere", host_is_timed=host_is_timed)


def of(module, **options):
    x = torch.ones(256)
    return of_call(lambda: module.op(x), **options)


def test_what_a_launch_shows(load):
    found = of(load())
    (launch,) = found["kernels"]
    assert launch == {
        "kernel": "kernel",
        "code": launch["code"],
        "grid": [2, 1, 1],
        "warps": 4,
        "stages": 3,
        "registers": 32,
        "spills": 0,
        "shared_bytes": 16,
        "code_bytes": launch["code_bytes"],
        "constants": [("BLOCK", "128")],
        "tuned": False,
    }
    assert (found["launches"], found["torch_ops"]) == (1, [("aten.empty_like", 1)])
    assert all([launch["code"], launch["code_bytes"], found["device"], found["python"]])


def test_comments_and_the_checkouts_place_change_nothing(load):
    assert of(load(*COMMENTS)) == of(load())


@pytest.mark.parametrize(
    "edit",
    [
        ("x * 2", "x * 3"),
        ("BLOCK=128", "BLOCK=256"),
        ("BLOCK=128", "BLOCK=128, num_warps=2"),
        ("BLOCK=128", "BLOCK=128, enable_fp_fusion=False"),
        ("(2,)", "(3,)"),
        ("1.5", "2.5"),
        ("(x, out, x.", "(x, x, x."),
        ("(x, out, x.", "(x[4:], out, x."),
        ("(x, out, x.", "(x.clone(), out, x."),
        ("REPEATS = 1", "REPEATS = 2"),
    ],
    ids=lambda edit: edit[1],
)
def test_whatever_can_change_device_time_changes_the_digest(load, edit):
    assert of(load(*edit))["device"] not in (None, of(load())["device"])


def test_a_function_that_is_kept_out_of_torch_compile_has_a_footprint(load):
    disabled = ("def op", "@torch.compiler.disable\ndef op")
    found = of(load(*disabled))
    assert (found["device"], found["python"]) == (of(load())["device"], of(load(*disabled, *COMMENTS))["python"])
    assert found["python"]


def test_asking_for_the_same_empty_tensor_in_other_words_changes_only_the_python(load):
    plain, wordy = of(load()), of(load("empty_like(x)", "empty_like(x, dtype=x.dtype, device=x.device)"))
    assert (wordy["device"] == plain["device"], wordy["python"] == plain["python"]) == (True, False)
    assert of(load("    out =", "    torch.empty(9)\n    out ="))["device"] not in (None, plain["device"])


def test_a_kernels_edit_is_no_change_of_python(load):
    assert of(load("x * 2", "x * 3"))["python"] == of(load())["python"]


@pytest.mark.parametrize(
    "edit", [("    out = ", "    assert x.dim()\n    out = "), ("def op", "@torch.no_grad()\ndef op")]
)
def test_a_wrappers_edit_is_the_same_on_the_device_unless_the_host_is_timed_with_it(load, edit):
    base, head = of(load()), of(load(*edit))
    assert (base["device"] == head["device"], base["python"] == head["python"]) == (True, False)
    assert of(load(), host_is_timed=True)["device"] != of(load(*edit), host_is_timed=True)["device"]


def test_a_compiled_kernel_that_is_launched_directly_is_seen(load):
    x = torch.ones(256)
    compiled = load().op(x)
    base, head = (of_call(lambda size=size: compiled[(size, 1, 1)](x, x, 256, 1.5)) for size in (2, 3))
    assert (base["launches"], head["kernels"][0]["grid"]) == (1, [3, 1, 1])
    assert base["device"] != head["device"]


def test_a_librarys_own_kind_of_pointer_counts_as_one(load):
    def of_new_memory(offset):
        x = torch.rand(300)
        pointer = SimpleNamespace(tensor=x, dtype=x.dtype, data_ptr=lambda: x.data_ptr() + offset)
        return of_call(lambda: kernel[(2,)](pointer, x, 256, 1.5, BLOCK=128))["device"]

    kernel = load().kernel
    assert of_new_memory(16) == of_new_memory(16) != of_new_memory(32)


def test_ops_inside_an_op_that_the_library_registers_with_torch_are_seen():
    registry = torch.library.Library("aten", "IMPL")
    with pytest.warns(UserWarning, match="Overriding"):
        registry.impl("logit", lambda x, eps=None: x.clone().neg(), "CPU")
    try:
        x = torch.ones(4)
        assert of_call(lambda: torch.logit(x).abs())["torch_ops"] == [
            (f"aten.{name}", 1) for name in ("abs", "clone", "logit", "neg")
        ]
    finally:
        registry._destroy()


def test_a_backward_pass_is_seen():
    x = torch.ones(4, requires_grad=True)
    y = x.sin()
    assert ("aten.cos", 1) in of_call(lambda: torch.autograd.grad(y, x, x, retain_graph=True))["torch_ops"]


def test_a_random_op_has_one_footprint():
    def call():
        torch.full((1,), torch.randint(2**30, ()).item())

    assert of_call(call)["device"] == of_call(call)["device"] is not None


def test_work_that_could_pass_the_hooks_by_is_not_vouched_for(load):
    assert (
        of(load("import torch\n", "import ctypes, torch\nC = ctypes.CDLL(None)\n", "out = ", "C.getpid(); out = "))[
            "device"
        ]
        is None
    )
    sparse = torch.eye(2).to_sparse()
    assert of_call(lambda: sparse + sparse)["device"] is None


def test_a_compiled_function_is_left_alone():
    graphs = []
    compiled = torch.compile(lambda x: x + 1, backend=lambda graph, _: graphs.append(graph) or graph)
    x = torch.ones(1)
    assert (of_call(lambda: compiled(x)), compiled(x).item(), len(graphs)) == ({}, 2, 1)


def test_without_ptx_tritons_ir_is_read_and_without_that_nothing(load):
    def digest(stages, *edits):
        kernel = load(*edits).op(torch.ones(256))
        asm = {stage: kernel.asm[stage] for stage in stages}
        return code_digest(SimpleNamespace(asm=asm, name=kernel.name, metadata=kernel.metadata))

    assert digest(["ttir"]) == digest(["ttir"], *COMMENTS) != digest(["ttir"], "x * 2", "x * 3")
    assert digest(["cubin"]) is None


def test_equal_code_and_candidates_are_tuned_alike_and_only_once(load, tmp_path, monkeypatch):
    def in_a_fresh_process(*edits):
        with monkeypatch.context() as patch:
            patch.setattr(Autotuner, "_bench", Autotuner._bench)
            remember_tuning(str(tmp_path / "tuning"))
            stand_in_driver.launched.clear()
            return of(load(*TUNED, *edits)), len(stand_in_driver.launched)

    first, launches = in_a_fresh_process()
    assert (first["kernels"][0]["tuned"], launches) == (True, 4 + 3)
    assert [in_a_fresh_process(*COMMENTS) for _ in range(4)] == [(first, 3)] * 4
    assert in_a_fresh_process("x * 2", "x * 3")[1] == 4 + 3


@pytest.mark.filterwarnings("ignore:warmup, rep, and use_cuda_graph")
@pytest.mark.parametrize(("small_first", "graph", "warps"), [(False, False, 1), (True, False, 8), (False, True, 1)])
def test_one_candidate_is_taken_without_timing_any(load, monkeypatch, small_first, graph, warps):
    def timer(*_, **__):
        pytest.fail("it is timed")

    monkeypatch.setattr(triton.runtime.driver.active, "get_benchmarker", timer)
    for name in ("do_bench", "do_bench_cudagraph"):  # These are Triton 3.1's timers.
        monkeypatch.setattr(triton.runtime.autotuner, name, timer, raising=False)
    for method in ("_bench", "prune_configs"):
        monkeypatch.setattr(Autotuner, method, getattr(Autotuner, method))
    take_first_candidate()
    if small_first:
        put_small_candidates_first()
    stand_in_driver.launched.clear()
    module = load(*TUNED, "key=['size']", f"key=['size'], use_cuda_graph={graph}")
    module.kernel.use_cuda_graph = graph  # Triton 3.1 turns it off where torch has no card.
    compiled = module.op(torch.ones(256))
    assert (compiled.metadata.num_warps, len(stand_in_driver.launched)) == (warps, 2)


@pytest.fixture
def compilers(monkeypatch, tmp_path):
    """Lists the thread of each compilation that the cache, which starts empty, did not answer."""
    threads, make_ir = [], triton.compiler.ASTSource.make_ir

    def noting(*args, **kwargs):
        threads.append(threading.current_thread())
        return make_ir(*args, **kwargs)

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    monkeypatch.setattr(triton.compiler.ASTSource, "make_ir", noting)
    for owner, name in ((Autotuner, "_bench"), (Autotuner, "prune_configs"), (triton.compiler, "compile")):
        monkeypatch.setattr(owner, name, getattr(owner, name))
    return threads


@pytest.mark.parametrize(("takes_first", "compiled"), [(False, 4), (True, 1)])
def test_candidates_are_compiled_in_threads_unless_only_the_first_is_needed(load, compilers, takes_first, compiled):
    compile_candidates_together()
    if takes_first:
        take_first_candidate()
    load(*TUNED).op(torch.ones(256))
    in_threads = not takes_first and hasattr(triton, "AsyncCompileMode")
    assert [thread is not threading.main_thread() for thread in compilers] == [in_threads] * compiled


def test_a_candidate_that_does_not_compile_fails_as_it_does_without_threads(load, compilers):
    compile_candidates_together()
    with pytest.raises(triton.CompilationError, match="thrice"):
        load(*TUNED, "twice(x) * scale", "thrice(x) * scale").op(torch.ones(256))
    load().op(torch.ones(256))
    assert compilers[-1] is threading.main_thread()


def test_a_kernel_that_two_checkouts_need_at_once_is_compiled_once(load, compilers, tmp_path):
    compiler = SharedCompiler(is_on_card=True)
    with ThreadPoolExecutor(2) as threads:
        first, second = threads.map(lambda module: module.op(torch.ones(256)), [load(), load()])
    assert (len(compilers), first.hash) == (1, second.hash)
    assert compiler.take_seconds() > 0 == compiler.take_seconds()
    assert not list((tmp_path / "triton" / "kernelfarm-locks").iterdir())


@pytest.mark.parametrize(("is_helper", "launches"), [(True, 1), (False, 2)], ids=["compile helper", "test"])
def test_tuning_on_a_shared_card_launches_each_candidate_only_once_or_twice(
    load, tmp_path, monkeypatch, is_helper, launches
):
    def timer(fn, warmup=25, rep=100, quantiles=None):
        pytest.fail("it is timed")

    for module in (triton.testing, triton.runtime.autotuner):
        monkeypatch.setattr(module, "do_bench", timer, raising=False)
        monkeypatch.setattr(module, "do_bench_cudagraph", timer, raising=False)
    monkeypatch.setattr(triton.runtime.driver.active, "get_benchmarker", lambda: triton.testing.do_bench)
    monkeypatch.setattr(Autotuner, "check_disk_cache", None, raising=False)
    monkeypatch.setattr(Autotuner, "prune_configs", Autotuner.prune_configs)
    library = LibrarySpec(str(tmp_path), str(tmp_path), ())
    claims = str(tmp_path) if is_helper else None
    request = PytestRequest(device=DeviceSpec("x86", "cpu"), library=library, claims_folder=claims)
    BenchmarkPlugin(request, None, bool).start(request)
    stand_in_driver.launched.clear()
    load(*TUNED).op(torch.ones(256))
    assert len(stand_in_driver.launched) == 4 * launches + 1


def test_a_compiled_kernels_launch_is_no_fallback_unless_it_has_nothing_to_do(load):
    module, watch = load(), LaunchWatch(on_card=True)
    seen = []
    with watch.watching():
        for call in (lambda: module.op(torch.ones(8)), lambda: torch.ones(8) * 2, lambda: module.op(torch.ones(0))):
            watch.start_case()
            call()
            seen.append(watch.launched())
    assert seen == [True, False, None]
