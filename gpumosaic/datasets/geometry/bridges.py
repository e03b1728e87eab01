"""Polygons whose parts a converter joined into one ring, by edges that are walked both ways."""

from itertools import pairwise

import cv2
import numpy as np

Point = tuple[float, float]
_MOST_PARTS_TO_NEST = 300  # each is compared with all the others


def split_at_bridges(ring: list[float]) -> list[tuple[list[float], bool]]:
    """The parts of a flat ring, each with whether it is a hole. A ring without bridges comes back as it is."""
    points = list(zip(ring[::2], ring[1::2], strict=True))
    closed = points[0] == points[-1]
    if len(set(points)) + closed == len(points):
        return [(ring, False)]
    parts = [part for part in _loops(points) if len(part) >= 3]
    if not 0 < len(parts) <= _MOST_PARTS_TO_NEST:
        return [(ring, False)]
    return [
        ([value for point in part for value in point], hole) for part, hole in zip(parts, _holes(parts), strict=True)
    ]


def _loops(points: list[Point]) -> list[list[Point]]:
    """On coming back over an edge, what was walked since crossing it is a part."""
    loops = []
    path = points[:1]
    crossed: dict[tuple[Point, Point], int] = {}  # each edge of the path, with where on the path it ends
    for point in [*points[1:], points[0]]:
        if point == path[-1]:
            continue
        start = crossed.get((point, path[-1]))
        if start is None:
            crossed[path[-1], point] = len(path)
            path.append(point)
            continue
        loops.append(path[start:-1])
        for edge in pairwise(path[start - 1 :]):
            crossed.pop(edge, None)
        del path[start:]
    return [path[:-1], *loops]


def _holes(parts: list[list[Point]]) -> list[bool]:
    """A part within an odd number of others is a hole. Its direction tells nothing: converters reverse parts."""
    with np.errstate(over="ignore"):
        rings = [np.array(part, np.float32) for part in parts]
    lows, highs = np.array([ring.min(axis=0) for ring in rings]), np.array([ring.max(axis=0) for ring in rings])
    holes = []
    for part, low, high in zip(parts, lows, highs, strict=True):
        covers = ((lows <= low) & (highs >= high)).all(axis=1)
        larger = ((lows < low) | (highs > high)).any(axis=1)
        around = [rings[other] for other in np.flatnonzero(covers & larger)]
        depth = sum(all(cv2.pointPolygonTest(ring, point, False) >= 0 for point in part) for ring in around)
        holes.append(depth % 2 == 1)
    return holes
