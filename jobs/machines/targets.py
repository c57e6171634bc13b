"""The built-in targets: the cards that a compile-only device compiles for."""

import zlib
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Target:
    name: str
    # The next three are the fields of Triton's `GPUTarget`.
    backend: str
    arch: int | str
    warp_size: int = 32
    shared_memory: int  # The most that one program may use, in bytes.
    properties: tuple[tuple[str, int | str], ...] = ()  # What `torch.cuda.get_device_properties` answers.

    @property
    def description(self) -> str:
        """Names the target in an `Environment`. It changes with any field, so that no outdated result is reused."""
        return f"{self.name} ({zlib.crc32(repr(self).encode()):08x})"


def _card(
    name: str, processors: int, gibibytes: int, cache_mib: int, **more: int | str
) -> tuple[tuple[str, int | str], ...]:
    sizes = {"total_memory": gibibytes * 2**30, "L2_cache_size": cache_mib * 2**20}
    counts = {"multi_processor_count": processors, "max_threads_per_multi_processor": 2048}
    return tuple({"name": name, **sizes, **counts, **more}.items())


SM80 = Target(
    name="sm80",
    backend="cuda",
    arch=80,
    shared_memory=163 * 1024,
    properties=_card("NVIDIA A100-SXM4-80GB", 108, 80, 40, shared_memory_per_block=48 * 1024),
)
SM90 = Target(
    name="sm90",
    backend="cuda",
    arch=90,
    shared_memory=227 * 1024,
    properties=_card("NVIDIA H100 80GB HBM3", 132, 80, 50, shared_memory_per_block=48 * 1024),
)
GFX942 = Target(
    name="gfx942",
    backend="hip",
    arch="gfx942",
    warp_size=64,
    shared_memory=64 * 1024,
    properties=_card(
        "AMD Instinct MI300X", 304, 192, 4, shared_memory_per_block=64 * 1024, major=9, minor=4, gcnArchName="gfx942"
    ),
)
