"""What every recipe offers to the loader."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from gpumosaic.arguments import one_of, whole, width_and_height
from gpumosaic.labels.table import Labels
from gpumosaic.plan.records import Plan
from gpumosaic.sampling.randomness import Cells
from gpumosaic.sampling.sampler import Selection

GREY = 114  # the fill that YOLO models are trained and evaluated with


class Recipe(ABC):
    """Subclasses are frozen dataclasses. They know no device and no pixels."""

    size: int | tuple[int, int]
    channels: int

    def __post_init__(self) -> None:
        sides = width_and_height(self.size)
        object.__setattr__(self, "size", sides if isinstance(self.size, tuple | list) else sides[0])
        self._check(whole, "channels")
        self._check(one_of, "channels", choices=(1, 3))

    def _check(self, check: Callable[..., Any], names: str, **limits: Any) -> None:
        for name in names.split():
            object.__setattr__(self, name, check(name, getattr(self, name), **limits))

    @property
    def width(self) -> int:
        return width_and_height(self.size)[0]

    @property
    def height(self) -> int:
        return width_and_height(self.size)[1]

    @property
    def largest_size(self) -> tuple[int, int]:
        return self.width, self.height

    def reduction(self, sizes: np.ndarray) -> np.ndarray:
        """How many times smaller sources of `sizes` (n, 2) appear along each axis, unjittered, at the largest size."""
        return (sizes / self.largest_size).max(axis=1, keepdims=True).repeat(2, axis=1)

    @property
    @abstractmethod
    def selection(self) -> Selection: ...

    @abstractmethod
    def draw(self, cells: Cells) -> Any:
        """Make every random choice for these output images."""

    @abstractmethod
    def lay_out(self, draws: Any, sources: np.ndarray, labels: Labels) -> Plan:
        """Turn draws and sources (slots, n) into a plan, with no further chance."""
