"""How a dataset is to be read."""

from dataclasses import dataclass
from typing import Any, Literal, Self, get_args

from gpumosaic.arguments import ArgumentError, one_of, whole
from gpumosaic.datasets.geometry.boxes import BOX_FORMATS, BoxFormat
from gpumosaic.datasets.keypoints import as_flip_idx, as_kpt_shape
from gpumosaic.images.headers import FULL_DEPTH

Task = Literal["detect", "segment", "pose", "obb"]
TASKS: tuple[Task, ...] = get_args(Task)
OUTLINE_TASKS = ("segment", "obb")


@dataclass(frozen=True, kw_only=True)
class Options:
    """The caller's arguments, checked. A dataset's own description may fill in those that are None."""

    task: Task | None = None
    strict: bool = False
    unlabelled: bool = False
    progress: bool | None = None
    pose: bool | None = None  # whether long YOLO rows hold keypoints
    kpt_shape: tuple[int, int] | None = None
    flip_idx: tuple[int, ...] | None = None
    box_format: BoxFormat | None = None
    depth: int | None = None

    @classmethod
    def of(cls, kpt_shape: object = None, flip_idx: object = None, **others: Any) -> Self:
        """From a caller's own values, which may be lists or arrays."""
        shape = None if kpt_shape is None else as_kpt_shape(kpt_shape)
        return cls(kpt_shape=shape, flip_idx=None if flip_idx is None else as_flip_idx(flip_idx), **others)

    def __post_init__(self) -> None:
        if self.task is not None:
            one_of("task", self.task, TASKS)
        if self.box_format is not None:
            one_of("box_format", self.box_format, BOX_FORMATS)
        if self.depth is not None:
            whole("depth", self.depth, 8, FULL_DEPTH)
        if self.task not in (None, "detect") and self.pose not in (None, self.task == "pose"):
            raise ArgumentError("pose", f"left out with task={self.task!r}", self.pose)
        if self.kpt_shape and self.task in OUTLINE_TASKS:
            raise ArgumentError("kpt_shape", f"left out with task={self.task!r}", self.kpt_shape)
        if self.kpt_shape and self.flip_idx:
            as_flip_idx(self.flip_idx, self.kpt_shape[0])
