"""What is particular to compile-only devices, which compile a library's kernels for a card that is not there."""

from dataclasses import dataclass

COMPILE_ONLY = "compile-"  # A compile-only device's name is this and the name of its target.


def is_compile_only(device: str) -> bool:
    return device.startswith(COMPILE_ONLY)


@dataclass(frozen=True, kw_only=True)
class CompiledKernel:
    """A kernel that a case launched, which compiled and fits the target."""

    name: str
    spilled_bytes: int | None = None  # For each thread. None if the compiler does not say.
