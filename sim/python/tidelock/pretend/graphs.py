"""CUDA graphs, as tapes of operators."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_map_only

from ..recorder.accesses import tensors_in
from ..recorder.memory import allocation_of


def _aliases(value: Any) -> Any:
    """The same memory, with no part in autograd, and with shapes that later changes do not reach."""
    return tree_map_only(torch.Tensor, lambda tensor: tensor.data, value)


class CUDAGraph:
    capturing: ClassVar["CUDAGraph | None"] = None

    def __init__(self, keep_graph: bool = False) -> None:
        self.reset()

    def reset(self) -> None:
        self._tape: list[tuple[Callable[..., Any], Any, Any, list[torch.Tensor]]] | None = None
        self._before: list[tuple[torch.Tensor, torch.Tensor]] = []

    def capture_begin(self, *_: Any, **__: Any) -> None:
        if torch.cuda.current_stream() == torch.cuda.default_stream():
            raise RuntimeError("CUDA graphs must be captured on a non-default stream.")
        self._tape, CUDAGraph.capturing = [], self

    def add(self, func: Callable[..., Any], args: Any, kwargs: Any, written: Sequence[torch.Tensor]) -> Any:
        """The operator has to run, for the shapes of its results. What it overwrites is put back at the end."""
        self._before += [(tensor.data, tensor.clone()) for tensor in written if allocation_of(tensor)]
        kept_args, kept_kwargs = _aliases((args, kwargs))
        result = func(*args, **kwargs)
        if self._tape is not None:
            self._tape.append((func, kept_args, kept_kwargs, _aliases(list(tensors_in(result)))))
        return result

    def capture_end(self) -> None:
        CUDAGraph.capturing = None
        with _disable_current_modes(), torch._C.DisableTorchFunction(), torch.inference_mode():
            while self._before:
                tensor, value = self._before.pop()
                tensor.copy_(value)
        # What the host computed during the capture is no part of the graph.
        self._tape = [
            step for step in self._tape or () if any(map(allocation_of, tensors_in((step[1], step[3]))))
        ]

    def replay(self) -> None:
        if self._tape is None:
            raise RuntimeError("Called CUDAGraph::replay without a preceding successful capture.")
        with (
            _disable_current_modes(),
            torch._C.DisableTorchFunction(),
            torch.inference_mode(),
            torch._C._DisableAutocast(),
        ):
            for func, args, kwargs, results in self._tape:
                args = _aliases(args) if torch.Tag.inplace_view in getattr(func, "tags", ()) else args
                for kept, new in zip(results, tensors_in(func(*args, **kwargs)), strict=True):
                    if kept.data_ptr() != new.data_ptr():
                        kept.copy_(new)

    def instantiate(self) -> None:
        pass

    def register_generator_state(self, generator: torch.Generator) -> None:
        pass

    def pool(self) -> tuple[int, int]:
        return (0, id(self))
