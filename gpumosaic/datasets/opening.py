"""The ways to open a dataset, each of which hands its source to a reader."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from gpumosaic.arguments import ArgumentError
from gpumosaic.datasets.checks.assembly import assemble
from gpumosaic.datasets.checks.draft import Draft
from gpumosaic.datasets.dataset import Dataset, PathLike, Record
from gpumosaic.datasets.files import absolute
from gpumosaic.datasets.formats.folders import holds_coco_or_voc, is_description, read_path
from gpumosaic.datasets.formats.records import read_records
from gpumosaic.datasets.formats.splits import DEFAULT_SPLIT, MissingSplit
from gpumosaic.datasets.formats.yolo import list_images, read_listing
from gpumosaic.datasets.geometry.boxes import BoxFormat
from gpumosaic.datasets.merging import concat
from gpumosaic.datasets.names import Names, as_names
from gpumosaic.datasets.options import Options, Task
from gpumosaic.datasets.problems import DatasetWarning, printable, printable_message, summarise
from gpumosaic.errors import DatasetError


def open_dataset(
    path: PathLike | Sequence[PathLike],
    split: str | None = None,
    *,
    task: Task | None = None,
    strict: bool = False,
    unlabelled: bool = False,
    names: Names | None = None,
    pose: bool | None = None,
    kpt_shape: Sequence[int] | None = None,
    flip_idx: Sequence[int] | None = None,
    box_format: BoxFormat | None = None,
    depth: int | None = None,
    progress: bool | None = None,
) -> Dataset:
    """Read a dataset's labels and image sizes. Nothing is written into it.

    A bad row or file is left out, listed in `problems` and summed up in one `DatasetWarning`. An unusable or
    ambiguous dataset raises `DatasetError`; one that lacks the split raises its subclass `MissingSplit`.

    Args:
        path: A data.yaml, darknet .data file, COCO json, image list, or a folder in the YOLO, COCO or VOC layout.
            In a list of paths, YOLO's image folders and image lists are read whole, whatever the split.
        split: "train" (the default), "val" (also stored as "valid"), "test", or another name that the dataset has.
        task: "detect" (the default), "segment", "pose" or "obb": which labels to keep beside the boxes.
        strict: Raise at the first problem.
        unlabelled: Accept a dataset without any box.
        names: Class names in place of the dataset's own. For COCO and VOC they also give the numbering.
        pose: For detection, whether long YOLO rows are boxes with keypoints (True) or polygons (False). By default
            `kpt_shape` tells, or else the rows do.
        kpt_shape: [keypoints, 2 or 3], in place of data.yaml's.
        flip_idx: For each keypoint the number of its mirror image, in place of the dataset's own.
        box_format: What a COCO json's bbox holds: "xywh" as COCO defines it, "xyxy" or "cxcywh".
        depth: How many bits the 16-bit images use, from 8 to 16.
        progress: Whether to show progress bars; by default only on a terminal.
    """
    split = DEFAULT_SPLIT if split is None else split
    if not isinstance(split, str):
        raise ArgumentError("split", "a name such as 'train' or 'val'", split)
    options = Options.of(
        task=task,
        strict=strict,
        unlabelled=unlabelled,
        progress=progress,
        pose=pose,
        kpt_shape=kpt_shape,
        flip_idx=flip_idx,
        box_format=box_format,
        depth=depth,
    )
    sources = [_existing(path)] if isinstance(path, str | os.PathLike) else [_existing(item) for item in path]
    if not sources:
        raise DatasetError("The list of folders and image lists is empty.")

    def new_draft(sources: Sequence[Path]) -> Draft:
        return Draft(_title(sources), options, None if names is None else as_names(names, _title(sources)))

    with _readable_errors(_title(sources)):
        if isinstance(path, str | os.PathLike):
            drafts = [new_draft(sources)]
            read_path(drafts[0], sources[0], split)
        else:
            drafts = _read_several(sources, split, new_draft)
        if box_format and all(draft.notation.box_format != box_format for draft in drafts):
            raise ArgumentError("box_format", "left out for labels that are not in a COCO json", box_format)
        data = assemble(drafts[0]) if len(drafts) == 1 else concat(map(assemble, drafts))
    _warn_of_problems(data, _title(sources), stacklevel=3)
    return data


def open_records(records: Iterable[Record], names: Names | None, pixels: bool, options: Options) -> Dataset:
    source = "Dataset.from_records"
    draft = Draft(source, options, None if names is None else as_names(names, source))
    read_records(draft, records, pixels)
    data = assemble(draft)
    _warn_of_problems(data, source, stacklevel=4)
    return data


def _title(sources: Sequence[Path]) -> str:
    return printable(", ".join(map(str, sources)))


def _existing(path: PathLike) -> Path:
    found = absolute(path)
    if not os.fspath(path) or not os.access(found, os.F_OK):
        raise DatasetError(f"{_title([found]) if os.fspath(path) else repr(path)}: there is no such file or folder.")
    return found


@contextmanager
def _readable_errors(title: str) -> Iterator[None]:
    """Whatever a reader fails with is a DatasetError that a terminal can show."""
    try:
        yield
    except OSError as error:
        message = f"{error.filename or title}: cannot be read: {error.strerror or error}."
        raise DatasetError(printable(message)) from error
    except DatasetError as error:
        error.args = tuple(printable_message(part) if isinstance(part, str) else part for part in error.args)
        raise


def _read_several(sources: list[Path], split: str, new_draft: Callable[[Sequence[Path]], Draft]) -> list[Draft]:
    """YOLO's folders and lists share their class numbers, so they make one draft. Each other dataset has its own."""
    listing = list_images([source for source in sources if not is_description(source)])
    others = {source for source in sources if is_description(source)}
    others.update(filter(holds_coco_or_voc, listing.unlabelled_sources))
    yolo = [source for source in sources if source not in others]
    drafts = []
    for place, source in enumerate(sources):
        if source in others:
            drafts.append(_read_split_or_whole(source, split, new_draft))
        elif place == sources.index(yolo[0]):
            drafts.append(new_draft(yolo))
            read_listing(drafts[-1], list_images(yolo) if others else listing)
    return drafts


def _read_split_or_whole(source: Path, split: str, new_draft: Callable[[Sequence[Path]], Draft]) -> Draft:
    try:
        read_path(draft := new_draft([source]), source, split)
    except MissingSplit as error:
        if error.present:
            raise
        read_path(draft := new_draft([source]), source, DEFAULT_SPLIT)
    return draft


def _warn_of_problems(data: Dataset, source: str, stacklevel: int) -> None:
    if data.problems:
        warnings.warn(
            f"{source}: opened {len(data):,} images with {len(data.boxes):,} boxes. Problems found: "
            f"{len(data.problems):,}; `gpumosaic check` and `data.problems` list them.{summarise(data.problems)}",
            DatasetWarning,
            stacklevel=stacklevel,
        )
