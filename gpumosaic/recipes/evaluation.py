"""The evaluation recipes: no randomness, each image once, every box kept."""

from dataclasses import dataclass

import numpy as np

from gpumosaic import plan
from gpumosaic.arguments import Count, Switch
from gpumosaic.labels.table import Labels
from gpumosaic.recipes.base import GREY, Recipe, fitting_reduction
from gpumosaic.recipes.shapes import enclosing, rounded_up
from gpumosaic.sampling.orders import ByAspect, InOrder
from gpumosaic.sampling.randomness import Cells
from gpumosaic.sampling.sampler import Selection


@dataclass(frozen=True)
class Letterbox(Recipe[Cells]):
    """Each image scaled to fit `size` and centred on grey.

    With `rect`, images come from the widest to the tallest, and a batch is only as many `stride`s large as they need.
    """

    rect: Switch = False
    stride: Count = 32

    @property
    def selection(self) -> Selection:
        return Selection(order=ByAspect if self.rect else InOrder)

    @property
    def largest_size(self) -> tuple[int, int]:
        width, height = self.padded(np.array([self.width, self.height])).tolist() if self.rect else super().largest_size
        return width, height

    def reduction(self, sizes: np.ndarray) -> np.ndarray:
        return fitting_reduction(sizes, (self.width, self.height))

    def padded(self, sides: np.ndarray) -> np.ndarray:
        """The sides of a rectangular batch whose largest images have these."""
        return rounded_up(sides, self.stride)

    def shown(self, sides: np.ndarray) -> np.ndarray:
        """The whole pixels of images whose scaled sides are these."""
        return np.maximum(np.rint(sides), 1)

    def draw(self, cells: Cells) -> Cells:
        return cells

    def lay_out(self, draws: Cells, sources: np.ndarray, labels: Labels) -> plan.Plan:
        size, source_size = np.array([[self.width], [self.height]]), labels.sizes[:, sources[0]].astype(np.float64)
        scaled = source_size * (size / source_size).min(axis=0)
        if self.rect:
            size = self.padded(enclosing(draws, scaled))
        shown = self.shown(scaled)
        corner, scale = (size - shown) // 2, source_size / shown
        tiles = plan.tiles(sources, (*corner, *(corner + shown)), (*scale, *(-corner * scale)), (0, 0, *source_size))
        return plan.assemble(size, tiles, fill=GREY, box_rule=plan.BoxRule())


@dataclass(frozen=True)
class Stretch(Recipe[None]):
    """Each image stretched over all of `size`, as DETR models are trained."""

    @property
    def selection(self) -> Selection:
        return Selection(order=InOrder)

    def reduction(self, sizes: np.ndarray) -> np.ndarray:
        return sizes / self.largest_size / 2  # the filter does the rest; averaging twice over would blur

    def draw(self, cells: Cells) -> None:
        return None

    def lay_out(self, draws: None, sources: np.ndarray, labels: Labels) -> plan.Plan:
        source_size = labels.sizes[:, sources[0]]
        tiles = plan.crops(sources[0], source_size, (0, 0, *source_size), (0, 0, *self.largest_size))
        return plan.assemble(self.largest_size, tiles, box_rule=plan.BoxRule(), filtered=True)
