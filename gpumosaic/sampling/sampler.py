"""Which dataset images go into each output image."""

from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple

import numpy as np

from gpumosaic.arrays import ceil_div
from gpumosaic.sampling.orders import Order, Shuffled
from gpumosaic.sampling.randomness import Cells


@dataclass(frozen=True)
class Timelines:
    """`count` interleaved runs of consecutive frames, each `length` long, at a speed of 1 to `max_speed`."""

    count: int
    length: int
    max_speed: int


@dataclass(frozen=True)
class Selection:
    """What a recipe asks of the sampler."""

    slots: int = 1  # sources for one output image; slot 0 is the main one
    order: type[Order] = Shuffled
    pairs: bool = False
    timelines: Timelines | None = None

    @property
    def group(self) -> int:
        """How many neighbouring columns belong together."""
        if self.timelines:
            return self.timelines.count * self.timelines.length
        return 2 if self.pairs else 1

    def whole_groups(self, images: int) -> int:
        """The smallest batch size from `images` up that splits no group."""
        return ceil_div(images, self.group) * self.group


class Choice(NamedTuple):
    cells: Cells  # step by step
    sources: np.ndarray  # (slots, n)


@dataclass(frozen=True)
class Sampler:
    """One rank's columns of the global batches."""

    selection: Selection
    order: Order
    seed: int
    global_batch: int
    columns: range
    window: int | None

    @property
    def images(self) -> int:
        return self.order.images

    @property
    def steps_per_epoch(self) -> int:
        return ceil_div(self.images, self.global_batch)

    @property
    def reach(self) -> int:
        """For how many later steps a main image may serve as a partner."""
        partners = self.selection.slots - 1
        if self.window is None or self.selection.group > 1 or not partners:
            return 0
        return max(self.window, partners)

    def choose(self, steps: range, bad: np.ndarray) -> Choice:
        """The output images of these steps, with their sources.

        `bad` marks images known to be unreadable. Knowing saves a decode and never changes the result, since every
        rank walks the same chain of replacements until it meets a readable image.
        """
        cells = self._cells(steps)
        if self.order.evaluates:
            cells = cells.select(self._places(cells) < self.images)
            mains = self._mains(cells)
            return Choice(cells.select(~bad[mains]), mains[None, ~bad[mains]])
        if self.selection.timelines:
            return Choice(cells, self._frames(cells, self.selection.timelines, bad))
        if self.reach:
            return Choice(cells, self._from_window(cells, steps, bad))
        leaders = cells.leaders(self.selection.group)
        partners = self.order.drawn(leaders, "partner", self.selection.slots - 1)
        return Choice(cells, self._mended(leaders, np.vstack([self._mains(leaders), partners]), bad))

    def _cells(self, steps: range) -> Cells:
        step = np.arange(steps.start, steps.stop).repeat(len(self.columns))
        column = np.tile(np.arange(self.columns.start, self.columns.stop), len(steps))
        return Cells(self.seed, self.steps_per_epoch, step, column)

    def _places(self, cells: Cells) -> np.ndarray:
        return cells.step % self.steps_per_epoch * self.global_batch + cells.column

    def _mains(self, cells: Cells) -> np.ndarray:
        return self.order.at(self.seed, cells.epoch, self._places(cells), self.global_batch)

    def _mended(self, cells: Cells, sources: np.ndarray, bad: np.ndarray) -> np.ndarray:
        for attempt in count():
            failed = bad[sources]
            if not failed.any():
                break
            sources = np.where(failed, self.order.drawn(cells, f"replacement {attempt}", len(sources)), sources)
        return sources

    def _from_window(self, cells: Cells, steps: range, bad: np.ndarray) -> np.ndarray:
        history = self._cells(range(steps.start - self.reach, steps.stop))
        (mains,) = self._mended(history, self._mains(history)[None], bad)
        partners = self.selection.slots - 1
        # A Lehmer code: each draw picks among the steps that the earlier ones left.
        age = cells.below("partner", (self.reach - np.arange(partners))[:, None], partners)
        for earlier in reversed(range(partners - 1)):
            age[earlier + 1 :] += age[earlier + 1 :] >= age[earlier]
        width = len(self.columns)
        own = np.arange(len(cells)) + self.reach * width
        return mains[np.vstack([own, own - (age + 1) * width])]

    def _frames(self, cells: Cells, timelines: Timelines, bad: np.ndarray) -> np.ndarray:
        leaders = cells.leaders(self.selection.group)
        frame, timeline = np.divmod(cells.column - leaders.column, timelines.count)
        if self.selection.pairs:
            timeline -= timeline % 2
        start = replace(cells, column=leaders.column + timeline).below("start", self.images, self.selection.slots)
        speed = 1 + leaders.below("speed", timelines.max_speed, self.selection.slots)
        sources = (start + speed * frame) % self.images
        # In a video the best stand-in for a lost frame is the next one.
        while (failed := bad[sources]).any():
            sources = (sources + failed) % self.images
        return sources
