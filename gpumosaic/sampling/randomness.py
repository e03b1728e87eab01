"""Random numbers as pure functions of where they are used.

The generator is SplitMix64 read by counter. It is spelled out here, since NumPy does not promise the same streams from
one release to the next and a checkpoint must resume with the same batches.
"""

import math
import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from gpumosaic.arrays import ceil_div

GOLDEN = np.uint64(0x9E3779B97F4A7C15)
FEISTEL_ROUNDS = 10


def mix(state: Any) -> Any:
    """Scramble uint64 values in place."""
    state ^= state >> np.uint64(30)
    state *= np.uint64(0xBF58476D1CE4E5B9)
    state ^= state >> np.uint64(27)
    state *= np.uint64(0x94D049BB133111EB)
    state ^= state >> np.uint64(31)
    return state


def _key(seed: int, *counters: np.ndarray) -> np.ndarray:
    key = mix(np.array([seed], np.uint64) + GOLDEN)
    for counter in counters:
        key = mix(key + (counter.astype(np.uint64) + np.uint64(1)) * GOLDEN)
    return key


def _below(bits: np.ndarray, bound: Any) -> np.ndarray:
    """Whole numbers in 0..bound-1, for a bound under 2**32."""
    return ((bits >> np.uint64(32)) * np.asarray(bound, np.uint64) >> np.uint64(32)).view(np.int64)


@dataclass(frozen=True)
class Cells:
    """The addresses of n output images: a step counted from the start of the run, a column of the global batch.

    A draw is named, so it has a fixed slot: turning one feature on does not move the draws of another. Each method
    returns an array of `shape` + (n,).
    """

    seed: int
    steps_per_epoch: int
    step: np.ndarray
    column: np.ndarray

    def __len__(self) -> int:
        return len(self.step)

    @property
    def epoch(self) -> np.ndarray:
        return self.step // self.steps_per_epoch

    def select(self, which: np.ndarray | slice) -> Self:
        return replace(self, step=self.step[which], column=self.column[which])

    def for_whole_step(self) -> Self:
        """Drawing here gives every image of a step, on every rank, the same draw."""
        return replace(self, column=np.zeros_like(self.column))

    def leaders(self, group: int) -> Self:
        """The first cell of each cell's group of columns; drawing there shares the draw with the group."""
        return self if group == 1 else replace(self, column=self.column - self.column % group)

    @cached_property
    def _keys(self) -> np.ndarray:
        return _key(self.seed, self.step, self.column)

    def bits(self, name: str, *shape: int) -> np.ndarray:
        # Each axis has its own byte of the slot, so a longer axis leaves the earlier draws as they were.
        slots = np.array([zlib.crc32(name.encode())], np.uint64)
        for length in shape:
            high, low = np.divmod(np.arange(length, dtype=np.uint64)[:, None], np.uint64(256))
            slots = (slots[..., None, :] << np.uint64(8)) + low + mix(high)  # mix(0) is 0
        return mix(self._keys + slots * GOLDEN)

    def uniform(self, name: str, *shape: int) -> np.ndarray:
        """float32 in [0, 1)."""
        return (self.bits(name, *shape) >> np.uint64(40)).astype(np.int32).astype(np.float32) * np.float32(2**-24)

    def signed(self, name: str, limit: float, *shape: int) -> np.ndarray:
        """float32 between -limit and limit."""
        return (self.uniform(name, *shape) * 2 - 1) * np.float32(limit)

    def between(self, name: str, low: float, high: float, *shape: int) -> np.ndarray:
        """float32 from `low` to `high`."""
        return low + self.uniform(name, *shape) * (high - low)

    def chance(self, name: str, probability: Any, *shape: int) -> np.ndarray:
        return self.uniform(name, *shape) < probability

    def below(self, name: str, bound: Any, *shape: int) -> np.ndarray:
        """Whole numbers in 0..bound-1."""
        return _below(self.bits(name, *shape), bound)


def for_epoch(seed: int, epoch: np.ndarray) -> np.ndarray:
    """One float64 in [0, 1) for each epoch."""
    return as_fraction(mix(_key(seed, epoch) + GOLDEN))


def as_fraction(bits: np.ndarray) -> np.ndarray:
    return (bits >> np.uint64(11)).astype(np.float64) * 2.0**-53


def permuted(seed: int, epoch: np.ndarray, position: np.ndarray, count: int) -> np.ndarray:
    """What stands at `position` in that epoch's permutation of 0..count-1.

    A Feistel network over a grid of at least `count` cells, walked until it lands inside. No permutation is ever
    built, so a rank pays for its own columns only.
    """
    rows = math.isqrt(count - 1) + 2
    columns = ceil_div(count, rows) + 1
    keys = _key(seed, epoch)
    value, outside = position.copy(), np.arange(len(position))
    while len(outside):
        key = keys[outside]
        left, right = np.divmod(value[outside], columns)
        for turn in range(FEISTEL_ROUNDS):
            bound = columns if turn % 2 else rows
            left += _below(mix(key + (right + (turn << 32)).view(np.uint64) * GOLDEN), bound)
            left -= bound * (left >= bound)
            left, right = right, left
        value[outside] = landed = left * columns + right
        outside = outside[landed >= count]
    return value
