"""A split as Ultralytics' arguments select it."""

import warnings
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from gpumosaic.datasets import Dataset, DatasetWarning, open_dataset
from gpumosaic.datasets.limits import MAX_CLASSES
from gpumosaic.datasets.names import numbered_names
from gpumosaic.datasets.problems import summarise
from gpumosaic.integrations.ultralytics import refusals
from gpumosaic.integrations.ultralytics.log import Log

LISTED_SPLITS = ("train", "val", "test")  # in a `fraction` that is a list


class Split:
    """A Dataset with the attributes that Ultralytics' plots, class weights, batch sizing and metrics read."""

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


def open_split(
    sources: str | list[str], args: Any, description: dict[str, Any], *, training: bool, depth: int | None, log: Log
) -> Dataset:
    """Read image folders and lists. `description` is the data YAML as Ultralytics resolved it."""
    refusals.check_channels(description["channels"])
    split = "train" if training else args.split or "val"
    with warnings.catch_warnings(action="ignore", category=DatasetWarning):  # said below, with the command to run
        data = open_dataset(
            sources if isinstance(sources, list) else [sources],
            names=numbered_names(MAX_CLASSES) if args.single_cls else description["names"],
            unlabelled=not training,  # a test split is predicted on for a server to score
            depth=depth,
            **_row_format(args.task, description),
        )
    if data.problems:
        command = f"gpumosaic check {args.data} --split {split} --task {args.task}"
        log.warning(
            f"problems in the {split} split: {len(data.problems):,}; `{command}` lists them.{summarise(data.problems)}"
        )
    # A dataset marked complete was cut to the fraction when it was downloaded.
    data = _first_files(data, 1 if description.get("complete") else _fraction(args.fraction, split, training))
    if args.classes is not None:
        data = data.keep_boxes(np.isin(data.classes, args.classes))
    if args.single_cls:
        data = replace(data, classes=np.zeros_like(data.classes), names=list(description["names"].values()))
    return data


def _row_format(task: str, description: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `open_dataset` that say what a long row holds."""
    if task == "pose":
        return {"task": task, "kpt_shape": description["kpt_shape"], "flip_idx": description.get("flip_idx") or None}
    if task != "detect":
        return {"task": task}
    if "kpt_shape" in description:
        return {"pose": True}
    return {"pose": False} if description.get("task") in ("segment", "obb") else {}


def _fraction(fraction: float | list[float], split: str, training: bool) -> float:
    if isinstance(fraction, list):
        return dict(zip(LISTED_SPLITS, fraction, strict=False)).get(split, 1)
    return fraction if training or split == "train" else 1


def _first_files(data: Dataset, wanted: float) -> Dataset:
    """`wanted` is a share, or a count above 1."""
    count = int(wanted) if wanted > 1 else max(1, round(len(data) * wanted))
    return data.subset(sorted(range(len(data)), key=data.paths.__getitem__)[:count])
