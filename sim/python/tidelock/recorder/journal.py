"""Gives statements to the checker, each with its thread and its line of Python."""

import os
import sys
import sysconfig
import threading
from collections import Counter
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import numpy
import torch

from .._checker import Ranges, Run

Access = tuple[str, Ranges | None, bool]

_HIDDEN = tuple(
    f"{folder}{os.sep}"
    for folder in (Path(__file__).parents[1], Path(torch.__file__).parent, Path(numpy.__file__).parent)
)
# This part of PyTorch orders streams in Python, so a finding may be about its lines.
_SHOWN = str(Path(torch.__file__).parent / "distributed" / "fsdp")
_STANDARD = (sysconfig.get_path("stdlib"), "<frozen")
_SKIPPED, _LIBRARY, _OWN = range(3)


def _rank(file: str) -> int:
    if file.startswith(_HIDDEN):
        return _LIBRARY if file.startswith(_SHOWN) else _SKIPPED
    if "site-packages" in file or "dist-packages" in file:
        return _LIBRARY
    return _SKIPPED if file.startswith(_STANDARD) else _OWN


def calling_module() -> str:
    """The module whose call is being recorded."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").startswith(("tidelock.", "torch._ops")):
        frame = frame.f_back
    return str(frame.f_globals.get("__name__", "")) if frame else ""


class Journal:
    def __init__(self, save: Path | None) -> None:
        self.run = Run(save)
        #: Held while statements that belong together are made.
        self.lock = threading.RLock()
        #: How often the host has waited.
        self.waits = 0
        self.launches = self.launches_at_wait = 0
        #: What could not be checked: each topic, subject and reason, and how often.
        self.notes: Counter[tuple[str, str, str]] = Counter()
        self._folder = f"{Path.cwd()}{os.sep}"
        self._ranks: dict[str, int] = {}
        self._places: dict[tuple[object, ...], int] = {}
        self._first = self._thread = threading.current_thread()
        self._streams = {(0, 0): "legacy"}
        self._named = {"legacy"}

    def note(self, topic: str, subject: str, reason: str) -> None:
        self.notes[topic, subject, reason] += 1

    def here(self) -> int:
        """The innermost line outside PyTorch and, if that is a library's, the user's line that led to it."""
        stack: list[tuple[CodeType, int]] = []
        frame: FrameType | None = sys._getframe(1)
        while frame:
            code = frame.f_code
            rank = self._ranks.get(code.co_filename)
            if rank is None:
                rank = self._ranks[code.co_filename] = _rank(code.co_filename)
            if rank == _OWN or (rank == _LIBRARY and not stack):
                stack.append((code, frame.f_lineno or 0))
                if rank == _OWN:
                    break
            frame = frame.f_back
        thread = threading.current_thread()
        key = (thread is self._first, *[(code.co_filename, line) for code, line in stack])
        place = self._places.get(key)
        if place is None:
            lines = [
                (code.co_filename.removeprefix(self._folder), line, code.co_name) for code, line in stack
            ]
            whose = "the main thread" if thread is self._first else "another thread"
            place = self._places[key] = self.run.place(whose, lines)
        if thread is not self._thread:
            self._thread = thread
            self.run.say(place, "thread host" if thread is self._first else f"thread t{thread.ident}")
        return place

    def say(self, line: str) -> None:
        with self.lock:
            self.run.say(self.here(), line)

    def sync(self, what: str, only_waits: bool = False) -> None:
        with self.lock:
            self.waits, self.launches_at_wait = self.waits + 1, self.launches
            self.run.say(self.here(), f"sync {what}", only_waits)

    def retire(self) -> None:
        with self.lock:
            place = self.here()
            self._thread = self._first
            self.run.say(place, "thread host")
            self.run.say(place, f"retire t{threading.get_ident()}")

    def launch(self, place: int, stream: str, label: str, accesses: list[Access]) -> None:
        self.launches += 1
        self.run.touch(place, stream, label, accesses)

    def stream(self, stream: Any) -> str:
        """The name of one of PyTorch's streams."""
        key = (stream.device_index, stream.stream_id)
        name = self._streams.get(key)
        if name is None:
            if stream.stream_id == 0:
                name = f"default{stream.device_index}"
                self.say(f"stream {name} legacy device {stream.device_index}")
            else:
                name = self.own_stream(f"stream{len(self._streams)}", stream.device_index)
            self._streams[key] = name
        return name

    def own_stream(self, name: str, device: int) -> str:
        """Declares a stream, the first time."""
        if name not in self._named:
            self._named.add(name)
            self.say(f"stream {name} device {device}")
        return name

    def order(self, first: str, device: int, then: str) -> None:
        """The record and the wait that PyTorch itself makes, from a stream of `device` to another."""
        if first != then:
            with self.lock:
                place = self.here()
                lines = (f"event link device {device}", f"record link on {first}", f"wait {then} link")
                for line in (*lines, "destroy link"):
                    self.run.say(place, line)


class Names:
    """Names that are used again once given back, so that the checker's tables stay small."""

    def __init__(self, stem: str) -> None:
        self._stem = stem
        self._made = 0
        self.spare: list[str] = []

    def take(self) -> str:
        if self.spare:
            return self.spare.pop()
        self._made += 1
        return f"{self._stem}{self._made}"
