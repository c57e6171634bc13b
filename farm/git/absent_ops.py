"""Finds the ops of which a commit's suite certainly has no case, from the text of its files."""

import posixpath
from collections.abc import Collection

from farm.git.overlay import library_files
from farm.git.repository import Repository
from jobs.probe.ops import final_names, markers_in_text, op_of_file
from jobs.suites.suite_files import computes_markers
from results.model.settings import Settings, is_inside


def absent_ops(
    repository: Repository, tree: str, root: str, suite: Collection[str], ops: Collection[str], settings: Settings
) -> set[str]:
    """Returns those of `ops` that no file of the suite is named after or has as a marker. In doubt, it returns none."""
    files = {
        path: entry
        for path, entry in library_files(repository, tree, root).items()
        if is_inside(path, suite) or posixpath.basename(path) == "conftest.py"
    }
    if not ops or any(entry.mode == "120000" for entry in files.values()):  # A link may lead to any tests.
        return set()
    code = {path: entry.blob for path, entry in files.items() if path.endswith(".py")}
    absent = set(ops) - set(final_names(map(op_of_file, code), settings.op_names, ()))
    for content in repository.blobs(list(set(code.values()))).values():
        text = content.decode(errors="replace")
        if computes_markers(text):
            return set()
        if settings.op_names or any(op in text for op in absent):
            absent -= set(final_names(markers_in_text(text), settings.op_names, ()))
    return absent
