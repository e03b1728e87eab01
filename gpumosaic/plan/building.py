"""Making a plan's records from arrays, with neutral values for all that is not named.

Recipes compute with the images on the last axis, where NumPy's loops are long. So a value broadcasts to (n,),
(layers, n) or (layers, tiles, n), and a vector such as a rectangle is a sequence of those.
"""

from typing import Any

import numpy as np

from gpumosaic.plan.records import IDENTITY, IMAGE, LAYER, NO_SOURCE, SAME_COLOUR, TILE, TONE, Plan


def _records(dtype: np.dtype, shape: tuple[int, ...], **fields: Any) -> np.ndarray:
    """Records of `shape` with its last axis moved to the front. Fields that are not named are zero."""
    packed = np.zeros((shape[-1], *shape[:-1]), dtype)
    by_image = np.moveaxis(packed, 0, -1)
    for name, value in fields.items():
        columns = np.moveaxis(by_image[name], -1, 0) if dtype[name].shape else [by_image[name]]
        parts = value if dtype[name].shape else [value]
        try:
            for column, part in zip(columns, parts, strict=True):
                if np.ndim(part) or part != 0:
                    # Row by row: given all at once, NumPy would put a short axis in its inner loop.
                    values = np.broadcast_to(part, shape)
                    for row in np.ndindex(shape[:-1]):
                        column[row] = values[row]
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} must be {len(columns)} value(s) that each broadcast to {shape}.") from error
    return packed


def tiles(
    source: np.ndarray,
    rect: Any,
    to_source: Any,
    clamp: Any,
    box_clip: Any = None,
    colour: Any = SAME_COLOUR,
    noise: Any = 0,
    blur: Any = 0,
    blur_frame: Any = (0, 0, 0, 0),
) -> np.ndarray:
    """Tiles by the fields of TILE. `source` is (n,), (tiles, n) or (layers, tiles, n); NO_SOURCE leaves a tile out."""
    source = np.asarray(source)
    if not 1 <= source.ndim <= 3:
        raise ValueError(f"source must have the shape (n,), (tiles, n) or (layers, tiles, n), not {source.shape}.")
    if (absent := source == NO_SOURCE).any():
        rect = [edge * ~absent for edge in rect]
    return _records(
        TILE,
        (1, 1, *source.shape)[-3:],
        source=source,
        rect=rect,
        to_source=to_source,
        clamp=clamp,
        box_clip=rect if box_clip is None else box_clip,
        colour=colour,
        noise=noise,
        blur=blur,
        blur_frame=blur_frame,
    )


def crops(source: np.ndarray, source_size: Any, window: Any, rect: Any, mirror: Any = False, **more: Any) -> np.ndarray:
    """Tiles that each stretch a `window` of their source over a `rect` of the layer. `more` goes to `tiles`.

    `mirror` swaps left and right. Where the window passes the source's edge, the layer's fill shows.
    """
    _, *edges = np.broadcast_arrays(source, *source_size, *window, *rect)
    size, start, stop, low, high = np.reshape(edges, (5, 2, *np.shape(source))).astype(np.float64)
    mirrored = np.stack(np.broadcast_arrays(mirror, np.zeros(np.shape(source), bool)))
    scale = np.where(mirrored, -1, 1) * (stop - start) / (high - low)
    shift = np.where(mirrored, stop, start) - scale * low
    first, last = start.clip(0, size), stop.clip(0, size)
    one, other = (first - shift) / scale, (last - shift) / scale
    return tiles(
        np.where((first < last).all(axis=0), source, NO_SOURCE),
        rect=(*np.maximum(np.minimum(one, other), low), *np.minimum(np.maximum(one, other), high)),
        to_source=(*scale, *shift),
        clamp=(*np.floor(first), *np.ceil(last)),
        **more,
    )


def tones(
    shape: tuple[int, ...],
    brightness: Any = 1,
    contrast: Any = 1,
    saturation: Any = 1,
    late_contrast: Any = 1,
    channels: Any = (0, 1, 2),
) -> np.ndarray:
    """`shape` is that of the tiles' `source`."""
    gains = {"brightness": brightness, "contrast": contrast, "saturation": saturation, "late_contrast": late_contrast}
    return _records(TONE, (1, 1, *shape)[-3:], channels=channels, **gains)


def assemble(
    size: Any,
    tiles: np.ndarray,
    *,
    to_layer: Any = IDENTITY,
    weight: Any = 1,
    fill: Any = 0,
    min_area: Any = 0,
    rect: Any = None,
    colour: Any = SAME_COLOUR,
    bgr: Any = False,
    seed: Any = 0,
    **settings: Any,
) -> Plan:
    """A plan for outputs of `size` (width, height), by the fields of LAYER and IMAGE. `settings` go to `Plan`."""
    count, depth, _ = tiles.shape
    rect = (0, 0, *size) if rect is None else rect
    layers = _records(LAYER, (depth, count), to_layer=to_layer, weight=weight, fill=fill, min_area=min_area, rect=rect)
    return Plan(_records(IMAGE, (count,), size=size, colour=colour, bgr=bgr, seed=seed), layers, tiles, **settings)
