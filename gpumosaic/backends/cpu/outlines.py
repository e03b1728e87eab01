"""Measuring what is visible of outlines: the twin of kernels/outlines.cu, which explains the method."""

import math

import numpy as np

from gpumosaic.labels.table import Rings
from gpumosaic.machine.compiled import compiled, inlined

Point = tuple[float, float]


def fit_outlines(
    rings: Rings, views: np.ndarray, view: np.ndarray, row: np.ndarray, wanted: np.ndarray, oriented: bool
) -> np.ndarray:
    out = np.zeros((5 if oriented else 4, len(row)), np.float32)
    _fit_all(*rings, views, view, row, wanted, oriented, out)
    return out


@inlined
def _in_output(view: np.ndarray, x: float, y: float) -> Point:
    w = max(view[6] * x + view[7] * y + view[8], 1e-6)
    return (view[0] * x + view[1] * y + view[2]) / w, (view[3] * x + view[4] * y + view[5]) / w


@inlined
def _extend(extent: np.ndarray, axis: Point, point: Point) -> None:
    along, across = point[0] * axis[0] + point[1] * axis[1], point[1] * axis[0] - point[0] * axis[1]
    extent[0], extent[1] = min(extent[0], along), min(extent[1], across)
    extent[2], extent[3] = max(extent[2], along), max(extent[3], across)


@inlined
def _depth(sides: np.ndarray, side: int, x: float, y: float) -> float:
    return sides[side, 0] * x + sides[side, 1] * y + sides[side, 2]


@compiled()
def _set_sides(sides: np.ndarray, view: np.ndarray) -> None:
    """The visible region, as eight half-planes of the source."""
    for edge in range(4):
        sign, axis = 1 if edge < 2 else -1, edge % 2
        sides[edge, axis], sides[edge, 1 - axis], sides[edge, 2] = sign, 0, -sign * view[9 + edge]
        for term in range(3):
            sides[4 + edge, term] = sign * (view[3 * axis + term] - view[13 + edge] * view[6 + term])


@compiled()
def _add_edges(extent: np.ndarray, axis: Point, ring: np.ndarray, view: np.ndarray, sides: np.ndarray) -> bool:
    """Returns whether any edge is hidden, wholly or in part."""
    cut = False
    for at in range(len(ring)):
        x0, y0, x1, y1 = ring[at - 1, 0], ring[at - 1, 1], ring[at, 0], ring[at, 1]
        start, stop = 0.0, 1.0
        for side in range(8):
            before, after = _depth(sides, side, x0, y0), _depth(sides, side, x1, y1)
            if before < 0 and after < 0:
                stop = -1.0
            elif before < 0:
                start = max(start, before / (before - after))
            elif after < 0:
                stop = min(stop, before / (before - after))
        cut |= start > 0 or stop < 1
        if start < stop:
            _extend(extent, axis, _in_output(view, x0 + start * (x1 - x0), y0 + start * (y1 - y0)))
            _extend(extent, axis, _in_output(view, x0 + stop * (x1 - x0), y0 + stop * (y1 - y0)))
    return cut


@compiled()
def _corners(view: np.ndarray, sides: np.ndarray) -> list[Point]:
    left, top, right, bottom = view[9], view[10], view[11], view[12]
    corners = [(left, top), (right, top), (right, bottom), (left, bottom)]
    for side in range(4, 8):
        kept = corners[:0]
        for at in range(len(corners)):
            (x0, y0), (x1, y1) = corners[at - 1], corners[at]
            before, after = _depth(sides, side, x0, y0), _depth(sides, side, x1, y1)
            if (before >= 0) != (after >= 0):
                share = before / (before - after)
                kept.append((x0 + share * (x1 - x0), y0 + share * (y1 - y0)))
            if after >= 0:
                kept.append((x1, y1))
        corners = kept
    return corners


@compiled()
def _holds(ring: np.ndarray, x: float, y: float) -> bool:
    odd = False
    for at in range(len(ring)):
        x0, y0, x1, y1 = ring[at - 1, 0], ring[at - 1, 1], ring[at, 0], ring[at, 1]
        odd ^= (y0 > y) != (y1 > y) and x0 + (y - y0) / (y1 - y0) * (x1 - x0) < x
    return odd


@compiled()
def _least_axis(quad: np.ndarray, view: np.ndarray, extent: np.ndarray) -> Point:
    corners = [_in_output(view, quad[at, 0], quad[at, 1]) for at in range(4)]
    best, least = (1.0, 0.0), math.inf
    for one in range(3):
        for other in range(one + 1, 4):
            across, down = corners[other][0] - corners[one][0], corners[other][1] - corners[one][1]
            length = math.hypot(across, down)
            if length:
                axis = across / length, down / length
                extent[:2], extent[2:] = math.inf, -math.inf
                for corner in corners:
                    _extend(extent, axis, corner)
                area = (extent[2] - extent[0]) * (extent[3] - extent[1])
                if area < least * 0.9999:
                    best, least = axis, area
    return best


@compiled()
def _fit_all(
    ring_starts: np.ndarray,
    point_starts: np.ndarray,
    holes: np.ndarray,
    points: np.ndarray,
    views: np.ndarray,
    view_of: np.ndarray,
    rows: np.ndarray,
    wanted: np.ndarray,
    oriented: bool,
    out: np.ndarray,
) -> None:
    view, sides, extent = np.empty(views.shape[1]), np.empty((8, 3)), np.empty(4)
    for item in np.flatnonzero(wanted):
        for term in range(len(view)):
            view[term] = views[view_of[item], term]
        _set_sides(sides, view)
        own = range(ring_starts[rows[item]], ring_starts[rows[item] + 1])
        axis = _least_axis(points[point_starts[own.start] :], view, extent) if oriented else (1.0, 0.0)
        extent[:2], extent[2:], cut = math.inf, -math.inf, False
        for ring in own:
            cut |= _add_edges(extent, axis, points[point_starts[ring] : point_starts[ring + 1]], view, sides)
        if cut:
            for x, y in _corners(view, sides):
                depth = 0
                for ring in own:
                    if _holds(points[point_starts[ring] : point_starts[ring + 1]], x, y):
                        depth += -1 if holes[ring] else 1
                if depth > 0:
                    _extend(extent, axis, _in_output(view, x, y))
        if extent[0] > extent[2]:
            continue
        if oriented:
            along, across = (extent[0] + extent[2]) / 2, (extent[1] + extent[3]) / 2
            out[0, item], out[1, item] = along * axis[0] - across * axis[1], along * axis[1] + across * axis[0]
            out[2, item], out[3, item] = extent[2] - extent[0], extent[3] - extent[1]
            out[4, item] = math.atan2(axis[1], axis[0])
        else:
            for edge in range(4):
                out[edge, item] = min(max(extent[edge], view[13 + edge % 2]), view[15 + edge % 2])
