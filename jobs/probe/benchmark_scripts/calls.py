"""Describes the calls that a script times, tells the library's from the others, and finds each one's reference."""

import cProfile
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from types import CodeType
from typing import Any

import torch

from ..call_names import called_names, captured_tensors, tensor_call
from ..protocol import CallMeasured
from .sweeps import Label, Step, position

# Libraries keep their reference implementations in modules or functions with such names.
REFERENCE_CODE = re.compile(r"(^|[/_])(refs?|references?|naive|baselines?|testing)([/_.]|$)")
LAUNCHES = re.compile(r"/triton/runtime/(jit|interpreter)\.py/run$")
BACKWARD = re.compile(r"/torch/autograd/__init__\.py/(backward|grad)$")


@dataclass(eq=False)
class TimedCall:
    measured: CallMeasured
    steps: list[tuple[Label, ...]]  # The variables of each loop around it.
    tags: list[str]  # Whatever may name its provider.
    elements: set[int]  # The sizes of its tensors.
    is_backward: bool = False

    @classmethod
    def of(cls, fn: Any, steps: Sequence[Step], tags: Sequence[str], is_own: Callable[[str], bool]) -> "TimedCall":
        """`is_own` says whether a file belongs to the script, and not to the library or another package."""
        tensors, called = captured_tensors(fn, is_own), called_names(fn)
        measured = tensor_call(".".join(called), tensors, f"{where}: " if (where := position(steps)) else "")
        words = [label.word for step in steps for label in step.labels if label.word]
        return cls(measured, [step.labels for step in steps], [*words, *tags, *called], {t.numel() for t in tensors})

    def named_by(self, patterns: Sequence[str]) -> str | None:
        """The first of its tags that one of these patterns matches, in any case."""
        return next((tag for tag in self.tags if any(fnmatchcase(tag.lower(), p.lower()) for p in patterns)), None)


def watch(fn: Callable[[], Any], root: str, is_source: Callable[[str], bool]) -> tuple[bool, bool]:
    """Calls `fn`. Returns whether it is the library's call, and whether it runs a backward pass.

    A call is the library's if it runs the library's code, unless some of that is a reference and no kernel is launched.
    """
    profile = cProfile.Profile(subcalls=False, builtins=False)
    with torch.autograd.set_multithreading_enabled(False):  # Keep a backward pass in the thread that we watch.
        profile.runcall(fn)
    codes = [entry.code for entry in profile.getstats() if isinstance(entry.code, CodeType)]
    ran = {f"{code.co_filename}/{code.co_name}": code.co_filename for code in codes}
    own = [function.removeprefix(root) for function, file in ran.items() if is_source(file)]
    is_reference = any(map(REFERENCE_CODE.search, own)) and not any(map(LAUNCHES.search, ran))
    return bool(own) and not is_reference, any(map(BACKWARD.search, ran))


def with_references(ours: Sequence[TimedCall], others: Sequence[TimedCall]) -> Iterator[tuple[TimedCall, Any]]:
    """Pairs each of the library's calls with the other call that is most like it, or with None.

    Among equally good ones, calls in the same iteration are paired in their order. Otherwise the first provider wins.
    """
    taken = [call.steps for call in ours]
    uses: Counter[TimedCall] = Counter()
    for call in ours:
        # A call that shares its iteration with one of the library's is the reference of that iteration alone.
        fitting = [
            each for each in others if _fits(call, each) and (each.steps == call.steps or each.steps not in taken)
        ]
        ranks = {
            each: (
                each.steps != call.steps,
                each.measured.dtype != call.measured.dtype,
                len(_words(each) ^ _words(call)),
                each.measured.shape != call.measured.shape,
                uses[each] if each.steps == call.steps else 0,
            )
            for each in fitting
        }
        if best := min(ranks, key=ranks.__getitem__, default=None):
            uses[best] += 1
        yield call, best


def _fits(call: TimedCall, other: TimedCall) -> bool:
    """Whether the two calls do the same work, as far as we can see: only a provider's name may differ, in one loop."""
    if call.is_backward != other.is_backward or len(call.steps) != len(other.steps):
        return False
    differing = [(own, theirs) for own, theirs in zip(call.steps, other.steps, strict=True) if own != theirs]
    changed = [label for own, theirs in differing for label in {*own} ^ {*theirs}]
    shares_size = not (call.elements and other.elements and call.elements.isdisjoint(other.elements))
    return shares_size and len(differing) <= 1 and all(label.word for label in changed)


def _words(call: TimedCall) -> set[str]:
    return {word for tag in call.tags for word in re.findall(r"[a-z0-9]+", tag.lower())}
