"""Confining a benchmark to a few cores."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def pinned(cores: int | None) -> Iterator[None]:
    """Confine this thread, and for good the threads and processes that it starts meanwhile. Linux only."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:cores])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)
