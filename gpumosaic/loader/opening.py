"""The dataset that a loader runs on: opened by the right split, and fitted to the recipe."""

import os
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from gpumosaic.arguments import ArgumentError
from gpumosaic.datasets import Dataset, DatasetWarning, MissingSplit, Problem, open_dataset
from gpumosaic.errors import DatasetError
from gpumosaic.recipes import Recipe
from gpumosaic.recipes.base import dropped_boxes_note, may_mirror

USERS_FRAME = 3  # for warnings


def opened(data: Any, recipe: Recipe[Any], split: str | None, strict: bool) -> Dataset:
    if not isinstance(data, Dataset | str | os.PathLike):
        raise ArgumentError("data", "a Dataset or the path of one", type(data))
    if isinstance(data, Dataset) and split is not None:
        raise ValueError(f"split={split!r} is for a path, and this Dataset is open already: give it to open_dataset.")
    if not isinstance(data, Dataset):
        data = open_for(recipe, data, split, strict=strict)
    if not len(data):
        raise DatasetError("The dataset has no images.")
    if strict and data.problems:
        raise DatasetError(str(data.problems[0]))
    return data


def open_for(recipe: Recipe[Any], path: str | os.PathLike[str], split: str | None, **reading: Any) -> Dataset:
    """`reading` is for open_dataset."""
    if split is not None or not recipe.selection.order.evaluates:
        return open_dataset(path, split, **reading)
    try:
        return open_dataset(path, "val", **reading)
    except MissingSplit as error:
        if error.present and Path(path).suffix.lower() not in (".json", ".txt"):
            raise DatasetError(
                f"{error} An evaluation opens 'val': to evaluate on another split, pass split=."
            ) from None
    return open_dataset(path, **reading)  # it is one set of images, and the user named it


def fitted(data: Dataset, recipe: Recipe[Any], strict: bool) -> tuple[Dataset, list[Problem]]:
    """Without the boxes that the recipe's network cannot learn, as in darknet. Says what else the recipe will lose."""
    if note := dropped_boxes_note(recipe, data):
        warnings.warn(note, DatasetWarning, stacklevel=USERS_FRAME)
    if not may_mirror(data) and not recipe.selection.order.evaluates:
        message = (
            "The dataset has no flip_idx to swap left and right keypoints, so the built-in recipes mirror nothing."
        )
        warnings.warn(message, DatasetWarning, stacklevel=USERS_FRAME)
    classes = recipe.class_limit
    if classes is None or not len(beyond := np.flatnonzero(data.classes >= classes)):
        return data, []
    cause = f"has a box whose class is not below the recipe's classes={classes}, so the box is left out"
    problems = [Problem(data.paths[i], cause) for i in np.unique(data.box_starts.searchsorted(beyond, "right") - 1)]
    summary = f"{len(beyond)} boxes have a class of {classes} or more, but the recipe has classes={classes}"
    if strict or len(beyond) == len(data.classes):
        raise DatasetError(f"{summary}: raise it in the cfg.")
    warnings.warn(f"{summary}; they are left out (see loader.problems).", stacklevel=USERS_FRAME)
    return data.keep_boxes(data.classes < classes), problems
