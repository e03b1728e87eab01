"""Running an iterator ahead on a background thread."""

import threading
from collections import deque
from collections.abc import Generator
from contextlib import closing
from typing import Generic, TypeVar

from gpumosaic.machine.threads import THREAD_PREFIX

T = TypeVar("T")


class Prefetcher(Generic[T]):
    """Keeps up to `depth` items of an endless generator ready. Its error is raised where its item would have come."""

    def __init__(self, items: Generator[T, None, None], depth: int) -> None:
        self._depth = depth
        self._ready: deque[T] = deque()
        self._error: BaseException | None = None
        self._stopped = False
        self._changed = threading.Condition()
        self._thread = threading.Thread(target=self._run, args=(items,), name=f"{THREAD_PREFIX}-feed", daemon=True)
        self._thread.start()

    def _run(self, items: Generator[T, None, None]) -> None:
        try:
            with closing(items):
                while self._wait_for_room():
                    self._put(next(items))
        except BaseException as error:
            with self._changed:
                self._error = error
                self._changed.notify_all()

    def _wait_for_room(self) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._stopped or len(self._ready) < self._depth)
            return not self._stopped

    def _put(self, item: T) -> None:
        with self._changed:
            self._ready.append(item)
            self._changed.notify_all()

    def take(self) -> T:
        with self._changed:
            self._changed.wait_for(lambda: self._ready or self._error or self._stopped)
            if not self._ready:
                raise self._error or RuntimeError("The loader was closed while a batch was awaited.")
            self._changed.notify_all()
            return self._ready.popleft()

    def stop(self) -> bool:
        """Returns whether the generator had failed."""
        with self._changed:
            self._stopped = True
            self._changed.notify_all()
        self._thread.join()
        self._ready.clear()
        failed, self._error = self._error is not None, None
        return failed
