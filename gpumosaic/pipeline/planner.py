"""Plans and boxes for the steps to come, made many steps at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, pairwise
from typing import NamedTuple

import numpy as np

from gpumosaic.arrays import Array
from gpumosaic.backends.sources import Sources
from gpumosaic.labels.boxes import PaddedBoxes, pad_boxes
from gpumosaic.labels.table import Labels
from gpumosaic.plan.records import Plan
from gpumosaic.recipes import Recipe
from gpumosaic.sampling.sampler import Sampler

CHUNK_BOXES = 250_000  # keeps the temporaries of a crowded dataset small


@dataclass(frozen=True)
class Chunk:
    """Consecutive steps; step s has images starts[s] to starts[s + 1]."""

    plan: Plan  # in the original sources' pixels
    pool_plan: Plan  # in those of the shrunk sources
    starts: list[int]
    host_indices: np.ndarray
    indices: Array
    boxes: PaddedBoxes


class Step(NamedTuple):
    number: int  # from the start of the run
    chunk: Chunk
    place: int  # within the chunk
    rows: slice
    size: tuple[int, int]

    @property
    def sources(self) -> np.ndarray:
        return self.chunk.plan.tiles["source"][self.rows]

    @property
    def pool_plan(self) -> Plan:
        return self.chunk.pool_plan.part(self.rows.start, self.rows.stop)


class Planner:
    def __init__(self, sources: Sources, recipe: Recipe, sampler: Sampler, labels: Labels, chunk_images: int) -> None:
        """`labels` are on the host."""
        self._recipe, self._sampler, self._labels = recipe, sampler, labels
        self._factors = sources.factors if sources.factors.max() > 1 else None
        boxes_per_image = sampler.selection.slots * len(sources.data.boxes) / len(sources.data)
        images = min(chunk_images, int(CHUNK_BOXES / max(boxes_per_image, 1)))
        self._chunk_steps = max(1, images // len(sampler.columns))

    def plan(self, steps: range, bad: np.ndarray) -> tuple[Plan, np.ndarray, np.ndarray]:
        """The plan of these steps, where each step starts in it, and each image's main source."""
        cells, sources = self._sampler.choose(steps, bad)
        plan = self._recipe.lay_out(self._recipe.draw(cells), sources, self._labels)
        return plan, cells.step.searchsorted(np.arange(steps.start, steps.stop + 1)), sources[0]

    def steps(self, first: int, bad: np.ndarray, device_labels: Labels) -> Iterator[Step]:
        for start in count(first, self._chunk_steps):
            plan, starts, indices = self.plan(range(start, start + self._chunk_steps), bad)
            pool_plan = plan if self._factors is None else plan.shrunk(self._factors)
            boxes = pad_boxes(plan, device_labels, starts)
            chunk = Chunk(plan, pool_plan, starts.tolist(), indices, device_labels.xp.asarray(indices), boxes)
            for place, (row, stop) in enumerate(pairwise(chunk.starts)):
                size = plan.images["size"][row].tolist() if row < stop else self._recipe.largest_size
                yield Step(start + place, chunk, place, slice(row, stop), (size[0], size[1]))
