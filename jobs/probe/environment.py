"""Serves an `ObserveRequest`: checks that the device computes correctly, and reports the versions in use."""

import contextlib
import json
import os
import platform
import sys
import traceback
from collections.abc import Callable
from typing import Any

import torch

from .events import send, shorten
from .protocol import EnvironmentObserved, ObserveRequest, ProbeFault, TargetSpec

TRITON_PROPERTIES = "triton"  # Among the answers, the key of the card's properties as Triton's driver gives them.


def observe(request: ObserveRequest) -> None:
    toolchain = _installed(), dict(os.environ), _variables_at_start()
    os.environ.update(request.variables)
    triton, device, card = sys.modules.get("triton"), request.torch_device, None
    try:
        _expect_doubling("torch", lambda x: x * 2, device or "cpu")
        if device and device != "cpu":
            card = _name_of_only_card(getattr(torch, device, None))
        # Triton from PyPI has no backend for a CPU. A library can still use torch there.
        if request.launch and triton and device and (device != "cpu" or "cpu" in triton.backends.backends):
            from .smoke_kernels import double

            _expect_doubling("Triton", double, device)
        if request.target:  # Otherwise a broken compiler would be blamed on each of the library's kernels.
            _compile_for(request.target)
    except Exception as error:
        traceback.print_exc()
        if request.target:
            send(ProbeFault(f"{sys.executable} cannot compile for {request.target.name}: {shorten(error)}"))
            return
        send(ProbeFault(f"torch {torch.__version__} in {sys.executable} cannot use the card: {shorten(error)}"))
        return
    versions = platform.python_version(), str(torch.__version__), triton.__version__ if triton else None
    send(EnvironmentObserved(card, *versions, *toolchain, _device_answers(getattr(torch, device or "", None))))


def _compile_for(target: TargetSpec) -> None:
    from .compiling.stand_in_card import install_driver
    from .smoke_kernels import double

    install_driver(target)
    double(torch.zeros(1000))


def _expect_doubling(whose: str, double: Callable[[Any], Any], device: str) -> None:
    numbers = range(1, 1001)
    doubled = double(torch.tensor(numbers, dtype=torch.float32).to(device)).cpu().tolist()
    for number, result in zip(numbers, doubled, strict=True):
        if result != 2 * number:
            raise ArithmeticError(f"a kernel of {whose} gave {result} for 2 × {number}")


def _name_of_only_card(module: Any) -> str | None:
    if (count := getattr(module, "device_count", int)()) > 1:
        raise RuntimeError(f"it sees {count} cards, so the variable that should select one of them has no effect")
    return str(module.get_device_name(0)) if hasattr(module, "get_device_name") else None


def _device_answers(module: Any) -> dict[str, Any]:
    """Returns the answers to the queries that libraries make at import, each of which would start the device."""
    try:
        card = module.get_device_properties(0)
        values = {name: getattr(card, name) for name in dir(card) if not name.startswith("_")}
    except Exception:
        return {}
    properties = {name: value if isinstance(value, (int, float)) else str(value) for name, value in values.items()}
    answers = {"is_available": True, "device_count": 1, "current_device": 0, "get_device_properties": properties}
    with contextlib.suppress(Exception):  # Triton may be missing, and a vendor's driver may lack this query.
        answers[TRITON_PROPERTIES] = sys.modules["triton"].runtime.driver.active.utils.get_device_properties(0)
    return dict(json.loads(json.dumps(answers, default=str)))


def _installed() -> list[str]:
    names = (name for folder in sys.path if os.path.isdir(folder) for name in sorted(os.listdir(folder)))
    return [name for name in names if name.endswith((".dist-info", ".egg-info"))]


def _variables_at_start() -> list[str]:
    with open("/proc/self/environ", "rb") as file:
        return [os.fsdecode(entry.partition(b"=")[0]) for entry in file.read().split(b"\0")]
