"""The pixels of each output row that a slanted tile covers."""

import numpy as np

from gpumosaic.machine.compiled import compiled


@compiled()
def row_spans(
    rect: tuple[float, ...], to_layer: tuple[float, ...], bounds: tuple[int, int, int, int]
) -> tuple[tuple[int, int, int, int], np.ndarray]:
    """The rectangle within `bounds` that encloses a layer's `rect`, with the start and stop of each of its rows."""
    left, top, right, bottom = bounds
    spans = np.empty((bottom - top, 2), np.int64)
    spans[:, 0], spans[:, 1] = left, right
    for side in range(4):
        # Each side of the tile is a half-plane of the output, and so cuts each row of pixels at one point.
        sign, axis = 1 if side < 2 else -1, 3 * (side % 2)
        slope = sign * (to_layer[axis] - rect[side] * to_layer[6])
        rise = sign * (to_layer[axis + 1] - rect[side] * to_layer[7])
        level = sign * (to_layer[axis + 2] - rect[side] * to_layer[8])
        slope = 1e-12 if abs(slope) < 1e-12 else slope
        for row in range(len(spans)):
            crossing = int(min(max(np.ceil(-(rise * (top + row + 0.5) + level) / slope - 0.5), left), right))
            if slope > 0:
                spans[row, 0] = max(spans[row, 0], crossing)
            else:
                spans[row, 1] = min(spans[row, 1], crossing)
    covered = np.flatnonzero(spans[:, 0] < spans[:, 1])
    if not len(covered):
        return (0, 0, 0, 0), spans[:0]
    first, last = covered[0], covered[-1] + 1
    return (spans[covered, 0].min(), top + first, spans[covered, 1].max(), top + last), spans[first:last]


@compiled()
def copy_spans(tile: np.ndarray, spans: np.ndarray, picture: np.ndarray, x0: int, y0: int) -> None:
    """Both are contiguous (h, w, 3), and the tile's first pixel is the picture's (x0, y0)."""
    tile_rows, picture_rows = tile.reshape(len(tile), -1), picture.reshape(len(picture), -1)
    for row in range(len(spans)):
        start, stop = spans[row]
        source, target = tile_rows[row, 3 * (start - x0) :], picture_rows[y0 + row, 3 * start : 3 * stop]
        for byte in range(len(target)):
            target[byte] = source[byte]
