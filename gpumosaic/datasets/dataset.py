"""The index that every reader ends in: flat arrays of images with their boxes."""

import hashlib
import operator
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gpumosaic.arguments import number
from gpumosaic.datasets.geometry.boxes import BoxFormat
from gpumosaic.datasets.instances import Instances, owners_of, starts_from_counts, take_runs
from gpumosaic.datasets.names import class_numbers
from gpumosaic.datasets.options import Options, Task
from gpumosaic.datasets.problems import Problem
from gpumosaic.images.decoding import read_image
from gpumosaic.images.headers import FULL_DEPTH

PathLike = str | os.PathLike[str]
Record = tuple[PathLike, ArrayLike, ArrayLike] | tuple[PathLike, ArrayLike | None, ArrayLike, Any]


class Sample(NamedTuple):
    """One image of a dataset. The arrays are views of the dataset's."""

    path: str
    size: tuple[int, int]  # width, height
    boxes: np.ndarray
    classes: np.ndarray


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Dataset(Instances):
    """n images with their objects."""

    paths: Sequence[str]  # absolute
    sizes: np.ndarray  # (n, 2) int32 width, height, EXIF applied
    names: list[str]
    plain: np.ndarray  # (n,) bool: DALI is known to give OpenCV's picture
    task: str = "detect"
    flip_idx: tuple[int, ...] | None = None  # in a mirror, keypoint j is the former flip_idx[j]
    depths: np.ndarray | None = None  # (n,) uint8: how many bits a 16-bit file uses; None where all use 16
    problems: list[Problem] = field(default_factory=list)
    image_ids: Sequence[int | str] | None = None  # COCO's, per image
    category_ids: Sequence[int | str | None] | None = None  # COCO's, per class; None for a class that the json lacks
    listing: str | None = None  # as `fingerprint`, but by name alone and with the images that were left out

    @staticmethod
    def from_records(
        records: Iterable[Record],
        names: Sequence[str] | None = None,
        *,
        task: Task = "detect",
        box_format: BoxFormat = "cxcywh",
        pixels: bool = False,
        flip_idx: Sequence[int] | None = None,
        kpt_shape: Sequence[int] | None = None,
        depth: int | None = None,
        strict: bool = False,
        unlabelled: bool = False,
        progress: bool | None = None,
    ) -> "Dataset":
        """Build a dataset from `(image path, boxes (k, 4), classes (k,))` records, checked as any file would be.

        Coordinates are fractions of the image, or pixels with `pixels=True`. A class is a number, or one of `names`.
        The other tasks take a fourth item. For "pose" it is the keypoints, (k, K, 2 or 3). For "segment" and "obb" it
        has each object's outline: (n, 2) points, a list of such parts, or a run-length mask; `boxes` may then be None.
        """
        from gpumosaic.datasets.opening import open_records  # the readers import this module

        options = Options.of(
            task=task,
            box_format=box_format,
            kpt_shape=kpt_shape,
            flip_idx=flip_idx,
            depth=depth,
            strict=strict,
            unlabelled=unlabelled,
            progress=progress,
        )
        return open_records(records, names, pixels, options)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Sample:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"image {index} is outside a dataset of {len(self)} images")
        index %= len(self)
        rows = slice(self.box_starts[index], self.box_starts[index + 1])
        width, height = self.sizes[index].tolist()
        return Sample(self.paths[index], (width, height), self.boxes[rows], self.classes[rows])

    def __repr__(self) -> str:
        return (
            f"Dataset(images={len(self)}, boxes={len(self.boxes)}, classes={len(self.names)}, "
            f"problems={len(self.problems)})"
        )

    @cached_property
    def fingerprint(self) -> str:
        """Identifies the ordered images by their sizes and their paths below the folder that they share.

        Checkpoints hold this value, so a change to its definition stops every saved run from resuming.
        """
        return digest_of(self.paths, self.sizes.astype("<i4").tobytes())

    def read(self, index: int, reduction: int = 1, known_whole: set[tuple[str, int]] | None = None) -> np.ndarray:
        """The pixels of an image, (h, w, 3) uint8 RGB. The other arguments and the errors are `read_image`'s."""
        depth = FULL_DEPTH if self.depths is None else int(self.depths[index])
        return read_image(self.paths[index], reduction, known_whole, depth)

    def subset(self, indices: ArrayLike) -> "Dataset":
        """The images at `indices`, in that order and repeats included, or those where a boolean mask is true."""
        chosen = np.asarray(indices)
        if chosen.ndim != 1 or (chosen.size and chosen.dtype.kind not in "iub"):
            raise ValueError("subset takes a flat sequence of image indices, or one boolean per image")
        images = np.arange(len(self))[chosen if chosen.size else slice(0)]
        order = images.tolist()
        return replace(
            self.take(*take_runs(self.box_starts, images)),
            paths=tuple(self.paths[image] for image in order),
            sizes=self.sizes[images],
            plain=self.plain[images],
            depths=None if self.depths is None else self.depths[images],
            listing=None,
            image_ids=None if self.image_ids is None else tuple(self.image_ids[image] for image in order),
        )

    def keep_boxes(self, mask: ArrayLike) -> "Dataset":
        """The same images with only the boxes where `mask` (B,) is true."""
        kept = np.asarray(mask)
        if kept.shape != self.classes.shape or (kept.size and kept.dtype != bool):
            raise ValueError(f"keep_boxes takes {len(self.classes)} booleans, one per box")
        return self.take(np.flatnonzero(kept), starts_from_counts(kept)[self.box_starts])

    def keep_classes(self, classes: Iterable[str | int]) -> "Dataset":
        """The same images with only the objects of these classes, which are numbered from 0 in the order given."""
        chosen = class_numbers(classes, self.names)
        new_numbers = np.full(len(self.names), -1, np.int32)
        new_numbers[chosen] = np.arange(len(chosen))
        kept = self.keep_boxes(new_numbers[self.classes] >= 0)
        return replace(
            kept,
            classes=new_numbers[kept.classes],
            names=[self.names[class_] for class_ in chosen],
            category_ids=None if self.category_ids is None else [self.category_ids[class_] for class_ in chosen],
        )

    def repeat_factors(self, threshold: float) -> np.ndarray:
        """(n,) LVIS's weight of each image: the root of `threshold` over the share of images with its rarest class.

        It is never under 1, so only classes in less than that share of the images raise it.
        """
        threshold = number("threshold", threshold, 0, 1)
        pairs = np.unique(owners_of(self.box_starts) * len(self.names) + self.classes)
        images, classes = np.divmod(pairs, max(len(self.names), 1))
        shares = np.bincount(classes)[classes] / max(len(self), 1)
        factors = np.ones(len(self))
        np.maximum.at(factors, images, np.sqrt(threshold / shares))
        return factors


def digest_of(paths: Sequence[str], more: bytes = b"") -> str:
    paths = [path.replace(os.sep, "/") for path in paths]
    shared = os.path.commonprefix(paths).rfind("/") + 1  # noqa: RUF071 (cut back to a whole folder)
    names = "\0".join(path[shared:] for path in paths).encode("utf-8", "surrogateescape")
    return hashlib.sha256(names + more).hexdigest()[:32]
