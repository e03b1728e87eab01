"""A loader taken apart, so that each stage can run alone. No other module of the bench reaches inside one."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpumosaic.errors import DatasetError
from gpumosaic.labels.table import Labels
from gpumosaic.loader.loader import Loader
from gpumosaic.pipeline.planner import Planner
from gpumosaic.pipeline.pool import Lease, Pool
from gpumosaic.plan.records import Plan


class DecodedStep(NamedTuple):
    plan: Plan  # in the pixels of the shrunk sources
    size: tuple[int, int]
    indices: np.ndarray  # its sources
    lease: Lease


class Parts:
    """Run the stages inside `backend.working()`, and only on a loader that is not being iterated."""

    def __init__(self, loader: Loader) -> None:
        feed, self._sampler = loader._opened(), loader._sampler()
        self._recipe, self._sources, self._bad = loader.recipe, feed._sources, np.zeros(len(loader.data), bool)
        self.backend, self.output, self.hw_decoder_load = feed._backend, loader._output, loader._hw_decoder_load
        self.batches_ahead = loader._prefetch + feed._steps_ahead(self._sampler)
        self.cache_bytes, self.window_steps = feed.pool.cache_bytes, self._sampler.reach

    def planning(self, chunk_images: int) -> Callable[[], tuple[Plan, np.ndarray, np.ndarray]]:
        """A function that plans as many steps as a back end with this chunk size does at a time."""
        planner = Planner(self._sources, self._recipe, self._sampler, Labels.of(self._sources.data), chunk_images)
        return lambda: planner.plan(range(planner._chunk_steps), self._bad)

    def decoded_step(self) -> DecodedStep:
        """The first step, ready to render."""
        plan_one_step = self.planning(chunk_images=1)
        while len(plan := plan_one_step()[0]):
            sources = plan.tiles["source"]
            pool = Pool(self.backend, reach=0, cache_bytes=0)
            lease = pool.lease(0, sources)
            if not (failures := pool.settle(lease)):
                width, height = plan.images["size"][0].tolist()
                shrunk = plan.shrunk(self._sources.factors)
                return DecodedStep(shrunk, (width, height), np.flatnonzero(pool.tried), lease)
            self._bad[list(failures)] = True
            if self._bad.all():
                break
        raise DatasetError("No image of the first batch can be decoded: run `gpumosaic check --decode`.")

    def render(self, step: DecodedStep) -> None:
        with self.backend.prepare(step.plan, step.size, step.lease.handles, step):
            pass

    def kernel(self, step: DecodedStep) -> Callable[[], Any]:
        """On a GPU: a function that only launches the render kernel, its plan being on the device already."""
        backend: Any = self.backend
        return backend._renderer.stage(step.plan, step.size, step.lease.handles)
