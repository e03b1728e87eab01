"""Darknet's recipe: its settings with the random draws that follow from them."""

import os
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from gpumosaic.arguments import MAX_SIDE, ArgumentError, number, switch, whole
from gpumosaic.labels.table import Labels
from gpumosaic.plan.records import Plan
from gpumosaic.recipes.base import Recipe
from gpumosaic.recipes.darknet.cfg import read_cfg
from gpumosaic.recipes.darknet.layout import Draws, lay_out
from gpumosaic.sampling.randomness import Cells
from gpumosaic.sampling.sampler import Selection, Timelines

STEPS_PER_SIZE = 10
FINAL_STEPS = 100  # of multi-scale training, run at the first size
DEFAULT_SIZE_RANGE = 1.4  # what random=1 stands for
MAX_NOISE = 127


def _gain(cells: Cells, name: str, limit: float, *shape: int) -> np.ndarray:
    """Between 1 and `limit`, or the reciprocal of that."""
    signed = cells.signed(name, 1, *shape)
    gain = 1 + np.abs(signed) * np.float32(limit - 1)
    return np.where(signed < 0, 1 / gain, gain)


@dataclass(frozen=True)
class Darknet(Recipe):
    """Darknet's detection loader. Fields carry the cfg's key names and yolov4.cfg's values; see docs/darknet.md."""

    size: int | tuple[int, int] = 608
    channels: int = 3
    jitter: float = 0.3
    resize: float = 1.0
    letter_box: bool = False
    flip: bool = True
    hue: float = 0.1
    saturation: float = 1.5
    exposure: float = 1.5
    blur: int = 0
    gaussian_noise: int = 0
    mosaic: bool = True
    mosaic_bound: bool = True
    mixup: bool = False
    mosaic_prob: float = 0.5
    random: float = 0.0
    resize_step: int = 32
    max_batches: int | None = None
    batch: int = 64
    subdivisions: int = 8
    sequential_subdivisions: int | None = None
    mini_batch: int | None = None
    time_steps: int = 1
    track: bool = False
    augment_speed: int = 2
    contrastive: bool = False
    contrastive_jit_flip: bool = False
    contrastive_color: bool = False
    classes: int | None = None
    max: int | None = None
    min_visibility: float = 0.0

    truth_size = 6  # floats in a row of Batch.truth()

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check(switch, "letter_box flip mosaic mosaic_bound mixup track")
        self._check(switch, "contrastive contrastive_jit_flip contrastive_color")
        self._check(number, "jitter hue mosaic_prob min_visibility", high=1)
        self._check(number, "resize saturation exposure", low=0.01, high=100)
        self._check(number, "random", low=0.1 if self.random else 0, high=10)
        self._check(whole, "blur gaussian_noise", high=MAX_SIDE)
        self._check(whole, "resize_step batch subdivisions time_steps augment_speed", low=1, high=2**20)
        for name in ("max_batches", "sequential_subdivisions", "mini_batch", "classes", "max"):
            if getattr(self, name) is not None:
                self._check(whole, name, low=1, high=2**31 - 1)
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
        return super().reduction(sizes) if self.letter_box else sizes / self.largest_size

    def _scaled(self, gain: np.ndarray) -> np.ndarray:
        size = np.array([[self.width], [self.height]])
        scaled = np.floor(gain * size / self.resize_step + 1.5).astype(np.int64) * self.resize_step
        return np.where((gain < 1) & (scaled > size).any(axis=0), size, scaled)

    def _sizes(self, cells: Cells) -> np.ndarray:
        if not self.random:
            return np.array([[self.width], [self.height]]).repeat(len(cells), axis=1)
        first = cells.step - cells.step % STEPS_PER_SIZE
        gain = _gain(replace(cells, step=first, column=np.zeros_like(first)), "size", self._size_range)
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
        return lay_out(self, draws, sources, labels)
