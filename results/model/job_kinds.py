"""The kinds of job, each described once.

Other code asks a kind for its traits, as in `job.task.kind.traits.is_timed`. It names a kind only to create a job.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from results.model.compiling import is_compile_only
from results.model.settings import Settings


@dataclass(frozen=True, kw_only=True)
class JobTraits:
    """What a kind of job runs, and what the verdict takes from its results."""

    runs_benchmarks: bool = False  # It runs the library's `benchmarks` suite, and not its `tests`.
    # Its cases' outcomes are judged: failures are retried and reported.
    has_outcomes: bool = True
    checks_accuracy: bool = False  # Its outcomes are an op's accuracy figures, and it runs the conformance cases.
    is_timed: bool = False  # It times its cases, so it needs the card to itself.
    records_lines: bool = False  # It records the lines that ran, so it compiles instrumented kernels.
    only_compiles: bool = False  # It is the one job of a compile-only device, and no other device has it.
    own_settings: tuple[str, ...] = ()  # Settings that affect this kind of job, besides those that affect all kinds.

    @property
    def judges_cases(self) -> bool:
        """Whether its cases can fail. An op that it misses is then judged later, against the base that it missed."""
        return self.has_outcomes or self.only_compiles

    @property
    def case_noun(self) -> str:
        return "benchmark" if self.runs_benchmarks else "test"

    def folders(self, settings: Settings) -> tuple[str, ...]:
        """The files and folders of the suite that it runs."""
        return settings.benchmarks if self.runs_benchmarks else settings.tests


class JobKind(StrEnum):
    """A run queues and lists its jobs in this order. The value is also the label that users see and type."""

    ACCURACY = "accuracy"
    COVERAGE = "coverage"
    PERFORMANCE = "performance"
    COMPILE = "compile"

    @property
    def traits(self) -> JobTraits:
        return _TRAITS[self]

    def runs_on(self, device: str) -> bool:
        return self.traits.only_compiles == is_compile_only(device)


_TRAITS = {
    JobKind.ACCURACY: JobTraits(checks_accuracy=True, own_settings=("test_args", "plain_ops")),
    JobKind.COVERAGE: JobTraits(has_outcomes=False, records_lines=True),
    JobKind.PERFORMANCE: JobTraits(runs_benchmarks=True, is_timed=True, own_settings=("benchmark_args",)),
    JobKind.COMPILE: JobTraits(has_outcomes=False, only_compiles=True),
}


def in_job_order(kinds: Iterable[str]) -> tuple[JobKind, ...]:
    """These kinds without repeats, in the order of `JobKind`."""
    wanted = set(kinds)
    return tuple(kind for kind in JobKind if kind in wanted)
