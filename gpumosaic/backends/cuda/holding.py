"""Keeping memory alive until the device has finished reading it."""

from collections import deque
from typing import Any

from gpumosaic.backends.cuda.device import Event


class Holding:
    """Any thread may add; one thread releases."""

    def __init__(self) -> None:
        self._held: deque[tuple[Event, Any]] = deque()

    def add(self, things: Any, until: Event) -> None:
        self._held.append((until, things))

    def release(self, keep_at_most: int) -> None:
        """Drop what is done with. Waits for the device only if more than `keep_at_most` entries would remain."""
        while self._held and (len(self._held) > keep_at_most or self._held[0][0].done):
            self._held[0][0].synchronize()
            self._held.popleft()
