"""The `build` setting, with a generated version file and a real C extension."""

import contextlib
import shutil

import pytest

from farm.errors import BadInput
from farm.git.repository import Repository
from farm.planning.planner import Planner
from jobs.machines.vendors import stand_ins
from jobs.runner import Runner
from results.model.runs import Side
from tests.library import found, preparing, still_open
from tests.one_job import PYTHON, outcomes, run_job
from tests.services import need

EXTENSION = """
#include <Python.h>
static PyObject *sign(PyObject *self, PyObject *unused) { return PyLong_FromLong(-1); }
static PyMethodDef methods[] = {{"sign", sign, METH_NOARGS}, {NULL}};
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "_native", NULL, -1, methods};
PyMODINIT_FUNC PyInit__native(void) { return PyModule_Create(&module); }
"""
SCRIPT = """
echo >> "{count}"
echo "VERSION = '$(cat VERSION)'" > mylib/_version.py
headers=$("$PYTHON" -c 'import sysconfig; print(sysconfig.get_path("include"))')
cc -shared -fPIC -I"$headers" csrc/native.c -o mylib/_native.so
"""
NEGATE = "from ._native import sign\nfrom ._version import VERSION\n\ndef negate(x):\n    return sign() * x\n"
BUILD = 'build = "sh -e build.sh"\nbuild_inputs = ["csrc", "VERSION"]'


@pytest.fixture
def count(tmp_path):
    return tmp_path / "builds"


@pytest.fixture
def built(library, count):
    library.write("csrc/native.c", EXTENSION).write("VERSION", "1.0").write("build.sh", SCRIPT.format(count=count))
    library.write("mylib/negate.py", NEGATE).set(f"processes = 2\n{BUILD}").commit()
    return library


def planned(library):
    repository = Repository(library.root)
    with preparing(repository, {"interpreter": "generic"}) as run:
        return Planner(repository, run, {}).planned(None)


def test_a_library_is_built_once_for_each_set_of_inputs_and_a_broken_build_is_no_pass(built, farm, count):
    need(shutil.which("cc"), "there is no C compiler")

    def judged(**request):
        built.commit()
        count.write_text("")
        return built.judge(farm, ops="negate", **request), len(count.read_text())

    assert (built.judge(farm, ops="negate").verdict, count.read_text()) == ("pass", "\n")  # The base has no build.
    built.edit("mylib/negate.py", "sign() * x", "x * sign()")
    report, builds = judged()
    assert (report.verdict, builds) == ("pass", 0)

    built.edit("csrc/native.c", "(-1)", "(-1 +)").edit("kernelfarm.toml", "sh -e build.sh", "true")
    report, builds = judged()
    assert (report.verdict, found(report), builds) == ("regressed", [("failure", None, "(build)", True)], 2)
    assert report.findings[0].message.startswith("the build failed: csrc/native.c:3:")

    built.edit("kernelfarm.toml", '"true"', '"sh -e build.sh"').git("commit", "--all", "--amend", "--no-edit")
    report, _ = judged()
    assert (report.verdict, [each.code for each in report.coded_problems]) == ("incomplete", ["build-failed"])

    built.edit("csrc/native.c", "(-1 +)", "(-1)")
    report, builds = judged()
    assert (report.verdict, still_open(report)) == ("pass", [])
    assert "On interpreter, the base's build failed, so the head was not compared with it." in report.notes

    built.edit("csrc/native.c", "(-1)", "(+1)")
    report, builds = judged(jobs="accuracy,coverage")  # With two processes, these jobs overlap.
    assert (found(report), builds) == ([("failure", "negate", "test_negate.py::test_negate", True)], 1)


@pytest.mark.parametrize(
    ("inputs", "file", "ops"),
    [
        (True, "csrc/amd/other.c", None),
        (True, "build.sh", None),
        (True, "setup.py", None),
        (True, "csrc/README.md", ()),
        (True, "examples/x.py", ()),
        (True, "mylib/double.py", ("double",)),
        (False, "csrc/amd/other.c", None),
        (False, "setup.py", None),
        (False, "docs/conf.py", ()),
        (False, "mylib/double.py", ("double",)),
    ],
)
def test_a_changed_input_selects_every_op_even_if_it_is_ignored(built, inputs, file, ops):
    built.edit(
        "kernelfarm.toml", 'build_inputs = ["csrc", "VERSION"]', 'build_inputs = ["csrc", "*.py", "!*/*.py"]' * inputs
    )
    built.set('ignore = ["csrc", "examples", "*.sh"]').commit()
    built.write(file, "def double(x):\n    return x\n").commit()
    assert planned(built).plans["interpreter"].ops == ops


def test_which_commit_says_how_the_head_is_built(built):
    def builds():
        built.commit()
        run = planned(built)
        return [(own.build, own.build_inputs) for own in map(run.settings_for, (Side.BASE, Side.HEAD))]

    old = "sh -e build.sh", ("csrc", "VERSION")
    built.edit("kernelfarm.toml", '["csrc", "VERSION"]', '["include", "csrc", "!csrc/native.c"]')
    assert builds() == [old, (old[0], ("include", "csrc", "VERSION"))]
    built.git("reset", "--hard", "HEAD^")
    built.edit("kernelfarm.toml", BUILD, "")
    assert builds() == [old, old]
    built.git("reset", "--hard", "HEAD^")
    built.git("mv", "build.sh", "make.sh")
    built.edit("kernelfarm.toml", "build.sh", "make.sh")
    assert builds() == [old, ("sh -e make.sh", old[1])]
    built.edit("kernelfarm.toml", 'build = "sh -e make.sh"', "")
    with pytest.raises(BadInput, match="build_inputs, but no build command"):
        builds()


def test_what_a_build_may_not_do(tmp_path):
    with contextlib.closing(Runner(stand_ins()["interpreter"], PYTHON, tmp_path)) as runner:

        def outcome(build, **settings):
            return outcomes(run_job(runner, "def test_it():\n    assert 0, 'wrong'", build=build, **settings))

        tracked = {"": "the build changed tests/test_it.py, which git tracks. It may only add files."}
        assert outcome("echo > tests/test_it.py") == tracked
        assert outcome("cd tests; echo > test_it.py", build_inputs=("lib",)) == tracked
        assert "No such file" in outcome("cd tests; cat test_it.py", build_inputs=("lib",))[""]
        assert outcome("exit 3") == {"": "the build failed: the process exited with status 3"}
        assert outcome("sleep 60 & sleep 60", build_timeout=0.1) == {"": "the build did not end within 0.1 s"}
        once = f"if [ ! -e '{tmp_path}/once' ]; then touch '{tmp_path}/once'; exit 1; fi"
        assert "wrong" in outcome(f"{once}; echo 'collect_ignore_glob = [\"*\"]' > tests/conftest.py")["test_it"]
