"""The checks of polygons, masks and oriented boxes, on all outlines at once."""

from dataclasses import replace

import numpy as np

from gpumosaic.arrays import corners_of
from gpumosaic.datasets.checks.draft import BOX, PLACE
from gpumosaic.datasets.checks.rows import Rows
from gpumosaic.datasets.geometry.boxes import are_convex, least_rectangle
from gpumosaic.datasets.geometry.run_lengths import Rings, RunLengths, trace
from gpumosaic.datasets.instances import Outlines, blocks_of, starts_from_counts
from gpumosaic.datasets.limits import MAX_POINTS_PER_OBJECT
from gpumosaic.datasets.options import OUTLINE_TASKS
from gpumosaic.datasets.problems import summarise
from gpumosaic.errors import DatasetError

_THINNEST = 4e-6  # of the image: what rounding to six decimals makes of a straight line
_RING_OF_CORNERS = [[0, 1], [2, 1], [2, 3], [0, 3]]


def check_outlines(rows: Rows) -> Outlines:
    """Every row's outline as fractions of its image, with no ring where it has none. Sets the boxes that are hulls."""
    task = rows.draft.options.task
    _trace_masks(rows)
    outlines = _gathered(rows)
    rows.outlined = np.diff(outlines.ring_starts) > 0
    hulled = rows.outlined & np.isnan(rows.table[:, BOX]).all(axis=1)
    hulls = _hulls(outlines)
    rows.set_hulls(hulled, hulls * np.tile(rows.units(), 2))
    rows.reject_not_finite(hulls)

    # For detection an outline only tightens its box, which can stand in for one that is of no use.
    too_long = _point_counts(outlines) > MAX_POINTS_PER_OBJECT
    flat = rows.outlined & _are_flat(outlines, hulls)
    if task not in OUTLINE_TASKS:
        return _without_rings(outlines, too_long | flat)
    rows.reject(too_long, f"the outline is over the limit of {MAX_POINTS_PER_OBJECT:,} points", "Simplify it.")
    rows.reject(flat, "the polygon has no area", "Give it three points that are not in line, or delete it.")
    if task == "obb":
        outlines = _as_quads(outlines, rows.outlined & rows.good, rows.image_sizes[rows.images])
        rows.set_hulls(hulled & rows.good, _hulls(outlines) * np.tile(rows.units(), 2))
    return outlines


def complete_outlines(rows: Rows, outlines: Outlines, boxes: np.ndarray) -> Outlines | None:
    """The outlines that the task keeps, with its box as the ring of each good row that has none."""
    task = rows.draft.options.task
    if task not in OUTLINE_TASKS:
        polygon_rows = rows.outlined & ~rows.hulled  # a turned box is no polygon
        if not rows.good.any() or not polygon_rows[rows.good].all():
            return None
    elif rows.good.any() and not rows.outlined[rows.good].any():
        wanted = "polygons or masks" if task == "segment" else "turned boxes or polygons"
        raise DatasetError(
            f"{rows.draft.source}: task={task!r} needs {wanted}, and no usable one was found among the labels. "
            "Export them in that form, or leave the task out to train on the boxes."
            f"{summarise(rows.draft.problems)}"
        )
    else:
        rows.report(~rows.outlined, "the object has a box but no outline", "Its box stands in: draw its outline.")
    lacking = rows.good & (np.diff(outlines.ring_starts) == 0)
    if not lacking.any():
        return outlines
    stand_ins = _quad_outlines(corners_of(boxes[lacking])[:, _RING_OF_CORNERS], lacking)
    return Outlines.join([outlines, stand_ins]).take(np.arange(len(rows)) + np.where(lacking, len(rows), 0))


def _trace_masks(rows: Rows) -> None:
    """Turn the draft's masks into rings. That waits until here because only the image tells a mask's right size."""
    objects = rows.draft.objects
    for row, mask in objects.masks.items():
        if not rows.good[row]:
            continue
        image = int(rows.images[row])
        try:
            rings = _rings_of(mask, *rows.image_sizes[image].tolist())
        except ValueError as error:
            rows.good[row] = False
            place = int(rows.table[row, PLACE])
            rows.draft.reject_row(image, place, "the run-length mask is unusable", "Export it again.", str(error))
            continue
        points = rings.points if rows.draft.notation.pixels else rings.points / rows.image_sizes[image]
        objects.points.frombytes(points.astype(np.float32, copy=False).tobytes())
        objects.ring_rows.extend([row] * len(rings.lengths))
        objects.ring_lengths.frombytes(rings.lengths.tobytes())
        objects.holes.frombytes(rings.holes.tobytes())
    objects.masks.clear()


def _rings_of(mask: RunLengths, width: int, height: int) -> Rings:
    if mask.size != (height, width):
        raise ValueError(f"its size is {list(mask.size)}, but the image's [height, width] is {[height, width]}")
    rings = trace(mask)
    if not len(rings.lengths):
        raise ValueError("it has no pixel")
    return rings


def _gathered(rows: Rows) -> Outlines:
    """The draft's rings in the order of their rows, as fractions of their images."""
    objects = rows.draft.objects
    owners, lengths = np.frombuffer(objects.ring_rows, np.int64), np.frombuffer(objects.ring_lengths, np.int64)
    points = np.frombuffer(objects.points, np.float32).reshape(-1, 2)
    starts = starts_from_counts(lengths)
    if rows.draft.notation.pixels:
        units = rows.units(owners).clip(1).astype(np.float32)
        for block, members in blocks_of(starts):
            points[members] /= np.repeat(units[block], lengths[block], axis=0)
    rings = Outlines(np.arange(len(owners) + 1), starts, np.frombuffer(objects.holes, bool), points)
    if (np.diff(owners) < 0).any():
        rings = rings.take(np.argsort(owners, kind="stable"))
    return replace(rings, ring_starts=starts_from_counts(np.bincount(owners, minlength=len(rows))))


def _point_counts(outlines: Outlines) -> np.ndarray:
    return np.diff(outlines.point_starts[outlines.ring_starts])


def _over_points(operation: np.ufunc, values: np.ndarray, outlines: Outlines) -> np.ndarray:
    """Reduce a value for each point to one for each object, which is 0 for an object without points."""
    outlined = np.diff(outlines.ring_starts) > 0
    results = np.zeros(len(outlined))
    results[outlined] = operation.reduceat(values, outlines.point_starts[outlines.ring_starts[:-1][outlined]])
    return results


def _hulls(outlines: Outlines) -> np.ndarray:
    """(rows, 4) x0, y0, x1, y1."""
    return np.column_stack(
        [_over_points(extreme, axis, outlines) for extreme in (np.minimum, np.maximum) for axis in outlines.points.T]
    )


def _are_flat(outlines: Outlines, hulls: np.ndarray) -> np.ndarray:
    """The triangles that fan out from each ring's first point add up without their signs, so a figure 8 has area."""
    firsts, lengths = outlines.point_starts[:-1], np.diff(outlines.point_starts)
    doubled_areas = np.zeros(len(outlines.points), np.float32)
    for block, members in blocks_of(outlines.point_starts):
        spokes = outlines.points[members] - np.repeat(outlines.points[firsts[block]], lengths[block], axis=0)
        doubled_areas[members][1:] = np.abs(spokes[:-1, 0] * spokes[1:, 1] - spokes[:-1, 1] * spokes[1:, 0])
    total = _over_points(np.add, doubled_areas, outlines)
    return total <= _THINNEST * (hulls[:, 2:] - hulls[:, :2]).sum(axis=1)


def _without_rings(outlines: Outlines, dropped: np.ndarray) -> Outlines:
    if not dropped.any():
        return outlines
    ring_counts = np.where(dropped, 0, np.diff(outlines.ring_starts))
    return replace(outlines.take(np.flatnonzero(~dropped)), ring_starts=starts_from_counts(ring_counts))


def _as_quads(outlines: Outlines, chosen: np.ndarray, sizes: np.ndarray) -> Outlines:
    """A convex ring of four points stays as it is. Any other outline becomes its least rectangle, in pixels."""
    starts = outlines.point_starts[outlines.ring_starts]
    quads = np.zeros((len(chosen), 4, 2), np.float32)
    four = chosen & (np.diff(starts) == 4)
    quads[four] = outlines.points[starts[:-1][four, None] + np.arange(4)]
    sizes = sizes.astype(np.float32)
    for row in np.flatnonzero(chosen & ~are_convex(quads)).tolist():
        quads[row] = least_rectangle(outlines.points[starts[row] : starts[row + 1]] * sizes[row]) / sizes[row]
    return _quad_outlines(quads[chosen], chosen)


def _quad_outlines(quads: np.ndarray, owners: np.ndarray) -> Outlines:
    """The (n, 4, 2) quads as the rings of the n rows where `owners` is true."""
    points = np.ascontiguousarray(quads.reshape(-1, 2), np.float32)
    return Outlines(starts_from_counts(owners), 4 * np.arange(len(quads) + 1), np.zeros(len(quads), bool), points)
