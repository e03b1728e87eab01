"""A dataset's objects in source pixels, on a device."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from gpumosaic.arrays import Array
from gpumosaic.datasets import Dataset


@dataclass(frozen=True)
class Labels:
    """A dataset's sizes and boxes, laid out for layout and box code. The last three arrays belong to `xp`."""

    xp: Any
    sizes: np.ndarray  # (2, images) float32
    starts: np.ndarray  # (images + 1,)
    corners: Array  # (4, boxes) x0, y0, x1, y1 in source pixels
    classes: Array
    track_ids: Array

    @classmethod
    def of(cls, data: Dataset) -> Self:
        sizes = np.ascontiguousarray(data.sizes.T, np.float32)
        scale = sizes.repeat(np.diff(data.box_starts), axis=1)
        centre, half = data.boxes.T[:2], data.boxes.T[2:] / 2
        corners = np.vstack([(centre - half) * scale, (centre + half) * scale])
        return cls(np, sizes, data.box_starts, np.ascontiguousarray(corners, np.float32), data.classes, data.track_ids)

    def on(self, xp: Any) -> Self:
        moved = {name: xp.asarray(getattr(self, name)) for name in ("corners", "classes", "track_ids")}
        return replace(self, xp=xp, **moved)
