"""Several datasets as one."""

from collections.abc import Iterable, Sequence
from itertools import chain

import numpy as np

from gpumosaic.arguments import ArgumentError
from gpumosaic.datasets.dataset import Dataset, digest_of
from gpumosaic.datasets.instances import Instances
from gpumosaic.errors import DatasetError
from gpumosaic.images.headers import FULL_DEPTH


def concat(datasets: Iterable[Dataset]) -> Dataset:
    """The images of each dataset in turn. Classes are merged by name, and those of the first keep their numbers.

    The tasks must be the same, and for poses so must the number of keypoints and `flip_idx`. Outlines and further
    columns are kept if every dataset that has objects has them. COCO's ids are kept if all have them and none clash.
    """
    parts = [] if isinstance(datasets, Dataset) else list(datasets)
    if not parts or not all(isinstance(part, Dataset) for part in parts):
        raise ArgumentError("datasets", "a list of one or more datasets from open_dataset", datasets)
    _require_same("task", [part.task for part in parts], "Open each with the same task.")
    counts = [None if part.keypoints is None else part.keypoints.shape[1] for part in parts]
    _require_same("number of keypoints", counts, "Leave the task out to merge their boxes.")
    _require_same("flip_idx", [part.flip_idx for part in parts], "If their keypoints agree, open each with the same.")

    names, numberings = _merged_names(parts)
    classes = np.concatenate([numbers[part.classes] for part, numbers in zip(parts, numberings, strict=True)])
    listings = [part.listing for part in parts if part.listing]
    return Dataset(
        **{**vars(Instances.join(parts)), "classes": classes},
        paths=tuple(chain.from_iterable(part.paths for part in parts)),
        sizes=np.concatenate([part.sizes for part in parts]),
        names=names,
        plain=np.concatenate([part.plain for part in parts]),
        task=parts[0].task,
        flip_idx=parts[0].flip_idx,
        depths=_depths(parts),
        problems=list(dict.fromkeys(chain.from_iterable(part.problems for part in parts))),
        image_ids=_image_ids(parts),
        category_ids=_category_ids(parts, numberings, len(names)),
        listing=digest_of(listings) if len(listings) == len(parts) else None,
    )


def _require_same(what: str, values: Sequence[object], remedy: str) -> None:
    for place, value in enumerate(values):
        if value != values[0]:
            raise DatasetError(
                f"concat: the {what} of dataset 0 is {values[0]}, but of dataset {place} {value}. {remedy}"
            )


def _merged_names(parts: list[Dataset]) -> tuple[list[str], list[np.ndarray]]:
    """All the names, and for each dataset the new number of each of its classes."""
    first = parts[0]
    names = list(first.names)
    # Of two classes with one name, the fuller counts: Roboflow may name an empty group as it names a class.
    fullest_last = np.argsort(np.bincount(first.classes, minlength=len(names)), kind="stable").tolist()
    number_of = {names[number]: number for number in fullest_last}
    numberings = []
    for part in parts:
        for name in part.names:
            if name not in number_of:
                number_of[name] = len(names)
                names.append(name)
        numbers = range(len(part.names)) if part.names == first.names else [number_of[name] for name in part.names]
        numberings.append(np.array(numbers, np.int32))
    return names, numberings


def _depths(parts: list[Dataset]) -> np.ndarray | None:
    if all(part.depths is None for part in parts):
        return None
    return np.concatenate([np.full(len(p), FULL_DEPTH, np.uint8) if p.depths is None else p.depths for p in parts])


def _image_ids(parts: list[Dataset]) -> tuple[int | str, ...] | None:
    """An id that stood for two images would merge their predictions."""
    if any(part.image_ids is None for part in parts):
        return None
    pairs = [pair for part in parts for pair in zip(part.image_ids or (), part.paths, strict=True)]
    return tuple(id_ for id_, _ in pairs) if len(dict(pairs)) == len(set(pairs)) else None


def _category_ids(parts: list[Dataset], numberings: list[np.ndarray], classes: int) -> list[int | str | None] | None:
    if any(part.category_ids is None for part in parts):
        return None
    pairs = {
        (number, id_)
        for part, numbers in zip(parts, numberings, strict=True)
        for number, id_ in zip(numbers.tolist(), part.category_ids or (), strict=True)
        if id_ is not None
    }
    id_of = dict(pairs)
    one_to_one = len(pairs) == len(id_of) == len(set(id_of.values()))
    return [id_of.get(number) for number in range(classes)] if one_to_one else None
