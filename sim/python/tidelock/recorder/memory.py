"""PyTorch's caching allocator: which tensor has which block, and when a freed one may be given out again."""

import functools
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch

from .._checker import Ranges
from .device import PINNED, Device, Where
from .journal import Access, Journal, Names

#: The attribute of a storage that holds its `Allocation`.
TAG = "_tidelock"
#: How many of a block's tenants in a row have different names.
_TENANTS = 4
#: Where the allocator's own streams are, so that a wait for a device does not take in what they follow.
_NO_DEVICE = 64


@dataclass
class _Block:
    name: str
    bits: int
    tenants: int = 0


@dataclass
class _Lease:
    """What outlives a storage, until the allocator has dealt with it."""

    block: _Block
    size: int
    where: int
    #: The stream that allocated it, unless it is pinned or a graph's.
    stream: str | None
    place: int
    #: A buffer that stands for its life, once another stream has used it.
    life: str | None = None
    #: The streams of `record_stream`, and their devices.
    recorded: dict[str, int] | None = None


class Allocation:
    """Lives as long as its storage. It may die anywhere, so its end is only queued."""

    __slots__ = ("_ended", "lease", "name", "shift", "where", "whole")

    def __init__(self, name: str, lease: _Lease, ended: deque[_Lease] | None) -> None:
        self.name, self.lease, self.where, self._ended = name, lease, lease.where, ended
        #: If the storage is a part of another: how many bytes in, and the other's allocation.
        self.shift = 0
        self.whole: Allocation | None = None

    def part(self, shift: int) -> "Allocation":
        part = Allocation(self.name, self.lease, None)
        part.shift, part.whole = shift, self
        return part

    def __del__(self) -> None:
        if self._ended is not None:
            self._ended.append(self.lease)


def allocation_of(tensor: torch.Tensor) -> Allocation | None:
    try:
        return getattr(tensor.untyped_storage(), TAG, None)
    except (NotImplementedError, RuntimeError):  # It has no storage.
        return None


@functools.lru_cache(maxsize=4096)
def strided(start: int, sizes: tuple[int, ...], strides: tuple[int, ...], width: int) -> Ranges:
    return Ranges((start,), sizes, strides, width)


class Memory:
    def __init__(self, journal: Journal, device: Device) -> None:
        self._journal, self._device = journal, device
        self._ended: deque[_Lease] = deque()
        self._pools: defaultdict[tuple[str, int], list[_Block]] = defaultdict(list)
        #: For each stream, the lives that end at its next allocation.
        self._ending: defaultdict[str, list[str]] = defaultdict(list)
        self._allocators: dict[frozenset[str], str] = {}
        self._blocks, self._pinned, self._lives = Names("block"), Names("pinned"), Names("tensor")
        #: How many graph captures are under way.
        self.captures = 0
        #: The bytes that tensors hold on each device, now and at most.
        self.held: defaultdict[int, int] = defaultdict(int)
        self.peak: defaultdict[int, int] = defaultdict(int)

    def find(self, tensor: torch.Tensor) -> Allocation | None:
        found = allocation_of(tensor)
        if found is None and (where := self._device.locate(tensor)) is not None:
            with self._journal.lock:
                return self.allocate(tensor.untyped_storage(), where, self._journal.here())
        return found

    def allocate(self, storage: Any, where: int, place: int, stream: str | None = None) -> Allocation:
        self.collect(place)
        say, size = self._journal.run.say, storage.nbytes()
        bits = max(size - 1, 511).bit_length()
        if where == PINNED:
            block, stream = _Block(self._pinned.take(), bits), None
            name = block.name
            say(place, f"pinned {name} {1 << bits}")
        else:
            # A graph has a pool of its own.
            stream = None if self.captures else stream or self._journal.stream(self._device.stream(where))
            pool = self._pools[stream, bits] if stream else []
            for life in self._ending.pop(stream, ()) if stream and size else ():
                say(place, f"free {life} on {stream}")
                self._lives.spare.append(life)
            block = pool.pop() if pool else _Block(self._blocks.take(), bits)
            if not block.tenants:
                say(place, f"alloc {block.name} {1 << bits}")
            block.tenants += 1
            name = f"{block.name}.{block.tenants % _TENANTS}"
            say(place, f"view {name} {block.name}")
        self.held[where] += size
        self.peak[where] = max(self.peak[where], self.held[where])
        allocation = Allocation(name, _Lease(block, size, where, stream, place), self._ended)
        setattr(storage, TAG, allocation)
        return allocation

    def collect(self, place: int) -> None:
        """Deals with the storages that have died. PyTorch too puts that off during a capture."""
        while self._ended and not self.captures:
            lease = self._ended.popleft()
            self.held[lease.where] -= lease.size
            if lease.where == PINNED:
                self._free_after(lease.recorded or {}, [lease.block.name], place)
                self._pinned.spare.append(lease.block.name)
            elif lease.stream and lease.recorded:
                # The allocator waits for those streams, so the block's next tenant starts afresh.
                lives = [lease.life] if lease.life else []
                streams = {lease.stream: lease.where, **lease.recorded}
                self._free_after(streams, [lease.block.name, *lives], place)
                self._blocks.spare.append(lease.block.name)
                self._lives.spare += lives
            elif lease.stream:
                if lease.life:
                    self._ending[lease.stream].append(lease.life)
                self._pools[lease.stream, lease.block.bits].append(lease.block)

    def _free_after(self, streams: dict[str, int], names: Iterable[str], place: int) -> None:
        """Frees on a stream that follows `streams` and no others. One for each free would never be forgotten."""
        allocator = self._allocators.setdefault(frozenset(streams), f"allocator{len(self._allocators)}")
        self._journal.own_stream(allocator, _NO_DEVICE)
        for stream, device in streams.items():
            self._journal.order(stream, device, allocator)
        for name in names:
            self._journal.run.say(place, f"free {name} on {allocator}")

    def record_stream(self, allocation: Allocation, stream: str, device: int) -> None:
        lease = allocation.lease
        if stream != lease.stream and not self.captures:
            lease.recorded = {**(lease.recorded or {}), stream: device}

    def add_access(
        self, accesses: list[Access], allocation: Allocation, ranges: Ranges, writes: bool, stream: str | None
    ) -> None:
        if not ranges.is_exact:
            reason = "it has over 65,536 pieces, and was taken to touch what lies between them"
            self._journal.note("unanalysed", "a strided view", reason)
        accesses.append((allocation.name, ranges, writes))
        lease = allocation.lease
        if lease.stream and stream != lease.stream:
            if lease.life is None:
                lease.life = self._lives.take()
                self._journal.run.say(lease.place, f"alloc {lease.life} {max(lease.size, 1)}")
            accesses.append((lease.life, None, False))


def ranges_of(tensor: torch.Tensor, allocation: Allocation) -> Ranges:
    width = tensor.element_size()
    start = int(tensor.storage_offset()) + allocation.shift // width
    return strided(start, tensor.shape, tensor.stride(), width)


def name_of(where: Where) -> str:
    return "cpu" if where is None or where == PINNED else f"cuda:{where}"
