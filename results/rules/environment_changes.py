"""Lists what differs between two environments, and tells whether a case passed in the earlier one."""

from collections.abc import Iterator, Mapping

from results.model.cases import CONFORMANCE
from results.model.environments import Difference, Environment, EnvironmentChange, Part
from results.model.problems import ProblemCode
from results.model.reports import BREAKAGES, Finding, Kind, Report

VERSIONS = {"triton": "Triton", "torch": "torch", "python": "Python", "driver": "driver", "card": "card"}


def change_between(device: str, before: Environment, after: Environment) -> EnvironmentChange:
    differences = tuple(_differences(before, after))
    return EnvironmentChange(device=device, before=before.brief, after=after.brief, differences=differences)


def _differences(before: Environment, after: Environment) -> Iterator[Difference]:
    """Yields the differences that are the most likely to matter first."""
    versions = [{name: getattr(each, field) for field, name in VERSIONS.items()} for each in (before, after)]
    yield from _changed(Part.VERSION, *versions)
    # An earlier release recorded only a digest of the variables and packages.
    listed = list(_variables_and_packages(before, after)) if before.variables and after.variables else []
    yield from listed
    is_explained = listed or (before.triton, before.torch) != (after.triton, after.torch)
    if before.packages != after.packages and not is_explained:
        yield Difference(Part.DIGEST, "packages and variables", before.packages[:8], after.packages[:8])


def _variables_and_packages(before: Environment, after: Environment) -> Iterator[Difference]:
    yield from _changed(Part.VARIABLE, dict(before.variables), dict(after.variables))
    for each in _changed(Part.PACKAGE, dict(before.installed), dict(after.installed)):
        is_shown = each.name in ("torch", "triton") and getattr(before, each.name) != getattr(after, each.name)
        if before.installed and after.installed and not is_shown:
            yield each


def _changed(part: Part, before: Mapping[str, str | None], after: Mapping[str, str | None]) -> Iterator[Difference]:
    for name in {**before, **after}:
        if before.get(name) != after.get(name):
            yield Difference(part, name, before.get(name), after.get(name))


class EarlierPass:
    """What an earlier run's report shows to have passed. It lists only failures, so the whole op must have run."""

    def __init__(self, report: Report) -> None:
        self.report = report
        failing = [each for each in report.findings if each.kind in (*BREAKAGES, Kind.FLAKY)]
        self._failing = {(each.device, each.case) for each in failing}
        self._ops = {(each.op, each.device): each for each in report.ops}
        self._replayed = {(each.op, each.device) for each in report.checks if each.agreeing}
        self._faulty = {each.device for each in report.coded_problems if each.code is ProblemCode.JOB_FAULT}

    def has_passed(self, finding: Finding) -> bool:
        device, file = finding.device, finding.case.partition("::")[0]
        if device in self._faulty or not self._failing.isdisjoint([(device, finding.case), (device, file)]):
            return False
        if finding.is_replay:
            return (finding.op, device) in self._replayed
        # The import of a conftest.py belongs to no op.
        ops = [own for key, own in self._ops.items() if key[1] == device] if finding.op is None else []
        ops += filter(None, [self._ops.get((finding.op or "", device))])
        if finding.job.traits.runs_benchmarks:
            return any(each.benchmarks for each in ops)
        return any(each.conforming if file == CONFORMANCE else each.passed or each.compiled for each in ops)
