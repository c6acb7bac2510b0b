"""Records each operator that touches device or pinned memory."""

from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .accesses import Operator, operator, tensors_in
from .backward import Backward
from .collectives import Collectives
from .device import PINNED, Device
from .journal import Access, Journal
from .memory import Allocation, Memory, allocation_of, name_of, ranges_of

#: A tensor, its memory, and whether it is written.
Use = tuple[torch.Tensor, Allocation | None, bool]


def _device_of(allocation: Allocation | None) -> int | None:
    return None if allocation is None or allocation.where == PINNED else allocation.where


class Operations(TorchDispatchMode):
    """Each thread needs one of its own."""

    def __init__(
        self, journal: Journal, device: Device, memory: Memory, backward: Backward, collectives: Collectives
    ) -> None:
        super().__init__()
        self._journal, self._device, self._memory = journal, device, memory
        self._backward, self._collectives = backward, collectives

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        # Shapes are being worked out, and nothing runs.
        if torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE):
            return func(*args, **(kwargs or {}))
        # A subclass such as DTensor comes back with the plain tensors inside it.
        if types and any(kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__ for kind in types):
            return NotImplemented
        with torch._C.DisableTorchFunction():
            return self._dispatch(func, operator(func), args, kwargs or {})

    def _dispatch(self, func: Any, op: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
        if op.is_view:
            result = func(*args, **kwargs)
            # A few, such as `reshape`, may copy instead.
            first = result if isinstance(result, torch.Tensor) else next(tensors_in(result), None)
            if (
                first is None
                or allocation_of(first)
                or (op.name != "lift_fresh" and not allocation_of(args[0]))
            ):
                return result
        if op.namespace == "c10d":
            return self._collectives.record(func, op, args, kwargs)
        uses, device, is_mixed = self._uses(op, args, kwargs)
        if is_mixed and op.name.startswith("_foreach_") and len(args[0]) > 1:
            return self._one_by_one(func, op, args, kwargs)
        if is_mixed and not op.is_copy:
            self._report_mixed(op, uses)
        if op.namespace != "aten" and device is not None and not self._memory.captures:
            # The schema of an extension's operator may leave out what it writes, so what it calls is recorded too.
            with self:
                result = func.redispatch(self._device.keys, *args, **kwargs)
            outputs = [(tensor, allocation_of(tensor), True) for tensor in tensors_in(result)]
            uses += [new for new in outputs if new[1] and all(new[1] is not use[1] for use in uses)]
        elif not op.is_view:
            written = [tensor for tensor, _, writes in uses if writes]
            result = self._device.execute(func, args, kwargs, written)
        with self._journal.lock:
            self._record(op, args, kwargs, uses, device, result)
        return result

    def _one_by_one(self, func: Any, op: Operator, args: Any, kwargs: dict[str, Any]) -> Any:
        """What PyTorch does with lists of tensors that are not all on one device."""
        results = [
            self._dispatch(
                func, op, [arg[at : at + 1] if isinstance(arg, list) else arg for arg in args], kwargs
            )
            for at in range(len(args[0]))
        ]
        return results[0] and list(tensors_in(results))

    def _uses(self, op: Operator, args: Any, kwargs: dict[str, Any]) -> tuple[list[Use], int | None, bool]:
        uses: list[Use] = []
        device, has_host, is_mixed = None, False, False
        trains = op.is_norm and op.argument("training", args, kwargs)
        for position, name, writes in op.tensors:
            value = args[position] if position < len(args) else kwargs.get(name)
            writes = writes or (trains and name.startswith("running"))
            for tensor in (value,) if isinstance(value, torch.Tensor) else tensors_in(value):
                allocation = self._memory.find(tensor)
                uses.append((tensor, allocation, writes))
                if allocation is None or allocation.where == PINNED:
                    has_host = has_host or tensor.dim() > 0
                elif device is None:
                    device = allocation.where
                elif device != allocation.where:
                    is_mixed = True
        return uses, device, is_mixed or (has_host and device is not None)

    def _report_mixed(self, op: Operator, uses: list[Use]) -> None:
        places = [
            name_of(memory.where if memory else None) for tensor, memory, _ in uses if memory or tensor.dim()
        ]
        self._device.mixed(op.name, places[0], next(place for place in places if place != places[0]))

    def _record(
        self,
        op: Operator,
        args: Any,
        kwargs: dict[str, Any],
        uses: list[Use],
        device: int | None,
        result: Any,
    ) -> None:
        journal, memory = self._journal, self._memory
        has_inputs = bool(uses) and op.name != "lift_fresh"
        made = []
        for tensor in (result,) if isinstance(result, torch.Tensor) else tensors_in(result):
            if allocation_of(tensor) is None and not (has_inputs and any(tensor is use[0] for use in uses)):
                where = self._device.locate_result(tensor, device, has_inputs)
                if where is not None and tensor.layout != torch.strided:
                    journal.note(
                        "unsupported", f"{tensor.layout} on the device", "only dense tensors are followed"
                    )
                elif where is not None:
                    made.append((tensor, where))
                    device = where if device is None and where != PINNED else device
        if not made and not any(use[1] for use in uses):
            return
        place = journal.here()
        current = None if device is None else self._backward.stream_for(op.name, device, uses)
        stream = None if current is None else journal.stream(current)
        has_effect = bool(made)
        for index, (tensor, allocation, writes) in enumerate(uses):
            has_effect = has_effect or writes
            if writes and allocation and tensor.untyped_storage().nbytes() > allocation.lease.size:
                uses[index] = (
                    tensor,
                    memory.allocate(tensor.untyped_storage(), allocation.where, place),
                    True,
                )
        touched = list(uses) if op.reads and has_inputs else []
        for tensor, where in made:
            on = stream if where == device else None
            allocation = allocation_of(tensor) or memory.allocate(tensor.untyped_storage(), where, place, on)
            touched += [(tensor, allocation, True)] if op.fills else []
        waits = op.may_wait and op.waits(args, kwargs)
        if op.rebinds or not touched:
            return
        if op.is_copy or (op.name == "_foreach_copy_" and len(touched) == 2):
            source = touched[1] if op.name.endswith("copy_") else touched[0]
            target = next((use for use in touched if use[2]), (result, None, True))
            if target[0] is not source[0]:
                self._copy(place, op.name, source, target, bool(op.argument("non_blocking", args, kwargs)))
        elif (
            has_effect or waits or (device is None and any(not allocation_of(t) for t in tensors_in(result)))
        ):
            self._touch(
                place, stream, op.name, touched, op.indexed(args) if op.is_indexed and touched[0][1] else None
            )
            if waits and stream:
                journal.sync(stream)

    def _touch(self, place: int, stream: str | None, label: str, uses: list[Use], first: Any = None) -> None:
        """A kernel takes nothing from the host's memory but numbers and indices, which the call itself reads."""
        on_device: list[Access] = []
        on_host: list[Access] = []
        for tensor, allocation, writes in uses:
            if allocation:
                accesses = on_host if allocation.where == PINNED else on_device
                self._memory.add_access(
                    accesses, allocation, first or ranges_of(tensor, allocation), writes, stream
                )
            first = None
        if on_host:
            self._journal.run.touch(place, None, label, on_host)
        if stream:
            self._journal.launch(place, stream, label, on_device)

    def _copy(self, place: int, label: str, source: Use, target: Use, non_blocking: bool) -> None:
        journal, memory = self._journal, self._memory
        start, end = _device_of(source[1]), _device_of(target[1])
        device = end if start is None else start
        if device is None:
            return self._touch(place, None, label, [source, target])
        stream = journal.stream(self._device.stream(device))
        if start is not None and end is not None:
            # Between devices, it is ordered both ways with the target's current stream.
            other = journal.stream(self._device.stream(end))
            journal.order(other, end, stream)
            self._touch(place, stream, label, [source, target])
            return journal.order(stream, start, other)
        tensor, pinned, _ = source if start is None else target
        # Anything else goes through a temporary in pageable memory.
        if pinned and torch.ops.aten.is_non_overlapping_and_dense(tensor):
            accesses: list[Access] = []
            for tensor, allocation, writes in (source, target):
                if allocation:
                    memory.add_access(accesses, allocation, ranges_of(tensor, allocation), writes, stream)
            journal.launch(place, stream, label, accesses)
            memory.record_stream(pinned, stream, device)
        else:
            self._touch(place, stream, label, [source, target])
            non_blocking = non_blocking and start is None
        if not non_blocking:
            journal.sync(stream)
