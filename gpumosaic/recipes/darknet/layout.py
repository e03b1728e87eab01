"""From darknet's draws to tiles.

Arrays are (axis, slot, image), x before y. The crop is worked out in float32 and in darknet's order of operations,
because every step truncates to whole pixels and a last bit moves the result.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from gpumosaic.labels.boxes import move_boxes
from gpumosaic.labels.table import Labels
from gpumosaic.plan.records import IMAGE, NO_SOURCE, SAME_COLOUR, SHARP, TILE, BoxRule, Plan, flat_layers, records

if TYPE_CHECKING:
    from gpumosaic.recipes.darknet.recipe import Darknet

FAR_SIDE = np.array([[0, 1, 0, 1], [0, 0, 1, 1]], np.float32)[..., None]  # the quadrant is right, is below
HUE_TURN = np.float32(358 / 360)  # darknet adds 179 x the draw to a hue that has 180 steps
BACKGROUND_BLUR = 17
ONE_PIXEL = 0.999  # a box of exactly one pixel stays, whatever the rounding


@dataclass(frozen=True)
class Draws:
    """The random choices for n images. Those of a tile are (slots, n)."""

    size: np.ndarray  # (2, n) of the output
    combined: np.ndarray  # (n,) a mosaic or a mixup, as the recipe has it
    cut: np.ndarray  # (2, n)
    jitter: np.ndarray  # (2, 2, slots, n): left, top; right, bottom
    resize: np.ndarray  # (2, slots, n): left and top; right and bottom
    corner: np.ndarray
    flip: np.ndarray
    hue: np.ndarray
    saturation: np.ndarray
    exposure: np.ndarray
    blur: np.ndarray
    noise: np.ndarray
    seed: np.ndarray  # (n,)


def margins(recipe: "Darknet", draws: Draws, source: np.ndarray) -> np.ndarray:
    """What the crop cuts from the near and the far edge of sources of size `source`; negative pads."""
    reach = np.trunc(source * np.float32(recipe.jitter))
    margin = np.trunc(draws.jitter * (2 * reach) - reach)
    if recipe.resize != 1:
        resize = np.float32(recipe.resize)
        least = np.trunc(source * (1 - 1 / (1 / resize if resize > 1 else resize)) / 2)
        most = np.trunc(source * (1 - 1 / resize) / 2) if resize > 1 else 0
        margin = np.trunc(margin + (draws.resize[:, None] * (most - least) + least))
    if recipe.letter_box:
        (width, height), aspect = source, np.divide(*draws.size.astype(np.float32))
        wide = width / height / aspect > 1
        margin = np.trunc(
            margin - np.stack([(height * aspect - width) / 2 * ~wide, (width / aspect - height) / 2 * wide])
        )
    return margin


def lay_out(recipe: "Darknet", draws: Draws, sources: np.ndarray, labels: Labels) -> Plan:
    slots, count = sources.shape
    source, size = labels.sizes.take(sources, axis=1), draws.size.astype(np.float32)[:, None]
    far_side = FAR_SIDE if recipe.mosaic else FAR_SIDE[:, :1]
    # A lone tile is the first quadrant of a mosaic that is cut at the far corner.
    cut = np.where(draws.combined & recipe.mosaic, draws.cut, draws.size).astype(np.float32)[:, None]
    mirror = np.stack([draws.flip, np.zeros_like(draws.flip)]).astype(np.float32)
    far_is_outer = np.abs(far_side - mirror)  # 1 where the source's far edge points away from the cut

    # Choices are products with 0 or 1: exact, and several times faster than np.where on random masks.
    near, far = margins(recipe, draws, source)
    both = near + far
    near = near + draws.corner.astype(np.float32) * (far_is_outer * both - near)
    far, crop = both - near, source - both
    empty = ((crop <= 0) | (near >= source)).any(axis=0)
    near[:, empty], crop[:, empty] = 0, source[:, empty]

    padding = np.maximum(-(far + far_is_outer * (near - far)), 0)  # at the edge that meets the cut
    shift = np.floor(padding.astype(np.float64) * size / source).astype(np.float32)
    low, high = far_side * cut, cut + far_side * (size - cut)
    shift = np.minimum(shift, size - (high - low))
    origin = cut - (1 - far_side) * size + (1 - 2 * far_side) * shift
    scale = crop / size * (1 - 2 * mirror)

    used = draws.combined | (np.arange(slots) == 0)[:, None]
    bound_low, bound_high = (low, high) if recipe.mosaic_bound else (np.float32(0), size)
    tiles = records(
        TILE,
        slots,
        count,
        source=np.where(used, sources, NO_SOURCE),
        rect=(*low, *high),
        to_source=(*scale, *(near + mirror * crop - scale * origin)),
        clamp=(*near, *(near + crop)),
        box_clip=(*np.maximum(origin, bound_low), *np.minimum(origin + size, bound_high)),
        colour=(draws.hue * HUE_TURN, draws.saturation, draws.exposure),
        noise=draws.noise,
    )
    if slots == 2:
        layers = flat_layers(draws.size, used * np.array([[1], [0.5]]), rows=2)
    else:
        layers = flat_layers(draws.size, 1)
    plan = Plan(
        records(IMAGE, 1, count, size=draws.size, seed=draws.seed, colour=SAME_COLOUR)[:, 0],
        layers,
        tiles[:, :, None] if slots == 2 else tiles[:, None],
        BoxRule(min_side=ONE_PIXEL, min_visibility=recipe.min_visibility, max_count=recipe.max),
    )
    if not draws.blur.any():
        return plan
    plan.tiles["blur_frame"] = np.concatenate([origin, origin + size]).T.reshape(*plan.tiles.shape, 4)
    return _with_blur(plan, (draws.blur * used).T.ravel(), labels)


def _with_blur(plan: Plan, drawn: np.ndarray, labels: Labels) -> Plan:
    """Limit each tile's blur by its smallest box; a blur of 1 spares the boxes and hits the background hard."""
    # Darknet blurs a tile before the mosaic cuts it, so the boxes that count are those of the whole tile.
    whole = plan.tiles.copy()
    origin = whole["blur_frame"][..., :2]
    whole["to_source"][..., 2:] += whole["to_source"][..., :2] * origin
    whole["box_clip"] = whole["blur_frame"] - np.tile(origin, 2)
    moved = move_boxes(replace(plan, tiles=whole, box_rule=BoxRule(min_side=ONE_PIXEL)), labels)
    tile, low = moved.tile[moved.keep], moved.low[:, moved.keep]
    sides = (moved.high[:, moved.keep] - low).astype(np.int32)

    smallest = np.zeros(len(drawn), np.int32)
    smallest[tile] = np.iinfo(np.int32).max
    np.minimum.at(smallest, tile, sides.min(axis=0))
    blur = np.where(drawn > 1, np.minimum(drawn, smallest // 8), drawn)
    plan.tiles["blur"] = np.select([blur > 1, blur == 1], [blur | 1, BACKGROUND_BLUR]).reshape(plan.tiles.shape)

    spared = blur[tile] == 1
    corner = low.astype(np.int32) + origin.reshape(-1, 2)[tile].T.astype(np.int32)
    sharp = np.empty(spared.sum(), SHARP)
    sharp["image"], sharp["slot"] = np.divmod(tile[spared], plan.tiles[0].size)
    sharp["rect"] = np.concatenate([corner, corner + sides]).T[spared]
    return replace(plan, sharp=sharp)
