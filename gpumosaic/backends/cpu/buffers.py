"""Reusing the memory of dropped batches. Fresh pages can cost as much as rendering into them."""

import math
import weakref
from collections import deque

import numpy as np

from gpumosaic.arrays import aligned_empty

SPARE_BUFFERS = 2


class Buffers:
    def __init__(self) -> None:
        self._spare: deque[np.ndarray] = deque(maxlen=SPARE_BUFFERS)

    def empty(self, shape: tuple[int, ...], dtype: str) -> np.ndarray:
        """An array whose memory comes back here once no view or exported tensor of it is left."""
        size = math.prod(shape) * np.dtype(dtype).itemsize
        buffer = self._spare.pop() if self._spare else None
        if buffer is None or len(buffer) < size:
            buffer = aligned_empty((size,), np.uint8)
        # Its base is not an array, so NumPy makes this one the base of every view, however it was derived.
        owner = np.frombuffer(buffer.data[:size], dtype)
        weakref.finalize(owner, _recycle, weakref.ref(self._spare), buffer).atexit = False
        return owner.reshape(shape)

    def clear(self) -> None:
        self._spare.clear()


def _recycle(spare: "weakref.ref[deque[np.ndarray]]", buffer: np.ndarray) -> None:
    if (buffers := spare()) is not None:
        buffers.append(buffer)
