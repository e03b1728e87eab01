"""How each tile shows the outlines of its source: views, which the back ends clip, measure and fill."""

from typing import NamedTuple, Protocol

import numpy as np

from gpumosaic.arrays import Array
from gpumosaic.labels.placing import Placed, pasted_tiles
from gpumosaic.labels.table import Labels, Rings
from gpumosaic.plan import Plan
from gpumosaic.plan.geometry import layers_to_output

# A view is 17 floats, which kernels/outlines.cuh mirrors: the homography from fractions of the source to output pixels,
# the rectangle of the source that the tile shows, and the rectangle of the output that counts.
VIEW_FLOATS = 17
MATRIX, SOURCE_RECT, OUTPUT_RECT = slice(0, 9), slice(9, 13), slice(13, 17)


class Fitter(Protocol):
    def __call__(self, rings: Rings, views: Array, view: Array, row: Array, wanted: Array, oriented: bool) -> Array:
        """Measure what `views[view]` show of the objects `row`, for k objects; zeros where not `wanted`, or unseen.

        Gives (4, k) x0, y0, x1, y1. If `oriented`, the objects have four corners and it gives (5, k): the centre,
        the two sides and the angle of the first, along the axes of the least rectangle round the whole object.
        """


class Shapes(NamedTuple):
    """Outlines to be filled."""

    views: Array  # (k, 17)
    rows: Array  # (k,) int32 among the labels


def views_of(plan: Plan, labels: Labels, whole_output: bool) -> np.ndarray:
    """(tiles, 17). The part of the output that counts is all of it, or what the layer covers."""
    tiles, per_layer = plan.tiles.reshape(-1), plan.tiles.shape[2]
    size, to_source = labels.sizes.take(tiles["source"], axis=1), np.ascontiguousarray(tiles["to_source"].T)
    scale, shift = np.where(to_source[:2] == 0, 1, to_source[:2]), to_source[2:]
    to_output = layers_to_output(plan).repeat(per_layer, axis=1).reshape(3, 3, len(tiles))
    views = np.empty((VIEW_FLOATS, len(tiles)), np.float32)
    matrix = views[MATRIX].reshape(to_output.shape)
    matrix[:, :2] = to_output[:, :2] * (size / scale)
    matrix[:, 2] = to_output[:, 2] - (to_output[:, :2] * (shift / scale)).sum(axis=1)
    clip = ((np.ascontiguousarray(tiles["box_clip"].T).reshape(2, 2, -1) * scale + shift) / size).clip(0, 1)
    views[SOURCE_RECT] = np.concatenate([clip.min(axis=0), clip.max(axis=0)])
    cover = plan.layers["rect"]
    cover = np.broadcast_to(cover[:, :1], cover.shape) if whole_output else cover
    views[OUTPUT_RECT] = cover.reshape(-1, 4).T.repeat(per_layer, axis=1)
    return np.ascontiguousarray(views.T)


def fit_outlines(fit: Fitter, plan: Plan, labels: Labels, placed: Placed, wanted: Array, whole_output: bool) -> Array:
    """Boxes (2, 2, k) that are tight round what is visible."""
    assert labels.rings
    views = labels.xp.asarray(views_of(plan, labels, whole_output))
    return fit(labels.rings, views, placed.tile, placed.row, wanted, False).reshape(2, 2, len(placed.row))


def shapes_of(plan: Plan, labels: Labels, tile: Array, row: Array, boxes: Array) -> Shapes:
    """With each view confined to its object's box, so that filling need not look beyond it."""
    views = labels.xp.asarray(views_of(plan, labels, whole_output=False)).take(tile, axis=0)
    views[:, OUTPUT_RECT] = boxes.reshape(4, len(row)).T
    return Shapes(views, row.astype(np.int32))


def stencils_of(plan: Plan, labels: Labels) -> Shapes:
    """One shape for each of the plan's pasted objects. `labels` are on the host."""
    tile, row = pasted_tiles(plan), np.ascontiguousarray(plan.pasted["object"])
    if not len(row):
        return Shapes(np.empty((0, VIEW_FLOATS), np.float32), row)
    views = views_of(plan, labels, whole_output=False).take(tile, axis=0)
    x0, y0, x1, y1 = labels.corners[:, row] / np.tile(labels.sizes[:, plan.tiles["source"].ravel()[tile]], (2, 1))
    matrix = np.ascontiguousarray(views[:, MATRIX].T).reshape(3, 3, 1, -1)
    mapped = matrix[:, 0] * np.array([x0, x1, x0, x1]) + matrix[:, 1] * np.array([y0, y0, y1, y1]) + matrix[:, 2]
    corners, rect = mapped[:2] / np.maximum(mapped[2], 1e-6), views[:, OUTPUT_RECT].T.reshape(2, 2, -1)
    hull = np.array([corners.min(axis=1), corners.max(axis=1)]).clip(rect[0], rect[1])
    views[:, OUTPUT_RECT] = hull.reshape(4, -1).T
    return Shapes(views, row)
