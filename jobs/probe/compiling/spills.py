"""Reads from the compiler how much of a kernel's registers it spills to memory."""

import contextlib
import os
import re
import subprocess
import tempfile
from typing import Any

import triton
from triton.runtime.cache import get_cache_manager

NVIDIA_TOOLS = os.path.join(os.path.dirname(triton.__file__), "backends", "nvidia", "bin")
CACHE_FILE = "spilled-bytes.txt"
REGISTER_BYTES = 4


def spilled_bytes(kernel: Any) -> int | None:
    """Returns the bytes for each thread, or None if this compiler does not say."""
    if "amdgcn" in kernel.asm and (found := re.search(r"\.vgpr_spill_count:\s*(\d+)", kernel.asm["amdgcn"])):
        return int(found[1]) * REGISTER_BYTES
    with contextlib.suppress(KeyError, OSError, TypeError, ValueError, subprocess.CalledProcessError):
        cache = get_cache_manager(kernel.hash)
        with open(cache.get_file(CACHE_FILE) or cache.put(str(_ask_ptxas(kernel)), CACHE_FILE, binary=False)) as file:
            return int(file.read())
    return None


def _ask_ptxas(kernel: Any) -> int:
    """Triton discards what ptxas prints. Running it again is slow, so that is done only if the kernel has a stack."""
    ptx, cubin = kernel.asm["ptx"], kernel.asm["cubin"]
    if not any(map(int, re.findall(r"STACK:(\d+)", _run("cuobjdump", cubin, "--dump-resource-usage")))):
        return 0
    (arch,) = re.findall(r"^\.target (\w+)", ptx, re.MULTILINE)
    log = _run("ptxas", ptx.encode(), "-v", f"--gpu-name={arch}", "-o", os.devnull)
    return sum(map(int, re.findall(r"(\d+) bytes spill stores", log)))


def _run(tool: str, code: bytes, *options: str) -> str:
    program = os.environ.get(f"TRITON_{tool.upper()}_PATH") or os.path.join(NVIDIA_TOOLS, tool)
    with tempfile.NamedTemporaryFile() as file:
        file.write(code)
        file.flush()
        return subprocess.check_output([program, *options, file.name], stderr=subprocess.STDOUT, text=True)
