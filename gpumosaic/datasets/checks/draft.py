"""What a reader has found so far, before it is checked."""

from array import array
from dataclasses import dataclass, field
from math import nan
from typing import Any

from gpumosaic.datasets.geometry.boxes import BoxFormat
from gpumosaic.datasets.geometry.run_lengths import RunLengths
from gpumosaic.datasets.options import Options
from gpumosaic.datasets.problems import Problem
from gpumosaic.errors import DatasetError

IMAGE, PLACE, CLASS, BOX = 0, 1, 2, slice(3, 7)  # the values of a row
ROW_LENGTH = 7
HULL = (nan, nan, nan, nan)  # stands for the box of a row that takes it from its outline


@dataclass(frozen=True)
class Notation:
    """How a format writes its objects."""

    box_format: BoxFormat = "cxcywh"
    pixels: bool = False
    # Where objects are not found by line, the word for one of them: a row's place is then its number among those.
    row_word: str | None = None
    shared_label_file: str | None = None  # one file that holds every object


@dataclass
class RawObjects:
    """Objects in the order of reading, in flat arrays. Geometry goes to the row that was added last."""

    rows: "array[float]" = field(default_factory=lambda: array("d"))  # image, place, class, four coordinates
    columns: dict[str, list[Any]] = field(default_factory=dict)  # a value for every row; they become extra_columns
    ring_rows: "array[int]" = field(default_factory=lambda: array("q"))
    ring_lengths: "array[int]" = field(default_factory=lambda: array("q"))  # in points
    holes: "array[int]" = field(default_factory=lambda: array("b"))
    points: "array[float]" = field(default_factory=lambda: array("f"))  # x, y
    masks: dict[int, RunLengths] = field(default_factory=dict)  # by row
    keypoint_rows: "array[int]" = field(default_factory=lambda: array("q"))
    keypoints: "array[float]" = field(default_factory=lambda: array("f"))  # kpt_shape's values for each of those rows

    def add_ring(self, coordinates: list[float], hole: bool = False) -> None:
        self.points.fromlist(coordinates)
        self.ring_rows.append(self._last_row)
        self.ring_lengths.append(len(coordinates) // 2)
        self.holes.append(hole)

    def add_mask(self, mask: RunLengths) -> None:
        self.masks[self._last_row] = mask

    def add_keypoints(self, values: list[float]) -> None:
        self.keypoints.fromlist(values)
        self.keypoint_rows.append(self._last_row)

    @property
    def _last_row(self) -> int:
        return len(self.rows) // ROW_LENGTH - 1


@dataclass
class Draft:
    """The images, objects and classes that a reader adds. `assemble` makes a Dataset of it."""

    source: str  # what the user opened, for messages
    options: Options
    names: list[str] | None = None  # the caller's, or else the reader's
    notation: Notation = Notation()

    paths: list[str] = field(default_factory=list)
    label_files: list[str] = field(default_factory=list)  # per image; the image's own path where it has none
    stated_sizes: list[tuple[float, float]] = field(default_factory=list)  # per image; (0, 0) where none is stated
    listed: list[str] | None = None  # where a reader leaves images out of `paths`: what the dataset names, in order
    image_ids: list[int | str] | None = None
    category_ids: list[int | str | None] | None = None
    objects: RawObjects = field(default_factory=RawObjects)

    damaged: set[int] = field(default_factory=set)  # images that lost a row
    problems: list[Problem] = field(default_factory=list)

    def add_image(self, path: str, label_file: str | None = None, stated_size: tuple[float, float] = (0, 0)) -> int:
        """Return the image's number, by which its rows refer to it."""
        self.paths.append(path)
        self.label_files.append(label_file or path)
        self.stated_sizes.append(stated_size)
        return len(self.paths) - 1

    def label_file(self, image: int) -> str:
        return self.notation.shared_label_file or self.label_files[image]

    def kpt_shape(self) -> tuple[int, int]:
        if self.options.kpt_shape is None:
            raise DatasetError(
                f"{self.source}: task='pose' needs keypoints, and nothing says how many an object has. If the labels "
                "hold them, give kpt_shape, such as [17, 3], in data.yaml or as an argument."
            )
        return self.options.kpt_shape

    def report(self, problem: Problem) -> None:
        if self.options.strict:
            raise DatasetError(str(problem))
        self.problems.append(problem)

    def report_row(self, image: int, place: int, cause: str, remedy: str, detail: str) -> None:
        """Report an object that is bad or doubtful. A line of 0 is unknown."""
        if self.notation.shared_label_file:
            detail += f", for {self.paths[image]}"
        if self.notation.row_word:
            detail = f"{self.notation.row_word} {place}: {detail}"
        line = None if self.notation.row_word else place or None
        self.report(Problem(self.label_file(image), cause, line, remedy, detail))

    def reject_row(self, image: int, place: int, cause: str, remedy: str, detail: str) -> None:
        """Report an object that is left out."""
        self.damaged.add(image)
        self.report_row(image, place, cause, remedy, detail)
