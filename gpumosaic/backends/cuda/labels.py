"""The launcher of kernels/labels.cu."""

import math
from collections.abc import Mapping

import numpy as np

from gpumosaic.arrays import Array, ceil_div
from gpumosaic.backends.cuda.device import ALIGNMENT, Device
from gpumosaic.labels.packing import Piece

MOST_COLUMNS = 16
COPIES = np.dtype([("of", "i8", (MOST_COLUMNS, 3))])  # from, offset, bytes
BLOCK, BYTES_PER_THREAD = 256, 4


class LabelCopy:
    """One step's labels, out of their chunk: a view would tie the batch to the planner's memory and stream."""

    def __init__(self, device: Device, pieces: Mapping[str, Piece]) -> None:
        if len(pieces) > MOST_COLUMNS:
            raise ValueError(f"The labels have {len(pieces)} columns, and the limit is {MOST_COLUMNS}.")
        self._device, self._kernel = device, device.kernel("labels.cu", "copy_labels")
        self._forms, self._size, copies = [], 0, []
        for name, (table, first, rows, shape) in pieces.items():
            if not table.flags.c_contiguous or first + rows > table.shape[0]:
                raise TypeError(f"{name} must be contiguous, and hold rows {first} to {first + rows}.")
            row_bytes = math.prod(table.shape[1:]) * table.dtype.itemsize
            copies.append((table.data.ptr + first * row_bytes, self._size, rows * row_bytes))
            self._forms.append((name, shape, table.dtype, self._size))
            self._size += ceil_div(rows * row_bytes, ALIGNMENT) * ALIGNMENT
        self._copies = np.zeros(1, COPIES)
        self._copies["of"][0, : len(copies)] = copies
        self._grid = ceil_div(max(size for *_, size in copies), BLOCK * BYTES_PER_THREAD), len(copies), 1

    def __call__(self) -> dict[str, Array]:
        """Queue the copy on the current stream."""
        memory, array = self._device.malloc(self._size, "labels"), self._device.xp.ndarray
        if self._size:
            self._kernel(self._grid, (BLOCK, 1, 1), (self._copies, np.uint64(memory.ptr)))
        return {name: array(shape, dtype, memory + offset) for name, shape, dtype, offset in self._forms}
