"""Reusing the memory of dropped batches. Fresh pages can cost as much as rendering into them."""

import math
import weakref

import numpy as np

from gpumosaic.arrays import aligned_empty

SPARE_BUFFERS = 2


class Buffers:
    """Looks for dropped arrays when it needs one: a finalizer would run in the user's thread, and swallow a Ctrl-C."""

    def __init__(self) -> None:
        self._lent: list[tuple[weakref.ref[np.ndarray], np.ndarray]] = []
        self._spare: list[np.ndarray] = []

    def empty(self, shape: tuple[int, ...], dtype: str) -> np.ndarray:
        """An array whose memory comes back here once no view or exported tensor of it is left."""
        size, lent, self._lent = math.prod(shape) * np.dtype(dtype).itemsize, self._lent, []
        for owner_ref, buffer in lent:
            if owner_ref() is not None:
                self._lent.append((owner_ref, buffer))
            elif len(self._spare) <= SPARE_BUFFERS:
                self._spare.append(buffer)
        if not self._spare or len(buffer := self._spare.pop()) < size:
            buffer = aligned_empty((size,), np.uint8)
        # Its base is not an array, so NumPy makes this one the base of every view, however it was derived.
        owner = np.frombuffer(buffer.data[:size], dtype)
        self._lent.append((weakref.ref(owner), buffer))
        return owner.reshape(shape)

    def clear(self) -> None:
        self._lent, self._spare = [], []
