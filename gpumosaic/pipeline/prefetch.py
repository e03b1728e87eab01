"""Running the stages ahead on a background thread."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

from gpumosaic.machine.threads import POLL_SECONDS, Closed, idle, on_background_thread, start_thread
from gpumosaic.pipeline.stages import Stages

CLOSING_PATIENCE = 30  # seconds; a signal handler may have interrupted the holder of a lock that the thread needs

T = TypeVar("T")


class Run(Generic[T]):
    """One endless generator. Each counter has one writer."""

    def __init__(self, items: Iterator[T]) -> None:
        self.items: Iterator[T] | None = items
        self.ready: SimpleQueue[T | BaseException] = SimpleQueue()
        self.made = self.taken = 0


class Prefetcher(Generic[T]):
    """Keeps up to `depth` items of the latest run ready. An error is raised where its item would have come.

    One thread does all the work for life. The caller only states what it wants and wakes that thread, so it may be
    interrupted anywhere, or close from a signal handler, and leave nothing half done.
    """

    def __init__(self, stages: Stages, depth: int) -> None:
        self._stages, self._backend, self._depth = stages, stages.backend, depth
        self._run: Run[T] | None = None
        self._pause: SimpleQueue[BaseException | None] | None = None
        self._closing = False
        self._alarm: SimpleQueue[None] = SimpleQueue()
        self._claim = threading.Lock()  # taken once: by the thread, or by a close that comes first
        self._thread: threading.Thread | None = None

    def begin(self, items: Iterator[T]) -> Run[T]:
        self._run = run = Run(items)
        if self._thread is None and not self._closing:
            thread = start_thread("feed", self._serve)
            self._thread = self._thread or thread
        self.wake()
        return run

    @property
    def is_paused(self) -> bool:
        return self._pause is not None

    def wake(self) -> None:
        self._alarm.put(None)

    def take(self, run: Run[T]) -> T:
        """Call `wake` afterwards, to have it replaced."""
        item = self._awaited(run.ready)
        run.taken += 1
        if isinstance(item, BaseException):
            try:
                raise item
            finally:
                del item  # or the traceback would hold this frame, and this frame the error
        return item

    def _awaited(self, queue: SimpleQueue[Any]) -> Any:
        while not self._closing:
            try:
                return queue.get(timeout=POLL_SECONDS)
            except Empty:
                self.wake()  # an interrupt may have cost it the last call
                self._backend.sources.reads.report_stalled()
        raise Closed

    @contextmanager
    def paused(self) -> Iterator[None]:
        outer = self._pause
        try:
            self._pause = rested = SimpleQueue[BaseException | None]()
            self.wake()
            if self._run and not self._closing and (error := self._awaited(rested)):
                raise error
            yield
        finally:
            self._pause = outer
            self.wake()

    def close(self) -> None:
        self._closing = True
        self._backend.abandon()
        self.wake()
        if self._claim.acquire(blocking=False):
            self._finish()
        elif self._thread and not on_background_thread():  # the garbage collector may call this on one of ours
            self._join(self._thread)
        if run := self._run:
            run.ready.put(Closed())  # for a wait that a signal handler has interrupted

    def _join(self, thread: threading.Thread) -> None:
        for _ in range(CLOSING_PATIENCE):
            thread.join(timeout=1)
            if not thread.is_alive():
                return
            if self._backend.is_stuck():
                self._backend.disown()
                return

    def _serve(self) -> None:
        if not self._claim.acquire(blocking=False):
            return
        self._thread = threading.current_thread()
        run, rested = None, None
        while not self._closing:
            if (pause := self._pause) is not None:
                if pause is not rested:
                    rested = pause
                    pause.put(self._attempt(self._backend.rest, run))
            elif run is not self._run:
                self._drop(run)
                run = self._run
                continue
            elif run and run.items and run.made - run.taken < self._depth:
                self._attempt(partial(self._make_one, run), run)
                continue
            with idle():
                self._alarm.get()
        self._drop(run)
        self._drop(self._run)
        self._finish()

    def _finish(self) -> None:
        self._backend.close()
        self._stages.reset()

    def _make_one(self, run: Run[T]) -> None:
        assert run.items
        run.ready.put(next(run.items))
        run.made += 1

    def _attempt(self, work: Callable[[], None], run: Run[T] | None) -> BaseException | None:
        try:
            with self._backend.working():
                work()
        except BaseException as error:
            if run:
                run.items = None
            # An error may have left decodes half done, and they must not pass for finished.
            with suppress(Exception):  # a device that has failed fails this too, and the first error says more
                self._stages.reset()
            if run:
                run.ready.put(error)
            return error
        return None

    @staticmethod
    def _drop(run: Run[T] | None) -> None:
        if run:
            run.items = None
            with suppress(Empty):
                while True:
                    run.ready.get_nowait()
