"""The launcher of kernels/scan.cu."""

from collections.abc import Sequence

import numpy as np

from gpumosaic.arrays import Array, ceil_div
from gpumosaic.backends.cuda.device import Device, blocks

FILE = np.dtype([("bytes", "u8"), ("length", "i4"), ("first_segment", "i4")])
SEGMENT, TABLES, BLOCK = 512, 4, 32
MENDING_ROUNDS = 3  # a guess misses about one segment in fifty, and one in six at the highest quality
HEADER_BYTES, SEGMENT_RECORD_BYTES = 8768, 40


def whole_jpegs(device: Device, addresses: Sequence[int], lengths: np.ndarray) -> Array:
    """Queue a look at files in device memory. The result is nonzero for each baseline JPEG that holds every block."""
    if not all(addresses) or lengths.shape != (len(addresses),) or lengths.min() < 1:
        raise ValueError("whole_jpegs needs an address and a length for each file.")
    count, segments = len(addresses), ceil_div(lengths, SEGMENT)
    files = np.empty(count, FILE)
    files["bytes"], files["length"], files["first_segment"] = addresses, lengths, segments.cumsum() - segments
    table, _ = device.upload(files)
    headers = device.xp.zeros(count * HEADER_BYTES, np.uint8)
    counted, mended = (device.allocate(int(segments.sum()) * SEGMENT_RECORD_BYTES) for _ in range(2))
    whole = device.empty((count,), np.int32)
    device.kernel("scan.cu", "read_headers")((count, 1, 1), (TABLES, 1, 1), (table, headers))
    grid = blocks(segments.max(), BLOCK), count, 1
    device.kernel("scan.cu", "count_segments")(grid, (BLOCK, 1, 1), (table, headers, counted))
    for _ in range(MENDING_ROUNDS):
        device.kernel("scan.cu", "mend_segments")(grid, (BLOCK, 1, 1), (table, headers, counted, mended))
        counted, mended = mended, counted
    device.kernel("scan.cu", "judge_files")((count, 1, 1), (1, 1, 1), (table, headers, counted, whole))
    return whole
