"""Objects whose shape comes as COCO gives it: polygons in parts, a run-length mask, or a box with a turn."""

from collections.abc import Sequence

import msgspec

from gpumosaic.datasets.checks.draft import HULL, Draft
from gpumosaic.datasets.geometry.boxes import turned_box
from gpumosaic.datasets.geometry.run_lengths import RunLengths
from gpumosaic.datasets.problems import quote

Segmentation = list[list[float]] | RunLengths
MALFORMED = (TypeError, ValueError, OverflowError, msgspec.DecodeError)  # what converting a bad value raises
BAD_OUTLINE = "the outline is neither polygons nor a run-length mask"
_LEAST_COORDINATES = 6


def as_segmentation(parts: list[list[float]]) -> Segmentation:
    """Raises ValueError unless each part is a flat list of points."""
    for part in parts:
        if len(part) % 2:
            raise ValueError("a polygon has an odd number of coordinates")
    return parts


def add_outlined_row(draft: Draft, image: int, place: int, class_: float, segmentation: Segmentation) -> bool:
    """Return False, and add nothing, if there is no outline."""
    if isinstance(segmentation, RunLengths):
        draft.objects.rows.fromlist([image, place, class_, *HULL])
        draft.objects.add_mask(segmentation)
        return True
    parts = [part for part in segmentation if len(part) >= _LEAST_COORDINATES]
    if not parts:
        return False
    draft.objects.rows.fromlist([image, place, class_, *HULL])
    for part in segmentation:
        if len(part) >= _LEAST_COORDINATES:
            draft.objects.add_ring(part)
        elif part:
            cause = "a part of the polygon has under three points"
            draft.report_row(image, place, cause, "The other parts are kept: delete it.", quote(part))
    return True


def add_turned_row(
    draft: Draft,
    image: int,
    place: int,
    class_: float,
    box_px: Sequence[float],
    degrees: float,
    size: tuple[int, int] | None = None,
) -> bool:
    """Add a cx, cy, w, h box with its turn; as fractions if the image's `size` is given. False if it needs no ring."""
    if not (min(box_px[2:]) > 0 and (degrees or draft.options.task == "obb")):
        return False
    ring = turned_box(box_px, degrees)
    draft.objects.rows.fromlist([image, place, class_, *HULL])
    draft.objects.add_ring(ring if size is None else [value / side for value, side in zip(ring, size * 4, strict=True)])
    return True
