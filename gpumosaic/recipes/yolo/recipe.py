"""The recipe of today's YOLO training: a mosaic on a double canvas, seen through a random warp."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from gpumosaic.arguments import ArgumentError, number, whole
from gpumosaic.labels.boxes import move_boxes
from gpumosaic.labels.table import Labels
from gpumosaic.plan.records import IMAGE, LAYER, NO_SOURCE, SAME_COLOUR, TILE, BoxRule, Plan, invert_homography, records
from gpumosaic.recipes.base import GREY, Recipe
from gpumosaic.sampling.randomness import Cells
from gpumosaic.sampling.sampler import Selection

NEAR_SIDE = np.array([[1, 0, 1, 0], [1, 1, 0, 0]], np.float32)[:, None, :, None]  # the tile is left, is above
MIN_AREA = 0.1  # share of a box that must survive the warp, or lie within a cutmix
CUTMIX_TRIES = 3
MIXUP_BETA = 32
LEAST_ZOOM = 1e-3  # scale=1 can draw 0, which has no inverse


@cache
def _mixup_table() -> tuple[np.ndarray, np.ndarray]:
    """The distribution function of Beta(32, 32), tabulated."""
    share = np.linspace(0, 1, 4097)
    middle = (share[1:] + share[:-1]) / 2
    mass = np.concatenate([[0], ((4 * middle * (1 - middle)) ** (MIXUP_BETA - 1)).cumsum()])
    return mass / mass[-1], share


@dataclass(frozen=True)
class Draws:
    """The random choices for n images. Those of a layer end in (layers, n), with x and y before that."""

    weight: np.ndarray
    mosaic: np.ndarray
    centre: np.ndarray
    perspective: np.ndarray
    angle: np.ndarray  # radians
    zoom: np.ndarray
    shear: np.ndarray  # tangents
    middle: np.ndarray  # where the input's middle lands in the output
    cut_rects: np.ndarray | None  # (4, tries, n)
    colour: tuple[np.ndarray, np.ndarray, np.ndarray]
    flip: np.ndarray  # (2, n)
    bgr: np.ndarray


@dataclass(frozen=True)
class Yolo(Recipe):
    """Ultralytics' detection augmentation, with its argument names and defaults; see docs/yolo.md.

    `close_mosaic` counts back from `epochs`, and has no effect until that is given.
    """

    size: int | tuple[int, int] = 640
    channels: int = 3
    mosaic: float = 1.0
    degrees: float = 0.0
    translate: float = 0.1
    scale: float | tuple[float, float] = 0.5
    shear: float = 0.0
    perspective: float = 0.0
    hsv_h: float = 0.015
    hsv_s: float = 0.7
    hsv_v: float = 0.4
    fliplr: float = 0.5
    flipud: float = 0.0
    bgr: float = 0.0
    mixup: float = 0.0
    cutmix: float = 0.0
    close_mosaic: int = 10
    epochs: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check(number, "mosaic translate hsv_h hsv_s hsv_v fliplr flipud bgr mixup cutmix", high=1)
        self._check(number, "degrees", low=-360, high=360)
        self._check(number, "shear", low=-180, high=180)
        self._check(number, "perspective", high=1)
        self._check(whole, "close_mosaic", high=2**31 - 1)
        if self.epochs is not None:
            self._check(whole, "epochs", low=1, high=2**31 - 1)
        if not isinstance(self.scale, tuple | list):
            self._check(number, "scale", high=1)
        elif len(self.scale) == 2 and number("scale", self.scale[0]) <= number("scale", self.scale[1]):
            object.__setattr__(self, "scale", tuple(self.scale))
        else:
            raise ArgumentError("scale", "a number from 0 to 1, or (least, most)", self.scale)

    @property
    def _layers(self) -> int:
        return 1 + bool(self.mixup) + bool(self.cutmix)

    @property
    def selection(self) -> Selection:
        return Selection(self._layers * (4 if self.mosaic else 1))

    def draw(self, cells: Cells) -> Draws:
        layers, size = self._layers, np.array([self.width, self.height], np.float32)[:, None, None]
        is_open = cells.epoch < self.epochs - self.close_mosaic if self.epochs and self.close_mosaic else True
        weight = [np.ones(len(cells))]
        if self.mixup:
            share = np.interp(cells.uniform("mixup share"), *_mixup_table()).clip(0.01, 0.99)
            weight.append(share * (cells.chance("mixup", self.mixup) & is_open))
        if self.cutmix:
            weight.append(cells.chance("cutmix", self.cutmix) & is_open)
        least, most = self.scale if isinstance(self.scale, tuple) else (1 - self.scale, 1 + self.scale)
        return Draws(
            weight=np.array(weight, np.float32),
            mosaic=cells.chance("mosaic", self.mosaic, layers) & is_open,
            centre=np.floor((cells.uniform("centre", 2, layers) + 0.5) * size),
            perspective=cells.signed("perspective", self.perspective, 2, layers),
            angle=np.radians(cells.signed("angle", self.degrees, layers)),
            zoom=np.maximum(least + cells.uniform("zoom", layers) * (most - least), LEAST_ZOOM),
            shear=np.tan(np.radians(cells.signed("shear", self.shear, 2, layers))),
            middle=(0.5 + cells.signed("translate", self.translate, 2, layers)) * size,
            cut_rects=self._draw_cut_rects(cells, size) if self.cutmix else None,
            colour=(
                cells.signed("hue", self.hsv_h),
                1 + cells.signed("saturation", self.hsv_s),
                1 + cells.signed("value", self.hsv_v),
            ),
            flip=cells.chance("flip", np.array([[self.fliplr], [self.flipud]]), 2),
            bgr=cells.chance("bgr", self.bgr),
        )

    def _draw_cut_rects(self, cells: Cells, size: np.ndarray) -> np.ndarray:
        half = np.floor(size * np.sqrt(1 - cells.uniform("cut side", CUTMIX_TRIES))) // 2
        centre = np.floor(cells.uniform("cut centre", 2, CUTMIX_TRIES) * size)
        return np.concatenate([np.maximum(centre - half, 0), np.minimum(centre + half, size)])

    def lay_out(self, draws: Draws, sources: np.ndarray, labels: Labels) -> Plan:
        """Tile arrays are (axis, layer, tile, image)."""
        (slots, count), layers = sources.shape, self._layers
        per_layer = slots // layers
        sources = sources.reshape(layers, per_layer, count)
        size = np.array([self.width, self.height], np.float32)[:, None, None, None]
        source = labels.sizes.take(sources, axis=1)
        shown = np.minimum(np.ceil(source * (size.astype(np.float64) / source).min(axis=0)), size).astype(np.float32)
        mosaic = draws.mosaic[:, None]
        origin = (draws.centre[:, :, None] - NEAR_SIDE[:, :, :per_layer] * shown) * mosaic
        used = (draws.weight > 0)[:, None] & (mosaic | (np.arange(per_layer) == 0)[:, None])
        rect = np.concatenate([np.maximum(origin, 0), np.minimum(origin + shown, 2 * size)]) * used
        scale = source / shown
        tiles = records(
            TILE,
            slots,
            count,
            source=np.where(used, sources, NO_SOURCE).reshape(slots, count),
            rect=rect.reshape(4, slots, count),
            box_clip=rect.reshape(4, slots, count),
            to_source=np.concatenate([scale, -origin * scale]).reshape(4, slots, count),
            clamp=(0, 0, *source.reshape(2, slots, count)),
            colour=SAME_COLOUR,
        )
        input_middle = np.where(draws.mosaic, size[:, 0], shown[:, :, 0] / 2)
        plan = Plan(
            records(IMAGE, 1, count, size=(self.width, self.height), colour=draws.colour, bgr=draws.bgr)[:, 0],
            records(
                LAYER,
                layers,
                count,
                to_layer=invert_homography(self._warp(draws, input_middle)),
                weight=draws.weight,
                fill=GREY,
                min_area=MIN_AREA * draws.zoom**2,
                rect=(0, 0, self.width, self.height),
            ),
            tiles.reshape(count, layers, per_layer),
            BoxRule(min_side=2, max_aspect=100, min_inside=MIN_AREA if self.cutmix else 0),
            upright=not (self.degrees or self.shear or self.perspective),
        )
        if draws.cut_rects is not None:
            _place_cutmix(plan, draws.cut_rects, labels)
        return plan

    def _warp(self, draws: Draws, input_middle: np.ndarray) -> list[np.ndarray]:
        """The homography from a layer to the output: centre, tilt, turn and zoom, shear, move, flip."""
        cos, sin = draws.zoom * np.cos(draws.angle), draws.zoom * np.sin(draws.angle)
        (shear_x, shear_y), tilt = draws.shear.astype(np.float64), draws.perspective.astype(np.float64)
        linear = [(cos - shear_x * sin, sin + shear_x * cos), (shear_y * cos - sin, shear_y * sin + cos)]
        rows = []
        for (x, y), middle, flip, side in zip(linear, draws.middle, draws.flip, self.largest_size, strict=True):
            sign, target = 1 - 2.0 * flip, np.where(flip, side - middle, middle)
            rows.append((sign * x + target * tilt[0], sign * y + target * tilt[1], target))
        rows.append((tilt[0], tilt[1], 1))
        return [entry for x, y, w in rows for entry in (x, y, w - x * input_middle[0] - y * input_middle[1])]


def _place_cutmix(plan: Plan, rects: np.ndarray, labels: Labels) -> None:
    """Confine the last layer to a rectangle that hides no box and brings one in; drop it where there is none."""
    drew = np.flatnonzero(plan.layers["weight"][:, -1])
    rects = rects[..., drew]
    part = replace(plan, images=plan.images[drew], layers=plan.layers[drew], tiles=plan.tiles[drew])
    moved = move_boxes(part, labels)
    image, layer = np.divmod(moved.tile[moved.keep] // plan.tiles.shape[2], plan.tiles.shape[1])
    low, high = moved.low[:, None, moved.keep], moved.high[:, None, moved.keep]
    overlap = (np.minimum(high, rects[2:, :, image]) - np.maximum(low, rects[:2, :, image])).clip(0).prod(axis=0)
    pasted = layer == plan.tiles.shape[1] - 1

    def in_any_box(found: np.ndarray) -> np.ndarray:
        return np.array([np.bincount(image[row], minlength=len(drew)) > 0 for row in found])

    free = ~in_any_box((overlap > 0) & ~pasted)
    brings_box = in_any_box((overlap >= MIN_AREA * (high - low).prod(axis=0)) & pasted)
    # The tries are drawn alike, so the first free one is as good as a random free one.
    chosen = free.argmax(axis=0), np.arange(len(drew))
    plan.layers["rect"][drew, -1] = rects[:, chosen[0], chosen[1]].T
    # The sources stay in the plan: had one been unreadable, its replacement might have decided otherwise.
    plan.layers["weight"][drew, -1] = free[chosen] & brings_box[chosen]
