"""Small libraries of our own, each laid out like a well-known one. All have the ops `double` and `negate`."""

from tests.library import DOUBLE

NEGATE = DOUBLE.replace("double", "negate").replace("x * 2", "-x")
EXPECTED = {"double": "x + x", "negate": "-x"}
GUARD = 'if __name__ == "__main__":\n    '


def for_each_op(files):
    """Makes two files of each one that has OP in its path."""
    made = {}
    for path, text in files.items():
        for op, kernel in {"double": DOUBLE, "negate": NEGATE}.items() if "OP" in path else [("OP", "")]:
            made[path.replace("OP", op)] = (
                text.replace("OP", op).replace("EXPECTED", EXPECTED.get(op, "")).replace("KERNEL", kernel)
            )
    return made


def checking(imports, compare="torch.testing.assert_close"):
    return f"import torch\n{imports}\ndef test_it():\n    x = torch.randn(9)\n    {compare}(OP(x), EXPECTED)\n"


# Like Liger-Kernel: src/, a second project, variants of ops, a runner for the scripts, and committed results.
OWN_RUNNER = {
    "pyproject.toml": '[project]\nname = "mylib"\n[tool.setuptools.packages.find]\nwhere = ["src"]\n',
    "src/mylib/__init__.py": "",
    "src/mylib/ops/__init__.py": "from .double import double\nfrom .negate import negate\n",
    "src/mylib/ops/OP.py": "KERNEL",
    "src/mylib/ops/tiles/double.py": "def double(x):\n    return x + x\n",
    "src/mylib/ops/backends/_ascend/OP.py": "KERNEL",
    "src/mylib/native.py": "def load():\n    raise ImportError('Build native/ first.')\n",
    "native/pyproject.toml": "",
    "native/native/__init__.py": "",
    "test/__init__.py": "",
    "test/utils.py": "def assert_near(a, b, rtol=1e-5, atol=0):\n    assert ((a - b).abs() <= rtol * b.abs()).all()\n",
    "test/test_OP.py": checking("from mylib.ops import OP\nfrom test.utils import assert_near", "assert_near"),
    "test/test_tiles_double.py": "from mylib.ops.tiles.double import double\ndef test_it():\n    assert double(1) == 2",
    "benchmark/data/results.csv": "op,ms\n",
    "benchmark/scripts/utils.py": """
        import torch, triton.testing

        def run_benchmarks(providers):
            for provider, op in providers.items():
                for size in [16, 64]:
                    x = torch.ones(size)
                    triton.testing.do_bench(lambda: op(x))
            open(__file__.replace("scripts/utils.py", "data/results.csv"), "a").write("op,1")
    """,
    "benchmark/scripts/benchmark_OP.py": "from utils import run_benchmarks\nfrom mylib.ops import OP\n"
    f"{GUARD}run_benchmarks({{'ours': OP, 'torch': lambda x: EXPECTED}})\n",
}
# Like flash-linear-attention: backends that register at import, old code, and one script for all ops.
REGISTERED_BACKENDS = {
    "setup.py": "setup(packages=find_packages(include=['mylib*']))",
    "legacy/training/__init__.py": "",
    "mylib/__init__.py": "",
    "mylib/backends.py": "class Registry:\n    def __init__(self, name): pass\n    def register(self, backend): pass\n",
    "mylib/testing.py": "def assert_close(tri, ref, ratio=0.01):\n    assert (ref - tri).norm() / ref.norm() < ratio\n",
    "mylib/ops/OP/__init__.py": "from . import backends\nfrom .chunk import OP\n",
    "mylib/ops/OP/chunk.py": "KERNEL",
    "mylib/ops/OP/backends/__init__.py": "from mylib.backends import Registry\nfrom .triton_ascend import Ascend\n"
    "registry = Registry('OP')\nregistry.register(Ascend())\n",
    "mylib/ops/OP/backends/triton_ascend/__init__.py": "class Ascend:\n    def run(self):\n"
    "        from .chunk import OP\n",
    "mylib/ops/OP/backends/triton_ascend/chunk.py": "KERNEL",
    "tests/ops/test_OP.py": checking(
        "from mylib.ops.OP import OP\nfrom mylib.testing import assert_close", "assert_close"
    ),
    "benchmarks/ops/registry.py": """
        CONFIGS = [dict(name="chunk_double", op="double"), dict(name="chunk_negate", op="negate")]
        CONFIGS += [dict(name="chunk_twice_negate", op="absent")]
    """,
    "benchmarks/ops/run.py": """
        import argparse, importlib, torch, triton.testing
        from registry import CONFIGS

        if __name__ == "__main__":
            parser = argparse.ArgumentParser()
            parser.add_argument("--op", required=True)
            (name,) = [each["op"] for each in CONFIGS if each["name"] == parser.parse_args().op]
            op, x = getattr(importlib.import_module(f"mylib.ops.{name}"), name), torch.ones(16)
            triton.testing.do_bench(lambda: op(x))
    """,
}
# Like conch: tests named OP_test.py, references in the package, and bare timers in scripts with longer names.
BARE_TIMERS = {
    "pyproject.toml": '[project]\nname = "mylib"\n',
    "mylib/__init__.py": "",
    "mylib/kernels/OP.py": "KERNEL",
    "mylib/reference/OP.py": "def OP(x):\n    return EXPECTED\n",
    "tests/OP_kernels_test.py": checking("from mylib.kernels.OP import OP"),
    "tools/release.sh": "",
    "benchmarks/static_OP_benchmark.py": f"""
        import torch, triton.testing
        from mylib.kernels.OP import OP
        from mylib.reference.OP import OP as reference

        {GUARD.strip()}
            x = torch.ones(16)
            print(triton.testing.do_bench(lambda: reference(x)), triton.testing.do_bench(lambda: OP(x)))
    """,
}
# Like attorch: no packaging, tests of layers, and no benchmarks but examples.
TIMED_EXAMPLES = {
    "mylib/__init__.py": "from .double_kernels import double\nfrom .negate_kernels import negate\n",
    "mylib/OP_kernels.py": "KERNEL",
    "tests/test_OP_layer.py": checking("from mylib import OP"),
    "examples/mlp/main.py": f"import torch, triton.testing, mylib\n{GUARD}x = torch.ones(16)\n"
    "    triton.testing.do_bench(lambda: mylib.double(x))\n",
    "examples/digits/main.py": f"{GUARD}do_bench(train(MNIST(download=True)))\n",
}
# Like FlagAttention: src/, ops with two names, and `perf_report`.
PERF_REPORT = {
    "pyproject.toml": '[tool.setuptools.packages.find]\nwhere = ["src"]\n',
    "src/mylib/__init__.py": "from .double import double\nfrom .negate import negate\n",
    "src/mylib/OP.py": "KERNEL",
    "tests/mylib/test_OP_attention.py": checking("from mylib import OP"),
    "benchmark/OP_benchmark.py": """
        import torch, triton.testing, mylib

        @triton.testing.perf_report(triton.testing.Benchmark(["N"], [16, 64], "provider", *[["ours"]] * 2, "OP", {}))
        def bench(N, provider):
            x = torch.ones(N)
            return triton.testing.do_bench(lambda: mylib.OP(x))

        bench.run(print_data=True)
    """,
}
