"""NCCL's stream rules, as PyTorch applies them."""

from collections import deque
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from ..patches import Patches
from .accesses import Operator, tensors_in
from .device import PINNED, Device, work_in
from .events import Events
from .journal import Access, Journal, calling_module
from .memory import Memory, ranges_of


class Collectives:
    def __init__(self, journal: Journal, device: Device, memory: Memory, events: Events) -> None:
        self._journal, self._device, self._memory = journal, device, memory
        self._events = events
        #: The last work, kept until its caller has it, so that the caller gets the same object.
        self._fresh: deque[Any] = deque(maxlen=1)

    def install(self, patches: Patches) -> None:
        if dist.is_available():
            # What follows a future is not seen, so it counts as a wait.
            for name in ("wait", "get_future"):
                patches.after(dist.Work, name, self._wait)

    def _wait(self, work: Any, *_: Any, **__: Any) -> None:
        if (device := self._events.device_of(work)) is not None:
            self._events.wait(work, self._journal.stream(self._device.stream(device)))

    def record(self, func: Callable[..., Any], op: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
        journal, memory = self._journal, self._memory
        if op.name == "barrier":
            result = func(*args, **kwargs)
            journal.sync(journal.stream(torch.cuda.current_stream()))
            return result
        uses = [
            (tensor, allocation, position == 0 and op.name != "send")
            for position, name, _ in op.tensors
            for tensor in tensors_in(op.argument(name, args, kwargs))
            if (allocation := memory.find(tensor)) and allocation.where != PINNED
        ]
        if not uses:
            return func(*args, **kwargs)
        # A send has to be left to meet its receive.
        is_paired = op.name.startswith(("send", "recv"))
        result = func(*args, **kwargs) if is_paired else self._device.communicate(func, args, kwargs)
        work = work_in(result)
        device = uses[0][1].where
        with journal.lock:
            stream = current = journal.stream(self._device.stream(device))
            # C++ callers, such as DistributedDataParallel's reducer, wait where the recorder cannot see it.
            is_seen = calling_module() == "torch.distributed.distributed_c10d"
            if is_seen and op.argument("async_op", args, kwargs) is not False:
                group = dist.ProcessGroup.unbox(op.argument("process_group", args, kwargs))
                stream = journal.own_stream(f"nccl{device}.{group.group_name}", device)
                journal.order(current, device, stream)
            accesses: list[Access] = []
            for tensor, allocation, writes in uses:
                writes = writes and not (op.name == "broadcast_" and self._is_root(op, args, kwargs))
                memory.add_access(accesses, allocation, ranges_of(tensor, allocation), writes, stream)
                if stream != current:
                    memory.record_stream(allocation, stream, device)
            journal.launch(journal.here(), stream, op.name, accesses)
            if stream != current:
                self._fresh.append(work)
                self._events.record(work, stream, device)
        return result

    @staticmethod
    def _is_root(op: Operator, args: Any, kwargs: dict[str, Any]) -> bool:
        group = dist.ProcessGroup.unbox(op.argument("process_group", args, kwargs))
        return bool(group.rank() == op.argument("root_rank", args, kwargs))
