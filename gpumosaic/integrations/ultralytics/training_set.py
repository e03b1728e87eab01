"""The training split as Ultralytics' arguments select it."""

import warnings
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from ultralytics.utils import LOGGER

from gpumosaic.datasets import Dataset, DatasetWarning, open_dataset
from gpumosaic.datasets.limits import MAX_CLASSES
from gpumosaic.datasets.names import numbered_names
from gpumosaic.datasets.problems import summarise


class TrainingSet:
    """A Dataset with the attributes that Ultralytics' plots, class weights and batch sizing read."""

    def __init__(self, data: Dataset) -> None:
        self.data = data
        self.im_files = data.paths

    def __len__(self) -> int:
        return len(self.data)

    @cached_property
    def labels(self) -> list[dict[str, Any]]:
        cuts = self.data.box_starts[1:-1]
        classes = np.split(self.data.classes.astype(np.float32)[:, None], cuts)
        boxes = np.split(self.data.boxes.copy(), cuts)  # a reader may scale them in place
        return [
            {"im_file": path, "cls": cls, "bboxes": bboxes}
            for path, cls, bboxes in zip(self.im_files, classes, boxes, strict=True)
        ]


def open_training_set(sources: str | list[str], args: Any, description: dict[str, Any]) -> Dataset:
    """Read image folders and lists. `description` is the data YAML as Ultralytics resolved it."""
    # single_cls has already replaced the names, and accepts any class number.
    names = numbered_names(MAX_CLASSES) if args.single_cls else description["names"]
    pose = True if "kpt_shape" in description else False if description.get("task") in ("segment", "obb") else None
    with warnings.catch_warnings(action="ignore", category=DatasetWarning):  # the log has them, once for all ranks
        data = open_dataset(sources if isinstance(sources, list) else [sources], names=names, pose=pose)
    if data.problems:
        LOGGER.warning(
            f"gpumosaic: problems in the training set: {len(data.problems):,}; `gpumosaic check {args.data}` lists "
            f"them.{summarise(data.problems)}"
        )
    # A dataset marked complete was cut to the fraction when it was downloaded.
    data = _first_files(data, 1.0 if description.get("complete") else args.fraction)
    if args.classes is not None:
        data = data.keep_boxes(np.isin(data.classes, args.classes))
    if args.single_cls:
        data = replace(data, classes=np.zeros_like(data.classes), names=list(description["names"].values()))
    return data


def _first_files(data: Dataset, fraction: float | list[float]) -> Dataset:
    """`fraction` is a share, a count above 1, or a list of those that starts with the training split's."""
    wanted = fraction[0] if isinstance(fraction, list) else fraction
    count = int(wanted) if wanted > 1 else max(1, round(len(data) * wanted))
    return data.subset(sorted(range(len(data)), key=data.paths.__getitem__)[:count])
