"""The Plan: everything a renderer or the box code needs to know, as plain arrays.

An image spans [0, W] x [0, H], so pixel i has its centre at i + 0.5. Rectangles are x0, y0, x1, y1. A colour change is
a turn of the hue (1 is the full circle) with gains on saturation and value. kernels/plan.cuh mirrors the records.
"""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from gpumosaic.plan.effects import Step

NO_SOURCE = -1
ROUNDING_PX = 0.01  # more than float32 loses on a coordinate
SAME_COLOUR = (0.0, 1.0, 1.0)
IDENTITY = (1, 0, 0, 0, 1, 0, 0, 0, 1)

IMAGE = np.dtype(
    [
        ("colour", "f4", 3),  # applied after the layers are blended
        ("seed", "u4"),  # of the noise, and of the choice among too many boxes
        ("size", "i4", 2),
        ("bgr", "i4"),
        ("padding", "i4"),
    ]
)
LAYER = np.dtype(
    [
        ("to_layer", "f4", 9),  # homography from the output, row by row
        ("weight", "f4"),  # share of this layer against those below it; 0 leaves it out
        ("fill", "f4"),  # grey level where no tile lies
        ("min_area", "f4"),  # a box is kept if its area in the output is at least this times its area in the layer
        ("rect", "f4", 4),  # the whole pixels of the output that the layer covers; all of them for the first
    ]
)
TILE = np.dtype(
    [
        ("rect", "f4", 4),  # in the layer; the tiles of a layer do not overlap
        ("to_source", "f4", 4),  # source x, y = layer x, y * [:2] + [2:]
        ("clamp", "f4", 4),  # whole source pixels; where it passes the source's edge it holds the source's mean colour
        ("colour", "f4", 3),
        ("noise", "f4"),  # standard deviation, of 255
        ("box_clip", "f4", 4),  # in the layer
        ("blur_frame", "f4", 4),  # in the layer: the blur mirrors at its edges
        ("blur", "i4"),  # side of the Gaussian, or 0; needs a layer that maps one to one
        ("source", "i4"),  # dataset index, or NO_SOURCE
        ("address", "u8"),  # of the source in device memory; set by the CUDA renderer
    ]
)
SHARP = np.dtype([("image", "i4"), ("slot", "i4"), ("rect", "i4", 4)])  # a part of the layer that the blur spares
# Torchvision's colour jitter round a tile's `colour`. Contrast is about the mean grey of the tile's source.
TONE = np.dtype(
    [
        ("brightness", "f4"),
        ("contrast", "f4"),
        ("saturation", "f4"),  # the tile's `colour` follows this step
        ("late_contrast", "f4"),
        ("channels", "i4", 3),  # which channel each one shows
        ("padding", "i4"),
    ]
)
# An object that a stencilled layer shows. `slot` counts the image's tiles; `object` is a row of the dataset's boxes.
PASTED = np.dtype([("image", "i4"), ("slot", "i4"), ("object", "i4")])


@dataclass(frozen=True)
class BoxRule:
    """Which objects survive. The default keeps all."""

    min_side: float = -math.inf  # output pixels, exclusive
    max_aspect: float = math.inf
    min_visibility: float = 0  # share of the box that no clipping removed
    min_inside: float = 0  # share of the box within its layer's rectangle
    max_count: int | None = None
    needs_centre: bool = False  # within its tile's `box_clip`

    @property
    def keeps_all(self) -> bool:
        return self == BoxRule()


VISIBLE = BoxRule(min_side=0.999)  # a box of exactly one pixel stays, whatever the rounding


@dataclass(frozen=True)
class Plan:
    """n output images. Each is layers blended over one another, and each layer is tiles side by side."""

    images: np.ndarray  # (n,) IMAGE
    layers: np.ndarray  # (n, layers) LAYER
    tiles: np.ndarray  # (n, layers, tiles) TILE
    box_rule: BoxRule = VISIBLE
    filtered: bool = False  # where a tile shrinks its source, a pixel averages several taps
    tones: np.ndarray | None = None  # TONE, shaped as the tiles
    sharp: np.ndarray = field(default_factory=lambda: np.empty(0, SHARP))  # ordered by image
    # Within the outlines of its `pasted` objects, a layer of these depths takes the place of the one before it.
    stencilled: tuple[int, ...] = ()
    pasted: np.ndarray = field(default_factory=lambda: np.empty(0, PASTED))  # ordered by image, then slot
    effects: tuple[Step, ...] = ()  # applied in turn to the finished pictures

    def __len__(self) -> int:
        return len(self.images)

    @cached_property
    def upright_layers(self) -> np.ndarray:
        """(n, layers): whether the homography only scales, mirrors and shifts."""
        _, shear_x, _, shear_y, _, _, tilt_x, tilt_y, unit = np.moveaxis(self.layers["to_layer"], -1, 0)
        return (shear_x == 0) & (shear_y == 0) & (tilt_x == 0) & (tilt_y == 0) & (unit == 1)

    @property
    def upright(self) -> bool:
        return bool(self.upright_layers.all())

    @cached_property
    def single_pass(self) -> bool:
        """Whether each pixel follows from the sources alone, with no picture in between."""
        return not (self.stencilled or self.effects or self.tiles["blur"].any())

    def part(self, start: int, stop: int) -> "Plan":
        rows = slice(start, stop)
        return Plan(
            self.images[rows],
            self.layers[rows],
            self.tiles[rows],
            self.box_rule,
            self.filtered,
            None if self.tones is None else self.tones[rows],
            _of_images(self.sharp, start, stop),
            self.stencilled,
            _of_images(self.pasted, start, stop),
            tuple(step.part(start, stop) for step in self.effects),
        )

    def shrunk(self, factors: np.ndarray) -> Self:
        """The same pictures from sources that were shrunk by `factors` (dataset images, 2)."""
        tiles = copy_of(self.tiles)
        factor = np.tile(factors.take(tiles["source"], axis=0), 2).astype(np.float32)
        tiles["to_source"] /= factor
        clamp = tiles["clamp"] / factor
        clamp[..., 2:] -= ROUNDING_PX * (factor[..., 2:] % 1 > 0)
        tiles["clamp"] = np.concatenate([np.floor(clamp[..., :2]), np.ceil(clamp[..., 2:])], axis=-1)
        return replace(self, tiles=tiles)


def copy_of(records: np.ndarray) -> np.ndarray:
    """As bytes; field by field is ten times slower."""
    return np.ascontiguousarray(records).view(np.uint8).copy().view(records.dtype)


def _of_images(table: np.ndarray, start: int, stop: int) -> np.ndarray:
    if not len(table):
        return table
    table = table[slice(*table["image"].searchsorted([start, stop]))].copy()
    table["image"] -= start
    return table
