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
        """Drop what is done with. Waits for the device only if more than `keep_at_most` events would remain."""
        events = list(dict.fromkeys(event for event, _ in self._held.copy()))
        for place, event in enumerate(events):
            entries = self._leading(event)  # counted first: the consumer may record it again meanwhile
            if len(events) - place > keep_at_most:
                event.synchronize()
            elif not event.done:
                return
            for _ in range(entries):
                self._held.popleft()

    def _leading(self, event: Event) -> int:
        held = self._held.copy()
        return next((place for place, (other, _) in enumerate(held) if other is not event), len(held))
