"""Records which ops a run tests on each device, and why."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from results.model.job_kinds import JobKind


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The ops that a run tests on one device."""

    reasons: dict[str, str] = field(default_factory=dict)  # Why each op is selected, the most directly affected first.
    everything: bool = False  # All ops run, including those that are known only once pytest collects the tests.
    # Ops that must have tests: those named with `--ops`, and changed ops for which selection found no tests.
    required: tuple[str, ...] = ()
    changed: tuple[str, ...] = ()  # Ops whose own code changed. At least one case of each must run.
    untimed: tuple[str, ...] = ()  # Ops whose benchmarks are left out, because only their test files changed.
    # Affected ops that did not fit in the budget, with their reasons.
    left: dict[str, str] = field(default_factory=dict)
    named: bool = False  # Read it as `is_named`.

    @property
    def is_named(self) -> bool:
        """Whether a person chose the ops. In a plan that an earlier release stored, only the reasons show it."""
        return self.named or "named by --ops" in self.reasons.values()

    @property
    def is_complete(self) -> bool:
        """Whether the plan has every op that the change can affect."""
        return not self.left and not self.is_named

    @property
    def ops(self) -> tuple[str, ...] | None:
        """The selected ops, or None for all ops."""
        return None if self.everything else tuple(self.reasons)

    def without_untimed(self, ops: Iterable[str], kind: JobKind) -> tuple[str, ...]:
        """Those of the ops that this kind of job is to run."""
        left_out = set(self.untimed if kind.traits.runs_benchmarks else ())
        return tuple(op for op in ops if op not in left_out)

    def ops_for(self, kind: JobKind) -> tuple[str, ...] | None:
        """The selected ops that this kind of job runs, or None for all ops."""
        return None if self.everything else self.without_untimed(self.reasons, kind)


def ops_option(ops: Collection[str] | None) -> str:
    """The value of `--ops` for these ops, or for all if None. An op that is named `all` is written as `all,`."""
    return "all" if ops is None else ",".join(sorted(ops)) + "," * (set(ops) == {"all"})


def named_plan(ops: tuple[str, ...]) -> Plan:
    return Plan(reasons=dict.fromkeys(ops, "named by --ops"), required=ops, named=True)
