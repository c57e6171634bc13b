"""Names a benchmark case by its function and inputs, as in `logit(x=float16[64, 64])`.

Unlike the position of a call in its test, such a name stays the same when cases are added or removed.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch

from .identity import MAX_LENGTH, canonical, digest, dtype_name, tensor_shape
from .protocol import CallMeasured

MAX_DEPTH = 3
MAX_TENSORS = 3


def describe_call(fn: Any) -> CallMeasured:
    """Names a benchmarked function by what it calls and by the values that it has captured."""
    name, inputs = _callee_and_inputs(fn)
    described = [f"{key}={text}" for key in sorted(inputs, key=str) if (text := describe_value(inputs[key]))]
    return _named_call(f"{name}({', '.join(described)})", list(inputs.values()), None)


def describe_inputs(fn: Any, caller: Any) -> CallMeasured:
    """Names a call by its inputs alone, so that an op and its reference get the same name.

    `caller` is the frame that called `do_bench`.
    """
    signature = inspect.getargvalues(caller)
    if signature.varargs and signature.keywords:  # The caller is a helper like `latency(op, *args, **kwargs)`.
        inputs = [*signature.locals[signature.varargs], *filter(None, [signature.locals[signature.keywords]])]
    else:
        inputs = [value for _, value in sorted(_callee_and_inputs(fn)[1].items(), key=lambda item: str(item[0]))]
    inputs = [value for value in inputs if not callable(value)]
    frames = (frame.f_locals.get("dtype") for frame in (caller, caller.f_back) if frame)
    dtype = next((value for value in frames if isinstance(value, torch.dtype)), None)
    return _named_call(", ".join(filter(None, map(describe_value, inputs))), inputs, dtype)


def tensor_call(callee: str, tensors: list[Any], prefix: str = "") -> CallMeasured:
    """Names a call by its largest tensors, as in `softmax(float16[64, 64])`. Their variables' names do not matter."""
    by_shape = {tensor_shape(tensor): tensor for tensor in tensors}
    shapes = sorted(by_shape, key=lambda shape: (-by_shape[shape].numel(), shape))[:MAX_TENSORS]
    call = _named_call(f"{callee or 'call'}({', '.join(shapes)})", [by_shape[shape] for shape in shapes], None)
    return replace(call, name=prefix + call.name)


def called_names(fn: Any) -> list[str]:
    """A function's name or, for a lambda, the names of the functions and attributes that it uses."""
    if isinstance(fn, functools.partial):
        return called_names(fn.func)
    if (name := str(getattr(fn, "__name__", type(fn).__name__))) != "<lambda>":
        return [name]
    own = [variable for variable, value in _callee_and_inputs(fn)[1].items() if callable(value)]
    return own + [name for name in fn.__code__.co_names if not _is_data(fn.__globals__.get(name))]


def captured_tensors(value: Any, is_own: Callable[[str], bool], depth: int = MAX_DEPTH) -> list[Any]:
    """The tensors that a function reaches through its closure and globals, and through other functions in own files."""
    tensors = []
    for leaf in leaves_of(value, MAX_DEPTH + 1):
        if isinstance(leaf, torch.Tensor):
            tensors.append(leaf)
        elif depth and isinstance(leaf, functools.partial):
            tensors += captured_tensors([leaf.func, leaf.args, leaf.keywords], is_own, depth - 1)
        elif depth and inspect.isfunction(leaf) and is_own(leaf.__code__.co_filename):
            inputs = [*_callee_and_inputs(leaf)[1].values(), *map(leaf.__globals__.get, leaf.__code__.co_names)]
            tensors += captured_tensors(inputs, is_own, depth - 1)
    return tensors


def _is_data(value: Any) -> bool:
    return not (value is None or callable(value) or inspect.ismodule(value))


def _named_call(name: str, inputs: list[Any], dtype: Any) -> CallMeasured:
    leaves = list(leaves_of(inputs, MAX_DEPTH + 1))
    tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
    dtypes = [tensor.dtype for tensor in tensors] or [leaf for leaf in leaves if isinstance(leaf, torch.dtype)]
    dtype = dtype or next((each for each in dtypes if each.is_floating_point), dtypes[0] if dtypes else None)
    dtype = dtype and dtype_name(dtype)
    if dtype and dtype not in name:
        name = f"{dtype}: {name}"
    if len(name) > 2 * MAX_LENGTH:
        name = f"{name[: 2 * MAX_LENGTH]}...~{digest(name)}"
    return CallMeasured(name, dtype, str([list(tensor.shape) for tensor in tensors[:8]]) if tensors else None)


def _callee_and_inputs(fn: Any) -> tuple[str, dict[Any, Any]]:
    code = getattr(fn, "__code__", None)
    if code is None:
        arguments = dict(enumerate(getattr(fn, "args", ()))) | getattr(fn, "keywords", {})
        return canonical(getattr(fn, "func", fn)), arguments
    inputs = dict(zip(reversed(code.co_varnames[: code.co_argcount]), reversed(fn.__defaults__ or ()), strict=False))
    for variable, cell in zip(code.co_freevars, fn.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # The captured variable has no value yet.
            inputs[variable] = cell.cell_contents
    return ".".join(code.co_names) if fn.__name__ == "<lambda>" else fn.__name__, inputs


def leaves_of(value: Any, depth: int) -> Iterator[Any]:
    if not isinstance(value, (dict, tuple, list)):
        yield value
    elif depth:
        for item in value.values() if isinstance(value, dict) else value:
            yield from leaves_of(item, depth - 1)


def describe_value(value: Any, depth: int = MAX_DEPTH) -> str:
    if isinstance(value, torch.Tensor):
        return tensor_shape(value)
    if isinstance(value, dict) and depth:
        return f"{{{', '.join(f'{key}: {describe_value(item, depth - 1)}' for key, item in value.items())}}}"
    if isinstance(value, (tuple, list)) and depth:
        return f"({', '.join(describe_value(item, depth - 1) for item in value)})"
    if isinstance(value, (int, float, str, torch.dtype)):
        return canonical(value)
    return str(getattr(value, "__name__", "")) if callable(value) else ""
