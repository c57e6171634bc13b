"""Describes a toolchain by its packages and by the environment variables that configure it."""

import hashlib
import os
from collections.abc import Mapping, Sequence
from typing import Any

from jobs.machines.vendors import Slot
from jobs.workspaces.workspace import Workspace, is_withheld

# The variables that Triton, its compilers, torch or pytest read. Many of Triton's have no common prefix.
STEERING_PREFIXES = (
    *("TRITON_", "TORCH_", "PYTORCH_", "PYTEST_ADDOPTS", "PYTEST_PLUGINS", "PYTHONPATH", "CUBLAS_"),
    *("AMDGCN_", "LLVM_", "MLIR_", "NVPTX_", "PTXAS_", "DISABLE_LLVM_", "DISABLE_MMA_", "DISABLE_PTXAS_"),
    *("ALLOW_LHS_TMEM_", "USE_IR_LOC", "CUDA_LAUNCH_BLOCKING", "NVIDIA_TF32_OVERRIDE"),
)
# A shell or the worker sets these for every process, so they say nothing about the toolchain.
INCIDENTAL = ("_", "OLDPWD", "PATH", "PS1", "PWD", "SHLVL", "TMPDIR", "USER", "LOGNAME", "PYTHONNOUSERSITE")
MAX_VALUE = 500


def describe(
    installed: Sequence[str], variables: Mapping[str, str], at_start: Sequence[str], slot: Slot, workspace: Workspace
) -> dict[str, Any]:
    """Returns the fields `packages`, `installed` and `variables` of an `Environment`, from what the probe observed.

    A variable counts if it is known to matter, or if the library's Python is a wrapper script that sets it. That is how
    the settings of a vendor's compiler are found, whose names we cannot know.
    """
    given = os.environ | slot.variables()
    from_wrapper = {name for name in at_start if variables.get(name) != given.get(name)}.difference(INCIDENTAL)
    own = {
        name: value
        for name, value in variables.items()
        if (name.startswith(STEERING_PREFIXES) or name in from_wrapper)
        and name != "TRITON_CACHE_DIR"
        and str(workspace.folder) not in value  # That folder differs between the cards of one machine.
    }
    versions = (name.rpartition(".")[0].partition("-") for name in reversed(installed))  # The first on the path wins.
    return {
        "packages": _digest("\n".join(sorted({*installed, *(f"{name}={value}" for name, value in own.items())}))),
        "installed": tuple(sorted({_text(name).lower(): _text(version) for name, _, version in versions}.items())),
        "variables": tuple(sorted((_text(name), _shown(name, value)) for name, value in own.items())),
    }


def _shown(name: str, value: str) -> str:
    """Reports may be public, so a secret is left out. A long value keeps a digest, so that a change still shows."""
    if is_withheld(name, value):
        return "(hidden)"
    return _text(value if len(value) <= MAX_VALUE else f"{value[:MAX_VALUE]}…~{_digest(value)}")


def _text(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]
