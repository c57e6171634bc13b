"""Hooks into Triton's kernel launches, and describes a launch in a way that is comparable between two checkouts."""

import contextlib
import re
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch

from .device import HAS_TRITON
from .identity import canonical, long_digest, printable

PTX_DEBUG = re.compile(
    r"""//.*
    | ^\s*\.(loc|file)\s.*
    | ^\s*\.section\s+\.debug_\w+\s*\{[^}]*\}
    | ^\$L__(tmp|func_begin|func_end)\d+:
    | ,\ debug$""",
    re.MULTILINE | re.VERBOSE,
)
IR_LOCATION = re.compile(r'^#loc.*| loc\((?:"[^"]*"|[^()"]|\((?:"[^"]*"|[^()"])*\))*\)', re.MULTILINE)
# The number of launcher arguments before the kernel's own: three for the grid, then the stream, the function, two kinds
# of metadata and two hooks.
LAUNCHER_ARGUMENTS = 9
NOT_OPTIONS = ("hash", "name")  # Metadata that we ignore. The hash covers the source's text and line numbers.
ELF_64_LITTLE_ENDIAN = b"\x7fELF\x02\x01"
SHF_EXECINSTR = 4
ALIGNMENT = 64  # In bytes. All of torch's allocators align at least this well.


def code_digest(kernel: Any) -> str | None:
    """Hashes a compiled kernel and its options, without its name and debug information.

    Without PTX it hashes Triton's IR, which is enough where base and head use the same compiler.
    """
    try:
        stage, debug_information = ("ptx", PTX_DEBUG) if "ptx" in kernel.asm else ("ttir", IR_LOCATION)
        code = debug_information.sub("", kernel.asm[stage])
        code = re.sub(rf"\b{re.escape(kernel.name)}(?=_param_|\()", "", code)
        options = {name: value for name, value in kernel.metadata._asdict().items() if name not in NOT_OPTIONS}
    except (AttributeError, KeyError, TypeError):
        return None
    return long_digest([code.split(), sorted(options.items())])


def describe_arguments(values: Any) -> Any:
    """Describes everything about arguments that can affect a kernel's time, except the contents of tensors.

    Of an address, only its alignment counts, and which other arguments share it.
    """
    addresses: dict[int, int] = {}

    def describe(value: Any) -> Any:
        if isinstance(value, dict):
            return [(key, describe(item)) for key, item in value.items()]
        if isinstance(value, (tuple, list)):
            return [describe(item) for item in value]
        if hasattr(value, "data_ptr"):  # Triton treats any object with this method as a pointer.
            address = addresses.setdefault(value.data_ptr(), len(addresses))
            layout = isinstance(value, torch.Tensor) and (tuple(value.shape), value.stride(), value.device.type)
            return str(value.dtype), layout, value.data_ptr() % ALIGNMENT, address
        if isinstance(getattr(value, "base", None), torch.Tensor):  # A tensor descriptor.
            return describe(vars(value))
        return canonical(value)

    return describe(values)


@contextlib.contextmanager
def watching_launches(note: Callable[[Any, Sequence[Any]], None]) -> Iterator[None]:
    """Calls `note` with the kernel and the launcher's arguments before each launch.

    Libraries also launch compiled kernels directly, so the hook is on `CompiledKernel.run`, through which every launch
    goes. That is a property in later versions of Triton, and an instance attribute in earlier ones.
    """
    if not HAS_TRITON:
        yield
        return
    from triton.compiler import CompiledKernel

    original = vars(CompiledKernel).get("run")
    is_watching = True

    def get(kernel: Any) -> Callable[..., Any]:
        launcher = original.__get__(kernel) if original else vars(kernel)["run"]

        def launch(*args: Any, **kwargs: Any) -> Any:
            if is_watching:  # The library may keep this function and call it later.
                note(kernel, args)
            return launcher(*args, **kwargs)

        return launch

    run = property(get, lambda kernel, launcher: vars(kernel).update(run=launcher))
    with mock.patch.object(CompiledKernel, "run", run, create=True):
        try:
            yield
        finally:
            is_watching = False


def launch_details(kernel: Any, grid: Sequence[int]) -> dict[str, Any]:
    """Returns the fields of `Launch`: the facts that can explain why a kernel's time changed."""
    metadata = getattr(kernel, "metadata", None)
    numbers = {
        "warps": getattr(metadata, "num_warps", None),
        "stages": getattr(metadata, "num_stages", None),
        "registers": getattr(kernel, "n_regs", None),
        "spills": getattr(kernel, "n_spills", None),
        "shared_bytes": getattr(metadata, "shared", None),
        "code_bytes": machine_code_bytes(getattr(kernel, "kernel", None)),
    }
    launch: dict[str, Any] = {"kernel": printable(str(kernel.name)), "grid": [int(size) for size in grid]}
    launch |= {name: number for name, number in numbers.items() if isinstance(number, int)}
    with contextlib.suppress(AttributeError, IndexError, TypeError):
        return launch | {"constants": _constants(kernel.src), "tuned": _is_tuned(kernel.src.fn)}
    return launch


def machine_code_bytes(binary: Any) -> int | None:
    """Returns the size of the executable sections of a cubin or an hsaco. The whole file also has debug information."""
    if not (isinstance(binary, bytes) and binary.startswith(ELF_64_LITTLE_ENDIAN)):
        return None
    table, entry_size, entries = struct.unpack_from("<Q10xHH", binary, 0x28)
    sections = (struct.unpack_from("<8xQ16xQ", binary, table + number * entry_size) for number in range(entries))
    return sum(size for flags, size in sections if flags & SHF_EXECINSTR)


def _constants(source: Any) -> list[tuple[str, str]]:
    """Lists a kernel's `tl.constexpr` arguments. Triton's versions key them by name, index or tuple of indices."""
    places = {key[0] if isinstance(key, tuple) else key: value for key, value in source.constants.items()}
    values = {each.name: places.get(each.num, places.get(each.name)) for each in source.fn.params if each.is_constexpr}
    return [(name, canonical(value).removeprefix("triton.language.")) for name, value in values.items()]


def _is_tuned(function: Any) -> bool:
    wrapper = function.fn.__globals__.get(function.fn.__name__)
    while wrapper is not None and wrapper is not function:
        if len(getattr(wrapper, "configs", ())) > 1:
            return True
        wrapper = getattr(wrapper, "fn", None)
    return False
