"""A short comparison of a GPU's batches with the CPU's."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from gpumosaic.arrays import to_host
from gpumosaic.batch.batch import Batch
from gpumosaic.datasets import Dataset, open_dataset
from gpumosaic.datasets.shapes import write_shapes
from gpumosaic.loader.loader import Loader
from gpumosaic.recipes import Darknet, Detr, Letterbox, Recipe, Yolo

RECIPES: dict[str, Recipe[Any]] = {
    "letterbox": Letterbox(160),
    "darknet": Darknet(160, mosaic_prob=1, blur=4, gaussian_noise=10),
    "yolo": Yolo(160, degrees=10, mixup=0.5),
    "detr": Detr(160),
}
# Of 255. JPEG decoders and rounding differ by about a level; a swapped channel or a shifted tile is off by tens.
MEAN_TOLERANCE = 2.5


def _first_batch(data: Dataset, recipe: Recipe, device: str) -> Batch:
    with Loader(data, recipe, len(data), device=device, dtype="uint8", world_size=1) as loader:
        return next(iter(loader))


def self_test(device: str) -> Iterator[tuple[str, str, bool]]:
    """For each recipe: its name, what was found, and whether that is right."""
    with tempfile.TemporaryDirectory() as folder:
        data = open_dataset(write_shapes(Path(folder), count=8))
        for name, recipe in RECIPES.items():
            wanted = _first_batch(data, recipe, "cpu")
            try:
                found = _first_batch(data, recipe, device)
                error = np.abs(to_host(found.images).astype(np.int16) - wanted.images).mean()
            except Exception as failure:  # the driver, NVRTC and DALI each have their own
                yield name, f"{type(failure).__name__}: {failure}", False
                return
            same = np.array_equal(to_host(found.classes), wanted.classes)
            same = same and np.allclose(to_host(found.boxes), wanted.boxes, atol=1e-4)
            finding = f"pixels differ by {error:.2f} of 255 on average, boxes {'agree' if same else 'differ'}"
            yield name, finding, same and error < MEAN_TOLERANCE
