"""Decides whether two results of an op differ by more than rounding, ties and the order of additions can explain."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import torch

from .subject import Subject

# A wrong address gives a gross error, while another layout may rightly use a less precise kernel. So these are wide.
TOLERANCES = {"bfloat16": 0.05, "float16": 0.02}
TOLERANCE = 0.01
NUDGES = 6  # How many times the inputs are changed slightly, to see which elements of the result are unstable.
MAY_TIE = re.compile(r"arg|sort|topk|max|min|median|mode|kth|unique")


@dataclass(frozen=True)
class Difference:
    message: str
    assertion: str  # A statement that fails because of it.


def difference(
    subject: Subject, got: list[Any], want: list[Any], *, inputs: str | None = "", ignored: Collection[int] = ()
) -> Difference | None:
    """Compares two results of `call`.

    `inputs` is the source that changed the operands from which `want` came. It is None if both results came from the
    same kernels on the same layout. Ties and cancellation then explain nothing.
    """
    for index, (name, ours, theirs) in enumerate(zip(subject.result_names, got, want, strict=True)):
        if index in ignored:
            continue
        forms = [(list(each.shape), each.dtype) for each in (ours, theirs)]
        if forms[0] != forms[1]:
            return Difference(f"{name} is {forms[0]} instead of {forms[1]}", asserting_close(subject, want, index))
        ours = ours.clone()  # The calls that test its stability may write to the same buffer.
        wrong = _far_apart(subject, ours, theirs)
        if wrong.any() and (inputs is None or not _is_unstable(subject, inputs, index, wrong, theirs)):
            at = tuple(wrong.nonzero()[0].tolist())
            example = f"{ours[at].item():.4g} instead of {theirs[at].item():.4g} at {list(at)}"
            message = f"{name} differs in {int(wrong.sum())} of {wrong.numel()} elements: {example}"
            return Difference(message, asserting_close(subject, want, index))
    return None


def asserting_close(subject: Subject, want: list[Any], index: int) -> str:
    """Returns the statement with which a script compares one of its results."""
    rtol, atol = _tolerances(subject, want[index])
    return f"torch.testing.assert_close(got[{index}], want[{index}], rtol={rtol}, atol={atol}, equal_nan=True)"


def differing(subject: Subject, got: list[Any], want: list[Any]) -> set[int]:
    """Returns the positions of the results that differ, for whatever reason."""
    return {
        index
        for index, (ours, theirs) in enumerate(zip(got, want, strict=True))
        if ours.shape != theirs.shape or _far_apart(subject, ours, theirs).any()
    }


def _tolerances(subject: Subject, want: Any) -> tuple[float, float]:
    """Most checks of a call expect the same result, and finding the median of a large one is slow."""
    if want not in subject.tolerances:
        subject.tolerances[want] = _measure_tolerances(subject, want)
    found: tuple[float, float] = subject.tolerances[want]
    return found


def _measure_tolerances(subject: Subject, want: Any) -> tuple[float, float]:
    if not (want.is_floating_point() or want.is_complex()):
        return 0, 0
    dtypes = [str(want.dtype).removeprefix("torch."), *(tensor.dtype for tensor in subject.tensors.values())]
    rtol = max(TOLERANCES.get(dtype, TOLERANCE) for dtype in dtypes)
    sizes = _wide(want).abs()
    sizes = sizes[sizes.isfinite() & (sizes > 0)]
    return rtol, float(f"{rtol * sizes.median().item():.2g}") if sizes.numel() else 1e-6


def _wide(tensor: Any) -> Any:
    values = tensor.detach().cpu()
    return values.double() if values.is_floating_point() else values


def _far_apart(subject: Subject, got: Any, want: Any) -> Any:
    unequal = got.detach().cpu() != want.detach().cpu()
    if not unequal.any():  # That is the usual result, and far quicker to find.
        return unequal
    rtol, atol = _tolerances(subject, want)
    return ~torch.isclose(_wide(got), _wide(want), rtol=rtol, atol=atol, equal_nan=True) if rtol else unequal


def _is_unstable(subject: Subject, inputs: str, index: int, wrong: Any, want: Any) -> bool:
    """Whether changing the operands in their last digits changes the result about as much.

    That is so for ties, for sums that cancel, and for problems that are ill-conditioned.
    """
    if not any("float" in tensor.dtype for tensor in subject.tensors.values()):
        return want.dtype is torch.int64 and bool(MAY_TIE.search(subject.call.function))
    if (inputs, index) not in subject.instability:
        subject.instability[inputs, index] = _instability(subject, inputs, index, want)
    unstable, most = subject.instability[inputs, index]
    return not (wrong & ~unstable).any() or int(wrong.sum()) <= most


def _instability(subject: Subject, inputs: str, index: int, want: Any) -> tuple[Any, int]:
    """Returns which elements any of the small changes moved, and the most that one of them moved."""
    unstable, most = torch.zeros(want.shape, dtype=torch.bool), 0
    for seed in range(NUDGES):
        variables = subject.run(f"{subject.unpacking} = inputs()\n{inputs}")
        generator = torch.Generator().manual_seed(seed)
        for name in subject.tensors:
            variables[name] = _nudged(variables[name], generator)
        try:
            nudged = subject.run(f"got = {subject.calling}", variables)["got"][index]
        except Exception:  # The op needs exact values, so nothing is learnt.
            break
        if nudged.shape == want.shape:
            moved = _far_apart(subject, nudged, want)
            unstable, most = unstable | moved, max(most, int(moved.sum()))
    return unstable, most


def _nudged(tensor: Any, generator: Any) -> Any:
    """Moves each element by up to one unit in its last place."""
    if not (tensor.is_floating_point() and tensor.numel()):
        return tensor
    values = _wide(tensor)
    steps = torch.randint(-1, 2, values.shape, generator=generator) * torch.finfo(tensor.dtype).eps
    finite = values.nan_to_num(0, 0, 0)
    return (values + steps * (finite.abs() + 1e-3 * finite.abs().max())).to(tensor.device, tensor.dtype)
