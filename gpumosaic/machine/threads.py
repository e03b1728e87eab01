"""Background threads that a fork, a Ctrl-C or a stalled read cannot wedge.

They are daemons, and they meet the caller's thread only through SimpleQueue and bare locks: an interrupt can leave a
Condition locked for good.
"""

from __future__ import annotations  # threading.Lock is no type before Python 3.13

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from queue import SimpleQueue
from typing import ClassVar

THREAD_PREFIX = "gpumosaic"
POLL_SECONDS = 0.25
FORK_PATIENCE = 20  # seconds; compiling can take that long

_own = threading.local()
_busy_locks: set[threading.Lock] = set()
_held_for_fork: list[threading.Lock] = []


def start_thread(role: str, run: Callable[[], None]) -> threading.Thread:
    """The thread counts as busy except inside `idle()`, and a fork waits until it is not."""

    def run_while_busy() -> None:
        _own.busy = threading.Lock()
        _busy_locks.add(_own.busy)
        try:
            with _own.busy:
                run()
        finally:
            _busy_locks.discard(_own.busy)

    thread = threading.Thread(target=run_while_busy, name=f"{THREAD_PREFIX}-{role}", daemon=True)
    thread.start()
    return thread


def on_background_thread() -> bool:
    return hasattr(_own, "busy")


@contextmanager
def idle() -> Iterator[None]:
    """Round a wait in which this thread holds no lock that a forked child could need."""
    if not on_background_thread():
        yield
        return
    _own.busy.release()
    try:
        yield
    finally:
        _own.busy.acquire()


def _before_fork() -> None:
    """A child inherits the locks of a thread that is importing or compiling, and would wait on them for ever."""
    deadline = time.monotonic() + FORK_PATIENCE
    while not on_background_thread() and (running := _busy_locks.copy().difference(_held_for_fork)):
        lock = running.pop()
        if not lock.acquire(timeout=max(deadline - time.monotonic(), 0)):
            break
        _held_for_fork.append(lock)


def _after_fork_in_parent() -> None:
    while _held_for_fork:
        _held_for_fork.pop().release()


def _after_fork_in_child() -> None:
    _held_for_fork.clear()
    _busy_locks.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child)


class Closed(RuntimeError):
    def __str__(self) -> str:
        return "The loader was closed while a batch was awaited."


class Work:
    """A function to be called with each of 0..count-1."""

    def __init__(self, function: Callable[[int], None], parts: int) -> None:
        self.function: Callable[[int], None] | None = function
        self.error: BaseException | None = None
        self.unfinished = list(range(parts))  # popping is atomic, where counting down is not
        self.running = threading.Lock()
        if parts:
            self.running.acquire()

    def finish_part(self) -> None:
        if not self.unfinished.pop():
            self.function = None  # and with it the memory that it refers to
            self.running.release()


class Workers:
    """Threads for OpenCV calls. One thread submits and closes; any may wait.

    While any are running, OpenCV's own threads are off: they would only fight with ours for the cores.
    """

    _running: ClassVar[set[Workers]] = set()
    _opencv_threads = 0
    _switching = threading.Lock()

    def __init__(self, count: int, most_in_a_part: int, on_slow_wait: Callable[[], None]) -> None:
        self._count, self._most_in_a_part, self._on_slow_wait = count, most_in_a_part, on_slow_wait
        self._parts: SimpleQueue[tuple[Work, range] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._abandoned = False

    def submit(self, function: Callable[[int], None], count: int) -> Work:
        if not self._threads:
            self._turn_opencv_threads(off=True)
            self._threads = [start_thread("worker", self._run) for _ in range(self._count)]
        share = max(1, min(count // (2 * self._count), self._most_in_a_part))
        firsts = range(0, count, share)
        work = Work(function, len(firsts))
        for first in firsts:
            self._parts.put((work, range(first, min(first + share, count))))
        return work

    def wait(self, work: Work) -> None:
        """Raises what the function raised."""
        with idle():
            while not work.running.acquire(timeout=POLL_SECONDS):
                if self._abandoned:
                    raise Closed
                self._on_slow_wait()
            work.running.release()
        if work.error:
            raise work.error

    def _run(self) -> None:
        while self._run_one_part():
            pass

    def _run_one_part(self) -> bool:
        with idle():
            part = self._parts.get()
        if part is None:
            return False
        work, items = part
        try:
            for item in items:
                if self._abandoned or work.function is None:
                    raise Closed
                work.function(item)
        except BaseException as error:
            work.error = error
        work.finish_part()
        return True

    def abandon(self) -> None:
        """From any thread: fail all work that has not begun, and every wait for it."""
        self._abandoned = True

    def close(self, is_stuck: Callable[[], bool]) -> None:
        """A thread that `is_stuck` is left to end by itself."""
        self.abandon()
        for _ in self._threads:
            self._parts.put(None)
        with idle():
            for thread in self._threads:
                while thread.is_alive() and not is_stuck():
                    thread.join(POLL_SECONDS)
        if self._threads:
            self._turn_opencv_threads(off=False)

    def _turn_opencv_threads(self, off: bool) -> None:
        import cv2  # this package must import where OpenCV does not, for `doctor` to say why

        with Workers._switching:
            if off and not Workers._running:
                Workers._opencv_threads = cv2.getNumThreads()
            (Workers._running.add if off else Workers._running.discard)(self)
            cv2.setNumThreads(1 if Workers._running else Workers._opencv_threads)
