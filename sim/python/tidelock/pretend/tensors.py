"""Answers where a tensor is, and turns each request for a CUDA device into one for the CPU."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils import _device

from ..recorder.device import PINNED, Where
from ..recorder.memory import allocation_of
from .state import device_of, index_of, state
from .streams import current_stream

Handler = Callable[..., Any]
_HANDLERS: dict[object, Handler] = {}
_FROM_DATA = {torch.tensor, torch.as_tensor, torch.asarray, Tensor.new_tensor}


def _handles(*funcs: object) -> Callable[[Handler], Handler]:
    def add(handler: Handler) -> Handler:
        _HANDLERS.update(dict.fromkeys(funcs, handler))
        return handler

    return add


def _getter(name: str) -> object:
    return getattr(Tensor, name).__get__


def _place(device: Any) -> torch.device:
    return torch.device("cuda", device) if isinstance(device, int) else torch.device(device)


def _where(device: torch.device) -> int | None:
    return index_of(device) if device.type == "cuda" else None


def placing(where: Where, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    outer, state.target = state.target, (where,)
    try:
        return func(*args, **kwargs)
    finally:
        state.target = outer


def _copy(tensor: Tensor, where: int | None, options: dict[str, Any]) -> Tensor:
    # A download that does not block gets pinned memory.
    target = PINNED if where is None and options.get("non_blocking") else where
    copy: Tensor = placing(target, torch.ops.aten._to_copy.default, tensor, **options)
    return copy


class _Move(torch.autograd.Function):
    """To autograd, both ends are the CPU, so it would leave the gradient where it was."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor, where: int | None, options: dict[str, Any]) -> Tensor:
        ctx.source, ctx.dtype = device_of(tensor), tensor.dtype
        return _copy(tensor, where, options)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        with torch._C.DisableTorchFunction():
            return move(gradient, ctx.source, dtype=ctx.dtype), None, None


def move(tensor: Tensor, where: int | None, copy: bool = False, **options: Any) -> Tensor:
    options = {name: value for name, value in options.items() if value is not None}
    source = device_of(tensor)
    if source == where or tensor.is_meta:
        moved: Tensor = tensor.to("cpu", copy=copy, **options)
        return moved
    if not (tensor.requires_grad and torch.is_grad_enabled()):
        return _copy(tensor, where, options)
    with torch.cuda.stream(current_stream(source if where is None else where)):
        moved = _Move.apply(tensor, where, options)
    return moved


@_handles(_getter("device"))
def _device_of(func: Handler, tensor: Tensor) -> Any:
    index = device_of(tensor)
    return func(tensor) if index is None else torch.device("cuda", index)


@_handles(torch._C._nn._parse_to)
def _parse_to(func: Handler, *args: Any, **kwargs: Any) -> Any:
    if args and isinstance(args[0], Tensor):
        args = (_device_of(lambda tensor: tensor.device, args[0]), args[0].dtype, *args[1:])
    elif args and type(args[0]) is int:
        args = (_place(args[0]), *args[1:])
    elif isinstance(kwargs.get("device"), int):
        kwargs["device"] = _place(kwargs["device"])
    return func(*args, **kwargs)


@_handles(Tensor.to)
def _to(func: Handler, tensor: Tensor, *args: Any, copy: bool = False, **kwargs: Any) -> Any:
    if len(args) > 2 and all(isinstance(flag, bool) for flag in args[-2:]):
        args, copy = args[:-1], args[-1]
    device, dtype, non_blocking, layout = _parse_to(torch._C._nn._parse_to, *args, **kwargs)
    if device is None or device.type not in ("cpu", "cuda"):
        return func(tensor, *args, copy=copy, **kwargs)
    return move(tensor, _where(device), copy, dtype=dtype, non_blocking=non_blocking, memory_format=layout)


@_handles(Tensor.cuda)
def _cuda(_: Handler, tensor: Tensor, device: Any = None, non_blocking: bool = False, **options: Any) -> Any:
    return move(tensor, index_of(device), non_blocking=non_blocking, **options)


@_handles(Tensor.type)
def _type(func: Handler, tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
    result = func(tensor, *args, **kwargs)
    is_name = isinstance(result, str) and device_of(tensor) is not None
    return result.replace("torch.", "torch.cuda.") if is_name else result


@_handles(Tensor.is_pinned)
def _is_pinned(_: Handler, tensor: Tensor, device: Any = None) -> bool:
    allocation = allocation_of(tensor)
    return allocation is not None and allocation.where == PINNED


@_handles(Tensor.pin_memory)
def _pin(func: Handler, tensor: Tensor, device: Any = None) -> Any:
    if device_of(tensor) is not None:
        raise RuntimeError(f"cannot pin '{_type(Tensor.type, tensor)}' only dense CPU tensors can be pinned")
    return tensor if _is_pinned(func, tensor) else placing(PINNED, tensor.clone)


@_handles(torch.nn.functional.one_hot)
def _one_hot(func: Handler, tensor: Tensor, num_classes: int = -1) -> Any:
    """The CPU's version looks at the values first, which would count as a wait."""
    if num_classes < 0 or (index := device_of(tensor)) is None:
        return func(tensor, num_classes)
    return (tensor.unsqueeze(-1) == placing(index, torch.arange, num_classes)).long()


_HANDLERS |= {
    _getter("is_cuda"): lambda _, tensor: device_of(tensor) is not None,
    _getter("is_cpu"): lambda func, tensor: func(tensor) and device_of(tensor) is None,
    Tensor.get_device: lambda _, tensor: -1 if (index := device_of(tensor)) is None else index,
    Tensor.cpu: lambda _, tensor, **options: move(tensor, None, **options),
    Tensor.type_as: lambda _, tensor, other: _to(Tensor.to, tensor, other),
    torch.device: lambda func, *args, **kwargs: (
        func("cuda", *args) if args and isinstance(args[0], int) else func(*args, **kwargs)
    ),
}


def _create(func: Handler, args: Any, kwargs: dict[str, Any]) -> Any:
    is_pinned, device = kwargs.pop("pin_memory", False), kwargs.get("device")
    if device is None and _device.CURRENT_DEVICE and func in _device._device_constructors():
        device = _device.CURRENT_DEVICE
    if device is None and not is_pinned:
        return func(*args, **kwargs)
    device = _place("cpu" if device is None else device)
    if device.type not in ("cpu", "cuda"):
        return func(*args, **kwargs)
    where, kwargs["device"] = _where(device), "cpu"
    if func not in _FROM_DATA or is_pinned:
        return placing(PINNED if is_pinned else where, func, *args, **kwargs)
    # The data is put together where it is, and then copied.
    needs_gradient = kwargs.pop("requires_grad", False)
    data = args[-1] if args else kwargs.get("data", kwargs.get("obj"))
    source = device_of(data) if isinstance(data, Tensor) else None
    tensor = move(placing(source, func, *args, **kwargs), where)
    return tensor.requires_grad_() if needs_gradient else tensor


class Tensors(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if handler := _HANDLERS.get(func):
            return handler(func, *args, **kwargs)
        # With no arguments at all, it would pass for the autograd engine's own call.
        outer, state.args = state.args, args or (None,)
        try:
            if "device" in kwargs or "pin_memory" in kwargs or _device.CURRENT_DEVICE:
                return _create(func, args, kwargs)
            return func(*args, **kwargs)
        finally:
            state.args = outer
