"""Darknet's recipe: its settings with the random draws that follow from them."""

import os
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, Self

import numpy as np

from gpumosaic.arguments import MAX_SIDE, Amount, ArgumentError, Count, OptionalCount, Share, Switch, number, whole
from gpumosaic.datasets import Dataset
from gpumosaic.labels.table import Labels
from gpumosaic.plan import BoxRule, Plan
from gpumosaic.plan.records import VISIBLE
from gpumosaic.recipes.base import USUAL_ZOOM, Recipe, box_sides, fitting_reduction, may_mirror
from gpumosaic.recipes.darknet.cfg import read_cfg
from gpumosaic.recipes.darknet.layout import Draws, Settings, lay_out
from gpumosaic.sampling.randomness import Cells
from gpumosaic.sampling.sampler import Selection, Timelines

STEPS_PER_SIZE = 10
FINAL_STEPS = 100  # of multi-scale training, run at the first size
DEFAULT_SIZE_RANGE = 1.4  # what random=1 stands for
MAX_NOISE = 127

Gain = Annotated[float, partial(number, low=0.01, high=100)]
Strength = Annotated[int, partial(whole, high=MAX_SIDE)]


def _gain(cells: Cells, name: str, limit: float, *shape: int) -> np.ndarray:
    """Between 1 and `limit`, or the reciprocal of that."""
    signed = cells.signed(name, 1, *shape)
    gain = 1 + np.abs(signed) * np.float32(limit - 1)
    return np.where(signed < 0, 1 / gain, gain)


@dataclass(frozen=True)
class Darknet(Recipe[Draws]):
    """Darknet's detection loader. Fields carry the cfg's key names and yolov4.cfg's values; see docs/darknet.md."""

    size: int | tuple[int, int] = 608
    jitter: Share = 0.3
    resize: Gain = 1.0
    letter_box: Switch = False
    flip: Switch = True
    hue: Share = 0.1
    saturation: Gain = 1.5
    exposure: Gain = 1.5
    blur: Strength = 0
    gaussian_noise: Strength = 0
    mosaic: Switch = True
    mosaic_bound: Switch = True
    mixup: Switch = False
    mosaic_prob: Share = 0.5
    random: Amount = 0.0
    resize_step: Count = 32
    max_batches: OptionalCount = None
    batch: Count = 64
    subdivisions: Count = 8
    sequential_subdivisions: OptionalCount = None
    mini_batch: OptionalCount = None
    time_steps: Count = 1
    track: Switch = False
    augment_speed: Count = 2
    contrastive: Switch = False
    contrastive_jit_flip: Switch = False
    contrastive_color: Switch = False
    classes: OptionalCount = None
    max: OptionalCount = None
    min_visibility: Share = 0.0
    min_side: Amount = 1.0

    truth_size = 6  # floats in a row of Batch.truth()

    def __post_init__(self) -> None:
        super().__post_init__()
        number("random", self.random, low=0.1 if self.random else 0, high=10)
        if self.mosaic and self.mixup:
            raise ArgumentError("mosaic", "False where mixup is on, as darknet does one or the other", self.mosaic)
        if self.mini_batch is None:
            if self.batch < self.subdivisions:
                raise ArgumentError("batch", f"at least subdivisions ({self.subdivisions})", self.batch)
            object.__setattr__(self, "mini_batch", self.batch // self.subdivisions)
        sequential = min(self.sequential_subdivisions or self.subdivisions, self.subdivisions)
        object.__setattr__(self, "sequential_subdivisions", sequential)

    @classmethod
    def from_cfg(cls, path: str | os.PathLike[str], **changes: Any) -> Self:
        """Read a darknet cfg file. Keyword arguments replace what it says."""
        return read_cfg(path, cls, changes)

    @property
    def images_per_iteration(self) -> int:
        """The `batch_size` that darknet would load for one GPU."""
        return (self.mini_batch or 1) * self.time_steps * self.subdivisions

    @property
    def selection(self) -> Selection:
        timelines = Timelines(self.mini_batch or 1, self.time_steps, self.augment_speed) if self.track else None
        return Selection(4 if self.mosaic else 2 if self.mixup else 1, pairs=self.contrastive, timelines=timelines)

    @property
    def _size_range(self) -> float:
        return DEFAULT_SIZE_RANGE if self.random == 1 else self.random

    @property
    def largest_size(self) -> tuple[int, int]:
        if not self.random:
            return self.width, self.height
        width, height = self._scaled(np.array([self._size_range, 1 / self._size_range])).max(axis=1)
        return int(width), int(height)

    def reduction(self, sizes: np.ndarray) -> np.ndarray:
        return self._unjittered_reduction(sizes) / max(1, self.resize / USUAL_ZOOM)

    def _unjittered_reduction(self, sizes: np.ndarray) -> np.ndarray:
        return fitting_reduction(sizes, self.largest_size) if self.letter_box else sizes / self.largest_size

    @property
    def class_limit(self) -> int | None:
        return self.classes

    def suited_to(self, data: Dataset) -> Self:
        return self if may_mirror(data) else replace(self, flip=False)

    def always_drops(self, data: Dataset) -> np.ndarray:
        least_crop = 1 / max(1, self.resize) - 2 * self.jitter
        return box_sides(data, self._unjittered_reduction(data.sizes)).min(axis=1) < self.min_side * least_crop

    def _scaled(self, gain: np.ndarray) -> np.ndarray:
        size = np.array([[self.width], [self.height]])
        scaled = np.floor(gain * size / self.resize_step + 1.5).astype(np.int64) * self.resize_step
        return np.where((gain < 1) & (scaled > size).any(axis=0), size, scaled)

    def _sizes(self, cells: Cells) -> np.ndarray:
        if not self.random:
            return np.array([[self.width], [self.height]]).repeat(len(cells), axis=1)
        first = cells.step - cells.step % STEPS_PER_SIZE
        gain = _gain(replace(cells, step=first).for_whole_step(), "size", self._size_range)
        fixed = first == 0
        if self.max_batches:
            fixed |= first + STEPS_PER_SIZE > self.max_batches - FINAL_STEPS
        return np.minimum(
            self._scaled(np.where(fixed, self._size_range, gain.astype(np.float64))).T, self.largest_size
        ).T

    def draw(self, cells: Cells) -> Draws:
        slots = self.selection.slots
        group = cells.leaders(self.selection.group)
        rest = group if self.track else cells
        geometry = rest if self.contrastive_jit_flip else group
        colour = rest if self.contrastive_color else group
        size = self._sizes(cells)
        combined = group.chance("combine", self.mosaic_prob) & (slots > 1)
        least_cut, most_cut = size // 5, size * 4 // 5
        off = np.zeros((slots, len(cells)), np.int32)
        return Draws(
            size=size,
            combined=combined,
            cut=least_cut + cells.below("cut", most_cut - least_cut + 1, 2),
            jitter=geometry.uniform("jitter", 2, 2, slots),
            resize=rest.uniform("resize", 2, slots) if self.resize != 1 else np.zeros((2, *off.shape), np.float32),
            corner=cells.chance("corner", 0.5, slots) & combined & self.mosaic,
            flip=geometry.chance("flip", 0.5, slots) & self.flip,
            hue=colour.signed("hue", self.hue, slots),
            saturation=_gain(colour, "saturation", self.saturation, slots),
            exposure=_gain(colour, "exposure", self.exposure, slots),
            blur=np.array([0, 1, self.blur])[rest.below("blur", 3, slots)] if self.blur else off,
            noise=rest.chance("noise", 0.5, slots) * min(self.gaussian_noise, MAX_NOISE)
            if self.gaussian_noise
            else off,
            seed=cells.below("seed", 2**32 - 1),
        )

    def lay_out(self, draws: Draws, sources: np.ndarray, labels: Labels) -> Plan:
        rule = BoxRule(VISIBLE.min_side * self.min_side, min_visibility=self.min_visibility, max_count=self.max)
        settings = Settings(self.jitter, self.resize, self.letter_box, self.mosaic, self.mosaic_bound, rule)
        return lay_out(settings, draws, sources, labels)
