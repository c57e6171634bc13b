"""Reads `[vendors.NAME]` tables, which add a vendor or change a built-in one."""

import os
import re
import shlex
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, GetPydanticSchema, StrictInt

from farm.config.home import VENDORS_FILE, home
from farm.config.toml_file import parse_toml, read_bytes
from farm.config.validation import Table, check, errors_in, expected, matching, validate, written_as
from farm.config.value_types import LOWERCASE, ONE_OR_MANY, Argument, Stripped
from jobs.machines.targets import Target
from jobs.machines.vendors import AMD, GENERIC, INTERPRETER, VENDORS, Query, Vendor

GROUPS = ("index", "name", "memory", "uuid", "driver")
ONE_NAME_PER_LINE = r"^(?P<name>.*\S.*)$"


def _compiles(pattern: str) -> str:
    try:
        return re.compile(pattern).pattern
    except re.error as error:
        raise ValueError(f"expected a regular expression, in single quotes: {error}") from error


Command = Annotated[
    tuple[Argument, ...],
    check(len),
    expected('a command, like "tool --option" or ["tool", "--option"]'),
    BeforeValidator(lambda value: shlex.split(value) if isinstance(value, str) else value),
    AfterValidator(lambda words: (os.path.expanduser(words[0]), *words[1:])),
]
Word = Annotated[Stripped, matching(r"[A-Za-z_][\w.]*"), expected("a name of letters, digits and _")]
Words = Annotated[tuple[Word, ...], ONE_OR_MANY]
Dtype = Annotated[
    Word,
    AfterValidator(lambda name: name.removeprefix("torch.")),
    matching(r"(b?float|u?int|complex)\d+\w*|bool"),
    expected('torch\'s full names, like "float64" and "bfloat16"'),
]
Regex = Annotated[str, AfterValidator(_compiles)]
CardPattern = Annotated[
    Regex, check(lambda text: set(re.compile(text).groupindex) <= set(GROUPS), f"its groups may be {', '.join(GROUPS)}")
]


Count = Annotated[int, Field(strict=True, ge=1)]
TargetName = Annotated[str, matching(r"[a-z][a-z0-9-]{0,29}"), expected("a name of small letters, digits and -")]


@dataclass(frozen=True, kw_only=True)
class TargetTable(Table):
    """A `Target`, which describes the keys."""

    backend: Word
    arch: Annotated[Count | Word, expected('a number, like 89, or a name, like "gfx90a"')]
    warp_size: Annotated[Count, expected("the number of threads in a warp, like 32")] = 32
    shared_memory: Annotated[Count, expected("a number of bytes, like 65536")]
    properties: Annotated[
        dict[Word, StrictInt | Argument],
        expected("a table of numbers and strings, like { multi_processor_count = 128 }"),
    ] = field(default_factory=dict)

    def named(self, name: str) -> Target:
        return replace(Target(name=name, **vars(self)), properties=tuple(self.properties.items()))


@dataclass(frozen=True, kw_only=True)
class VendorTable(Table):
    """Changes to a `Vendor`, which describes the keys. `list` and `pattern` together replace its `queries`."""

    torch_device: Annotated[Word, LOWERCASE] | None = None
    imports: Words | None = None
    list: Command | None = None
    pattern: CardPattern | None = None
    visible: Words | None = None
    env: Annotated[dict[Word, Argument], expected('a table of strings, like { NAME = "value" }')] | None = None
    lacks: Annotated[tuple[Dtype, ...], ONE_OR_MANY] | None = None
    must_match: Regex | None = None
    must_not_match: Regex | None = None
    machines: Words | None = None
    cores: Annotated[int, Field(strict=True, ge=1), expected("how many cores make a card, like 8")] | None = None
    targets: dict[TargetName, TargetTable] = field(default_factory=dict)

    def applied_to(self, vendor: Vendor) -> Vendor:
        if not re.fullmatch(r"[a-z][a-z0-9]{0,29}", vendor.name) or vendor.name in (INTERPRETER, GENERIC.name):
            raise ValueError(f"a vendor's name has only letters and digits, and is not {INTERPRETER} or {GENERIC.name}")
        if not (self.torch_device or vendor.name in VENDORS or vendor.queries):
            raise ValueError("it needs torch_device")
        if self.pattern and not self.list:
            raise ValueError("pattern needs list, the command whose output it reads")
        if vendor is AMD and self.torch_device:  # A table that defines `amd` in full takes nothing from ours.
            vendor = Vendor(name=vendor.name)
        changes = {key: value for key, value in vars(self).items() if value is not None and hasattr(vendor, key)}
        if self.list:
            changes["queries"] = (Query(command=self.list, pattern=self.pattern or ONE_NAME_PER_LINE),)
        # The table's variables come first, because a built-in one may refer to them, as PATH does to COREX_ROOT.
        own = self.env or {}
        changes["env"] = (*own.items(), *((name, value) for name, value in vendor.env if name not in own))
        kept = (each for each in vendor.targets if each.name not in self.targets)
        changes["targets"] = (*kept, *(table.named(name) for name, table in self.targets.items()))
        vendor = replace(vendor, **changes)
        if vendor.is_cpu and vendor.targets:
            raise ValueError('with torch_device = "cpu" the tests need no card, so targets have no use')
        if vendor.is_cpu and vendor.queries:
            raise ValueError('with torch_device = "cpu" the cards are cores, so list has no use')
        if not vendor.is_cpu and (vendor.cores or vendor.machines):
            raise ValueError('cores and machines go only with torch_device = "cpu"')
        only_compiles = vendor.targets and not vendor.queries
        if not (vendor.is_cpu or only_compiles or (vendor.queries and vendor.visible)):
            raise ValueError("it needs list, a command that prints its cards, and visible, the variable that picks one")
        return vendor


def added_to(known: Callable[[], Mapping[str, Vendor]]) -> GetPydanticSchema:
    """Validates a field as `[vendors.NAME]` tables, and makes its value the `known` vendors with those applied."""

    def apply(tables: dict[str, VendorTable]) -> dict[str, Vendor]:
        vendors = dict(known())
        for name, table in ((name.lower(), table) for name, table in tables.items()):
            try:
                vendors[name] = table.applied_to(vendors.get(name) or Vendor(name=name))
            except ValueError as error:
                raise ValueError(f"{name}: {error}") from error
        names = Counter(target.name for vendor in vendors.values() for target in vendor.targets)
        if twice := [name for name, number in names.items() if number > 1]:
            raise ValueError(f"two vendors have a target named {twice[0]}")
        return vendors

    return written_as(Annotated[dict[str, VendorTable], AfterValidator(apply)])


@dataclass(frozen=True, kw_only=True)
class VendorsFile(Table):
    vendors: Annotated[dict[str, Vendor], added_to(VENDORS.copy)] = field(default_factory=VENDORS.copy)


def known_vendors() -> dict[str, Vendor]:
    """The built-in vendors, together with those of this machine's `vendors.toml`."""
    path = home() / VENDORS_FILE
    with errors_in(path):
        return validate(VendorsFile, parse_toml(read_bytes(path)) if path.exists() else {}).vendors
