"""The Plan: everything a renderer or the box code needs to know, as plain arrays.

An image spans [0, W] x [0, H], so pixel i has its centre at i + 0.5. Rectangles are x0, y0, x1, y1. A colour change is
a turn of the hue (1 is the full circle) with gains on saturation and value. kernels/plan.cuh mirrors the records.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

NO_SOURCE = -1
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
        ("rect", "f4", 4),  # the part of the output that the layer covers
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


@dataclass(frozen=True)
class BoxRule:
    """Which boxes survive. The default keeps all."""

    min_side: float = -math.inf  # output pixels, exclusive
    max_aspect: float = math.inf
    min_visibility: float = 0  # share of the box that no clipping removed
    min_inside: float = 0  # share of the box within its layer's rectangle
    max_count: int | None = None


@dataclass(frozen=True)
class Plan:
    images: np.ndarray  # (n,) IMAGE
    layers: np.ndarray  # (n, layers) LAYER
    tiles: np.ndarray  # (n, layers, tiles) TILE
    box_rule: BoxRule = field(default_factory=BoxRule)
    upright: bool = True  # every homography only scales, mirrors and shifts
    sharp: np.ndarray = field(default_factory=lambda: np.empty(0, SHARP))  # ordered by image

    def __len__(self) -> int:
        return len(self.images)

    def part(self, start: int, stop: int) -> "Plan":
        sharp = self.sharp
        if len(sharp):
            sharp = sharp[slice(*sharp["image"].searchsorted([start, stop]))].copy()
            sharp["image"] -= start
        rows = slice(start, stop)
        return Plan(self.images[rows], self.layers[rows], self.tiles[rows], self.box_rule, self.upright, sharp)

    def shrunk(self, factors: np.ndarray) -> Self:
        """The same pictures from sources that were shrunk by whole `factors` (dataset images, 2)."""
        tiles = self.tiles.copy()
        factor = np.tile(factors.take(tiles["source"], axis=0), 2).astype(np.float32)
        tiles["to_source"] /= factor
        clamp = tiles["clamp"] / factor
        tiles["clamp"] = np.concatenate([np.floor(clamp[..., :2]), np.ceil(clamp[..., 2:])], axis=-1)
        return replace(self, tiles=tiles)


def records(dtype: np.dtype, rows: int, count: int, **fields: Any) -> np.ndarray:
    """Pack values into (count, rows) records; fields not named are zero.

    Recipes compute with the images on the last axis, where NumPy's loops are long. So a field's value broadcasts to
    (rows, count), and a vector field takes a sequence of those.
    """
    packed = np.zeros((count, rows), dtype)
    for name, value in fields.items():
        columns = packed[name].T
        for column, part in zip(columns, value, strict=True) if dtype[name].shape else [(columns, value)]:
            for row, values in zip(column, np.broadcast_to(part, (rows, count)), strict=True):
                row[:] = values
    return packed


def flat_layers(size: np.ndarray, weight: Any, rows: int = 1, fill: float = 0) -> np.ndarray:
    """Layers that cover outputs of `size` (2, n) one to one."""
    return records(LAYER, rows, size.shape[1], to_layer=IDENTITY, weight=weight, fill=fill, rect=(0, 0, *size))


def invert_homography(matrix: Any) -> list[Any]:
    """Invert 3x3 matrices given as nine arrays, row by row."""
    a, b, c, d, e, f, g, h, i = matrix
    adjugate = [
        *(e * i - f * h, c * h - b * i, b * f - c * e),
        *(f * g - d * i, a * i - c * g, c * d - a * f),
        *(d * h - e * g, b * g - a * h, a * e - b * d),
    ]
    determinant = a * adjugate[0] + b * adjugate[3] + c * adjugate[6]
    return [entry / determinant for entry in adjugate]
