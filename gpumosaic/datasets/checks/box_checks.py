"""The checks that the boxes of every format go through, on all boxes at once."""

import numpy as np

from gpumosaic.datasets.checks.draft import Draft
from gpumosaic.datasets.dataset import BoxFormat
from gpumosaic.datasets.limits import MAX_CLASSES

IMAGE, PLACE, CLASS, BOX = 0, 1, 2, slice(3, 7)  # the columns of Draft.rows
ROW_LENGTH = 7
_ROUNDING = 0.01  # how far a normalised value may stray from 0..1
_SMALLEST_SIDE = 1e-7  # of the image; below it float32 cannot tell a box's edges apart
_PIXELS_REMEDY = "If these are pixels, divide x and w by the image's width, y and h by its height."


def check_boxes(draft: Draft, rows: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Report each bad row once. Return which rows are good, and every row as clipped, normalised cx, cy, w, h."""
    classes, values = rows[:, CLASS], rows[:, BOX]
    good = np.ones(len(rows), bool)

    def report(faulty: np.ndarray, cause: str, remedy: str, keep: bool = False) -> None:
        note = draft.report_row if keep else draft.reject_row
        for image, place, class_, *box in rows[faulty & good].tolist():
            note(int(image), int(place), cause, remedy, f"class {class_:g}, box {' '.join(f'{v:g}' for v in box)}")
        if not keep:
            good[faulty] = False

    with np.errstate(invalid="ignore", over="ignore"):
        low, high = _corners(values, draft.box_format)
        report(~np.isfinite(rows).all(axis=1), "a value is not a finite number", "Mend the tool that wrote it.")
        report((classes < 0) | (classes != np.floor(classes)), "the class is not a whole number from 0 up", "Mend it.")
        if draft.names is None:
            report(classes >= MAX_CLASSES, f"the class is over the limit of {MAX_CLASSES:,} classes", "Renumber it.")
        else:
            cause = f"the class is outside 0..{len(draft.names) - 1}"
            report(classes >= len(draft.names), cause, "Classes count from 0: mend the class, or add its name.")
        flat = _either(high - low < _SMALLEST_SIDE)
        report(flat, "the box has no area", "Give it a positive width and height, or delete it.")
        if draft.pixels:
            report(
                ~_either((high > 1 + _ROUNDING) | (low < -_ROUNDING)),
                "the box lies within the image's first pixel",
                "If these are fractions of the image, multiply them by its width and height.",
            )
            image_sizes = sizes[rows[:, IMAGE].astype(np.intp)]
            low, high = low / image_sizes, high / image_sizes
        else:
            outside = (values < -_ROUNDING) | (values > 1 + _ROUNDING)
            report(_either(outside[:, :2] | outside[:, 2:]), "a coordinate is outside 0..1", _PIXELS_REMEDY)
            report(~_either(low + high != 0), "the box is centred on 0, 0, darknet's mark for no box", "Delete it.")
        whole_area = np.prod(high - low, axis=1)
        low, high = low.clip(0, 1), high.clip(0, 1)
        sides = high - low
        report(_either(sides < _SMALLEST_SIDE), "the box lies outside its image", "Mend it, or delete it.")
        report(_repeats(rows), "the box is given twice", "It counts once; delete the copy.")
        remedy = "It is kept, clipped to the image. Check the order and unit of the coordinates."
        report(np.prod(sides, axis=1) < whole_area / 2, "most of the box lies outside its image", remedy, keep=True)
        return good, np.concatenate([(low + high) / 2, sides], axis=1, dtype=np.float32)


def _either(pairs: np.ndarray) -> np.ndarray:
    return pairs[:, 0] | pairs[:, 1]


def _corners(values: np.ndarray, box_format: BoxFormat) -> tuple[np.ndarray, np.ndarray]:
    first, second = values[:, :2], values[:, 2:]
    if box_format == "cxcywh":
        return first - second / 2, first + second / 2
    return first, (first + second if box_format == "xywh" else second)


def _repeats(rows: np.ndarray) -> np.ndarray:
    """Which rows say what an earlier row says. Only rows that share a checksum are compared in full."""
    columns = [column for column in range(ROW_LENGTH) if column != PLACE]
    checksum = np.zeros(len(rows))
    for column in columns:
        checksum = checksum * np.pi + rows[:, column]
    _, group, counts = np.unique(checksum, return_inverse=True, return_counts=True)
    suspects = np.flatnonzero(counts[group] > 1)
    _, firsts = np.unique(rows[suspects][:, columns], axis=0, return_index=True)
    repeated = np.zeros(len(rows), bool)
    repeated[np.delete(suspects, firsts)] = True
    return repeated
