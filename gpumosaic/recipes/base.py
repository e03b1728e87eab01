"""Recipe, the base class of the built-in recipes and of users' own."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Annotated, Any, Generic, Self, TypeVar

import numpy as np

from gpumosaic.arguments import ArgumentError, one_of, whole, width_and_height
from gpumosaic.datasets import Dataset
from gpumosaic.labels.table import Labels
from gpumosaic.plan import Plan
from gpumosaic.plan.effects import Effect
from gpumosaic.sampling.randomness import Cells
from gpumosaic.sampling.sampler import Selection

GREY = 114  # the fill that YOLO models are trained and evaluated with
# Ultralytics' default zoom enlarges this much what it has loaded at the output's size. Only more needs more pixels.
USUAL_ZOOM = 1.5

D = TypeVar("D")


def _size(_: str, size: Any) -> int | tuple[int, int]:
    sides = width_and_height(size)
    return sides if isinstance(size, tuple | list) else sides[0]


def _channels(name: str, channels: Any) -> int:
    return one_of(name, whole(name, channels), (1, 3))


def _effects(name: str, effects: Any) -> tuple[Effect, ...]:
    if not isinstance(effects, Sequence) or not all(isinstance(effect, Effect) for effect in effects):
        raise ArgumentError(name, "a list such as [gm.effects.Blur(p=0.1), gm.effects.Call(function)]", effects)
    return tuple(effects)


@dataclass(frozen=True)
class Recipe(ABC, Generic[D]):
    """Decides what each output image shows. A subclass is a frozen dataclass with `draw` and `lay_out`.

    It knows no device and no pixels, and works on many images at once, which lie on the last axis of its arrays.
    """

    size: int | tuple[int, int] = 640
    channels: Annotated[int, _channels] = 3
    _: KW_ONLY
    effects: Annotated[Sequence[Effect], _effects] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", _size("size", self.size))
        for field in fields(self):
            for check in filter(callable, getattr(field.type, "__metadata__", ())):
                object.__setattr__(self, field.name, check(field.name, getattr(self, field.name)))
        if self.effects and self.selection.order.evaluates:
            raise ValueError(f"effects are for training, and {type(self).__name__} is an evaluation recipe.")

    @abstractmethod
    def draw(self, cells: Cells) -> D:
        """Make every random choice for these n output images."""

    @abstractmethod
    def lay_out(self, draws: D, sources: np.ndarray, labels: Labels) -> Plan:
        """Turn draws and sources (slots, n) into a plan, with no further chance."""

    def plan(self, cells: Cells, sources: np.ndarray, labels: Labels) -> Plan:
        plan = self.lay_out(self.draw(cells), sources, labels)
        if not self.effects or not isinstance(plan, Plan):
            return plan
        steps = tuple(effect.step(cells, f"effect {place}") for place, effect in enumerate(self.effects))
        return replace(plan, effects=plan.effects + steps)

    @property
    def width(self) -> int:
        return width_and_height(self.size)[0]

    @property
    def height(self) -> int:
        return width_and_height(self.size)[1]

    # A subclass may override what follows.

    @property
    def selection(self) -> Selection:
        """How many sources an output image needs, and in which order they come."""
        return Selection()

    @property
    def largest_size(self) -> tuple[int, int]:
        """Of any batch."""
        return self.width, self.height

    @property
    def class_limit(self) -> int | None:
        """Boxes of a class from this up are left out."""
        return None

    def reduction(self, sizes: np.ndarray) -> np.ndarray:
        """How many times sources of `sizes` (images, 2) may be shrunk along each axis as they are decoded."""
        return np.ones(sizes.shape)

    def suited_to(self, data: Dataset) -> Self:
        """The settings that act on this dataset."""
        return self

    def always_drops(self, data: Dataset) -> np.ndarray:
        """A mask of the dataset's boxes that are too small or too thin ever to be kept whole."""
        return np.zeros(len(data.boxes), bool)


def fitting_reduction(sizes: np.ndarray, output: tuple[int, int]) -> np.ndarray:
    """(images, 2): how many times smaller sources appear when they are scaled to fit the output."""
    return (sizes / output).max(axis=1, keepdims=True).repeat(2, axis=1)


def box_sides(data: Dataset, reduction: np.ndarray) -> np.ndarray:
    """(boxes, 2) in pixels, with the images `reduction` (images, 2) times smaller."""
    return data.boxes[:, 2:] * (data.sizes / reduction).repeat(np.diff(data.box_starts), axis=0)


def may_mirror(data: Dataset) -> bool:
    """A mirrored figure needs its left and right keypoints swapped."""
    return data.keypoints is None or data.flip_idx is not None


def dropped_boxes_note(recipe: Recipe[Any], data: Dataset) -> str | None:
    """How many boxes the recipe's filter will always drop, with the remedy."""
    if not len(dropped := np.flatnonzero(recipe.always_drops(data))):
        return None
    example = data.paths[data.box_starts.searchsorted(dropped[0], side="right") - 1]
    limits = " and ".join(
        f"{f.name}={getattr(recipe, f.name):g}" for f in fields(recipe) if f.name in ("min_side", "max_aspect")
    )
    return (
        f"{len(dropped):,} of {len(data.boxes):,} boxes are too small or too thin for {type(recipe).__name__} at "
        f"{recipe.width}x{recipe.height}, and will not be trained on (one is in {example}). Raise size, crop large "
        f"images instead of shrinking them{f', or loosen {limits}' if limits else ''}."
    )
