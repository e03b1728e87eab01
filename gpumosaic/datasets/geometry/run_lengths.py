"""COCO's run-length masks, as rings along the edges of their pixels."""

from typing import NamedTuple

import msgspec
import numpy as np


class RunLengths(msgspec.Struct, gc=False):
    """The lengths of the runs down the columns, starting with background: as a list, or packed into a string."""

    size: tuple[int, int]  # height, width
    counts: list[int] | str


class Rings(NamedTuple):
    points: np.ndarray  # (P, 2) float32 x, y in whole pixels
    lengths: np.ndarray  # (R,) int64, in points
    holes: np.ndarray  # (R,) bool


def trace(mask: RunLengths) -> Rings:
    """Rings that hold the centres of exactly the mask's pixels, with a point only at each corner.

    Raises ValueError, with the cause, for counts that are not a mask of that size.
    """
    from gpumosaic.datasets.geometry import tracing  # Numba is slow to import, and most datasets have no masks

    height, width = mask.size
    if isinstance(mask.counts, str):
        counts = tracing.unpack(mask.counts.encode(errors="replace"))
        if not len(counts):
            raise ValueError("the counts are not COCO's packed run lengths")
    else:
        try:
            counts = np.array(mask.counts, np.int64)
        except OverflowError:  # no image has such a run: the check below refuses it
            counts = np.zeros(0, np.int64)
    if not tracing.add_up_to(counts, height * width):
        raise ValueError(f"the runs do not add up to {width} x {height} pixels")
    return Rings(*tracing.rings_of(counts, height))
