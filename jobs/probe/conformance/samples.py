"""The samples for conformance: arguments from torch's OpInfo database, and variations such as NaN or strided inputs.

Each sample can be written out as Python source.
"""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch

from ..identity import tensor_shape

MAX_ELEMENTS = 2048  # The limit for all tensors of a sample together, since its script spells them out.
LAYOUTS = {  # For each layout, the expression that creates it and the number of dimensions that it needs.
    "transposed": (".mT.contiguous().mT", 2),
    "sliced": (".repeat_interleave(2, -1)[..., 1::2]", 1),
}
VARIATIONS = ("plain", *LAYOUTS, "empty")
FLOAT_VARIATIONS = ("nan", "infinite", "zero-scalar")
LITERALS = (type(None), type(...), int, float, complex, str, slice, torch.dtype, torch.layout, torch.memory_format)


@dataclass(frozen=True, eq=False)
class TensorArg:
    values: Any  # A tensor on the CPU.
    layout: str = ""
    drawn_by: str = ""  # For a large tensor, the expression that makes it, since it is not spelled out.

    def source(self, device: str) -> str:
        """Writes the tensor as Python. Rounding to four digits loses nothing, as the check runs this very text."""
        if self.drawn_by:
            return f"{self.drawn_by}.to({device!r})"
        values, suffix = self.values, LAYOUTS[self.layout][0] if self.layout else ""
        numbers = [_brief(number) for number in values.flatten().tolist()]
        shape = f".reshape({list(values.shape)})" if values.dim() != 1 else ""
        return f"torch.tensor({numbers}, dtype={values.dtype}, device={device!r}){shape}{suffix}"

    def laid_out(self, layout: str) -> "TensorArg":
        return replace(self, layout=layout if layout and self.values.dim() >= LAYOUTS[layout][1] else "")

    def __repr__(self) -> str:
        return f"{self.layout} {tensor_shape(self.values)}".strip()


@dataclass(frozen=True)
class CallSample:
    """The arguments of one call."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def leaves(self) -> list[Any]:
        found: list[Any] = []
        self.mapped(found.append)
        return found

    @property
    def tensors(self) -> list[TensorArg]:
        return [leaf for leaf in self.leaves if isinstance(leaf, TensorArg)]

    @property
    def size(self) -> int:
        return sum(tensor.values.numel() for tensor in self.tensors)

    @property
    def is_finite(self) -> bool:
        return all(_finiteness(self))

    @property
    def description(self) -> str:
        """Equal for samples that differ only in their random values."""
        return f"{self.arguments({}, '')} {_finiteness(self)}"

    def mapped(self, change: Callable[[Any], Any]) -> "CallSample":
        def walk(value: Any) -> Any:
            if isinstance(value, (list, tuple)):
                return (list if isinstance(value, list) else tuple)(map(walk, value))
            return change(value)

        return CallSample(walk(self.args), {name: walk(value) for name, value in self.kwargs.items()})

    def arguments(self, names: Mapping[TensorArg, str], device: str) -> str:
        """Writes the arguments as Python, with each tensor's variable name in its place."""
        named = self.mapped(lambda leaf: _Text(names.get(leaf, repr(leaf))) if isinstance(leaf, TensorArg) else leaf)
        kwargs = named.kwargs | ({"device": device} if "device" in named.kwargs else {})
        return ", ".join([*map(repr, named.args), *(f"{name}={value!r}" for name, value in kwargs.items())])

    def resized(self, old: int, new: int) -> "CallSample":
        """Cuts every dimension of size `old` to `new`, so that the tensors' shapes still match one another."""

        def resize(leaf: Any) -> Any:
            if not isinstance(leaf, TensorArg):
                return leaf
            return replace(leaf, values=leaf.values[tuple(slice(new if n == old else n) for n in leaf.values.shape)])

        return self.mapped(resize)

    def sizes(self) -> list[int]:
        return sorted({size for tensor in self.tensors for size in tensor.values.shape if size}, reverse=True)


class _Text(str):
    __repr__ = str.__str__


def varied_samples(given: list[CallSample], variation: str, torch_call: str, overload: Any) -> list[CallSample]:
    """Returns the distinct samples of one variation.

    However few are taken from the start of the list, they are spread over all sizes. The median size comes first.
    """
    varied = [each for sample in given for each in _varied(_with_scalars(sample, overload), variation)]
    varied = [each for sample in varied for each in _defined(sample, torch_call)]
    by_size = sorted({each.description: each for each in varied}.values(), key=lambda sample: sample.size)
    order, spans = [len(by_size) // 2, len(by_size) - 1, 0], [(0, len(by_size))]
    for start, end in spans:
        if end - start > 1:
            order.append(middle := (start + end) // 2)
            spans += [(middle, end), (start, middle)]
    return [by_size[index] for index in dict.fromkeys(order) if by_size]


def _with_scalars(sample: CallSample, overload: Any) -> CallSample:
    """Replaces a tensor by its first value where an overload like `pow.Scalar` takes a number.

    OpInfo has few samples for such overloads.
    """
    args = list(sample.args)
    for index, wanted in enumerate(overload._schema.arguments[: len(args)] if overload else ()):
        if isinstance(args[index], TensorArg) and wanted.type.kind() == "NumberType" and args[index].values.numel():
            args[index] = _brief(args[index].values.flatten()[0].item())
    return replace(sample, args=tuple(args))


def _brief(number: Any) -> Any:
    return float(f"{number:.4g}") if isinstance(number, float) else number


def _varied(sample: CallSample, variation: str) -> Iterator[CallSample]:
    floats = [each for each in sample.tensors if each.values.is_floating_point() and each.values.numel()][:3]
    if variation == "plain":
        yield sample
    elif variation in LAYOUTS:
        laid_out = sample.mapped(lambda leaf: leaf.laid_out(variation) if isinstance(leaf, TensorArg) else leaf)
        yield from [laid_out] * any(each.layout and each.values.numel() > 1 for each in laid_out.tensors)
    elif variation == "empty":
        yield from (sample.resized(size, 0) for size in sample.sizes())
    elif variation == "zero-scalar":  # With `beta=0`, for example, torch ignores even a NaN in the first tensor.
        for index in (index for index, leaf in enumerate(sample.leaves) if isinstance(leaf, float)):
            zeroed = _with_leaf(sample, index, 0.0)
            yield from (zeroed, *(_with_special_values(zeroed, each, math.nan, math.nan) for each in floats[:1]))
    else:
        values = (math.nan, math.nan) if variation == "nan" else (-math.inf, math.inf)
        yield from (_with_special_values(sample, each, *values) for each in floats)


def _defined(sample: CallSample, call: str) -> Iterator[CallSample]:
    """Repairs or drops a sample for which torch returns a result that it does not define.

    Those are polynomials of a negative or fractional degree, and convolutions without channels.
    """
    if "_polynomial_" in call:
        x, degree = sample.args
        is_tensor = isinstance(degree, TensorArg)
        values = degree.values if is_tensor else torch.tensor(degree)
        whole = values.double().nan_to_num(0, 0, 0).abs().floor().to(values.dtype)
        yield replace(sample, args=(x, replace(degree, values=whole) if is_tensor else whole.item()))
    elif not re.search(r"conv(\w*\dd|olution)$", call) or sample.args[1].values.numel():
        yield sample


def _with_leaf(sample: CallSample, index: int, value: Any) -> CallSample:
    leaves = sample.leaves
    rest = iter([*leaves[:index], value, *leaves[index + 1 :]])
    return sample.mapped(lambda _: next(rest))


def _with_special_values(sample: CallSample, tensor: TensorArg, last: float, early: float) -> CallSample:
    """Puts two values into a tensor: one at its end, and one near its start, where it survives shrinking."""
    values = tensor.values.flatten().clone()
    values[-1], values[min(1, len(values) - 1)] = last, early
    special = replace(tensor, values=values.reshape(tensor.values.shape))
    return sample.mapped(lambda leaf: special if leaf is tensor else leaf)


def _finiteness(sample: CallSample) -> tuple[bool, ...]:
    return tuple(bool(tensor.values.isfinite().all()) for tensor in sample.tensors)
