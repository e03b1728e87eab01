"""The reader of labels that the user's own code holds."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec
import numpy as np

from gpumosaic.datasets.checks.draft import HULL, Draft, Notation
from gpumosaic.datasets.dataset import Record
from gpumosaic.datasets.files import absolute
from gpumosaic.datasets.formats.segmentation import (
    BAD_OUTLINE,
    MALFORMED,
    Segmentation,
    add_outlined_row,
    as_segmentation,
)
from gpumosaic.datasets.geometry.run_lengths import RunLengths
from gpumosaic.datasets.keypoints import as_kpt_shape
from gpumosaic.datasets.options import OUTLINE_TASKS
from gpumosaic.datasets.problems import quote
from gpumosaic.errors import DatasetError

_FOURTH_ITEMS = {"segment": ", outlines (k)", "obb": ", outlines (k)", "pose": ", keypoints (k, K, 2 or 3)"}


class _Object(NamedTuple):
    box: Sequence[float]
    class_: object
    geometry: Any  # its outline or its keypoints, as given


def read_records(draft: Draft, records: Iterable[Record], pixels: bool) -> None:
    draft.notation = Notation(draft.options.box_format or "cxcywh", pixels, row_word="box")
    class_of = {name: index for index, name in enumerate(draft.names or [])}
    for number, record in enumerate(records):
        try:
            path, objects = _unpack(record, draft.options.task)
        except (TypeError, ValueError) as error:
            shape = f"(path, boxes (k, 4), classes (k,){_FOURTH_ITEMS.get(draft.options.task or '', '')})"
            raise DatasetError(f"{draft.source}: record {number} is not {shape}: {error}.") from error
        image = draft.add_image(path)
        for place, (box, given_class, geometry) in enumerate(objects):
            class_ = class_of.get(given_class) if isinstance(given_class, str) else given_class
            if not isinstance(class_, int | float):
                draft.reject_row(
                    image, place, "the class is not among the names", "Add it to names.", quote(given_class)
                )
            elif draft.options.task in OUTLINE_TASKS:
                _add_outlined(draft, image, place, class_, box, geometry)
            elif draft.options.task == "pose":
                _add_posed(draft, image, place, class_, box, geometry)
            else:
                draft.objects.rows.fromlist([image, place, class_, *box])


def _unpack(record: Any, task: str | None) -> tuple[str, list[_Object]]:
    path, given_boxes, given_classes, *more = record
    if len(more) != (task in _FOURTH_ITEMS):
        raise ValueError(f"it has {len(more) + 3} items, and the task is {task!r}")
    classes = np.asarray(given_classes)
    if classes.dtype.kind == "U":  # numbers among names must stay numbers
        classes = np.array([c.item() if isinstance(c, np.generic) else c for c in given_classes], object)
    if given_boxes is None and task in OUTLINE_TASKS:
        given_boxes = [HULL] * classes.size
    boxes = np.asarray(given_boxes, np.float64)
    if classes.ndim != 1 or (boxes.shape != (len(classes), 4) and (boxes.size or classes.size)):
        raise ValueError(f"its boxes have shape {boxes.shape} and its classes {classes.shape}")
    geometries = list(more[0]) if more else [None] * len(classes)
    if len(geometries) != len(classes):
        raise ValueError(f"its last item has length {len(geometries)} and its classes {len(classes)}")
    objects = map(_Object, boxes.tolist() if boxes.size else [], classes.tolist(), geometries)
    return str(absolute(os.fsdecode(path))), list(objects)


def _add_outlined(draft: Draft, image: int, place: int, class_: float, box: Sequence[float], outline: Any) -> None:
    try:
        segmentation = _segmentation(outline)
    except MALFORMED:
        draft.reject_row(image, place, BAD_OUTLINE, "Give (n, 2) points, or a list of such parts.", quote(outline))
        return
    if not add_outlined_row(draft, image, place, class_, segmentation):
        draft.objects.rows.fromlist([image, place, class_, *box])


def _segmentation(outline: Any) -> Segmentation:
    if isinstance(outline, Mapping):
        counts = outline.get("counts")  # pycocotools gives bytes
        return msgspec.convert(
            {**outline, "counts": counts.decode() if isinstance(counts, bytes) else counts}, RunLengths
        )
    if outline is None or not len(outline):
        return []
    is_one_part = np.size(outline[0]) <= 2  # it starts with a number or a point
    parts = [np.asarray(part, np.float64) for part in ([outline] if is_one_part else outline)]
    if any(part.ndim != 1 and part.shape[-1:] != (2,) for part in parts):
        raise ValueError("a point has two coordinates")
    return as_segmentation([part.ravel().tolist() for part in parts])


def _add_posed(draft: Draft, image: int, place: int, class_: float, box: Sequence[float], given: Any) -> None:
    """Without `kpt_shape`, the first object's keypoints set it."""
    try:
        keypoints = np.asarray(given, np.float64)
    except MALFORMED:
        keypoints = np.zeros(0)
    if draft.options.kpt_shape is None and keypoints.ndim == 2:
        draft.options = replace(draft.options, kpt_shape=as_kpt_shape(keypoints.shape))
    shape = draft.options.kpt_shape
    if shape is None or keypoints.shape not in (shape, (shape[0] * shape[1],)):
        cause = f"the keypoints do not have the shape {shape or '(K, 2 or 3)'}"
        draft.reject_row(image, place, cause, "Give every object the same number.", quote(given))
        return
    draft.objects.rows.fromlist([image, place, class_, *box])
    draft.objects.add_keypoints(keypoints.ravel().tolist())
