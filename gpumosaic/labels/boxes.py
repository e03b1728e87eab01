"""Upright boxes, and the rule for which objects survive, for NumPy and CuPy alike.

Boxes are (2, 2, k): low and high, x and y. Rejected objects are masked, so nothing here reads from the device.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpumosaic.arrays import Array
from gpumosaic.labels.outlines import Fitter, fit_outlines
from gpumosaic.labels.placing import Placed, place
from gpumosaic.labels.table import Labels
from gpumosaic.plan import Plan
from gpumosaic.plan.geometry import Geometry

ROUNDING = 1e-4  # allowance on a share of an area


@dataclass(frozen=True)
class Moved:
    """The objects of a plan where the output shows them."""

    placed: Placed
    boxes: Array  # output pixels
    keep: Array  # (k,) bool


def clipped(xp: Any, points: Array, start: Array, stop: Array) -> Array:
    return xp.minimum(xp.maximum(points, start), stop)


def area_of(boxes: Array) -> Array:
    sides = boxes[1] - boxes[0]
    return sides[0] * sides[1]


def _ordered(xp: Any, two_corners: Array) -> Array:
    return xp.stack([xp.minimum(two_corners[0], two_corners[1]), xp.maximum(two_corners[0], two_corners[1])])


def _four_corners(xp: Any, boxes: Array) -> Array:
    crossed = xp.stack([boxes[:, 0], boxes[::-1, 1]], axis=1)
    return xp.concatenate([boxes, crossed])


def _hull(xp: Any, points: Array) -> Array:
    return xp.stack([points.min(axis=0), points.max(axis=0)])


def in_layers(geometry: Geometry, labels: Labels, placed: Placed) -> tuple[Array, Array]:
    """The boxes in their layers: whole, and clipped to their tiles."""
    xp, corners = labels.xp, labels.corners.take(placed.row, axis=1).reshape(2, 2, len(placed.row))
    whole = _ordered(xp, geometry.source_to_layer(corners))
    return whole, clipped(xp, whole, geometry.clip[0], geometry.clip[1])


def move_boxes(plan: Plan, labels: Labels, fit: Fitter | None = None) -> Moved:
    """With `fit`, boxes are tight round what is visible of their outlines, where the labels have any."""
    xp, rule, placed = labels.xp, plan.box_rule, place(plan, labels)
    geometry = Geometry(plan, xp, placed.tile)
    whole, in_layer = in_layers(geometry, labels, placed)
    if plan.upright:
        boxes = _ordered(xp, geometry.layer_to_output(in_layer))
    else:
        boxes = _hull(xp, geometry.layer_to_output(_four_corners(xp, in_layer)))
    boxes = clipped(xp, boxes, 0, geometry.size)
    fit = fit if labels.rings else None
    if fit:
        boxes = fit_outlines(fit, plan, labels, placed, area_of(boxes) > 0, whole_output=True)

    sides, layer_area = boxes[1] - boxes[0], area_of(in_layer)
    short, area = xp.minimum(sides[0], sides[1]), sides[0] * sides[1]
    keep = (short > rule.min_side) & (area >= layer_area * geometry.of_layer(plan.layers["min_area"].ravel()))
    if rule.max_aspect < math.inf:
        keep &= xp.maximum(sides[0], sides[1]) < rule.max_aspect * short
    if rule.min_visibility:
        keep &= layer_area >= (rule.min_visibility - ROUNDING) * area_of(whole)
    if rule.needs_centre:
        centre = (whole[0] + whole[1]) / 2
        within = (centre > geometry.clip[0]) & (centre < geometry.clip[1])
        keep &= within[0] & within[1]
    if _has_partial_layers(plan):
        boxes = clipped(xp, boxes, geometry.cover[0], geometry.cover[1])
        keep &= area_of(boxes) >= rule.min_inside * area
        if fit:
            boxes = fit_outlines(fit, plan, labels, placed, keep, whole_output=False)
        keep &= (area_of(boxes) > 0) | (area == 0)
    if not plan.upright and not fit:
        # The hull of a slanted box can reach into the picture while the object lies wholly outside it.
        back = _hull(xp, geometry.output_to_layer(_four_corners(xp, boxes)))
        keep &= area_of(clipped(xp, back, in_layer[0], in_layer[1])) > 0
    return Moved(placed, boxes, keep)


def _has_partial_layers(plan: Plan) -> bool:
    rect = plan.layers["rect"][:, 1:]
    return bool(plan.box_rule.min_inside or np.any(rect[..., 2:] - rect[..., :2] < plan.images["size"][:, None]))
