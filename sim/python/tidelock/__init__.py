"""Finds CUDA stream races in unmodified PyTorch code, with no GPU."""

from collections.abc import Iterator
from contextlib import contextmanager

from .report import Report

__all__ = ["Report", "check"]


@contextmanager
def check(devices: int = 2) -> Iterator[Report]:
    """Checks the code in the `with` block. Where there is no GPU, that code sees `devices` CUDA devices."""
    # Every run of pytest imports this package, and PyTorch is slow to import.
    from .session import Session

    session = Session.get()
    with session.on(devices), session.section("the block") as report:
        yield report
