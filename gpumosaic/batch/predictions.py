"""Mapping predictions from a batch back to the original images, in the predictions' own array library."""

from typing import Any

import numpy as np

from gpumosaic.arguments import ArgumentError, one_of, switch
from gpumosaic.arrays import Array, beside, corners_of, library_of, module_of, working_on

FORMATS = ("cxcywh", "xyxy", "xy")


def in_sources(
    values: Any, maps: np.ndarray, source_sizes: np.ndarray, size: tuple[int, int], form: str, pixels: bool | None
) -> Any:
    """`maps` and `source_sizes` are a batch's, and `size` is its (width, height)."""
    one_of("box_format", form, FORMATS)
    pixels = form == "xyxy" if pixels is None else switch("pixels", pixels)
    scale = maps[:, :2] * (1 if pixels else np.array(size))
    tables = np.tile(np.stack([scale, maps[:, 2:], source_sizes], axis=1), 2).astype(np.float32)  # (N, 3, 4)
    if isinstance(values, list | tuple):
        if len(values) != len(maps):
            raise ArgumentError("The length of boxes", f"{len(maps)}, one entry for each image", len(values))
        return [_mapped(_one_images(rows, form), table, form) for rows, table in zip(values, tables, strict=True)]
    shape = tuple(np.shape(values))
    if not _has_form(shape[1:], form) or shape[0] != len(maps):
        wanted = f"({len(maps)}, ..., 2 or 3)" if form == "xy" else f"({len(maps)}, K, 4)"
        raise ArgumentError("The shape of boxes", wanted + _hint(shape), shape)
    return _mapped(values, tables.reshape(len(maps), *[1] * (len(shape) - 2), 3, 4), form)


def _has_form(shape: tuple[int, ...], form: str) -> bool:
    return len(shape) >= 2 and shape[-1] in (2, 3) if form == "xy" else len(shape) == 2 and shape[1] == 4


def _hint(shape: tuple[int, ...]) -> str:
    return ", or for points pass 'xy'" if shape[-1:] in ((2,), (3,)) else ""


def _one_images(values: Any, form: str) -> Array:
    if (
        library_of(values) == "numpy"
        and not _has_form(np.shape(values := np.asarray(values)), form)
        and not values.size
    ):
        values = np.zeros((0, 2 if form == "xy" else 4), np.float32)
    if not _has_form(shape := tuple(values.shape), form):
        raise ArgumentError(
            "The shape of each image's boxes", ("(..., 2 or 3)" if form == "xy" else "(k, 4)") + _hint(shape), shape
        )
    return values


def _mapped(values: Array, tables: np.ndarray, form: str) -> Array:
    xp, width = module_of(values), 2 if form == "xy" else 4
    with working_on(values):
        sent = beside(values, tables)
        scale, shift, limit = (sent[..., row, :width] for row in range(3))
        mapped = values[..., :width] * scale  # first, since it also widens half precision to float32
        mapped = xp.minimum(((corners_of(mapped) if form == "cxcywh" else mapped) + shift).clip(min=0), limit)
        return mapped if values.shape[-1] == width else xp.concatenate([mapped, values[..., width:]], axis=-1)
