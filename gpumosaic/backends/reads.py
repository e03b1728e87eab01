"""The reads under way, so that one which hangs can be named."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger("gpumosaic")

STALLED_SECONDS = 10


class Reads:
    def __init__(self) -> None:
        self._begun: dict[object, tuple[float, str]] = {}
        self._reported: set[object] = set()

    @contextmanager
    def of(self, files: str) -> Iterator[None]:
        self._begun[key := object()] = time.monotonic(), files
        try:
            yield
        finally:
            del self._begun[key]

    def any_longer_than(self, seconds: float) -> bool:
        return any(time.monotonic() - begun > seconds for begun, _ in self._begun.copy().values())

    def report_stalled(self) -> None:
        for key, (begun, files) in self._begun.copy().items():
            if (seconds := time.monotonic() - begun) > STALLED_SECONDS and key not in self._reported:
                self._reported.add(key)
                log.warning("%s: still being read after %.0f s. Is the disk or the network there?", files, seconds)
