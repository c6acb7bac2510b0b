"""Each thread's current device and streams, and the call that it is in."""

import threading
from typing import Any

import torch
from torch.utils._python_dispatch import is_traceable_wrapper_subclass

from ..recorder.device import PINNED, Where
from ..recorder.memory import allocation_of


class Unsupported(RuntimeError):
    """The program needs something of CUDA that cannot be pretended."""


class _State(threading.local):
    #: How many devices there are. It is set on the class.
    count = 0

    def __init__(self) -> None:
        self.device = 0
        self.streams: dict[int, Any] = {}
        #: The arguments of the PyTorch function that is running.
        self.args: Any = ()
        #: Where its results go, if it was told.
        self.target: tuple[Where] | None = None
        #: The device of the backward pass that is running.
        self.backward: int | None = None


state = _State()


def index_of(device: Any) -> int:
    """The index of a CUDA device, given in any of PyTorch's ways."""
    if isinstance(device, str):
        device = torch.device(device)
    if isinstance(device, torch.device) and device.type != "cuda":
        raise ValueError(f"Expected a cuda device, but got: {device}")
    index = (
        device if device is None or isinstance(device, int) else getattr(device, "idx", None) or device.index
    )
    if index is not None and index >= state.count:
        raise RuntimeError(f"CUDA error: invalid device ordinal (there are {state.count}: see --devices)")
    return state.device if index is None or index < 0 else int(index)


def device_of(tensor: torch.Tensor) -> int | None:
    allocation = allocation_of(tensor)
    if allocation:
        return None if allocation.where == PINNED else allocation.where
    if type(tensor) is not torch.Tensor and is_traceable_wrapper_subclass(tensor):
        inner = (getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])
        return next((device_of(part) for part in inner if isinstance(part, torch.Tensor)), None)
    return None
