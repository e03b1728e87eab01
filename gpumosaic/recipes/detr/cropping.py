"""SSD's random crop, which tries windows until one overlaps a box enough."""

import numpy as np

from gpumosaic.machine.compiled import compiled
from gpumosaic.sampling.scalar_draws import uniform

LEAST_IOUS = (0.0, 0.1, 0.3, 0.5, 0.7, 0.9)
CHOICES = len(LEAST_IOUS) + 1  # the last leaves the image whole
TRIES = 40


@compiled()
def _suits(left: float, top: float, width: float, height: float, corners: np.ndarray, least_iou: float) -> bool:
    for box in range(corners.shape[1]):
        x0, y0, x1, y1 = corners[0, box], corners[1, box], corners[2, box], corners[3, box]
        if left < (x0 + x1) / 2 < left + width and top < (y0 + y1) / 2 < top + height:
            shared = (min(x1, left + width) - max(x0, left)) * (min(y1, top + height) - max(y0, top))
            if shared >= least_iou * (width * height + (x1 - x0) * (y1 - y0) - shared):
                return True
    return False


@compiled()
def _crop(window: np.ndarray, corners: np.ndarray, seed: int, least_side: float) -> None:
    full_width, full_height, counter = window[2] - window[0], window[3] - window[1], 0
    while True:
        choice = int(uniform(seed, counter) * CHOICES)
        if choice == CHOICES - 1:
            return
        for attempt in range(TRIES):
            at = counter + 1 + 4 * attempt
            width = np.floor(full_width * (least_side + (1 - least_side) * uniform(seed, at)))
            height = np.floor(full_height * (least_side + (1 - least_side) * uniform(seed, at + 1)))
            left = window[0] + np.floor((full_width - width) * uniform(seed, at + 2))
            top = window[1] + np.floor((full_height - height) * uniform(seed, at + 3))
            if 0 < height <= 2 * width <= 4 * height and _suits(left, top, width, height, corners, LEAST_IOUS[choice]):
                window[0], window[1], window[2], window[3] = left, top, left + width, top + height
                return
        counter += 1 + 4 * TRIES


@compiled()
def crop_windows(
    windows: np.ndarray, corners: np.ndarray, first: np.ndarray, stop: np.ndarray, seeds: np.ndarray, least_side: float
) -> None:
    """Narrow `windows` (4, n) in place. Image i has the boxes `first[i]` to `stop[i]`; with none it stays whole."""
    for image in range(len(first)):
        if first[image] < stop[image]:
            _crop(windows[:, image], corners[:, first[image] : stop[image]], seeds[image], least_side)
