"""The arguments of one call, kept so that they can be written as Python, and their variations."""

import contextlib
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import torch

from .targets import Target

MAX_ELEMENTS = 2048  # Of all tensors of a sample, since its script holds them.
MAX_READ = 500  # Of one OpInfo's samples.
MAX_SAMPLES = 24  # For one case.
LAYOUTS = {  # What makes each, and how many dimensions that takes.
    "transposed": (".mT.contiguous().mT", 2),
    "sliced": (".repeat_interleave(2, -1)[..., 1::2]", 1),
}
VARIATIONS = ("plain", *LAYOUTS, "empty")
FLOAT_VARIATIONS = ("nan", "infinite", "zero-scalar")
LITERALS = (type(None), type(...), int, float, complex, str, slice, torch.dtype, torch.layout, torch.memory_format)


@dataclass(frozen=True, eq=False)
class Operand:
    values: Any  # A tensor on the CPU.
    layout: str = ""

    def source(self, device: str) -> str:
        """Four digits keep the script short. The check runs this very text, so nothing is lost."""
        values, suffix = self.values, LAYOUTS[self.layout][0] if self.layout else ""
        numbers = [_brief(number) for number in values.flatten().tolist()]
        shape = f".reshape({list(values.shape)})" if values.dim() != 1 else ""
        return f"torch.tensor({numbers}, dtype={values.dtype}, device={device!r}){shape}{suffix}"

    def laid_out(self, layout: str) -> "Operand":
        return replace(self, layout=layout if layout and self.values.dim() >= LAYOUTS[layout][1] else "")

    def __repr__(self) -> str:
        return f"{self.layout} {str(self.values.dtype).removeprefix('torch.')}{list(self.values.shape)}".strip()


@dataclass(frozen=True)
class Sample:
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def leaves(self) -> list[Any]:
        found: list[Any] = []
        self.changed(found.append)
        return found

    @property
    def operands(self) -> list[Operand]:
        return [leaf for leaf in self.leaves if isinstance(leaf, Operand)]

    @property
    def size(self) -> int:
        return sum(operand.values.numel() for operand in self.operands)

    @property
    def is_finite(self) -> bool:
        return all(_poisoned(self))

    def changed(self, change: Callable[[Any], Any]) -> "Sample":
        def walk(value: Any) -> Any:
            if isinstance(value, (list, tuple)):
                return (list if isinstance(value, list) else tuple)(map(walk, value))
            return change(value)

        return Sample(walk(self.args), {name: walk(value) for name, value in self.kwargs.items()})

    def arguments(self, names: Mapping[Operand, str], device: str) -> str:
        """As Python, with each operand's name in its place."""
        named = self.changed(lambda leaf: _Text(names.get(leaf, repr(leaf))) if isinstance(leaf, Operand) else leaf)
        kwargs = named.kwargs | ({"device": device} if "device" in named.kwargs else {})
        return ", ".join([*map(repr, named.args), *(f"{name}={value!r}" for name, value in kwargs.items())])

    def resized(self, old: int, new: int) -> "Sample":
        """All dimensions of one size change together, so that the operands still fit one another."""

        def resize(leaf: Any) -> Any:
            if not isinstance(leaf, Operand):
                return leaf
            return replace(leaf, values=leaf.values[tuple(slice(new if n == old else n) for n in leaf.values.shape)])

        return self.changed(resize)

    def sizes(self) -> list[int]:
        return sorted({size for operand in self.operands for size in operand.values.shape if size}, reverse=True)


class _Text(str):
    __repr__ = str.__str__


def samples(target: Target, dtype: Any, variation: str) -> list[Sample]:
    """The smallest first."""
    varied = [each for sample in _of_op_db(target, dtype) for each in _varied(sample, variation)]
    varied = [each for sample in varied for each in _defined(sample, target.torch_call)]
    # Samples that differ only in their random values add little.
    distinct = {(each.arguments({}, ""), _poisoned(each)): each for each in varied}
    return sorted(distinct.values(), key=lambda sample: sample.size)


def spread(items: list[Any]) -> list[Any]:
    """At most `MAX_SAMPLES`, evenly from the first to the last."""
    places = {place * (len(items) - 1) // (MAX_SAMPLES - 1) for place in range(MAX_SAMPLES)}
    return [item for place, item in enumerate(items) if place in places]


def _of_op_db(target: Target, dtype: Any) -> Iterator[Sample]:
    for info in target.infos:
        with contextlib.suppress(Exception):  # Some of torch's generators lack a dtype or a package.
            for given in islice(info.sample_inputs_func(info, "cpu", dtype, False), MAX_READ):
                sample = Sample((given.input, *given.args), dict(given.kwargs)).changed(_as_operand)
                if sample.size <= MAX_ELEMENTS and all(isinstance(x, (Operand, *LITERALS)) for x in sample.leaves):
                    yield _with_scalars(sample, target.overload)


def _as_operand(leaf: Any) -> Any:
    is_dense = isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided and not leaf.is_nested
    return Operand(leaf.detach()) if is_dense else leaf


def _with_scalars(sample: Sample, overload: Any) -> Sample:
    """OpInfo has few samples for overloads like `pow.Scalar`, so a tensor's first value stands in."""
    args = list(sample.args)
    for place, wanted in enumerate(overload._schema.arguments[: len(args)] if overload else ()):
        if isinstance(args[place], Operand) and wanted.type.kind() == "NumberType" and args[place].values.numel():
            args[place] = _brief(args[place].values.flatten()[0].item())
    return replace(sample, args=tuple(args))


def _brief(number: Any) -> Any:
    return float(f"{number:.4g}") if isinstance(number, float) else number


def _varied(sample: Sample, variation: str) -> Iterator[Sample]:
    floats = [each for each in sample.operands if each.values.is_floating_point() and each.values.numel()][:3]
    if variation == "plain":
        yield sample
    elif variation in LAYOUTS:
        laid_out = sample.changed(lambda leaf: leaf.laid_out(variation) if isinstance(leaf, Operand) else leaf)
        yield from [laid_out] * any(each.layout and each.values.numel() > 1 for each in laid_out.operands)
    elif variation == "empty":
        yield from (sample.resized(size, 0) for size in sample.sizes())
    elif variation == "zero-scalar":  # Like `beta=0`, with which torch ignores even a NaN in the first operand.
        for place in (place for place, leaf in enumerate(sample.leaves) if isinstance(leaf, float)):
            zeroed = _with_leaf(sample, place, 0.0)
            yield from (zeroed, *(_poison(zeroed, each, math.nan, math.nan) for each in floats[:1]))
    else:
        values = (math.nan, math.nan) if variation == "nan" else (-math.inf, math.inf)
        yield from (_poison(sample, each, *values) for each in floats)


def _defined(sample: Sample, call: str) -> Iterator[Sample]:
    """torch answers more than it defines: for a polynomial of any degree, and a convolution without channels."""
    if "_polynomial_" in call:
        x, degree = sample.args
        is_tensor = isinstance(degree, Operand)
        values = degree.values if is_tensor else torch.tensor(degree)
        whole = values.double().nan_to_num(0, 0, 0).abs().floor().to(values.dtype)
        yield replace(sample, args=(x, replace(degree, values=whole) if is_tensor else whole.item()))
    elif not re.search(r"conv(\w*\dd|olution)$", call) or sample.args[1].values.numel():
        yield sample


def _with_leaf(sample: Sample, place: int, value: Any) -> Sample:
    leaves = sample.leaves
    rest = iter([*leaves[:place], value, *leaves[place + 1 :]])
    return sample.changed(lambda _: next(rest))


def _poison(sample: Sample, operand: Operand, last: float, early: float) -> Sample:
    """One of the two values lies near the start, where it outlasts shrinking."""
    values = operand.values.flatten().clone()
    values[-1], values[min(1, len(values) - 1)] = last, early
    poisoned = replace(operand, values=values.reshape(operand.values.shape))
    return sample.changed(lambda leaf: poisoned if leaf is operand else leaf)


def _poisoned(sample: Sample) -> tuple[bool, ...]:
    return tuple(bool(operand.values.isfinite().all()) for operand in sample.operands)
