import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from farm.adoption.guess import guess
from farm.config.library_file import parse
from farm.config.toml_file import MAX_BYTES
from farm.errors import BadInput
from results.model.settings import Conformance, Settings

CLEAN = 'name = "lib"  # café\nsource = ["src/lib"]\ntests = ["lib/tests"]\n'
EXPECTED = Settings(name="lib", source=("src/lib",), tests=("lib/tests",))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_however_it_was_saved(encoding, newline):
    assert parse(CLEAN.replace("\n", newline).encode(encoding), "file") == EXPECTED


@pytest.mark.parametrize("spelling", [r"['lib\tests']", r'["lib\\tests"]', r'["lib\tests"]', '"./lib/tests/"'])
def test_however_a_path_is_spelled(spelling):
    assert parse(CLEAN.replace('["lib/tests"]', spelling).encode(), "file") == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "timout = 5", "unknown key 'timout'. Did you mean 'timeout'?"),
        (CLEAN + "[tool]", "unknown key 'tool'. The keys are name, source"),
        (CLEAN + "timeout = -1", "timeout = -1: expected a number of seconds"),
        (CLEAN + "timeout = nan", "expected a number of seconds"),
        (CLEAN + "timeout = true", "expected a number of seconds"),
        (CLEAN + "least_change = 2", 'like 0.02, or a percentage like "2%"'),
        (CLEAN + 'least_change = "0%"', "between 0 and 1"),
        (CLEAN + 'same_code = "no"', "expected true or false"),
        (CLEAN + 'ops = "files"', "ops = 'files': expected 'marker' or 'file'"),
        (CLEAN + 'benchmarks = ["../other"]', "inside it"),
        (CLEAN + 'benchmarks = ["C:/bench"]', "relative"),
        (CLEAN + 'scripts.commands.add = "python run.py"', "a command starts with a script's path"),
        (CLEAN + 'scripts.commands.add = "../run.py"', "inside it"),
        (CLEAN + 'scripts.commands.add = "run.py \'a"', "No closing quotation"),
        (CLEAN + 'scripts.commands.add = "run.py"', "runs run.py, so add that file or its folder to `benchmarks`"),
        (CLEAN + "scripts.sizes = 0", "a whole number from 1"),
        (CLEAN + 'ignore = ["!docs"]', "is an exception to the list's other patterns"),
        (CLEAN + 'ignore = ["docs", "!../docs"]', "inside it"),
        (CLEAN + 'fail_on = ["failure"]', "expected some of drift, spill, weak-test, changed-test, coverage-drop"),
        (CLEAN + r'benchmarks = ["a\speed"]', "Write paths with /"),
        (CLEAN + "ops = \u201cfile\u201d", "Use straight quotes"),
        (CLEAN.replace('"lib"', '"../up"'), "name = '../up'"),
        ("", "it needs name and source and tests"),
        pytest.param("a = " + "[" * 5000, "nested too deeply", id="deep"),
        pytest.param("#" * (MAX_BYTES + 1), "larger than", id="large"),
    ],
)
def test_errors_name_the_file_and_the_cause(text, message):
    with pytest.raises(BadInput, match=r"^my\.toml: ") as error:
        parse(text.encode(), "my.toml")
    assert message in str(error.value)


@pytest.mark.parametrize("spelling", ["0.05", '"5%"', '"5.0 %"'])
def test_however_the_least_change_is_spelled(spelling):
    assert parse(f"{CLEAN}least_change = {spelling}".encode(), "file").least_change == 0.05


@given(st.integers(0, len(CLEAN)), st.binary(max_size=6))
def test_a_damaged_file_is_read_or_refused(place, damage):
    with contextlib.suppress(BadInput):
        assert parse(CLEAN.encode()[:place] + damage + CLEAN.encode()[place:], "file").name


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            {
                "src/gems/__init__.py": "",
                "src/gems/ops/__init__.py": "",
                "tests/a/test_x.py": "@pytest.mark.x",
                "benchmark/test_x.py": "@pytest.mark.x",
            },
            Settings(name="gems", source=("src/gems",), tests=("tests",), benchmarks=("benchmark",)),
        ),
        (
            {"ops.py": "", "setup.py": "", "test_ops.py": "@pytest.mark.skip"},
            Settings(name="ops", source=("ops.py",), tests=("test_ops.py",), ops="file"),
        ),
    ],
)
def test_init_guesses(tmp_path, files, expected):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert parse(guess(tmp_path, list(files)).encode(), "guess") == expected


def test_accents_as_a_mac_saves_them():
    assert parse(CLEAN.replace('"lib"', '"cafe\u0301"').encode(), "file").name == "café"


def test_conformance_needs_one_way_to_call_ops_and_a_preset_has_one():
    def read(text):
        return parse(f'preset = "flaggems"\n[conformance]\n{text}'.encode(), "file").conformance

    assert read('when = "never"') == Conformance(context="flag_gems.use_gems", when="never")
    assert read('module = "a.b"\nops = { x = "abs", y = [] }') == Conformance(
        module="a.b", ops=(("x", ("abs",)), ("y", ()))
    )
    for text, words in {
        'module = "a"\ncontext = "a.b"': "either module",
        'context = "enabled"': "either module",
        'module = "a; import os"': "a Python name",
        'wen = "never"': "Did you mean 'when'",
    }.items():
        with pytest.raises(BadInput, match=words):
            read(text)
