"""The checks that the boxes of every format go through, on all boxes at once."""

from collections.abc import Callable

import numpy as np

from gpumosaic.datasets.checks.draft import BOX, CLASS, PLACE, ROW_LENGTH
from gpumosaic.datasets.checks.rows import PIXELS_REMEDY, Rows
from gpumosaic.datasets.geometry.boxes import as_corners
from gpumosaic.datasets.limits import MAX_CLASSES, MAX_OVERHANG

_ROUNDING = 0.01  # how far a normalised value may stray from 0..1
_SMALLEST_SIDE = 1e-7  # of the image; below it float32 cannot tell a box's edges apart


def check_boxes(rows: Rows, geometry_of: Callable[[int], bytes] | None) -> np.ndarray:
    """Every row as clipped, normalised cx, cy, w, h. Rows with one box are copies unless `geometry_of` differs."""
    values, notation = rows.table[:, BOX], rows.draft.notation
    corners = as_corners(values, notation.box_format)
    corners[rows.hulled] = values[rows.hulled]
    low, high = corners[:, :2].copy(), corners[:, 2:].copy()

    rows.reject_not_finite(rows.table)
    _check_classes(rows)
    flat = _either(high - low < _SMALLEST_SIDE)
    rows.reject(flat, "the box has no area", "Give it a positive width and height, or delete it.")
    if notation.pixels:
        tiny = ~_either((high > 1 + _ROUNDING) | (low < -_ROUNDING))
        remedy = "If these are fractions of the image, multiply them by its width and height."
        rows.reject(tiny, "the box lies within the image's first pixel", remedy)
        units = rows.units()
        low, high = low / units, high / units
        rows.reject(_overhanging(rows, low, high), "the outline reaches far outside its image", "Mend its points.")
    else:
        outside = (values < -_ROUNDING) | (values > 1 + _ROUNDING)
        stray = (_either(outside[:, :2] | outside[:, 2:]) & ~rows.outlined) | _overhanging(rows, low, high)
        rows.reject(stray, "a coordinate is outside 0..1", PIXELS_REMEDY)
        rows.reject(~_either(low + high != 0), "the box is centred on 0, 0, darknet's mark for no box", "Delete it.")

    whole_area = np.prod(high - low, axis=1)
    low, high = low.clip(0, 1), high.clip(0, 1)
    sides = high - low
    rows.reject(_either(sides < _SMALLEST_SIDE), "the box lies outside its image", "Mend it, or delete it.")
    rows.reject(_repeats(rows.table, geometry_of), "the box is given twice", "It counts once; delete the copy.")
    remedy = "It is kept, clipped to the image. Check the order and unit of the coordinates."
    rows.report(np.prod(sides, axis=1) < whole_area / 2, "most of the box lies outside its image", remedy)
    return np.concatenate([(low + high) / 2, sides], axis=1, dtype=np.float32)


def _check_classes(rows: Rows) -> None:
    classes, names = rows.table[:, CLASS], rows.draft.names
    rows.reject((classes < 0) | (classes != np.floor(classes)), "the class is not a whole number from 0 up", "Mend it.")
    if names is None:
        rows.reject(classes >= MAX_CLASSES, f"the class is over the limit of {MAX_CLASSES:,} classes", "Renumber it.")
    else:
        remedy = "Classes count from 0: mend the class, or add its name."
        rows.reject(classes >= len(names), f"the class is outside 0..{len(names) - 1}", remedy)


def _overhanging(rows: Rows, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """An outline may leave its image, as oriented boxes often do, but only so far."""
    if not rows.outlined.any():
        return rows.outlined
    return rows.outlined & _either((low < -MAX_OVERHANG) | (high > 1 + MAX_OVERHANG))


def _either(pairs: np.ndarray) -> np.ndarray:
    return pairs[:, 0] | pairs[:, 1]


def _repeats(table: np.ndarray, geometry_of: Callable[[int], bytes] | None) -> np.ndarray:
    """Which rows say what an earlier row says. Only rows that share a checksum are compared in full."""
    columns = [column for column in range(ROW_LENGTH) if column != PLACE]
    checksum = np.zeros(len(table))
    for column in columns:
        checksum = checksum * np.pi + table[:, column]
    _, group, counts = np.unique(checksum, return_inverse=True, return_counts=True)
    suspects = np.flatnonzero(counts[group] > 1)
    compared = table[suspects][:, columns]
    if geometry_of:
        first_with: dict[bytes, int] = {}
        kinds = [first_with.setdefault(geometry_of(row), row) for row in suspects.tolist()]
        compared = np.column_stack([compared, kinds])
    _, firsts = np.unique(compared, axis=0, return_index=True)
    repeated = np.zeros(len(table), bool)
    repeated[np.delete(suspects, firsts)] = True
    return repeated
