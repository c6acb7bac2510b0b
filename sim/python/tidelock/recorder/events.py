"""Names for objects that stand for an event, for as long as they live."""

import weakref
from collections import deque

from .journal import Journal, Names


class Events:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._names = Names("event")
        #: By the identity of their objects: each one's name, and its device once it is recorded.
        self._known: dict[int, tuple[str, int | None]] = {}
        self._ended: deque[str] = deque()

    def _end(self, key: int) -> None:
        self._ended.append(self._known.pop(key)[0])

    def name(self, event: object) -> str:
        with self._journal.lock:
            if id(event) not in self._known:
                while self._ended:
                    self._names.spare.append(self._ended.popleft())
                    self._journal.say(f"destroy {self._names.spare[-1]}")
                name = self._names.take()
                self._known[id(event)] = (name, None)
                weakref.finalize(event, self._end, id(event)).atexit = False
                self._journal.say(f"event {name}")
            return self._known[id(event)][0]

    def device_of(self, event: object) -> int | None:
        return self._known.get(id(event), ("", None))[1]

    def record(self, event: object, stream: str, device: int, external: bool = False) -> None:
        name = self.name(event)
        # PyTorch makes the real event at its first record.
        if self.device_of(event) is None:
            self._known[id(event)] = (name, device)
            if device:
                self._journal.say(f"destroy {name}")
                self._journal.say(f"event {name} device {device}")
        self._journal.say(f"record {name} on {stream}{' external' * external}")

    def wait(self, event: object, stream: str, external: bool = False) -> None:
        self._journal.say(f"wait {stream} {self.name(event)}{' external' * external}")
