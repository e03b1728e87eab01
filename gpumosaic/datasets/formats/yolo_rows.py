"""The rows of a YOLO label file: boxes, polygons or poses."""

from math import isfinite

from gpumosaic.datasets.checks.draft import HULL, Draft
from gpumosaic.datasets.formats.yolo_guessing import BOX_COLUMNS, LongRows, disguised_boxes, is_flagged_pose, numbers_of
from gpumosaic.datasets.geometry.boxes import centred
from gpumosaic.datasets.geometry.bridges import split_at_bridges
from gpumosaic.datasets.options import OUTLINE_TASKS
from gpumosaic.datasets.problems import quote

_ROW_REMEDY = "Write 'class cx cy w h', with spaces between the values and a point for decimals."
_POLYGON_REMEDY = "Write 'class x1 y1 x2 y2 x3 y3 ...', with at least three points."
_POSE_REMEDY = "If it holds keypoints, give kpt_shape in data.yaml or pose=True."


def add_rows(draft: Draft, image: int, lines: list[str], long_rows: LongRows) -> None:
    """Add the object of each line to the draft, or report the line."""
    add_row = draft.objects.rows.fromlist
    for number, line in enumerate(lines, 1):
        try:
            values = numbers_of(line)
        except ValueError:
            draft.reject_row(image, number, "the row is not a list of numbers", _ROW_REMEDY, quote(line))
            continue
        if len(values) == BOX_COLUMNS:
            add_row([image, number, *values])
        elif values:
            _add_other_row(draft, image, number, line, values, long_rows)


def _add_other_row(draft: Draft, image: int, number: int, line: str, values: list[float], long_rows: LongRows) -> None:
    count, task = len(values), draft.options.task
    undeclared = long_rows.pose is None
    is_pose = is_flagged_pose(values) if undeclared else long_rows.pose
    fits = count >= BOX_COLUMNS + 2 and (long_rows.columns in (None, count) if is_pose else count % 2 == 1)
    if undeclared and (mishap := disguised_boxes(line, values)):
        remedy = "Write one 'class cx cy w h' a line. If it is a polygon, write 'task: segment' in data.yaml."
        draft.reject_row(image, number, f"the row looks like {mishap}, not a polygon", remedy, quote(line))
    elif undeclared and is_pose and task is not None:
        draft.reject_row(image, number, "the row looks like a pose, not a polygon", _POSE_REMEDY, quote(line))
    elif not fits:
        draft.reject_row(image, number, *_wrong_length(count, task, long_rows), f"{count} values: {quote(line)}")
    elif is_pose:
        draft.objects.rows.fromlist([image, number, *values[:BOX_COLUMNS]])
        if task == "pose":
            draft.objects.add_keypoints(values[BOX_COLUMNS:])
    else:
        _add_polygon(draft, image, number, values[0], values[1:])


def _add_polygon(draft: Draft, image: int, number: int, class_: float, ring: list[float]) -> None:
    finite = isfinite(sum(ring))  # min and max would pass over a NaN
    box = list(HULL)
    if finite and draft.options.task not in OUTLINE_TASKS:  # the box stands, whatever becomes of the outline
        xs, ys = ring[::2], ring[1::2]
        box = centred(min(xs), min(ys), max(xs), max(ys))
    draft.objects.rows.fromlist([image, number, class_, *box])
    for part, hole in split_at_bridges(ring) if finite else [(ring, False)]:
        draft.objects.add_ring(part, hole)


def _wrong_length(count: int, task: str | None, long_rows: LongRows) -> tuple[str, str]:
    """The cause and the remedy."""
    if task in OUTLINE_TASKS:
        return "the row is not a polygon", _POLYGON_REMEDY
    if count < BOX_COLUMNS:
        return "the row has too few values", _ROW_REMEDY
    if long_rows.pose:
        return "the row's keypoints do not fit kpt_shape", "Mend the row, or kpt_shape in data.yaml."
    if count == BOX_COLUMNS + 1:
        return "the row has a sixth column", "If it is a confidence or a track id, remove it."
    return "the row is neither a box nor a polygon", _POSE_REMEDY
