"""Handing over, step by step, what the stages make on their thread."""

import gc
import logging
import os
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cache

from gpumosaic.batch.batch import Batch
from gpumosaic.errors import is_out_of_memory
from gpumosaic.pipeline.handover import Handover
from gpumosaic.pipeline.prefetch import Prefetcher, Run
from gpumosaic.pipeline.stages import Stages
from gpumosaic.recipes import Recipe
from gpumosaic.sampling.sampler import Sampler

log = logging.getLogger("gpumosaic")


@dataclass(eq=False)
class _Course:
    """Consecutive steps of one recipe and sampler."""

    recipe: Recipe
    sampler: Sampler
    run: Run[deque[Handover]]
    next_step: int | None
    stretch: deque[Handover] = field(default_factory=deque)


@cache
def _collect_start_up_garbage() -> None:
    """Importing CuPy and DALI leaves Python owing a full collection, which would stall a later step for 50 ms."""
    gc.collect()


class Feed:
    """Owns the threads and the memory. It never refers to its loader, so that dropping the loader can close it."""

    def __init__(self, stages: Stages, prefetch: int) -> None:
        self.stages, self._prefetch = stages, prefetch
        self._prefetcher: Prefetcher[deque[Handover]] = Prefetcher(stages, prefetch)
        self._course: _Course | None = None
        self._process = os.getpid()

    @property
    def inherited(self) -> bool:
        """Whether this is a forked child's copy, which has none of the threads."""
        return self._process != os.getpid()

    def batches_ahead(self, sampler: Sampler) -> int:
        """The most that are decoded or ready beyond the one that was handed over last."""
        in_hand, length = 1, self.stages.steps_in_a_stretch(sampler)
        return self.stages.steps_ahead(sampler) + (self._prefetch + in_hand) * length - 1

    def memory_bound(self, sampler: Sampler) -> int:
        # A stretch's images are held from the decoder's queue until it is rendered, and found done at a later one.
        behind = (self.stages.backend.stretches_in_flight + 2) * self.stages.steps_in_a_stretch(sampler)
        steps = self.batches_ahead(sampler) + 1 + behind
        # After a jump the window is refilled, by partners that are up to `reach` steps old and stay as long again.
        per_column = steps + 2 * sampler.reach if sampler.reach else steps * sampler.selection.slots
        return self.stages.pool.bound(per_column * len(sampler.columns))

    def aim(
        self, step: int, recipe: Recipe, sampler: Sampler, new_epoch: bool = False, frugal: bool = False
    ) -> _Course:
        """Have the background thread working from `step` on. A new epoch takes back the files that have returned."""
        course, returned = self._course, self.stages.failures.returned() if new_epoch else []
        if (
            returned
            or not course
            or course.next_step != step
            or course.recipe is not recipe
            or course.sampler != sampler
        ):
            self._course = None
            run = self._prefetcher.begin(_stretches(self.stages, step, recipe, sampler, returned, frugal))
            self._course = course = _Course(recipe, sampler, run, step)
        return course

    def take(self, step: int, recipe: Recipe, sampler: Sampler) -> Batch:
        if self.inherited:
            raise RuntimeError("This loop began before the process was forked: start a new one.")
        if self._prefetcher.is_paused:
            raise RuntimeError("The loader is paused: take the batches that you need before `with loader.paused()`.")
        frugal = False
        while True:
            try:
                return self._next_of(self.aim(step, recipe, sampler, frugal=frugal), step)
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                if frugal or not self.stages.pool.cache_bytes:
                    raise MemoryError(
                        "gpumosaic ran out of memory: lower batch_size, window or prefetch, or pass dtype='uint8'."
                    ) from error
            log.warning("Out of memory: the image cache is given back, and images are decoded as they are needed.")
            frugal = True

    def _next_of(self, course: _Course, step: int) -> Batch:
        course.next_step = None  # if this is interrupted, the next call starts afresh
        renders_ahead, is_new = self.stages.backend.renders_ahead, not course.stretch
        if is_new:
            course.stretch = self._prefetcher.take(course.run)
            if renders_ahead:
                self._prefetcher.wake()
        batch = course.stretch.popleft().batch()
        if is_new and not renders_ahead:
            _collect_start_up_garbage()
            self._prefetcher.wake()  # only now: it would take the GIL at each of the render's calls
        course.next_step = step + 1
        return batch

    def paused(self) -> AbstractContextManager[None]:
        return self._prefetcher.paused()

    def close(self) -> None:
        if not self.inherited:
            self._course = None
            self._prefetcher.close()


def _stretches(
    stages: Stages, first: int, recipe: Recipe, sampler: Sampler, returned: list[int], frugal: bool
) -> Iterator[deque[Handover]]:
    """A generator, so that all of this runs on the background thread."""
    stages.failures.forgive(returned)
    if frugal:
        stages.pool.stop_caching()
        gc.collect()  # the error's traceback holds the cache, in a cycle
        stages.reset()
    yield from stages.prepared(first, recipe, sampler)
