"""Upright boxes in each notation, and the rectangles that are not upright."""

from collections.abc import Sequence
from math import cos, radians, sin
from typing import Literal, get_args

import cv2
import numpy as np

from gpumosaic.arrays import corners_of

BoxFormat = Literal["cxcywh", "xyxy", "xywh"]
BOX_FORMATS = get_args(BoxFormat)


def as_corners(values: np.ndarray, box_format: BoxFormat) -> np.ndarray:
    """(n, 4) boxes as a new array of x0, y0, x1, y1."""
    if box_format == "cxcywh":
        return corners_of(values)
    corners = values.copy()
    if box_format == "xywh":
        corners[:, 2:] += corners[:, :2]
    return corners


def centred(left: float, top: float, right: float, bottom: float) -> list[float]:
    """One box as cx, cy, w, h."""
    return [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]


def turned_box(box: Sequence[float], degrees: float) -> list[float]:
    """The flat ring of a cx, cy, w, h box in pixels, turned clockwise about its centre as CVAT turns it."""
    x, y, width, height = box
    turn = complex(cos(radians(degrees)), sin(radians(degrees)))
    offsets = (complex(across * width, down * height) / 2 for across, down in ((-1, -1), (1, -1), (1, 1), (-1, 1)))
    corners = (complex(x, y) + offset * turn for offset in offsets)
    return [value for corner in corners for value in (corner.real, corner.imag)]


def are_convex(quads: np.ndarray) -> np.ndarray:
    """Which of (n, 4, 2) rings turn the same way at every corner."""
    edges = np.roll(quads, -1, axis=1) - quads
    following = np.roll(edges, -1, axis=1)
    turns = edges[..., 0] * following[..., 1] - edges[..., 1] * following[..., 0]
    return (turns > 0).all(axis=1) | (turns < 0).all(axis=1)


def least_rectangle(points_px: np.ndarray) -> np.ndarray:
    """(4, 2) corners of the rectangle of least area round (n, 2) float32 points."""
    return cv2.boxPoints(cv2.minAreaRect(points_px))
