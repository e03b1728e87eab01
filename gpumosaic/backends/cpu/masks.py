"""Filling outlines: the twin of kernels/masks.cu.

A cell is a byte with a bit for each sample point. An edge marks where it crosses each row, and a running XOR along the
row then tells inside from outside.
"""

import math

import numpy as np

from gpumosaic.arrays import aligned_empty
from gpumosaic.labels.masks import Form, Grid
from gpumosaic.labels.outlines import Shapes
from gpumosaic.labels.table import Rings
from gpumosaic.machine.compiled import compiled, inlined


def fill_masks(
    rings: Rings, shapes: Shapes, first: np.ndarray, counts: np.ndarray, grid: Grid, form: Form
) -> np.ndarray:
    apart, as_map = form == "plane for each shape", form == "map"
    out = aligned_empty(
        (int(counts.sum()) if apart else len(counts), grid.height, grid.width), np.int32 if as_map else np.uint8
    )
    out[...] = 0
    spans, offsets = np.column_stack([first, counts]).astype(np.int64), np.array(grid.offsets, np.float64)
    _fill_all(
        *rings, np.ascontiguousarray(shapes.views), shapes.rows, spans, float(grid.stride), offsets, apart, as_map, out
    )
    return out


@inlined
def _first_from(edge: float, start: float, stride: float, count: int) -> int:
    """The first of `count` points, `stride` apart from `start`, that lies at or beyond `edge`."""
    return int(min(max(np.ceil((edge - start) / stride), 0.0), count))


@compiled()
def _mark_crossings(
    marks: np.ndarray, ring: np.ndarray, view: np.ndarray, starts: np.ndarray, stride: float
) -> tuple[int, int]:
    """`starts` (samples, 2) are the points of the first cell. Returns the rows that may have got a mark."""
    rows, columns = marks.shape[0], marks.shape[1] - 1
    top, bottom = rows, 0
    x0 = y0 = w0 = 0.0
    for at in range(-1, len(ring)):
        x, y = np.float64(ring[at, 0]), np.float64(ring[at, 1])
        x1, y1 = view[0] * x + view[1] * y + view[2], view[3] * x + view[4] * y + view[5]
        w1 = view[6] * x + view[7] * y + view[8]
        for sample in range(len(starts) if at >= 0 else 0):
            first, stop, bit = 0, rows, 1 << sample
            if w0 > 0 and w1 > 0:  # with a row to spare, since the test below decides
                first = _first_from(min(y0 / w0, y1 / w1) - 1e-3, starts[sample, 1], stride, rows)
                stop = _first_from(max(y0 / w0, y1 / w1) + 1e-3, starts[sample, 1], stride, rows)
            top, bottom = min(top, first), max(bottom, stop)
            for row in range(first, stop):
                line = starts[sample, 1] + row * stride
                before, after = y0 - line * w0, y1 - line * w1
                if (before > 0) != (after > 0):
                    share = before / (before - after)
                    w = w0 + share * (w1 - w0)
                    marks[row, _first_from((x0 + share * (x1 - x0)) / w, starts[sample, 0], stride, columns)] ^= bit
                    if w < 0:  # behind the horizon, and so on the other side of every visible point
                        marks[row, 0] ^= bit
        x0, y0, w0 = x1, y1, w1
    return top, bottom


@compiled()
def _sweep(marks: np.ndarray, top: int, bottom: int, cells: np.ndarray, intersect: bool) -> None:
    """Add what the marks enclose to the cells, or keep only that. The marks are cleared."""
    for row in range(top, bottom):
        inside = np.uint8(0)
        for column in range(cells.shape[1]):
            inside ^= marks[row, column]
            cells[row, column] = cells[row, column] & inside if intersect else cells[row, column] | inside
        marks[row] = 0


@compiled()
def _cells_of(
    point_starts: np.ndarray,
    nested: bool,
    points: np.ndarray,
    view: np.ndarray,
    starts: np.ndarray,
    stride: float,
    rows: int,
    columns: int,
) -> np.ndarray:
    marks, cells = np.zeros((rows, columns + 1), np.uint8), np.zeros((rows, columns), np.uint8)
    for ring in range(len(point_starts) - 1):
        top, bottom = _mark_crossings(marks, points[point_starts[ring] : point_starts[ring + 1]], view, starts, stride)
        if not nested:  # parts may overlap, where even-odd over all of them would leave a gap
            _sweep(marks, top, bottom, cells, False)
    if nested:
        _sweep(marks, 0, rows, cells, False)
    identity = np.eye(3, dtype=np.float32).ravel()
    for rect, matrix in ((view[9:13], view[:9]), (view[13:17], identity)):
        quad = np.array([[rect[0], rect[1]], [rect[2], rect[1]], [rect[2], rect[3]], [rect[0], rect[3]]])
        _mark_crossings(marks, quad, matrix, starts, stride)
        _sweep(marks, 0, rows, cells, True)
    return cells


@compiled()
def _fill_all(
    ring_starts: np.ndarray,
    point_starts: np.ndarray,
    holes: np.ndarray,
    points: np.ndarray,
    views: np.ndarray,
    objects: np.ndarray,
    spans: np.ndarray,
    stride: float,
    offsets: np.ndarray,
    apart: bool,
    as_map: bool,
    out: np.ndarray,
) -> None:
    _, height, width = out.shape
    reach, done = np.abs(offsets).max(), 0
    for picture in range(len(spans)):
        first, count = spans[picture, 0], spans[picture, 1]
        areas = np.full(count + 1, math.inf)  # by value in the map
        for item in range(count):
            view, own = views[first + item], objects[first + item]
            left, top = (
                _first_from(view[13] - reach, stride / 2, stride, width),
                _first_from(view[14] - reach, stride / 2, stride, height),
            )
            right = max(_first_from(view[15] + reach, stride / 2, stride, width), left)
            bottom = max(_first_from(view[16] + reach, stride / 2, stride, height), top)
            starts = offsets + np.array([(left + 0.5) * stride, (top + 0.5) * stride])
            own_points, nested = (
                point_starts[ring_starts[own] : ring_starts[own + 1] + 1],
                holes[ring_starts[own] : ring_starts[own + 1]].any(),
            )
            cells = _cells_of(own_points, nested, points, view, starts, stride, bottom - top, right - left)
            area = areas[item + 1] = np.count_nonzero(cells)
            target = out[done + item if apart else picture, top:bottom, left:right]
            for row in range(bottom - top):
                for column in range(right - left):
                    if cells[row, column] and (not as_map or area < areas[target[row, column]]):
                        target[row, column] = item + 1 if as_map else 1
        done += count
