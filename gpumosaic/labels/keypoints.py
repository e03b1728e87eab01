"""Keypoints: which stay visible, and the swap of left and right."""

import numpy as np

from gpumosaic.arrays import Array
from gpumosaic.labels.boxes import clipped
from gpumosaic.labels.table import Labels
from gpumosaic.plan import Plan, PlanError
from gpumosaic.plan.geometry import Geometry, mirrored_tiles
from gpumosaic.plan.records import ROUNDING_PX


def move_keypoints(plan: Plan, labels: Labels, tile: Array, row: Array) -> Array:
    """(k, K, 3) x and y as fractions of the output, and v: the label's, or 0 where the point is not shown."""
    assert labels.keypoints is not None
    xp, geometry = labels.xp, Geometry(plan, labels.xp, tile)
    keypoints = labels.keypoints.take(row, axis=0).transpose(1, 2, 0).copy()  # (K, 3, k)
    if labels.flip_idx is not None:
        keypoints = xp.where(geometry.mirrors, keypoints.take(xp.asarray(np.array(labels.flip_idx)), axis=0), keypoints)
    elif (mirrored_tiles(plan) & (plan.tiles["source"] >= 0)).any():
        raise PlanError(
            "The recipe mirrors images, but the dataset has no flip_idx to swap left and right keypoints: pass "
            "flip_idx= to open_dataset, or turn mirroring off."
        )
    source_size = geometry.of_tile(labels.sizes.T.take(plan.tiles["source"].ravel(), axis=0))
    in_layer = geometry.source_to_layer(keypoints[:, :2] * source_size)
    on_tile = clipped(xp, in_layer, geometry.clip[0], geometry.clip[1])
    in_output = geometry.layer_to_output(on_tile)
    in_view = clipped(xp, in_output, geometry.cover[0], geometry.cover[1])
    cut_off = (abs(in_layer - on_tile) + abs(in_output - in_view)).max(axis=1) > ROUNDING_PX
    keypoints[:, :2] = in_view / geometry.size
    keypoints[:, 2] = xp.where(cut_off, np.float32(0), keypoints[:, 2])
    return keypoints.transpose(2, 0, 1)
