"""Rectangular batches, each only as large as its images need."""

import numpy as np

from gpumosaic.sampling.randomness import Cells


def rounded_up(sides: np.ndarray, stride: int, margin: float = 0) -> np.ndarray:
    """To whole strides, after adding `margin` strides."""
    return np.ceil(sides / stride + margin - 1e-9).astype(np.int64) * stride


def enclosing(cells: Cells, sides: np.ndarray) -> np.ndarray:
    """For each image, the largest of `sides` (2, n) among the images of its step."""
    _, first, step = np.unique(cells.step, return_index=True, return_inverse=True)
    return np.maximum.reduceat(sides, first, axis=1)[:, step] if len(cells) else sides
