"""Records for the support matrix, which says how each op does on each device and in each dtype."""

from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from results.model.environments import Environment, Origin
from results.model.runs import Commit

ALL_DTYPES = "all"  # The dtype of an op's only row on a device, if its results name no dtype.
OTHER_CASES = "other"  # The dtype of the row for cases that name none, next to rows that do.


class Support(StrEnum):
    """An op's state on a device is the first of these that any of its dtypes has."""

    WRONG = "wrong"
    DOES_NOT_COMPILE = "does-not-compile"  # Only on a compile-only device, like `COMPILES`.
    FALLS_BACK = "falls-back"
    PASSES = "passes"
    COMPILES = "compiles"
    UNSUPPORTED = "unsupported"
    NOT_MEASURED = "not-measured"


@dataclass(frozen=True, kw_only=True)
class Age:
    """When a result was measured, compared with the commit that is shown."""

    run: int
    commit: str | None  # None for an import that names no commit.
    time: datetime  # The date of that commit, or of the imported file.
    commits_ago: int | None  # None for an import, like `seconds_ago`.
    seconds_ago: float | None
    is_stale: bool


@dataclass(kw_only=True, slots=True)  # Not frozen, which would double the time to build a large library's rows.
class SupportRow:
    op: str
    device: str
    dtype: str
    state: Support
    origin: Origin | None = None  # None if the op has no accuracy results on this device, like `age`.
    passed: int | None = None  # The counts of test cases are None if they are not known for this dtype.
    failed: int | None = None
    skipped: int | None = None
    compiled: int | None = None  # Only on a compile-only device. See `OpSummary.compiled`.
    open_findings: int = 0  # Wrong results that `failed` does not count, like mismatches.
    status: str | None = None  # How an imported file rates the op's accuracy.
    age: Age | None = None


@dataclass(frozen=True, kw_only=True)
class MatrixDevice:
    device: str
    origin: Origin
    environment: Environment | None


@dataclass(frozen=True, kw_only=True)
class SupportMatrix:
    library: str
    run: int
    commit: Commit | None  # None for imported results that name no commit, or several.
    devices: list[MatrixDevice]
    rows: list[SupportRow]  # Sorted by op, and then in the order of `devices`.
    filters: dict[str, str] = field(default_factory=dict)  # The `name`, `dtype` and `state` that chose the rows.
