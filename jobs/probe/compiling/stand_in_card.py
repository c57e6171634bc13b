"""Answers what Triton and a library ask about the card, from the description of a target.

Triton then takes its real path from a launch to a loaded binary, including its check of shared memory. Only the
launch itself computes nothing.
"""

import contextlib
from types import SimpleNamespace
from typing import Any

import torch

from ..device import card_module
from ..protocol import TargetSpec
from .stand_in_tensors import StandInTensors, Unreachable, forget_values

MAX_THREADS = 1024
REGISTERS = 65536
# Libraries tell AMD from NVIDIA by which of these torch has. A build for the CPU has neither.
RUNTIME_VERSIONS = {"cuda": "12.8", "hip": "6.4"}
CONTEXTS = ("device", "_DeviceGuard", "stream", "Stream", "current_stream")
IDLE_CALLS = ("_lazy_init", "init", "synchronize", "set_device", "empty_cache", "manual_seed", "manual_seed_all")


class NoAnswer(Unreachable, AttributeError):
    """The target's description lacks something. Code that asks with `hasattr` carries on."""


class _Answers(SimpleNamespace):
    def __getattr__(self, name: str) -> Any:
        raise NoAnswer(f"it asks the card for {name}, which is not known of this target")


class _Context(contextlib.nullcontext):  # type: ignore[type-arg]
    """Stands in for a stream, and for the choice of the current device or stream."""

    cuda_stream = 0

    def __init__(self, *_: Any, **__: Any) -> None:
        super().__init__(self)

    synchronize = wait_stream = __init__


def install(target: TargetSpec) -> None:
    """Call it before the library is imported. It lasts as long as the process."""
    install_driver(target)
    _answer_for_torch(target)
    StandInTensors(target.torch_device).install()


def install_driver(target: TargetSpec) -> None:
    import triton
    from triton.backends.compiler import GPUTarget
    from triton.compiler import CompiledKernel

    # A module, a function, registers and spills. Later versions of Triton also expect the largest block of threads.
    has_threads = "n_max_threads" in CompiledKernel._init_handles.__code__.co_names
    loaded = (1, 1, 32, 0, MAX_THREADS)[: 4 + has_threads]
    properties = {
        "max_shared_mem": target.shared_memory,
        "max_num_regs": REGISTERS,
        "multiprocessor_count": target.properties.get("multi_processor_count", 1),
        "warpSize": target.warp_size,
        "arch": target.arch,
    }
    driver = _Answers(
        get_current_target=lambda: GPUTarget(target.backend, target.arch, target.warp_size),
        get_current_device=lambda: 0,
        set_current_device=_idle,
        get_current_stream=lambda *_: 0,
        get_active_torch_device=lambda: torch.device(target.torch_device, 0),
        get_device_interface=lambda: card_module(target.torch_device),
        get_device_capability=lambda *_: _capability(target),
        get_benchmarker=lambda: _no_timing,
        launcher_cls=lambda *_: forget_values,
        utils=_Answers(load_binary=lambda *_: loaded, unload_module=_idle, get_device_properties=lambda _: properties),
    )
    triton.runtime.driver.set_active(driver)


def _answer_for_torch(target: TargetSpec) -> None:
    major, minor = _capability(target)
    shared = ("shared_memory_per_block_optin", "shared_memory_per_multiprocessor")
    known = {"name": target.name, "major": major, "minor": minor, "warp_size": target.warp_size}
    known |= {"regs_per_multiprocessor": REGISTERS, **dict.fromkeys(shared, target.shared_memory)}
    card = _Answers(**{**known, **target.properties})
    # A generator's state is a seed and an offset, of eight bytes each.
    generator = _Answers(get_state=lambda: torch.zeros(16, dtype=torch.uint8), get_offset=int, initial_seed=int)
    generator.set_state = generator.set_offset = generator.manual_seed = _idle
    answers = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "get_device_properties": lambda *_, **__: card,
        "get_device_name": lambda *_, **__: card.name,
        "get_device_capability": lambda *_, **__: (major, minor),
        "is_bf16_supported": lambda *_, **__: True,
        "is_current_stream_capturing": lambda: False,
        "default_generators": (generator,),
        # torch's compiler refuses to be imported if two of these are the same object.
        **{name: type(name, (_Context,), {}) for name in CONTEXTS},
        **{name: lambda *_, **__: None for name in IDLE_CALLS},
    }
    vars(card_module(target.torch_device)).update(answers)
    if target.backend in RUNTIME_VERSIONS:
        for name, version in RUNTIME_VERSIONS.items():
            setattr(torch.version, name, (getattr(torch.version, name) or version) if name == target.backend else None)


def _capability(target: TargetSpec) -> tuple[int, int]:
    major, minor = divmod(target.arch, 10) if isinstance(target.arch, int) else (0, 0)
    return int(target.properties.get("major", major)), int(target.properties.get("minor", minor))


def _idle(*_: Any, **__: Any) -> None:
    pass


def _no_timing(*_: Any, **__: Any) -> None:
    raise Unreachable("it times a kernel")
