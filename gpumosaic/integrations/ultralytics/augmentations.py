"""Albumentations' transforms as effects."""

import os
import threading
from collections.abc import Iterator
from copy import deepcopy
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from gpumosaic.integrations.ultralytics.refusals import refuse
from gpumosaic.plan.effects import Blur, Call, Clahe, Effect, Grey, MedianBlur

# What the stock loader applies wherever Albumentations is installed. Our defaults are that library's.
STOCK_EFFECTS = (Blur(p=0.01), MedianBlur(p=0.01), Grey(p=0.01), Clahe(p=0.01))


def effects_for(augmentations: list[Any] | None) -> tuple[Effect, ...]:
    """`augmentations` is the argument of `train`: transforms, or the dicts that a checkpoint keeps of them."""
    if augmentations is None:
        return STOCK_EFFECTS if find_spec("albumentations") else ()
    transforms = [_library().from_dict(each) if isinstance(each, dict) else each for each in augmentations]
    if unsupported := [type(each).__name__ for each in _leaves(transforms) if not _is_photometric(each)]:
        refuse(
            f"{', '.join(unsupported)} in augmentations=[...]: labels would not follow a transform that moves or hides "
            "pixels. Only Albumentations' image-only transforms are run; degrees, shear, scale and the flips move both."
        )
    # We make each transform's draw, so that only the images which drew it leave the GPU.
    return tuple(Call(_Applied(transform), transform.p, seeded=True) for transform in transforms)


def _library() -> Any:
    os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")  # or importing it asks PyPI for a newer one
    return import_module("albumentations")


def _leaves(transforms: list[Any]) -> Iterator[Any]:
    for transform in transforms:
        if isinstance(transform, _library().BaseCompose):
            yield from _leaves(transform.transforms)
        else:
            yield transform


def _is_photometric(transform: Any) -> bool:
    return isinstance(transform, _library().ImageOnlyTransform)


class _Applied:
    """Applies a transform for certain. Each thread has its own copy, since a transform holds its random state."""

    def __init__(self, transform: Any) -> None:
        self.__name__ = type(transform).__name__
        self._transform, self._threads = transform, threading.local()

    def __call__(self, picture: np.ndarray, seed: int) -> np.ndarray:
        if not hasattr(self._threads, "pipeline"):
            certain = deepcopy(self._transform)
            certain.p = 1.0
            self._threads.pipeline = _library().Compose([certain])
        pipeline = self._threads.pipeline
        if hasattr(pipeline, "set_random_seed"):  # older releases draw from Python's and NumPy's global state
            pipeline.set_random_seed(seed)
        return pipeline(image=picture)["image"]
