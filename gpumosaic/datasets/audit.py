"""A closer look at an open dataset than training needs."""

from typing import Any

import numpy as np

from gpumosaic.datasets.dataset import Dataset
from gpumosaic.datasets.files import map_files
from gpumosaic.datasets.instances import owners_of
from gpumosaic.datasets.problems import Problem
from gpumosaic.images.headers import ImageError

_SIZE_EDGES_PX = (32, 96)  # COCO's small, medium and large, by the root of a box's area


def describe(data: Dataset) -> dict[str, Any]:
    """The counts and sizes of a dataset, as plain JSON data."""
    counts = np.diff(data.box_starts)
    sides = data.boxes[:, 2:] * np.repeat(data.sizes, counts, axis=0)
    small, medium, large = np.bincount(np.digitize(np.sqrt(sides.prod(axis=1)), _SIZE_EDGES_PX), minlength=3).tolist()
    per_class = np.bincount(data.classes, minlength=len(data.names)).tolist()
    return {
        "task": data.task,
        "images": len(data),
        "backgrounds": int((counts == 0).sum()),
        "boxes": len(data.boxes),
        "classes": [{"name": name, "boxes": boxes} for name, boxes in zip(data.names, per_class, strict=True)],
        "image_width": _spread(data.sizes[:, 0]),
        "image_height": _spread(data.sizes[:, 1]),
        "boxes_per_image": _spread(counts),
        "box_width": _spread(sides[:, 0]),
        "box_height": _spread(sides[:, 1]),
        "box_sizes": {"small": small, "medium": medium, "large": large},
        "outlines": _outlines(data),
        "keypoints": _keypoints(data),
    }


def _outlines(data: Dataset) -> dict[str, int] | None:
    if (outlines := data.outlines) is None:
        return None
    holes = int(outlines.holes.sum())
    return {"parts": len(outlines.holes) - holes, "holes": holes, "points": len(outlines.points)}


def _keypoints(data: Dataset) -> dict[str, Any] | None:
    if data.keypoints is None:
        return None
    flags = data.keypoints[:, :, 2]
    labelled = int(np.count_nonzero(flags))
    counts = {"per_object": flags.shape[1], "labelled": labelled, "unlabelled": flags.size - labelled}
    return {**counts, "flip_idx": None if data.flip_idx is None else list(data.flip_idx)}


def _spread(values: np.ndarray) -> dict[str, float] | None:
    if not len(values):
        return None
    low, middle, high = np.percentile(values, [0, 50, 100]).round(1).tolist()
    return {"min": low, "median": middle, "max": high}


def decode_problems(data: Dataset, progress: bool | None = None) -> list[Problem]:
    """Decode every image, to find those whose header is sound but whose pixels are not."""

    index_of = {path: index for index, path in enumerate(data.paths)}

    def attempt(path: str) -> Problem | None:
        try:
            data.read(index_of[path], reduction=8)  # reads every byte of a JPEG all the same
        except ImageError as error:
            return Problem(path, str(error), remedy="The loader will do without it: replace it, or remove it.")
        return None

    return list(filter(None, map_files(attempt, list(index_of), "Decoding", progress)))


def darknet_problems(
    data: Dataset, cfg: str, classes: int | None, size: tuple[int, int], max_boxes: int | None
) -> list[Problem]:
    """What a network with a cfg's `classes`, input size and `max` cannot take from the dataset."""
    problems = []
    counts = np.diff(data.box_starts)
    owners = owners_of(data.box_starts)
    if classes is not None:
        if classes != len(data.names):
            remedy = "Set classes in each [yolo] section, and filters in the layer before it."
            detail = f"classes={classes}, and the dataset has {len(data.names)}"
            problems.append(Problem(cfg, "the cfg has another number of classes", None, remedy, detail))
        for box in np.flatnonzero(data.classes >= classes):
            cause = f"the class is outside the cfg's 0..{classes - 1}"
            remedy = "The box is not trained on: raise classes, or mend the label."
            problems.append(Problem(data.paths[owners[box]], cause, None, remedy, f"class {data.classes[box]}"))
    if max_boxes is not None:
        for image in np.flatnonzero(counts > max_boxes).tolist():
            cause = f"the image has more boxes than the cfg's max={max_boxes}"
            remedy = "The rest are cut off: raise max, allowing for the four images of a mosaic."
            problems.append(Problem(data.paths[image], cause, None, remedy, f"{counts[image]} boxes"))
    sides = data.boxes[:, 2:] * size
    for box in np.flatnonzero(sides.min(axis=1) < 1):
        cause = f"the box is under a pixel wide or high at the cfg's {size[0]} x {size[1]}"
        remedy = "Darknet drops such a box: raise the network's size, or cut the image into tiles."
        problems.append(Problem(data.paths[owners[box]], cause, None, remedy, "{:.2f} x {:.2f}".format(*sides[box])))
    return problems
