"""Stretches OpInfo's small samples to the sizes around a kernel's block sizes, where masks and grids go wrong."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from ..identity import digest
from .launch_meter import LaunchMeter
from .sample_check import Candidate, SampleCheck, ScriptSetup, UnusableSample
from .samples import CallSample, TensorArg
from .targets import Target

# The first size of each stretch, whose launches show the block sizes. Many kernels fit their block to a small input.
FIRST_SIZE_ON_CARD, FIRST_SIZE_INTERPRETED = 1031, 37
MAX_BLOCKS = 3  # How many block sizes are tried with one stretch.
MAX_STRETCHES = 40
MAX_ELEMENTS = 2**21  # For a stretched sample's operands and results together.
SMALL = 7


@dataclass
class Stretch:
    """A way to make one dimension of a sample long, in each tensor that has that dimension."""

    target: Target
    sample: CallSample
    setup: ScriptSetup
    axes: dict[TensorArg, int]
    others: int  # The other dimensions are cut to this size. With 1, the number of elements is at the edge too.

    @functools.cached_property
    def id(self) -> str:
        shapes = self.sample.arguments({each: str(self._shape(each, -1)) for each in self.sample.tensors}, "")
        return digest(f"{self.target.library_call} {self.target.overload} {shapes}")

    def candidate(self, size: int) -> Candidate:
        return Candidate(f"{self.id}-{size}", functools.partial(self._check, size))

    def _check(self, size: int) -> SampleCheck:
        small, double = self._small_sizes
        if small * (size / SMALL) ** math.log2(double / small) > MAX_ELEMENTS:  # A result may grow quadratically.
            raise UnusableSample
        return self._at(size)

    @functools.cached_property
    def _small_sizes(self) -> list[int]:
        checks = [self._at(size) for size in (SMALL, 2 * SMALL)]
        if checks[0].is_random:  # The test of its distribution takes quadratic time, and cannot see a single element.
            raise UnusableSample
        return [check.elements for check in checks]

    def _at(self, size: int) -> SampleCheck:
        drawn = {each: self._drawn(each, size, size + index) for index, each in enumerate(self.sample.tensors)}
        stretched = self.sample.mapped(lambda leaf: drawn[leaf] if isinstance(leaf, TensorArg) else leaf)
        return SampleCheck(self.target, stretched, self.setup)

    def _shape(self, tensor: TensorArg, size: int) -> list[int]:
        own = self.axes.get(tensor)
        return [size if axis == own else min(old, self.others) for axis, old in enumerate(tensor.values.shape)]

    def _drawn(self, tensor: TensorArg, size: int, seed: int) -> TensorArg:
        """Draws from the tensor's own range. The last value is the largest, so that a reduction cannot miss it."""
        if not tensor.values.dim():
            return tensor
        shape, low, high = self._shape(tensor, size), float(tensor.values.min()), float(tensor.values.max())
        count, generator = math.prod(shape), f"torch.Generator().manual_seed({seed})"
        text = f"torch.empty({count}).uniform_({low:.4g}, {high:.4g}, generator={generator})"
        text += f".index_fill_(0, torch.tensor({count - 1}), {high:.4g})" * (count > 1)
        if tensor.values.dtype == torch.bool:
            text = f"(torch.rand({count}, generator={generator}) < 0.5)"
        elif tensor.values.equal(tensor.values.round()):  # Degrees and labels must stay whole numbers.
            text += ".round()"
        text += f".reshape({shape})"
        return TensorArg(eval(text, {"torch": torch}), drawn_by=text)


def edge_candidates(target: Target, dtype: Any, setup: ScriptSetup, meter: LaunchMeter) -> Iterator[Candidate]:
    """Each candidate must be run before the next is asked for, because its launches decide the following sizes."""
    first = FIRST_SIZE_ON_CARD if meter.on_card else FIRST_SIZE_INTERPRETED
    for stretch in _stretches(target, dtype, setup):
        meter.blocks.clear()
        programs = meter.programs
        yield stretch.candidate(first)
        # With a program for each index, this dimension is not tiled, and the interpreter would take long over it.
        if meter.programs - programs < first:
            for block in sorted(meter.blocks, reverse=True)[:MAX_BLOCKS]:
                yield from map(stretch.candidate, (block + 1, block, block - 1))


def named_edge(target: Target, dtype: Any, setup: ScriptSetup, name: str) -> Iterator[Candidate]:
    """Yields the candidate with this id, whatever the block sizes of this commit are."""
    wanted, _, size = name.partition("-")
    if size.isdecimal() and 0 < int(size) <= MAX_ELEMENTS:
        yield from (each.candidate(int(size)) for each in _stretches(target, dtype, setup) if each.id == wanted)


def _stretches(target: Target, dtype: Any, setup: ScriptSetup) -> Iterator[Stretch]:
    seen: set[str] = set()
    for sample in filter(_can_be_drawn, target.samples(dtype, "plain")):
        for axes in _dimensions(sample):
            stretch = Stretch(target, sample, setup, axes, others=3 if len(seen) % 2 else 1)
            if stretch.id not in seen and len(seen) < MAX_STRETCHES:
                seen.add(stretch.id)
                yield stretch


def _can_be_drawn(sample: CallSample) -> bool:
    """Drawn indices would repeat, which leaves the result of an op like `scatter` undefined."""
    values = [tensor.values for tensor in sample.tensors]
    return sample.is_finite and all(each.numel() and each.dtype in (torch.float32, torch.bool) for each in values)


def _dimensions(sample: CallSample) -> Iterator[dict[TensorArg, int]]:
    """Takes the axes of equal size in different tensors for one dimension. The innermost dimension comes first."""
    shapes = {tensor: list(tensor.values.shape) for tensor in sample.tensors}
    for size in dict.fromkeys(size for shape in shapes.values() for size in reversed(shape)):
        places = {tensor: [axis for axis, own in enumerate(shape) if own == size] for tensor, shape in shapes.items()}
        for which in (-1, 0) if any(len(axes) > 1 for axes in places.values()) else (-1,):
            yield {tensor: axes[which] for tensor, axes in places.items() if axes}
