"""From YOLO's draws to layers: each is a canvas of one tile or four, and the warp that shows it."""

from dataclasses import dataclass

import numpy as np

from gpumosaic.labels.table import Labels
from gpumosaic.plan import NO_SOURCE, BoxRule, Plan, assemble, invert_homography, tiles
from gpumosaic.recipes.base import GREY
from gpumosaic.sampling.randomness import Cells

NEAR_SIDE = np.array([[1, 0, 1, 0], [1, 1, 0, 0]], np.float32)[:, None, :, None]  # the tile is left, is above


@dataclass(frozen=True)
class Draws:
    """The random choices for n images. Those of a layer end in (layers, n), with x and y before that."""

    cells: Cells
    weight: np.ndarray
    mosaic: np.ndarray
    centre: np.ndarray
    perspective: np.ndarray
    angle: np.ndarray  # radians
    zoom: np.ndarray
    shear: np.ndarray  # tangents
    middle: np.ndarray  # where the canvas's middle lands in the output
    cut_rects: np.ndarray | None  # (4, tries, n)
    paste_share: np.ndarray | None  # (n,) of the objects that may be pasted
    paste_seed: np.ndarray | None  # settles ties among them
    colour: tuple[np.ndarray, np.ndarray, np.ndarray]
    flip: np.ndarray  # (2, n)
    bgr: np.ndarray


def shown_sizes(source: np.ndarray, fitted: np.ndarray, stretch: bool) -> np.ndarray:
    """The whole pixels that sources of size `source` (2, ...) take when they are scaled or stretched to fit."""
    if stretch:
        return np.broadcast_to(fitted, source.shape).astype(np.float32)
    return np.minimum(np.ceil(source * (fitted.astype(np.float64) / source).min(axis=0)), fitted).astype(np.float32)


def lay_out(
    draws: Draws,
    sources: np.ndarray,
    labels: Labels,
    fitted: np.ndarray,
    stretch: bool,
    output: np.ndarray,
    min_area: float,
    rule: BoxRule,
) -> tuple[Plan, np.ndarray]:
    """The plan, and the middle (2, layers, n) of each canvas. Tile arrays are (axis, layer, tile, image).

    `sources` (layers, tiles, n) are scaled to fit `fitted` (2, 1), and `output` is (2, 1) or (2, n).
    """
    per_layer, size = sources.shape[1], fitted.astype(np.float32)[:, None, None]
    source = labels.sizes.take(sources, axis=1)
    shown, mosaic = shown_sizes(source, size, stretch), draws.mosaic[:, None]
    origin = (draws.centre[:, :, None] - NEAR_SIDE[:, :, :per_layer] * shown) * mosaic
    used = (draws.weight > 0)[:, None] & (mosaic | (np.arange(per_layer) == 0)[:, None])
    scale, middle = source / shown, np.where(draws.mosaic, size[:, 0], shown[:, :, 0] / 2)
    canvases = tiles(
        np.where(used, sources, NO_SOURCE),
        rect=(*np.maximum(origin, 0), *np.minimum(origin + shown, 2 * size)),
        to_source=(*scale, *(-origin * scale)),
        clamp=(0, 0, *source),
    )
    plan = assemble(
        output,
        canvases,
        to_layer=invert_homography(_warp(draws, middle, output)),
        weight=draws.weight,
        fill=GREY,
        min_area=min_area * draws.zoom**2,
        colour=draws.colour,
        bgr=draws.bgr,
        box_rule=rule,
    )
    return plan, middle


def _warp(draws: Draws, canvas_middle: np.ndarray, output: np.ndarray) -> list[np.ndarray]:
    """The homography from a layer to the output: centre, tilt, turn and zoom, shear, move, flip."""
    cos, sin = draws.zoom * np.cos(draws.angle), draws.zoom * np.sin(draws.angle)
    (shear_x, shear_y), tilt = draws.shear.astype(np.float64), draws.perspective.astype(np.float64)
    linear = [(cos - shear_x * sin, sin + shear_x * cos), (shear_y * cos - sin, shear_y * sin + cos)]
    rows = []
    for (x, y), middle, flip, side in zip(linear, draws.middle, draws.flip, output.astype(np.float32), strict=True):
        sign, target = 1 - 2.0 * flip, np.where(flip, side - middle, middle)
        rows.append((sign * x + target * tilt[0], sign * y + target * tilt[1], target))
    rows.append((tilt[0], tilt[1], 1))
    return [entry for x, y, w in rows for entry in (x, y, w - x * canvas_middle[0] - y * canvas_middle[1])]
