"""Detects the hardware, and decides which device the kernels use and which vendor's overrides apply."""

import functools
import os
import platform
from importlib import import_module, util

import torch


def _find_hardware() -> str | None:
    if torch.cuda.is_available():  # Iluvatar's and AMD's builds of torch call their devices `cuda` too.
        return "iluvatar" if "corex" in torch.__version__ else "generic" if torch.version.hip else "nvidia"
    if util.find_spec("torch_ptpu") and import_module("torch_ptpu") and torch.ptpu.is_available():
        return "sunrise"
    return "arm" if platform.machine() in ("aarch64", "arm64") and _has_cpu_backend() else None


def _has_cpu_backend() -> bool:
    """Checks without importing Triton, because Triton decides on import whether to use the interpreter."""
    triton = util.find_spec("triton")
    return bool(triton and triton.origin and os.path.isdir(f"{os.path.dirname(triton.origin)}/backends/cpu"))


HARDWARE = _find_hardware()
VENDOR = os.environ.get("KERNELFARM_VENDOR") or HARDWARE or "generic"
INTERPRETED = os.environ.setdefault("TRITON_INTERPRET", "0" if HARDWARE else "1") == "1"
# The device depends on the hardware, not on VENDOR, so that any vendor's overrides can be tested on any card.
DEVICE = "cpu" if INTERPRETED or HARDWARE in (None, "arm") else "ptpu" if HARDWARE == "sunrise" else "cuda"
LACKS = {"iluvatar": (torch.float64,), "sunrise": (torch.float64, torch.bfloat16, torch.int64)}.get(VENDOR, ())


def has_triton(*version: int) -> bool:
    """Whether Triton has at least this version."""
    return tuple(map(int, import_module("triton").__version__.split(".")[:2])) >= version


@functools.cache
def hopper_multiprocessors(device: torch.device) -> int:
    """Returns 0 for any other device, and before Triton 3.6, with which the kernels for Hopper were tuned."""
    if not (HARDWARE == "nvidia" and DEVICE == "cuda" and has_triton(3, 6)):
        return 0
    card = torch.cuda.get_device_properties(device)
    return int(card.multi_processor_count) if card.major == 9 else 0
