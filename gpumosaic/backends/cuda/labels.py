"""The launcher of kernels/labels.cu."""

import math

import numpy as np

from gpumosaic.arrays import Array, ceil_div
from gpumosaic.backends.cuda.device import ALIGNMENT, Device, checked
from gpumosaic.labels.packing import Packed

MOST_COLUMNS = 16
COPIES = np.dtype([("of", "i8", (MOST_COLUMNS, 3))])  # from, offset, bytes
BLOCK, BYTES_PER_THREAD = 256, 4


class LabelCopies:
    """Each step's labels, out of their chunk: a view would tie the batch to the planner's memory and stream."""

    def __init__(self, device: Device, labels: Packed) -> None:
        tables = {**labels.per_image, **labels.per_object}
        if len(tables) > MOST_COLUMNS:
            raise ValueError(f"The labels have {len(tables)} columns, and the limit is {MOST_COLUMNS}.")
        starts = [labels.image_starts if name in labels.per_image else labels.row_starts for name in tables]
        for (name, table), rows in zip(tables.items(), starts, strict=True):
            checked(name, table, table.dtype, rows[-1], *table.shape[1:])
        row_bytes = [math.prod(table.shape[1:]) * table.dtype.itemsize for table in tables.values()]
        edges = np.transpose(starts) * row_bytes  # (steps + 1, columns)
        sizes = np.diff(edges, axis=0)
        rooms = ceil_div(sizes, ALIGNMENT) * ALIGNMENT
        offsets = rooms.cumsum(axis=1) - rooms
        self._copies = np.zeros((len(sizes), 1), COPIES)
        addresses = edges[:-1] + [table.data.ptr for table in tables.values()]
        self._copies["of"][:, 0, : len(tables)] = np.stack([addresses, offsets, sizes], axis=-1)
        self._offsets, self._rooms = offsets.tolist(), rooms.sum(axis=1).tolist()
        self._blocks = ceil_div(sizes.max(axis=1), BLOCK * BYTES_PER_THREAD).tolist()
        self._dtypes = [table.dtype for table in tables.values()]
        self._device, self._kernel, self.labels = device, device.kernel("labels.cu", "copy_labels"), labels

    def __call__(self, step: int) -> dict[str, Array]:
        """Queue the copy on the current stream."""
        memory, array = self._device.malloc(self._rooms[step], "labels"), self._device.xp.ndarray
        if self._rooms[step]:
            grid = self._blocks[step], len(self._dtypes), 1
            self._kernel(grid, (BLOCK, 1, 1), (self._copies[step], np.uint64(memory.ptr)))
        forms = zip(self.labels.shapes(step).items(), self._dtypes, self._offsets[step], strict=True)
        return {name: array(shape, dtype, memory + offset) for (name, shape), dtype, offset in forms}
