"""The launcher of kernels/outlines.cu."""

import numpy as np

from gpumosaic.arrays import Array
from gpumosaic.backends.cuda.device import Device, blocks, checked
from gpumosaic.labels.outlines import VIEW_FLOATS
from gpumosaic.labels.table import Rings

RINGS = np.dtype([("addresses", "u8", 4)])
BLOCK = 64


def rings_argument(rings: Rings) -> np.ndarray:
    tables = [
        checked("ring_starts", rings.ring_starts, np.int64, None),
        checked("point_starts", rings.point_starts, np.int64, len(rings.holes) + 1),
        checked("holes", rings.holes, np.bool_, None),
        checked("points", rings.points, np.float32, None, 2),
    ]
    return np.array([([table.data.ptr for table in tables],)], RINGS)


def fit_outlines(
    device: Device, rings: Rings, views: Array, view: Array, row: Array, wanted: Array, oriented: bool
) -> Array:
    count = len(checked("row", row, np.int64, None))
    inputs = checked("views", views, np.float32, None, VIEW_FLOATS), checked("view", view, np.int64, count), row
    out, kernel = (
        device.xp.zeros((5 if oriented else 4, count), np.float32),
        device.kernel("outlines.cu", "fit_outlines"),
    )
    arguments = rings_argument(rings), *inputs, checked("wanted", wanted, np.bool_, count), out
    if count:
        kernel((blocks(count, BLOCK), 1, 1), (BLOCK, 1, 1), (*arguments, np.int64(count), np.int32(oriented)))
    return out
