"""Separates pytest's settings from the rest of a packaging file, so that a new version number selects no op."""

import configparser

from farm.config.toml_file import parse_toml
from results.text import decode


def pytest_part(path: str, content: bytes | None) -> object:
    """A value that is equal for two versions of a packaging file only if pytest reads the same from both."""
    if path not in ("pyproject.toml", "setup.cfg"):
        return None
    if content is None:  # Even without settings for pytest, the file can decide where pytest looks for conftest.py.
        return b""
    try:
        if path == "pyproject.toml":
            return parse_toml(content).get("tool", {}).get("pytest")
        config = configparser.ConfigParser(interpolation=None)
        config.read_string(decode(content))
        return [dict(config[section]) for section in config if "pytest" in section]
    except (ValueError, AttributeError, configparser.Error):  # pytest fails on such a file too.
        return content
