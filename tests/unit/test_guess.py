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
