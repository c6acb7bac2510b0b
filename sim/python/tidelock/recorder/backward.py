"""Autograd's stream rules: each node runs on the stream of its forward operation, after the nodes that feed it."""

import bisect
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch

from ..patches import Patches
from .device import Device
from .journal import Journal
from .memory import Memory, allocation_of

#: How many changes of stream are remembered, for nodes that are still to run.
_REMEMBERED = 200_000


class _Thread(threading.local):
    def __init__(self) -> None:
        #: Nodes from each of these numbers on were made on the stream beside it.
        self.numbers: list[int] = []
        self.streams: list[Any] = []
        #: The streams of the sums of gradients that the engine is about to make.
        self.sums: deque[Any] = deque()


class Backward:
    def __init__(self, journal: Journal, device: Device, memory: Memory) -> None:
        self._journal, self._device, self._memory = journal, device, memory
        self._thread = _Thread()

    def install(self, patches: Patches) -> None:
        patches.wrap(torch.autograd, "_engine_run_backward", self._run)
        for module in (torch.cuda, torch.accelerator):
            patches.after(module, "set_stream", lambda stream: self.made_on(stream, 0))

    def made_on(self, stream: Any, back: int) -> None:
        """Nodes are made on `stream` from now on, and so were the last `back`."""
        numbers, streams = self._thread.numbers, self._thread.streams
        if stream is None or (streams and streams[-1] == stream):
            return
        number = torch._C._autograd._get_sequence_nr() - back
        while numbers and numbers[-1] >= number:
            del numbers[-1], streams[-1]
        if not streams or streams[-1] != stream:
            numbers.append(number)
            streams.append(stream)
        if len(numbers) > _REMEMBERED:
            del numbers[: _REMEMBERED // 2], streams[: _REMEMBERED // 2]

    def stream_for(self, operation: str, device: int, uses: Sequence[tuple[torch.Tensor, Any, bool]]) -> Any:
        thread = self._thread
        if thread.sums and operation in ("add", "add_"):
            return thread.sums.popleft()
        stream = self._device.stream(device)
        is_new = not thread.streams or thread.streams[-1] is not stream
        if is_new and torch.is_grad_enabled() and any(use[0].requires_grad for use in uses):
            self.made_on(stream, 1)
        return stream

    def _streams_of(self, roots: list[Any]) -> dict[Any, Any]:
        numbers, streams = self._thread.numbers, self._thread.streams
        nodes, pending = set(roots), list(roots)
        while pending:
            following = {node for node, _ in pending.pop().next_functions if node} - nodes
            nodes |= following
            pending += following
        found: dict[Any, Any] = {}
        for node in sorted(nodes, key=lambda node: node._sequence_nr()):
            at = bisect.bisect_right(numbers, node._sequence_nr())
            stream = found.setdefault(node, streams[max(at - 1, 0)])
            # A parameter's node is made by the first operation that uses it.
            for leaf, _ in node.next_functions:
                if hasattr(leaf, "variable"):
                    found.setdefault(leaf, stream)
        return found

    def _run(self, original: Callable[..., Any], outputs: Any, *args: Any, **kwargs: Any) -> Any:
        roots = [out.grad_fn if isinstance(out, torch.Tensor) else out.node for out in outputs]
        roots, known = [root for root in roots if root], self._thread.streams
        is_plain = not known or (len(known) == 1 and known[0] == self._device.stream(known[0].device_index))
        streams = {} if is_plain else self._streams_of(roots)
        callers = {stream: self._device.stream(stream.device_index) for stream in set(streams.values())}
        if len(callers) < 2 and all(stream == caller for stream, caller in callers.items()):
            return original(outputs, *args, **kwargs)
        for root in roots:
            self._order(callers[streams[root]], streams[root])
        sums, fed = self._thread.sums, set()
        ran: set[Any] = set()
        first = torch.cuda.current_stream()

        def restore() -> None:
            for stream in (*callers.values(), first):
                torch.cuda.set_stream(stream)

        def finish() -> None:
            restore()
            for stream in ran:
                self._order(stream, callers[stream])

        def before(stream: Any, _: Any) -> None:
            if not ran:
                torch.autograd.Variable._execution_engine.queue_callback(finish)
            ran.add(stream)
            sums.clear()
            torch.cuda.set_stream(stream)

        def after(node: Any, gradients: Any, _: Any) -> None:
            for edge, gradient in zip(node.next_functions, gradients, strict=False):
                if edge[0] is None or gradient is None:
                    continue
                consumer = streams[edge[0]]
                ran.add(consumer)
                self._order(streams[node], consumer)
                if allocation := allocation_of(gradient):
                    name = self._journal.stream(consumer)
                    self._memory.record_stream(allocation, name, consumer.device_index)
                if edge in fed:
                    sums.append(consumer)
                fed.add(edge)

        with ExitStack() as hooks:
            hooks.callback(restore)
            hooks.callback(sums.clear)
            for node, stream in streams.items():
                hooks.callback(node.register_prehook(partial(before, stream)).remove)
                hooks.callback(node.register_hook(partial(after, node)).remove)
            return original(outputs, *args, **kwargs)

    def _order(self, first: Any, then: Any) -> None:
        self._journal.order(self._journal.stream(first), first.device_index, self._journal.stream(then))
