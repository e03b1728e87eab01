"""Each surviving object's row in its batch, for every column of the labels."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gpumosaic.arrays import Array, to_host
from gpumosaic.datasets.instances import starts_from_counts
from gpumosaic.labels.boxes import Moved, move_boxes
from gpumosaic.labels.keypoints import move_keypoints
from gpumosaic.labels.oriented import oriented_boxes
from gpumosaic.labels.outlines import Fitter, shapes_of
from gpumosaic.labels.table import Labels
from gpumosaic.plan import Plan


@dataclass(frozen=True)
class Packed:
    """The labels of several steps. Step s has a row for each of its images x widths[s], from row_starts[s] on."""

    per_object: Mapping[str, Array]  # whole numbers are padded with -1, and others with 0
    per_image: Mapping[str, Array]
    host_counts: np.ndarray
    image_starts: list[int]
    row_starts: list[int]
    widths: list[int]

    def shapes(self, step: int) -> dict[str, tuple[int, ...]]:
        """Of that step's columns, those of the images first."""
        images, width = self.image_starts[step + 1] - self.image_starts[step], self.widths[step]
        per_object = {name: (images, width, *table.shape[1:]) for name, table in self.per_object.items()}
        return dict.fromkeys(self.per_image, (images,)) | per_object

    def views(self, step: int) -> dict[str, Array]:
        images, rows = slice(*self.image_starts[step : step + 2]), slice(*self.row_starts[step : step + 2])
        shapes, views = self.shapes(step), {name: table[images] for name, table in self.per_image.items()}
        return views | {name: table[rows].reshape(shapes[name]) for name, table in self.per_object.items()}


def _survivors(plan: Plan, labels: Labels, moved: Moved) -> tuple[Array, np.ndarray]:
    """The objects that stay, image by image, and how many each image has."""
    xp, keep = labels.xp, moved.keep
    kept_before = xp.concatenate([xp.zeros(1, np.int64), keep.cumsum()])
    kept_at_image = kept_before[xp.asarray(moved.placed.image_starts.copy())]
    counts = np.diff(to_host(kept_at_image))  # waits for this thread's stream
    place = kept_before[:-1]
    if (cap := plan.box_rule.max_count) is not None:
        # Start the list at a random box, or the same objects would be lost in every epoch.
        image = moved.placed.tile // math.prod(plan.tiles.shape[1:])
        turn = xp.asarray(plan.images["seed"] * (counts > cap).astype(np.int64))
        rank = (place - kept_at_image[image] + turn[image]) % xp.asarray(np.maximum(counts, 1))[image]
        keep, counts = keep & (rank < cap), np.minimum(counts, cap)
        place = xp.asarray(starts_from_counts(counts))[image] + rank
    total = int(counts.sum())
    chosen = xp.zeros(total + 1, np.int64)
    chosen[xp.where(keep, place, total)] = xp.arange(len(keep))  # the rejected all land in one extra place
    return chosen[:total], counts


def _columns(plan: Plan, labels: Labels, moved: Moved, chosen: Array, fit: Fitter) -> dict[str, Array]:
    """(survivors, ...) each."""
    xp, boxes = labels.xp, moved.boxes.take(chosen, axis=2)
    tile, row = moved.placed.tile[chosen], moved.placed.row[chosen]
    sizes = xp.asarray(np.ascontiguousarray(plan.images["size"].T, np.float32))
    size = sizes.take(tile // math.prod(plan.tiles.shape[1:]), axis=1)
    columns = {name: column.take(row, axis=0) for name, column in labels.columns.items()}
    columns["boxes"] = xp.concatenate([(boxes[0] + boxes[1]) / (2 * size), (boxes[1] - boxes[0]) / size]).T
    if labels.task == "pose":
        columns["keypoints"] = move_keypoints(plan, labels, tile, row)
    elif labels.task == "obb":
        columns["oriented_boxes"] = oriented_boxes(fit, plan, labels, tile, row)
    elif labels.task == "segment":
        columns["shape_views"], columns["shape_rows"] = shapes_of(plan, labels, tile, row, boxes)
    return columns


def pack(plan: Plan, labels: Labels, fit: Fitter, step_starts: np.ndarray, indices: np.ndarray) -> Packed:
    """Move the labels, and pad each step to its largest count. Step s begins at image step_starts[s]."""
    xp, moved = labels.xp, move_boxes(plan, labels, fit)
    chosen, counts = _survivors(plan, labels, moved)
    step_sizes = np.diff(step_starts)
    step = np.arange(len(step_sizes)).repeat(step_sizes)
    widths = np.ones(len(step_sizes), np.int64)
    np.maximum.at(widths, step, counts)
    image_rows = starts_from_counts(widths[step])
    image = moved.placed.tile[chosen] // math.prod(plan.tiles.shape[1:])
    rows = xp.arange(len(chosen)) + xp.asarray(image_rows - starts_from_counts(counts))[image]

    per_object = {}
    for name, values in _columns(plan, labels, moved, chosen, fit).items():
        padding = -1 if values.dtype.kind == "i" else 0
        per_object[name] = xp.full((int(image_rows[-1]), *values.shape[1:]), padding, values.dtype)
        per_object[name][rows] = values
    counts = counts.astype(np.int32)
    per_image = {"counts": xp.asarray(counts), "indices": xp.asarray(np.ascontiguousarray(indices, np.int64))}
    return Packed(
        per_object, per_image, counts, step_starts.tolist(), image_rows[step_starts].tolist(), widths.tolist()
    )
