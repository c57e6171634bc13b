"""Reads torch's OpInfo database, and keeps what it has read on disk, because importing the database takes seconds."""

import contextlib
import functools
import os
import pickle
import re
from collections import defaultdict
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from ..identity import digest
from ..seeds import seed_case
from .samples import LITERALS, MAX_ELEMENTS, CallSample, TensorArg

DTYPES = ("float32", "float16", "bfloat16", "float64", "int32", "int64", "bool")
MAX_READ = 500  # How many samples are read from one OpInfo.
PREFIXES = re.compile(r"^(torch\.)?(ops\.)?(aten(\.|::))?(nn\.functional\.|Tensor\.)?")
QUOTED_NAME = re.compile(rb"""["'](?<!aten_backward_name=.)([\w.]+)["']""")  # A backward op has no entry of its own.


@dataclass(frozen=True)
class Entry:
    """What the database has for one torch op."""

    public_name: str  # Its name below `torch` or `torch.Tensor`.
    dtypes: frozenset[Any]
    is_differentiable: bool
    infos: tuple[Any, ...] = ()  # Its OpInfo objects, unless it was read from disk.
    pickled: dict[Any, bytes] = field(default_factory=dict)  # The samples by dtype, if it was read from disk.

    def samples(self, dtype: Any) -> list[CallSample]:
        """Returns the same samples in every process, so that the base can run the ones that the head ran."""
        if not self.infos:
            return list(pickle.loads(self.pickled[dtype])) if dtype in self.pickled else []
        seed_case(f"{self.public_name} {dtype}")
        found = []
        for info in self.infos:
            with contextlib.suppress(Exception):  # Some of torch's generators lack a dtype or a package.
                for given in islice(info.sample_inputs_func(info, "cpu", dtype, False), MAX_READ):
                    sample = CallSample((given.input, *given.args), dict(given.kwargs)).mapped(_as_tensor_arg)
                    is_plain = all(isinstance(leaf, (TensorArg, *LITERALS)) for leaf in sample.leaves)
                    found += [sample] * (is_plain and sample.size <= MAX_ELEMENTS)
        return found


@functools.cache
def entry_of(name: str, folder: str | None) -> Entry | None:
    """Looks up an op by its ATen name. The database is imported only if `folder` lacks the answer."""
    if not folder:
        return _from_database(name)
    if name not in _possible_names():
        return None
    file = Path(folder, f"{name}-{_code_digest()}")
    with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
        stored: Entry | None = pickle.loads(file.read_bytes())
        return stored
    if entry := _from_database(name):
        entry = replace(entry, infos=(), pickled={dtype: pickle.dumps(entry.samples(dtype)) for dtype in entry.dtypes})
    (unfinished := file.with_suffix(f".{os.getpid()}")).write_bytes(pickle.dumps(entry))
    unfinished.replace(file)
    return entry


def aten_name(name: str) -> str:
    return PREFIXES.sub("", name).replace(".", "_")


@functools.cache
def database() -> dict[str, list[tuple[str, Any]]]:
    """Imports the database. For each ATen name, it returns the OpInfo objects with their public names."""
    from torch.testing._internal.common_methods_invocations import op_db

    by_name = defaultdict(list)
    for info in op_db:
        for name in (info.name, *(alias.name for alias in info.aliases)):
            by_name[aten_name(name)].append((name, info))
    return dict(by_name)


def _from_database(name: str) -> Entry | None:
    if not (found := database().get(name)):
        return None
    infos = tuple(info for each, info in found if each == found[0][0])
    dtypes = frozenset(
        dtype
        for dtype in (getattr(torch, each) for each in DTYPES)
        if any(info.supports_dtype(dtype, kind) for info in infos for kind in ("cpu", "cuda"))
    )
    return Entry(found[0][0], dtypes, any(info.supports_autograd for info in infos), infos)


@functools.cache
def _possible_names() -> set[str]:
    """Every quoted name in the database's source. An op that is not among them has no entry."""
    folder = Path(torch.__file__).parent / "testing" / "_internal"
    files = [folder / "common_methods_invocations.py", *folder.glob("opinfo/definitions/*.py")]
    quoted = {name for file in files for name in QUOTED_NAME.findall(file.read_bytes())}
    return {aten_name(name.decode()) for name in quoted}


@functools.cache
def _code_digest() -> str:
    """Another release of the probe may read other samples, or store them differently."""
    return digest(Path(__file__).read_bytes() + Path(__file__).with_name("samples.py").read_bytes())


def _as_tensor_arg(leaf: Any) -> Any:
    is_dense = isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided and not leaf.is_nested
    return TensorArg(leaf.detach()) if is_dense else leaf
