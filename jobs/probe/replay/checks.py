"""The checks: each runs a recorded call in another way, whose right result is known without any reference.

To add one, write a method like those of `Checks`, list it in `METHODS`, and name it in `results/model/replays.py`.
"""

import contextlib
import math
import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from ..device import HAS_TRITON, card_module
from ..protocol import ProbeTensor
from .candidates import Candidates
from .differences import Difference, asserting_close, difference, differing
from .operands import NotReplayable
from .subject import GRAD, Subject

GUARD = 256  # How many bytes or elements after a tensor are watched.
DEPENDS_ON_STRIDES = re.compile(r"stride|resize|^_?set_|storage")
# An op may write to an operand if its own name or the operand's has one of these words.
MAY_BE_WRITTEN = re.compile(
    r"backward|bwd|update|step|cache|state|buf|workspace|running|residual|grad|noise|mean|var|acc|lock|count|scale",
    re.IGNORECASE,
)
FRESH_MEMORY = f"""\
from unittest import mock
class Fresh(torch.overrides.TorchFunctionMode):  # Fills each empty tensor, and the memory just after it, with a byte.
    def __init__(self, byte):
        self.byte, self.guards = byte, []
    def __torch_function__(self, op, types, args=(), kwargs=None):
        if op is torch.autograd.grad:  # A mode is off while it handles an op, so turn it on for the backward pass.
            with self, mock.patch("torch.autograd.has_torch_function", lambda _: False):
                return op(*args, **kwargs)
        result = op(*args, **kwargs or {{}})
        if "empty" in op.__name__ and torch.is_tensor(result) and result.numel() and not result.is_meta:
            memory = result.untyped_storage()
            memory.resize_(memory.nbytes() + {GUARD})
            self.guards.append(result.new_zeros(0, dtype=torch.uint8).set_(memory).fill_(self.byte)[-{GUARD}:])
        return result"""


@dataclass(frozen=True)
class Mismatch:
    message: str
    script: str


@dataclass(frozen=True)
class Layout:
    """A way to hold the same values in other memory. Where it leaves gaps, they are filled with ones."""

    cause: str
    view: Callable[[str, Sequence[int]], str | None]  # Makes the expression from a tensor's name and shape, if it can.
    has_gaps: bool = True


def _long_dims(shape: Sequence[int]) -> list[int]:
    return [dim for dim, size in enumerate(shape) if size > 1] if math.prod(shape) else []


def _transposed(x: str, shape: Sequence[int]) -> str | None:
    swap = f"transpose({', '.join(map(str, dims))})" if len(dims := _long_dims(shape)[-2:]) == 2 else None
    return swap and f"{x}.{swap}.contiguous().{swap}"


def _sliced(x: str, shape: Sequence[int]) -> str | None:
    return f"torch.stack([{x}, torch.ones_like({x})], -1)[..., 0]" if _long_dims(shape) else None


def _padded(x: str, shape: Sequence[int]) -> str | None:
    return f"torch.cat([{x}, torch.ones_like({x})], -1)[..., :{shape[-1]}]" if _long_dims(shape[:-1]) else None


def _offset(x: str, shape: Sequence[int]) -> str | None:
    flat = f"torch.cat([{x}.new_ones(1), {x}.flatten(), {x}.new_ones({GUARD})])[1:-{GUARD}]"
    return f"{flat}.view({list(shape)})" if math.prod(shape) else None


def _expanded(x: str, shape: Sequence[int]) -> str | None:
    return f"{x}.narrow({dims[0]}, 0, 1).clone().expand({list(shape)})" if (dims := _long_dims(shape)) else None


LAYOUTS = {
    "transposed": Layout("The op probably ignores strides, and takes the operand for contiguous.", _transposed, False),
    "sliced": Layout("The op probably assumes that the last dimension has stride 1.", _sliced),
    "padded": Layout("The op probably assumes that each row starts where the one before ends.", _padded),
    "offset": Layout("The op probably ignores the storage offset, or assumes an aligned address.", _offset),
    "expanded": Layout("The op probably does not handle a stride of 0.", _expanded, False),
}


def in_layout(layout: str, tensors: Sequence[ProbeTensor]) -> dict[str, str]:
    """Returns the expression for each of these operands that can have the layout."""
    usable = (tensor for tensor in tensors if layout != "expanded" or "float" in tensor.dtype)  # Indices may be unique.
    return {tensor.name: view for tensor in usable if (view := LAYOUTS[layout].view(tensor.name, tensor.shape))}


class Checks:
    """A check returns None if the op passes, and raises `NotReplayable` if it does not apply to the call."""

    def __init__(self, subject: Subject, announce: Callable[[str], None], huge_elements: int | None) -> None:
        """`announce` gets each script just before it runs, since the process may not survive it."""
        self.subject = subject
        self._announce = announce
        self._huge_elements = huge_elements
        self._plain = _wanting("call(*inputs())")
        self._zeroed = f"{FRESH_MEMORY}\ngiven = inputs()\nwith Fresh(0):\n    {_wanting('call(*given)')}"

    def run(self, variation: str, operand: str) -> Mismatch | None:
        if variation in LAYOUTS:
            return self._layout(variation, operand)
        return METHODS[variation](self)

    def _vary(self, first: str, second: str, steady: int | None = None) -> dict[str, Any]:
        """Runs a script's second part, and returns its variables. The first part computes `want`.

        A card reports a stray access only when a result is read, and in another process the access may hit valid
        memory. So the script for a crash ends by reading the results, or by comparing one that is known to be `steady`.
        """
        want = self.subject.wanted(first)
        variables = self.subject.run(FRESH_MEMORY) | {"want": want}
        ending = "[each.cpu() for each in got]" if steady is None else asserting_close(self.subject, want, steady)
        self._announce(f"{self.subject.definitions()}\n{first}\n{second}\n{ending}")
        self.subject.run(second, variables)
        self._announce("")  # A crash in a later trial, such as repeating rows that cannot be repeated, is no mismatch.
        return variables

    def _mismatch(self, how: str, found: Difference, cause: str, *parts: str) -> Mismatch:
        script = "\n".join([self.subject.definitions(), *parts, found.assertion])
        return Mismatch(f"{self.subject.describe()} {how}: {found.message}. {cause}", script)

    def _with_fresh_memory(self, byte: int) -> str:
        return f"given = inputs()\nwith Fresh({byte}) as fresh:\n    got = call(*given)"

    def repeated(self) -> Mismatch | None:
        variables = self._vary(self._zeroed, again := self._with_fresh_memory(0))
        if not (found := difference(self.subject, variables["got"], variables["want"], inputs=None)):
            return None
        if self.subject.is_random or self.subject.has_atomics:
            raise NotReplayable("its result is random, or depends on the order of atomic operations")
        cause = "The op probably has a race, reads out of bounds, or keeps state between calls."
        return self._mismatch("gives another result when it is repeated", found, cause, self._zeroed, again)

    @cached_property
    def _unsteady(self) -> set[int]:
        """The results that differ by themselves, which `repeated` and `fresh_memory` have judged."""
        variables = self._vary(self._zeroed, self._with_fresh_memory(255))
        return differing(self.subject, variables["got"], variables["want"])

    def _require_steady(self) -> None:
        if self.subject.is_random:
            raise NotReplayable("its result is random")
        if 0 in self._unsteady:
            raise NotReplayable("its result differs from one call to the next")

    def fresh_memory(self) -> Mismatch | None:
        variables = self._vary(self._zeroed, second := self._with_fresh_memory(255))
        if not all(bool((guard == 255).all()) for guard in variables["fresh"].guards):
            overrun = Difference(
                "the memory after it has changed", "assert all((g == 255).all() for g in fresh.guards)"
            )
            cause = "A store probably lacks a mask."
            return self._mismatch("writes past the end of a tensor that it made", overrun, cause, FRESH_MEMORY, second)
        later = range(1, len(self.subject.results))  # They may be unused outputs, which a gradient never is.
        if not (found := difference(self.subject, variables["got"], variables["want"], inputs=None, ignored=later)):
            return None
        if "empty" in self.subject.call.function or self.repeated():
            raise NotReplayable("its result is not meant to be the same each time")
        cause = "The op probably leaves part of a `torch.empty` tensor unwritten, or reads it before writing it."
        return self._mismatch("depends on what new memory holds", found, cause, self._zeroed, second)

    def changed_input(self) -> Mismatch | None:
        subject = self.subject
        is_functional = not (subject.targets or subject.returns_operand or MAY_BE_WRITTEN.search(subject.call.function))
        if not is_functional or any(tensor.requires_grad for tensor in subject.tensors.values()):
            raise NotReplayable("it may be meant to write to its operands")
        declared = written_by_torch(subject.call.function)
        unexpected = (each for each in subject.written if each not in declared and not MAY_BE_WRITTEN.search(each))
        if not (name := next(unexpected, None)):
            return None
        at = list(subject.tensors).index(name)
        assertion = f"torch.testing.assert_close(given[{at}], inputs()[{at}], rtol=0, atol=0, equal_nan=True)"
        found = Difference(f"{name} has other values afterwards", assertion)
        cause = "A kernel probably stores to its input, although the op returns a new tensor."
        return self._mismatch("changes its operand", found, cause, "given = inputs()\ncall(*given)")

    def _layout(self, layout: str, operand: str) -> Mismatch | None:
        subject = self.subject
        if DEPENDS_ON_STRIDES.search(subject.call.function):
            raise NotReplayable("its meaning depends on strides")
        named = list(subject.result_gradients) if operand == GRAD else [operand]
        tensors = [tensor for name, tensor in subject.tensors.items() if operand == "all" or name in named]
        views = in_layout(
            layout, [each for each in tensors if layout != "expanded" or each.name not in subject.written]
        )
        if not views:
            raise NotReplayable(f"no operand can be {layout}")
        self._require_steady()
        first, inputs = self._plain, ""
        if layout == "expanded":  # Its values differ from the recorded ones.
            inputs = "\n".join(f"{name} = {view}.contiguous()" for name, view in views.items())
            first = f"{subject.unpacking} = inputs()\n{inputs}\n{_wanting(subject.calling)}"
        lines = [f"{name} = {view}" for name, view in views.items()]
        second = "\n".join([f"{subject.unpacking} = inputs()", *lines, f"got = {subject.calling}"])
        variables = self._vary(first, second, steady=0)
        *others, last = ("the result's gradient" if name == GRAD else name for name in views)
        names = f"{', '.join(others)} and {last}" if others else last
        found = difference(subject, variables["got"], variables["want"], inputs=inputs, ignored=self._unsteady)
        for name in views if LAYOUTS[layout].has_gaps and not found else ():
            assertion = f"assert ({name}.fill_(1)._base == 1).all()"
            try:
                subject.run(assertion, variables)
            except AssertionError:
                found = Difference(f"the memory between or after the elements of {name} has changed", assertion)
        if not found:
            return None
        return self._mismatch(f"is wrong with {names} {layout}", found, LAYOUTS[layout].cause, first, second)

    def autotuning(self) -> Mismatch | None:
        candidates = Candidates(self.subject) if HAS_TRITON else None
        configs, tuned = candidates.find() if candidates else ([], [])
        if not (candidates and configs):
            raise NotReplayable("it does not use Triton's autotuner")
        self._require_steady()
        if (
            candidates.skips_a_cache
            and differing(self.subject, tuned, self.subject.wanted(self._plain)) - self._unsteady
        ):
            raise NotReplayable("the library's wrapper around the autotuner changes the result")
        for config in configs:
            second = candidates.source(config)
            try:
                variables = self._vary(self._plain, second, steady=0)
            except Exception as error:
                if type(error).__module__.startswith("triton."):  # The autotuner would pass over this candidate too.
                    continue
                raise
            if found := difference(self.subject, variables["got"], variables["want"], ignored=self._unsteady):
                cause = "Another card may pick that candidate. The grid or a mask probably assumes one block size."
                return self._mismatch(f"differs under the candidate ({config})", found, cause, self._plain, second)
        return None

    def huge(self) -> Mismatch | None:
        """If repeating the rows of the operands repeats the rows of the result, it must do so at any size."""
        subject = self.subject
        largest = max(subject.tensors.values(), key=lambda tensor: math.prod(tensor.shape), default=None)
        if not (self._huge_elements and largest and largest.shape and math.prod(largest.shape)):
            raise NotReplayable("it has no operand to repeat")
        self._require_steady()
        want = subject.wanted(self._plain)
        rows = [name for name, tensor in subject.tensors.items() if tensor.shape[:1] == largest.shape[:1]]
        times = self._huge_elements // math.prod(largest.shape) + 2
        self._require_room(rows, want, times)
        rows, repeating = self._repeatable(rows, want, times)
        ends = "got = [each[-len(part):] if each.dim() else each for each, part in zip(got, want)]"
        got = self._vary(self._plain, second := f"{_repeated(subject, rows, times)}\n{ends}", repeating[0])["got"]
        if not (found := difference(subject, got, want, ignored=set(range(len(want))).difference(repeating))):
            return None
        cause = "An offset probably overflows, because it is computed in 32 bits."
        return self._mismatch(
            f"is wrong in the last of {times:,} copies of its rows", found, cause, self._plain, second
        )

    def _repeatable(self, rows: list[str], want: list[Any], times: int) -> tuple[list[str], list[int]]:
        """Returns which of these operands to repeat, and which results then repeat."""
        try:
            repeating = self._repeating_results(rows, want)
            self._require_time(rows, times)
        except (NotReplayable, TimeoutError):
            # An operand with fewer dimensions, such as an index, may have that many rows only by chance.
            ranks = {name: len(self.subject.tensors[name].shape) for name in rows}
            if (fewer := [name for name in rows if ranks[name] == max(ranks.values())]) != rows:
                with contextlib.suppress(NotReplayable):
                    return self._repeatable(fewer, want, times)
            raise
        return rows, repeating

    def _repeating_results(self, rows: list[str], want: list[Any]) -> list[int]:
        subject = self.subject
        try:
            got = subject.run(_repeated(subject, rows, 3))["got"]
        except Exception as error:
            raise NotReplayable("its rows cannot be repeated") from error
        tripled = [torch.cat([each] * 3) if each.dim() else each[None] for each in want]
        if not (found := sorted(set(range(len(want))) - differing(subject, got, tripled) - self._unsteady)):
            raise NotReplayable("repeating its rows does not repeat its result")
        return found

    def _require_room(self, rows: list[str], results: list[Any], times: int) -> None:
        subject = self.subject
        given = dict(zip(subject.tensors, subject.run("given = inputs()")["given"], strict=True))
        size = times * sum(tensor.nbytes for tensor in [*(given[name] for name in rows), *results])
        card = subject.device.torch_device
        memory = getattr(card_module(card), "mem_get_info", None) if card else None
        if (size > memory()[1] / 2) if memory else (size > 2**30):
            raise NotReplayable("the device has too little memory")

    def _require_time(self, rows: list[str], times: int) -> None:
        """Estimates the huge call's time from one that is 256 times smaller.

        A still smaller call comes first, because the work may grow with the square of the rows.
        """
        subject, limit = self.subject, self.subject.call.seconds

        def seconds(fraction: int) -> float:
            started = time.monotonic()
            with contextlib.suppress(Exception):
                subject.run(_repeated(subject, rows, max(1, times // fraction)))
            return time.monotonic() - started

        for fraction in (2048, 256):
            if limit and all(256 * seconds(fraction) > limit for _ in range(2)):  # The first call may compile.
                raise TimeoutError


def written_by_torch(function: str) -> set[str]:
    """The operands that torch's op of this name declares as written, if torch has such an op."""
    op: Any = getattr(torch.ops.aten, function, None)
    overloads = op.overloads() if hasattr(op, "overloads") else ()
    arguments = (each for overload in overloads for each in getattr(op, overload)._schema.arguments)
    return {each.name for each in arguments if each.alias_info and each.alias_info.is_write}


def _wanting(call: str) -> str:
    """Keeps copies of the results. An op that returns the same buffer each time would otherwise agree with itself.

    `call` itself makes no copies, because a huge call has no memory to spare for them.
    """
    return f"want = [each.clone() for each in {call}]"


def _repeated(subject: Subject, rows: list[str], times: int) -> str:
    repeats = (f"{name} = {name}.repeat({[times, *[1] * (len(subject.tensors[name].shape) - 1)]})" for name in rows)
    return "\n".join([f"{subject.unpacking} = inputs()", *repeats, f"got = {subject.calling}"])


METHODS: dict[str, Callable[[Checks], Mismatch | None]] = {
    "repeated": Checks.repeated,
    "fresh-memory": Checks.fresh_memory,
    "changed-input": Checks.changed_input,
    "autotuning": Checks.autotuning,
    "huge": Checks.huge,
}
