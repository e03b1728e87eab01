"""Telling a json whose bbox is not COCO's x, y, width, height."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpumosaic.datasets.checks.draft import BOX, IMAGE, PLACE, ROW_LENGTH, Draft
from gpumosaic.datasets.files import spread_sample
from gpumosaic.datasets.formats.coco_file import Coco, ShapedAnnotation, as_number, load
from gpumosaic.datasets.formats.segmentation import MALFORMED
from gpumosaic.datasets.geometry.boxes import BoxFormat, as_corners
from gpumosaic.datasets.geometry.run_lengths import RunLengths, trace
from gpumosaic.errors import DatasetError
from gpumosaic.images.headers import MAX_PIXELS

_BOXES_TO_JUDGE = 1000
_SLACK_PX, _SLACK_SHARE = 1.5, 0.02
_DETECTRON_CORNERS = 0  # its bbox_mode


class _Rival(NamedTuple):
    """Another reading of the four numbers, with how much it takes to suspect it from the images' sizes alone."""

    words: str
    least_boxes: int
    least_fitting: float


_RIVALS: dict[BoxFormat, _Rival] = {
    "xyxy": _Rival("corners: x1, y1, x2, y2", least_boxes=3, least_fitting=0.9),
    "cxcywh": _Rival("a centre and a size", least_boxes=30, least_fitting=0.99),
}
_LEAST_OVERFLOWING = 0.1


def box_format_of(draft: Draft, path: Path) -> BoxFormat:
    """Judge by a sample of the draft's rows. Another reading is taken only where the file itself bears it out."""
    table = np.frombuffer(draft.objects.rows).reshape(-1, ROW_LENGTH)
    sample = table[spread_sample(range(len(table)), _BOXES_TO_JUDGE)]
    sample = sample[(np.abs(sample[:, BOX]) < MAX_PIXELS).all(axis=1)]
    if not len(sample):
        return "xywh"
    sizes = np.array([draft.stated_sizes[int(image)] for image in sample[:, IMAGE]], np.float64)
    sizes[sizes <= 0] = MAX_PIXELS
    as_coco = as_corners(sample[:, BOX], "xywh")
    for box_format, rival in _RIVALS.items():
        corners = as_corners(sample[:, BOX], box_format)
        fitting = _fit(corners, sizes)
        overflowing = fitting & ~_fit(as_coco, sizes)
        # Small boxes fit as well by their centres, and a large file is not worth parsing again for that alone.
        suspect = box_format == "xyxy" or overflowing.any() or len(table) <= _BOXES_TO_JUDGE
        if fitting.mean() < rival.least_fitting or not suspect:
            continue
        annotations = load(path, Coco[ShapedAnnotation]).annotations or []
        shaped = [annotations[int(place) - 1] or ShapedAnnotation() for place in sample[:, PLACE]]
        hulls = np.array(list(map(_hull, shaped)))
        for_coco, for_rival = _agree(as_coco, hulls), _agree(corners, hulls)
        if box_format == "xyxy":
            for_rival |= _stated_as_corners(shaped, corners, as_coco) & np.isnan(hulls[:, 0])
        if (for_rival & ~for_coco).mean() > 0.5:
            return box_format
        if for_coco.mean() <= 0.5 and len(sample) >= rival.least_boxes and overflowing.mean() >= _LEAST_OVERFLOWING:
            raise DatasetError(
                f"{path}: {overflowing.mean():.0%} of the boxes reach outside their images as COCO's x, y, width, "
                f"height, but fit as {rival.words}. Pass box_format={box_format!r} if that is what they are, or "
                "else box_format='xywh'."
            )
    return "xywh"


def _fit(corners: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    low, high, slack = corners[:, :2], corners[:, 2:], _SLACK_PX + _SLACK_SHARE * sizes
    return ((high > low) & (low >= -slack) & (high <= sizes + slack)).all(axis=1)


def _hull(annotation: ShapedAnnotation) -> list[float]:
    """NaN where there is no usable outline."""
    with suppress(*MALFORMED):
        outline = annotation.outline()
        if not isinstance(outline, RunLengths):
            points = np.concatenate(outline).reshape(-1, 2)
        elif min(outline.size) > 0 and outline.size[0] * outline.size[1] <= MAX_PIXELS:
            points = trace(outline).points
        else:
            return [np.nan] * 4
        return [*points.min(axis=0), *points.max(axis=0)]
    return [np.nan] * 4


def _agree(corners: np.ndarray, hulls: np.ndarray) -> np.ndarray:
    slack = _SLACK_PX + _SLACK_SHARE * np.tile(hulls[:, 2:] - hulls[:, :2], 2)
    return (np.abs(corners - hulls) <= slack).all(axis=1)


def _stated_as_corners(annotations: list[ShapedAnnotation], corners: np.ndarray, as_coco: np.ndarray) -> np.ndarray:
    """Where `bbox_mode` says so, or `area` is that between the corners, with the last pixel counted or not."""
    areas = np.array([as_number(annotation.area) for annotation in annotations], np.float64)

    def is_area_of(boxes: np.ndarray, last_pixel: int) -> np.ndarray:
        return np.isclose(areas, (boxes[:, 2:] - boxes[:, :2] + last_pixel).prod(axis=1), rtol=0.005, atol=1)

    by_mode = np.array([annotation.bbox_mode == _DETECTRON_CORNERS for annotation in annotations])
    return by_mode | ((is_area_of(corners, 0) | is_area_of(corners, 1)) & ~is_area_of(as_coco, 0))
