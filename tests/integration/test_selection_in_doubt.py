"""Where one op depends on another file in a way that no plain import shows, a change must still select it."""

import pytest

from tests.library import Library
from tests.plans import selected

HELPER = "def amount():\n    return 1\n\nSCALE = 1\n"


@pytest.fixture
def library(tmp_path):
    """`double` uses the helper plainly. Each test gives `negate` its own way of depending on it."""
    made = Library(tmp_path / "lib").write("mylib/helper.py", HELPER)
    made.edit(
        "mylib/double.py", "    return out", "    from . import helper\n    return out * helper.amount() * helper.SCALE"
    )
    return made


def negating(library, expression, prelude=""):
    library.write(
        "mylib/negate.py", f"import importlib, sys\n{prelude}\ndef negate(x):\n    return -x * {expression}\n"
    )
    library.commit()
    return library


@pytest.mark.parametrize("condition", ['torch.Tensor.__name__ == "Tensor"', '__name__ != "__main__"'])
def test_only_a_main_block_is_left_out(library, condition):
    negating(library, "SIGN", f"import torch\nif {condition}:\n    SIGN = 1\nif __name__ == '__main__':\n    print(1)")
    assert selected(library.edit("mylib/negate.py", "SIGN = 1", "SIGN = 2"))["nvidia"] == {"negate"}
    assert selected(library.edit("mylib/negate.py", "print(1)", "print(2)"))["nvidia"] == set()


@pytest.mark.parametrize(
    "statement",
    [
        "config.MODE = 9",
        "setattr(config, 'MODE', 9)",
        "config.set_mode(9)",
        "DONE = config.set_mode(9)",
        "config.TABLE['key'] = 9",
        "config.TABLE.update(key=9)",
        "for config.MODE in [9]:\n    pass",
    ],
)
def test_what_a_file_sets_at_import_selects_the_readers(library, statement):
    library.write(
        "mylib/config.py", "MODE = 1\nTABLE = {'key': 1}\ndef set_mode(mode):\n    global MODE\n    MODE = mode"
    )
    library.edit("mylib/double.py", "import torch\n", "import torch\nfrom . import config\n")
    negating(library, "config.MODE * config.TABLE['key']", "from . import config")
    assert "negate" in selected(library.edit("mylib/double.py", "@triton.jit", f"{statement}\n@triton.jit"))["nvidia"]


@pytest.mark.parametrize(
    ("assignment", "read", "ops"),
    [
        ("if STATE is None: STATE = dict(size=1)", "state(1)", {"double"}),
        ("if STATE is None: STATE = dict(size=1)", "STATE", {"double", "negate"}),
        ("if STATE is None: STATE = dict(size=size)", "state(1)", {"double", "negate"}),
        ("if STATE is None: STATE = dict(size=1)\n    if size > 1: STATE = {}", "state(1)", {"double", "negate"}),
        ("if STATE is None: STATE = dict(size=1)\n    STATE['size'] += size", "state(1)", {"double", "negate"}),
        ("if STATE is None: STATE = dict(size=1)\n    STATE[size] = 1", "state(1)", {"double", "negate"}),
        ("if STATE is None: STATE = list()\n    STATE.append(size)", "state(1)", {"double", "negate"}),
        (
            "if STATE is None: STATE = list()\nif True:\n  def state(size):\n    global STATE\n    STATE = [size]",
            "state(1)",
            {"double", "negate"},
        ),
    ],
)
def test_a_new_call_affects_no_other_caller_if_it_only_creates_a_singleton(library, assignment, read, ops):
    library.write(
        "mylib/lazy.py", f"STATE = None\ndef state(size):\n    global STATE\n    {assignment}\n    return STATE"
    )
    library.edit("mylib/double.py", "import torch\n", "import torch\nfrom . import lazy\n")
    negating(library, f"len(lazy.{read})", "from . import lazy")
    assert (
        selected(library.edit("mylib/double.py", "    return out", "    lazy.state(2)\n    return out"))["nvidia"]
        == ops
    )


@pytest.mark.parametrize(("marker", "ops"), [("negate", {"negate"}), ("slow", {"double", "negate"})])
def test_a_test_in_a_file_that_pytest_collects_only_on_request_selects_its_markers_op(library, marker, ops):
    library.write("tests/slow_tests.py", "import pytest\n").commit()
    library.write("tests/slow_tests.py", f"import pytest\n@pytest.mark.{marker}\ndef test_more():\n    assert 1\n")
    assert selected(library)["nvidia"] == ops


@pytest.mark.parametrize(("old", "new"), [("return 1", "return 2"), ("SCALE = 1", "SCALE = 2")])
@pytest.mark.parametrize(
    "module",
    [
        "importlib.import_module('.helper', __package__)",
        "importlib.import_module(f'{__package__}.helper')",
        "importlib.import_module('mylib.' + 'repleh'[::-1])",
        "sys.modules['mylib.helper']",
        "load('helper')",
    ],
)
def test_a_module_that_is_loaded_by_name(library, module, old, new):
    prelude = "def load(name):\n    return importlib.import_module(f'mylib.{name}')"
    negating(library, f"{module}.amount() * {module}.SCALE", prelude)
    assert selected(library.edit("mylib/helper.py", old, new))["nvidia"] == {"double", "negate"}


def test_an_entry_of_a_data_file_that_is_read_by_a_computed_key(library):
    reading = "import json, pathlib\nTABLE = json.loads((pathlib.Path(__file__).parent / 'sizes.json').read_text())\n"
    library.write("mylib/sizes.json", '{"small": 1, "large": 1}').write("mylib/sizes.py", reading)
    library.edit(
        "mylib/double.py", "    return out", "    from .sizes import TABLE\n    TABLE['small']\n    return out"
    )
    negating(library, "max(TABLE.values())", "from .sizes import TABLE")
    assert selected(library.edit("mylib/sizes.json", '"small": 1', '"small": 2'))["nvidia"] == {"double", "negate"}


@pytest.mark.parametrize(
    ("prelude", "on_iluvatar"),
    [
        ("from .nvidia import sign", {"negate"}),
        ("from .iluvatar import sign", {"negate"}),
        ("sign = int\nif sys.argv[0] == 'nvidia':\n    from .nvidia import sign", set()),
    ],
)
def test_a_vendors_file_that_other_vendors_import(library, prelude, on_iluvatar):
    library.write("mylib/nvidia.py", "def sign():\n    return 1\n")
    library.write("mylib/iluvatar.py", "from .nvidia import sign\n" * ("iluvatar" in prelude))
    negating(library, "sign()", prelude)
    assert selected(library.edit("mylib/nvidia.py", "1", "2")) == {"nvidia": {"negate"}, "iluvatar": on_iluvatar}
