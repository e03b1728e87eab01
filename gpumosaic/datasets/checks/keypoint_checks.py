"""The checks of keypoints, on all of them at once."""

import numpy as np

from gpumosaic.datasets.checks.rows import PIXELS_REMEDY, Rows
from gpumosaic.datasets.limits import MAX_OVERHANG
from gpumosaic.datasets.problems import summarise
from gpumosaic.errors import DatasetError

_MISSING = -1  # what many tools write for each value of a missing keypoint


def gather_keypoints(rows: Rows, kpt_shape: tuple[int, int]) -> np.ndarray:
    """(rows, K, 3) x, y as fractions of the image and v, unchecked. Where the labels have no v, it is 1."""
    objects = rows.draft.objects
    owners = np.frombuffer(objects.keypoint_rows, np.int64)
    keypoints = np.zeros((len(rows), kpt_shape[0], 3), np.float32)
    keypoints[owners, :, 2] = 1
    keypoints[owners, :, : kpt_shape[1]] = np.frombuffer(objects.keypoints, np.float32).reshape(-1, *kpt_shape)
    keypoints[:, :, :2] /= rows.units().clip(1)[:, None]
    return keypoints


def check_keypoints(rows: Rows, keypoints: np.ndarray) -> None:
    """Clamp the keypoints in place, and give v = 0 to each that is missing or outside. No row is lost for them."""
    positions, flags = keypoints[:, :, :2], keypoints[:, :, 2]
    bare = np.ones(len(rows), bool)
    bare[np.frombuffer(rows.draft.objects.keypoint_rows, np.int64)] = False
    rows.report(bare, "the object has a box but no keypoints", "They count as unlabelled: add them.")

    claimed = ~(flags <= 0)  # which NaN is too
    finite = np.isfinite(keypoints).all(axis=2)
    remedy = "It counts as unlabelled. Write 0 0 0 for a missing keypoint."
    rows.report((claimed & ~finite).any(axis=1), "a keypoint is not a finite number", remedy)
    far = ((positions > 1 + MAX_OVERHANG) | (positions < _MISSING)).any(axis=2)
    remedy = "It counts as unlabelled. " + ("Mend it." if rows.draft.notation.pixels else PIXELS_REMEDY)
    rows.report((claimed & finite & far).any(axis=1), "a keypoint lies far outside its image", remedy)

    inside = ((positions >= 0) & (positions <= 1)).all(axis=2)
    flags[~(claimed & finite & inside)] = 0
    positions[:] = np.nan_to_num(positions).clip(0, 1)
    if rows.good.any() and not flags[rows.good].any() and not rows.draft.options.unlabelled:
        raise DatasetError(
            f"{rows.draft.source}: task='pose' needs keypoints, and no labelled one lies within its image. Check their "
            f"unit, or leave the task out to train on the boxes.{summarise(rows.draft.problems)}"
        )
