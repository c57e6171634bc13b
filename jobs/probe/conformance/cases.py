"""The conformance cases of a request, and the samples of each. Whole cases and single samples are run from these."""

import functools
import importlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from ..identity import digest
from ..protocol import ConformanceRequest, ProbeCase
from ..scripts import interpreter_variables
from .block_edges import edge_candidates, named_edge
from .catalog import DTYPES
from .gradients import GradientCheck
from .launch_meter import LaunchMeter
from .sample_check import Candidate, SampleCheck, ScriptSetup
from .samples import FLOAT_VARIATIONS, VARIATIONS, CallSample
from .targets import Target, Targets

MAX_SAMPLES = 24  # How many usable samples one case runs for each target.
BLOCK_EDGE, GRADIENT = "block-edge", "gradient"  # These variations exist only in float32.


@dataclass(frozen=True)
class ConformanceCase:
    """One test case: the samples of an op in one dtype and one variation."""

    case: ProbeCase
    targets: list[Target]
    dtype: Any
    variation: str
    setup: ScriptSetup

    def candidates(self, target: Target, meter: LaunchMeter) -> Iterator[Candidate]:
        """Yields a target's samples in a fixed order. Run each one before asking for the next."""
        if self.variation == BLOCK_EDGE:
            return edge_candidates(target, self.dtype, self.setup, meter)
        return self._of_database(target)

    def named(self, names: list[str]) -> Iterator[Candidate]:
        for target in self.targets:
            if self.variation == BLOCK_EDGE:
                yield from (each for name in names for each in named_edge(target, self.dtype, self.setup, name))
            else:
                yield from (each for each in self._of_database(target) if each.id in names)

    def _of_database(self, target: Target) -> Iterator[Candidate]:
        for sample in target.samples(self.dtype, "plain" if self.variation == GRADIENT else self.variation):
            name = digest(f"{target.library_call} {target.overload} {sample.description}")
            yield Candidate(name, functools.partial(self.check, target, sample))

    def check(self, target: Target, sample: CallSample) -> SampleCheck:
        return (GradientCheck if self.variation == GRADIENT else SampleCheck)(target, sample, self.setup)


def import_library(request: ConformanceRequest) -> ScriptSetup:
    """Raises if the module or the context manager that the settings name does not exist."""
    package, _, manager = (request.module, "", "") if request.module else str(request.context).rpartition(".")
    imported, card = importlib.import_module(package), request.device.torch_device
    if manager:
        getattr(imported, manager)
    variables = {} if card else interpreter_variables(request.device.vendor)
    return ScriptSetup(package, request.context, card or "cpu", variables)


def targets_of(request: ConformanceRequest, op: str, module: Any = None) -> list[Target]:
    """With the library's imported `module`, it leaves out the functions that the module lacks."""
    functions, names = [op], request.ops[op]
    if request.module and not names:  # An op's cases cover its in-place and out variants, unless those are ops too.
        functions += [each for each in (f"{op}_", f"{op}_out") if each not in request.all_ops]
    present = (each for each in functions if module is None or callable(getattr(module, each, None)))
    targets = Targets(request.module, request.samples_folder)
    return [target for function in present for target in targets.of(function, names)]


def cases_of(
    request: ConformanceRequest, setup: ScriptSetup, *, with_absent: bool = False
) -> Iterator[ConformanceCase]:
    """`with_absent` includes the functions that the library's module lacks."""
    card, (file,) = request.device.torch_device, request.paths
    # The interpreter does not compute in bfloat16 as a card does.
    lacks = [*request.device.lacks, *([] if card else ["bfloat16"])]
    for op in request.ops:
        own = targets_of(request, op, None if setup.context or with_absent else sys.modules[setup.package])
        differentiable = [each for each in own if each.entry.is_differentiable and not (each.in_place or each.has_out)]
        for dtype in (getattr(torch, name) for name in DTYPES if name not in lacks):
            if not any(dtype in target.entry.dtypes for target in own):
                continue
            variations = [*VARIATIONS, *FLOAT_VARIATIONS * dtype.is_floating_point]
            variations += [BLOCK_EDGE, *[GRADIENT] * bool(differentiable)] * (dtype == torch.float32)
            for variation in variations:
                params = [("dtype", str(dtype)), ("variation", variation)]
                case = ProbeCase(f"{file}::{op}[dtype={dtype}, variation={variation}]", file, op, params, [op])
                yield ConformanceCase(case, differentiable if variation == GRADIENT else own, dtype, variation, setup)
