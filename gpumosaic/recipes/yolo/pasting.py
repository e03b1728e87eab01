"""Cutmix and copy-paste: confining a layer to a rectangle, or to the outlines of some of its objects."""

from dataclasses import replace

import numpy as np

from gpumosaic.labels.boxes import area_of, in_layers, move_boxes
from gpumosaic.labels.placing import place
from gpumosaic.labels.table import Labels
from gpumosaic.plan import Plan
from gpumosaic.plan.geometry import Geometry
from gpumosaic.plan.records import PASTED, copy_of


def with_cutmix(plan: Plan, labels: Labels, rects: np.ndarray) -> Plan:
    """Confine the last picture to one of `rects` that hides no box and brings one in; drop it where there is none."""
    _, depth, per_layer = plan.tiles.shape
    cut = depth - (2 if plan.stencilled else 1)  # its first layer
    drew = plan.layers["weight"][:, cut] > 0
    only_those = copy_of(plan.layers)
    only_those["weight"] *= drew[:, None]
    moved = move_boxes(replace(plan, layers=only_those), labels)
    image, layer = np.divmod(moved.placed.tile[moved.keep] // per_layer, depth)
    low, high = moved.boxes[:, :, None, moved.keep]
    overlap = (np.minimum(high, rects[2:, :, image]) - np.maximum(low, rects[:2, :, image])).clip(0).prod(axis=0)

    def in_any_box(found: np.ndarray) -> np.ndarray:
        return np.array([np.bincount(image[row], minlength=len(plan)) > 0 for row in found])

    free = ~in_any_box((overlap > 0) & (layer < cut))
    enough = (overlap > 0) & (overlap >= plan.box_rule.min_inside * (high - low).prod(axis=0))
    # The tries are drawn alike, so the first free one is as good as a random free one.
    chosen = free.argmax(axis=0), np.arange(len(plan))
    layers = copy_of(plan.layers)
    layers["rect"][drew, cut:] = rects[:, chosen[0], chosen[1]].T[drew, None]
    # The sources stay in the plan: had one been unreadable, its replacement might have decided otherwise.
    layers["weight"][:, cut:] *= (free & in_any_box(enough & (layer >= cut)))[chosen][:, None]
    return replace(plan, layers=layers)


def with_copy_paste(
    plan: Plan, labels: Labels, share: np.ndarray, seeds: np.ndarray, mirror_x: np.ndarray | None
) -> Plan:
    """Put a stencilled layer over each picture.

    It is that picture's own canvas mirrored about `mirror_x` (layers, n), or without that the matching layer in the
    second half of the plan.
    """
    from gpumosaic.recipes.yolo.candidates import choose_pasted  # Numba is slow to import

    count, depth, per_layer = plan.tiles.shape
    pictures = len(seeds)
    if mirror_x is None:
        order = np.arange(depth).reshape(2, pictures).T.ravel()
        both = replace(plan, layers=plan.layers.take(order, axis=1), tiles=plan.tiles.take(order, axis=1))
        moved = move_boxes(both, labels)
        tile, row, boxes = moved.placed.tile[moved.keep], moved.placed.row[moved.keep], moved.boxes[..., moved.keep]
        starts = (tile // per_layer).searchsorted(np.arange(count * depth + 1))
        existing, offered, offered_boxes = (
            np.stack([starts[:-1:2], starts[1::2]]),
            np.stack([starts[1::2], starts[2::2]]),
            boxes,
        )
    else:
        both, placed = _with_mirrored_layers(plan, mirror_x), place(plan, labels)
        _, boxes = in_layers(Geometry(plan, np, placed.tile), labels, placed)
        shown = area_of(boxes) > 0
        tile, row, boxes = placed.tile[shown], placed.row[shown], boxes[..., shown]
        starts = (tile // per_layer).searchsorted(np.arange(count * depth + 1))
        existing = offered = np.stack([starts[:-1], starts[1:]])
        offered_boxes = boxes.copy()
        offered_boxes[:, 0] = 2 * mirror_x.T.ravel()[tile // per_layer] - boxes[::-1, 0]
        tile = tile + (tile // per_layer + 1) * per_layer  # the same tile of the mirrored layer
    chosen = choose_pasted(
        _by_box(boxes), existing, _by_box(offered_boxes), offered, share.repeat(pictures), seeds.T.ravel()
    )
    pasted = np.empty(chosen.sum(), PASTED)
    (pasted["image"], pasted["slot"]), pasted["object"] = np.divmod(tile[chosen], 2 * pictures * per_layer), row[chosen]
    return replace(both, stencilled=tuple(range(1, 2 * pictures, 2)), pasted=pasted)


def _by_box(boxes: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(boxes.reshape(4, -1).T, np.float32)


def _with_mirrored_layers(plan: Plan, mirror_x: np.ndarray) -> Plan:
    layers = plan.layers.repeat(2, axis=1)
    to_layer = layers["to_layer"][:, 1::2]
    to_layer[..., :3] = 2 * mirror_x.T[..., None] * to_layer[..., 6:] - to_layer[..., :3]
    return replace(plan, layers=layers, tiles=plan.tiles.repeat(2, axis=1))
