"""Reads `kernelfarm.toml`, as people really save it."""

import difflib
import math
import posixpath
import re
import tomllib
from collections.abc import Callable
from typing import Any

from farm.errors import BadInput
from farm.presets import PRESETS
from results.records import Settings
from results.report import WARNINGS
from results.text import decode

FILE_NAME = "kernelfarm.toml"
MAX_BYTES = 1024 * 1024
OURS = ("CUDA_VISIBLE_DEVICES", "KERNELFARM_VENDOR", "TRITON_CACHE_DIR", "TRITON_INTERPRET")
REQUIRED = ("name", "source", "tests")
# "lib\tests" is valid TOML, for a path with a tab in it.
WINDOWS_ESCAPES = str.maketrans({"\\": "/", "\t": "/t", "\b": "/b", "\n": "/n", "\f": "/f", "\r": "/r"})


def parse(content: bytes, origin: str) -> Settings:
    """`origin` names the file in errors."""
    try:
        return _settings(_table(content))
    except ValueError as error:
        raise BadInput(f"{origin}: {error}") from error


def _table(content: bytes) -> dict[str, Any]:
    if len(content) > MAX_BYTES:
        raise ValueError(f"it is larger than {MAX_BYTES // 1024} KiB")
    text = decode(content)
    try:
        return tomllib.loads(text)
    except RecursionError as error:
        raise ValueError("it is nested too deeply") from error
    except tomllib.TOMLDecodeError as error:
        number = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(number[1]) - 1].strip()[:200] if number else ""
        hint = " Write paths with / instead of \\." if "\\" in line else ""
        hint += ' Use straight quotes: ".' if re.search("[\u2018\u2019\u201c\u201d]", line) else ""
        hint += " It holds a no-break space; type a plain one." if "\xa0" in line else ""
        raise ValueError(f"not valid TOML: {error}{f': {line}' if line else ''}.{hint}") from error


def _settings(table: dict[str, Any]) -> Settings:
    values = {}
    for key, value in (_preset(table["preset"]) | table if "preset" in table else table).items():
        if key not in READERS:
            near = difflib.get_close_matches(key.lower(), READERS, n=1)
            advice = f"Did you mean {near[0]!r}?" if near else f"The keys are {', '.join(READERS)}."
            raise ValueError(f"unknown key {key!r}. {advice}")
        try:
            values[key] = READERS[key](value)
        except ValueError as error:
            raise ValueError(f"{key} = {repr(value)[:200]}: {error}") from error
    if missing := [key for key in REQUIRED if not values.get(key)]:
        raise ValueError(f"it needs {' and '.join(missing)}. `kernelfarm init` writes a complete file.")
    return Settings(**values)


def _preset(name: Any) -> dict[str, Any]:
    if not isinstance(name, str) or name.lower() not in PRESETS:
        raise ValueError(f"preset = {name!r}: the presets are {', '.join(PRESETS)}")
    return PRESETS[name.lower()].settings


def read_name(value: Any) -> str:
    if not isinstance(value, str) or not re.fullmatch(r"\w[\w .+-]{0,59}", value.strip()):
        raise ValueError("expected up to 60 letters, digits, spaces and . + - _")
    return value.strip()


def _texts(value: Any) -> tuple[str, ...]:
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list) or not all(isinstance(item, str) and item.strip() for item in items):
        raise ValueError('expected a list of texts, like ["a", "b"]')
    return tuple(items)


def _paths(value: Any) -> tuple[str, ...]:
    paths = [posixpath.normpath(path.translate(WINDOWS_ESCAPES).strip()) for path in _texts(value)]
    if any(re.match(r"/|\.\.(/|$)|[A-Za-z]:/", path) or not path.isprintable() for path in paths):
        raise ValueError("paths must be relative to the library's root, and inside it")
    return tuple(dict.fromkeys(paths))


def _one_of(*choices: str) -> Callable[[Any], str]:
    def read(value: Any) -> str:
        if value not in choices:
            raise ValueError("expected " + " or ".join(f'"{choice}"' for choice in choices))
        return str(value)

    return read


def _variables(value: Any) -> tuple[tuple[str, str], ...]:
    if not isinstance(value, dict) or not all(isinstance(text, str) and "\0" not in text for text in value.values()):
        raise ValueError('expected a table of texts, like { NAME = "value" }')
    for name in value:
        if not name.isidentifier() or name in OURS:
            raise ValueError(f"{name!r} is no variable that a library can set")
    return tuple(sorted(value.items()))


def _processes(value: Any) -> int:
    if type(value) is not int or not 1 <= value <= 64:
        raise ValueError("expected a whole number from 1 to 64")
    return value


def _vendor_folder(value: Any) -> str:
    if not isinstance(value, str) or value.count("{vendor}") != 1:
        raise ValueError('expected a path with {vendor} in it, like "mylib/backends/{vendor}"')
    return _paths(value)[0]


def _seconds(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf or value > 1e6:
        raise ValueError("expected a number of seconds, above 0 and up to 1,000,000")
    return float(value)


def _fraction(value: Any) -> float:
    percent = re.fullmatch(r"(\d+(?:\.\d+)?) ?%", value.strip()) if isinstance(value, str) else None
    fraction = float(percent[1]) / 100 if percent else value
    if not isinstance(fraction, float) or not 0 < fraction < 1:
        raise ValueError('expected a fraction between 0 and 1 like 0.02, or a percentage like "2%"')
    return fraction


def _switch(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError("expected true or false, without quotes")
    return value


def _warnings(value: Any) -> tuple[str, ...]:
    if not set(kinds := _texts(value)) <= set(WARNINGS):
        raise ValueError(f"expected some of {', '.join(WARNINGS)}")
    return kinds


READERS: dict[str, Callable[[Any], Any]] = {
    "name": read_name,
    "source": _paths,
    "tests": _paths,
    "benchmarks": _paths,
    "ops": _one_of("marker", "file"),
    "timeout": _seconds,
    "ignore_markers": _texts,
    "fail_on": _warnings,
    "test_args": _texts,
    "plain_ops": _texts,
    "benchmark_args": _texts,
    "env": _variables,
    "do_bench": _one_of("alone", "reference-first"),
    "processes": _processes,
    "budget": _seconds,
    "ignore": _paths,
    "vendor_folder": _vendor_folder,
    "vendor_defaults": _paths,
    "preset": str.lower,
    "least_change": _fraction,
    "timing_budget": _seconds,
    "same_code": _switch,
}
