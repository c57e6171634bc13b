"""Explains a slowdown by what differs between the base's footprint and the head's, the likeliest cause first."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from results.model.measurements import Footprint, Launch
from results.model.reports import Clock
from results.wording import some


def causes(base: Footprint, head: Footprint, clock: Clock) -> list[str]:
    if not (base.python and head.python):
        return ["its code could not be read"]
    work, kernels, python = list(_work(base, head)), list(_kernels(base, head)), list(_python(base, head))
    if clock is Clock.HOST:
        found = [*work, *python, *_added_ops(base, head, allocations=True), *kernels]
    elif base.device and base.device == head.device:
        found = ["the code is the same, so the tensors' contents may differ", *python]
    else:
        is_unexplained = head.kernels and base.device and head.device and not (work or kernels)
        found = [*work, *kernels, *(["the arguments of a launch or a torch op changed"] if is_unexplained else python)]
    if found:
        return found
    if clock is Clock.HOST:
        return ["the same Python ran"]
    return ["the arguments of a torch op changed" if base.device and head.device else "its code could not be read"]


def toolchain_causes(base: Footprint, head: Footprint, clock: Clock) -> tuple[str, list[str]]:
    """Returns a cause that other ops' slowdowns under the new toolchain may share, and what differs for this case."""
    if not (base.python and head.python):
        return "", ["its code could not be read"]
    if work := list(_work(base, head)):
        return "the library does other work under this toolchain", [*work, *_kernels(base, head)]
    if clock is Clock.HOST:
        if base.python_calls != head.python_calls:
            return "the library runs other Python under this toolchain", list(_python(base, head))
        return "launches and torch ops take longer on the host", ["the library makes the same calls"]
    if not head.kernels:
        return "torch's own ops are slower", ["it launches no Triton kernel"]
    before = {launch.kernel: launch for launch in base.kernels}
    same = [(before[now.kernel], now) for now in head.kernels if now.kernel in before]
    details = [
        f"{now.kernel}: {', '.join(found)}" for then, now in same if (found := list(_compiled_differently(then, now)))
    ]
    if not details:
        return "", list(_kernels(base, head)) or ["the same kernels ran, so the driver or a torch op may be slower"]
    return "the compiler generates other code for the same kernels", details


def _compiled_differently(base: Launch, head: Launch) -> Iterator[str]:
    """Triton's version and settings are part of a kernel's digest, so only its measurable properties are compared."""
    if base.code_bytes and head.code_bytes and base.code_bytes != head.code_bytes:
        yield f"machine code {base.code_bytes:,} → {head.code_bytes:,} bytes"
    yield from _launch(base, replace(head, code=base.code))


def _work(base: Footprint, head: Footprint) -> Iterator[str]:
    yield from _added_ops(base, head, allocations=False)
    if head.launches != base.launches:
        yield f"launches {base.launches:,} → {head.launches:,}"


def _added_ops(base: Footprint, head: Footprint, *, allocations: bool) -> Iterator[str]:
    """Lists either added allocations or other added torch ops. Allocations cost time only on the host."""
    then, now = (
        Counter({op: n for op, n in side.torch_ops if ("empty" in op) == allocations}) for side in (base, head)
    )
    if added := now - then:
        removed = f" in place of {_listed(then - now)}" if then - now else ""
        yield f"added {_listed(added)}{removed}"


def _listed(ops: Counter[str]) -> str:
    return some([op if number == 1 else f"{number:,} × {op}" for op, number in ops.items()], 4)


def _kernels(base: Footprint, head: Footprint) -> Iterator[str]:
    before, after = ({launch.kernel: launch for launch in side.kernels} for side in (base, head))
    gone = [launch for name, launch in before.items() if name not in after]
    for name, now in after.items():
        if name in before:
            yield from (f"{name}: {text}" for text in _launch(before[name], now))
        elif gone:
            then = gone.pop(0)
            yield from (f"{name}, in place of {then.kernel}: {text}" for text in _launch(then, now))
        else:
            yield f"added kernel {name}"


def _launch(base: Launch, head: Launch) -> Iterator[str]:
    def changes(values: dict[str, tuple[object, object]]) -> list[str]:
        return [
            f"{name} {then} → {now}" for name, (then, now) in values.items() if None not in (then, now) and then != now
        ]

    yield from changes({"spills": (base.spills, head.spills)})
    constants = {name: (dict(base.constants).get(name), value) for name, value in head.constants}
    options = changes(constants | {"warps": (base.warps, head.warps), "stages": (base.stages, head.stages)})
    if options:
        yield ("tuned configuration " if head.tuned else "") + ", ".join(options)
    yield from changes({"grid": (_grid(base), _grid(head))})
    if base.code != head.code and not options:
        yield "its compiled code changed"
    yield from changes(
        {
            "registers": (base.registers, head.registers),
            "bytes of shared memory": (base.shared_bytes, head.shared_bytes),
        }
    )


def _grid(launch: Launch) -> str:
    return "×".join(map(str, launch.grid)).removesuffix("×1").removesuffix("×1")


def _python(base: Footprint, head: Footprint) -> Iterator[str]:
    counts = {"lines": (base.python_lines, head.python_lines), "calls": (base.python_calls, head.python_calls)}
    if changed := [f"{name} {then:,} → {now:,}" for name, (then, now) in counts.items() if then != now]:
        yield f"Python {', '.join(changed)}"
    elif base.python != head.python:
        yield "its Python changed"
