"""Parsing a library's files in several processes gives the same outlines as parsing them in one."""

import os

from farm.git.repository import Repository
from farm.planning.selection import outline_cache
from farm.planning.selection.outline import outline


def digests(outlines):
    return {blob: each and each.digest for blob, each in outlines.items()}


def test_many_files_are_parsed_by_other_processes(library, tmp_path, monkeypatch):
    library.write("mylib/broken.py", "def f(:\n").commit()
    repository = Repository(library.root)
    blobs = {entry.blob for entry in repository.files(repository.commit("HEAD").tree).values()}
    expected = {blob: outline(content) for blob, content in repository.blobs(list(blobs)).items()}
    monkeypatch.setattr(outline_cache, "FILES_PER_PROCESS", 2)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1})
    monkeypatch.delattr(outline_cache, "outline")
    assert digests(outline_cache.load_outlines(repository, blobs, tmp_path)) == digests(expected)
