"""Plans for a library that registers its models and backends at import, and that exports names at run time."""

import pytest

from tests.library import Library
from tests.plans import selected

EVERYTHING = {"add", "mul", "model_a", "model_b", "by_name", "tuner", "lazy", "scale"}
MODEL = """
    from transformers import AutoConfig, AutoModel
    from ...ops.OP import OP

    class Config:
        model_type = "OP"

    class Model:
        def forward(self):
            return OP()

    AutoConfig.register(Config.model_type, Config)
    AutoModel.register(Config, Model)
"""
FILES = {
    "pyproject.toml": '[project]\nversion = "1"\n[tool.pytest.ini_options]\naddopts = "-q"\n',
    "setup.py": "setup(version='1')",
    "mylib/__init__.py": '__version__ = "1"\n',
    "mylib/dispatch.py": """
        class Registry:
            by_name = {}

            def __init__(self, name):
                Registry.by_name[name] = self

            def register(self, backend):
                self.backend = backend

        def dispatch(name):
            return Registry.by_name[name]

        def helper():
            return 0
    """,
    "mylib/ops/add.py": "from ..dispatch import dispatch\n@dispatch('add')\ndef add():\n    return 1\n",
    "mylib/ops/mul.py": "from ..dispatch import dispatch, helper\n@dispatch('mul')\ndef mul():\n    helper()\n",
    "mylib/tuner.py": "from .dispatch import dispatch\ndef tune(name):\n    return dispatch(name)\n",
    "mylib/backends/add/__init__.py": """
        from ...dispatch import Registry
        from .triton_ascend import Ascend
        from .fast import Fast

        backends = Registry("add")
        backends.register(Ascend())
        backends.register(Fast())
    """,
    "mylib/backends/add/fast.py": "class Fast:\n    block = 1\n",
    "mylib/backends/add/triton_ascend/__init__.py": """
        from .shared import BLOCK

        class Ascend:
            def add(self):
                from .kernel import kernel
                return kernel(BLOCK)
    """,
    "mylib/backends/add/triton_ascend/kernel.py": "def kernel(block):\n    return 1\n",
    "mylib/backends/add/triton_ascend/shared.py": "BLOCK = 1\n",
    "mylib/backends/mul/__init__.py": "from ...dispatch import Registry\nclass Own:\n    block = 1\n"
    "Registry('mul').register(Own())\n",
    "mylib/models/a/__init__.py": MODEL.replace("OP", "add"),
    "mylib/models/b/__init__.py": MODEL.replace("OP", "mul"),
    "mylib/norms/__init__.py": """
        import importlib, plugins
        from .plain import Scale

        def choose():
            for name, value in plugins.chosen().items():
                globals()[name] = value

        def __getattr__(name):
            if name == "Lazy":
                return getattr(importlib.import_module("mylib.norms.heavy"), name)

        choose()
    """,
    "mylib/norms/plain.py": "class Scale:\n    factor = 1\n",
    "mylib/norms/heavy.py": "class Lazy:\n    factor = 1\n",
    "mylib/norms/tiles/__init__.py": "from .scale import Scale\n",
    "mylib/norms/tiles/scale.py": "import cuda.tile as ct\nclass Scale:\n    def run(self):\n        y = 1\n",
}
TESTS = {
    "add": ("from mylib.ops.add import add", "add()"),
    "mul": ("from mylib.ops.mul import mul", "mul()"),
    "tuner": ("from mylib.tuner import tune", "tune(input())"),
    "model_a": ("from mylib.models.a import Config, AutoModel", "AutoModel.from_config(Config())"),
    "model_b": ("from mylib.models.b import Config, AutoModel", "AutoModel.from_config(Config())"),
    "by_name": ("import transformers", "transformers.AutoConfig.for_model(input())"),
    "scale": ("from mylib.norms import Scale", "Scale()"),
    "lazy": ("from mylib.norms import Lazy", "Lazy()"),
}
OF_ADD = {"add", "model_a", "by_name"}
ADD_BACKENDS = "mylib/backends/add/"


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    library = Library(tmp_path_factory.mktemp("packages") / "lib").set('vendor_folder = "mylib/*/triton_{vendor}"')
    library.remove("mylib/double.py", "mylib/negate.py", "tests/test_double.py", "tests/test_negate.py")
    for file, text in FILES.items():
        library.write(file, text)
    for op, (imports, call) in TESTS.items():
        library.write(f"tests/test_{op}.py", f"{imports}\ndef test_it():\n    {call}\n")
    return library, library.commit()


@pytest.fixture
def library(made):
    made[0].git("reset", "--hard", made[1])
    return made[0]


@pytest.mark.parametrize(
    ("file", "old", "new", "expected"),
    [
        ("mylib/ops/add.py", "1", "2", OF_ADD),
        ("mylib/models/b/__init__.py", "return mul()", "return -mul()", {"model_b", "by_name"}),
        ("mylib/models/b/__init__.py", "(Config, Model)", "(Config, Model, exist_ok=True)", {"model_b", "by_name"}),
        ("mylib/models/b/__init__.py", "(Config, Model)", "('llama', Model)", EVERYTHING),
        (ADD_BACKENDS + "fast.py", "1", "2", OF_ADD | {"tuner"}),
        (ADD_BACKENDS + "triton_ascend/kernel.py", "1", "2", set()),
        (ADD_BACKENDS + "triton_ascend/shared.py", "1", "2", OF_ADD | {"tuner"}),
        ("mylib/backends/mul/__init__.py", "1", "2", {"mul", "model_b", "by_name", "tuner"}),
        ("mylib/norms/plain.py", "1", "2", {"scale"}),
        ("mylib/norms/heavy.py", "1", "2", {"lazy"}),
        ("mylib/norms/tiles/scale.py", "1", "ct.add(1, 1)", {"scale"}),
        ("mylib/norms/tiles/scale.py", "y = 1", "ct.clear(self)", {"scale"}),
        ("mylib/norms/tiles/scale.py", "y = 1", "ct.OPTIONS.add(1)", EVERYTHING),
        ("mylib/norms/plain.py", "class", "from ..dispatch import helper\nclass", {"scale"}),
        ("mylib/__init__.py", "1", "2", set()),
        ("setup.py", "1", "2", set()),
        ("pyproject.toml", "1", "2", set()),
        ("pyproject.toml", "-q", "-k nothing", EVERYTHING),
        ("pyproject.toml", "[project]", "[project", EVERYTHING),
    ],
)
def test_an_edit_selects(library, file, old, new, expected):
    assert selected(library.edit(file, old, new))["nvidia"] == expected


def test_a_version_or_a_packaging_file_selects_the_ops_that_read_it(library):
    library.write(
        "tests/test_about.py", "import mylib\ndef test_it():\n    mylib.__version__, ROOT / 'setup.py'"
    ).commit()
    assert selected(library.edit("mylib/__init__.py", "1", "2"))["nvidia"] == {"about"}
    assert selected(library.edit("setup.py", "1", "2"))["nvidia"] == {"about"}


@pytest.mark.parametrize("patch", ["monkeypatch.setattr(all_ops, 'mul', 0)", "mock.patch.object(all_ops, 'mul')"])
def test_a_test_that_patches_one_name_does_not_use_the_whole_module(library, patch):
    library.write("mylib/all_ops.py", "from .ops.add import add\nfrom .ops.mul import mul")
    library.write(
        "tests/test_patched.py", f"from mylib import all_ops\ndef test_it(monkeypatch):\n    {patch}"
    ).commit()
    assert selected(library.edit("mylib/ops/add.py", "1", "2"))["nvidia"] == OF_ADD
    assert "patched" in selected(library.edit("mylib/ops/mul.py", "helper()", "pass"))["nvidia"]


@pytest.mark.parametrize(("more_ops", "expected"), [(0, {"scale", "version"}), (9, {"scale"})])
def test_a_loader_that_runs_when_a_large_library_is_imported_is_shared_code(library, more_ops, expected):
    library.write("mylib/__init__.py", "VERSION = 1\ndef load(name):\n    __import__(name)\nload(input())")
    library.write("tests/test_version.py", "import mylib\ndef test_it():\n    mylib.VERSION")
    for number in range(more_ops):
        library.write(f"tests/test_op{number}.py", "def test_it(): pass")
    library.commit()
    assert selected(library.edit("mylib/norms/plain.py", "1", "2"))["nvidia"] == expected


def test_a_name_that_completes_a_modules_path_does_not_stand_for_other_files_of_that_name(library):
    library.write("mylib/load.py", "def load(name):\n    return __import__(f'mylib.extras.{name}')")
    library.write("mylib/extras/add.py", "BLOCK = 1")
    library.write("tests/test_extra.py", "from mylib.load import load\ndef test_it():\n    load('add')").commit()
    assert selected(library.edit("mylib/extras/add.py", "1", "2"))["nvidia"] == {"extra"}
    assert selected(library.edit("mylib/ops/add.py", "1", "2"))["nvidia"] == OF_ADD
