"""Lists what differs between two environments."""

from collections.abc import Iterator, Mapping

from results.model.environments import Difference, Environment, EnvironmentChange, Part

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
        yield Difference(Part.VERSION, "digest of packages and variables", before.packages[:8], after.packages[:8])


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
