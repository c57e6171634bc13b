"""Compiles the kernels of `kernels/` for an H100, with no card, and prints a line of JSON for each.

TRITON_INTERPRET=0 CUDA_VISIBLE_DEVICES= KERNELFARM_VENDOR=nvidia python -m tests.compile_kernels [OP ...]
"""

import json
import re
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import torch
import triton

import kernels
from kernels.machine import has_triton
from kernels.ops.addmm.persistent import plan_persistent
from kernels.ops.addmm.product import compute
from kernels.ops.addmm.tiled import FP64_TILE, plan_fixed
from kernels.tensors import DTYPES
from tests import stand_in_driver

SIDE = 8192
on_hopper = partial(plan_persistent, multiprocessors=132)
with_fp64_dot = partial(plan_fixed, FP64_TILE)


def calls(dtype):
    """At the benchmarks' sizes. Nothing runs, so the tensors' memory is never touched."""
    new = partial(torch.empty, dtype=dtype)
    x, vector, row, tall, small = new(SIDE, SIDE), new(SIDE), new(1, SIDE), new(4096, 16384), new(33, 33)
    yield "logit", "", lambda: kernels.logit(x, 1e-6)
    yield "pow_scalar", "", lambda: kernels.pow_scalar(2.5, x)
    yield "pow_scalar", "negative", lambda: kernels.pow_scalar(-2.5, small)
    yield "exponential_", "", lambda: kernels.exponential_(x)
    yield "addr_", "", lambda: kernels.addr_(x, vector, vector)
    yield "addr_", "1 x 1", lambda: kernels.addr_(new(1, 1), new(1), new(1), beta=0)
    yield "addmm", "row", lambda: kernels.addmm(vector, row, x)
    yield "addmm", "row, transposed", lambda: kernels.addmm(vector, row, x.T)
    yield "addmm", "square", lambda: kernels.addmm(vector, x, x)
    if dtype.itemsize == 2 and has_triton(3, 6):
        for b in (x, x.T):
            yield "addmm", "persistent", partial(compute, on_hopper, vector, x, b, 1, 1, None)
    if dtype == torch.float32 and has_triton(3, 6):
        yield "addmm", "fp64 dot", partial(compute, with_fp64_dot, vector, x, x, 1, 1, None)
    yield "addmm", "split row", lambda: kernels.addmm(new(16), new(1, 2**16), new(2**16, 16))
    yield "addmm", "small", lambda: kernels.addmm(new(()), small, small, beta=0)
    yield "addmm", "1 x 1", lambda: kernels.addmm(new(1), new(1, 1), new(1, 1))
    yield "topk", "", lambda: kernels.topk(tall, 8)
    yield "topk", "radix", lambda: kernels.topk(tall, 2000, largest=False)
    yield "topk", "1 x 1", lambda: kernels.topk(new(1), 1)


def calls_beyond_32_bits():
    new = partial(torch.empty, dtype=torch.float16)
    x, left, right = new(2**16 + 16, 2**15), new(2**16 + 16), new(2**15)
    yield "logit", "int64", lambda: kernels.logit_(x)
    yield "pow_scalar", "int64", lambda: kernels.pow_scalar_(2.5, x)
    yield "exponential_", "int64", lambda: kernels.exponential_(x)
    yield "addr_", "int64", lambda: kernels.addr_(x, left, right)
    yield "addmm", "int64, row", lambda: kernels.addmm(right, left[None], x)
    yield "addmm", "int64", lambda: kernels.addmm(left, new(16, 2**15), x.T)
    yield "topk", "int64", lambda: kernels.topk(x.view(-1), 2)
    yield "topk", "int64, radix", lambda: kernels.topk(x.view(-1), 2000)


def resources(kernel):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        Path(cubin.name).write_bytes(kernel.asm["cubin"])
        tool = Path(triton.__file__).parent / "backends/nvidia/bin/cuobjdump"
        usage = subprocess.check_output([tool, "--dump-resource-usage", cubin.name], text=True)
    ptx = kernel.asm["ptx"]
    return {
        "kernel": kernel.name,
        "registers": int(re.search(r"REG:(\d+)", usage)[1]),
        "spilled": int(re.search(r"STACK:(\d+)", usage)[1]),
        "shared": kernel.metadata.shared,
        "wide_loads": len(re.findall(r"ld\.global\S*\.(?:v4\.b32|v2\.b64)|cp\.async\.cg", ptx)),
        "wide_stores": len(re.findall(r"st\.global\S*\.(?:v4\.b32|v2\.b64)", ptx)),
        "barriers": ptx.count("bar.sync"),
        "wgmma": "wgmma" in ptx,
        "tf32": "tf32" in ptx,
    }


def main(ops):
    stand_in_driver.SECONDS_A_PROGRAM = 0
    stand_in_driver.install()
    launched, run = {}, triton.JITFunction.run

    def recording(*args, **kwargs):
        kernel = run(*args, **kwargs)
        launched[kernel] = None
        return kernel

    triton.JITFunction.run = recording
    wanted = [(dtype, *call) for dtype in DTYPES for call in calls(dtype)]
    if torch.int64 not in kernels.machine.LACKS:
        wanted += [(torch.float16, *call) for call in calls_beyond_32_bits()]
    for dtype, op, case, call in wanted:
        if op in (ops or [op]):
            launched.clear()
            call()
            compiled, before = list(launched), len(stand_in_driver.launched)
            launched.clear()
            call()
            again = {"direct_launches": len(stand_in_driver.launched) - before, "through_triton": len(launched)}
            for kernel in compiled:
                line = {"op": op, "case": case, "dtype": str(dtype)[6:], **again, **resources(kernel)}
                print(json.dumps(line), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
