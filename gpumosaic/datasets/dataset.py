"""The index that every reader ends in: flat arrays of images with their boxes."""

import hashlib
import operator
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gpumosaic.datasets.instances import Instances, starts_from_counts, take_runs
from gpumosaic.datasets.problems import Problem
from gpumosaic.images.decoding import FULL_DEPTH, read_image

BoxFormat = Literal["cxcywh", "xyxy", "xywh"]
Record = tuple[str | os.PathLike[str], ArrayLike, ArrayLike]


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
    polygons: int = 0  # YOLO rows that were read as their bounding boxes
    listing: str | None = None  # as `fingerprint`, but by name alone and with the images that were left out

    @staticmethod
    def from_records(
        records: Iterable[Record],
        names: Sequence[str] | None = None,
        *,
        box_format: BoxFormat = "cxcywh",
        pixels: bool = False,
        strict: bool = False,
        unlabelled: bool = False,
        progress: bool | None = None,
    ) -> "Dataset":
        """Build a dataset from `(image path, boxes (k, 4), classes (k,))` triples, checked as any file would be.

        Boxes are fractions of the image, or pixels with `pixels=True`. A class is a number, or one of `names`.
        """
        from gpumosaic.datasets.formats.records import read_records  # the readers import this module

        return read_records(records, names, box_format, pixels, strict, unlabelled, progress)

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


def digest_of(paths: Sequence[str], more: bytes = b"") -> str:
    paths = [path.replace(os.sep, "/") for path in paths]
    shared = os.path.commonprefix(paths).rfind("/") + 1  # noqa: RUF071 (cut back to a whole folder)
    names = "\0".join(path[shared:] for path in paths).encode("utf-8", "surrogateescape")
    return hashlib.sha256(names + more).hexdigest()[:32]
