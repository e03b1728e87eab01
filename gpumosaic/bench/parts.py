"""A loader's stages, each made to run alone."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpumosaic.backends.cuda import CudaBackend
from gpumosaic.errors import DatasetError
from gpumosaic.loader.loader import Loader
from gpumosaic.pipeline.planner import Planned, Planner
from gpumosaic.pipeline.pool import Lease
from gpumosaic.pipeline.stages import Stretch


class Decoded(NamedTuple):
    stretch: Stretch
    lease: Lease

    @property
    def images(self) -> int:
        return len(self.stretch.sources)

    @property
    def indices(self) -> np.ndarray:
        """Of its sources."""
        return np.unique(self.stretch.sources[self.stretch.sources >= 0])


class Parts:
    """Run the stages inside `backend.working()`, and only on a loader that is not being iterated."""

    def __init__(self, loader: Loader) -> None:
        feed, self._sampler = loader.feed(), loader.sampler_now()
        self.stages, self._recipe = feed.stages, loader.recipe.suited_to(loader.data)
        self.backend, self.output = feed.stages.backend, loader.options.output
        self.cache_bytes, self.window_steps = feed.stages.pool.cache_bytes, self._sampler.reach
        self.batches_ahead = feed.batches_ahead(self._sampler)

    def planning(self, chunk_images: int) -> Callable[[], Planned]:
        """A function that plans as many steps as a back end with this chunk size does at a time."""
        planner = Planner(self._recipe, self._sampler, self.stages.labels, chunk_images)
        return partial(planner.plan, 0, self.stages.failures.bad)

    def decoded(self) -> Decoded:
        """The first steps, ready to render, with the decoder idle."""
        pool, first = self.stages.pool, Decoded(*next(self.stages.decoded(0, self._recipe, self._sampler)))
        pool.settle(pool.lease(first.stretch.steps, np.empty(0, np.int64)))
        if not first.images:
            raise DatasetError("No image of the first batch can be decoded: run `gpumosaic check --decode`.")
        return first

    def render(self, decoded: Decoded) -> None:
        stretch = decoded.stretch
        for render in self.backend.prepare(stretch.chunk.scene, stretch.requests(), decoded.lease.handles, decoded):
            render()

    def kernel(self, decoded: Decoded) -> Callable[[], Any]:
        """On a GPU: a function that only launches the first batch's render, its plan being on the device already."""
        assert isinstance(self.backend, CudaBackend)
        renderer, (rows, size, _) = self.backend.renderer, decoded.stretch.requests()[0]
        staged = renderer.stage(decoded.stretch.chunk.scene, rows, decoded.lease.handles[: rows.stop])
        return renderer.launcher(staged, rows, size)
