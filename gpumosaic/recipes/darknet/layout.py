"""From darknet's draws to tiles.

Arrays are (axis, slot, image), x before y. The crop is worked out in float32 and in darknet's order of operations,
because every step truncates to whole pixels and a last bit moves the result.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpumosaic.labels.boxes import move_boxes
from gpumosaic.labels.table import Labels
from gpumosaic.plan import NO_SOURCE, BoxRule, Plan, assemble, tiles
from gpumosaic.plan.records import SHARP

FAR_SIDE = np.array([[0, 1, 0, 1], [0, 0, 1, 1]], np.float32)[..., None]  # the quadrant is right, is below
HUE_TURN = np.float32(358 / 360)  # darknet adds 179 x the draw to a hue that has 180 steps
BACKGROUND_BLUR = 17


class Settings(NamedTuple):
    jitter: float
    resize: float
    letter_box: bool
    mosaic: bool
    mosaic_bound: bool
    box_rule: BoxRule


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


def margins(settings: Settings, draws: Draws, source: np.ndarray) -> np.ndarray:
    """What the crop cuts from the near and the far edge of sources of size `source`; negative pads."""
    reach = np.trunc(source * np.float32(settings.jitter))
    margin = np.trunc(draws.jitter * (2 * reach) - reach)
    if settings.resize != 1:
        one, resize = np.float32(1), np.float32(settings.resize)  # with a bare 1, NumPy 1 would round otherwise
        least = np.trunc(source * (one - one / (one / resize if resize > 1 else resize)) / 2)
        most = np.trunc(source * (one - one / resize) / 2) if resize > 1 else 0
        margin = np.trunc(margin + (draws.resize[:, None] * (most - least) + least))
    if settings.letter_box:
        (width, height), aspect = source, np.divide(*draws.size.astype(np.float32))
        wide = width / height / aspect > 1
        margin = np.trunc(
            margin - np.stack([(height * aspect - width) / 2 * ~wide, (width / aspect - height) / 2 * wide])
        )
    return margin


def lay_out(settings: Settings, draws: Draws, sources: np.ndarray, labels: Labels) -> Plan:
    slots, count = sources.shape
    source, size = labels.sizes.take(sources, axis=1), draws.size.astype(np.float32)[:, None]
    far_side = FAR_SIDE if settings.mosaic else FAR_SIDE[:, :1]
    # A lone tile is the first quadrant of a mosaic that is cut at the far corner.
    cut = np.where(draws.combined & settings.mosaic, draws.cut, draws.size).astype(np.float32)[:, None]
    mirror = np.stack([draws.flip, np.zeros_like(draws.flip)]).astype(np.float32)
    far_is_outer = np.abs(far_side - mirror)  # 1 where the source's far edge points away from the cut

    # Choices are products with 0 or 1: exact, and several times faster than np.where on random masks.
    near, far = margins(settings, draws, source)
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
    bound_low, bound_high = (low, high) if settings.mosaic_bound else (np.float32(0), size)
    shape = (slots, 1, count) if slots == 2 else (1, slots, count)  # a mixup's tiles are layers

    def shaped(*values: np.ndarray) -> list[np.ndarray]:
        return [np.broadcast_to(value, (slots, count)).reshape(shape) for value in values]

    fields: dict[str, Any] = {
        "source": np.where(used, sources, NO_SOURCE).reshape(shape),
        "rect": shaped(*low, *high),
        "to_source": shaped(*scale, *(near + mirror * crop - scale * origin)),
        "clamp": shaped(*near, *(near + crop)),
        "box_clip": shaped(*np.maximum(origin, bound_low), *np.minimum(origin + size, bound_high)),
        "colour": shaped(draws.hue * HUE_TURN, draws.saturation, draws.exposure),
        "noise": draws.noise.reshape(shape),
    }
    weight, sharp = used * np.array([[1], [0.5]]) if slots == 2 else 1, np.empty(0, SHARP)
    if draws.blur.any():
        # Darknet blurs a tile before the mosaic cuts it, so the boxes that count are those of the whole tile.
        uncut: dict[str, Any] = {
            "to_source": shaped(*scale, *(np.reshape(fields["to_source"][2:], scale.shape) + scale * origin))
        }
        uncut["box_clip"] = 0, 0, *draws.size
        whole = assemble(draws.size, tiles(**fields | uncut), weight=weight)
        sides, sharp = _blurs(whole, (draws.blur * used).T.ravel(), origin.transpose(0, 2, 1).reshape(2, -1), labels)
        fields |= {
            "blur": sides.reshape(count, slots).T.reshape(shape),
            "blur_frame": shaped(*origin, *(origin + size)),
        }
    return assemble(
        draws.size, tiles(**fields), weight=weight, seed=draws.seed, box_rule=settings.box_rule, sharp=sharp
    )


def _blurs(whole_tiles: Plan, drawn: np.ndarray, origin: np.ndarray, labels: Labels) -> tuple[np.ndarray, np.ndarray]:
    """Each tile's blur, limited by its smallest box, and the boxes that are spared where the background is hit hard."""
    moved = move_boxes(whole_tiles, labels)
    tile, (low, high) = moved.placed.tile[moved.keep], moved.boxes[..., moved.keep]
    sides = (high - low).astype(np.int32)

    smallest = np.zeros(len(drawn), np.int32)
    smallest[tile] = np.iinfo(np.int32).max
    np.minimum.at(smallest, tile, sides.min(axis=0))
    blur = np.where(drawn > 1, np.minimum(drawn, smallest // 8), drawn)

    spared = blur[tile] == 1
    corner = low.astype(np.int32) + origin[:, tile].astype(np.int32)
    sharp = np.empty(spared.sum(), SHARP)
    sharp["image"], sharp["slot"] = np.divmod(tile[spared], whole_tiles.tiles[0].size)
    sharp["rect"] = np.concatenate([corner, corner + sides]).T[spared]
    return np.select([blur > 1, blur == 1], [blur | 1, BACKGROUND_BLUR]), sharp
