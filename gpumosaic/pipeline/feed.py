"""The pipeline behind a loader: plan, decode and prepare ahead, then hand over step by step."""

import logging
import os
from collections import deque
from collections.abc import Generator
from contextlib import AbstractContextManager
from typing import Any

from gpumosaic.backends.base import Backend
from gpumosaic.backends.sources import Sources
from gpumosaic.batch.batch import Batch
from gpumosaic.labels.table import Labels
from gpumosaic.pipeline.failures import Failures
from gpumosaic.pipeline.handover import batch_of
from gpumosaic.pipeline.planner import Planner, Step
from gpumosaic.pipeline.pool import Lease, Pool
from gpumosaic.pipeline.prefetch import Prefetcher
from gpumosaic.recipes import Recipe
from gpumosaic.sampling.sampler import Sampler

log = logging.getLogger("gpumosaic")

Prepared = tuple[Step, AbstractContextManager[Any]]


class Feed:
    """Owns the threads and the memory. It never refers to its loader, so that dropping the loader can close it."""

    def __init__(
        self, backend: Backend, sources: Sources, failures: Failures, layout: str, cache_bytes: int, prefetch: int
    ) -> None:
        self._backend, self._sources, self._failures = backend, sources, failures
        self._layout, self._prefetch = layout, prefetch
        self._labels = Labels.of(sources.data)
        self._device_labels: Labels | None = None
        self._prefetcher: Prefetcher[Prepared] | None = None
        self._next_step: int | None = None
        self._job: tuple[Recipe, Sampler] | None = None
        self.pool = Pool(backend, 0, cache_bytes)
        self._process = os.getpid()

    @property
    def inherited(self) -> bool:
        """Whether this is a forked child's copy, which has none of the threads."""
        return self._process != os.getpid()

    def _steps_ahead(self, sampler: Sampler) -> int:
        return -(-self._backend.images_ahead // len(sampler.columns))

    def memory_bound(self, sampler: Sampler) -> int:
        # A step's images are held from the decoder's queue, through the prefetch queue, until it is rendered.
        steps = self._steps_ahead(sampler) + self._prefetch + self._backend.steps_in_flight + 3
        # After a jump the window is refilled, by partners that are up to `reach` steps old and stay as long again.
        per_column = steps + 2 * sampler.reach if sampler.reach else steps * sampler.selection.slots
        return self.pool.bound(per_column * len(sampler.columns))

    def aim(self, step: int, recipe: Recipe, sampler: Sampler) -> Prefetcher[Prepared]:
        """Have the background thread working from `step` on."""
        if self._prefetcher is None or (step, (recipe, sampler)) != (self._next_step, self._job):
            self.stop()
            self.pool.reach, self._next_step, self._job = sampler.reach, step, (recipe, sampler)
            self._prefetcher = Prefetcher(self._prepared(step, recipe, sampler), self._prefetch)
        return self._prefetcher

    def take(self, step: int, recipe: Recipe, sampler: Sampler) -> Batch:
        if self.inherited:
            raise RuntimeError("This loop began before the process was forked: start a new one.")
        try:
            return self._take(step, recipe, sampler)
        except MemoryError:
            if not self.pool.cache_bytes:
                raise
        log.warning("Out of memory: the image cache is given back, and images are decoded as they are needed.")
        self.stop()
        self._reset()
        self.pool.stop_caching()
        return self._take(step, recipe, sampler)

    def _take(self, step: int, recipe: Recipe, sampler: Sampler) -> Batch:
        prefetcher = self.aim(step, recipe, sampler)
        self._next_step = None  # if this is interrupted, the next call starts afresh
        planned, rendering = prefetcher.take()
        with rendering as images:
            batch = batch_of(planned, images, self._sources.data, self._layout, sampler.selection.in_order)
        self._next_step = step + 1
        return batch

    def _prepared(self, first: int, recipe: Recipe, sampler: Sampler) -> Generator[Prepared, None, None]:
        backend, pool, failures = self._backend, self.pool, self._failures
        with backend.working():
            labels = self._device_labels = self._device_labels or self._labels.on(backend.xp)
            planner = Planner(self._sources, recipe, sampler, self._labels, backend.chunk_images)
            upcoming, steps_ahead = planner.steps(first, failures.bad, labels), self._steps_ahead(sampler)
            ahead: deque[tuple[Step, Lease]] = deque()
            while True:
                while len(ahead) <= steps_ahead:
                    step = next(upcoming)
                    ahead.append((step, pool.lease(step.number, step.sources)))
                step, lease = ahead.popleft()
                if causes := pool.settle(lease):
                    # In dataset order, the images tried so far are no fair sample: bad files come in clusters.
                    failures.note(causes, len(pool.tried) if sampler.selection.in_order else int(pool.tried.sum()))
                    ahead.clear()
                    upcoming = planner.steps(step.number, failures.bad, labels)
                    continue
                if step.rows.start < step.rows.stop:
                    failures.note_success()
                pool.expire(step.number + 1)
                yield step, backend.prepare(step.pool_plan, step.size, lease.handles, (lease, step))

    def stop(self) -> None:
        self._next_step = None
        if self._prefetcher and self._prefetcher.stop():
            self._reset()  # an error may have left decodes half done, and they must not pass for finished
        self._prefetcher = None
        self.pool.clear_window()

    def _reset(self) -> None:
        self.pool.clear()
        self._backend.trim()

    def close(self) -> None:
        if self.inherited:
            return
        self.stop()
        self._backend.close()
        self._device_labels = None
        self._reset()
