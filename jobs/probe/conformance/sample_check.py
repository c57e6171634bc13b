"""Runs one sample on torch and on the library, and compares the results.

The check executes generated Python source, so the script that comes with a mismatch is exactly what failed.
"""

import math
import string
import sys
import textwrap
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from ..device import synchronize
from ..events import send, shorten
from ..protocol import ScriptRunning
from ..scripts import MAX_SCRIPT, SCRIPT, is_refusal, outputs
from .expectations import DispatchLog, Expectation, expectations
from .samples import CallSample, TensorArg
from .targets import Target

WRONG, CHANGED, CRASH, REFUSAL = "wrong result", "changed input", "crash", "refusal"


@dataclass(frozen=True)
class ScriptSetup:
    """How a script imports and calls the library."""

    package: str
    context: str | None
    device: str
    environment: dict[str, str]

    def variables(self) -> dict[str, Any]:
        top = self.package.partition(".")[0]
        return {"torch": torch, "inf": math.inf, "nan": math.nan, top: sys.modules[top]}


@dataclass(frozen=True)
class SampleMismatch:
    kind: str
    message: str
    script: str
    sample: CallSample


class UnusableSample(Exception):
    """The sample cannot be checked: torch rejects it, for example, or dispatches it to a different overload."""


@dataclass(frozen=True)
class Candidate:
    """A sample that torch has yet to accept."""

    id: str  # The same on every commit.
    check: Callable[[], "SampleCheck"]  # Raises `UnusableSample`.


class SampleCheck:
    def __init__(self, target: Target, sample: CallSample, setup: ScriptSetup) -> None:
        """Computes the reference result with torch, on the CPU and in float64."""
        self.sample, self._target, self._setup = sample, target, setup
        tensors = sample.tensors
        if len(tensors) > len(string.ascii_lowercase):
            raise UnusableSample
        self._names: dict[TensorArg, str] = dict(zip(tensors, string.ascii_lowercase, strict=False))
        self._result = "a" if target.in_place else "out" if target.has_out else "got"
        wide = {
            tensor: f"{name}.to('cpu', {'torch.float64, ' * tensor.values.is_floating_point()}copy=True)"
            for tensor, name in self._names.items()
        }
        self._reference = f"want = {target.torch_call}({sample.arguments(wide, 'cpu')})"
        self._log = DispatchLog()
        try:
            if target.has_out:
                self._add_out()
            with torch.inference_mode():  # In this mode, composite ops reach the log undecomposed.
                variables = self._fresh("cpu")
                with self._log:
                    exec(self._call(target.torch_call, "cpu"), variables)
            self._reference = self._seeded(self._reference, 0)
            self._want = run_script(self._reference, self._fresh("cpu"))["want"]
        except Exception as error:
            raise UnusableSample from error
        if target.overload is not None and target.overload not in self._log.calls:
            raise UnusableSample

    def _add_out(self) -> None:
        like = run_script(self._call(self._target.torch_call, "cpu"), self._fresh("cpu"))["got"]
        layout = next((each.layout for each in self._names if each.layout), "")
        self._names[TensorArg(torch.zeros_like(like)).laid_out(layout)] = "out"

    @property
    def elements(self) -> int:
        return self.sample.size + sum(each.numel() for _, each in outputs("", self._want))

    @property
    def is_random(self) -> bool:
        return self._log.is_random

    @property
    def has_function(self) -> bool:
        name = self._target.library_call.rpartition(".")[2]
        return bool(self._setup.context) or callable(getattr(sys.modules[self._setup.package], name, None))

    def run(self) -> SampleMismatch | None:
        """Runs the sample on the device, and returns the first mismatch."""
        try:
            return self._compare()
        finally:
            send(ScriptRunning(None))

    def _compare(self) -> SampleMismatch | None:
        device = self._setup.device
        try:
            own = run_script(self._call(self._target.torch_call, device), self._fresh(device))
            synchronize(device)
            expected = expectations(self._result, own, self._log, is_finite=self.sample.is_finite)
            wanted = list(expected) if self._has_reference(own) else None
        except Exception as error:
            raise UnusableSample from error
        if wanted is None:
            raise UnusableSample
        variables, before = self._fresh(device), self._fresh(device)
        _spoil_free_memory(own[self._result])
        send(ScriptRunning(shorten(self._script(), MAX_SCRIPT)))  # The process may not survive the call.
        try:
            run_script(self._library_call(), variables)
            synchronize(device)
        except Exception as error:
            message = str(error).strip() or traceback.extract_tb(error.__traceback__)[-1].line
            kind = REFUSAL if self._is_refusal(error, variables) else CRASH
            return self._mismatch(kind, f"{type(error).__name__}: {message}")
        for name in self._names.values():
            kept = Expectation(name, f"before_{name}")
            for each in (own, variables):
                each[kept.want] = before[name]
            if name != self._result and not kept.mismatch(own) and (change := kept.mismatch(variables)):
                return self._mismatch(CHANGED, change, kept.assertion(), f"{kept.want} = {name}.clone()")
        return self._wrong_form(own, variables) or self._wrong_values(wanted, variables)

    def _is_refusal(self, error: Exception, variables: dict[str, Any]) -> bool:
        return is_refusal(error)

    def _has_reference(self, own: dict[str, Any]) -> bool:
        own["want"] = self._want
        shapes = [[(part, each.shape) for part, each in outputs("", own[name])] for name in (self._result, "want")]
        return bool(shapes[0]) and shapes[0] == shapes[1]

    def _wrong_form(self, own: dict[str, Any], variables: dict[str, Any]) -> SampleMismatch | None:
        got = dict(outputs(self._result, variables[self._result]))
        for name, tensor in outputs(self._result, own[self._result]):
            form = list(tensor.shape), tensor.dtype
            seen = (list(got[name].shape), got[name].dtype) if name in got else "no tensor"
            if seen != form:
                assertion = f"assert (list({name}.shape), {name}.dtype) == {form}"
                return self._mismatch(WRONG, f"{name} is {seen}, where torch gives {form}", assertion)
        return None

    def _wrong_values(self, wanted: list[Expectation], variables: dict[str, Any]) -> SampleMismatch | None:
        variables["want"] = self._want
        for expectation in wanted:
            if message := expectation.mismatch(variables):
                drawn = "its random values are distributed differently from torch's" if self._log.is_random else None
                return self._mismatch(WRONG, drawn or message, expectation.assertion(), self._reference)
        return None

    def _mismatch(self, kind: str, message: str, assertion: str = "", first: str = "") -> SampleMismatch:
        message = f"{kind} in {self._describe()}: {message}"
        return SampleMismatch(kind, message, self._script(first, assertion), self.sample)

    def _describe(self) -> str:
        return f"{self._target.library_call}({self.sample.arguments({}, self._setup.device)})"

    def _script(self, first: str = "", assertion: str = "") -> str:
        setup = self._setup
        setting = f"import os; os.environ.update({setup.environment})" if setup.environment else ""
        imports = f"from math import inf, nan\nimport torch, {setup.package}"
        last = assertion or (f"torch.{setup.device}.synchronize()" if setup.device != "cpu" else "")
        lines = [setting, imports, self._inputs(setup.device), first, self._library_call(), last]
        return "\n".join(filter(None, lines))

    def _inputs(self, device: str) -> str:
        return "\n".join(f"{name} = {tensor.source(device)}" for tensor, name in self._names.items())

    def _fresh(self, device: str) -> dict[str, Any]:
        return run_script(self._inputs(device), self._setup.variables())

    def _call(self, function: str, device: str) -> str:
        out = ", out=out" if "out" in self._names.values() else ""
        return f"got = {function}({self.sample.arguments(self._names, device)}{out})"

    def _library_call(self) -> str:
        return self._in_context(self._seeded(self._call(self._target.library_call, self._setup.device), 1))

    def _seeded(self, statement: str, seed: int) -> str:
        """Without a seed, the script of a random op would draw other values, and could pass by chance."""
        return f"torch.manual_seed({seed}); {statement}" if self._log.is_random else statement

    def _in_context(self, source: str) -> str:
        return f"with {self._setup.context}():\n{textwrap.indent(source, '    ')}" if self._setup.context else source


def _spoil_free_memory(result: Any) -> None:
    """Fills freed blocks of the result's size, or an unwritten element might hold an earlier call's right value."""
    tensors = [each for _, each in outputs("", result) if each.is_floating_point()]
    spoiled = [torch.full_like(each, -1234.0) for each in tensors for _ in range(8)]
    spoiled.clear()


def run_script(source: str, variables: dict[str, Any]) -> dict[str, Any]:
    exec(compile(source, SCRIPT, "exec"), variables)
    return variables
