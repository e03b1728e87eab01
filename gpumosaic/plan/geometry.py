"""A plan's maps applied to points, in NumPy or CuPy."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from gpumosaic.arrays import Array
from gpumosaic.plan.records import Plan

HORIZON = 1e-4  # a point behind a perspective's horizon is taken to lie just before it, far outside the picture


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


def layers_to_output(plan: Plan) -> np.ndarray:
    """(9, layers of all images) float64."""
    return np.array(invert_homography(plan.layers["to_layer"].reshape(-1, 9).T.astype(np.float64)))


class Geometry:
    """The maps of k objects, each of which lies on a tile. Points are (..., 2, k), and rectangles (2, 2, k)."""

    def __init__(self, plan: Plan, xp: Any, tile: Array) -> None:
        """`tile` (k,) counts the plan's tiles, flattened."""
        self._plan, self._xp, self._tile = plan, xp, tile
        self._layer = tile // plan.tiles.shape[2]

    def of_tile(self, values: np.ndarray) -> Array:
        """A host table, (tiles,) or (tiles, v), as (k,) or (v, k) on the device."""
        return self._spread(values, self._tile)

    def of_layer(self, values: np.ndarray) -> Array:
        return self._spread(values, self._layer)

    def _spread(self, values: np.ndarray, owner: Array) -> Array:
        return self._xp.asarray(np.ascontiguousarray(values.T)).take(owner, axis=values.ndim - 1)

    def _rects(self, spread: Callable[[np.ndarray], Array], values: np.ndarray) -> Array:
        return spread(values.reshape(-1, 4)).reshape(2, 2, len(self._tile))

    @cached_property
    def clip(self) -> Array:
        """What the tile shows, in the layer."""
        return self._rects(self.of_tile, self._plan.tiles["box_clip"])

    @cached_property
    def cover(self) -> Array:
        """What the layer covers, in the output."""
        return self._rects(self.of_layer, self._plan.layers["rect"])

    @cached_property
    def size(self) -> Array:
        """(2, k) of the output."""
        return self.of_layer(self._plan.images["size"].astype(np.float32).repeat(self._plan.layers.shape[1], axis=0))

    @cached_property
    def mirrors(self) -> Array:
        """(k,) whether the whole map, from source to output, swaps left and right."""
        return self.of_tile(mirrored_tiles(self._plan).ravel())

    def source_to_layer(self, points: Array) -> Array:
        return _unscaled(points, self._rects(self.of_tile, self._plan.tiles["to_source"]))

    def layer_to_output(self, points: Array) -> Array:
        if not self._plan.upright_layers.any():
            return self._projected(points, layers_to_output(self._plan).T.astype(np.float32))
        upright = self._plan.upright_layers.ravel()
        scale_and_shift = self._plan.layers["to_layer"].reshape(-1, 9)[:, [0, 4, 2, 5]]
        if self._plan.upright:
            return _unscaled(points, self._rects(self.of_layer, scale_and_shift))
        # The two ways round differently, and a point must not depend on which images it was planned with.
        scaled = _unscaled(
            points, self._rects(self.of_layer, np.where(upright[:, None], scale_and_shift, np.float32(1)))
        )
        projected = self._projected(points, layers_to_output(self._plan).T.astype(np.float32))
        return self._xp.where(self.of_layer(upright), scaled, projected)

    def output_to_layer(self, points: Array) -> Array:
        return self._projected(points, self._plan.layers["to_layer"].reshape(-1, 9))

    def _projected(self, points: Array, homographies: np.ndarray) -> Array:
        matrix = self.of_layer(homographies).reshape(3, 3, len(self._tile))
        mapped = matrix[:, 0] * points[..., :1, :] + matrix[:, 1] * points[..., 1:, :] + matrix[:, 2]
        return mapped[..., :2, :] / self._xp.maximum(mapped[..., 2:, :], HORIZON)


def mirrored_tiles(plan: Plan) -> np.ndarray:
    """Shaped as the tiles."""
    scale, turn = plan.tiles["to_source"], np.linalg.det(plan.layers["to_layer"].reshape(*plan.layers.shape, 3, 3))
    return scale[..., 0] * scale[..., 1] * turn[..., None] < 0


def _unscaled(points: Array, scale_and_shift: Array) -> Array:
    return (points - scale_and_shift[1]) / scale_and_shift[0]
