"""A batch's masks, drawn when they are asked for."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpumosaic import arrays
from gpumosaic.labels.masks import Filler, Grid
from gpumosaic.labels.outlines import VIEW_FLOATS, Shapes
from gpumosaic.labels.table import Rings


@dataclass(frozen=True)
class MaskSource:
    """Stays in NumPy or CuPy, whatever becomes of its batch."""

    fill: Filler
    rings: Rings  # the whole dataset's
    shapes: Shapes  # padded as the boxes are
    stream: Any

    def __getstate__(self) -> dict[str, Any]:
        """A copy of a CuPy stream would destroy the stream a second time."""
        return vars(self) | {"stream": None}

    def draw(self, counts: np.ndarray, grid: Grid, overlap: bool) -> arrays.Array:
        """Call inside `arrays.working_on`."""
        images, width = self.shapes.rows.shape
        flat = Shapes(self.shapes.views.reshape(images * width, VIEW_FLOATS), self.shapes.rows.reshape(images * width))
        return self.fill(
            self.rings, flat, np.arange(images) * width, counts, grid, "map" if overlap else "plane for each shape"
        )
