"""The orders in which an epoch goes through a dataset."""

import hashlib
from typing import Any, ClassVar

import numpy as np

from gpumosaic.arguments import ArgumentError
from gpumosaic.arrays import ceil_div
from gpumosaic.sampling.randomness import Cells, as_fraction, for_epoch, permuted


class Order:
    """An epoch has as many places as the dataset has images. Subclasses say which image stands in each."""

    evaluates: ClassVar[bool] = False  # each image comes exactly once: none fills a batch or replaces a bad one

    def __init__(self, sizes: np.ndarray) -> None:
        """`sizes` (images, 2) are the dataset's."""
        self.images = len(sizes)
        self.digest: str | None = None  # goes into checkpoints, if the order depends on more than the seed

    def at(self, seed: int, epoch: np.ndarray, place: np.ndarray, global_batch: int) -> np.ndarray:
        """The image at each place. In training, places run on to the end of the last batch."""
        raise NotImplementedError

    def drawn(self, cells: Cells, name: str, count: int) -> np.ndarray:
        """(count, n) images drawn independently, as partners or replacements."""
        return cells.below(name, self.images, count)

    def by_use(self) -> np.ndarray:
        """The images that can appear, the commonest first."""
        return np.arange(self.images)


class Shuffled(Order):
    """A new permutation in each epoch. The last batch wraps round."""

    def at(self, seed: int, epoch: np.ndarray, place: np.ndarray, global_batch: int) -> np.ndarray:
        return permuted(seed, epoch, place % self.images, self.images)


class Weighted(Shuffled):
    """An image comes as often as its share of the weights says, rounded up or down afresh in each epoch."""

    def __init__(self, sizes: np.ndarray, weights: Any) -> None:
        super().__init__(sizes)
        self._weights = _checked_weights(weights, self.images)
        self._ends = self._weights.cumsum()
        # In single precision, so that weights worked out on another machine still match.
        self.digest = "weights " + hashlib.sha256(self._weights.astype("<f4").tobytes()).hexdigest()[:32]

    def at(self, seed: int, epoch: np.ndarray, place: np.ndarray, global_batch: int) -> np.ndarray:
        # Evenly spaced points along the weights laid end to end, visited in a random order.
        point = super().at(seed, epoch, place, global_batch) + for_epoch(seed, epoch)
        return self._owners(point / self.images)

    def drawn(self, cells: Cells, name: str, count: int) -> np.ndarray:
        return self._owners(as_fraction(cells.bits(name, count)))

    def by_use(self) -> np.ndarray:
        return np.argsort(-self._weights, kind="stable")[: np.count_nonzero(self._weights)]

    def _owners(self, share: np.ndarray) -> np.ndarray:
        total = self._ends[-1]
        return self._ends.searchsorted(np.minimum(share * total, np.nextafter(total, 0)), side="right")


class InOrder(Order):
    """The dataset's own order."""

    evaluates = True

    def at(self, seed: int, epoch: np.ndarray, place: np.ndarray, global_batch: int) -> np.ndarray:
        return place


class ByAspect(Order):
    """From the widest image to the tallest, so that those of a batch have nearly one shape."""

    evaluates = True

    def __init__(self, sizes: np.ndarray) -> None:
        super().__init__(sizes)
        self._sorted = np.argsort(sizes[:, 1] / sizes[:, 0], kind="stable")
        self.digest = type(self).__name__

    def at(self, seed: int, epoch: np.ndarray, place: np.ndarray, global_batch: int) -> np.ndarray:
        return self._sorted[place]


class ShuffledByAspect(ByAspect):
    """ByAspect's batches in a random order. The last reaches back into the one before it, to be full."""

    evaluates = False

    def at(self, seed: int, epoch: np.ndarray, place: np.ndarray, global_batch: int) -> np.ndarray:
        step, column = np.divmod(place, global_batch)
        first = permuted(seed, epoch, step, ceil_div(self.images, global_batch)) * global_batch
        return self._sorted[(np.minimum(first, self.images - global_batch) + column) % self.images]


def _checked_weights(weights: Any, images: int) -> np.ndarray:
    """Scaled so that the largest is 1."""
    try:
        values = np.array(weights, np.float64)
    except (TypeError, ValueError):
        raise ArgumentError("weights", "a sequence of numbers", type(weights)) from None
    if values.shape != (images,):
        raise ArgumentError("The shape of weights", f"({images},), one number for each image", values.shape)
    if len(wrong := np.flatnonzero(~(np.isfinite(values) & (values >= 0)))):
        raise ArgumentError(f"weights[{wrong[0]}]", "a number from 0 up", float(values[wrong[0]]))
    if not values.any():
        raise ValueError("weights must be above 0 for at least one image.")
    return values / values.max()
