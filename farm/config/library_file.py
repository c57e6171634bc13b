"""Reads a library's `kernelfarm.toml` into `Settings`.

`Settings` declares each key with its default and the name of its syntax. `SYNTAXES` has the pydantic type for each
syntax. The rules are kept apart from the record because they apply only to a file, and not to stored settings.
"""

import posixpath
import re
import shlex
from dataclasses import fields, make_dataclass
from functools import cache
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BeforeValidator, Field, StrictBool

from farm.config.presets import PRESETS
from farm.config.toml_file import parse_toml
from farm.config.validation import Table, check, errors_in, expected, matching, validate
from farm.config.value_types import Amount, Name, Stripped, Texts, Variables, whole_number
from results.model.replays import CHECKS
from results.model.settings import Conformance, Replay, Scripts, Settings, is_inside
from results.rules.findings import WARNINGS

FILE_NAME = "kernelfarm.toml"
REQUIRED = ("name", "source", "tests")
RESERVED_VARIABLES = ("CUDA_VISIBLE_DEVICES", "KERNELFARM_VENDOR", "TRITON_CACHE_DIR", "TRITON_INTERPRET")
# TOML reads the Windows path "lib\tests" as having a tab in it. This table undoes such escapes.
WINDOWS_ESCAPES = str.maketrans({"\\": "/", "\t": "/t", "\b": "/b", "\n": "/n", "\f": "/f", "\r": "/r"})


def parse(content: bytes, origin: str) -> Settings:
    """`origin` names the file in errors."""
    with errors_in(origin):
        settings: Settings = validate(_model(Settings), _with_preset(parse_toml(content)))
        if missing := [key for key in REQUIRED if not getattr(settings, key)]:
            raise ValueError(f"it needs {' and '.join(missing)}. `kernelfarm init` writes a complete file.")
        for script in (shlex.split(line)[0] for _, lines in settings.scripts.commands for line in lines):
            if not is_inside(script, settings.benchmarks):
                raise ValueError(f"`scripts.commands` runs {script}, so add that file or its folder to `benchmarks`")
        if settings.build_inputs and not settings.build:
            raise ValueError("it has build_inputs, but no build command")
    return settings


def _with_preset(table: dict[str, Any]) -> dict[str, Any]:
    """A key of the file replaces the preset's, but `[conformance]` adds to the preset's unless it names a module."""
    if not (preset := PRESETS.get(str(table.get("preset")).lower())):
        return table
    if isinstance(own := table.get("conformance"), dict) and "module" not in own:
        table = table | {"conformance": preset.settings.get("conformance", {}) | own}
    return preset.settings | table


@cache
def _model(record: type) -> Any:
    """The pydantic type that validates a TOML table as this record. A required key that is absent becomes None."""
    syntaxes = {field.name: get_args(field.type)[1] for field in fields(record)}
    keys = [(key, SYNTAXES.get(syntax, syntax), getattr(record, key, None)) for key, syntax in syntaxes.items()]
    table = make_dataclass(record.__name__, keys, bases=(Table,), frozen=True)
    return Annotated[table, AfterValidator(lambda values: record(**vars(values)))]


def _relative_path(text: str) -> str:
    path = posixpath.normpath(text.translate(WINDOWS_ESCAPES).strip())
    if re.match(r"/|\.\.(/|$)|[A-Za-z]:/", path) or not path.isprintable():
        raise ValueError("paths must be relative to the library's root, and inside it")
    return path


def _patterns(texts: tuple[str, ...]) -> tuple[str, ...]:
    stripped = [text.strip() for text in texts]
    if stripped and all(text.startswith("!") for text in stripped):
        raise ValueError("a pattern that starts with ! is an exception to the list's other patterns, and it has none")
    paths = (f"!{_relative_path(text[1:])}" if text.startswith("!") else _relative_path(text) for text in stripped)
    return tuple(dict.fromkeys(paths))


def _environment(variables: dict[str, str]) -> tuple[tuple[str, str], ...]:
    for name in variables:
        if not name.isidentifier() or name in RESERVED_VARIABLES:
            raise ValueError(f"{name!r} is not a variable that a library may set")
    return tuple(sorted(variables.items()))


def _commands(by_op: dict[str, tuple[str, ...]]) -> tuple[tuple[str, tuple[str, ...]], ...]:
    def normalised(line: str) -> str:
        script, *arguments = shlex.split(line)
        if not script.endswith(".py"):
            raise ValueError('a command starts with a script\'s path, like "benchmarks/run.py --op add"')
        return shlex.join([_relative_path(script), *arguments])

    return tuple(sorted((op, tuple(map(normalised, lines))) for op, lines in by_op.items()))


def _from_percentage(value: Any) -> Any:
    percent = re.fullmatch(r"(\d+(?:\.\d+)?) ?%", value.strip()) if isinstance(value, str) else None
    return float(percent[1]) / 100 if percent else value


ReplayChecks = Annotated[Texts, check(set(CHECKS).issuperset, f"expected some of {', '.join(CHECKS)}")]
SYNTAXES: dict[str, Any] = {
    "replay checks": ReplayChecks,
    "replay checks by op": Annotated[dict[str, ReplayChecks], AfterValidator(lambda ops: tuple(sorted(ops.items())))],
    "commands by op": Annotated[dict[str, Texts], AfterValidator(_commands)],
    "name": Name,
    "flag": StrictBool,
    "texts": Texts,
    "paths": Annotated[Texts, AfterValidator(lambda paths: tuple(dict.fromkeys(map(_relative_path, paths))))],
    "patterns": Annotated[Texts, AfterValidator(_patterns)],
    "seconds": Annotated[Amount, expected("a number of seconds, above 0 and up to 1,000,000")],
    "process count": Annotated[int, whole_number(1, 64)],
    "op count": Annotated[int, whole_number(1, 100_000)],
    "element count": Annotated[int, whole_number(1, 2**40)],
    "fraction": Annotated[
        float,
        Field(strict=True, gt=0, lt=1),
        BeforeValidator(_from_percentage),
        expected('a fraction between 0 and 1 like 0.02, or a percentage like "2%"'),
    ],
    "variables": Annotated[Variables, AfterValidator(_environment)],
    "warning kinds": Annotated[Texts, check(set(WARNINGS).issuperset, f"expected some of {', '.join(WARNINGS)}")],
    "vendor path": Annotated[
        str,
        check(lambda path: path.count("{vendor}") == 1),
        expected('a path with {vendor} in it, like "mylib/backends/{vendor}"'),
        AfterValidator(_relative_path),
    ],
    "preset name": Annotated[Literal[tuple(PRESETS)], BeforeValidator(lambda name: str(name).lower())],
    "dotted name": Annotated[
        Stripped,
        check(lambda name: all(map(str.isidentifier, name.split(".")))),
        expected('a Python name, like "mylib.ops"'),
    ],
    "patterns by op": Annotated[
        dict[Annotated[str, matching(r"\w[\w.+-]{0,199}")], Texts],
        expected('a table of op names with their other names, like { rms_norm = ["fast_rms_norm"] }'),
        AfterValidator(lambda names: tuple(names.items())),
    ],
    "command": Annotated[
        Stripped,
        check(lambda command: bool(command) and "\0" not in command),
        expected('a shell command, like "make"'),
    ],
    "function names": Annotated[
        Texts,
        check(
            lambda names: all(re.fullmatch(r"[\w-]+(\.[\w-]+)+", name) for name in names),
            'expected functions with their modules, like "tests.utils.assert_near"',
        ),
    ],
    "torch names by op": Annotated[
        dict[str, Texts],
        expected('a table of names or lists of names, like { pow_scalar = "pow.Scalar" }'),
        AfterValidator(lambda names: tuple(sorted(names.items()))),
    ],
}
SYNTAXES["replay table"] = _model(Replay)
SYNTAXES["scripts table"] = _model(Scripts)
SYNTAXES["conformance table"] = Annotated[
    _model(Conformance),
    check(
        lambda table: bool(table.module) != bool(table.context) and "." in (table.context or "."),
        'it needs either module = "mylib" or context = "mylib.enabled"',
    ),
]
