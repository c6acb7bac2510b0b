"""The host's looks at tensors that go through no operator: lists, text, pickles and NumPy's views."""

from collections.abc import Callable
from typing import Any

import numpy
import torch

from .._checker import Ranges
from ..patches import Patches
from .device import PINNED, Device
from .journal import Access, Journal
from .memory import TAG, Allocation, Memory, allocation_of, ranges_of, strided

#: NumPy's functions that write their first argument.
_WRITERS = {"copyto", "put", "place", "putmask", "put_along_axis", "fill_diagonal"}
#: Those that touch no element, though they return no view.
_BLIND = {"shape", "ndim", "size", "empty_like", "zeros_like", "ones_like", "full_like", "result_type"}


class Watched(numpy.ndarray[Any, Any]):
    """An array on pinned memory, which records what is done with it and with views of it."""

    _source: "tuple[Journal, Allocation, int] | None" = None

    def __array_finalize__(self, parent: Any) -> None:
        is_view = getattr(parent, "_source", None) and numpy.may_share_memory(_plain(self), _plain(parent))
        self._source = parent._source if is_view else None

    def _touch(self, writes: bool) -> None:
        if self._source and self.size:
            journal, allocation, base = self._source
            steps = list(zip(self.shape, self.strides, strict=True))
            start = self.ctypes.data - base + sum(stride * (size - 1) for size, stride in steps if stride < 0)
            ranges = strided(start, (*self.shape, self.itemsize), (*map(abs, self.strides), 1), 1)
            with journal.lock:
                journal.run.touch(journal.here(), None, "", [(allocation.name, ranges, writes)])

    def _touch_at(self, key: Any, writes: bool) -> None:
        if not self._source:
            return
        key = key if isinstance(key, tuple) else (key,)
        # With an ellipsis, even one element comes as a view.
        part = super().__getitem__(key if any(item is ... for item in key) else (*key, ...))
        if isinstance(part, Watched) and part._source:
            return part._touch(writes)
        journal, allocation, base = self._source
        grid = numpy.indices(self.shape, sparse=True)
        offsets = sum(
            (at * stride for at, stride in zip(grid, self.strides, strict=True)), self.ctypes.data - base
        )
        ranges = Ranges(numpy.asarray(offsets)[key].ravel().tolist(), [self.itemsize], [1], 1)
        with journal.lock:
            journal.run.touch(journal.here(), None, "", [(allocation.name, ranges, writes)])

    def __getitem__(self, key: Any) -> Any:
        result = super().__getitem__(key)
        if not getattr(result, "_source", None):
            self._touch_at(key, False)
        return result

    def __setitem__(self, key: Any, value: Any) -> None:
        self._touch_at(key, True)
        _plain(self)[key] = _plain(value, False)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        out = kwargs.get("out")
        first, rest = _plain(inputs[0], method == "at"), _plain(inputs[1:], False)
        kwargs = {name: _plain(value, name == "out") for name, value in kwargs.items()}
        result = getattr(ufunc, method)(first, *rest, **kwargs)
        return out[0] if out and len(out) == 1 else result

    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        result = func(*_plain(args), **{name: _plain(value) for name, value in kwargs.items()})
        if isinstance(result, numpy.ndarray) and numpy.may_share_memory(result, _plain(self)):
            result = view = result.view(Watched)
            view._source = self._source
            _plain(kwargs.get("out"), True)
        elif func.__name__ not in _BLIND:
            _plain(args[:1], func.__name__ in _WRITERS)
            _plain((args[1:], list(kwargs.values())), False)
            _plain(kwargs.get("out"), True)
        return result


def _plain(value: Any, writes: bool | None = None) -> Any:
    """`value` with ordinary arrays for watched ones, whose use is recorded if `writes` says which it is."""
    if type(value) in (list, tuple):
        return type(value)(_plain(item, writes) for item in value)
    if not isinstance(value, Watched):
        return value
    if writes is not None:
        value._touch(writes)
    return value.view(numpy.ndarray)


def _method(name: str, writes: bool) -> Callable[..., Any]:
    return lambda self, *args, **kwargs: getattr(_plain(self, writes), name)(*args, **kwargs)


for _name in (
    *(
        "tolist",
        "tobytes",
        "tofile",
        "item",
        "copy",
        "astype",
        "flatten",
        "take",
        "argmax",
        "argmin",
        "argsort",
    ),
    *("nonzero", "dot", "repeat", "__repr__", "__str__", "__int__", "__float__", "__bool__", "__reduce_ex__"),
):
    setattr(Watched, _name, _method(_name, False))
for _name in ("fill", "sort", "put", "partition"):
    setattr(Watched, _name, _method(_name, True))


class Host:
    def __init__(self, journal: Journal, device: Device, memory: Memory) -> None:
        self._journal, self._device, self._memory = journal, device, memory

    def install(self, patches: Patches) -> None:
        for name in ("tolist", "__repr__", "__reduce_ex__"):
            patches.wrap(torch.Tensor, name, self._look)
        patches.after(torch.Tensor, "__array__", self._escape)
        patches.wrap(torch.Tensor, "numpy", self._numpy)
        patches.wrap(torch, "from_numpy", self._from_numpy)

    def _look(self, original: Callable[..., Any], tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        # A function mode makes the call again.
        if not torch._C._is_torch_function_mode_enabled():
            self._read(tensor)
        return original(tensor, *args, **kwargs)

    def _read(self, tensor: torch.Tensor) -> None:
        journal = self._journal
        with torch._C.DisableTorchFunction(), journal.lock:
            if allocation := allocation_of(tensor):
                is_pinned = allocation.where == PINNED
                stream = None if is_pinned else journal.stream(self._device.stream(allocation.where))
                accesses: list[Access] = []
                self._memory.add_access(accesses, allocation, ranges_of(tensor, allocation), False, stream)
                journal.run.touch(journal.here(), stream, "to", accesses)
                if stream:
                    journal.sync(stream)

    def _escape(self, tensor: torch.Tensor, *_: Any, **__: Any) -> None:
        if allocation_of(tensor):
            self._read(tensor)
            reason = "NumPy makes a plain array, so it counts as one read; `tensor.numpy()` is watched"
            self._journal.note("unwatched", "numpy.asarray of a pinned tensor", reason)

    def _numpy(self, original: Callable[..., Any], tensor: torch.Tensor, **kwargs: Any) -> Any:
        array, allocation = original(tensor, **kwargs), allocation_of(tensor)
        if allocation and allocation.where == PINNED:
            array = array.view(Watched)
            array._source = (
                self._journal,
                allocation,
                tensor.untyped_storage().data_ptr() - allocation.shift,
            )
        return array

    def _from_numpy(self, original: Callable[..., torch.Tensor], array: Any) -> torch.Tensor:
        tensor = original(array)
        if isinstance(array, Watched) and array._source:
            _, allocation, base = array._source
            setattr(tensor.untyped_storage(), TAG, allocation.part(array.ctypes.data - base))
        return tensor
