"""The last step of every reader: a Draft is checked against the real images and becomes a Dataset."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gpumosaic.datasets.checks.box_checks import check_boxes
from gpumosaic.datasets.checks.draft import CLASS, Draft
from gpumosaic.datasets.checks.image_checks import check_depth, leave_out_resized, probe_images
from gpumosaic.datasets.checks.keypoint_checks import check_keypoints, gather_keypoints
from gpumosaic.datasets.checks.outline_checks import check_outlines, complete_outlines
from gpumosaic.datasets.checks.rows import Rows
from gpumosaic.datasets.checks.tracks import track_ids
from gpumosaic.datasets.dataset import Dataset, digest_of
from gpumosaic.datasets.instances import Instances, Outlines, starts_from_counts
from gpumosaic.datasets.limits import MAX_BOXES_PER_IMAGE
from gpumosaic.datasets.names import numbered_names
from gpumosaic.datasets.options import OUTLINE_TASKS
from gpumosaic.datasets.problems import Problem, summarise
from gpumosaic.errors import DatasetError


def assemble(draft: Draft) -> Dataset:
    """Leave out what is bad, and refuse what is unusable."""
    sizes, plain, deep = probe_images(draft)
    usable = sizes[:, 0] > 0
    leave_out_resized(draft, sizes, usable)
    rows = Rows(draft, sizes)
    for image in np.flatnonzero(usable & (np.bincount(rows.images, minlength=len(usable)) > MAX_BOXES_PER_IMAGE)):
        usable[image] = False
        draft.report(too_many_boxes(draft.label_files[image]))
    rows.good &= usable[rows.images]

    order = np.argsort(rows.images, kind="stable")
    with np.errstate(invalid="ignore", over="ignore", divide="ignore"):  # bad rows go through the arithmetic too
        every_row = _checked_objects(rows, order)
    counts = np.bincount(rows.images[rows.good], minlength=len(usable))
    _leave_out_false_backgrounds(draft, counts, usable)
    _refuse_if_unusable(draft, usable, rows.good)
    objects = every_row.take(order[rows.good[order]], starts_from_counts(counts[usable]))

    depths = check_depth(draft, deep & usable)
    kept = np.flatnonzero(usable).tolist()
    return Dataset(
        **vars(objects),
        paths=tuple(draft.paths[image] for image in kept),
        sizes=sizes[usable],
        names=numbered_names(objects.classes.max(initial=-1) + 1) if draft.names is None else draft.names,
        plain=plain[usable],
        task=draft.options.task or "detect",
        flip_idx=None if objects.keypoints is None else draft.options.flip_idx,
        depths=None if depths is None else depths[usable],
        problems=sorted(draft.problems, key=lambda problem: (problem.path, problem.line or 0)),
        image_ids=None if draft.image_ids is None else tuple(draft.image_ids[image] for image in kept),
        category_ids=draft.category_ids,
        listing=digest_of(draft.listed or draft.paths),
    )


def too_many_boxes(label_file: str) -> Problem:
    cause = f"the image is left out: it is over the limit of {MAX_BOXES_PER_IMAGE:,} boxes"
    return Problem(label_file, cause, remedy="Cut it into tiles.")


def _checked_objects(rows: Rows, by_image: np.ndarray) -> Instances:
    """Every row in the order of reading, as the objects of one image. `rows.good` then tells which to take."""
    draft, task = rows.draft, rows.draft.options.task
    outlines = check_outlines(rows) if draft.objects.ring_rows or task in OUTLINE_TASKS else None
    keypoints = gather_keypoints(rows, draft.kpt_shape()) if task == "pose" else None
    boxes = check_boxes(rows, _geometry_of(outlines if task in OUTLINE_TASKS else None, keypoints))
    if keypoints is not None:
        check_keypoints(rows, keypoints)
    objects = Instances(
        box_starts=np.array([0, len(rows)]),
        boxes=boxes,
        classes=rows.table[:, CLASS].astype(np.int32),
        track_ids=track_ids(draft.label_files, rows.images, by_image),
        extra_columns={name: np.array(values) for name, values in draft.objects.columns.items()},
        keypoints=keypoints,
    )
    return objects if outlines is None else replace(objects, outlines=complete_outlines(rows, outlines, boxes))


def _geometry_of(outlines: Outlines | None, keypoints: np.ndarray | None) -> Callable[[int], bytes] | None:
    """What tells apart two objects with the same box, such as two bars that cross."""
    if outlines is not None:
        return lambda row: b"".join(ring.tobytes() for ring, _ in outlines.rings_of(row))
    return None if keypoints is None else lambda row: keypoints[row].tobytes()


def _leave_out_false_backgrounds(draft: Draft, counts: np.ndarray, usable: np.ndarray) -> None:
    for image in sorted(draft.damaged):
        if usable[image] and not counts[image]:
            usable[image] = False
            cause = "the image is left out: none of its labels is usable"
            draft.report(Problem(draft.paths[image], cause, remedy="Mend them, or delete them if it is a background."))


def _refuse_if_unusable(draft: Draft, usable: np.ndarray, good: np.ndarray) -> None:
    if not usable.any():
        state = "no image is usable." if draft.problems else "no image was found. Check the path and the split."
        raise DatasetError(f"{draft.source}: {state}{summarise(draft.problems)}")
    if good.any() or draft.options.unlabelled:
        return
    remedy = (
        "Those that were found are left out:"
        if draft.damaged or len(good) or len(draft.listed or ()) > len(draft.paths)
        else "Check where the labels are (YOLO's lie beside the images, or in 'labels' where those are in 'images'), "
        "or pass unlabelled=True if there are none."
    )
    raise DatasetError(
        f"{draft.source}: no usable label was found for any of the {usable.sum():,} images. "
        f"{remedy}{summarise(draft.problems)}"
    )
