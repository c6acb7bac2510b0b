"""Streams and events. All work is done as it is submitted, so they have only to keep their identities."""

import itertools
import time
from typing import Any

import torch

from ..recorder.journal import Journal
from .state import index_of, state

#: PyTorch too hands out its streams in turn, from 32 for each device and priority.
_POOL = 1024


class Progress:
    """A query says "not yet" once, which is the answer that exposes races, unless the host has waited since."""

    journal: Journal


class Stream:
    _numbers = itertools.count()

    def __init__(self, device: Any = None, priority: int = 0, **kwargs: Any) -> None:
        self.device_index: int = index_of(kwargs.get("device_index", device))
        self.stream_id: int = (
            kwargs["stream_id"] if "stream_id" in kwargs else 1 + next(self._numbers) % _POOL
        )
        self.device = torch.device("cuda", self.device_index)
        self.device_type, self.priority = 1, priority
        self.cuda_stream = self.native_handle = self.stream_id
        self._asked = 0
        self._contexts: list[Any] = []

    def record_event(self, event: "Event | None" = None) -> "Event":
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: "Event") -> None:
        event.wait(self)

    def wait_stream(self, stream: "Stream") -> None:
        self.wait_event(stream.record_event())

    def synchronize(self) -> None:
        pass

    def query(self) -> bool:
        journal = Progress.journal
        asked, self._asked = self._asked, journal.launches
        return journal.launches in (asked, journal.launches_at_wait)

    def is_capturing(self) -> bool:
        return bool(torch.cuda.is_current_stream_capturing())

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return (0, -3)

    def __enter__(self) -> "Stream":  # noqa: PYI034 - `Self` needs Python 3.11
        self._contexts.append(torch.cuda.stream(self))
        self._contexts[-1].__enter__()
        return self

    def __exit__(self, *error: object) -> None:
        self._contexts.pop().__exit__(*error)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and self.stream_id == other.stream_id and self.device == other.device

    def __hash__(self) -> int:
        return hash((self.device_index, self.stream_id))

    def __repr__(self) -> str:
        return f"<torch.cuda.Stream device={self.device} cuda_stream={self.cuda_stream:#x}>"


class Event:
    def __init__(self, *args: Any, enable_timing: bool = False, external: bool = False, **_: Any) -> None:
        self.enable_timing, self.external = enable_timing or args[:1] == (True,), external
        self.device: torch.device | None = None
        self._time = 0.0
        #: How often the host had waited at the record, until the event is said to be complete.
        self._waits: int | None = None

    def record(self, stream: Stream | None = None) -> None:
        device = (stream or current_stream()).device
        if self.device not in (None, device):
            raise RuntimeError(
                f"Event device {self.device} does not match recording stream's device {device}"
            )
        self.device, self._time, self._waits = device, time.perf_counter(), Progress.journal.waits

    def wait(self, stream: Stream | None = None) -> None:
        pass

    def synchronize(self) -> None:
        pass

    def query(self) -> bool:
        waits, self._waits = self._waits, None
        return waits != Progress.journal.waits

    def elapsed_time(self, end_event: "Event") -> float:
        if not (self.enable_timing and end_event.enable_timing and self.device and end_event.device):
            raise ValueError("Both events must be created with enable_timing=True, and recorded")
        return (end_event._time - self._time) * 1000


_defaults: dict[int, Stream] = {}


def default_stream(device: Any = None) -> Stream:
    index = index_of(device)
    if index not in _defaults:
        _defaults[index] = Stream(index, stream_id=0)
    return _defaults[index]


def current_stream(device: Any = None) -> Stream:
    index = index_of(device)
    return state.streams.get(index) or default_stream(index)


def set_stream(stream: Stream | None) -> None:
    if stream:
        state.device, state.streams[stream.device_index] = stream.device_index, stream
