"""Classifies a library's files as source, tests or documentation, and finds the vendor that a file belongs to."""

import re
from dataclasses import replace
from functools import cache
from typing import Any

from farm.config.library_file import FILE_NAME
from jobs.machines.vendors import VENDORS
from jobs.probe.ops import TEST_FILE
from results.model.settings import Settings, is_build_input, is_inside, matches_patterns, named_by_build

DOCUMENT = re.compile(
    r"\.(md|mdx|rst|adoc)$|(^|/)(LICEN[CS]E|COPYING|NOTICE|AUTHORS|CODEOWNERS|README|CHANGELOG|CITATION)[^/]*(?<!\.py)$"
)
# Files that cannot affect a job, provided that they are outside the source and the suites.
HOUSEKEEPING = re.compile(
    r"(^|/)(docs?|\.github|\.gitlab|\.vscode|\.devcontainer)/|\.(png|jpe?g|gif|svg|pdf|ipynb)$"
    r"|(^|/)\.(gitignore|editorconfig|mailmap|flake8|clang-format|pre-commit-config\.yaml|gitlab-ci\.yml|readthedocs\.ya?ml)$"
)
# Files that decide what pytest runs, and how.
PYTEST_SETTINGS = re.compile(r"(^|/)(\.?pytest\.(ini|toml)|pyproject\.toml|tox\.ini|setup\.cfg)$")
# Files that say how the library is installed. Jobs never install it, so only a build or code that reads them uses them.
PACKAGING = re.compile(
    r"setup\.py|MANIFEST\.in|requirements[\w.-]*\.txt|(uv|poetry|pdm)\.lock|pyproject\.toml|setup\.cfg"
)
TESTING = re.compile(r"(^|/)testing(/|\.py$)")  # Test helpers inside a package, like `torch.testing`.


class Layout:
    """Paths are relative to the library's root."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.vendor_of = cache(self._find_vendor)
        self._suites = settings.tests + settings.benchmarks
        # Suites that have a folder to themselves, as opposed to tests that sit beside the source.
        self._separate_suites = [
            suite for suite in self._suites if not any(is_inside(source, [suite]) for source in settings.source)
        ]

    @classmethod
    def of_both(cls, settings: Settings, base_settings: Settings | None) -> "Layout":
        """A layout that fits both the head and the base, for when the head has moved some paths."""
        other = base_settings or settings
        keys = ("source", "tests", "benchmarks", "ignore")
        both: dict[str, Any] = {key: tuple(dict.fromkeys(getattr(settings, key) + getattr(other, key))) for key in keys}
        return cls(replace(settings, **both))

    def decides_tests(self, path: str) -> bool:
        """Whether a file is part of the tests and not of what they test. Data outside the suites is under test."""
        if self.is_suite(path) or PYTEST_SETTINGS.search(path):
            return True
        if self.feeds_build(path) and (self.settings.build_inputs or path in named_by_build(self.settings)):
            return False
        if is_inside(path, self.settings.source):
            return bool(TESTING.search(path))
        return path.endswith(".py") and not path.startswith("../")

    def is_suite(self, path: str) -> bool:
        """Whether a file is a test file, or something that only tests use."""
        if path.rpartition("/")[2] == "conftest.py":
            return True
        return is_inside(path, self._suites if TEST_FILE.search(path) else self._separate_suites)

    def is_benchmark(self, path: str) -> bool:
        tests = [
            place
            for place in self.settings.tests
            if not any(is_inside(other, [place]) and other != place for other in self.settings.benchmarks)
        ]
        return is_inside(path, self.settings.benchmarks) and not is_inside(path, tests)

    def is_source(self, path: str) -> bool:
        return is_inside(path, self.settings.source) and not self.is_suite(path) and not TEST_FILE.search(path)

    def feeds_build(self, path: str) -> bool:
        """Whether a change to this file may change what the build makes, and so affects every op."""
        settings = self.settings
        if not is_build_input(path, settings) or DOCUMENT.search(path):
            return False
        if settings.build_inputs or path in named_by_build(settings):
            return True
        # The build is given every file, but is unlikely to depend on tests or on the package's own Python.
        return not (self.is_suite(path) or HOUSEKEEPING.search(path) or (self.is_source(path) and path.endswith(".py")))

    def is_inert(self, path: str) -> bool:
        """Whether a change to this file selects no op."""
        if DOCUMENT.search(path) or self.is_ignored(path):
            return True
        is_used = is_inside(path, [place for place in self.settings.source + self._suites if place != "."])
        return bool(HOUSEKEEPING.search(path)) and not (is_used or self.feeds_build(path))

    def is_packaging(self, path: str) -> bool:
        """Whether a file matters only for installing the library, apart from any settings for pytest in it."""
        return bool(PACKAGING.fullmatch(path))

    def is_ignored(self, path: str) -> bool:
        """The settings file itself is never ignored, because later changes to it would then go untested."""
        return path != FILE_NAME and matches_patterns(path, self.settings.ignore) and not self.feeds_build(path)

    def _find_vendor(self, path: str) -> str | None:
        """The vendor that a file is specific to, or None if all vendors use it."""
        if matches_patterns(path, self.settings.vendor_defaults) or self.feeds_build(path):
            return None
        if self.settings.vendor_folder:
            before, _, after = self.settings.vendor_folder.partition("{vendor}")
            before, after = (".*".join(map(re.escape, part.split("*"))) for part in (before, after))
            match = re.match(f"{before}([a-z0-9]+){after}(/|$)", path)
            return match[1] if match else None
        # Look for a vendor's name, like `_iluvatar/` or `arm.py`, but not in the path of the source folder itself.
        home = min((place for place in self.settings.source if is_inside(path, [place])), key=len, default="")
        inner = "" if path == home else path.removeprefix(f"{home}/")
        names = (part.partition(".")[0].lstrip("_") for part in inner.split("/"))
        return next((name for name in names if name in VENDORS), None)
