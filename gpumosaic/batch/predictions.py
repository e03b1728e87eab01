"""Mapping predicted boxes from a batch back to the original images, in the predictions' own array library."""

from typing import Any

import numpy as np

from gpumosaic.arguments import ArgumentError, one_of, switch
from gpumosaic.arrays import Array, beside, library_of, module_of, working_on

BOX_FORMATS = ("cxcywh", "xyxy")


def boxes_in_sources(
    boxes: Any, maps: np.ndarray, source_sizes: np.ndarray, size: tuple[int, int], box_format: str, pixels: bool | None
) -> Any:
    """`maps` and `source_sizes` are a batch's, and `size` is its (width, height)."""
    one_of("box_format", box_format, BOX_FORMATS)
    pixels = box_format == "xyxy" if pixels is None else switch("pixels", pixels)
    scale = maps[:, :2] * (1 if pixels else np.array(size))
    tables = np.tile(np.stack([scale, maps[:, 2:], source_sizes], axis=1), 2).astype(np.float32)  # (N, 3, 4)
    if not isinstance(boxes, list | tuple):
        if len(shape := tuple(np.shape(boxes))) != 3 or shape[::2] != (len(maps), 4):
            raise ArgumentError("The shape of boxes", f"({len(maps)}, K, 4)", shape)
        return _mapped(boxes, tables[:, None], box_format)
    if len(boxes) != len(maps):
        raise ArgumentError("The length of boxes", f"{len(maps)}, one entry for each image", len(boxes))
    return [_mapped(_one_images(rows), table, box_format) for rows, table in zip(boxes, tables, strict=True)]


def _one_images(boxes: Any) -> Array:
    if library_of(boxes) == "numpy":
        boxes = np.asarray(boxes) if np.size(boxes) else np.zeros((0, 4), np.float32)
    if boxes.ndim != 2 or boxes.shape[1] != 4:
        raise ArgumentError("The shape of each image's boxes", "(k, 4)", tuple(boxes.shape))
    return boxes


def _mapped(boxes: Array, tables: np.ndarray, box_format: str) -> Array:
    xp = module_of(boxes)
    with working_on(boxes):
        sent = beside(boxes, tables)
        scale, shift, limit = (sent[..., row, :] for row in range(3))
        boxes = boxes * scale  # first, since it also widens half precision to float32
        if box_format == "cxcywh":
            centre, half = boxes[..., :2], boxes[..., 2:] / 2
            boxes = xp.concatenate([centre - half, centre + half], axis=-1)
        return xp.minimum((boxes + shift).clip(min=0), limit)
