"""A recorded call as a runnable script, and what running it plainly shows about the op.

Every check executes generated Python source, so the script that comes with a mismatch is exactly what failed.
"""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from ..device import card_module, synchronize
from ..events import describe_error
from ..fallbacks import LaunchWatch
from ..identity import dtype_name
from ..protocol import DeviceSpec, ProbeCall, ProbeTensor
from ..scripts import SCRIPT, interpreter_variables, outputs
from .operands import NotReplayable

GRAD = "grad"  # The operand that holds the gradient of the first result. A check of it covers those of all results.
IN_PLACE_FUNCTION = re.compile(r"_$|in_?place", re.IGNORECASE)
MODULE_PREFIX = re.compile(r"import_module\('[\w.]+'\)\.")  # How an argument's class is written.
OUTPUT_OPERAND = re.compile(r"^(out|dst|dest)|_out(put)?s?$")


class Subject:
    def __init__(self, call: ProbeCall, device: DeviceSpec, launches: LaunchWatch) -> None:
        """Runs the call once. Raises `NotReplayable` if that fails, or if it launches no kernel."""
        self.call, self.device = call, device
        self.tensors = {tensor.name: tensor for tensor in call.tensors}
        self.results: list[str] = []  # An expression for each tensor that is compared.
        self._gradients: list[str] = []  # The operands whose gradients are compared.
        self.result_gradients: dict[str, str] = {}  # The operands that hold a result's gradient, with that result.
        # Two caches for `differences.py`.
        self.instability: dict[tuple[str, int], tuple[Any, int]] = {}
        self.tolerances = WeakIdKeyDictionary()
        self._kept: dict[str, list[Any]] = {}
        launches.start_case()
        try:
            variables, before = self.run("given = inputs()"), self.run("given = inputs()")["given"]
            states = self._random_states()
            with launches.collecting() as kernels:
                self.run(f"{self.unpacking} = given\nresult = {call.function}({call.arguments})", variables)
        except Exception as error:
            raise NotReplayable(f"the call fails outside its test ({describe_error(error)})") from error
        if not launches.launched():
            raise NotReplayable("the call launches no kernel")
        has_drawn = states != self._random_states()
        operands = zip(self.tensors, variables["given"], before, strict=True)
        self.written = [name for name, after, then in operands if not _are_equal(after, then)]
        with launches.collecting() as backward_kernels:
            self._find_results(variables)
        self.kernels = kernels | backward_kernels  # The Python functions of those that it launches.
        names = set().union(*map(_names_used, self.kernels))
        self.has_atomics = any(name.startswith("atomic_") for name in names)
        self.is_random = has_drawn or any(re.match("rand|philox", name) for name in names)

    def _find_results(self, variables: dict[str, Any]) -> None:
        returned = dict(outputs("result", variables["result"]))
        memory = {tensor.untyped_storage().data_ptr() for tensor in returned.values()}
        self.returns_operand = any(tensor.untyped_storage().data_ptr() in memory for tensor in variables["given"])
        # An op that merely uses an operand as scratch space may as well work on a contiguous copy of it.
        is_in_place = not returned or IN_PLACE_FUNCTION.search(self.call.function)
        self.targets = [name for name in self.written if is_in_place or OUTPUT_OPERAND.search(name)]
        if not (results := [*returned, *self.targets]):
            raise NotReplayable("the call has no tensor as its result")
        self.results = results
        floats = [(name, tensor) for name, tensor in returned.items() if tensor.is_floating_point()]
        wanted = [tensor.name for tensor in self.call.tensors if tensor.requires_grad]
        if "backward" in self.call.variations and wanted and floats:
            self._try_backward(wanted, floats)
            if not self._gradients and len(floats) > 1:  # Later results, such as statistics, may take no gradient.
                self._try_backward(wanted, floats[:1])

    def _try_backward(self, operands: list[str], results: list[tuple[str, Any]]) -> None:
        """Adds a backward pass from these results to the call, unless that fails."""
        before = dict(self.tensors)
        for number, (expression, result) in enumerate(results):
            name, shape = f"{GRAD}_of_result{number}" if number else GRAD, list(result.shape)
            source = f"torch.randn({shape}).to({result.device.type!r}, {result.dtype})"
            self.tensors[name] = ProbeTensor(name, shape, dtype_name(result.dtype), source)
            self.result_gradients[name] = expression
        self._gradients = operands
        try:
            self.run("call(*inputs())")
        except Exception:
            self.tensors, self._gradients, self.result_gradients = before, [], {}

    def _random_states(self) -> list[bytes]:
        card = self.device.torch_device
        owners = [torch, *([card_module(card)] if card else [])]
        return [bytes(owner.get_rng_state().tolist()) for owner in owners if hasattr(owner, "get_rng_state")]

    @property
    def unpacking(self) -> str:
        return f"[{', '.join(self.tensors)}]"

    @property
    def calling(self) -> str:
        return f"call({', '.join(self.tensors)})"

    @property
    def result_names(self) -> list[str]:
        return [*self.results, *(f"the gradient of {name}" for name in self._gradients)]

    def describe(self) -> str:
        """The call in one line, like `double(x=float32[5, 8])`."""
        shapes = {name: f"{name}: {each.dtype}{list(each.shape)}" for name, each in self.tensors.items()}
        arguments = MODULE_PREFIX.sub("", self.call.arguments)
        arguments = re.sub(r"\b(\w+=)?(\w+)\b(?![=.(])", lambda found: shapes.get(found[2], found[0]), arguments)
        return f"{self.call.function.removesuffix('.apply')}({arguments})"

    def definitions(self) -> str:
        """The start of every script: it defines `inputs()`, and `call(...)`, which returns the results in a list."""
        call, lines = self.call, []
        if not self.device.torch_device:
            lines.append(f"import os; os.environ.update({interpreter_variables(self.device.vendor)})")
        lines += ["from math import inf, nan", "import sys, torch"]
        lines += ["from importlib import import_module"] if MODULE_PREFIX.search(call.arguments) else []
        lines += [f"from {call.module} import {call.function.partition('.')[0]}"]
        lines += ["def inputs():", "    torch.manual_seed(0)"]
        lines += [f"    {name} = {tensor.source}" for name, tensor in self.tensors.items()]
        lines += [f"    return {self.unpacking}", f"def {self.calling}:"]
        lines += [f"    {name} = {name}.detach().requires_grad_()" for name in self._gradients]
        lines += [f"    result = {call.function}({call.arguments})"]
        if not self._gradients:
            return "\n".join([*lines, f"    return [{', '.join(self.results)}]"])
        lines += [f"    got = [each.detach().clone() for each in [{', '.join(self.results)}]]"]
        lists = (self.result_gradients.values(), self._gradients, self.result_gradients)
        arguments = ", ".join(f"[{', '.join(each)}]" for each in lists)
        backward = f"torch.autograd.grad({arguments}, materialize_grads=True)"
        return "\n".join([*lines, f"    return [*got, *{backward}]"])

    def run(self, source: str, variables: dict[str, Any] | None = None) -> dict[str, Any]:
        """Runs the definitions and then the source, and returns the variables."""
        if variables is None:
            exec(compile(self.definitions(), SCRIPT, "exec"), variables := {})
        exec(compile(source, SCRIPT, "exec"), variables)
        synchronize(self.device.torch_device or "cpu")
        return variables

    def wanted(self, source: str) -> list[Any]:
        """Returns the variable `want` after running this source. Most variations share it, so it runs only once."""
        if source not in self._kept:
            try:
                self._kept[source] = self.run(source)["want"]
            except Exception as error:
                raise NotReplayable(f"the call fails outside its test ({describe_error(error)})") from error
        return self._kept[source]


def possible_operands(call: ProbeCall) -> list[ProbeTensor]:
    """The operands that the call's subject may have, which must be known before anything runs."""
    differentiable = [tensor for tensor in call.tensors if tensor.requires_grad and "backward" in call.variations]
    return [*call.tensors, *(replace(tensor, name=GRAD, shape=(2, 2)) for tensor in differentiable[:1])]


def _are_equal(a: Any, b: Any) -> bool:
    a, b = a.detach().cpu(), b.detach().cpu()
    return a.shape == b.shape and bool(((a == b) | ((a != a) & (b != b))).all())


def _names_used(kernel: Any) -> Iterator[str]:
    """Yields the names in a kernel's code, and in that of the `triton.jit` functions that it calls."""
    pending, seen = [kernel], set()
    while pending:
        if (function := pending.pop()) not in seen and hasattr(function, "__code__"):
            seen.add(function)
            for name in function.__code__.co_names:
                yield name
                with contextlib.suppress(AttributeError, KeyError):
                    pending.append(function.__globals__[name].fn)
