"""One step as a Batch."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpumosaic.backends.base import Backend, Rendered
from gpumosaic.batch.batch import Batch
from gpumosaic.batch.masks import MaskSource
from gpumosaic.labels.outlines import Shapes
from gpumosaic.pipeline.planner import Chunk
from gpumosaic.plan import Plan
from gpumosaic.plan.output import OutputFormat


def source_maps(plan: Plan) -> np.ndarray | None:
    """(n, 4) scale and shift from the output to the main source, if that is all that the output shows."""
    if plan.tiles.shape[1:] != (1, 1) or not plan.upright:
        return None
    to_layer, to_source = plan.layers["to_layer"][:, 0], plan.tiles["to_source"][:, 0, 0]
    scale = to_source[:, :2]
    return np.hstack([scale * to_layer[:, [0, 4]], scale * to_layer[:, [2, 5]] + to_source[:, 2:]])


class Handover:
    """Holds what is known on the host beforehand, so that the consumer's thread has little left to do."""

    __slots__ = ("_fields", "_fill", "_render", "_rings")

    def __init__(
        self,
        chunk: Chunk,
        place: int,
        render: Callable[[], Rendered],
        backend: Backend,
        output: OutputFormat,
        evaluates: bool,
    ) -> None:
        data, rows = backend.sources.data, slice(*chunk.labels.image_starts[place : place + 2])
        indices = chunk.planned.indices[rows].copy()
        self._render, self._fill, self._rings = render, backend.fill_masks, chunk.scene.rings
        self._fields: dict[str, Any] = {
            "host_counts": chunk.labels.host_counts[rows].copy(),
            "host_indices": indices,
            "size": chunk.sizes[place],
            "layout": output.layout,
            "normalised": output.normalises,
            "source_sizes": data.sizes.take(indices, axis=0),
            "source_maps": source_maps(chunk.planned.plan.part(rows.start, rows.stop)) if evaluates else None,
            "image_ids": None if data.image_ids is None else [data.image_ids[index] for index in indices.tolist()],
            "category_ids": data.category_ids,
        }

    def batch(self) -> Batch:
        arrays, stream = self._render()
        outlines = None
        if self._rings and "shape_rows" in arrays:
            outlines = MaskSource(
                self._fill, self._rings, Shapes(arrays.pop("shape_views"), arrays.pop("shape_rows")), stream
            )
        return Batch.of(arrays, stream=stream, mask_source=outlines, **self._fields)
