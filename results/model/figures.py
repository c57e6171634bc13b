"""The latest known figures of a library's ops, devices and files, as of one run in a branch's history."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from results.model.environments import Environment, Origin
from results.model.reports import Finding, OpSummary

STALE = timedelta(days=7)  # With two sweeps a week, no figure should get this old.


@dataclass(frozen=True, kw_only=True)
class Cell:
    """The latest figures of one op on one device."""

    summary: OpSummary
    run: int  # The latest run that measured any of its figures.
    accuracy_run: int | None
    speed_run: int | None
    coverage_run: int | None
    by_dtype: dict[str, float]  # The speedup for each dtype.
    bandwidth: float | None  # The memory bandwidth of its best benchmark case, in GB/s.

    def speedup(self, dtype: str | None = None) -> float | None:
        return self.by_dtype.get(dtype) if dtype else self.summary.speedup


@dataclass(frozen=True, kw_only=True)
class TrackedFinding:
    """A stored finding, with the runs of the branch history that opened it and fixed it."""

    id: int
    finding: Finding
    opened_in: int
    fixed_in: int | None


@dataclass(frozen=True, kw_only=True)
class Totals:
    """The figures of all ops on one device, added up."""

    passed: int
    failed: int
    speedup: float | None  # The geometric mean over the ops that earn a speedup.
    executed: int
    statements: int
    compiled: int = 0  # See `OpSummary.compiled`.

    @property
    def compile_rate(self) -> float | None:
        return self.compiled / (self.compiled + self.failed) if self.compiled + self.failed else None

    @property
    def pass_rate(self) -> float | None:
        return self.passed / (self.passed + self.failed) if self.passed + self.failed else None

    @property
    def coverage(self) -> float | None:
        return self.executed / self.statements if self.statements else None


@dataclass(frozen=True, kw_only=True)
class DeviceSummary(Totals):
    device: str
    origin: Origin
    environment: Environment | None
    ops: int
    wrong_ops: int
    by_dtype: dict[str, tuple[float, int]]  # Mean speedup and number of ops, the most common dtype first.
    last_run: int


@dataclass(frozen=True, kw_only=True)
class TrendPoint:
    run: int
    time: datetime  # The time of the run's commit.
    devices: dict[str, Totals]


@dataclass(frozen=True, kw_only=True)
class FileState:
    """The line coverage of one file on one device. Each set of lines is a bit mask: bit n stands for line n."""

    run: int  # The latest run that measured this file.
    blob: str
    is_whole: bool  # All ops ran on this version of the file. Otherwise another op may execute a missed line.
    executed: int
    missed: int
    unmeasured: int
    kernel: int = 0
    unreached: int = 0
    uncompiled: int = 0
    is_by_compiling: bool = False  # The device only shows which kernel lines were compiled, so those count as executed.

    @property
    def counts(self) -> tuple[int, int]:
        """The number of executed lines, and the number of lines that could be measured."""
        return self.executed.bit_count(), (self.executed | self.missed).bit_count()

    def counts_in(self, *, kernels: bool) -> tuple[int, int]:
        """Like `counts`, but only for kernel bodies or only for host code."""
        part = self.kernel if kernels else ~self.kernel
        return (self.executed & part).bit_count(), ((self.executed | self.missed) & part).bit_count()

    def state_of(self, line: int) -> str | None:
        """Returns the line's coverage state, or None if the line is not a statement."""
        if self.is_by_compiling and (self.executed & self.kernel) >> line & 1:
            return "compiled"
        states = ("executed", "unreached", "uncompiled", "missed", "unmeasured")
        return next((name for name in states if getattr(self, name) >> line & 1), None)
