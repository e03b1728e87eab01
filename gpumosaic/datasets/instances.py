"""The table of objects: a box for each, with further columns and optional geometry."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Self

import numpy as np

_BLOCK = 1 << 16  # members, roughly


def starts_from_counts(counts: np.ndarray) -> np.ndarray:
    """(n + 1,) int64 offsets of n runs laid end to end."""
    return np.concatenate([np.zeros(1, np.int64), np.cumsum(counts, dtype=np.int64)])


def owners_of(starts: np.ndarray) -> np.ndarray:
    """For each member of the runs at `starts`, the number of its run."""
    return np.repeat(np.arange(len(starts) - 1), np.diff(starts))


def take_runs(starts: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The members of the `chosen` runs, in that order, and the starts of those runs among them."""
    counts = starts[1:][chosen] - starts[:-1][chosen]
    new_starts = starts_from_counts(counts)
    members = np.repeat(starts[:-1][chosen] - new_starts[:-1], counts)
    members += np.arange(len(members))
    return members, new_starts


def blocks_of(starts: np.ndarray) -> list[tuple[slice, slice]]:
    """Some whole runs at a time, with their members. Work on all of a dataset's points at once would take gigabytes."""
    cuts = np.unique([0, *starts.searchsorted(np.arange(0, starts[-1], _BLOCK)), len(starts) - 1]).tolist()
    return [(slice(first, last), slice(starts[first], starts[last])) for first, last in pairwise(cuts)]


def join_runs(starts: Sequence[np.ndarray]) -> np.ndarray:
    """The starts of several lists of runs, laid end to end."""
    return starts_from_counts(np.concatenate([np.diff(each) for each in starts]))


@dataclass(frozen=True)
class Outlines:
    """B objects have R rings, which have P points. A ring's last point joins its first.

    A point is inside an object if more of its solid rings than of its holes hold it, each ring by the even-odd rule.
    """

    ring_starts: np.ndarray  # (B + 1,) int64: object i owns rings ring_starts[i]:ring_starts[i + 1], at least one
    point_starts: np.ndarray  # (R + 1,) int64
    holes: np.ndarray  # (R,) bool
    points: np.ndarray  # (P, 2) float32, C-contiguous: x, y as fractions of the image, perhaps outside 0..1

    @staticmethod
    def join(parts: Sequence["Outlines"]) -> "Outlines":
        """The objects of each part in turn."""
        return Outlines(
            join_runs([part.ring_starts for part in parts]),
            join_runs([part.point_starts for part in parts]),
            np.concatenate([part.holes for part in parts]),
            np.concatenate([part.points for part in parts]),
        )

    def rings_of(self, row: int) -> list[tuple[np.ndarray, bool]]:
        """The (n, 2) points of each ring of one object, with whether it is a hole."""
        rings = range(self.ring_starts[row], self.ring_starts[row + 1])
        return [(self.points[self.point_starts[r] : self.point_starts[r + 1]], bool(self.holes[r])) for r in rings]

    def take(self, rows: np.ndarray) -> "Outlines":
        """The outlines of the objects at `rows`."""
        rings, ring_starts = take_runs(self.ring_starts, rows)
        point_starts = starts_from_counts(self.point_starts[rings + 1] - self.point_starts[rings])
        points = np.empty((point_starts[-1], 2), self.points.dtype)
        for block, members in blocks_of(point_starts):
            points[members] = self.points.take(take_runs(self.point_starts, rings[block])[0], axis=0)
        return Outlines(ring_starts, point_starts, self.holes[rings], points)


@dataclass(frozen=True, eq=False, kw_only=True)
class Instances:
    """B objects. Image i owns rows `box_starts[i]:box_starts[i + 1]` of every per-object array."""

    box_starts: np.ndarray  # (images + 1,) int64
    boxes: np.ndarray  # (B, 4) float32 cx, cy, w, h in 0..1, clipped to the image
    classes: np.ndarray  # (B,) int32
    track_ids: np.ndarray  # (B,) int32
    extra_columns: Mapping[str, np.ndarray] = field(default_factory=dict)  # (B, ...) each
    outlines: Outlines | None = None
    keypoints: np.ndarray | None = None  # (B, K, 3) float32 x, y within 0..1, and v: 0 where there is none

    @staticmethod
    def join(parts: Sequence["Instances"]) -> "Instances":
        """The images of each part in turn, with the columns and geometry that every part with objects has."""
        filled = [part for part in parts if len(part.boxes)] or parts[:1]
        shared = [name for name in filled[0].columns if all(name in part.columns for part in filled)]
        columns = {name: np.concatenate([part.columns[name] for part in filled]) for name in shared}
        outlines = [part.outlines for part in filled if part.outlines is not None]
        keypoints = [part.keypoints for part in filled if part.keypoints is not None]
        return Instances(
            box_starts=join_runs([part.box_starts for part in parts]),
            boxes=np.concatenate([part.boxes for part in filled]),
            classes=columns.pop("classes"),
            track_ids=columns.pop("track_ids"),
            extra_columns=columns,
            outlines=Outlines.join(outlines) if len(outlines) == len(filled) else None,
            keypoints=np.concatenate(keypoints) if len(keypoints) == len(filled) else None,
        )

    @property
    def columns(self) -> dict[str, np.ndarray]:
        """What is carried along unchanged, wherever an object's box goes."""
        return {"classes": self.classes, "track_ids": self.track_ids, **self.extra_columns}

    def take(self, rows: np.ndarray, box_starts: np.ndarray) -> Self:
        """The objects at `rows`, shared among images by `box_starts`. No other code reorders or drops objects."""
        return replace(
            self,
            box_starts=box_starts,
            boxes=self.boxes[rows],
            classes=self.classes[rows],
            track_ids=self.track_ids[rows],
            extra_columns={name: column[rows] for name, column in self.extra_columns.items()},
            outlines=None if self.outlines is None else self.outlines.take(rows),
            keypoints=None if self.keypoints is None else self.keypoints[rows],
        )
