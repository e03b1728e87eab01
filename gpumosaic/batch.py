"""One step's images with their labels."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from gpumosaic.boxes import Array

if TYPE_CHECKING:
    from gpumosaic.datasets import Dataset
    from gpumosaic.planner import Step

DEVICE_FIELDS = ("images", "boxes", "classes", "counts", "indices", "track_ids")


@dataclass(eq=False, repr=False)
class Batch:
    """N images with up to M boxes each. The arrays are the holder's own: NumPy on the CPU, CuPy on a GPU."""

    images: Array  # (N, C, H, W), or (N, H, W, C)
    boxes: Array  # (N, M, 4) float32 cx, cy, w, h in 0..1, padded with 0
    classes: Array  # (N, M) int32, padded with -1
    counts: Array  # (N,) int32
    indices: Array  # (N,) int64 dataset index of each image's main source
    track_ids: Array  # (N, M) int32, padded with -1
    # What follows is always on the host, so reading it never waits for the device.
    host_counts: np.ndarray
    host_indices: np.ndarray
    size: tuple[int, int]  # width, height
    layout: str
    source_sizes: np.ndarray  # (N, 2) width and height of each main source
    source_maps: np.ndarray | None  # (N, 4) source x, y = batch x, y * [:2] + [2:]; None unless that says it all
    image_ids: list[Any] | None  # COCO's, per image
    category_ids: Any  # COCO's, per class, or None

    def __len__(self) -> int:
        return len(self.host_counts)

    def torch(self) -> Self:
        import torch

        return replace(self, **{name: torch.from_dlpack(getattr(self, name)) for name in DEVICE_FIELDS})


def batch_of(step: "Step", images: Array, data: "Dataset", layout: str, in_order: bool) -> Batch:
    """Copy the step's labels out of its chunk: a view would tie the batch to the planner's memory and stream."""
    chunk, rows, padded = step.chunk, step.rows, step.chunk.boxes
    shape = rows.stop - rows.start, padded.widths[step.place]
    box_rows = slice(padded.starts[step.place], padded.starts[step.place + 1])
    indices = chunk.host_indices[rows].copy()
    return Batch(
        images=images,
        boxes=padded.boxes[box_rows].reshape(*shape, 4).copy(),
        classes=padded.classes[box_rows].reshape(shape).copy(),
        counts=padded.counts[rows].copy(),
        indices=chunk.indices[rows].copy(),
        track_ids=padded.track_ids[box_rows].reshape(shape).copy(),
        host_counts=padded.host_counts[rows].copy(),
        host_indices=indices,
        size=step.size,
        layout=layout,
        source_sizes=data.sizes.take(indices, axis=0),
        source_maps=chunk.plan.tiles["to_source"][rows, 0, 0].copy() if in_order else None,
        image_ids=None if data.image_ids is None else [data.image_ids[index] for index in indices.tolist()],
        category_ids=data.category_ids,
    )
