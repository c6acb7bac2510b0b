"""What each of PyTorch's operators reads and writes."""

import functools
from collections.abc import Iterator
from typing import Any

import torch

from .._checker import Ranges

#: These take only the shape or the type of their tensors.
_SHAPED_BY = {"new_empty", "new_empty_strided", "new_zeros", "new_ones", "new_full"}
#: These change what a tensor refers to, and no memory.
_REBINDS = {"set_", "resize_", "resize_as_", "record_stream"}
#: These return a value from the device, though no tag says so.
_WAITS = {"item", "is_nonzero", "nonzero_numpy", "unique_dim_consecutive"}
#: Their schemas leave out that training updates the running statistics.
_NORMS = {"native_batch_norm", "cudnn_batch_norm", "batch_norm", "_batch_norm_impl_index"}
_BY_ROWS = {"index_select", "index_copy_", "index_add_", "index_fill_", "index_reduce_"}
_BY_ELEMENTS = {"gather", "scatter_", "scatter_add_", "scatter_reduce_"}
_BY_INDICES = {"index", "_unsafe_index", "index_put_", "_index_put_impl_"}
_MASKS = (torch.bool, torch.uint8)


def tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from tensors_in(item)


class Operator:
    def __init__(self, func: Any) -> None:
        schema = func._schema
        self.name: str = func.overloadpacket.__name__
        self.namespace: str = func.namespace
        self._arguments = {
            argument.name: (position, argument.default_value)
            for position, argument in enumerate(schema.arguments)
        }
        #: The position and name of each argument that may hold tensors, and whether it is written.
        self.tensors: list[tuple[int, str, bool]] = [
            (position, argument.name, bool(argument.alias_info and argument.alias_info.is_write))
            for position, argument in enumerate(schema.arguments)
            if "Tensor" in str(argument.type)
        ]
        self.rebinds = self.name in _REBINDS or torch.Tag.inplace_view in func.tags
        self.is_view = bool(func.is_view)
        self.reads = not (self.name in _SHAPED_BY or self.name.endswith("_like"))
        self.fills = not self.name.startswith(("empty", "new_empty"))
        self.is_norm = self.name in _NORMS
        self.is_copy = self.name in ("copy_", "_to_copy", "to")
        self.is_indexed = self.name in _BY_ROWS | _BY_ELEMENTS | _BY_INDICES | {"embedding"}
        tags = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}
        self._waits = self.name in _WAITS or bool(tags & set(func.tags))
        self.may_wait = self._waits or self.name in _BY_INDICES

    def argument(self, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        position, default = self._arguments.get(name, (len(args), None))
        return args[position] if position < len(args) else kwargs.get(name, default)

    def waits(self, args: Any, kwargs: dict[str, Any]) -> bool:
        """Whether the host needs a value from the device to go on."""
        if self.name in _BY_INDICES:
            masks = [index for index in args[1] if index is not None and index.dtype in _MASKS]
            # One number put through one mask is a `masked_fill_`.
            return bool(masks) and not (len(args) > 2 and args[2].numel() == 1 and len(args[1]) == 1)
        return self._waits and self.argument("output_size", args, kwargs) is None

    def indexed(self, args: Any) -> Ranges:
        """The part of the first argument that the real indices pick."""
        tensor, name = args[0], self.name
        picks: dict[int, torch.Tensor] = {}
        if name == "embedding":
            picks[0] = args[1]
        elif name in _BY_INDICES:
            dim = 0
            for index in args[1]:
                is_mask = index is not None and index.dtype in _MASKS
                for part in index.nonzero(as_tuple=True)[: index.dim()] if is_mask else [index]:
                    picks.update({} if part is None else {dim: part})
                    dim += 1
        elif tensor.dim():
            index = args[2]
            for dim, size in enumerate(index.shape) if name in _BY_ELEMENTS else ():
                picks[dim] = torch.arange(size).view(-1, *[1] * (index.dim() - dim - 1))
            picks[args[1] % tensor.dim()] = index
        starts = torch.tensor(tensor.storage_offset())
        for dim, index in picks.items():
            starts = starts + index.cpu().long() % max(tensor.size(dim), 1) * tensor.stride(dim)
        rest = [dim for dim in range(tensor.dim()) if dim not in picks]
        sizes, strides = [tensor.size(dim) for dim in rest], [tensor.stride(dim) for dim in rest]
        return Ranges(starts.reshape(-1).tolist(), sizes, strides, tensor.element_size())


operator = functools.cache(Operator)
