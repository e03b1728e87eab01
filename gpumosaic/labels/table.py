"""A dataset's objects in source pixels, on a device."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from gpumosaic.arrays import Array, corners_of
from gpumosaic.datasets import Dataset


class Rings(NamedTuple):
    """The dataset's Outlines, in any array library. Points are fractions of their image."""

    ring_starts: Array  # (objects + 1,) int64
    point_starts: Array  # (rings + 1,) int64
    holes: Array  # (rings,) bool
    points: Array  # (points, 2) float32


@dataclass(frozen=True)
class Labels:
    """`sizes` and `starts` are on the host, and the other arrays belong to `xp`. A recipe gets them in NumPy."""

    xp: Any
    sizes: np.ndarray  # (2, images) float32 width and height
    starts: np.ndarray  # (images + 1,): image i owns objects starts[i]:starts[i + 1]
    corners: Array  # (4, objects) x0, y0, x1, y1 in source pixels
    columns: Mapping[str, Array]  # (objects, ...) carried along unchanged
    task: str = "detect"
    rings: Rings | None = None
    keypoints: Array | None = None  # (objects, K, 3), x and y as fractions of the image
    flip_idx: tuple[int, ...] | None = None

    @classmethod
    def of(cls, data: Dataset) -> Self:
        sizes = np.ascontiguousarray(data.sizes.T, np.float32)
        corners = np.ascontiguousarray(corners_of(data.boxes).T, np.float32)
        corners.reshape(2, 2, -1)[...] *= sizes.repeat(np.diff(data.box_starts), axis=1)
        rings = None
        if outlines := data.outlines:
            rings = Rings(outlines.ring_starts, outlines.point_starts, outlines.holes, outlines.points)
        return cls(np, sizes, data.box_starts, corners, data.columns, data.task, rings, data.keypoints, data.flip_idx)

    def on(self, xp: Any, rings: Rings | None) -> Self:
        """`rings` are there already."""
        return replace(
            self,
            xp=xp,
            corners=xp.asarray(self.corners),
            columns={name: xp.asarray(column) for name, column in self.columns.items()},
            rings=rings,
            keypoints=None if self.keypoints is None else xp.asarray(self.keypoints),
        )
