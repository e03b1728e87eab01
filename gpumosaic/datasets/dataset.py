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

from gpumosaic.datasets.problems import Problem

BoxFormat = Literal["cxcywh", "xyxy", "xywh"]
Record = tuple[str | os.PathLike[str], ArrayLike, ArrayLike]


class Sample(NamedTuple):
    """One image of a dataset. The arrays are views of the dataset's."""

    path: str
    size: tuple[int, int]  # width, height
    boxes: np.ndarray
    classes: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """n images with B boxes. Image i owns rows `box_starts[i]:box_starts[i + 1]` of the per-box arrays."""

    paths: Sequence[str]  # absolute
    sizes: np.ndarray  # (n, 2) int32 width, height, EXIF applied
    box_starts: np.ndarray  # (n + 1,) int64
    boxes: np.ndarray  # (B, 4) float32 cx, cy, w, h in 0..1, clipped to the image
    classes: np.ndarray  # (B,) int32
    track_ids: np.ndarray  # (B,) int32
    names: list[str]
    plain: np.ndarray  # (n,) bool: DALI is known to give OpenCV's picture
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

    def subset(self, indices: ArrayLike) -> "Dataset":
        """The images at `indices`, in that order and repeats included, or those where a boolean mask is true."""
        chosen = np.asarray(indices)
        if chosen.ndim != 1 or (chosen.size and chosen.dtype.kind not in "iub"):
            raise ValueError("subset takes a flat sequence of image indices, or one boolean per image")
        images = np.arange(len(self))[chosen if chosen.size else slice(0)]
        counts = np.diff(self.box_starts)[images]
        starts = starts_from_counts(counts)
        rows = np.repeat(self.box_starts[images] - starts[:-1], counts) + np.arange(starts[-1])
        order = images.tolist()
        return replace(
            self._with_rows(rows, starts),
            paths=tuple(self.paths[image] for image in order),
            sizes=self.sizes[images],
            plain=self.plain[images],
            listing=None,
            image_ids=None if self.image_ids is None else tuple(self.image_ids[image] for image in order),
        )

    def keep_boxes(self, mask: ArrayLike) -> "Dataset":
        """The same images with only the boxes where `mask` (B,) is true."""
        kept = np.asarray(mask)
        if kept.shape != self.classes.shape or (kept.size and kept.dtype != bool):
            raise ValueError(f"keep_boxes takes {len(self.classes)} booleans, one per box")
        return self._with_rows(np.flatnonzero(kept), starts_from_counts(kept)[self.box_starts])

    def _with_rows(self, rows: np.ndarray, starts: np.ndarray) -> "Dataset":
        return replace(
            self, box_starts=starts, boxes=self.boxes[rows], classes=self.classes[rows], track_ids=self.track_ids[rows]
        )


def digest_of(paths: Sequence[str], more: bytes = b"") -> str:
    paths = [path.replace(os.sep, "/") for path in paths]
    shared = os.path.commonprefix(paths).rfind("/") + 1  # noqa: RUF071 (cut back to a whole folder)
    names = "\0".join(path[shared:] for path in paths).encode("utf-8", "surrogateescape")
    return hashlib.sha256(names + more).hexdigest()[:32]


def starts_from_counts(counts: np.ndarray) -> np.ndarray:
    """(n + 1,) int64 offsets of n runs laid end to end."""
    return np.concatenate([np.zeros(1, np.int64), np.cumsum(counts, dtype=np.int64)])
