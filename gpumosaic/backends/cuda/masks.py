"""The launcher of kernels/masks.cu."""

import numpy as np

from gpumosaic.arrays import Array
from gpumosaic.backends.cuda.device import Device, blocks, checked
from gpumosaic.backends.cuda.outlines import rings_argument
from gpumosaic.labels.masks import Form, Grid
from gpumosaic.labels.outlines import VIEW_FLOATS, Shapes
from gpumosaic.labels.table import Rings

GRID = np.dtype([("size", "i4", 2), ("stride", "f4"), ("offsets", "f4", (2, 4))])
RUN = 16  # cells for each thread
BLOCK = (2, 32, 1)  # a warp covers 32 x 16 cells, and so meets few objects
MOST_PICTURES = 65535  # in a launch


def fill_masks(
    device: Device, rings: Rings, shapes: Shapes, first: np.ndarray, counts: np.ndarray, grid: Grid, form: Form
) -> Array:
    """Queue the work on the current stream, whose memory it also uses."""
    xp, apart = device.xp, form == "plane for each shape"
    rows = checked("shapes.rows", shapes.rows, np.int32, None)
    views = checked("shapes.views", shapes.views, np.float32, len(rows), VIEW_FLOATS)
    if (first < 0).any() or (first + counts > len(rows)).any() or len(counts) > MOST_PICTURES:
        raise ValueError(f"first and counts must name some of the {len(rows)} shapes, for few enough pictures.")
    shape = int(counts.sum()) if apart else len(counts), grid.height, grid.width
    # Separate planes vary in number, and get sizes that recur.
    out = (
        device.empty(shape, np.int32)
        if form == "map"
        else device.allocate(int(np.prod(shape)))[: np.prod(shape)].reshape(shape)
    )
    if not out.size:
        return out
    cells = np.array([((grid.width, grid.height), grid.stride, np.resize(grid.offsets, (4, 2)).T)], GRID)
    spans = xp.asarray(np.column_stack([first, counts, counts.cumsum() - counts]).astype(np.int32, order="C"))
    launch = (blocks(grid.width, BLOCK[0] * RUN), blocks(grid.height, BLOCK[1]), len(counts)), BLOCK

    def run(name: str, *more: object) -> None:
        kernel = device.kernel("masks.cu", name, SAMPLES=len(grid.offsets))
        kernel(*launch, (rings_argument(rings), views, rows, spans, cells, *more))

    if form == "map":
        areas = xp.zeros(len(rows), np.int32)
        run("count_cells", areas)
        run("draw_maps", areas, out)
    else:
        out.fill(0)
        run("draw_planes", np.int32(apart), out)
    return out
