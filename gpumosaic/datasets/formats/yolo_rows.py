"""The rows of a YOLO label file: boxes, polygons or poses."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from math import isfinite, nan

import numpy as np

from gpumosaic.datasets.checks.draft import Draft
from gpumosaic.datasets.problems import quote
from gpumosaic.errors import DatasetError

BOX_COLUMNS = 5
_VISIBILITIES = {0.0, 1.0, 2.0}
_ROW_REMEDY = "Write 'class cx cy w h', with spaces between the values and a point for decimals."
_ROWS_TO_JUDGE = 2000


def add_rows(draft: Draft, image: int, lines: list[str]) -> None:
    """Add the box of each line to the draft, or report the line."""
    for number, line in enumerate(lines, 1):
        try:
            values = _numbers(line)
        except ValueError:
            draft.reject_row(image, number, "the row is not a list of numbers", _ROW_REMEDY, quote(line))
            continue
        if len(values) == BOX_COLUMNS:
            draft.rows.fromlist([image, number, *values])
        elif draft.pose is None and (mishap := _disguised_boxes(line, values)):
            remedy = "Write one 'class cx cy w h' a line. If it is a polygon, write 'task: segment' in data.yaml."
            draft.reject_row(image, number, f"the row looks like {mishap}, not a polygon", remedy, quote(line))
        elif box := _box_of_long_row(draft, values):
            draft.rows.fromlist([image, number, values[0], *box])
        elif values:
            draft.reject_row(image, number, *_wrong_length(draft, len(values)), f"{len(values)} values: {quote(line)}")


def _numbers(line: str) -> list[float]:
    return list(map(float, line.partition("#")[0].split()))


def _disguised_boxes(line: str, values: list[float]) -> str | None:
    """What went wrong with box rows, where the result has a polygon's length and would give a false box."""
    count = len(values)
    if count < BOX_COLUMNS + 2 or count % 2 == 0 or not _are_boxes(values[:BOX_COLUMNS], 1, BOX_COLUMNS):
        return None
    words = line.split()[:count]
    if count == BOX_COLUMNS + 2 and (words[-1].isdecimal() or words[-2].isdecimal()):
        return "a box with a confidence and a track id"
    if (
        count % BOX_COLUMNS == 0
        and all(map(str.isdecimal, words[::BOX_COLUMNS]))
        and _are_boxes(values, 1, BOX_COLUMNS)
    ):
        return "several boxes on one line"
    # Without any separator, each class is swallowed by the height before it.
    if count % 4 == 1 and _are_boxes(values, 1, 4) and _zigzags(values[1::2], values[2::2]):
        return "boxes that lost the line breaks between them"
    return None


def _are_boxes(values: list[float], first: int, stride: int) -> bool:
    """Whether each group of cx, cy, w, h lies within the image."""
    groups = (values[start : start + 4] for start in range(first, len(values), stride))
    return all(0 < w <= 2 * min(x, 1 - x) + 0.02 and 0 < h <= 2 * min(y, 1 - y) + 0.02 for x, y, w, h in groups)


def _zigzags(xs: list[float], ys: list[float]) -> bool:
    """Centres and sizes, taken for points, jump back and forth as no outline does."""
    points = list(map(complex, xs, ys))
    edges = [point - points[k - 1] for k, point in enumerate(points)]
    turns = [edge * edges[k - 1].conjugate() for k, edge in enumerate(edges)]
    convex = all(turn.imag > 0 for turn in turns) or all(turn.imag < 0 for turn in turns)
    sharp = sum(turn.real < 0 for turn in turns)
    return not (convex and len(points) == 4) and sharp > len(points) / 2


def _box_of_long_row(draft: Draft, values: list[float]) -> list[float] | None:
    if len(values) < BOX_COLUMNS + 2:
        return None
    if draft.pose:
        return values[1:BOX_COLUMNS] if draft.pose_columns in (None, len(values)) else None
    if draft.pose is None and _has_visibilities(values) and 2 in values[7::3] and max(values[1:BOX_COLUMNS]) <= 1:
        return values[1:BOX_COLUMNS]
    if len(values) % 2 == 0:
        return None
    if not isfinite(sum(values)):  # min and max would pass over a NaN
        return [nan] * 4
    draft.polygons += 1
    xs, ys = values[1::2], values[2::2]
    left, top, right, bottom = min(xs), min(ys), max(xs), max(ys)
    return [(left + right) / 2, (top + bottom) / 2, right - left, bottom - top]


def _wrong_length(draft: Draft, count: int) -> tuple[str, str]:
    """The cause and the remedy."""
    if count < BOX_COLUMNS:
        return "the row has too few values", _ROW_REMEDY
    if draft.pose:
        return "the row's keypoints do not fit kpt_shape", "Mend the row, or kpt_shape in data.yaml."
    if count == BOX_COLUMNS + 1:
        return "the row has a sixth column", "If it is a confidence or a track id, remove it."
    return "the row is neither a box nor a polygon", "If it holds keypoints, give kpt_shape in data.yaml or pose=True."


def _has_visibilities(values: list[float]) -> bool:
    return (len(values) - BOX_COLUMNS) % 3 == 0 and _VISIBILITIES.issuperset(values[7::3])


def recognise_poses(draft: Draft, sample_lines: Iterable[str]) -> None:
    """Where nobody said what long rows hold, judge by a sample, so that a pose is never read as a polygon.

    Poses all have one length. With visibility flags they are unmistakable; without, the user must say.
    """
    rows: list[list[float]] = []
    for line in sample_lines:
        with suppress(ValueError):
            if len(values := _numbers(line)) >= BOX_COLUMNS + 2:
                rows.append(values)
        if len(rows) == _ROWS_TO_JUDGE:
            break
    if not rows:
        return
    ((length, count),) = Counter(map(len, rows)).most_common(1)
    if count < 0.75 * len(rows):
        return
    rows = [row for row in rows if len(row) == length]
    table = np.nan_to_num(np.array(rows)).clip(-1e6, 1e6)
    flagged = np.mean([_has_visibilities(row) for row in rows]) >= 0.9
    # Polygons along the image's edge can mimic flags of 0 and 1, but not of 2.
    if flagged and (length % 2 == 0 or (table[:, 7::3] == 2).any() or _sit_like_keypoints(table, 3)):
        draft.pose, draft.pose_columns = True, length
        return
    for stride in (2, 3):  # the third value may be a confidence
        if length % 2 == 0 or (length - BOX_COLUMNS) % stride or not _sit_like_keypoints(table, stride):
            continue
        raise DatasetError(
            f"{draft.source}: the label rows of {length} values look like boxes with keypoints, but could be polygons. "
            f"For poses, write 'kpt_shape: [{(length - BOX_COLUMNS) // stride}, {stride}]' in data.yaml or pass "
            "pose=True; for polygons, write 'task: segment' or pass pose=False."
        )


def _sit_like_keypoints(table: np.ndarray, stride: int) -> bool:
    """Whether the rows start with a box that holds their points, and not with two more points of an outline."""
    centre, sides = table[:, 1:3], table[:, 3:5]
    points = table[:, BOX_COLUMNS:].reshape(len(table), -1, stride)[:, :, :2]
    labelled = points.max(axis=2) > 0
    offsets = points - centre[:, None]
    within = (np.abs(offsets) <= 0.6 * sides[:, None]).all(axis=2)
    box_in_image = (np.abs(centre - 0.5) + sides / 2 <= 0.55).all(axis=1)
    holds_points = box_in_image & ((within & labelled).sum(axis=1) >= 0.75 * labelled.sum(axis=1))
    # A small outline also fits in that "box". But its second point does too, and its first is on its rim.
    second_is_far = (np.abs(sides - centre) > 0.6 * sides).any(axis=1)
    offsets = offsets * labelled[:, :, None]
    first_is_central = (np.minimum(offsets.max(axis=1), -offsets.min(axis=1)) > 0.1 * sides).all(axis=1)
    return bool(holds_points.mean() >= 0.8 and (holds_points & (second_is_far | first_is_central)).mean() >= 0.3)
