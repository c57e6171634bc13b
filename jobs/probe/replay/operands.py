"""Writes the arguments of a call as Python source.

A small tensor is spelled out. A large one is drawn at random from the same range, which is enough because a replay
compares the op with itself and needs only valid values.
"""

import dataclasses
import enum
import math
import re
from collections.abc import Iterable
from itertools import chain
from typing import Any

import torch

from ..identity import dtype_name
from ..protocol import ProbeTensor

MAX_TENSORS = 12
MAX_ITEMS = 64  # In a list, a tuple or a dict.
MAX_ELEMENTS = 2**22
MAX_SPELLED = 32  # Elements.
MAX_SPELLED_INDICES = 2048
INDEX_NAME = re.compile("index|indices|idx")  # Only their name reveals indices into the result, as in unpooling.
MAX_MAGNITUDE = 60_000  # An `out` operand holds garbage, whose range could not be drawn from.
FLOATS = ("float16", "bfloat16", "float32", "float64")
COMPLEX = ("complex64", "complex128")
INTEGERS = ("int8", "uint8", "int16", "int32", "int64", "bool")
LITERALS = (type(None), bool, int, float, complex, str, torch.Size, torch.dtype, torch.layout, torch.memory_format)
RESERVED = ("call", "given", "got", "grad", "inf", "inputs", "mock", "nan", "os", "result", "sys", "torch", "want")


class NotReplayable(Exception):
    """The call cannot be replayed. The message says why."""


class Arguments:
    """The text of a call's arguments, with a variable for each tensor. Making it does not read the tensors' values."""

    def __init__(self, function: str, arguments: Iterable[tuple[str, str, Any]], module: str = "") -> None:
        """`module` is the one that has the function. An argument's class may come from the same package."""
        self._package = module.partition(".")[0]
        self.tensors: dict[str, Any] = {}
        self._taken = {function.partition(".")[0], *RESERVED}
        self.text = ", ".join(prefix + self._write(name, value) for name, prefix, value in arguments)

    def _write(self, name: str, value: Any) -> str:
        if type(value) in (torch.Tensor, torch.nn.Parameter):
            return self._variable(name, value)
        if type(value) in LITERALS:
            return repr(value)
        if type(value) is torch.device:
            return f"torch.device({str(value)!r})"
        if type(value) in (list, tuple) and len(value) <= MAX_ITEMS:
            items = ", ".join(self._write(name, item) for item in value)
            return f"[{items}]" if type(value) is list else f"({items}{',' * (len(value) == 1)})"
        if type(value) is dict and len(value) <= MAX_ITEMS:
            return f"{{{', '.join(f'{self._write(name, k)}: {self._write(name, v)}' for k, v in value.items())}}}"
        if type(value) is slice:
            return f"slice{self._write(name, (value.start, value.stop, value.step))}"
        if type(value).__module__ == "numpy" and getattr(value, "shape", None) == ():
            return self._write(name, value.item())
        if type(value).__name__ == "dtype" and (found := re.fullmatch(r"triton\.language\.(\w+)", repr(value))):
            return f"import_module('triton.language').{found[1]}"
        return self._write_object(name, value)

    def _write_object(self, name: str, value: Any) -> str:
        """Writes one of the library's enums, dataclasses or named tuples, which often hold an op's options."""
        kind = type(value)
        if kind.__module__.partition(".")[0] == self._package and "<" not in kind.__qualname__:
            path = f"import_module({kind.__module__!r}).{kind.__qualname__}"
            if isinstance(value, enum.Enum):
                return f"{path}({self._write(name, value.value)})"
            if dataclasses.is_dataclass(value):
                fields = [field.name for field in dataclasses.fields(value) if field.init]
            else:
                fields = getattr(value, "_fields", []) if isinstance(value, tuple) else []
            if fields:
                return f"{path}({', '.join(f'{each}={self._write(each, getattr(value, each))}' for each in fields)})"
        raise NotReplayable(f"`{name}` is a {kind.__name__}")

    def _variable(self, name: str, tensor: Any) -> str:
        if known := next((each for each, other in self.tensors.items() if other is tensor), None):
            return known
        is_dense = tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_meta)
        if not is_dense or dtype_name(tensor.dtype) not in (*FLOATS, *COMPLEX, *INTEGERS):
            raise NotReplayable(f"`{name}` is not a dense tensor of a common dtype")
        if tensor.numel() > MAX_ELEMENTS or len(self.tensors) == MAX_TENSORS:
            raise NotReplayable("its operands are too large")
        name = next(each for n in range(1, 99) if (each := f"{name}{n if n > 1 else ''}") not in self._taken)
        self._taken.add(name)
        self.tensors[name] = tensor
        return name

    def operands(self, *, with_gradients: bool) -> list[ProbeTensor]:
        return [
            ProbeTensor(
                name, list(x.shape), dtype_name(x.dtype), self._source(name, x), with_gradients and x.requires_grad
            )
            for name, x in self.tensors.items()
        ]

    def _source(self, name: str, tensor: Any) -> str:
        """Examines the values in plain Python, because at this moment the library may have replaced torch's ops."""
        shape, device = list(tensor.shape), tensor.device.type
        place = f"{device!r}, {tensor.dtype}"
        if not tensor.numel():
            return f"torch.zeros({shape}).to({place})"
        if tensor.is_complex():  # A lazily conjugated tensor has no real view.
            parts = torch.view_as_real(tensor.conj() if tensor.is_conj() else tensor)
            return f"torch.view_as_complex({self._source(name, parts)})"
        rows = [tensor.tolist()] if shape else [[tensor.tolist()]]
        for _ in shape[1:]:
            rows = list(chain.from_iterable(rows))
        values = list(chain.from_iterable(rows))
        finite = list(filter(math.isfinite, values)) or [0, 1]
        low, high = min(finite), max(finite)
        if tensor.dtype is torch.int64 and low > 2**40 and not any(value % 16 for value in values):
            raise NotReplayable("an operand holds addresses")
        # Indices may have to be distinct or ordered in ways that we cannot know, so they are never drawn.
        sizes = (other.numel() for other in self.tensors.values() if other is not tensor)
        points_somewhere = INDEX_NAME.search(name) or any(high < size for size in sizes)
        is_index = tensor.dtype in (torch.int32, torch.int64) and low >= -100 and points_somewhere
        if len(values) <= (MAX_SPELLED_INDICES if is_index else MAX_SPELLED):
            reshape = f".reshape({shape})" if len(shape) != 1 else ""
            return f"torch.tensor([{', '.join(map(_brief, values))}], dtype={tensor.dtype}, device={device!r}){reshape}"
        if is_index:
            raise NotReplayable("it has too many indices to spell out")
        if tensor.dtype.is_floating_point:
            ends = (_brief(max(-MAX_MAGNITUDE, min(MAX_MAGNITUDE, end))) for end in (low, high))
            drawn = f"torch.empty({shape}).uniform_({', '.join(ends)})"
        else:
            drawn = f"torch.randint({int(low)}, {min(high + 1, 2**63 - 1)}, {shape})"
        is_sorted = low < high and shape[-1] > 8 and all(row == sorted(row) for row in rows)
        return f"{drawn}{'.sort().values' * is_sorted}.to({place})"


def _brief(number: Any) -> str:
    return repr(float(f"{number:.4g}") if isinstance(number, float) and math.isfinite(number) else number)
