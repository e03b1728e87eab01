"""Plan, decode and prepare: the work of the background thread."""

from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpumosaic.arrays import ceil_div
from gpumosaic.backends.base import Backend, Request
from gpumosaic.labels.table import Labels
from gpumosaic.pipeline.failures import Failures
from gpumosaic.pipeline.handover import Handover
from gpumosaic.pipeline.planner import Chunk, Planner
from gpumosaic.pipeline.pool import Lease, Pool
from gpumosaic.plan.output import OutputFormat
from gpumosaic.recipes import Recipe
from gpumosaic.sampling.sampler import Sampler


class Stretch(NamedTuple):
    """Consecutive steps of a chunk that are prepared together, so that the cost of preparing is shared."""

    chunk: Chunk
    places: range  # within the chunk

    @property
    def steps(self) -> range:
        return self.chunk.planned.steps[self.places.start : self.places.stop]

    @property
    def rows(self) -> slice:
        starts = self.chunk.labels.image_starts
        return slice(starts[self.places.start], starts[self.places.stop])

    @property
    def sources(self) -> np.ndarray:
        return self.chunk.planned.plan.tiles["source"][self.rows]

    def requests(self) -> list[Request]:
        chunk, starts = self.chunk, self.chunk.labels.image_starts
        return [Request(slice(*starts[at : at + 2]), chunk.sizes[at], at) for at in self.places]


class Stages:
    """Each can also be run alone, inside `backend.working()`, while no feed is running them."""

    def __init__(self, backend: Backend, output: OutputFormat, failures: Failures, cached: np.ndarray) -> None:
        self.backend, self.output, self.failures = backend, output, failures
        self.labels = Labels.of(backend.sources.data)
        self.pool = Pool(backend, cached)
        self._device_labels: Labels | None = None
        self._sampler: Sampler | None = None

    @property
    def device_labels(self) -> Labels:
        self._device_labels = self._device_labels or self.backend.on_device(self.labels)
        return self._device_labels

    def steps_in_a_stretch(self, sampler: Sampler) -> int:
        return ceil_div(self.backend.stretch_images, len(sampler.columns))

    def steps_ahead(self, sampler: Sampler) -> int:
        """With the decoder, beyond the stretch that is awaited."""
        length = self.steps_in_a_stretch(sampler)
        return ceil_div(self.backend.images_ahead, length * len(sampler.columns)) * length

    def stretches(self, first: int, recipe: Recipe, sampler: Sampler) -> Iterator[Stretch]:
        planner = Planner(recipe, sampler, self.labels, self.backend.chunk_images)
        for chunk in planner.chunks(first, self.failures.bad, self.backend, self.device_labels):
            plan, places, length = chunk.planned.plan, range(len(chunk.sizes)), self.steps_in_a_stretch(sampler)
            # With nothing to decode and no picture in between, a whole chunk takes no more memory than a step.
            if not self.backend.renders_ahead and plan.single_pass and self.pool.has_cached(plan.tiles["source"]):
                length = len(places)
            yield from (Stretch(chunk, places[start : start + length]) for start in places[::length])

    def decoded(self, first: int, recipe: Recipe, sampler: Sampler) -> Iterator[tuple[Stretch, Lease]]:
        """Stretches whose images are all good and ready, with the decoder kept busy on those that follow."""
        # After a short jump back, as follows a look at one batch, much of the window serves again.
        near = sampler.reach + self.steps_ahead(sampler) + 4 * self.steps_in_a_stretch(sampler)
        self.pool.keep_only(first, first + near if sampler == self._sampler else first)
        self.pool.reach, self._sampler = sampler.reach, sampler
        while True:
            for stretch, lease in self._leased(self.stretches(first, recipe, sampler), self.steps_ahead(sampler)):
                first = stretch.steps.start
                if errors := self.pool.settle(lease):
                    # In dataset order, the images tried so far are no fair sample: bad files come in clusters.
                    self.failures.note(errors, None if sampler.order.evaluates else self.pool.tried)
                    break  # to plan again, without them
                if stretch.rows.start < stretch.rows.stop:
                    self.failures.note_success()
                self.pool.keep_only(stretch.steps.stop)
                yield stretch, lease

    def _leased(self, stretches: Iterator[Stretch], steps_ahead: int) -> Iterator[tuple[Stretch, Lease]]:
        ahead: deque[tuple[Stretch, Lease]] = deque()
        for stretch in stretches:
            ahead.append((stretch, self.pool.lease(stretch.steps, stretch.sources)))
            while ahead and stretch.steps.stop - ahead[0][0].steps.stop >= steps_ahead:
                yield ahead.popleft()

    def prepared(self, first: int, recipe: Recipe, sampler: Sampler) -> Iterator[deque[Handover]]:
        """Each stretch's steps, from step `first` on, for ever."""
        for stretch, lease in self.decoded(first, recipe, sampler):
            renders = self.backend.prepare(stretch.chunk.scene, stretch.requests(), lease.handles, (lease, stretch))
            yield deque(
                Handover(stretch.chunk, place, render, self.backend, self.output, sampler.order.evaluates)
                for place, render in zip(stretch.places, renders, strict=True)
            )
            del renders

    def reset(self) -> None:
        """Give back all memory, the cache's included."""
        self._device_labels = None
        self.pool.clear()
        self.backend.trim()
