"""Follows a script's loops, to name each timed call after their variables and to skip the iterations not wanted.

A loop counts as a sweep once a call has been timed inside it. Until then it runs untouched, so skipping never affects a
loop that only prepares inputs or prints results.
"""

import dataclasses
import enum
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, MappingView, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from ..call_names import describe_value, leaves_of
from ..identity import abridged, canonical

FINITE = (list, tuple, range, dict, MappingView, itertools.product)  # Reading these ahead has no side effects.
Target = Any  # A loop's variable as text, a tuple of such targets, or None if the values are dicts of variables.


@dataclass(frozen=True)
class Label:
    """A loop variable and its value."""

    variable: str
    text: str
    word: str | None  # The value, if it is a string or a function. Only such a value can name a provider.

    def __str__(self) -> str:
        return f"{self.variable}={self.text}"


@dataclass(eq=False)
class Step:
    """One iteration of a loop."""

    site: str  # Identifies the loop in the source.
    target: Target
    value: Any

    @cached_property
    def labels(self) -> tuple[Label, ...]:
        return tuple(_labels(self.target, self.value))


def position(steps: Iterable[Step]) -> str:
    """The variables of nested loops, like `mode='forward', size=1024`. The name of a case starts with it."""
    return ", ".join(str(label) for step in steps for label in step.labels)


class Sweeps:
    def __init__(self, sizes: int, enters: Callable[[list[Step]], bool]) -> None:
        """Each sweep keeps at most `sizes` sizes. `enters` decides on each of their iterations before it starts."""
        self.steps: list[Step] = []  # The iterations under way, the outermost first.
        self.sites: set[str] = set()
        self.innermost: set[str] = set()
        self.dropped: list[str] = []  # The sizes that were left out.
        self.has_skipped = False
        self.is_paused = False
        self._sizes = sizes
        self._enters = enters

    def note_timed_call(self) -> None:
        self.sites.update(step.site for step in self.steps)
        self.innermost.update(step.site for step in self.steps[-1:])

    def loop(self, values: Iterable[Any], site: str, target: Target) -> Iterable[Any]:
        """Stands in for the iterable of a `for` loop. A loop inside a timed call keeps its own speed."""
        if self.is_paused:
            return values
        if isinstance(values, enumerate) and isinstance(target, tuple):
            target = ("_", *target[1:])  # A position would rename the later cases whenever one is inserted.
        return self._iterate(values, site, target)

    def _iterate(self, values: Iterable[Any], site: str, target: Target) -> Iterator[Any]:
        rest, done = (Step(site, target, value) for value in values), []
        while site not in self.sites:
            if not (step := next(rest, None)):
                return
            yield from self._during(step)
            done = [step]
        for step in self._thinned([*done, *rest])[len(done) :] if isinstance(values, FINITE) else rest:
            if self._enters([*self.steps, step]):
                yield from self._during(step)
            else:
                self.has_skipped = True

    def _during(self, step: Step) -> Iterator[Any]:
        self.steps.append(step)
        try:
            yield step.value
        finally:  # Python closes this generator as soon as its loop is left.
            self.steps.remove(step)

    def _thinned(self, steps: Sequence[Step]) -> list[Step]:
        """Of the values that differ only in their numbers, keeps the first, the last and evenly spaced ones between."""
        alike: dict[tuple[str, ...], list[Step]] = {}
        for step in steps:
            others = (leaf for leaf in leaves_of(step.value, 3) if not _is_size(leaf))
            alike.setdefault(tuple(map(_text, others)), []).append(step)
        spread = [index / max(1, self._sizes - 1) for index in range(self._sizes)]
        kept = {own[round(share * (len(own) - 1))] for own in alike.values() for share in spread}
        self.dropped += [position([step]) for step in steps if step not in kept]
        self.has_skipped |= len(kept) < len(steps)
        return [step for step in steps if step in kept]


def _is_size(value: Any) -> bool:
    return isinstance(value, (int, float, torch.Tensor)) and not isinstance(value, (bool, enum.Enum))


def _labels(target: Target, value: Any) -> Iterator[Label]:
    if target is None and isinstance(value, Mapping):
        for variable, item in value.items():
            yield from _labels(str(variable), item)
    elif isinstance(target, tuple):
        for inner, item in zip(target, value, strict=False) if isinstance(value, (tuple, list)) else ():
            yield from _labels(inner, item)
    elif target != "_":
        yield Label(
            target, text := _text(value), value if isinstance(value, str) else text if callable(value) else None
        )


def _text(value: Any) -> str:
    """An arbitrary object is named only by its class, since its contents may be weights or other changing state."""
    if value is None or isinstance(value, enum.Enum) or dataclasses.is_dataclass(value):
        return canonical(value)
    return abridged(describe_value(value) or type(value).__name__)
