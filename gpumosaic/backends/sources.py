"""The dataset's images in the form that the pool keeps: shrunk, and grey for a one-channel network."""

from dataclasses import dataclass, field
from typing import Self

import cv2
import numpy as np

from gpumosaic.arrays import ceil_div
from gpumosaic.backends.reads import Reads
from gpumosaic.datasets import Dataset
from gpumosaic.images.decoding import probe_image
from gpumosaic.images.headers import ImageError

LARGEST_JPEG_REDUCTION = 8


@dataclass(frozen=True, eq=False)
class Sources:
    """Each block of `factors` pixels becomes its average, and a last, partial block repeats the one before it.

    If `sampled`, the factors are not whole, and the images are resized bilinearly with no averaging.
    """

    data: Dataset
    factors: np.ndarray  # (images, 2) along x and y
    sizes: np.ndarray  # (images, 2) width and height after shrinking
    grey: bool
    sampled: bool = False
    reads: Reads = field(default_factory=Reads)
    _known_whole: set[tuple[str, int]] = field(default_factory=set)

    @classmethod
    def of(cls, data: Dataset, reduction: np.ndarray, grey: bool, sampled: bool = False) -> Self:
        """`reduction` (images, 2) is how many times smaller each image may become."""
        reduction = reduction.clip(1, data.sizes)
        if sampled:
            sizes = np.ceil(data.sizes / reduction - 1e-6).astype(np.int32)
            return cls(data, data.sizes / sizes, sizes, grey, sampled=True)
        factors = reduction.astype(np.int32)
        return cls(data, factors, ceil_div(data.sizes, factors), grey)

    def load(self, index: int) -> np.ndarray:
        """Decode and shrink on the CPU, to (h, w, 3) uint8. Raises ImageError."""
        (width, height), (factor_x, factor_y) = self.data.sizes[index].tolist(), self.factors[index].tolist()
        # The JPEG decoder can do part of the shrinking, by 2, 4 or 8, while doing less work.
        reduction = 1 if self.sampled else LARGEST_JPEG_REDUCTION
        while reduction > min(factor_x, factor_y) or width % reduction or height % reduction:
            reduction //= 2
        with self.reads.of(self.data.paths[index]):
            pixels = self.data.read(index, reduction, self._known_whole)
        if pixels.shape[:2] != (height // reduction, width // reduction):
            if pixels.shape[:2] != (height, width):
                found = "{}x{}".format(*probe_image(self.data.paths[index]))
                raise ImageError(f"the image is {found}, but was {width}x{height} when it was opened")
            reduction = 1
        if self.sampled:
            pixels = cv2.resize(pixels, self.sizes[index].tolist())
        elif (factor_x, factor_y) != (reduction, reduction):
            (columns, extra_x), (rows, extra_y) = divmod(width, factor_x), divmod(height, factor_y)
            # Given as ratios, the scale is exact; given as a size, it would stretch over the partial block.
            pixels = cv2.resize(pixels, None, None, reduction / factor_x, reduction / factor_y, cv2.INTER_AREA)
            pixels = pixels[:rows, :columns]
            pixels = cv2.copyMakeBorder(pixels, 0, min(extra_y, 1), 0, min(extra_x, 1), cv2.BORDER_REPLICATE)
        if self.grey:
            pixels = cv2.cvtColor(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
        return pixels
