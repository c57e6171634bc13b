"""Guesses a library's settings from the files in its working tree."""

import json
import posixpath
import re
from collections.abc import Iterable
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any

from farm.adoption.comparators import find_comparators
from farm.adoption.op_names import guess_op_names
from farm.adoption.packaging_files import PROJECT_FILES, declared_packages, declared_test_paths
from farm.adoption.scripts import FoundScripts, find_scripts
from farm.adoption.unused_files import guess_ignore, guess_vendor_folder
from farm.config.library_file import parse
from farm.config.presets import PRESETS
from farm.errors import BadInput
from jobs.probe.library_imports import CONTAINERS
from jobs.probe.ops import NOT_OPS, TEST_FILE, markers_in_text
from results.model.settings import Settings, is_inside

SUITE_FOLDER = re.compile(r"tests?|testing|bench(marks?|es)?|perf")
NOT_SOURCE = (
    *("bench", "benches", "benchmark", "benchmarks", "build", "doc", "docs", "examples", "scripts", "test", "tests"),
    *("third_party", "tools", "conftest.py", "noxfile.py", "setup.py"),
)
OPS_COMMENTS = {"marker": "@pytest.mark.OP names the op", "file": "test_OP.py names the op"}


def guess(root: Path, files: list[str]) -> str:
    """Returns the text of a kernelfarm.toml. `files` has all the library's files, by their paths from `root`."""
    for name, preset in PRESETS.items():
        if f"{preset.settings['source'][0]}/__init__.py" in files:
            return f'preset = "{name}"\n'
    python = _own_python_files(root, files)
    text = _layout_settings(root, python)
    return text + _selection_settings(root, files, python, parse(text.encode(), "the guessed settings"))


def _selection_settings(root: Path, files: list[str], python: list[str], settings: Settings) -> str:
    """The settings that keep a change from selecting more than it can affect."""
    settings = replace(settings, vendor_folder=guess_vendor_folder(python, settings.source))
    op_names, ignore_ops = guess_op_names(root, python, settings) if settings.ops == "file" else ({}, [])
    lines = [
        setting("vendor_folder", settings.vendor_folder),
        setting("ignore", guess_ignore(root, files, settings), "no source or test mentions these"),
        setting("ignore_ops", ignore_ops, "tests of the whole library, which never run"),
        *(setting(f"op_names.{op}", names) for op, names in op_names.items()),
    ]
    return "".join(lines)


def _layout_settings(root: Path, python: list[str]) -> str:
    texts = {path: (root / path).read_text(errors="replace") for path in python if TEST_FILE.search(path)}
    tests, benchmarks = _suites(root, texts)
    source = _source(root, python, tests + benchmarks)
    name = re.sub(r"[^\w.+-]+", "-", PurePosixPath(source[0]).stem if len(source) == 1 else root.name).strip(".+-")
    values: dict[str, Any] = {"name": name[:60] or "library", "source": source, "tests": tests}
    scripts = find_scripts(root, python, source, tests, benchmarks)
    values["benchmarks"] = scripts.benchmarks
    values["comparators"] = find_comparators(root, python, source, tests)
    marked = [text for text in texts.values() if set(markers_in_text(text)) - NOT_OPS]
    values["ops"] = "marker" if 2 * len(marked) >= len(texts) else "file"
    lines = [setting(key, value, OPS_COMMENTS[value] if key == "ops" else "") for key, value in values.items()]
    return "".join(lines + _script_settings(scripts))


def _script_settings(scripts: FoundScripts) -> list[str]:
    lines = [setting(f"scripts.commands.{json.dumps(op)}", own) for op, own in scripts.commands.items()]
    advice = "times something too. To run it, add it to `benchmarks` and `scripts.commands`."
    return lines + [f"# {json.dumps(path)} {advice}\n" for path in scripts.others]


def setting(key: str, value: Any, comment: str = "") -> str:
    """One line of the file, or nothing for an empty value."""
    return f"{key} = {json.dumps(value, ensure_ascii=False)}{comment and f'  # {comment}'}\n" if value else ""


def _own_python_files(root: Path, files: list[str]) -> list[str]:
    """Leaves out hidden folders. It leaves out nested projects too, unless the library seems to be one of them."""
    python = [path for path in files if path.endswith(".py") and not re.search(r"(^|/)\.|site-packages/", path)]
    python = [path for path in python if (root / path).is_file()]
    folders = {folder for folder, name in map(posixpath.split, files) if folder and name in PROJECT_FILES}
    others = [folder for folder in folders if f"{folder}/__init__.py" not in python and folder not in CONTAINERS]
    own = [path for path in python if not is_inside(path, others)]
    has_source = any(not TEST_FILE.search(path) and not is_inside(path, NOT_SOURCE) for path in own)
    return own if has_source and any(map(TEST_FILE.search, own)) else python


def _suites(root: Path, texts: dict[str, str]) -> tuple[list[str], list[str]]:
    """The folders of tests, and those of benchmarks that pytest runs. `texts` has the text of each test file."""
    suites = _outermost(map(_suite_of, texts))
    times = {path for path, text in texts.items() if re.search("do_bench|farm_bench", text)}
    benchmarks = [
        suite
        for suite in suites
        if re.search("bench|perf", suite) or all(path in times for path in texts if is_inside(path, [suite]))
    ]
    if not (tests := [suite for suite in suites if suite not in benchmarks]):
        raise BadInput(f"no tests found in {root}: there is no file like tests/test_*.py")
    declared = declared_test_paths(root)
    holding = [
        path for path in texts if any(is_inside(path, [each]) or fnmatchcase(path, f"{each}/*") for each in declared)
    ]
    return [suite for suite in tests if any(is_inside(path, [suite]) for path in holding)] or tests, benchmarks


def _source(root: Path, python: list[str], suites: list[str]) -> list[str]:
    code = [path for path in python if not TEST_FILE.search(path) and not is_inside(path, [*suites, *NOT_SOURCE])]
    packages = _outermost(posixpath.dirname(path) for path in code if path.endswith("/__init__.py"))
    importable = [package for package in packages if posixpath.dirname(package) in ("", *CONTAINERS)]
    source = declared_packages(root, code) or importable or packages
    if not (source := source or sorted({path.partition("/")[0] for path in code})):
        raise BadInput(f"no source found in {root}: there is no Python file outside its tests")
    return source


def _suite_of(test_file: str) -> str:
    folders = PurePosixPath(test_file).parents[-2::-1]
    return str(next((folder for folder in folders if SUITE_FOLDER.search(folder.name)), test_file))


def _outermost(paths: Iterable[str]) -> list[str]:
    kept: list[str] = []
    for path in sorted(set(paths)):
        if not is_inside(path, kept):
            kept.append(path)
    return kept
