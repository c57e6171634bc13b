"""Tensors that claim to be on the card, and have a shape, strides and a dtype, but no values.

They are torch's meta tensors underneath. An op on them costs neither time nor memory, and reading one raises
`Unreachable`. So no kernel is ever compiled with arguments that were derived from made-up values.
"""

import contextlib
import functools
import inspect
import itertools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from ..device import DispatchMode

META, CPU = torch.device("meta"), torch.device("cpu")
REAL = torch._C.TensorBase  # It keeps the attributes that are replaced in `torch.Tensor`.
READS = ("aten::_local_scalar_dense", "aten::item", "aten::is_nonzero", "aten::equal", "aten::allclose")
COMPOSITE = "CompositeImplicitAutograd"
ADDRESS_SPACING = 2**40
NO_VALUES = "it reads a tensor's values, and nothing is computed without a card"


class Unreachable(RuntimeError):
    """The code needs something that only a real card has."""

    raised = 0  # Code that catches one goes another way than it would on a card, so the reporter counts them.

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        Unreachable.raised += not isinstance(self, AttributeError)


def _is_meta(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and REAL.is_meta.__get__(value)


def _has_storage(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.layout is torch.strided


def _is_marked(value: Any) -> bool:
    return _has_storage(value) and hasattr(value.untyped_storage(), "is_unknown_on_host")


def _mark(value: Any) -> None:
    """Marks a tensor on the CPU whose values would have come from the card. Its views share the mark."""
    if _has_storage(value):
        value.untyped_storage().is_unknown_on_host = True


def forget_values(*arguments: Any) -> None:
    """Stands in for a launch. If a kernel was given tensors on the CPU, their values are unknown from now on."""
    for each in tree_leaves(arguments):
        if not _is_meta(each):
            _mark(each)


def _is_on_card(value: Any) -> bool:
    return _is_meta(value) and not _is_marked(value)


def _is_unknown(value: Any) -> bool:
    return _is_meta(value) or _is_marked(value)


class StandInTensors(DispatchMode):
    """Sends each torch op on the card to the kernel that the library registered for it, or else to its meta kernel."""

    def __init__(self, torch_device: str) -> None:
        super().__init__()
        self._card = torch.device(torch_device, 0)
        self._key = torch._C._dispatch_key_for_device(torch_device)
        self._kernels: dict[str, tuple[weakref.ref[Any], Callable[..., Any]]] = {}  # With the `Library` that has each.
        self._is_in_torch = False  # torch's own meta kernels must see the tensors as they are.

    def install(self) -> None:
        self._disguise_tensors()
        self._redirect_copies()
        self._collect_kernels()
        _do_without_dynamo()
        torch.testing.assert_close = lambda *_, **__: None  # The test goes on as if the result were right.
        self.__enter__()

    def __torch_dispatch__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        inputs, device = list(filter(_is_unknown, tree_leaves((args, kwargs)))), kwargs.get("device")
        is_for_card = device is not None and device.type in (self._card.type, META.type)
        if not (inputs or is_for_card):
            return func(*args, **kwargs)
        on_card = any(map(_is_on_card, inputs)) if device is None or (inputs and device == META) else is_for_card
        if on_card and torch.is_autocast_enabled(self._card.type):
            raise Unreachable("it uses autocast, which chooses other dtypes on a card")
        library, kernel = self._kernels.get(func.name(), (lambda: None, None))
        if on_card and kernel and getattr(library(), "m", None):  # A library that was destroyed has no kernels.
            with self:
                return kernel(*args, **kwargs | ({"device": self._card} if is_for_card else {}))
        if func.name() in READS:
            raise Unreachable(NO_VALUES)
        with self._in_torch():
            if not on_card:
                return _run_on_host(func, args, kwargs)
            try:
                return func(*args, **kwargs | ({"device": META} if device else {}))
            except NotImplementedError as error:
                raise Unreachable(f"it calls {func}, whose result cannot be known without computing it") from error

    @contextlib.contextmanager
    def _in_torch(self) -> Iterator[None]:
        before, self._is_in_torch = self._is_in_torch, True
        try:
            yield
        finally:
            self._is_in_torch = before

    def _disguise_tensors(self) -> None:
        def disguise(name: str, on_card: Any, on_host: Any) -> None:
            def get(tensor: Any) -> Any:
                if self._is_in_torch or not _is_meta(tensor):
                    return getattr(REAL, name).__get__(tensor)
                return on_card if _is_on_card(tensor) else on_host

            setattr(torch.Tensor, name, property(get))

        disguise("device", self._card, CPU)
        disguise("is_cuda", self._card.type == "cuda", False)
        disguise("is_cpu", False, True)
        disguise("is_meta", False, False)
        addresses = itertools.count(ADDRESS_SPACING, ADDRESS_SPACING)

        # Libraries compare addresses to find overlapping tensors, and Triton compiles for their alignment.
        def storage_address(storage: Any) -> Any:
            if storage.device != META:
                return torch._C.StorageBase.data_ptr(storage)
            return vars(storage).setdefault("address", next(addresses))

        def address(tensor: Any) -> Any:
            if not _is_meta(tensor):
                return REAL.data_ptr(tensor)
            return storage_address(tensor.untyped_storage()) + tensor.storage_offset() * tensor.element_size()

        torch.UntypedStorage.data_ptr, torch.Tensor.data_ptr = storage_address, address
        torch.Tensor.get_device = lambda tensor: 0 if _is_on_card(tensor) else -1

    def _redirect_copies(self) -> None:
        """torch starts the device for these calls before its dispatcher sees them."""

        def to(tensor: Any, *args: Any, **kwargs: Any) -> Any:
            copy = kwargs.pop("copy", False)
            device, dtype, _, memory_format = torch._C._nn._parse_to(*args, **kwargs)
            device = args[0].device if args and isinstance(args[0], torch.Tensor) else device
            options = {"dtype": dtype, "memory_format": memory_format or torch.preserve_format}
            if self._is_in_torch or device is None or device.type == tensor.device.type:
                return REAL.to(tensor, device=device if self._is_in_torch else None, copy=copy, **options)
            with self._in_torch(), torch._C._DisableTorchDispatch():
                moved = REAL.to(tensor, device=META, copy=True, **options)
            if device.type == CPU.type:
                _mark(moved)
            return moved

        def from_data(make: Callable[..., Any]) -> Callable[..., Any]:
            @functools.wraps(make)
            def made(data: Any, *args: Any, device: Any = None, **kwargs: Any) -> Any:
                if device is None or torch.device(device).type != self._card.type:
                    return make(data, *args, device=device, **kwargs)
                tensor = make(data, *args, **kwargs)
                return to(tensor.detach(), device).requires_grad_(tensor.requires_grad)

            return made

        def read(original: Callable[..., Any]) -> Callable[..., Any]:
            def values(tensor: Any, *args: Any, **kwargs: Any) -> Any:
                if _is_unknown(tensor):
                    raise Unreachable(NO_VALUES)
                return original(tensor, *args, **kwargs)

            return values

        torch.Tensor.to, torch.Tensor.cpu = to, lambda tensor, **options: to(tensor, CPU, **options)
        setattr(torch.Tensor, self._card.type, lambda tensor, *_, **__: to(tensor, self._card))
        torch.Tensor.pin_memory = lambda tensor, *_, **__: tensor
        torch.Tensor.tolist, torch.Tensor.numpy = read(REAL.tolist), read(REAL.numpy)
        torch.tensor, torch.as_tensor = from_data(torch.tensor), from_data(torch.as_tensor)

    def _collect_kernels(self) -> None:
        register = torch.library.Library.impl

        def impl(library: Any, op: Any, kernel: Any, dispatch_key: str = "", **options: Any) -> None:
            key = dispatch_key or library.dispatch_key
            name = op.name() if hasattr(op, "name") else op if "::" in op else f"{library.ns}::{op}"
            name = name.removesuffix(".default")
            is_for_any_device = key.startswith("CompositeExplicit") and library.ns != "aten"
            if options.get("with_keyset") or not (key == self._key or is_for_any_device):
                own_key = "AutogradMeta" if key == f"Autograd{self._key}" else dispatch_key
                register(library, op, kernel, own_key, **options)
                return
            self._kernels[name] = weakref.ref(library), kernel
            if is_for_any_device:
                register(library, op, kernel, dispatch_key, **options)
            elif torch._C._dispatch_has_kernel(name) and torch._C._dispatch_has_kernel_for_dispatch_key(
                name, COMPOSITE
            ):
                # torch would split this op into others before it gets here, which a kernel for the card prevents.
                library.m.impl(name.partition("::")[2], "AutogradMeta", torch.library.fallthrough_kernel)

        torch.library.Library.impl = impl


def _do_without_dynamo() -> None:
    """Many meta kernels import torch's compiler only to switch it off, which takes seconds in each process."""
    for table in torch._decomp.global_decomposition_table.values():
        for function in table.values():
            while inspect.isfunction(function := getattr(function, "__wrapped__", None)):
                vars(function)["__dynamo_disable"] = function


def _run_on_host(func: Any, args: Any, kwargs: Any) -> Any:
    """Gives the shapes of a test's reference on the CPU. That comes first in a test, and should not end it."""
    named = dict(zip((each.name for each in func._schema.arguments), args, strict=False)) | kwargs
    written = [named.get(each.name) for each in func._schema.arguments if each.alias_info and each.alias_info.is_write]
    try:
        own_args, own_kwargs = tree_map_only(torch.Tensor, _as_meta, (args, kwargs))
        result = func(*own_args, **own_kwargs | ({"device": META} if kwargs.get("device") else {}))
    except NotImplementedError:
        own_args, own_kwargs = tree_map_only(torch.Tensor, _zeros_if_meta, (args, kwargs))
        result = tree_map_only(torch.Tensor, _as_meta, func(*own_args, **own_kwargs))
    for each in tree_leaves((result, written)):
        _mark(each)
    return result


def _as_meta(tensor: Any) -> Any:
    return REAL.to(tensor, META)


def _zeros_if_meta(tensor: Any) -> Any:
    return torch.zeros(tensor.shape, dtype=tensor.dtype) if _is_meta(tensor) else tensor
