"""What a reader has found so far, before it is checked."""

from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gpumosaic.datasets.dataset import BoxFormat
from gpumosaic.datasets.problems import Problem
from gpumosaic.errors import DatasetError

Names = Sequence[str] | Mapping[int, str]


@dataclass
class Draft:
    """The caller's options, and the images and raw boxes that a reader adds. `assemble` makes a Dataset of it."""

    source: str  # what the user opened, for messages
    strict: bool = False
    unlabelled: bool = False
    progress: bool | None = None
    names: list[str] | None = None
    pose: bool | None = None  # whether long YOLO rows hold keypoints; None leaves that to the rows
    pose_columns: int | None = None  # the length of a pose row, where kpt_shape gives it

    box_format: BoxFormat = "cxcywh"
    pixels: bool = False
    # Where boxes are not found by line, the word for one of them: a row's place is then its number among those.
    row_word: str | None = None

    paths: list[str] = field(default_factory=list)
    listed: list[str] | None = None  # where a reader leaves images out of `paths`: what the dataset names, in order
    label_files: list[str] = field(default_factory=list)  # per image; the image's own path where it has none
    shared_label_file: str | None = None  # one file that holds every box
    stated_sizes: list[tuple[float, float]] = field(default_factory=list)  # per image; (0, 0) where none is stated
    image_ids: list[int | str] | None = None
    category_ids: list[int | str | None] | None = None
    rows: "array[float]" = field(default_factory=lambda: array("d"))  # flat: image, place, class, four coordinates
    damaged: set[int] = field(default_factory=set)  # images that lost a row
    polygons: int = 0
    problems: list[Problem] = field(default_factory=list)

    def add_image(self, path: str, label_file: str | None = None, stated_size: tuple[float, float] = (0, 0)) -> int:
        """Return the image's number, by which its rows refer to it."""
        self.paths.append(path)
        self.label_files.append(label_file or path)
        self.stated_sizes.append(stated_size)
        return len(self.paths) - 1

    def report(self, problem: Problem) -> None:
        if self.strict:
            raise DatasetError(str(problem))
        self.problems.append(problem)

    def report_row(self, image: int, place: int, cause: str, remedy: str, detail: str) -> None:
        """Report a box that is bad or doubtful. A place of 0 is unknown."""
        if self.shared_label_file:
            detail += f", for {self.paths[image]}"
        if self.row_word:
            detail = f"{self.row_word} {place}: {detail}"
        line = None if self.row_word else place or None
        self.report(Problem(self.shared_label_file or self.label_files[image], cause, line, remedy, detail))

    def reject_row(self, image: int, place: int, cause: str, remedy: str, detail: str) -> None:
        """Report a box that is left out."""
        self.damaged.add(image)
        self.report_row(image, place, cause, remedy, detail)
