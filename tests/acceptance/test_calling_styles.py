"""However a library offers an op, and whatever it takes and returns, the test's call of it is replayed."""

import pytest

from tests.acceptance.test_replays import LAYOUTS, add_op, variations, with_replays
from tests.library import Library

HEADER = "import dataclasses, enum, typing\n"
# The first ignores strides.
HELPERS = {"wrong": "launch(x, torch.empty(x.shape))", "right": "right(x)"}
TEST = """
import mylib.reference, numpy
import triton.language as tl
from mylib.op_{op} import *

@pytest.mark.{op}
def test_it():
    x = torch.randn(5, 8)
    want = x * 2
    torch.testing.assert_close(CALL, want)
"""
PLAIN = "def OP(x, *options):\n    return _double(x)\n"
TWO_RESULTS = """
class Both(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return FIRST, right(x)

    @staticmethod
    def backward(ctx, first, second):
        return _double(second)
"""
# With each source is the test's call. All ops of one style have equal code objects, which must not be confused.
STYLES = {
    "custom_op": (
        '@torch.library.custom_op("mylib::OP", mutates_args=())\n'
        "def OP(x: torch.Tensor) -> torch.Tensor:\n    return _double(x)",
        "torch.ops.mylib.OP(x)",
    ),
    "same_name": ("def forward(x):\n    return _double(x)", "forward(x)"),
    "after_its_reference": (PLAIN, "(mylib.reference.OP(x), OP(x))[1]"),
    "static_method": ("class Ops:\n    @staticmethod\n    def run(x):\n        return _double(x)", "Ops.run(x)"),
    "callable_object": (
        "class Op:\n    def __init__(self, run):\n        self.run = run\n"
        "    def __call__(self, x):\n        return self.run(x)\n"
        "other, OP = Op(right), Op(_double)",
        "OP(x)",
    ),
    "layer": (f"{PLAIN}class Layer(torch.nn.Module):\n    def forward(self, x):\n        return OP(x)", "Layer()(x)"),
    "dicts": ("def OP(given):\n    return {'y': _double(given['x'])}", "OP({'x': x})['y']"),
    "dataclasses": (
        "@dataclasses.dataclass\nclass Box:\n    x: torch.Tensor\ndef OP(box):\n    return Box(_double(box.x))",
        "OP(Box(x)).x",
    ),
    "options": (
        f"{PLAIN}class Mode(enum.Enum):\n    FAST = 'fast'\nclass Tile(typing.NamedTuple):\n    rows: int",
        "OP(x, Mode.FAST, Tile(4), slice(1, None), numpy.int64(3), tl.bfloat16)",
    ),
    "second_gradient": (TWO_RESULTS.replace("FIRST", "right(x)"), "Both.apply(x.requires_grad_())[1]"),
    "indices_first": (TWO_RESULTS.replace("FIRST", "x.argmax()"), "Both.apply(x.requires_grad_())[1]"),
}
# These are right, although an inner function relies on its caller for a contiguous operand.
PREPARED = {
    "by_a_layer": (
        "class Layer(torch.nn.Module):\n    def forward(self, x):\n        return _double(x.contiguous())",
        "Layer()(x)",
    ),
    "by_a_method": (
        f"{PLAIN}class Plain:\n    def run(self, x):\n        return OP(x.contiguous())",
        "Plain().run(x)",
    ),
}


def add_style(library, op, source, call, helper):
    source = f"{HEADER}def _double(x):\n    return {helper}\n{source.replace('OP', op)}\n"
    add_op(library, op, "", TEST.replace("CALL", call.replace("OP", op)), source)


@pytest.fixture(scope="module")
def report(farm, tmp_path_factory):
    library = Library(tmp_path_factory.mktemp("styles") / "library")
    with_replays(library, "replay = { ops = 50, seconds = 600 }").commit()
    for style, (source, call) in STYLES.items():
        for name, helper in HELPERS.items():
            add_style(library, f"{name}_{style}", source, call, helper)
    references = (f"def {name}_after_its_reference(x):\n    return x * 2\n" for name in HELPERS)
    library.write("mylib/reference.py", "".join(references))
    for op, (source, call) in PREPARED.items():
        add_style(library, op, source, call, HELPERS["wrong"])
    library.commit()
    return library.judge(farm, ops=None)


def checks_of(report, op):
    assert [(each.passed, each.failed) for each in report.ops if each.op == op] == [(1, 0)]
    return next(each for each in report.checks if each.op == op)


@pytest.mark.parametrize("style", STYLES)
def test_a_fault_is_found_and_a_right_op_agrees(report, style):
    assert [variations(report, f"{name}_{style}") for name in HELPERS] == [LAYOUTS, set()]
    checks = checks_of(report, f"right_{style}")
    assert checks.agreeing
    assert checks.tests_notice


def test_a_message_names_an_arguments_class_and_the_script_imports_it(report):
    finding = next(each for each in report.findings if each.op == "wrong_options")
    assert "Mode('fast'), Tile(rows=4), slice(1, None, None), 3, bfloat16)" in finding.message
    assert "import_module('mylib.op_wrong_options').Mode('fast')" in finding.detail


@pytest.mark.parametrize("op", PREPARED)
def test_an_inner_function_is_not_replayed_without_its_caller(report, op):
    assert checks_of(report, op).not_replayed
    assert variations(report, op) == set()
