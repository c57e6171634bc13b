"""What `init` guesses for each shape of package and test layout."""

import pytest

from farm.adoption.guess import guess
from farm.config.library_file import parse

# Every shape has these too, and none of them is the library.
CLUTTER = {
    "benchmark/__init__.py": "",
    "legacy/training/flame/__init__.py": "",
    "extension/setup.py": "",
    "extension/extension/__init__.py": "",
    "extension/test/test_build.py": "",
    "tests/test_add.py": "",
}


def guessed(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return parse(guess(root, list(files)).encode(), "guess")


@pytest.mark.parametrize(
    ("file", "text", "source"),
    [
        ("pyproject.toml", '[tool.setuptools.packages.find]\nwhere = ["src"]\ninclude = ["one*"]', ["src/one"]),
        ("pyproject.toml", '[tool.setuptools.packages.find]\nexclude = ["evals*"]', ["flat"]),
        ("pyproject.toml", '[tool.setuptools]\npackage-dir = {"" = "src"}\npackages = ["two.ops"]', ["src/two"]),
        ("pyproject.toml", '[tool.setuptools]\npy-modules = ["single"]', ["single.py"]),
        ("pyproject.toml", '[tool.poetry]\npackages = [{include = "two", from = "src"}]', ["src/two"]),
        ("pyproject.toml", '[tool.hatch.build.targets.wheel]\npackages = ["src/one"]', ["src/one"]),
        ("pyproject.toml", '[tool.scikit-build]\nwheel.packages = ["src/one"]', ["src/one"]),
        ("pyproject.toml", '\ufeff[project]\r\nname = "Name-Space"', ["src/name_space"]),
        ("setup.cfg", "[options]\npackage_dir =\n  = src\npackages = find:", ["src/one", "src/two"]),
        ("setup.cfg", "[options]\npackages = flat", ["flat"]),
        ("setup.py", "setup(version=read(), packages=find_packages('src', exclude=['two']))", ["src/one"]),
        ("setup.py", "setuptools.setup(packages=['flat', 'flat.ops'])", ["flat"]),
        ("setup.py", "setup(packages=computed())", ["evals", "flat", "src/one", "src/two"]),
        ("setup.py", "setup(", ["evals", "flat", "src/one", "src/two"]),
        ("pyproject.toml", "tool = 3", ["evals", "flat", "src/one", "src/two"]),
    ],
)
def test_the_source_is_what_the_project_would_install(tmp_path, file, text, source):
    packages = dict.fromkeys([f"{name}/__init__.py" for name in ("src/one", "src/two", "flat", "evals")], "")
    settings = guessed(tmp_path, CLUTTER | packages | {"single.py": "", "src/name_space/add.py": "", file: text})
    assert (list(settings.source), settings.tests) == (source, ("tests",))


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("pyproject.toml", '[tool.pytest.ini_options]\ntestpaths = ["lib/tests/"]'),
        ("pytest.ini", "[pytest]\ntestpaths = */tests"),
    ],
)
def test_the_tests_are_those_that_pytest_would_run(tmp_path, file, text):
    settings = guessed(tmp_path, CLUTTER | {"lib/__init__.py": "", "lib/tests/add_test.py": "", file: text})
    assert (settings.source, settings.tests) == (("lib",), ("lib/tests",))


KERNEL = "import triton\n@triton.jit\ndef kernel():\n    pass\n"
OPS = ("rms_norm", "fused_rms_norm", "rope", "softmax", "swiglu", "topk")


def test_variants_join_their_op_and_tests_of_no_op_are_set_apart(tmp_path):
    files = {"lib/__init__.py": "", "lib/tiles/rms_norm.py": KERNEL, "lib/utils.py": "def size():\n    pass"}
    files |= {f"lib/layers/{op}.py": KERNEL for op in OPS}
    uses = {op: [f"layers.{op}.kernel"] for op in OPS[:-1]} | {
        "topk_kernels": ["layers.topk.kernel"],
        "tiles_rms_norm_sm90": ["tiles.rms_norm.kernel"],
        "rms_norm_tiles": ["tiles.rms_norm.kernel"],
        "utils": ["utils.size"],
        "layers": [],
        "mini_models": [f"layers.{op}.kernel" for op in OPS],
    }
    for name, used in uses.items():
        files[f"tests/test_{name}.py"] = (
            f"import lib\ndef test_it():\n    [{', '.join(f'lib.{each}' for each in used)}]"
        )
    settings = guessed(tmp_path, files)
    assert (settings.ignore_ops, dict(settings.op_names)) == (
        ("mini_models",),
        {
            "other": ("layers", "utils"),
            "rms_norm": ("rms_norm_tiles", "tiles_rms_norm_sm90"),
            "topk": ("topk_kernels",),
        },
    )


def test_only_what_nothing_mentions_is_ignored(tmp_path):
    test = '''
"""See examples/ and the Makefile."""
import extension, helpers.shapes
def test_it():
    open(ROOT / "data" / "x.bin"), run("python scripts/make.py"), print("as in the examples")
'''
    beside = ("Makefile", "examples/a.py", "data/x.bin", "scripts/make.py", "tables/t.py", "plugins/p.py", "README.md")
    files = CLUTTER | dict.fromkeys([*beside, "lib/__init__.py", "conftest.py", "setup.py", "sitecustomize.py"], "")
    files |= {"tests/test_add.py": test, "helpers/shapes.py": "from tables import t"}
    settings = guessed(tmp_path, files | {"pytest.ini": "[pytest]\npythonpath = plugins"})
    assert settings.ignore == ("Makefile", "benchmark", "examples", "extension", "legacy")


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        (["backends/_ascend/ops", "backends/_iluvatar", "backends/common"], "lib/backends/_{vendor}"),
        (["ops/add/backends/triton_npu", "modules/backends/triton_npu"], "lib/*/backends/triton_{vendor}"),
        (["backends/ascend", "backends/common"], None),
        (["backends/_iluvatar", "backends/_arm"], None),
    ],
)
def test_folders_for_other_hardware(tmp_path, folders, expected):
    files = dict.fromkeys(["lib/__init__.py", "tests/test_add.py", *(f"lib/{each}/add.py" for each in folders)], "")
    assert guessed(tmp_path, files).vendor_folder == expected
