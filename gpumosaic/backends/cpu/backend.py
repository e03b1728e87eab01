"""Spreading the decoding and rendering of batches over threads."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import psutil

from gpumosaic.backends.base import Backend
from gpumosaic.backends.cpu.buffers import Buffers
from gpumosaic.backends.cpu.render import render_image
from gpumosaic.backends.cpu.store import Store
from gpumosaic.backends.cpu.warp import Source
from gpumosaic.backends.sources import Sources
from gpumosaic.images.headers import ImageError
from gpumosaic.machine.launcher import local_world_size
from gpumosaic.machine.threads import Workers
from gpumosaic.plan.output import OutputFormat
from gpumosaic.plan.records import Plan

MOST_IMAGES_PER_TASK = 8  # handing a task to a thread costs as much as rendering a thumbnail


@contextmanager
def _when_done(tasks: list[Future[None]], images: np.ndarray) -> Iterator[np.ndarray]:
    _wait(tasks)
    yield images


def _wait(tasks: list[Future[None]]) -> None:
    for task in reversed(tasks):  # the last is done last, so this thread wakes once
        task.result()


class CpuBlock:
    def __init__(self, count: int) -> None:
        self.handles = np.array([Source() for _ in range(count)], object)
        self.failures: dict[int, str] = {}
        self.tasks: list[Future[None]] = []

    def finish(self) -> dict[int, str]:
        _wait(self.tasks)
        return self.failures


class CpuBackend(Backend):
    xp = np
    handle_dtype = object
    chunk_images = 1024
    steps_in_flight = 0

    def __init__(self, sources: Sources, output: OutputFormat, threads: int) -> None:
        self._sources, self._output, self._threads = sources, output, threads
        self._store, self._buffers = Store(output), Buffers()
        self._workers = Workers(threads)
        self.images_ahead = 2 * threads

    def stored_bytes(self) -> np.ndarray:
        return 3 * self._sources.sizes.prod(axis=1, dtype=np.int64)

    def cache_room(self) -> int:
        return psutil.virtual_memory().total // local_world_size()

    def working(self) -> AbstractContextManager[None]:
        return nullcontext()

    def _spread(self, work: Callable[[int], None], count: int) -> list[Future[None]]:
        def run(first: int) -> None:
            for item in range(first, min(first + share, count)):
                work(item)

        share = max(1, min(count // (2 * self._threads), MOST_IMAGES_PER_TASK))
        return [self._workers.submit(run, first) for first in range(0, count, share)]

    def decode(self, indices: np.ndarray) -> CpuBlock:
        block = CpuBlock(len(indices))
        wanted, handles, failures = indices.tolist(), block.handles, block.failures

        def load(item: int) -> None:
            try:
                handles[item].pixels = self._sources.load(wanted[item])
            except ImageError as error:
                failures[wanted[item]] = str(error)

        block.tasks = self._spread(load, len(wanted))
        return block

    def prepare(
        self, plan: Plan, size: tuple[int, int], handles: np.ndarray, keep: Any
    ) -> AbstractContextManager[np.ndarray]:
        images = self._buffers.empty(self._output.shape(len(plan), size), self._output.dtype)

        def render(item: int) -> None:
            self._store(render_image(plan, item, handles[item]), images[item])

        return _when_done(self._spread(render, len(plan)), images)

    def trim(self) -> None:
        self._buffers.clear()

    def close(self) -> None:
        self._workers.close()
