"""Changes to PyTorch's modules and classes that can be undone."""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any


class Patches(ExitStack):
    """Closing it undoes them, the last first."""

    def set(self, owner: Any, name: str, value: object) -> None:
        if name in vars(owner):
            self.callback(setattr, owner, name, vars(owner)[name])
        else:
            self.callback(delattr, owner, name)
        setattr(owner, name, value)

    def wrap(self, owner: Any, name: str, around: Callable[..., Any]) -> None:
        """Calls `around` instead, with the original as its first argument."""
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return around(original, *args, **kwargs)

        self.set(owner, name, wrapper)

    def after(self, owner: Any, name: str, hook: Callable[..., object]) -> None:
        """Calls `hook` too, with the same arguments."""

        def around(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            hook(*args, **kwargs)
            return result

        self.wrap(owner, name, around)
