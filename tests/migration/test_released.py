"""What a released version stored opens whole. The files here are never regenerated; a new version adds its own."""

import gzip
import json
from pathlib import Path

import pytest

from tests.services import kernelfarm, kernelfarm_json

HERE = Path(__file__).parent


def includes(now, then):
    """Keys may have been added since."""
    if isinstance(then, dict):
        return all(key in now and includes(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(includes, now, then))
    return now == then


@pytest.mark.parametrize("form", ["store", "export"])
def test_version_1(home, form):
    home.mkdir()
    if form == "store":
        (home / "store.sqlite").write_bytes(gzip.decompress((HERE / "store-1.sqlite.gz").read_bytes()))
    else:
        assert kernelfarm("import", HERE / "export-1.tar.gz").returncode == 0
    for report in json.loads(gzip.decompress((HERE / "reports-1.json.gz").read_bytes())):
        assert includes(kernelfarm_json("report", "--run", report["run"])[1], report)
    assert kernelfarm("export", home / "again.tar.gz").returncode == 0
