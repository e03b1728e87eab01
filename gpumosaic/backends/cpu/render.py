"""The CPU renderer, the kernel's independent twin. It rounds to 8 bits after each step, as darknet does."""

from collections.abc import Sequence

import cv2
import numpy as np

from gpumosaic.backends.cpu.warp import Rect, Source, slanted_area, upright_area, warp_slanted, warp_upright
from gpumosaic.plan.noise import NOISE_BITS, noise_table
from gpumosaic.plan.records import SAME_COLOUR, Plan


def render_image(plan: Plan, item: int, sources: np.ndarray) -> np.ndarray:
    """Image `item` of the plan as (h, w, 3) uint8. `sources` is (layers, tiles)."""
    image = plan.images[item]
    width, height = image["size"].tolist()
    picture = _render_layer(plan, item, 0, sources[0], (0, 0, width, height))
    for depth in range(1, len(sources)):
        layer = plan.layers[item, depth]
        x0, y0, x1, y1 = map(int, layer["rect"].tolist())
        if (weight := float(layer["weight"])) and x0 < x1 and y0 < y1:
            above = _render_layer(plan, item, depth, sources[depth], (x0, y0, x1, y1))[y0:y1, x0:x1]
            below = picture[y0:y1, x0:x1]
            cv2.addWeighted(below, 1 - weight, above, weight, 0, dst=below)
    _recolour(picture, (0, 0, width, height), image)
    return cv2.cvtColor(picture, cv2.COLOR_RGB2BGR) if image["bgr"] else picture


def _render_layer(plan: Plan, item: int, depth: int, sources: np.ndarray, bounds: Rect) -> np.ndarray:
    """A picture of the output's size, of which only `bounds` is drawn."""
    image, layer = plan.images[item], plan.layers[item, depth]
    width, height = image["size"].tolist()
    picture = np.full((height, width, 3), int(layer["fill"]), np.uint8)
    to_layer = layer["to_layer"].tolist()
    for slot, tile in enumerate(plan.tiles[item, depth]):
        rect, source = tile["rect"].tolist(), sources[slot]
        if rect[0] >= rect[2] or rect[1] >= rect[3]:
            continue
        if not plan.upright:
            if found := slanted_area(rect, to_layer, bounds):
                (x0, y0, x1, y1), mask = found
                warped = warp_slanted((x0, y0, x1, y1), tile, to_layer, source)
                _recolour(warped, (0, 0, x1 - x0, y1 - y0), tile)
                cv2.copyTo(warped, mask, picture[y0:y1, x0:x1])
            continue
        x0, y0, x1, y1 = area = upright_area(rect, to_layer, bounds)
        if x0 >= x1 or y0 >= y1:
            continue
        visible = picture[y0:y1, x0:x1]
        if tile["blur"]:
            sharp = plan.part(item, item + 1).sharp
            spared = sharp["rect"][sharp["slot"] == depth * len(sources) + slot]
            visible[:] = _blurred(area, tile, to_layer, source, spared)
        else:
            warp_upright(visible, x0, y0, tile, to_layer, source)
            _recolour(picture, area, tile)
        if deviation := float(tile["noise"]):
            noise = _noise(area, width, (int(image["seed"]) + depth) % 2**32, deviation)
            cv2.add(visible, noise, dst=visible, dtype=cv2.CV_8U)
    return picture


def _recolour(picture: np.ndarray, area: Rect, record: np.void) -> None:
    if (colour := tuple(record["colour"].tolist())) != SAME_COLOUR:
        from gpumosaic.backends.cpu.colour import recolour  # Numba is slow to import, and evaluation never needs it

        recolour(picture, *area, colour)


def _blurred(area: Rect, tile: np.void, to_layer: Sequence[float], source: Source, spared: np.ndarray) -> np.ndarray:
    side, (x0, y0, x1, y1) = int(tile["blur"]), area
    reach = side // 2
    grown = x0 - reach, y0 - reach, x1 + reach, y1 + reach
    left, top, right, bottom = upright_area(tile["blur_frame"].tolist(), to_layer, grown)
    sharp = np.empty((bottom - top, right - left, 3), np.uint8)
    warp_upright(sharp, left, top, tile, to_layer, source)
    _recolour(sharp, (0, 0, right - left, bottom - top), tile)
    weights = cv2.getGaussianKernel(side, 0, cv2.CV_32F)  # a quarter faster this way than GaussianBlur at side 17
    soft = cv2.sepFilter2D(sharp, -1, weights, weights, borderType=cv2.BORDER_REFLECT_101)
    for box_x0, box_y0, box_x1, box_y1 in (spared - [left, top, left, top]).clip(0).tolist():
        soft[box_y0:box_y1, box_x0:box_x1] = sharp[box_y0:box_y1, box_x0:box_x1]
    return soft[y0 - top : y1 - top, x0 - left : x1 - left]


def _noise(area: Rect, width: int, seed: int, deviation: float) -> np.ndarray:
    x0, y0, x1, y1 = area
    bits = np.arange(y0, y1, dtype=np.uint32)[:, None] * np.uint32(width) + np.arange(x0, x1, dtype=np.uint32)
    bits *= np.uint32(0x9E3779B9)
    bits ^= np.uint32(seed)
    for shift, factor in ((16, 0x7FEB352D), (15, 0x846CA68B)):
        bits ^= bits >> shift
        bits *= np.uint32(factor)
    bits ^= bits >> 16
    levels = np.rint(noise_table() * deviation).astype(np.int16)
    mask = (1 << NOISE_BITS) - 1
    return cv2.merge([levels.take(bits >> (NOISE_BITS * channel) & mask) for channel in range(3)])
