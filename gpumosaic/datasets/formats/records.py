"""The reader of boxes that the user's own code holds."""

import os
from collections.abc import Iterable, Sequence
from typing import get_args

import numpy as np

from gpumosaic.datasets.checks.assembly import assemble
from gpumosaic.datasets.checks.draft import Draft
from gpumosaic.datasets.dataset import BoxFormat, Dataset, Record
from gpumosaic.datasets.files import absolute
from gpumosaic.datasets.names import as_names
from gpumosaic.datasets.problems import quote
from gpumosaic.errors import DatasetError

_SOURCE = "Dataset.from_records"


def read_records(
    records: Iterable[Record],
    names: Sequence[str] | None,
    box_format: BoxFormat,
    pixels: bool,
    strict: bool,
    unlabelled: bool,
    progress: bool | None,
) -> Dataset:
    if box_format not in get_args(BoxFormat):
        raise ValueError(f"box_format must be one of {', '.join(get_args(BoxFormat))}, not {box_format!r}")
    draft = Draft(_SOURCE, strict, unlabelled, progress, box_format=box_format, pixels=pixels, row_word="box")
    draft.names = None if names is None else as_names(names, _SOURCE)
    class_of = {name: index for index, name in enumerate(draft.names or [])}
    for number, record in enumerate(records):
        path, boxes, classes = _unpack(number, record)
        image = draft.add_image(path)
        for place, (box, class_) in enumerate(zip(boxes, classes, strict=True)):
            if isinstance(class_, int | float):
                draft.rows.fromlist([image, place, class_, *box])
            elif isinstance(class_, str) and class_ in class_of:
                draft.rows.fromlist([image, place, class_of[class_], *box])
            else:
                draft.reject_row(image, place, "the class is not among the names", "Add it to names.", quote(class_))
    return assemble(draft, stacklevel=3)


def _unpack(number: int, record: Record) -> tuple[str, list[list[float]], list[object]]:
    try:
        path, given_boxes, given_classes = record
        boxes, classes = np.asarray(given_boxes, np.float64), np.asarray(given_classes)
        if classes.dtype.kind == "U":  # numbers among names must stay numbers
            classes = np.array([c.item() if isinstance(c, np.generic) else c for c in given_classes], object)  # type: ignore[union-attr]
        if classes.ndim != 1 or (boxes.shape != (len(classes), 4) and (boxes.size or classes.size)):
            raise ValueError(f"its boxes have shape {boxes.shape} and its classes {classes.shape}")
        return str(absolute(os.fsdecode(path))), boxes.tolist() if boxes.size else [], classes.tolist()
    except (TypeError, ValueError) as error:
        raise DatasetError(f"{_SOURCE}: record {number} is not (path, boxes (k, 4), classes (k,)): {error}.") from error
