"""Adds to a report how its environments differ."""

from collections.abc import Iterator, Sequence

from results.model.environments import Environment, EnvironmentChange
from results.model.runs import Comparison
from results.rules.environment_changes import change_between
from results.store.database import Database
from results.store.package_lists import with_packages


def toolchain_changes(database: Database, comparisons: Sequence[Comparison]) -> Iterator[EnvironmentChange]:
    """Yields what differs between the base's toolchain and the head's, on each device on which both have started."""
    sides = ((each.device, each.base.environment, each.head.environment) for each in reversed(comparisons))
    for device, (base, head) in sorted({device: (base, head) for device, base, head in sides if base and head}.items()):
        yield _change(database, device, base, head)


def _change(database: Database, device: str, before: Environment, after: Environment) -> EnvironmentChange:
    return change_between(device, with_packages(database, before), with_packages(database, after))
