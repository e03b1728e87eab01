"""YOLO mosaic batches for object-detector training, decoded and rendered on the GPU."""

import importlib
from typing import TYPE_CHECKING, Any

from gpumosaic.errors import DatasetError, DeviceError

if TYPE_CHECKING:
    from gpumosaic.batch.batch import Batch
    from gpumosaic.datasets import Dataset, DatasetWarning, Problem, Sample, open_dataset
    from gpumosaic.loader.loader import Loader
    from gpumosaic.loader.multi import MultiLoader
    from gpumosaic.recipes import Darknet, Letterbox, Yolo

__all__ = [
    "Batch",
    "Darknet",
    "Dataset",
    "DatasetError",
    "DatasetWarning",
    "DeviceError",
    "Letterbox",
    "Loader",
    "MultiLoader",
    "Problem",
    "Sample",
    "Yolo",
    "open_dataset",
]

# Names load on first use, so that `gpumosaic doctor` can still run, and say why, when OpenCV does not import.
_MODULES = {
    "Batch": "batch.batch",
    "Loader": "loader.loader",
    "MultiLoader": "loader.multi",
    **dict.fromkeys(["Dataset", "DatasetWarning", "Problem", "Sample", "open_dataset"], "datasets"),
    **dict.fromkeys(["Darknet", "Letterbox", "Yolo"], "recipes"),
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'gpumosaic' has no attribute {name!r}")
    return getattr(importlib.import_module(f"gpumosaic.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
