"""The settings and draws of today's YOLO training: a mosaic on a double canvas, seen through a random warp."""

import math
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Annotated, Any, Self

import numpy as np

from gpumosaic.arguments import (
    Amount,
    ArgumentError,
    Count,
    OptionalCount,
    OptionalEpoch,
    Share,
    Switch,
    number,
    one_of,
    optional,
    span,
)
from gpumosaic.datasets import Dataset
from gpumosaic.labels.table import Labels
from gpumosaic.plan import BoxRule, Plan
from gpumosaic.recipes.base import USUAL_ZOOM, Recipe, box_sides, fitting_reduction, may_mirror
from gpumosaic.recipes.shapes import enclosing, rounded_up
from gpumosaic.recipes.yolo.layout import Draws, lay_out, shown_sizes
from gpumosaic.recipes.yolo.pasting import with_copy_paste, with_cutmix
from gpumosaic.sampling.orders import Shuffled, ShuffledByAspect
from gpumosaic.sampling.randomness import Cells
from gpumosaic.sampling.sampler import Selection

BOX_AREA, OUTLINE_AREA = 0.1, 0.01  # the defaults of min_area
CLOSING_EPOCHS = 10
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


def _scale(name: str, value: Any) -> float | tuple[float, float]:
    return span(name, value) if isinstance(value, tuple | list) else number(name, value, high=1)


def _aspect(name: str, value: Any) -> float:
    return value if value == math.inf else number(name, value, low=1)


@dataclass(frozen=True)
class Yolo(Recipe[Draws]):
    """Ultralytics' augmentation, with its argument names and defaults; see docs/recipes.md."""

    mosaic: Share = 1.0
    degrees: Annotated[float, partial(number, low=-360, high=360)] = 0.0
    translate: Share = 0.1
    scale: Annotated[float | tuple[float, float], _scale] = 0.5
    shear: Annotated[float, partial(number, low=-180, high=180)] = 0.0
    perspective: Share = 0.0
    hsv_h: Share = 0.015
    hsv_s: Share = 0.7
    hsv_v: Share = 0.4
    fliplr: Share = 0.5
    flipud: Share = 0.0
    bgr: Share = 0.0
    mixup: Share = 0.0
    cutmix: Share = 0.0
    close_mosaic: OptionalEpoch = None  # 10, once `epochs` is given
    epochs: OptionalCount = None
    copy_paste: Share = 0.0
    copy_paste_mode: Annotated[str, partial(one_of, choices=("flip", "mixup"))] = "flip"
    rect: Switch = False
    stride: Count = 32  # of the sides of rectangular batches
    min_side: Amount = 2.0
    max_aspect: Annotated[float, _aspect] = 100.0
    min_area: Annotated[float | None, optional(number, high=1)] = None  # 0.1, or 0.01 with polygons
    stretch: Switch = False  # each source fills `size` whatever its shape, as for Ultralytics' RT-DETR

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.close_mosaic and self.epochs is None:
            raise ArgumentError("epochs", f"given, for close_mosaic={self.close_mosaic} to count back from", None)
        if self.rect and (self.mosaic or self.mixup or self.cutmix):
            raise ValueError("rect=True shows one image at a time: pass mosaic=0, and no mixup or cutmix.")

    def closed(self) -> Self:
        """As in its last epochs, from the start."""
        return replace(self, epochs=1, close_mosaic=1)

    def _is_open(self, cells: Cells) -> np.ndarray:
        """Whether mosaic, mixup, cutmix and copy-paste are still on."""
        closing = CLOSING_EPOCHS if self.close_mosaic is None else self.close_mosaic
        return cells.epoch < (self.epochs - closing if self.epochs and closing else math.inf)

    @property
    def _zooms(self) -> tuple[float, float]:
        return self.scale if isinstance(self.scale, tuple) else (1 - self.scale, 1 + self.scale)

    @property
    def _blended(self) -> int:
        return 1 + bool(self.mixup) + bool(self.cutmix)

    @property
    def _pastes_others(self) -> bool:
        return bool(self.copy_paste) and self.copy_paste_mode == "mixup"

    @property
    def _canvases(self) -> int:
        """One for each picture that is blended, then one for each that they paste from."""
        return self._blended * (2 if self._pastes_others else 1)

    @property
    def selection(self) -> Selection:
        return Selection(self._canvases * (4 if self.mosaic else 1), ShuffledByAspect if self.rect else Shuffled)

    @property
    def largest_size(self) -> tuple[int, int]:
        width, height = rounded_up(np.array([self.width, self.height]), self.stride if self.rect else 1).tolist()
        return width, height

    def _unzoomed_reduction(self, sizes: np.ndarray) -> np.ndarray:
        size = self.width, self.height
        return sizes / size if self.stretch else fitting_reduction(sizes, size)

    def reduction(self, sizes: np.ndarray) -> np.ndarray:
        least, most = self._zooms
        return self._unzoomed_reduction(sizes) / max(1, least, most / USUAL_ZOOM)

    def suited_to(self, data: Dataset) -> Self:
        suited = self if data.outlines else replace(self, copy_paste=0)
        return suited if may_mirror(data) else replace(suited, fliplr=0, flipud=0)

    def always_drops(self, data: Dataset) -> np.ndarray:
        sides = box_sides(data, self._unzoomed_reduction(data.sizes)) * self._zooms[1]
        if self.degrees or self.shear or self.perspective:  # the hull of a turned box is at most this wide
            return sides.sum(axis=1) <= self.min_side
        return (sides.min(axis=1) <= self.min_side) | (sides.max(axis=1) >= self.max_aspect * sides.min(axis=1))

    def draw(self, cells: Cells) -> Draws:
        layers, size = self._canvases, np.array([self.width, self.height], np.float32)[:, None, None]
        is_open = self._is_open(cells)
        weight = [np.ones(len(cells))]
        if self.mixup:
            share = np.interp(cells.uniform("mixup share"), *_mixup_table()).clip(0.01, 0.99)
            weight.append(share * (cells.chance("mixup", self.mixup) & is_open))
        if self.cutmix:
            weight.append(cells.chance("cutmix", self.cutmix) & is_open)
        if self._pastes_others:
            weight.extend(weight * (cells.chance("paste", self.copy_paste, self._blended) & is_open))
        return Draws(
            cells=cells,
            weight=np.array(weight, np.float32),
            mosaic=cells.chance("mosaic", self.mosaic, layers) & is_open,
            centre=np.floor((cells.uniform("centre", 2, layers) + 0.5) * size),
            perspective=cells.signed("perspective", self.perspective, 2, layers),
            angle=np.radians(cells.signed("angle", self.degrees, layers)),
            zoom=np.maximum(cells.between("zoom", *self._zooms, layers), LEAST_ZOOM),
            shear=np.tan(np.radians(cells.signed("shear", self.shear, 2, layers))),
            middle=(0.5 + cells.signed("translate", self.translate, 2, layers)) * size,
            cut_rects=self._draw_cut_rects(cells, size) if self.cutmix else None,
            paste_share=np.where(is_open, self.copy_paste, 0) if self.copy_paste else None,
            paste_seed=cells.below("paste seed", 2**32 - 1, self._blended) if self.copy_paste else None,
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
        min_area = (OUTLINE_AREA if labels.rings else BOX_AREA) if self.min_area is None else self.min_area
        rule = BoxRule(self.min_side, self.max_aspect, min_inside=min_area if self.cutmix else 0)
        fitted = output = np.array([[self.width], [self.height]])
        if self.rect:
            shown = shown_sizes(labels.sizes[:, sources[0]], fitted, self.stretch)
            output = rounded_up(enclosing(draws.cells, shown), self.stride)
            draws = replace(draws, middle=draws.middle * (output / fitted)[:, None])
        sources = sources.reshape(self._canvases, len(sources) // self._canvases, sources.shape[1])
        plan, middle = lay_out(draws, sources, labels, fitted, self.stretch, output, min_area, rule)
        if draws.paste_share is not None and draws.paste_seed is not None:
            mirror_x = None if self._pastes_others else middle[0]
            plan = with_copy_paste(plan, labels, draws.paste_share, draws.paste_seed, mirror_x)
        return plan if draws.cut_rects is None else with_cutmix(plan, labels, draws.cut_rects)
