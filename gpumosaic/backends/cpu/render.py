"""The CPU renderer, the kernel's independent twin. It rounds to 8 bits after each step, as darknet does."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from gpumosaic.backends.base import Scene
from gpumosaic.backends.cpu.effects import apply_step
from gpumosaic.backends.cpu.noise import add_noise
from gpumosaic.backends.cpu.tones import recolour, tone
from gpumosaic.backends.cpu.warp import Rect, Source, upright_area, warp_slanted, warp_upright
from gpumosaic.labels.masks import Grid, stencil_spans
from gpumosaic.plan import Plan


def fit_outlines(*args: Any, **options: Any) -> np.ndarray:
    from gpumosaic.backends.cpu import outlines  # Numba is slow to import, and boxes alone never need it

    return outlines.fit_outlines(*args, **options)


def fill_masks(*args: Any, **options: Any) -> np.ndarray:
    from gpumosaic.backends.cpu import masks

    return masks.fill_masks(*args, **options)


def render_image(scene: Scene, item: int, sources: np.ndarray) -> np.ndarray:
    """Image `item` of the scene as (h, w, 3) uint8. `sources` is (layers, tiles)."""
    plan, image = scene.plan, scene.plan.images[item]
    width, height = image["size"].tolist()
    picture = below = _render_layer(plan, item, 0, sources[0], (0, 0, width, height))
    stencils = _stencils(scene, item) if plan.stencilled else {}
    for depth in range(1, len(sources)):
        layer, stencil = plan.layers[item, depth], stencils.get(depth)
        weight, area = float(layer["weight"]), tuple(map(int, layer["rect"].tolist()))
        if depth not in plan.stencilled:
            below = picture.copy() if depth + 1 in plan.stencilled else picture
        elif stencil is None:
            continue
        else:
            x, y, across, down = cv2.boundingRect(stencil)
            area = x, y, x + across, y + down
        x0, y0, x1, y1 = area
        if not weight or x0 >= x1 or y0 >= y1:
            continue
        inside = np.s_[y0:y1, x0:x1]
        above = _render_layer(plan, item, depth, sources[depth], (x0, y0, x1, y1))[inside]
        if stencil is None:
            cv2.addWeighted(below[inside], 1 - weight, above, weight, 0, dst=picture[inside])
        else:
            above = above if weight == 1 else cv2.addWeighted(below[inside], 1 - weight, above, weight, 0)
            cv2.copyTo(above, stencil[inside], picture[inside])
    recolour(picture, (0, 0, width, height), image["colour"])
    for step in plan.effects:
        if (row := step.images.searchsorted(item)) < len(step.images) and step.images[row] == item:
            picture = apply_step(step, step.values[row], picture)
    return cv2.cvtColor(picture, cv2.COLOR_RGB2BGR) if image["bgr"] else picture


def _stencils(scene: Scene, item: int) -> dict[int, np.ndarray]:
    """By depth, for the layers that paste something."""
    part = scene.plan.part(item, item + 1)
    (first,), (counts,) = stencil_spans(part)
    if not counts.any():
        return {}
    shapes, grid = scene.stencils_of(item, item + 1), Grid.for_stencils(part.images["size"][0].tolist())
    planes = fill_masks(scene.rings, shapes, first, counts, grid, "plane for each picture")
    return {depth: plane for depth, plane, count in zip(part.stencilled, planes, counts, strict=True) if count}


def _render_layer(plan: Plan, item: int, depth: int, sources: np.ndarray, bounds: Rect) -> np.ndarray:
    """A picture of the output's size, of which only `bounds` is drawn."""
    image, layer = plan.images[item], plan.layers[item, depth]
    width, height = image["size"].tolist()
    picture = np.full((height, width, 3), int(layer["fill"]), np.uint8)
    to_layer, upright = layer["to_layer"].tolist(), plan.upright_layers[item, depth]
    for slot, tile in enumerate(plan.tiles[item, depth]):
        rect, source = tile["rect"].tolist(), sources[slot]
        if rect[0] >= rect[2] or rect[1] >= rect[3]:
            continue
        if upright:
            area = upright_area(rect, to_layer, bounds)
        else:
            from gpumosaic.backends.cpu.spans import copy_spans, row_spans  # Numba is slow to import

            area, spans = row_spans(tuple(rect), tuple(to_layer), bounds)
        x0, y0, x1, y1 = area
        if x0 >= x1 or y0 >= y1:
            continue
        # An upright tile is drawn in its place, and a slanted one apart, to be copied row by row.
        canvas, place = (
            (picture, area) if upright else (warp_slanted(area, tile, to_layer, source), (0, 0, x1 - x0, y1 - y0))
        )
        shown = canvas[place[1] : place[3], place[0] : place[2]]
        if tile["blur"]:
            sharp = plan.part(item, item + 1).sharp
            shown[:] = _blurred(
                area, tile, to_layer, source, sharp["rect"][sharp["slot"] == depth * len(sources) + slot]
            )
        else:
            if upright:
                warp_upright(shown, x0, y0, tile, to_layer, source, plan.filtered)
            if plan.tones is None:
                recolour(canvas, place, tile["colour"])
            else:
                tone(canvas, place, plan.tones[item, depth, slot], tile["colour"], source)
        if deviation := float(tile["noise"]):
            add_noise(shown, area, width, (int(image["seed"]) + depth) % 2**32, deviation)
        if not upright:
            copy_spans(canvas, spans, picture, x0, y0)
    return picture


def _blurred(area: Rect, tile: np.void, to_layer: Sequence[float], source: Source, spared: np.ndarray) -> np.ndarray:
    side, (x0, y0, x1, y1) = int(tile["blur"]), area
    reach = side // 2
    grown = x0 - reach, y0 - reach, x1 + reach, y1 + reach
    left, top, right, bottom = upright_area(tile["blur_frame"].tolist(), to_layer, grown)
    sharp = np.empty((bottom - top, right - left, 3), np.uint8)
    warp_upright(sharp, left, top, tile, to_layer, source)
    recolour(sharp, (0, 0, right - left, bottom - top), tile["colour"])
    weights = cv2.getGaussianKernel(side, 0, cv2.CV_32F)  # a quarter faster this way than GaussianBlur at side 17
    soft = cv2.sepFilter2D(sharp, -1, weights, weights, borderType=cv2.BORDER_REFLECT_101)
    for box_x0, box_y0, box_x1, box_y1 in (spared - [left, top, left, top]).clip(0).tolist():
        soft[box_y0:box_y1, box_x0:box_x1] = sharp[box_y0:box_y1, box_x0:box_x1]
    return soft[y0 - top : y1 - top, x0 - left : x1 - left]
