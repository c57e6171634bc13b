"""Compares the gradients of an op's operands with torch's."""

from typing import Any

import torch

from ..scripts import outputs
from .expectations import UNSPECIFIED, DispatchLog
from .sample_check import SampleCheck, ScriptSetup, UnusableSample, run_script
from .samples import MAX_ELEMENTS, CallSample, TensorArg
from .targets import Target

NUDGE = 1e-4  # How far the operands are moved to see whether the gradient jumps.


class GradientCheck(SampleCheck):
    """Its scripts go on to the backward pass, so that `got` and `want` hold gradients."""

    def __init__(self, target: Target, sample: CallSample, setup: ScriptSetup) -> None:
        self._operands: list[str] = []  # While there are none, the scripts are those of the forward pass.
        self._part = ""  # Selects the result that is differentiated, like `[0]`.
        super().__init__(target, sample, setup)
        self._part, result = next(((p, x) for p, x in outputs("", self._want) if x.is_floating_point()), ("", None))
        is_free = self._log.is_random or any(UNSPECIFIED.search(name) for name, _ in self._log.named(".*"))
        if is_free or result is None or not 0 < result.numel() <= MAX_ELEMENTS or not result.isfinite().all():
            raise UnusableSample
        floats = [name for tensor, name in self._names.items() if tensor.values.is_floating_point()]
        self._names[TensorArg(torch.linspace(2, -1, result.numel()).reshape(result.shape))] = "grad"
        self._operands = [name for name in floats if self._is_differentiable_in(name)]
        if not self._operands:
            raise UnusableSample
        self._reference += f"\nwant = {self._backward('want', 'grad.cpu().double()')}"
        self._log = DispatchLog()  # The rules for the forward result, like those for ties, do not apply.
        self._want = self._smooth_reference()

    def _is_differentiable_in(self, name: str) -> bool:
        self._operands = [name]
        try:
            run_script(self._call(self._target.torch_call, "cpu"), self._fresh("cpu"))
        except Exception:
            return False
        return True

    def _smooth_reference(self) -> Any:
        """At a kink or a tie, as with `abs` at 0, several gradients are right. Such a sample is not used."""
        found = []
        for step in (0, NUDGE, -NUDGE):
            variables, generator = self._fresh("cpu"), torch.Generator().manual_seed(0)
            for operand in (variables[name].detach() for name in self._operands):
                operand += step * torch.randn(operand.shape, generator=generator)
            try:
                found.append(run_script(self._reference, variables)["want"])
            except Exception as error:
                raise UnusableSample from error
        for here, *near in zip(*found, strict=True):
            if here.is_sparse or not all(here.isfinite().all() and here.allclose(x, 0.02, 0.02) for x in near):
                raise UnusableSample
        return found[0]

    def _backward(self, result: str, gradient: str, options: str = "") -> str:
        return f"torch.autograd.grad({result}{self._part}, [{', '.join(self._operands)}], {gradient}{options})"

    def _inputs(self, device: str) -> str:
        return "\n".join([super()._inputs(device), *(f"{name}.requires_grad_()" for name in self._operands)])

    def _call(self, function: str, device: str) -> str:
        return super()._call(function, device) + f"\ngot = {self._backward('got', 'grad')}" * bool(self._operands)

    def _describe(self) -> str:
        return f"the gradient of {super()._describe()}"

    def _is_refusal(self, error: Exception, variables: dict[str, Any]) -> bool:
        """An op need not have a backward pass, or a gradient for every operand."""
        result = dict(outputs("", variables.get("got"))).get(self._part)
        if result is None:
            return super()._is_refusal(error, variables)
        reached, pending = set(), [result.grad_fn]
        while pending:
            if (node := pending.pop()) is not None and node not in reached:
                reached.add(node)
                pending += [each for each, _ in node.next_functions]
        leaves = {id(getattr(node, "variable", None)) for node in reached}
        is_connected = all(id(variables[name]) in leaves for name in self._operands)
        return super()._is_refusal(error, variables) or not is_connected or self._lacks_gradient(variables)

    def _lacks_gradient(self, variables: dict[str, Any]) -> bool:
        """Whether the backward pass works, but returns None for an operand."""
        forward = super()._call(self._target.library_call, self._setup.device)
        lenient = self._in_context(f"{forward}\ngot = {self._backward('got', 'grad', ', allow_unused=True')}")
        try:
            return any(each is None for each in run_script(lenient, variables)["got"])
        except Exception:
            return False
