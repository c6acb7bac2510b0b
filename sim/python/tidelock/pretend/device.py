"""The pretended device, as the recorder sees it."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from ..recorder.accesses import tensors_in
from ..recorder.device import PINNED, Device, Where, work_in
from ..recorder.memory import allocation_of
from .graphs import CUDAGraph
from .state import device_of, state
from .streams import default_stream

#: CUDA's versions of these take lengths or indices on the host, or work through lists pair by pair.
_TAKE_HOST_TENSORS = (
    *(
        "_foreach_",
        "_fused_",
        "_amp_",
        "_ctc_loss",
        "ctc_loss",
        "_pack_padded",
        "_pad_packed",
        "lstm",
        "gru",
        "rnn_",
    ),
    *("tensor_split", "is_", "set_", "resize_as_", "_has_", "_linalg_check"),
)
_TAKE_HOST_INDICES = ("index", "index_put", "index_put_", "_index_put_impl_")


class Pretended(Device):
    keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)

    def stream(self, device: int) -> Any:
        return state.streams.get(device) or default_stream(device)

    def locate(self, tensor: torch.Tensor) -> Where:
        return None

    def locate_result(self, tensor: torch.Tensor, device: int | None, has_inputs: bool) -> Where:
        if not tensor.is_cpu:
            return None
        if state.target:
            return state.target[0]
        if has_inputs:
            return device
        # PyTorch's own code made it like one of its arguments, which it takes to be on the CPU.
        for argument in tensors_in(state.args):
            if (allocation := allocation_of(argument)) and allocation.where != PINNED:
                return allocation.where
        return None if state.args else state.backward

    def mixed(self, operation: str, first: str, second: str) -> None:
        if operation.startswith(_TAKE_HOST_TENSORS) or (operation in _TAKE_HOST_INDICES and first != "cpu"):
            return
        # It is the caller's doing only if the caller's own arguments are mixed.
        given = {
            device_of(tensor) for tensor in tensors_in(state.args) if tensor.dim() or allocation_of(tensor)
        }
        if len(given) > 1:
            raise RuntimeError(
                "Expected all tensors to be on the same device, but found at least two devices, "
                f"{first} and {second}!"
            )

    def execute(
        self, func: Callable[..., Any], args: Any, kwargs: dict[str, Any], written: Sequence[torch.Tensor]
    ) -> Any:
        graph = CUDAGraph.capturing
        return graph.add(func, args, kwargs, written) if graph else func(*args, **kwargs)

    def communicate(self, func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        """gloo gets copies, because its threads let go of tensors late, which would put their frees off by chance."""
        copies = tree_map_only(torch.Tensor, torch.clone, args)
        result = func(*copies, **kwargs)
        work_in(result).wait()
        for tensor, copy in zip(tensors_in(args[0]), tensors_in(copies[0]), strict=True):
            tensor.copy_(copy)
        return (args[0], result[1]) if isinstance(result, tuple) else result
