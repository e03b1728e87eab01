"""The dataset's images in the form that the pool keeps: shrunk, and grey for a one-channel network."""

from dataclasses import dataclass, field
from typing import Self

import cv2
import numpy as np

from gpumosaic.datasets import Dataset
from gpumosaic.images.decoding import probe_image, read_image
from gpumosaic.images.headers import ImageError

LARGEST_JPEG_REDUCTION = 8


@dataclass(frozen=True, eq=False)
class Sources:
    """Each block of `factors` pixels becomes its average. A last, partial block repeats the one before it."""

    data: Dataset
    factors: np.ndarray  # (images, 2) along x and y
    sizes: np.ndarray  # (images, 2) width and height after shrinking
    grey: bool
    _known_whole: set[tuple[str, int]] = field(default_factory=set)

    @classmethod
    def of(cls, data: Dataset, reduction: np.ndarray, grey: bool) -> Self:
        """`reduction` (images, 2) is how many times smaller each image may become."""
        factors = reduction.clip(1, data.sizes).astype(np.int32)
        return cls(data, factors, -(-data.sizes // factors), grey)

    def _check_size(self, index: int, width: int, height: int) -> None:
        known_width, known_height = self.data.sizes[index].tolist()
        if (width, height) != (known_width, known_height):
            raise ImageError(f"the image is {width}x{height}, but was {known_width}x{known_height} when it was opened")

    def load(self, index: int) -> np.ndarray:
        """Decode and shrink on the CPU, to (h, w, 3) uint8. Raises ImageError."""
        (width, height), (factor_x, factor_y) = self.data.sizes[index].tolist(), self.factors[index].tolist()
        # The JPEG decoder can do part of the shrinking, by 2, 4 or 8, while doing less work.
        reduction = LARGEST_JPEG_REDUCTION
        while reduction > min(factor_x, factor_y) or width % reduction or height % reduction:
            reduction //= 2
        pixels = read_image(self.data.paths[index], reduction, self._known_whole)
        if pixels.shape[:2] != (height // reduction, width // reduction):
            self._check_size(index, *probe_image(self.data.paths[index])[:2])
            reduction = 1
        if (factor_x, factor_y) != (reduction, reduction):
            (columns, extra_x), (rows, extra_y) = divmod(width, factor_x), divmod(height, factor_y)
            # Given as ratios, the scale is exact; given as a size, it would stretch over the partial block.
            pixels = cv2.resize(pixels, None, None, reduction / factor_x, reduction / factor_y, cv2.INTER_AREA)
            pixels = pixels[:rows, :columns]
            pixels = cv2.copyMakeBorder(pixels, 0, min(extra_y, 1), 0, min(extra_x, 1), cv2.BORDER_REPLICATE)
        if self.grey:
            pixels = cv2.cvtColor(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
        return pixels
