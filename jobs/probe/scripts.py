"""What conformance checks and replays have in common: both run generated scripts that call the library."""

import dataclasses
import dis
from collections.abc import Iterator
from typing import Any

import torch

SCRIPT = "<script>"  # The file name under which a script is compiled.
MAX_SCRIPT = 100_000  # Characters.
NOT_THE_LIBRARY = ("torch", "triton", "numpy", __name__.partition(".")[0])


def interpreter_variables(vendor: str) -> dict[str, str]:
    """The variables that a script must set to run under the interpreter."""
    return {"TRITON_INTERPRET": "1", "KERNELFARM_VENDOR": vendor}


def outputs(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yields each dense tensor in the variable `name`, with the expression that selects it, like `got[0]`."""
    if isinstance(value, (list, tuple)):
        for index, part in enumerate(value):
            yield from outputs(f"{name}[{index}]", part)
    elif isinstance(value, dict):
        for key, part in value.items():
            yield from outputs(f"{name}[{key!r}]", part) if type(key) in (str, int) else ()
    elif dataclasses.is_dataclass(value):
        for field in dataclasses.fields(value):
            yield from outputs(f"{name}.{field.name}", getattr(value, field.name, None))
    elif isinstance(value, torch.Tensor) and value.layout == torch.strided:
        yield name, value


def is_refusal(error: BaseException) -> bool:
    """Whether the library rejected the input on purpose, as opposed to crashing.

    That is so for its own `raise` or `assert`, a kernel's static assertion, and a signature that differs from torch's.
    """
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    assert last
    frame = last.tb_frame
    if frame.f_code.co_filename == SCRIPT:
        return isinstance(error, (TypeError, NotImplementedError))
    if type(error).__name__ == "CompileTimeAssertionFailure" or isinstance(error, NotImplementedError):
        return True
    is_ours = str(frame.f_globals.get("__name__")).partition(".")[0] not in NOT_THE_LIBRARY
    return is_ours and dis.opname[frame.f_code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
