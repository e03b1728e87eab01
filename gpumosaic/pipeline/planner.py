"""Plans and labels for the steps to come, made many steps at a time."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, pairwise
from typing import NamedTuple

import numpy as np

from gpumosaic.arrays import ceil_div
from gpumosaic.backends.base import Backend, Scene
from gpumosaic.labels.outlines import stencils_of
from gpumosaic.labels.packing import Packed, pack
from gpumosaic.labels.table import Labels
from gpumosaic.plan import Plan, PlanError
from gpumosaic.plan.rules import check
from gpumosaic.recipes import Recipe
from gpumosaic.sampling.sampler import Choice, Sampler

# Keeps the temporaries of crowded images small. A row of padding counts for an eighth of a box, a keypoint a quarter.
CHUNK_BOXES = 250_000
SHORT_CHUNK = 4  # times smaller is the first: a batch is awaited, and a bad file may void it


class Planned(NamedTuple):
    steps: range  # from the start of the run
    plan: Plan
    starts: np.ndarray  # step s has images starts[s] to starts[s + 1]
    indices: np.ndarray  # each image's main source


@dataclass(frozen=True)
class Chunk:
    planned: Planned  # in the original sources' pixels
    scene: Scene
    sizes: list[tuple[int, int]]  # of each step

    @property
    def labels(self) -> Packed:
        return self.scene.labels


class Planner:
    def __init__(self, recipe: Recipe, sampler: Sampler, labels: Labels, chunk_images: int) -> None:
        """`labels` are on the host."""
        self._recipe, self._sampler, self._labels = recipe, sampler, labels
        self._chunk_steps = max(1, chunk_images // len(sampler.columns))
        self._boxes = np.diff(labels.starts)
        self._budget = CHUNK_BOXES / (1 if labels.keypoints is None else 1 + labels.keypoints.shape[1] / 4)
        self._may_be_crowded = 2 * self._boxes.max() * sampler.selection.slots * chunk_images > self._budget

    def plan(self, first: int, bad: np.ndarray, short: bool = False) -> Planned:
        """As many steps from `first` on as make a chunk."""
        steps = range(first, first + (ceil_div(self._chunk_steps, SHORT_CHUNK) if short else self._chunk_steps))
        cells, sources = choice = self._sampler.choose(steps, bad)
        starts = cells.step.searchsorted(np.arange(steps.start, steps.stop + 1))
        if self._may_be_crowded and (fitting := self._steps_that_fit(choice, starts)) < len(steps):
            steps, starts = steps[:fitting], starts[: fitting + 1]
            cells, sources = cells.select(slice(starts[-1])), sources[:, : starts[-1]]
        plan = self._recipe.plan(cells, sources, self._labels)
        check(plan, len(cells), self._sampler.images)
        return Planned(steps, plan, starts, sources[0])

    def _steps_that_fit(self, choice: Choice, starts: np.ndarray) -> int:
        boxes = np.append(self._boxes[choice.sources].sum(axis=0), 0)
        padded = np.maximum.reduceat(boxes, starts[:-1]) * np.diff(starts)
        cost = np.append(0, boxes.cumsum())[starts[1:]] + padded.cumsum() / 8
        return max(1, int(cost.searchsorted(self._budget, side="right")))

    def chunks(self, first: int, bad: np.ndarray, backend: Backend, device_labels: Labels) -> Iterator[Chunk]:
        factors = backend.sources.factors
        shrinks = factors.max() > 1
        for number in count():
            steps, plan, starts, indices = planned = self.plan(first, bad, short=number == 0)
            sizes = self._sizes(planned)
            labels = pack(plan, device_labels, backend.fit_outlines, starts, indices)
            scene = Scene(
                plan.shrunk(factors) if shrinks else plan, stencils_of(plan, self._labels), device_labels.rings, labels
            )
            yield Chunk(planned, scene, sizes)
            first = steps.stop

    def _sizes(self, planned: Planned) -> list[tuple[int, int]]:
        sizes, starts, largest = planned.plan.images["size"], planned.starts, self._recipe.largest_size
        if (sizes != sizes[starts[:-1].repeat(np.diff(starts))]).any() or (sizes > largest).any():
            raise PlanError(f"images.size must be one for each step, and at most the recipe's largest_size, {largest}.")
        return [tuple(sizes[row].tolist()) if row < stop else largest for row, stop in pairwise(starts.tolist())]
