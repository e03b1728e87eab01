"""Box arithmetic for NumPy and CuPy alike: the maps that move the pixels move the labels.

All boxes of a plan lie in flat arrays, coordinate first. Shapes are known on the host and rejected boxes are masked,
so only `pad_boxes` reads from the device, once for many steps.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpumosaic.arrays import Array, to_host
from gpumosaic.labels.table import Labels
from gpumosaic.plan.records import NO_SOURCE, Plan, invert_homography

HORIZON = 1e-4  # a corner behind a perspective's horizon is taken to lie just before it, far outside the picture
ROUNDING = 1e-4  # allowance on a share of an area


@dataclass(frozen=True)
class MovedBoxes:
    """Every box of every tile, ordered by image."""

    low: Array  # (2, boxes) output pixels
    high: Array
    keep: Array  # (boxes,) bool
    tile: Array  # (boxes,) index into the plan's flattened tiles
    label: Array  # (boxes,) index into the labels
    image_starts: np.ndarray  # (images + 1,)


@dataclass(frozen=True)
class PaddedBoxes:
    """The boxes of several steps. Step s has images x widths[s] rows, from starts[s] on."""

    boxes: Array  # (rows, 4) cx, cy, w, h in 0..1
    classes: Array
    track_ids: Array
    counts: Array  # (images,)
    host_counts: np.ndarray
    widths: list[int]
    starts: list[int]


def _spread(xp: Any, vectors: np.ndarray, owner: Array) -> Array:
    """A host table (owners, k) as (k, boxes) on the device."""
    return xp.asarray(np.ascontiguousarray(vectors.T)).take(owner, axis=1)


def _clipped(xp: Any, low: Array, high: Array, start: Array, stop: Array) -> tuple[Array, Array]:
    return xp.minimum(xp.maximum(low, start), stop), xp.minimum(xp.maximum(high, start), stop)


def _area(low: Array, high: Array) -> Array:
    sides = high - low
    return sides[0] * sides[1]


def _unmapped(xp: Any, low: Array, high: Array, scale_and_shift: Array) -> tuple[Array, Array]:
    scale, shift = scale_and_shift[:2], scale_and_shift[2:]
    one, other = (low - shift) / scale, (high - shift) / scale
    return xp.minimum(one, other), xp.maximum(one, other)


def _hull(xp: Any, low: Array, high: Array, homography: Array) -> tuple[Array, Array]:
    x, y = xp.stack([low[0], high[0], low[0], high[0]]), xp.stack([low[1], low[1], high[1], high[1]])
    matrix = homography.reshape(3, 3, 1, x.shape[1])
    mapped = matrix[:, 0] * x + matrix[:, 1] * y + matrix[:, 2]  # (3, corners, boxes)
    points = mapped[:2] / xp.maximum(mapped[2], HORIZON)
    return points.min(axis=1), points.max(axis=1)


def move_boxes(plan: Plan, labels: Labels) -> MovedBoxes:
    xp, rule = labels.xp, plan.box_rule
    tiles, layers = plan.tiles.reshape(-1), plan.layers.reshape(-1)
    _, layer_count, tile_count = plan.tiles.shape
    source = tiles["source"].astype(np.int64)
    first = labels.starts[source]
    counts = (labels.starts[source + 1] - first) * ((source != NO_SOURCE) & (layers["weight"] > 0).repeat(tile_count))
    tile_starts = np.concatenate([[0], counts.cumsum()])
    tile = xp.asarray(np.arange(len(tiles), dtype=np.int32).repeat(counts)).astype(np.int64)
    label = xp.asarray(first - tile_starts[:-1])[tile] + xp.arange(len(tile))
    layer = tile // tile_count

    corners = labels.corners.take(label, axis=1)
    low, high = _unmapped(xp, corners[:2], corners[2:], _spread(xp, tiles["to_source"], tile))
    whole_area = _area(low, high)
    clip = _spread(xp, tiles["box_clip"], tile)
    layer_low, layer_high = _clipped(xp, low, high, clip[:2], clip[2:])
    layer_area = _area(layer_low, layer_high)

    if plan.upright:
        low, high = _unmapped(xp, layer_low, layer_high, _spread(xp, layers["to_layer"][:, [0, 4, 2, 5]], layer))
    else:
        to_output = np.array(invert_homography(layers["to_layer"].T.astype(np.float64)), np.float32)
        low, high = _hull(xp, layer_low, layer_high, _spread(xp, to_output.T, layer))
    size = _spread(xp, plan.images["size"].astype(np.float32), layer // layer_count)
    low, high = _clipped(xp, low, high, 0, size)

    sides = high - low
    short, area = xp.minimum(sides[0], sides[1]), sides[0] * sides[1]
    keep = (short > rule.min_side) & (area >= layer_area * xp.asarray(layers["min_area"].copy())[layer])
    if rule.max_aspect < math.inf:
        keep &= xp.maximum(sides[0], sides[1]) < rule.max_aspect * short
    if rule.min_visibility:
        keep &= layer_area >= (rule.min_visibility - ROUNDING) * whole_area
    if rule.min_inside:
        rect = _spread(xp, layers["rect"], layer)
        low, high = _clipped(xp, low, high, rect[:2], rect[2:])
        keep &= _area(low, high) >= rule.min_inside * area
    if not plan.upright:
        # The hull of a slanted box can reach into the picture while the object lies wholly outside it.
        back_low, back_high = _hull(xp, low, high, _spread(xp, layers["to_layer"], layer))
        keep &= _area(*_clipped(xp, back_low, back_high, layer_low, layer_high)) > 0
    return MovedBoxes(low, high, keep, tile, label, tile_starts[:: layer_count * tile_count])


def pad_boxes(plan: Plan, labels: Labels, step_starts: np.ndarray) -> PaddedBoxes:
    """Move the boxes, and pad each step to its largest count. Step s begins at image step_starts[s]."""
    xp, moved = labels.xp, move_boxes(plan, labels)
    image = moved.tile // math.prod(plan.tiles.shape[1:])
    kept_before = xp.concatenate([xp.zeros(1, np.int64), moved.keep.cumsum()])
    kept_at_image = kept_before[xp.asarray(moved.image_starts.copy())]
    keep, rank = moved.keep, kept_before[:-1] - kept_at_image[image]
    counts = np.diff(to_host(kept_at_image))  # waits for this thread's stream
    if (cap := plan.box_rule.max_count) is not None:
        # Start the list at a random box, or the same objects would be lost in every epoch.
        turn = xp.asarray(plan.images["seed"] * (counts > cap).astype(np.int64))
        rank = (rank + turn[image]) % xp.asarray(np.maximum(counts, 1))[image]
        keep, counts = keep & (rank < cap), np.minimum(counts, cap)

    step_sizes = np.diff(step_starts)
    step = np.arange(len(step_sizes)).repeat(step_sizes)
    widths = np.ones(len(step_sizes), np.int64)
    np.maximum.at(widths, step, counts)
    image_rows = np.concatenate([[0], widths[step].cumsum()])
    spare = int(image_rows[-1])  # rejected boxes all land in one extra row
    row = xp.where(keep, xp.asarray(image_rows)[image] + rank, spare)

    size = _spread(xp, plan.images["size"].astype(np.float32), image)
    boxes = xp.zeros((spare + 1, 4), np.float32)
    classes, track_ids = xp.full(spare + 1, -1, np.int32), xp.full(spare + 1, -1, np.int32)
    boxes[row] = xp.concatenate([(moved.low + moved.high) / (2 * size), (moved.high - moved.low) / size]).T
    classes[row] = labels.classes[moved.label]
    track_ids[row] = labels.track_ids[moved.label]
    counts = counts.astype(np.int32)
    starts = image_rows[step_starts].tolist()
    return PaddedBoxes(boxes, classes, track_ids, xp.asarray(counts), counts, widths.tolist(), starts)
