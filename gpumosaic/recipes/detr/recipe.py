"""The settings, draws and layout of RT-DETR's training: colour, zoom-out, crop, mirror, stretch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import permutations
from typing import Annotated, Any, Self

import numpy as np

from gpumosaic import plan
from gpumosaic.arguments import MAX_SIDE, Amount, ArgumentError, OptionalEpoch, Share, whole
from gpumosaic.datasets import Dataset
from gpumosaic.labels.table import Labels
from gpumosaic.plan.records import VISIBLE
from gpumosaic.recipes.base import Recipe, box_sides, may_mirror
from gpumosaic.sampling.randomness import Cells

SIDE_STEP, OWN_SIZE_REPEATS = 32, 3
LEAST_CROP, MOST_ZOOM_OUT = 0.3, 4
CHANNEL_ORDERS = np.array(list(permutations(range(3)))).T  # the first changes nothing


def _multi_scale(name: str, value: Any) -> bool | tuple[int, ...]:
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, str) or not isinstance(value, Sequence | np.ndarray) or not len(value):
        raise ArgumentError(name, "True, False or a list of sides", value)
    return tuple(whole(f"Each side in {name}", side, 1, MAX_SIDE) for side in value)


@dataclass(frozen=True)
class Draws:
    """The random choices for n images."""

    size: np.ndarray  # (2, n)
    tone: dict[str, np.ndarray]
    hue: np.ndarray
    zoom_out: np.ndarray  # how many times larger the canvas is than the source
    offset: np.ndarray  # (2, n) of the source, as a share of the room on the canvas
    crops: np.ndarray
    crop_seed: np.ndarray
    flip: np.ndarray


@dataclass(frozen=True)
class Detr(Recipe[Draws]):
    """The first four settings are probabilities; see docs/recipes.md. Evaluate with `Stretch`."""

    photometric: Share = 0.5
    zoom_out: Share = 0.5
    iou_crop: Share = 0.8
    flip: Share = 0.5
    multi_scale: Annotated[bool | Sequence[int], _multi_scale] = True
    stop_epoch: OptionalEpoch = None  # from this one on, only the flip is left
    min_side: Amount = 1.0

    @property
    def _sizes(self) -> np.ndarray:
        """(2, k) to draw from. The longer side is the one that is listed, and the other keeps its proportion."""
        size, longer = np.array([[self.width], [self.height]]), max(self.width, self.height)
        if self.multi_scale is False:
            return size
        sides = self.multi_scale
        if sides is True:
            least, most = (max(int(longer * share / SIDE_STEP), 1) * SIDE_STEP for share in (0.75, 1.25))
            sides = [side for side in range(least, min(most, MAX_SIDE) + 1, SIDE_STEP) if side != longer]
            sides += [longer] * OWN_SIZE_REPEATS
        sizes = size * np.array(sides) / longer
        # A side that was a multiple of the step stays one, as the model's strides need.
        step = np.where((size % SIDE_STEP == 0) & (size < longer), SIDE_STEP, 1)
        return np.maximum(np.rint(sizes / step), 1).astype(np.int64) * step

    @property
    def largest_size(self) -> tuple[int, int]:
        width, height = self._sizes.max(axis=1).tolist()
        return max(width, self.width), max(height, self.height)

    def reduction(self, sizes: np.ndarray) -> np.ndarray:
        return sizes / self.largest_size / 2  # a crop enlarges, and the filter does the rest of any shrinking

    def suited_to(self, data: Dataset) -> Self:
        return self if may_mirror(data) else replace(self, flip=0)

    def always_drops(self, data: Dataset) -> np.ndarray:
        least_crop = LEAST_CROP if self.iou_crop else 1
        return box_sides(data, data.sizes / self.largest_size).min(axis=1) < self.min_side * least_crop

    def draw(self, cells: Cells) -> Draws:
        active = cells.epoch < (np.inf if self.stop_epoch is None else self.stop_epoch)

        def coin(name: str, probability: float) -> np.ndarray:
            return cells.chance(f"{name} coin", probability) & active

        def jitter(name: str, limit: float) -> np.ndarray:
            return cells.signed(name, limit) * coin(name, self.photometric)

        contrast, late = jitter("contrast", 0.5), cells.chance("late contrast", 0.5)
        order = cells.below("channels", CHANNEL_ORDERS.shape[1]) * coin("channels", self.photometric)
        sizes = self._sizes
        size = sizes[:, cells.for_whole_step().below("size", sizes.shape[1])]
        return Draws(
            size=np.where(active, size, np.array([[self.width], [self.height]])),
            tone={
                "brightness": 1 + jitter("brightness", 0.125),
                "contrast": 1 + contrast * ~late,
                "saturation": 1 + jitter("saturation", 0.5),
                "late_contrast": 1 + contrast * late,
                "channels": CHANNEL_ORDERS[:, order],
            },
            hue=jitter("hue", 0.05),
            zoom_out=np.where(coin("zoom-out", self.zoom_out), cells.between("zoom-out", 1, MOST_ZOOM_OUT), 1),
            offset=cells.uniform("offset", 2),
            crops=coin("crop", self.iou_crop),
            crop_seed=cells.below("crop seed", 2**32 - 1),
            flip=cells.chance("flip", self.flip),
        )

    def lay_out(self, draws: Draws, sources: np.ndarray, labels: Labels) -> plan.Plan:
        source, source_size = sources[0], labels.sizes[:, sources[0]].astype(np.float64)
        canvas = np.floor(source_size * draws.zoom_out)
        corner = -np.floor((canvas - source_size) * draws.offset)
        windows = np.vstack([corner, corner + canvas])  # in the source's pixels
        if draws.crops.any():
            from gpumosaic.recipes.detr.cropping import crop_windows  # Numba is slow to import

            first = labels.starts[source]
            crop_windows(
                windows,
                labels.corners,
                first,
                np.where(draws.crops, labels.starts[source + 1], first),
                draws.crop_seed,
                LEAST_CROP,
            )
        tiles = plan.crops(source, source_size, windows, (0, 0, *draws.size), draws.flip, colour=(draws.hue, 1, 1))
        return plan.assemble(
            draws.size,
            tiles,
            box_rule=plan.BoxRule(VISIBLE.min_side * self.min_side, needs_centre=True),
            tones=plan.tones(source.shape, **draws.tone) if self.photometric else None,
            filtered=True,
        )
