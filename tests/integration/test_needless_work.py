"""What a run leaves out: tools' tests, ops whose cases are all skipped, unaffected benchmarks, and new ops' bases."""

import pytest

from farm.git.repository import Repository
from farm.planning.first_jobs import first_jobs
from farm.planning.planner import Planner, observe
from farm.planning.sizing import UNKNOWN_SECONDS
from results.model.cases import Case
from results.model.job_kinds import JobKind
from results.model.runs import Side
from results.rules.line_coverage import CommitSource
from results.store.observations import Observations
from tests.library import preparing
from tests.plans import planned
from tests.records import case, comparison, results, tries
from tests.stepped_farm import SteppedFarm

NVIDIA = {"nvidia": "nvidia"}
TUNER = "import {0}\n\ndef tune(name):\n    return getattr({0}, name)\n"
TEST_HALVE = "@pytest.mark.halve\ndef test_halve():\n    mylib.halve(1)\n"


def test_the_tests_of_a_tool_that_takes_any_op_by_name_are_not_selected(library, tmp_path):
    library.write("src/flag_gems/__init__.py", "from .add import add\n")
    library.write("src/flag_gems/add.py", "def add():\n    return 1\n")
    library.write("src/flag_gems/tuner.py", TUNER.format("flag_gems"))
    library.write("conf/operators.yaml", "ops:\n- id: add\n- id: _fused\n").write("benchmark/conftest.py", "")
    library.write("tests/test_add.py", "import flag_gems\ndef test_it():\n    flag_gems.add()\n")
    library.write("tests/test_every_op.py", "import flag_gems\ndef test_it(name):\n    getattr(flag_gems, name)\n")
    for name in ("fused", "pretune"):
        library.write(f"tests/test_{name}.py", "from flag_gems.tuner import tune\ndef test_it(name):\n    tune(name)\n")
    library.commit()
    library.edit("src/flag_gems/add.py", "1", "2").commit()
    (tmp_path / "gems.toml").write_text('preset = "flaggems"')
    with preparing(repository := Repository(library.root), NVIDIA, config=tmp_path / "gems.toml") as run:
        assert Planner(repository, run, {}).planned(None).ops == {"nvidia": ("add", "every_op", "fused")}


def test_a_guessed_op_is_left_out_while_it_is_known_to_skip_every_case(library, database):
    library.write("mylib/tuner.py", TUNER.format("mylib") + "\ndef is_installed():\n    return False\n")
    test = "from mylib.tuner import *\n@pytest.mark.skipif(not is_installed())\ndef test_it(name):\n    tune(name)\n"
    library.test("tests/test_pretune.py", test).commit()
    code = CommitSource(blobs={"tests/test_pretune.py": library.git("rev-parse", "HEAD:tests/test_pretune.py")})
    its_case, observations = case("test_it", "pretune", "tests/test_pretune.py"), Observations(database)

    def record(outcomes, kinds=(JobKind.ACCURACY, JobKind.COVERAGE)):
        seen = observe([comparison(tries(its_case, outcomes), [], kind) for kind in kinds], code)
        observations.add("mylib", seen, is_sweep=False)

    def plan(file="mylib/negate.py", old="return ", new="return +"):
        return planned(library.edit(file, old, new), observations.of("mylib"))

    record("ss", [JobKind.ACCURACY])
    assert plan().ops["nvidia"] == ("negate", "pretune"), "its coverage job is not known to skip"
    record("ss")
    run = plan()
    assert run.ops == {"nvidia": ("negate",), "iluvatar": ("negate", "pretune")}
    assert run.notes == ("Left out on nvidia, where all their cases were skipped when they last ran: pretune.",)
    assert plan("mylib/tuner.py", "False", "True").ops["nvidia"] == ("pretune",)
    record("s.")
    assert plan().ops["nvidia"] == ("negate", "pretune")
    record("ss")
    library.edit("tests/test_pretune.py", "not is_installed()", "False").commit()
    assert plan().ops["nvidia"] == ("negate", "pretune"), "the record is of other tests"


def add_halve(library):
    library.write("mylib/halve.py", "def halve(x):\n    return x / 2\n").test("tests/test_halve.py", TEST_HALVE)
    return library.edit("mylib/__init__.py", "from .negate", "from .halve import halve\nfrom .negate")


def ops_by_job(library, side, **request):
    library.commit()
    with preparing(repository := Repository(library.root), NVIDIA, **request) as run:
        planner = Planner(repository, run, {})
        jobs = first_jobs(None, run if run.plans else planner.planned(None), planner, None)
        return {job.task.kind: job.task.ops and sorted(job.task.ops) for job in jobs if job.side is side}


def base_jobs(library, **request):
    return ops_by_job(library, Side.BASE, **request)


def with_benchmarks(library):
    library.set('benchmarks = ["benchmarks"]').write("tests/shapes.py", "SIZE = 1\n")
    library.edit("tests/test_negate.py", "import mylib\n", "import mylib\nfrom tests.shapes import SIZE\n")
    library.edit("tests/test_negate.py", "ones(1)", "ones(SIZE)")
    for op in ("double", "negate"):
        library.test(f"benchmarks/test_{op}.py", f"def test_speed():\n    mylib.{op}(1)\n")
    library.commit()
    return library


@pytest.mark.parametrize(
    ("edit", "options", "timed"),
    [
        (None, {}, None),
        (("mylib/double.py", "x * 2", "x + x"), {}, ["double"]),
        (("mylib/negate.py", "-x", "0 - x"), {}, ["negate"]),
        (("benchmarks/test_negate.py", "(1)", "(2)"), {}, ["negate"]),
        (("tests/shapes.py", "1", "2"), {}, ["negate"]),
        (None, {"ops": "negate"}, ["negate"]),
        (None, {"jobs": "performance"}, ["negate"]),
    ],
)
def test_an_op_whose_test_alone_changed_is_not_timed(library, edit, options, timed):
    with_benchmarks(library).edit("tests/test_negate.py", "== -1", "< 0")
    jobs = ops_by_job(library.edit(*edit) if edit else library, Side.HEAD, **options)
    assert jobs.get("performance") == timed
    assert ["negate" in jobs.get(kind, ()) for kind in ("accuracy", "coverage")] == ["jobs" not in options] * 2


@pytest.mark.parametrize("user", ["benchmarks/test_negate.py", "benchmarks/inputs.py", "tests/test_double.py"])
def test_an_op_is_timed_if_its_benchmark_uses_the_changed_test_file(library, user):
    with_benchmarks(library).write("tests/test_negate.py", "import mylib\nN = 1\ndef test_it():\n    mylib.negate(N)\n")
    library.write(user, "def size():\n    from tests.test_negate import N\n    return N\n")
    benchmark = f"import {user[:-3].replace('/', '.')} as inputs\ndef test_speed():\n    inputs.size()\n"
    library.write("benchmarks/negate_test.py", benchmark).commit()
    assert "negate" in ops_by_job(library.edit("tests/test_negate.py", "N = 1", "N = 2"), Side.HEAD)["performance"]


def test_an_untimed_op_costs_less_of_the_budget(library):
    with_benchmarks(library).edit("tests/test_negate.py", "== -1", "< 0").edit("tests/test_double.py", "x + x", "2 * x")
    run = planned(library, budget=2 * 2 * 2 * UNKNOWN_SECONDS)  # Two jobs, two sides and two ops.
    assert run.ops["nvidia"] == ("double", "negate")
    note = "These ops are not timed on nvidia, iluvatar, because only their tests changed: double, negate."
    assert run.notes == (note,)


def test_the_base_runs_only_what_it_has(library):
    library.set('benchmarks = ["benchmarks"]').write("benchmarks/conftest.py", "").commit()
    assert base_jobs(add_halve(library).test("benchmarks/test_halve.py", TEST_HALVE)) == {}

    library.test("benchmarks/test_negate.py", "def test_speed():\n    mylib.negate(1)\n")
    assert base_jobs(library) == {"accuracy": ["negate"], "coverage": ["negate"]}

    library.edit("mylib/double.py", "x * 2", "x + x").write("mylib/triple.py", "def triple(x):\n    return 3 * x\n")
    library.write("tests/test_triple.py", "from mylib.triple import triple\ndef test_it():\n    triple(1)\n")
    assert base_jobs(library, jobs="accuracy") == {"accuracy": ["double"]}


@pytest.mark.parametrize(
    "files",
    [
        {"tests/test_more.py": "@pytest.mark.halve\ndef test_old():\n    pass"},
        {"tests/more/halve_test.py": "def test_old():\n    pass"},
        {"tests/marks.py": "HALVE = pytest.mark.halve"},
        {"tests/test_more.py": "@getattr(pytest.mark, input())\ndef test_old():\n    pass"},
        {"conftest.py": "def pytest_itemcollected(item):\n    item.add_marker(item.name)"},
        {"kernelfarm.toml": None},
    ],
)
def test_the_base_runs_an_op_that_it_may_have(library, files):
    for file, text in files.items():
        library.test(file, text) if text else library.set('conformance = { module = "mylib", when = "always" }')
    library.commit()
    assert base_jobs(add_halve(library), jobs="accuracy", ops="halve") == {"accuracy": ["halve"]}


def test_the_base_runs_both_names_of_a_renamed_op(library):
    library.edit("tests/test_negate.py", "mark.negate", "mark.minus").write("mylib/minus.py", "")
    assert base_jobs(library, jobs="accuracy") == {"accuracy": ["minus", "negate"]}


@pytest.mark.parametrize(
    ("outcome", "base_imports", "verdict", "sides"),
    [
        (".", True, "pass", ["head"]),
        ("F", True, "regressed", ["head", "base", "head"]),
        ("F", False, "incomplete", ["head", "base", "head"]),
    ],
)
def test_a_new_op_needs_the_base_only_if_it_fails(start, library, outcome, base_imports, verdict, sides):
    class Farm(SteppedFarm):
        def answer(self, job, run):
            if job.side is Side.HEAD:
                return results(tries(case("test_halve", "halve", "tests/test_halve.py"), outcome * job.task.rounds))
            return results([] if base_imports else tries(Case(id="tests/conftest.py", file="tests/conftest.py"), "F"))

    farm = start(Farm)
    submission = farm.submit(add_halve(library).commit(), ops=None, jobs=(JobKind.ACCURACY,))
    farm.settle()
    assert (farm.report(submission).verdict, [job.side for job, _ in farm.done]) == (verdict, sides)
