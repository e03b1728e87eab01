"""Resampling one tile's source with OpenCV, for its visible pixels only."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

Rect = tuple[int, int, int, int]
BILINEAR = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
MOST_TAPS, TAP_SLACK = 64, 0.01  # of the filter, along each axis; as in kernels/render.cu


class Source:
    """A place for a decoded (h, w, 3) image, filled by a worker."""

    pixels: np.ndarray
    _mean: list[int] | None = None

    @property
    def mean(self) -> list[int]:
        if self._mean is None:
            self._mean = [int(level + 0.5) for level in cv2.mean(self.pixels)[:3]]
        return self._mean


def _taps(first: float, last: float, low: float, high: float) -> tuple[int, int]:
    """The pixels within low..high that bilinear samples from `first` to `last` read; never none."""
    start = int(min(max(min(first, last), low), high - 1) // 1)
    return start, int(min(max(max(first, last) + 2, start + 1), high) // 1)


def _crop(
    source: Source, clamp: Sequence[float], xs: Sequence[float], ys: Sequence[float]
) -> tuple[np.ndarray, int, int]:
    """What samples within these extents read, and where that starts in the source. Beyond it, its edges repeat.

    Always a copy: streaming a source into the CPU's cache is several times faster than letting the warp's gathers miss.
    """
    (x0, x1), (y0, y1) = _taps(xs[0], xs[1], clamp[0], clamp[2]), _taps(ys[0], ys[1], clamp[1], clamp[3])
    height, width, _ = source.pixels.shape
    left, top = max(x0, 0), max(y0, 0)
    inside = source.pixels[top : max(y1, 0), left : max(x1, 0)]
    if not inside.size:
        return np.full((2, 2, 3), source.mean, np.uint8), 0, 0
    above, below, before, after = int(y0 < 0), int(y1 > height), int(x0 < 0), int(x1 > width)
    if not (above or below or before or after):
        return inside.copy(), left, top
    framed = cv2.copyMakeBorder(inside, above, below, before, after, cv2.BORDER_CONSTANT, value=source.mean)
    return framed, left - before, top - above


def upright_area(rect: Sequence[float], to_layer: Sequence[float], bounds: Rect) -> Rect:
    """The output pixels within `bounds` whose centres fall in a layer's `rect`."""
    scale_x, _, shift_x, _, scale_y, shift_y, *_ = to_layer
    x0, x1 = math.ceil((rect[0] - shift_x) / scale_x - 0.5), math.ceil((rect[2] - shift_x) / scale_x - 0.5)
    y0, y1 = math.ceil((rect[1] - shift_y) / scale_y - 0.5), math.ceil((rect[3] - shift_y) / scale_y - 0.5)
    left, top, right, bottom = bounds
    return max(min(x0, x1), left), max(min(y0, y1), top), min(max(x0, x1), right), min(max(y0, y1), bottom)


def warp_upright(
    out: np.ndarray, x: int, y: int, tile: np.void, to_layer: Sequence[float], source: Source, filtered: bool = False
) -> None:
    """Fill `out`, whose first pixel is output pixel (x, y)."""
    scale_x, scale_y, shift_x, shift_y = tile["to_source"].tolist()
    step_x, step_y, (height, width, _) = to_layer[0] * scale_x, to_layer[4] * scale_y, out.shape
    across, down = (_tap_count(step_x), _tap_count(step_y)) if filtered else (1, 1)
    # OpenCV puts pixel centres on whole numbers, hence the halves.
    first_x = ((x + 0.5 / across) * to_layer[0] + to_layer[2]) * scale_x + shift_x - 0.5
    first_y = ((y + 0.5 / down) * to_layer[4] + to_layer[5]) * scale_y + shift_y - 0.5
    step_x, step_y, taps = step_x / across, step_y / down, (width * across, height * down)
    xs, ys = (first_x, first_x + step_x * (taps[0] - 1)), (first_y, first_y + step_y * (taps[1] - 1))
    crop, left, top = _crop(source, tile["clamp"].tolist(), xs, ys)
    matrix = np.array([[step_x, 0, first_x - left], [0, step_y, first_y - top]])
    if across == down == 1:
        cv2.warpAffine(crop, matrix, taps, dst=out, flags=BILINEAR, borderMode=cv2.BORDER_REPLICATE)
    else:
        fine = cv2.warpAffine(crop, matrix, taps, flags=BILINEAR, borderMode=cv2.BORDER_REPLICATE)
        cv2.resize(fine, (width, height), dst=out, interpolation=cv2.INTER_AREA)


def _tap_count(step: float) -> int:
    return min(max(math.ceil(abs(step) - TAP_SLACK), 1), MOST_TAPS)


def warp_slanted(area: Rect, tile: np.void, to_layer: Sequence[float], source: Source) -> np.ndarray:
    x0, y0, x1, y1 = area
    size = width, height = x1 - x0, y1 - y0
    scale_x, scale_y, shift_x, shift_y = tile["to_source"].tolist()
    to_source = np.array([[scale_x, 0, shift_x - 0.5], [0, scale_y, shift_y - 0.5], [0, 0, 1]])
    matrix = to_source @ np.reshape(to_layer, (3, 3)) @ np.array([[1, 0, x0 + 0.5], [0, 1, y0 + 0.5], [0, 0, 1]])
    corners = matrix @ np.array([[0, width, 0, width], [0, 0, height, height], [1, 1, 1, 1]])
    # An area that reaches the horizon may show any part of the source.
    xs, ys = (corners[:2] / corners[2]).tolist() if corners[2].min() > 0 else [[-math.inf, math.inf]] * 2
    crop, left, top = _crop(source, tile["clamp"].tolist(), (min(xs), max(xs)), (min(ys), max(ys)))
    matrix[:2] -= np.outer((left, top), matrix[2])
    if to_layer[6] or to_layer[7]:
        return cv2.warpPerspective(crop, matrix, size, flags=BILINEAR, borderMode=cv2.BORDER_REPLICATE)
    return cv2.warpAffine(crop, matrix[:2] / matrix[2, 2], size, flags=BILINEAR, borderMode=cv2.BORDER_REPLICATE)
