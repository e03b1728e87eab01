"""The evaluation recipe: each image once, scaled to fit and centred on grey."""

from dataclasses import dataclass

import numpy as np

from gpumosaic.labels.table import Labels
from gpumosaic.plan.records import IMAGE, SAME_COLOUR, TILE, Plan, flat_layers, records
from gpumosaic.recipes.base import GREY, Recipe
from gpumosaic.sampling.randomness import Cells
from gpumosaic.sampling.sampler import Selection


@dataclass(frozen=True)
class Letterbox(Recipe):
    """No randomness, dataset order, every box kept. `size` is an int or (width, height)."""

    size: int | tuple[int, int] = 640
    channels: int = 3

    @property
    def selection(self) -> Selection:
        return Selection(in_order=True)

    def draw(self, cells: Cells) -> None:
        return None

    def lay_out(self, draws: None, sources: np.ndarray, labels: Labels) -> Plan:
        count = sources.shape[1]
        size = np.array([[self.width], [self.height]]).repeat(count, axis=1)
        source_size = labels.sizes[:, sources[0]].astype(np.float64)
        shown = np.maximum(np.rint(source_size * (size / source_size).min(axis=0)), 1)
        corner, scale = (size - shown) // 2, source_size / shown
        rect = (*corner, *(corner + shown))
        tiles = records(
            TILE,
            1,
            count,
            source=sources,
            rect=rect,
            box_clip=rect,
            to_source=(*scale, *(-corner * scale)),
            clamp=(0, 0, *source_size),
            colour=SAME_COLOUR,
        )
        images = records(IMAGE, 1, count, size=size, colour=SAME_COLOUR)
        return Plan(images[:, 0], flat_layers(size, weight=1, fill=GREY), tiles[:, None])
