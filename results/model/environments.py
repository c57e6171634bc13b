"""The machine and the toolchain that a job ran under."""

from dataclasses import dataclass, field, replace
from enum import StrEnum

DEFAULT_TOOLCHAIN = "default"  # What people call the toolchain that has no name.
TOOLCHAIN_NAME = r"[a-z0-9][a-z0-9._-]{0,39}"


def toolchain_named(name: str | None) -> str | None:
    """Turns a name that a person gave into the one in our records, where the default toolchain is None."""
    return None if name == DEFAULT_TOOLCHAIN else name


class Origin(StrEnum):
    MEASURED = "measured"
    INTERPRETED = "interpreted"
    COMPILED = "compiled"  # By a compile-only device. Nothing ran.
    IMPORTED = "imported"


@dataclass(frozen=True, kw_only=True)
class Environment:
    """The card and the toolchain that a job observed. Two commits are compared only within one environment.

    Its `repr` is part of the names of queues and caches, so newer fields are left out of it.
    """

    origin: Origin
    vendor: str
    card: str | None  # The card's model. None under the interpreter. For a compile-only device, its target.
    driver: str | None
    python: str
    torch: str
    triton: str | None  # None for a library that has only torch.
    packages: str  # A digest of the other installed packages and of the environment variables that affect them.
    variables: tuple[tuple[str, str], ...] = field(default=(), repr=False)  # Those that the digest covers.
    toolchain: str | None = field(default=None, repr=False)  # Its name on the worker. None for the default one.
    # The packages that the digest covers, with their versions. Stored records have the `brief` form, without them.
    installed: tuple[tuple[str, str], ...] = field(default=(), repr=False, compare=False)

    @property
    def brief(self) -> "Environment":
        return replace(self, installed=())


class Part(StrEnum):
    """The parts of an environment that can differ."""

    VERSION = "version"  # Of Triton, torch, Python or the driver, or the card's model.
    VARIABLE = "variable"
    PACKAGE = "package"
    DIGEST = "digest"  # Some package or variable differs, and an earlier release did not record which.


@dataclass(frozen=True)
class Difference:
    part: Part
    name: str
    before: str | None  # None if it was not set, or not installed.
    after: str | None


@dataclass(frozen=True, kw_only=True)
class EnvironmentChange:
    """Two environments of one device: those of a run's base and head, or those of an earlier run and a later one."""

    device: str
    before: Environment
    after: Environment
    differences: tuple[Difference, ...]

    @property
    def is_of_toolchain(self) -> bool:
        """Whether it is more than an update of packages other than torch and Triton."""
        return any(each.part in (Part.VERSION, Part.VARIABLE) for each in self.differences)
