"""The last step of every reader: a Draft is checked against the real images and becomes a Dataset."""

import warnings

import numpy as np

from gpumosaic.datasets.checks.box_checks import CLASS, IMAGE, ROW_LENGTH, check_boxes
from gpumosaic.datasets.checks.draft import Draft
from gpumosaic.datasets.checks.tracks import first_track_ids
from gpumosaic.datasets.dataset import Dataset, digest_of
from gpumosaic.datasets.files import map_files
from gpumosaic.datasets.instances import starts_from_counts
from gpumosaic.datasets.limits import MAX_BOXES_PER_IMAGE
from gpumosaic.datasets.names import numbered_names
from gpumosaic.datasets.problems import DatasetWarning, Problem, summarise
from gpumosaic.errors import DatasetError
from gpumosaic.images.decoding import ImageHeader, probe_image
from gpumosaic.images.headers import ImageError

_NO_HEADER = ImageHeader(0, 0, plain=False)


def assemble(draft: Draft, stacklevel: int) -> Dataset:
    """Leave out what is bad, refuse what is unusable, and warn once at the caller's `stacklevel` about the rest."""
    headers = _probe_images(draft)
    sizes, plain = headers[:, :2], headers[:, 2].astype(bool)
    usable = sizes[:, 0] > 0
    _leave_out_resized(draft, sizes, usable)

    rows = np.frombuffer(draft.rows).reshape(-1, ROW_LENGTH)
    images = rows[:, IMAGE].astype(np.intp)
    row_counts = np.bincount(images, minlength=len(usable))
    for image in np.flatnonzero(usable & (row_counts > MAX_BOXES_PER_IMAGE)):
        usable[image] = False
        draft.report(too_many_boxes(draft.label_files[image]))
    order = np.argsort(images, kind="stable")
    order = order[usable[images[order]]]
    rows, images = rows[order], images[order]
    good, boxes = check_boxes(draft, rows, sizes)

    counts = np.bincount(images[good], minlength=len(usable))
    _leave_out_false_backgrounds(draft, counts, usable)
    _refuse_if_unusable(draft, usable, good)

    index_in_file = np.arange(len(rows)) - np.searchsorted(images, images)
    classes = rows[good, CLASS].astype(np.int32)
    kept = np.flatnonzero(usable).tolist()
    data = Dataset(
        paths=tuple(draft.paths[image] for image in kept),
        sizes=sizes[usable],
        box_starts=starts_from_counts(counts[usable]),
        boxes=boxes[good],
        classes=classes,
        track_ids=(first_track_ids(draft.label_files)[images] + index_in_file)[good].astype(np.int32),
        names=numbered_names(classes.max(initial=-1) + 1) if draft.names is None else draft.names,
        plain=plain[usable],
        problems=sorted(draft.problems, key=lambda problem: (problem.path, problem.line or 0)),
        image_ids=None if draft.image_ids is None else tuple(draft.image_ids[image] for image in kept),
        category_ids=draft.category_ids,
        polygons=draft.polygons,
        listing=digest_of(draft.listed or draft.paths),
    )
    if data.problems:
        warnings.warn(
            f"{draft.source}: opened {len(data):,} images with {len(classes):,} boxes. Problems found: "
            f"{len(data.problems):,}; `gpumosaic check` and `data.problems` list them.{summarise(data.problems)}",
            DatasetWarning,
            stacklevel=stacklevel + 1,
        )
    return data


def too_many_boxes(label_file: str) -> Problem:
    cause = f"the image is left out: it is over the limit of {MAX_BOXES_PER_IMAGE:,} boxes"
    return Problem(label_file, cause, remedy="Cut it into tiles.")


def _probe_images(draft: Draft) -> np.ndarray:
    """(n, 3) int32 width, height, plain; zeros for a file that is no image."""

    def probe(path: str) -> ImageHeader | Problem:
        try:
            return probe_image(path)
        except ImageError as error:
            return Problem(path, str(error), remedy="It is left out: replace it, or remove it from the dataset.")

    headers = []
    for header in map_files(probe, draft.paths, "Images", draft.progress):
        if isinstance(header, Problem):
            draft.report(header)
            header = _NO_HEADER
        headers.append(header)
    return np.array(headers, np.int32).reshape(-1, 3)


def _leave_out_resized(draft: Draft, sizes: np.ndarray, usable: np.ndarray) -> None:
    """Nothing tells whether the pixel boxes of such an image refer to the stated size or to the real one."""
    stated = np.array(draft.stated_sizes, np.float64).reshape(-1, 2)
    for image in np.flatnonzero(usable & (stated > 0).all(axis=1) & (stated != sizes).any(axis=1)):
        usable[image] = False
        turned = (stated[image, ::-1] == sizes[image]).all()
        draft.report(
            Problem(
                draft.paths[image],
                "the image is left out: its size is not the one that its labels state",
                remedy="Mend the stated size, or drop the EXIF turn if the boxes were drawn without it."
                if turned
                else "Mend the stated size, and scale the boxes too if the image was resized.",
                detail="it is {} x {}, but {} says {:g} x {:g}".format(
                    *sizes[image], draft.shared_label_file or draft.label_files[image], *stated[image]
                ),
            )
        )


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
    if not good.any() and not draft.unlabelled:
        raise DatasetError(
            f"{draft.source}: no usable label was found for any of the {usable.sum():,} images. Check where the labels "
            "are (YOLO's lie beside the images, or in 'labels' where those are in 'images'), or pass unlabelled=True "
            f"if there are none.{summarise(draft.problems)}"
        )
