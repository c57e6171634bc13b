"""Which files are benchmark scripts, for `init` and for selection, and how their sweeps and references are read."""

import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from farm.adoption.guess import guess
from farm.config.library_file import parse
from jobs.probe.benchmark_scripts.calls import TimedCall, with_references
from jobs.probe.benchmark_scripts.files import runs_of
from jobs.probe.benchmark_scripts.sweeps import Step, Sweeps, position
from tests.plans import selected

GUARD = 'if __name__ == "__main__":\n    '
TIMES = f"from triton.testing import do_bench\n{GUARD}do_bench(print)\n"


@pytest.mark.parametrize(
    ("path", "text", "op"),
    [
        ("bench/benchmark_add.py", TIMES, "add"),
        ("bench/deep/add_perf.py", "\ufeffif HAS_RIVAL:\r\n    report.run(print_data=True)\r\n", "add"),
        ("bench/bench_add.py", f"def test_values(): pass\n{GUARD}test_values()", "add"),
        ("bench/bench_add.py", "def broken(:", "add"),
        ("tools/speed.py", "import mylib", "speed"),
        ("bench/bench_add.py", f"import pytest\ndef test_speed(): pass\n{GUARD}pytest.main()", None),
        ("bench/benchmark_configs.py", "SIZES = get_sizes()\ndef main():\n    do_bench(print)", None),
        ("bench/plot.py", TIMES, None),
        ("bench/test_bench_add.py", TIMES, None),
        ("benchmarks/bench_add.py", TIMES, None),
    ],
)
def test_what_is_a_script(path, text, op):
    assert runs_of(path, lambda: text, ["bench", "tools/speed.py"], ()) == ([(op, [])] if op else [])


@pytest.mark.parametrize(
    ("files", "benchmarks", "commands"),
    [
        (  # The timer is in a runner beside the scripts, and a distributed script only looks like a test.
            {
                "bench/ops/utils.py": "def run(): triton.testing.do_bench(print)",
                "bench/ops/benchmark_tokenshift.py": f"from utils import run\n{GUARD}run()",
                "bench/benchmark_generation.py": f"{GUARD}print()",
                "bench/test_ring.py": f"def test_ring(args): pass\n{GUARD}test_ring(1)",
            },
            ("bench/ops",),
            {"token_shift": ("bench/ops/benchmark_tokenshift.py",)},
        ),
        (  # The timer is in the library.
            {"mylib/timing.py": TIMES, "perf/add_benchmark.py": f"from mylib.timing import it\n{GUARD}it()"},
            ("perf",),
            {},
        ),
        (
            {"my bench.py": TIMES, "token_bench.py": TIMES},
            ("my bench.py", "token_bench.py"),
            {"token_shift": ("token_bench.py",)},
        ),
        (
            {"examples/mlp/main.py": TIMES, "examples/mnist/main.py": f"{TIMES}MNIST(download=True)"},
            ("examples/mlp/main.py",),
            {"mlp": ("examples/mlp/main.py",)},
        ),
        ({"bench/test_add.py": "def test_add(farm_bench): pass", "bench/bench_add.py": TIMES}, ("bench",), {}),
    ],
)
def test_init_finds_the_scripts_and_their_ops(tmp_path, files, benchmarks, commands):
    files = files | {"mylib/__init__.py": "", "tests/test_add.py": "", "tests/test_token_shift.py": ""}
    for path, text in files.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)
    settings = parse(guess(tmp_path, list(files)).encode(), "the guess")
    assert (settings.benchmarks, dict(settings.scripts.commands)) == (benchmarks, commands)


def test_a_script_selects_its_op_and_is_selected_by_what_it_calls(library):
    library.set('benchmarks = ["bench"]\nscripts.commands.negate = "bench/run.py --fast"')
    library.write("bench/utils.py", "def sweep(op):\n    op(1)\n").write("bench/run.py", f"{GUARD}print(1)\n")
    library.write("bench/bench_model.py", f"import mylib\nfrom utils import sweep\n{GUARD}sweep(mylib.double)\n")
    library.write("mylib/negate.py", f"def negate(x):\n    return -x\n{GUARD}print(1)\n").commit()
    for file, old, new, ops in [
        ("bench/run.py", "1", "2", {"negate"}),
        ("bench/utils.py", "1", "2", {"model"}),
        ("mylib/double.py", "x * 2", "x + x", {"double", "model"}),
        ("mylib/negate.py", "1", "2", set()),
    ]:
        library.edit(file, old, new)
        assert selected(library)["nvidia"] == ops


def swept(values, target, sizes, is_timed=True):
    sweeps, seen = Sweeps(sizes, lambda _: True), []
    for _ in sweeps.loop(values, "site", target):
        seen.append(position(sweeps.steps))
        if is_timed:
            sweeps.note_timed_call()
    return seen, sweeps.dropped


@given(st.lists(st.integers(1, 999), min_size=1, unique=True), st.integers(2, 6))
def test_a_sweep_keeps_its_ends_and_the_same_sizes_for_every_provider(sizes, most):
    seen, dropped = swept(itertools.product(sizes, "ab"), ("n", "provider"), most)
    kept = [n for n in sizes if f"n={n}, provider='a'" in seen]
    assert seen == [f"n={n}, provider='{provider}'" for n in kept for provider in "ab"]
    assert (kept[0], kept[-1], len(kept)) == (sizes[0], sizes[-1], min(most, len(sizes)))
    assert len(dropped) == 2 * (len(sizes) - len(kept))


def test_only_sizes_in_a_timed_loop_are_thinned_and_no_position_names_a_case():
    assert len(swept(range(9), "n", 1, is_timed=False)[0]) == 9
    assert swept([True, False, torch.float16, None], "v", 1)[0] == ["v=True", "v=False", "v=torch.float16", "v=None"]
    assert swept(enumerate([8, 4]), ("index", "n"), 3)[0] == ["n=8", "n=4"]


def timed(name, size=8, is_backward=False, **variables):
    x = torch.empty(size)
    fn = lambda: x  # noqa: E731
    fn.__name__ = name
    call = TimedCall.of(fn, [Step(key, key, value) for key, value in variables.items()], (), lambda _: True)
    call.is_backward = is_backward
    return call


@pytest.mark.parametrize(
    ("ours", "others", "expected"),
    [
        (
            [timed("f", p="fused_gn"), timed("f", p="fused_ln")],
            [timed("f", p="naive_ln"), timed("f", p="naive_gn")],
            [1, 0],
        ),
        ([timed("f", p="a"), timed("f", p="b")], [timed("f", p="torch"), timed("f", p="rival")], [0, 0]),
        ([timed("a"), timed("b")], [timed("c"), timed("d")], [0, 1]),
        ([timed("f", p="ours", is_backward=True)], [timed("f", p="torch")], [None]),
        ([timed("f", p="ours", n=1)], [timed("f", p="torch", n=2)], [None]),
        ([timed("f", p="ours", mode="a")], [timed("f", p="torch", mode="b")], [None]),
        ([timed("f", size=4)], [timed("g")], [None]),
        ([timed("f", op="add"), timed("f", op="mul")], [timed("g", op="add")], [0, None]),
    ],
)
def test_a_reference_does_the_same_work(ours, others, expected):
    assert [found and others.index(found) for _, found in with_references(ours, others)] == expected
