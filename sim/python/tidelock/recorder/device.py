"""What the recorder asks of a device."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

#: Where memory is: on the device with this index, `PINNED`, or with `None`, in ordinary host memory.
Where = int | None
PINNED = -1


class Device:
    """The real thing. The pretended one is a subclass."""

    #: What picks an operator's kernel.
    keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)

    def stream(self, device: int) -> Any:
        """This thread's current stream."""
        return torch.cuda.current_stream(device)

    def locate(self, tensor: torch.Tensor) -> Where:
        """Where a tensor is that the recorder did not see made."""
        return tensor.get_device() if tensor.is_cuda else PINNED if tensor.is_pinned() else None

    def locate_result(self, tensor: torch.Tensor, device: int | None, has_inputs: bool) -> Where:
        """Where a new tensor is, given the device of its operation's inputs."""
        return self.locate(tensor)

    def mixed(self, operation: str, first: str, second: str) -> None:
        """Hears that an operation is about to get tensors from two devices."""

    def execute(
        self, func: Callable[..., Any], args: Any, kwargs: dict[str, Any], written: Sequence[torch.Tensor]
    ) -> Any:
        return func(*args, **kwargs)

    def communicate(self, func: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        return func(*args, **kwargs)


def work_in(result: Any) -> Any:
    """The handle that a collective returned."""
    return torch.distributed.Work.unbox(result[-1] if isinstance(result, tuple) else result)
