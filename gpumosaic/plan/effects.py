"""Photometric effects, for any training recipe: `gm.Yolo(effects=[gm.effects.Blur(p=0.01)])`.

An effect draws its images and turns its settings into a Step, which is all that the renderers know of it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal, Self

import numpy as np

from gpumosaic.arguments import ArgumentError, number, span, switch, whole
from gpumosaic.sampling.randomness import Cells

__all__ = ["Blur", "BrightnessContrast", "Call", "Clahe", "Gamma", "Grey", "MedianBlur", "MotionBlur", "Noise"]

MAX_FILTER_SIDE, MAX_MEDIAN_SIDE, MAX_GRID = 31, 15, 16
LEVELS = np.arange(256, dtype=np.float32)
SEEDS = 1 << 24  # as many as float32 holds exactly

Span = float | tuple[float, float]


@dataclass(frozen=True)
class Step:
    """One operation on the finished 8-bit pictures of some images. What a row of `values` holds:

    table     the new value of each of the 256 levels
    grey      nothing that is read
    convolve  the side, then side x side weights; the picture is mirrored at its edges
    median    the side; the picture's edges repeat
    clahe     the clip limit, and the tiles along each side
    noise     the deviation, and a seed
    call      a seed
    """

    kind: Literal["table", "grey", "convolve", "median", "clahe", "noise", "call"]
    images: np.ndarray  # (m,) rising
    values: np.ndarray  # (m, k) float32
    function: Callable[[np.ndarray, int], np.ndarray] | None = None

    def part(self, start: int, stop: int) -> Self:
        rows = slice(*self.images.searchsorted([start, stop]).tolist())
        return replace(self, images=self.images[rows] - start, values=self.values[rows])


class Effect(ABC):
    """Acts on an image with probability `p`. A setting is one value, or (least, most) for a uniform draw."""

    p: float

    def __post_init__(self) -> None:
        number("p", self.p, high=1)

    def step(self, cells: Cells, name: str) -> Step:
        """`name` sets this effect's draws apart from those of the others."""
        images = np.flatnonzero(cells.chance(name, self.p))
        kind, columns = self._drawn(cells.select(images), name)
        return Step(kind, images, np.column_stack(columns).astype(np.float32, order="C"))

    @abstractmethod
    def _drawn(self, cells: Cells, name: str) -> tuple[Any, list[np.ndarray]]:
        """The step's kind, and the columns of its values."""


def _odd_sides(name: str, sides: Any, most: int) -> np.ndarray:
    low, high = span(name, sides, 3, most)
    if low % 2 != 1 or high % 2 != 1:
        raise ArgumentError(name, "odd", sides)
    return np.arange(low, high + 1, 2).astype(np.int64)


def _pick(cells: Cells, name: str, choices: np.ndarray) -> np.ndarray:
    return choices[cells.below(name, len(choices))]


def _convolution(side: np.ndarray, weight_at: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> list[np.ndarray]:
    """`weight_at` gets each tap's x and y from the middle, (m, taps)."""
    row, column = np.divmod(np.arange(side.max(initial=1) ** 2), side[:, None])
    weights = weight_at(column - side[:, None] // 2, row - side[:, None] // 2) * (row < side[:, None])
    return [side, weights / weights.sum(axis=1, keepdims=True)]


@dataclass(frozen=True)
class Blur(Effect):
    """The mean of a square of `size` pixels a side."""

    p: float = 0.5
    size: int | tuple[int, int] = (3, 7)

    def __post_init__(self) -> None:
        super().__post_init__()
        _odd_sides("size", self.size, MAX_FILTER_SIDE)

    def _drawn(self, cells: Cells, name: str) -> tuple[Any, list[np.ndarray]]:
        side = _pick(cells, f"{name} size", _odd_sides("size", self.size, MAX_FILTER_SIDE))
        return "convolve", _convolution(side, lambda x, _: np.ones(x.shape))


@dataclass(frozen=True)
class MotionBlur(Effect):
    """The mean along a line of `size` pixels, centred so that nothing moves. `degrees` turn it from x towards y."""

    p: float = 0.5
    size: int | tuple[int, int] = (3, 7)
    degrees: Span = (0, 180)

    def __post_init__(self) -> None:
        super().__post_init__()
        _odd_sides("size", self.size, MAX_FILTER_SIDE)
        span("degrees", self.degrees, -360, 360)

    def _drawn(self, cells: Cells, name: str) -> tuple[Any, list[np.ndarray]]:
        side = _pick(cells, f"{name} size", _odd_sides("size", self.size, MAX_FILTER_SIDE))
        angle = np.radians(cells.between(f"{name} angle", *span("degrees", self.degrees, -360, 360)))[:, None]
        cos, sin = np.cos(angle), np.sin(angle)

        def along_the_line(x: np.ndarray, y: np.ndarray) -> np.ndarray:
            beside, beyond = np.abs(y * cos - x * sin), np.abs(x * cos + y * sin) - side[:, None] // 2
            return (1 - beside).clip(0, 1) * (1 - beyond).clip(0, 1)

        return "convolve", _convolution(side, along_the_line)


@dataclass(frozen=True)
class MedianBlur(Effect):
    """The median of a square of `size` pixels a side."""

    p: float = 0.5
    size: int | tuple[int, int] = (3, 7)

    def __post_init__(self) -> None:
        super().__post_init__()
        _odd_sides("size", self.size, MAX_MEDIAN_SIDE)

    def _drawn(self, cells: Cells, name: str) -> tuple[Any, list[np.ndarray]]:
        return "median", [_pick(cells, f"{name} size", _odd_sides("size", self.size, MAX_MEDIAN_SIDE))]


@dataclass(frozen=True)
class Grey(Effect):
    """Luma in all three channels."""

    p: float = 0.5

    def _drawn(self, cells: Cells, name: str) -> tuple[Any, list[np.ndarray]]:
        return "grey", [np.zeros(len(cells))]


@dataclass(frozen=True)
class Clahe(Effect):
    """Equalises CIELAB lightness within each of `grid` x `grid` tiles; `limit` caps the gain in contrast."""

    p: float = 0.5
    limit: Span = (1, 4)
    grid: int = 8

    def __post_init__(self) -> None:
        super().__post_init__()
        span("limit", self.limit, 0.01, 256)
        whole("grid", self.grid, 1, MAX_GRID)

    def _drawn(self, cells: Cells, name: str) -> tuple[Any, list[np.ndarray]]:
        return "clahe", [cells.between(f"{name} limit", *span("limit", self.limit)), np.full(len(cells), self.grid)]


@dataclass(frozen=True)
class Gamma(Effect):
    """Raises pixels, as values from 0 to 1, to the power `gamma`."""

    p: float = 0.5
    gamma: Span = (0.8, 1.2)

    def __post_init__(self) -> None:
        super().__post_init__()
        span("gamma", self.gamma, 0.01, 100)

    def _drawn(self, cells: Cells, name: str) -> tuple[Any, list[np.ndarray]]:
        gamma = cells.between(f"{name} gamma", *span("gamma", self.gamma))[:, None]
        return "table", [np.rint(255 * (LEVELS / 255) ** gamma)]


@dataclass(frozen=True)
class BrightnessContrast(Effect):
    """Multiplies pixels, as values from 0 to 1, by 1 + `contrast` and adds `brightness`. One value x means (-x, x)."""

    p: float = 0.5
    brightness: Span = 0.2
    contrast: Span = 0.2

    def __post_init__(self) -> None:
        super().__post_init__()
        self._spans()

    def _spans(self) -> list[tuple[float, float]]:
        return [
            span(name, value if isinstance(value, tuple | list) else (-number(name, value), value), -1, 10)
            for name, value in (("brightness", self.brightness), ("contrast", self.contrast))
        ]

    def _drawn(self, cells: Cells, name: str) -> tuple[Any, list[np.ndarray]]:
        brightness, contrast = self._spans()
        shift, gain = cells.between(f"{name} shift", *brightness), 1 + cells.between(f"{name} gain", *contrast)
        return "table", [np.rint(LEVELS * gain[:, None] + 255 * shift[:, None]).clip(0, 255)]


@dataclass(frozen=True)
class Noise(Effect):
    """Adds Gaussian noise to each channel of each pixel, with a deviation of `std` levels of 255."""

    p: float = 0.5
    std: Span = (3, 10)

    def __post_init__(self) -> None:
        super().__post_init__()
        span("std", self.std, 0, 255)

    def _drawn(self, cells: Cells, name: str) -> tuple[Any, list[np.ndarray]]:
        return "noise", [cells.between(f"{name} std", *span("std", self.std)), cells.below(f"{name} seed", SEEDS)]


@dataclass(frozen=True)
class Call(Effect):
    """Your own function, on the host: an (H, W, 3) uint8 RGB picture in, one like it out. It must move no pixel.

    Several threads call it at once. With `seeded` it also gets a seed, so that its own draws resume with the run.
    """

    function: Callable[..., np.ndarray]
    p: float = 1.0
    _: KW_ONLY
    seeded: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        switch("seeded", self.seeded)
        if not callable(self.function):
            raise ArgumentError("function", "callable", self.function)

    def step(self, cells: Cells, name: str) -> Step:
        return replace(super().step(cells, name), function=self._called)

    def _drawn(self, cells: Cells, name: str) -> tuple[Any, list[np.ndarray]]:
        return "call", [cells.below(f"{name} seed", SEEDS)]

    def _called(self, picture: np.ndarray, seed: int) -> np.ndarray:
        result = self.function(picture, seed) if self.seeded else self.function(picture)
        if not isinstance(result, np.ndarray) or (result.dtype, result.shape) != (picture.dtype, picture.shape):
            found = f"{result.dtype} {result.shape}" if isinstance(result, np.ndarray) else type(result).__name__
            name = getattr(self.function, "__name__", self.function)
            raise ValueError(f"Call({name}) must return a uint8 array of shape {picture.shape}, not {found}.")
        return np.require(result, requirements=["C", "W"])
