"""Hooks on the calls of `torch.cuda` that order work."""

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ..patches import Patches
from .device import PINNED
from .events import Events
from .journal import Journal, Names, calling_module
from .memory import TAG, Memory, allocation_of


class Streams:
    def __init__(self, journal: Journal, memory: Memory, events: Events) -> None:
        self._journal, self._memory, self._events = journal, memory, events
        self._names = Names("graph")
        self._graphs: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()

    def install(self, patches: Patches) -> None:
        cuda, journal, events = torch.cuda, self._journal, self._events
        patches.after(cuda.Event, "record", self._record)
        patches.after(cuda.Event, "wait", self._wait)
        patches.after(cuda.Event, "synchronize", self._sync_event)
        patches.wrap(cuda.Event, "query", partial(self._query, events.name))
        patches.after(cuda.Stream, "synchronize", lambda stream: journal.sync(journal.stream(stream), True))
        patches.wrap(cuda.Stream, "query", partial(self._query, journal.stream))
        for module in (cuda, torch.accelerator):
            patches.after(module, "synchronize", self._synchronize)
        patches.after(cuda.CUDAGraph, "capture_begin", self._begin)
        patches.after(cuda.CUDAGraph, "capture_end", self._end)
        patches.after(cuda.CUDAGraph, "replay", self._replay)
        patches.after(torch.Tensor, "record_stream", self._record_stream)
        patches.wrap(torch.UntypedStorage, "resize_", self._resize)

    def _is_external(self, event: Any) -> bool:
        return bool(self._memory.captures and getattr(event, "external", False))

    def _record(self, event: Any, stream: Any = None) -> None:
        stream = stream or torch.cuda.current_stream()
        self._events.record(
            event, self._journal.stream(stream), stream.device_index, self._is_external(event)
        )

    def _wait(self, event: Any, stream: Any = None) -> None:
        name = self._journal.stream(stream or torch.cuda.current_stream())
        self._events.wait(event, name, self._is_external(event))

    def _sync_event(self, event: Any) -> None:
        if self._events.device_of(event) is not None:
            self._journal.sync(self._events.name(event), True)

    def _query(self, name: Callable[[Any], str], original: Callable[[Any], bool], subject: Any) -> bool:
        is_ready = original(subject)
        if isinstance(subject, torch.cuda.Stream) or self._events.device_of(subject) is not None:
            self._journal.say(f"query {name(subject)} {'ready' if is_ready else 'busy'}")
        return is_ready

    def _synchronize(self, device: Any = None) -> None:
        # One that PyTorch makes, as before a capture, is not the user's to remove.
        is_own = not calling_module().startswith("torch.")
        self._journal.sync(f"all device {torch.cuda.current_stream(device).device_index}", is_own)

    def _current(self) -> str:
        return self._journal.stream(torch.cuda.current_stream())

    def _begin(self, *_: Any, **__: Any) -> None:
        self._journal.say(f"capture {self._current()} relaxed")
        self._memory.captures += 1

    def _end(self, graph: Any) -> None:
        self._memory.captures -= 1
        self._graphs[graph] = self._names.take()
        self._journal.say(f"graph {self._graphs[graph]} from {self._current()}")

    def _replay(self, graph: Any) -> None:
        self._journal.say(f"replay {self._current()} {self._graphs[graph]}")

    def _record_stream(self, tensor: torch.Tensor, stream: Any) -> None:
        if allocation := allocation_of(tensor):
            self._memory.record_stream(allocation, self._journal.stream(stream), stream.device_index)

    def _resize(self, original: Callable[..., Any], storage: Any, size: int) -> Any:
        """This frees and allocates, which is how FSDP manages its parameters."""
        result, old = original(storage, size), getattr(storage, TAG, None)
        if old and old.where != PINNED:
            with self._journal.lock:
                self._memory.allocate(storage, old.where, self._journal.here())
        return result
