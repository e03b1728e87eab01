"""The recipes that Ultralytics' arguments describe."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpumosaic.arguments import Switch
from gpumosaic.integrations.ultralytics.augmentations import effects_for
from gpumosaic.recipes.evaluation import Letterbox
from gpumosaic.recipes.shapes import rounded_up
from gpumosaic.recipes.yolo.layout import shown_sizes
from gpumosaic.recipes.yolo.recipe import Yolo

# The arguments of `train` that are fields of the recipe. close_mosaic is not: the trainer closes the mosaic itself,
# since `time=` moves the last epoch as it runs.
BLENDING = ("mosaic", "mixup", "cutmix")
WARP = ("degrees", "translate", "scale", "shear", "perspective", "fliplr", "flipud")
COLOUR = ("hsv_h", "hsv_s", "hsv_v", "bgr")
PASTING = ("copy_paste", "copy_paste_mode")


def training_recipe(args: Any, channels: int, stride: int, stretch: bool) -> Yolo:
    rect = args.rect and not stretch
    settings = {name: getattr(args, name) for name in (*BLENDING, *WARP, *COLOUR, *PASTING)}
    if rect:
        settings |= dict.fromkeys(BLENDING, 0)
    effects = effects_for(getattr(args, "augmentations", None))
    return Yolo(args.imgsz, channels, rect=rect, stride=stride, stretch=stretch, effects=effects, **settings)


def validation_recipe(args: Any, channels: int, stride: int, rect: bool, stretch: bool) -> "StockLetterbox":
    # An exported model fixes its height and width.
    size = tuple(args.imgsz[::-1]) if isinstance(args.imgsz, list | tuple) else args.imgsz
    return StockLetterbox(size, channels, rect=rect and not stretch, stride=stride, stretch=stretch)


@dataclass(frozen=True)
class StockLetterbox(Letterbox):
    """The very pixels that Ultralytics validates on, given a loader with shrink="linear"."""

    stretch: Switch = False

    def padded(self, sides: np.ndarray) -> np.ndarray:
        return rounded_up(sides, self.stride, margin=0.5)

    def shown(self, sides: np.ndarray) -> np.ndarray:
        size = np.array([[self.width], [self.height]])
        return np.broadcast_to(size, sides.shape) if self.stretch else np.minimum(np.ceil(sides), size)

    def reduction(self, sizes: np.ndarray) -> np.ndarray:
        """Straight to the size that is shown, so that an image is resampled once."""
        return sizes / shown_sizes(sizes.T, np.array([[self.width], [self.height]]), self.stretch).T
