"""The launcher of kernels/blur.cu."""

import cv2
import numpy as np

from gpumosaic.arrays import Array
from gpumosaic.backends.cuda.device import Device, addresses_within, blocks
from gpumosaic.backends.cuda.ingest import source_bytes
from gpumosaic.plan.records import SAME_COLOUR, TILE

BLUR = np.dtype(
    [
        ("tile", TILE),
        ("corner", "i4", 2),
        ("size", "i4", 2),
        ("sharp", "u8"),
        ("smeared", "u8"),
        ("result", "u8"),
        ("reach", "i4"),
        ("first_weight", "i4"),
    ]
)
BLOCK = (32, 8, 1)
BOX_BANDS = 8  # blocks that share the rows of one box


def blur_tiles(device: Device, tiles: np.ndarray, sharp: np.ndarray) -> Array:
    """Queue the blurs of `tiles` (images, slots), and point those tiles at the results. Returns the results' memory."""
    rects = tiles["rect"].astype(np.int32)
    chosen = (tiles["blur"] > 0) & (rects[..., 2:] > rects[..., :2]).all(axis=-1)
    if not chosen.any():
        return None
    corner, size = rects[chosen][:, :2], rects[chosen][:, 2:] - rects[chosen][:, :2]
    sides, kind = np.unique(tiles["blur"][chosen], return_inverse=True)
    weights = np.concatenate([cv2.getGaussianKernel(side, 0, cv2.CV_32F).ravel() for side in sides.tolist()])
    reach = sides[kind] // 2
    grown = size + 2 * reach[:, None]

    sharp_bytes, smeared_bytes = (4 * width.astype(np.int64) * grown[:, 1] for width in (grown[:, 0], size[:, 0]))
    scratch_bytes, result_bytes = np.concatenate([sharp_bytes, smeared_bytes]), source_bytes(size)
    scratch, results = device.allocate(int(scratch_bytes.sum())), device.allocate(int(result_bytes.sum()))
    blurs = np.empty(len(size), BLUR)
    blurs["tile"], blurs["corner"], blurs["size"], blurs["reach"] = tiles[chosen], corner, size, reach
    blurs["sharp"], blurs["smeared"] = addresses_within(scratch, scratch_bytes).reshape(2, -1)
    blurs["result"], blurs["first_weight"] = addresses_within(results, result_bytes), (sides.cumsum() - sides)[kind]

    sharp = sharp[chosen[sharp["image"], sharp["slot"]]]
    owner = (chosen.cumsum().reshape(chosen.shape) - 1)[sharp["image"], sharp["slot"]]
    boxes = (sharp["rect"] - np.tile(corner[owner], 2)).clip(0, np.tile(size[owner], 2))
    spared = np.column_stack([owner, boxes]).astype(np.int32, order="C")

    _tables, addresses = device.upload(blurs, weights, spared)
    blurs_at, weights_at, spared_at = map(np.uint64, addresses)
    width, height = grown.max(axis=0)
    grid = blocks(width, BLOCK[0]), blocks(height, BLOCK[1]), len(blurs)
    device.kernel("blur.cu", "draw_sharp")(grid, BLOCK, (blurs_at,))
    device.kernel("blur.cu", "blur_across")(grid, BLOCK, (blurs_at, weights_at))
    device.kernel("blur.cu", "blur_down")(grid, BLOCK, (blurs_at, weights_at))
    if len(spared):
        device.kernel("blur.cu", "spare_boxes")((len(spared), BOX_BANDS, 1), BLOCK, (blurs_at, spared_at))

    tiles["address"][chosen], tiles["colour"][chosen] = blurs["result"], SAME_COLOUR
    tiles["to_source"][chosen] = np.hstack([np.ones_like(corner), -corner])
    tiles["clamp"][chosen] = np.hstack([np.zeros_like(size), size])
    return results
