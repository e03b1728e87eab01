"""Which cells of a mask an outline sets."""

from typing import Literal, NamedTuple, Protocol, Self

import numpy as np

from gpumosaic.arrays import Array
from gpumosaic.labels.outlines import Shapes
from gpumosaic.labels.table import Rings
from gpumosaic.plan import Plan

# A map holds i + 1 for a picture's shape i, the smallest on top; planes hold ones, for each shape or each picture.
Form = Literal["map", "plane for each shape", "plane for each picture"]


class Grid(NamedTuple):
    """A cell is set if the object holds any of the points that lie `offsets` pixels from its centre."""

    width: int
    height: int
    stride: int
    offsets: tuple[tuple[float, float], ...]

    @classmethod
    def for_masks(cls, size: tuple[int, int], stride: int) -> Self:
        """About a pixel wider than the outline, as are the masks that Ultralytics validates against."""
        corners, cross = ((-0.5, -0.5), (0.5, -0.5), (-0.5, 0.5), (0.5, 0.5)), ((-1, 0), (1, 0), (0, -1), (0, 1))
        # A little short of those, or they would lie right on seams and on outlines that follow the pixels' edges.
        offsets = tuple((0.99 * x, 0.99 * y) for x, y in (corners if stride == 1 else cross))
        return cls(size[0] // stride, size[1] // stride, stride, offsets)

    @classmethod
    def for_stencils(cls, size: tuple[int, int]) -> Self:
        """The pixels that an outline touches, so that a pasted object keeps the soft edge that its mask covers."""
        return cls.for_masks(size, 1)


class Filler(Protocol):
    def __call__(
        self, rings: Rings, shapes: Shapes, first: np.ndarray, counts: np.ndarray, grid: Grid, form: Form
    ) -> Array:
        """Picture i has `counts[i]` shapes from `first[i]` on. A map is int32, and planes are uint8."""


def stencil_spans(plan: Plan) -> tuple[np.ndarray, np.ndarray]:
    """(images, stencilled layers) each: the first of a layer's pasted objects, and how many it has."""
    _, depth, per_layer = plan.tiles.shape
    layers = plan.pasted["image"].astype(np.int64) * depth + plan.pasted["slot"] // per_layer
    wanted = np.arange(len(plan))[:, None] * depth + np.array(plan.stencilled, np.int64)
    first = layers.searchsorted(wanted)
    return first, layers.searchsorted(wanted, side="right") - first
