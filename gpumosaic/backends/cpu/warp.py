"""Resampling one tile's source with OpenCV, for its visible pixels only."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

Rect = tuple[int, int, int, int]
BILINEAR = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP


class Source:
    """A place for a decoded (h, w, 3) image, filled by a worker."""

    __slots__ = ("pixels",)
    pixels: np.ndarray


def _crop(pixels: np.ndarray, clamp: Sequence[float]) -> tuple[np.ndarray, int, int]:
    """What the tile may see, and where that starts in the source. Repeating its edges gives everything beyond."""
    x0, y0, x1, y1 = map(int, clamp)
    height, width, _ = pixels.shape
    left, top = max(x0, 0), max(y0, 0)
    inside = pixels[top : max(y1, 0), left : max(x1, 0)]
    padded = y0 < 0, y1 > height, x0 < 0, x1 > width
    if not any(padded):
        return inside, left, top
    mean = [int(total / (width * height) + 0.5) for total in cv2.sumElems(pixels)[:3]]
    if not inside.size:
        return np.full((2, 2, 3), mean, np.uint8), 0, 0
    above, below, before, after = map(int, padded)
    framed = cv2.copyMakeBorder(inside, above, below, before, after, cv2.BORDER_CONSTANT, value=mean)
    return framed, left - before, top - above


def upright_area(rect: Sequence[float], to_layer: Sequence[float], bounds: Rect) -> Rect:
    """The output pixels within `bounds` whose centres fall in a layer's `rect`."""
    scale_x, _, shift_x, _, scale_y, shift_y, *_ = to_layer
    x0, x1 = math.ceil((rect[0] - shift_x) / scale_x - 0.5), math.ceil((rect[2] - shift_x) / scale_x - 0.5)
    y0, y1 = math.ceil((rect[1] - shift_y) / scale_y - 0.5), math.ceil((rect[3] - shift_y) / scale_y - 0.5)
    left, top, right, bottom = bounds
    return max(min(x0, x1), left), max(min(y0, y1), top), min(max(x0, x1), right), min(max(y0, y1), bottom)


def warp_upright(out: np.ndarray, x: int, y: int, tile: np.void, to_layer: Sequence[float], source: Source) -> None:
    """Fill `out`, whose first pixel is output pixel (x, y)."""
    crop, left, top = _crop(source.pixels, tile["clamp"].tolist())
    scale_x, scale_y, shift_x, shift_y = tile["to_source"].tolist()
    # OpenCV puts pixel centres on whole numbers, hence the halves.
    first_x = ((x + 0.5) * to_layer[0] + to_layer[2]) * scale_x + shift_x - left - 0.5
    first_y = ((y + 0.5) * to_layer[4] + to_layer[5]) * scale_y + shift_y - top - 0.5
    matrix = np.array([[to_layer[0] * scale_x, 0, first_x], [0, to_layer[4] * scale_y, first_y]])
    cv2.warpAffine(crop, matrix, out.shape[1::-1], dst=out, flags=BILINEAR, borderMode=cv2.BORDER_REPLICATE)


def slanted_area(rect: Sequence[float], to_layer: Sequence[float], bounds: Rect) -> tuple[Rect, np.ndarray] | None:
    """As `upright_area` for any homography: the enclosing rectangle with a mask, or None if no pixel is covered."""
    left, top, right, bottom = bounds
    x, y, w = np.reshape(to_layer, (3, 3))
    # Each side of the tile is a half-plane of the output, and so cuts each row of pixels at one point.
    sides = np.array([x - rect[0] * w, rect[2] * w - x, y - rect[1] * w, rect[3] * w - y])
    slope = np.where(np.abs(sides[:, :1]) < 1e-12, 1e-12, sides[:, :1])
    crossing = np.ceil(-(sides[:, 1:2] * (np.arange(top, bottom) + 0.5) + sides[:, 2:]) / slope - 0.5)
    start = np.where(slope > 0, crossing, left).max(axis=0).clip(left, right).astype(np.int16)
    stop = np.where(slope < 0, crossing, right).min(axis=0).clip(left, right).astype(np.int16)
    covered = np.flatnonzero(start < stop)
    if not len(covered):
        return None
    rows = slice(int(covered[0]), int(covered[-1]) + 1)
    x0, x1 = int(start[covered].min()), int(stop[covered].max())
    columns = np.arange(x0, x1, dtype=np.int16)
    mask = (columns >= start[rows, None]) & (columns < stop[rows, None])
    return (x0, top + rows.start, x1, top + rows.stop), mask.view(np.uint8)


def warp_slanted(area: Rect, tile: np.void, to_layer: Sequence[float], source: Source) -> np.ndarray:
    x0, y0, x1, y1 = area
    crop, left, top = _crop(source.pixels, tile["clamp"].tolist())
    scale_x, scale_y, shift_x, shift_y = tile["to_source"].tolist()
    to_crop = np.array([[scale_x, 0, shift_x - left - 0.5], [0, scale_y, shift_y - top - 0.5], [0, 0, 1]])
    matrix = to_crop @ np.reshape(to_layer, (3, 3)) @ np.array([[1, 0, x0 + 0.5], [0, 1, y0 + 0.5], [0, 0, 1]])
    size = x1 - x0, y1 - y0
    if to_layer[6] or to_layer[7]:
        return cv2.warpPerspective(crop, matrix, size, flags=BILINEAR, borderMode=cv2.BORDER_REPLICATE)
    return cv2.warpAffine(crop, matrix[:2] / matrix[2, 2], size, flags=BILINEAR, borderMode=cv2.BORDER_REPLICATE)
