"""The launcher of kernels/ingest.cu."""

from collections.abc import Sequence

import numpy as np

from gpumosaic.backends.cuda.device import Device, blocks

INGEST = np.dtype([("decoded", "u8"), ("source", "u8"), ("size", "i4", 2), ("kept", "i4", 2), ("factors", "i4", 2)])
SOURCE_HEADER_BYTES, FRAME = 16, 3
BAND, LANES, BLOCK = 16, 32, 128


def source_bytes(sizes: np.ndarray) -> np.ndarray:
    """The room for images of `sizes` (n, 2) in the pool, such that each one's header is aligned."""
    return SOURCE_HEADER_BYTES + (4 * (sizes + FRAME).prod(axis=1, dtype=np.int64) + 15) // 16 * 16


def ingest(
    device: Device,
    decoded: Sequence[int],
    targets: Sequence[int],
    sizes: np.ndarray,
    kept: np.ndarray,
    factors: np.ndarray | int = 1,
    grey: bool = False,
) -> None:
    """Queue the copy of dense RGB images at the addresses `decoded` to the pool addresses `targets`.

    They shrink from `sizes` to `kept` by averaging blocks of `factors`, or with factors of 0 by bilinear sampling.
    """
    jobs = np.empty(len(decoded), INGEST)
    jobs["decoded"], jobs["source"], jobs["size"], jobs["kept"], jobs["factors"] = (
        decoded,
        targets,
        sizes,
        kept,
        factors,
    )
    if not (jobs["decoded"].all() and jobs["source"].all() and (kept >= 1).all() and (kept <= sizes).all()):
        raise ValueError("ingest needs addresses, and sizes that shrink to at least a pixel.")
    width, height = kept.max(axis=0)
    # Dropping these two after the launches is safe: their memory is reused only by later work on this stream.
    table, _ = device.upload(jobs)
    sums = device.xp.zeros((len(jobs), 3, LANES), np.uint64)
    grid = blocks(width, BLOCK), blocks(height, BAND), len(jobs)
    device.kernel("ingest.cu", "ingest")(grid, (BLOCK, 1, 1), (table, sums, np.int32(grey)))
    device.kernel("ingest.cu", "write_frames")((len(jobs), 1, 1), (BLOCK, 1, 1), (table, sums))
