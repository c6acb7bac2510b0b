"""The rest of PyTorch that asks about devices: autograd, autocast, generators, storages, compiling and NCCL."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch.overrides import _get_current_function_mode_stack

from ..patches import Patches
from ..recorder.journal import Journal
from ..recorder.memory import TAG
from .state import device_of, index_of, state
from .tensors import Tensors, move

Original = Callable[..., Any]


class _AnyGenerator(type(torch.Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, torch._C.Generator)


class Generator(torch._C.Generator, metaclass=_AnyGenerator):
    _device: torch.device

    def __new__(cls, device: Any = "cpu") -> "Generator":  # noqa: PYI034 - `Self` needs Python 3.11
        generator: Generator = super().__new__(cls)
        generator._device = torch.device(device)
        return generator

    def __init__(self, device: Any = "cpu") -> None:
        pass

    @property
    def device(self) -> torch.device:
        return self._device


def _as_the_user(device: int | None, func: Original, *args: Any, **kwargs: Any) -> Any:
    """Within a function of PyTorch's, all is on the CPU. The hooks that it calls must see the devices again."""
    outer = state.args, state.target, state.backward
    state.args, state.target, state.backward = (), None, device
    try:
        if any(isinstance(mode, Tensors) for mode in _get_current_function_mode_stack()):
            return func(*args, **kwargs)
        with Tensors():
            return func(*args, **kwargs)
    finally:
        state.args, state.target, state.backward = outer


def _backward(original: Original, outputs: Any, *args: Any, **kwargs: Any) -> Any:
    devices = (device_of(output) for output in outputs if isinstance(output, torch.Tensor))
    return _as_the_user(next(devices, None), original, outputs, *args, **kwargs)


def _saving_hooks(original: Original, *hooks: Original) -> None:
    original(*(partial(_as_the_user, None, hook) for hook in hooks))


def _autocast(
    original: Original, self: Any, device_type: str, dtype: Any = None, *args: Any, **kwargs: Any
) -> None:
    if device_type == "cuda":
        default = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else torch.float16
        device_type, dtype = "cpu", dtype or default
    with warnings.catch_warnings():
        # The CPU has no autocast to float32, and turns it off instead.
        warnings.filterwarnings("ignore", "In CPU autocast")
        original(self, device_type, dtype, *args, **kwargs)


def _as_cpu(original: Original, device_type: str = "cuda") -> Any:
    return original("cpu" if device_type == "cuda" else device_type)


def _numpy(original: Original, tensor: torch.Tensor, *, force: bool = False) -> Any:
    index = device_of(tensor)
    if index is not None and not force:
        raise TypeError(
            f"can't convert cuda:{index} device type tensor to numpy. "
            "Use Tensor.cpu() to copy the tensor to host memory first."
        )
    return original(tensor if index is None else move(tensor.detach(), None), force=force)


def _repr(original: Original, tensor: torch.Tensor, **kwargs: Any) -> str:
    text, index = str(original(tensor, **kwargs)), device_of(tensor)
    return text if index is None or "device='cuda" in text else f"{text[:-1]}, device='cuda:{index}')"


def _bytes(storage: Any) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)


def _move_storage(original: Original, storage: Any, *, device: Any, non_blocking: bool = False) -> Any:
    """`torch.load` puts tensors on a device with this."""
    if torch.device(device).type != "cuda":
        return original(storage, device=device, non_blocking=non_blocking)
    with torch._C.DisableTorchFunction():
        return move(_bytes(storage), index_of(device)).untyped_storage()


def _clone_storage(original: Original, storage: Any) -> Any:
    """`copy.deepcopy` copies tensors with this."""
    return _bytes(storage).clone().untyped_storage() if hasattr(storage, TAG) else original(storage)


def _group(original: Original, lists: Any, with_indices: bool) -> Any:
    """Optimizers and gradient clipping take their devices from this."""
    groups: dict[Any, tuple[list[list[Any]], list[int]]] = {}
    for (device, dtype), (members, indices) in original(lists, True).items():
        for at, tensor in enumerate(members[0]):
            index = device_of(tensor)
            key = (device if index is None else torch.device("cuda", index), dtype)
            if key not in groups:
                groups[key] = ([[] for _ in members], [])
            for group, member in zip(groups[key][0], members, strict=True):
                group += member[at : at + 1]
            groups[key][1].extend(indices[at : at + with_indices])
    return groups


def _over_gloo(
    original: Original, size: int, rank: int, ranks: Any, backend: Any, *args: Any, **kwargs: Any
) -> Any:
    if "nccl" in backend or backend == "undefined":
        backend, kwargs = dist.Backend("gloo"), kwargs | {"backend_options": None, "device_id": None}
    return original(size, rank, ranks, backend, *args, **kwargs)


def install(patches: Patches, journal: Journal) -> None:
    def eagerly(model: Any = None, **_: Any) -> Any:
        journal.note(
            "eager", "torch.compile", "the code was run eagerly, so the compiler's own streams are unchecked"
        )
        return eagerly if model is None else model

    patches.set(torch, "compile", eagerly)
    patches.set(torch, "Generator", Generator)
    patches.wrap(torch.autograd, "_engine_run_backward", _backward)
    patches.wrap(torch._C._autograd, "_push_saved_tensors_default_hooks", _saving_hooks)
    patches.wrap(torch._C, "_group_tensors_by_device_and_dtype", _group)
    patches.wrap(torch.autocast, "__init__", _autocast)
    patches.wrap(torch, "is_autocast_enabled", _as_cpu)
    patches.wrap(torch, "get_autocast_dtype", _as_cpu)
    patches.wrap(torch.Tensor, "numpy", _numpy)
    patches.wrap(torch.Tensor, "__repr__", _repr)
    patches.set(torch.Tensor, "record_stream", lambda tensor, stream: None)
    patches.wrap(torch.UntypedStorage, "to", _move_storage)
    patches.wrap(torch.UntypedStorage, "clone", _clone_storage)
    if dist.is_available():
        patches.wrap(dist.distributed_c10d, "_new_process_group_helper", _over_gloo)
        patches.set(dist.distributed_c10d, "default_pg_nccl_timeout", dist.default_pg_timeout)
        patches.set(dist, "is_nccl_available", lambda: True)
