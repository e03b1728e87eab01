"""Oriented boxes, in the form that Ultralytics trains on."""

import numpy as np

from gpumosaic.arrays import Array
from gpumosaic.labels.outlines import OUTPUT_RECT, SOURCE_RECT, Fitter, views_of
from gpumosaic.labels.table import Labels
from gpumosaic.plan import Plan
from gpumosaic.plan.geometry import Geometry

QUARTER_TURN = np.float32(np.pi / 2)
EVERYWHERE = np.array([-1, -1, 1, 1]) * 1e6


def oriented_boxes(fit: Fitter, plan: Plan, labels: Labels, tile: Array, row: Array) -> Array:
    """(k, 5) cx, cy, w, h as fractions of the output, with w >= h in pixels, and w's angle in [-pi/4, 3pi/4)."""
    assert labels.rings
    xp, views = labels.xp, views_of(plan, labels, whole_output=False)
    if plan.box_rule.keeps_all:  # an evaluation scores against whole boxes, overhang and all
        views[:, SOURCE_RECT] = views[:, OUTPUT_RECT] = EVERYWHERE
    fitted = fit(labels.rings, xp.asarray(views), tile, row, xp.full(len(row), True), True)
    centre, first, second, size = fitted[:2], fitted[2], fitted[3], Geometry(plan, xp, tile).size
    angle = xp.where(first < second, fitted[4] + QUARTER_TURN, fitted[4])
    angle = (angle + QUARTER_TURN / 2) % (2 * QUARTER_TURN) - QUARTER_TURN / 2
    sides = xp.stack([xp.maximum(first, second), xp.minimum(first, second)])
    return xp.concatenate([centre / size, sides / size, angle[None]]).T
