"""What the library's Python really has and sees, observed from inside it."""

import hashlib
import os
import platform
import sys
from typing import Any

import torch
import triton

from .events import Events

STEERING_VARIABLES = ("TRITON_", "TORCH_", "PYTORCH_", "PYTEST_ADDOPTS", "PYTEST_PLUGINS", "PYTHONPATH", "CUBLAS_")


def observe(request: dict[str, Any], events: Events) -> None:
    card = None
    if device := request["torch_device"]:
        try:
            torch.ones(1, device=device).add_(1).item()
            card = platform.machine() if device == "cpu" else getattr(torch, device).get_device_name(0)
        except Exception as error:
            events.send("fault", message=f"torch {torch.__version__} in {sys.executable} cannot use the card: {error}")
            return
    events.send(
        "environment",
        card=card,
        python=platform.python_version(),
        torch=str(torch.__version__),
        triton=triton.__version__,
        packages=_packages_digest(),
    )


def _packages_digest() -> str:
    installed = {
        name
        for folder in sys.path
        if os.path.isdir(folder)
        for name in os.listdir(folder)
        if name.endswith((".dist-info", ".egg-info"))
    }
    variables = {
        f"{name}={value}"
        for name, value in os.environ.items()
        if name.startswith(STEERING_VARIABLES) and name != "TRITON_CACHE_DIR"
    }
    return hashlib.sha256(os.fsencode("\n".join(sorted(installed | variables)))).hexdigest()[:16]
