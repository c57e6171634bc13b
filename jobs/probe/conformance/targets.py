"""Maps each op of the library to the torch ops that it implements, and says how both are called."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from .catalog import PREFIXES, Entry, aten_name, entry_of
from .samples import CallSample, varied_samples


@dataclass(frozen=True)
class Target:
    """One torch op that an op of the library implements."""

    entry: Entry
    torch_call: str
    library_call: str
    overload: Any  # An ATen overload, if any. A sample counts only if torch dispatches it to that overload.
    in_place: bool
    has_out: bool

    def samples(self, dtype: Any, variation: str) -> list[CallSample]:
        return varied_samples(self.entry.samples(dtype), variation, self.torch_call, self.overload)


class Targets:
    def __init__(self, module: str | None, samples_folder: str | None) -> None:
        """Without a `module`, the library replaces torch's ops, and is called through torch's own functions."""
        self._module = module
        self._folder = samples_folder

    def of(self, op: str, names: Sequence[str]) -> list[Target]:
        """`names` are torch's, like `logit_`, `addmm.out` or `pow.Scalar`. Without any, the op's own name is used."""
        return list(filter(None, (self._target(op, name) for name in names or [re.sub("_out$", ".out", op)])))

    def _target(self, op: str, stated: str) -> Target | None:
        name, overload = aten_name(stated), ""
        if "." in PREFIXES.sub("", stated) and not entry_of(name, self._folder):
            first, _, last = stated.rpartition(".")
            if hasattr(torch.ops.aten, aten_name(first)):
                name, overload = aten_name(first), last
        in_place = name.endswith("_") and not name.endswith("__")
        if not (entry := entry_of(name[:-1] if in_place else name, self._folder)):
            return None
        public = entry.public_name + "_" * in_place
        calls = [f"torch.{public}", f"torch.Tensor.{public}"][:: -1 if in_place else 1]
        if not (torch_call := next((call for call in calls if _is_function(call)), None)):
            return None
        packet = getattr(torch.ops.aten, name, None)
        exact = getattr(packet, overload or "default", None) if overload or not self._module else None
        library_call = f"{self._module}.{op}" if self._module else torch_call
        return Target(entry, torch_call, library_call, exact, in_place, has_out=overload.endswith("out"))


def _is_function(call: str) -> bool:
    return callable(functools.reduce(lambda owner, name: getattr(owner, name, None), call.split(".")[1:], torch))
