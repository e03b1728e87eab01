"""Augmented batches for object-detector training, decoded and rendered on the GPU."""

import importlib
from typing import TYPE_CHECKING, Any

from gpumosaic.errors import DatasetError, DeviceError

if TYPE_CHECKING:
    from gpumosaic import plan
    from gpumosaic.batch.batch import Batch
    from gpumosaic.datasets import Dataset, DatasetWarning, Problem, Sample, concat, open_dataset
    from gpumosaic.loader.loader import Loader
    from gpumosaic.loader.multi import MultiLoader
    from gpumosaic.plan import effects
    from gpumosaic.recipes import Darknet, Detr, Letterbox, Recipe, Stretch, Yolo
    from gpumosaic.sampling.sampler import Selection

__version__ = "0.2.0"
__all__ = [
    "Batch",
    "Darknet",
    "Dataset",
    "DatasetError",
    "DatasetWarning",
    "Detr",
    "DeviceError",
    "Letterbox",
    "Loader",
    "MultiLoader",
    "Problem",
    "Recipe",
    "Sample",
    "Selection",
    "Stretch",
    "Yolo",
    "concat",
    "effects",
    "open_dataset",
    "plan",
]

# Names load on first use, so that `gpumosaic doctor` can still run, and say why, when OpenCV does not import.
_MODULES = {"plan": "plan", "effects": "plan.effects"}
_OWNERS = {
    "Batch": "batch.batch",
    "Loader": "loader.loader",
    "MultiLoader": "loader.multi",
    "Selection": "sampling.sampler",
    **dict.fromkeys(["Dataset", "DatasetWarning", "Problem", "Sample", "concat", "open_dataset"], "datasets"),
    **dict.fromkeys(["Darknet", "Detr", "Letterbox", "Recipe", "Stretch", "Yolo"], "recipes"),
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"gpumosaic.{_MODULES[name]}")
    if name not in _OWNERS:
        raise AttributeError(f"module 'gpumosaic' has no attribute {name!r}")
    return getattr(importlib.import_module(f"gpumosaic.{_OWNERS[name]}"), name)


def __dir__() -> list[str]:
    return __all__
