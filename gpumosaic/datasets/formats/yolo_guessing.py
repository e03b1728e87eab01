"""What YOLO rows longer than a box hold, judged by their values where nobody has said."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from gpumosaic.datasets.checks.draft import Draft
from gpumosaic.datasets.options import OUTLINE_TASKS
from gpumosaic.errors import DatasetError

BOX_COLUMNS = 5
_VISIBILITIES = {0.0, 1.0, 2.0}
_ROWS_TO_JUDGE = 2000


class LongRows(NamedTuple):
    pose: bool | None  # whether they are boxes with keypoints or polygons; None leaves that to each row
    columns: int | None = None  # the length of a pose row, where that is known


def numbers_of(line: str) -> list[float]:
    return list(map(float, line.partition("#")[0].split()))


def long_rows_of(draft: Draft, sample_lines: Iterable[str]) -> LongRows:
    """The sample is read only if the options do not tell."""
    options = draft.options
    if options.task in OUTLINE_TASKS or options.pose is False:
        return LongRows(pose=False)
    if options.task == "pose" or options.kpt_shape:
        keypoints, values = draft.kpt_shape()
        return LongRows(True, BOX_COLUMNS + keypoints * values)
    return LongRows(pose=True) if options.pose else _recognise_poses(draft, sample_lines)


def is_flagged_pose(values: list[float]) -> bool:
    """Whether one row is plainly a pose: no polygon has a coordinate of 2."""
    return 2 in values[7::3] and _has_visibilities(values) and max(values[1:BOX_COLUMNS]) <= 1


def disguised_boxes(line: str, values: list[float]) -> str | None:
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


def _has_visibilities(values: list[float]) -> bool:
    return (len(values) - BOX_COLUMNS) % 3 == 0 and _VISIBILITIES.issuperset(values[7::3])


def _recognise_poses(draft: Draft, sample_lines: Iterable[str]) -> LongRows:
    """Judge by a sample, so that a pose is never read as a polygon.

    Poses all have one length. With visibility flags they are unmistakable, and are read as such unless a task was
    given; without, the user must say.
    """
    rows = _rows_of_one_length(sample_lines)
    if not rows:
        return LongRows(pose=None)
    length = len(rows[0])
    table = np.nan_to_num(np.array(rows)).clip(-1e6, 1e6)
    flagged = np.mean([_has_visibilities(row) for row in rows]) >= 0.9
    # Polygons along the image's edge can mimic flags of 0 and 1, but not of 2.
    if flagged and (length % 2 == 0 or (table[:, 7::3] == 2).any() or _sit_like_keypoints(table, 3)):
        if draft.options.task is None:
            return LongRows(True, length)
        raise _undeclared_poses(draft, length, 3)
    for stride in (2, 3):  # the third value may be a confidence
        if length % 2 == 1 and (length - BOX_COLUMNS) % stride == 0 and _sit_like_keypoints(table, stride):
            raise _undeclared_poses(draft, length, stride)
    return LongRows(pose=None)


def _rows_of_one_length(lines: Iterable[str]) -> list[list[float]]:
    """The long rows of the length that most of them have, if there is one."""
    rows: list[list[float]] = []
    for line in lines:
        with suppress(ValueError):
            if len(values := numbers_of(line)) >= BOX_COLUMNS + 2:
                rows.append(values)
        if len(rows) == _ROWS_TO_JUDGE:
            break
    usual = [length for length, count in Counter(map(len, rows)).items() if count >= 0.75 * len(rows)]
    return [row for row in rows if len(row) in usual]


def _undeclared_poses(draft: Draft, length: int, stride: int) -> DatasetError:
    return DatasetError(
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
