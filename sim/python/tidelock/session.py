"""Puts the recorder on PyTorch, over the pretended device if there is no real one."""

import json
import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, ClassVar

import torch

from .patches import Patches
from .pretend import cuda, features
from .pretend.device import Pretended
from .pretend.state import Unsupported, state
from .pretend.tensors import Tensors
from .recorder.backward import Backward
from .recorder.collectives import Collectives
from .recorder.device import Device
from .recorder.events import Events
from .recorder.host import Host
from .recorder.journal import Journal
from .recorder.memory import Memory
from .recorder.operations import Operations
from .recorder.streams import Streams
from .report import Report

#: How native code says that it wanted a real device.
_NEEDS_CUDA = re.compile(
    r"libcu\w+\.so|CUDA_HOME|nvcc|from the 'CPU' backend|must be an? CUDA|is_cuda\(\)|not (compiled|linked) with"
    r"|cudaError|CUDA driver|NVIDIA driver|active drivers",
    re.IGNORECASE,
)


class Session:
    """A process has one, since its tensors outlive each check."""

    _only: ClassVar["Session | None"] = None

    @classmethod
    def get(cls, save: Path | None = None) -> "Session":
        cls._only = cls._only or cls(save)
        return cls._only

    def __init__(self, save: Path | None) -> None:
        self._is_pretended = not torch.cuda.is_available()
        self._device = device = Pretended() if self._is_pretended else Device()
        self.journal = journal = Journal(save)
        self._memory = memory = Memory(journal, device)
        events = Events(journal)
        self._backward = Backward(journal, device, memory)
        self._collectives = Collectives(journal, device, memory, events)
        self._hooks = (Streams(journal, memory, events), Host(journal, device, memory))
        self._is_on = False
        os.register_at_fork(before=journal.run.flush, after_in_child=journal.run.stop_saving)

    def _modes(self) -> ExitStack:
        modes = ExitStack()
        modes.enter_context(
            Operations(self.journal, self._device, self._memory, self._backward, self._collectives)
        )
        if self._is_pretended:
            modes.enter_context(Tensors())
        return modes

    def _in_thread(self, original: Callable[..., Any], thread: threading.Thread) -> None:
        run = thread.run

        def recorded() -> None:
            try:
                with self._modes():
                    run()
            finally:
                del thread.run
                self.journal.retire()

        thread.run = recorded  # type: ignore[method-assign]
        original(thread)

    @contextmanager
    def on(self, devices: int) -> Iterator[None]:
        """Records this thread, and those that start meanwhile."""
        if self._is_on:
            raise RuntimeError("tidelock is already checking this process, and checks do not nest")
        if not 1 <= devices <= 64:
            raise ValueError(f"the number of devices must be from 1 to 64, not {devices}")
        with Patches() as patches:
            patches.set(self, "_is_on", True)
            if self._is_pretended:
                type(state).count = devices
                cuda.install(patches, self.journal, self._memory)
                features.install(patches, self.journal)
            for part in (self._backward, self._collectives, *self._hooks):
                part.install(patches)
            patches.wrap(threading.Thread, "start", self._in_thread)
            patches.enter_context(self._modes())
            yield

    @contextmanager
    def section(self, name: str, judges_waits: bool = True, settles: bool = True) -> Iterator[Report]:
        """Reports on what happens meanwhile. To settle is to wait for the devices, so that the next starts afresh."""
        journal, report = self.journal, Report()
        journal.run.mark()
        journal.notes.clear()
        launches = journal.launches
        try:
            yield report
        except Exception as error:
            self.blame(error)
            raise
        finally:
            if judges_waits and not journal.run.is_kept:
                journal.note("unjudged", "needless synchronisation", "the run has over 500,000 steps")
            found, report._text, report._coloured = journal.run.report(name, judges_waits)
            report.findings, report._notes = json.loads(found)["findings"], dict(journal.notes)
            report._is_truncated = journal.run.is_truncated
            report._launches = journal.launches - launches
            if report._on("unsupported"):
                report.unchecked.append("the program needs something that is not supported")
            elif not report._launches:
                report.unchecked.append("the program never used a CUDA device, so nothing was checked")
            if settles and not self._memory.captures:
                for device in range(torch.cuda.device_count()):
                    journal.sync(f"all device {device}")
            journal.run.flush()

    def blame(self, error: BaseException) -> None:
        """Notes a failure that comes of having no real device."""
        if self._is_pretended and not isinstance(error, Unsupported) and _NEEDS_CUDA.search(str(error)):
            self.journal.note(
                "unsupported", str(error).splitlines()[0][:160], "this needs a real CUDA device"
            )
