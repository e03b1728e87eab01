"""One step as a Batch."""

from gpumosaic import arrays
from gpumosaic.arrays import Array
from gpumosaic.batch.batch import Batch
from gpumosaic.datasets import Dataset
from gpumosaic.pipeline.planner import Step


def batch_of(step: Step, images: Array, data: Dataset, layout: str, in_order: bool) -> Batch:
    """Copy the step's labels out of its chunk: a view would tie the batch to the planner's memory and stream."""
    chunk, rows, padded = step.chunk, step.rows, step.chunk.boxes
    shape = rows.stop - rows.start, padded.widths[step.place]
    box_rows = slice(padded.starts[step.place], padded.starts[step.place + 1])
    indices = chunk.host_indices[rows].copy()
    return Batch(
        images=images,
        boxes=arrays.shareable_copy(padded.boxes[box_rows].reshape(*shape, 4)),
        classes=arrays.shareable_copy(padded.classes[box_rows].reshape(shape)),
        counts=arrays.shareable_copy(padded.counts[rows]),
        indices=arrays.shareable_copy(chunk.indices[rows]),
        track_ids=arrays.shareable_copy(padded.track_ids[box_rows].reshape(shape)),
        host_counts=padded.host_counts[rows].copy(),
        host_indices=indices,
        size=step.size,
        layout=layout,
        source_sizes=data.sizes.take(indices, axis=0),
        source_maps=chunk.plan.tiles["to_source"][rows, 0, 0].copy() if in_order else None,
        image_ids=None if data.image_ids is None else [data.image_ids[index] for index in indices.tolist()],
        category_ids=data.category_ids,
        stream=arrays.current_stream(images),
    )
