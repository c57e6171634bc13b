"""Records for what changed between two commits, which serve as release notes."""

from dataclasses import dataclass
from enum import StrEnum

from results.model.environments import Environment, Origin
from results.model.figures import Totals
from results.model.reports import Kind, OpSummary
from results.model.runs import Commit


class ChangeKind(StrEnum):
    """The ways in which an op can change, in the order in which they are listed."""

    ADDED = "added"
    FIRST_MEASURED = "first-measured"  # It may have existed before, without having been run.
    REMOVED = "removed"
    NOT_MEASURED = "not-measured"  # It may still exist, without having been run.
    BROKEN = "broken"
    NOT_COMPILING = "not-compiling"
    FOUND_WRONG = "found-wrong"  # Nothing shows that it was right before.
    MORE_FAILURES = "more-failures"
    FALLS_BACK = "falls-back"
    NO_LONGER_TESTED = "no-longer-tested"
    SLOWER = "slower"
    FINDING_OPENED = "finding-opened"
    FIXED = "fixed"
    FEWER_FAILURES = "fewer-failures"
    NEWLY_PASSING = "newly-passing"
    NEWLY_COMPILING = "newly-compiling"
    USES_KERNEL = "uses-kernel"
    FASTER = "faster"
    FINDING_CLOSED = "finding-closed"
    LOWER_SPEEDUP = "lower-speedup"  # These two compare single runs, which paired timing has not confirmed.
    HIGHER_SPEEDUP = "higher-speedup"
    LOWER_COVERAGE = "lower-coverage"
    HIGHER_COVERAGE = "higher-coverage"
    OTHER_CASE_COUNTS = "other-case-counts"


@dataclass(frozen=True, kw_only=True)
class Change:
    kind: ChangeKind
    op: str | None  # None for a finding that belongs to no single op.
    dtypes: tuple[str, ...] = ()  # Empty if they are not known.
    finding: Kind | None = None  # The kind of the findings that show the change, if any do.
    findings: int = 0
    message: str = ""  # The message of the first of those findings.
    before: OpSummary | None = None
    after: OpSummary | None = None


@dataclass(frozen=True, kw_only=True)
class DeviceTotals(Totals):
    origin: Origin
    environment: Environment | None
    ops: int
    last_run: int


@dataclass(frozen=True, kw_only=True)
class DeviceChanges:
    device: str
    before: DeviceTotals | None  # None if the device has no results at that commit. No op is compared then.
    after: DeviceTotals | None
    changes: list[Change]


@dataclass(frozen=True, kw_only=True)
class ReleaseNotes:
    library: str
    a: Commit
    b: Commit
    devices: list[DeviceChanges]
