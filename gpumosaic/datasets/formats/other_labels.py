"""Labels in another format or place than the reader's own, which must not pass for backgrounds."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from pathlib import Path

from gpumosaic.datasets.files import ANNOTATION_FOLDERS, FileFault, list_folder, read_bytes, split_path
from gpumosaic.datasets.formats.splits import dataset_folders
from gpumosaic.datasets.formats.yolo_pairs import around_images
from gpumosaic.datasets.limits import MAX_LABEL_BYTES
from gpumosaic.datasets.problems import Problem
from gpumosaic.errors import DatasetError

FORMATS_REMEDY = (
    "Convert it to YOLO rows in 'labels' beside 'images', to Pascal VOC xml in 'Annotations', or to one COCO json."
)
_UNREAD_SUFFIXES = (".json", ".csv")
_SUFFIXES_OF_TABLES = (".xml", ".json", ".jsonl", ".ndjson", ".geojson", ".csv", ".tsv", ".tfrecord", ".record", ".mat")
_FOLDER_OF_LABELS = re.compile(r"label|annot|mask|truth|^ann|^gt|^xml|^json", re.IGNORECASE)
# What tells a file that lists objects from a camera's notes, and from the label file of a background.
_SIGNS_OF_OBJECTS = {
    ".json": re.compile(rb'"\w*(?:box|boxes|box2d|points|polygons?|segmentation|shapes|objects|annotations|regions)"'
    rb'\s*:\s*[\[{]\s*[^\]}\s]|"x_?min"', re.IGNORECASE),
    ".xml": re.compile(rb"<(?:annotation|\w*object|\w*box|polygon)", re.IGNORECASE),
    ".csv": re.compile(rb"\d"),
    ".txt": re.compile(rb"\d\s+[-.\d]|\d,"),
}  # fmt: skip


def find_other_labels(images: Sequence[str], suffix: str, unlabelled_folders: Collection[str] = ()) -> dict[str, str]:
    """Label files that are named for these images, by image. `suffix` is that of the other format that is read.

    They are looked for where labels usually lie; for `unlabelled_folders`, in every folder beside 'images'.
    """

    @cache
    def candidates(image_folder: str) -> dict[str, list[str]]:
        usual = _usual_places(image_folder)
        searched: list[tuple[Path, tuple[str, ...]]] = [(place, (suffix, *_UNREAD_SUFFIXES)) for place in usual]
        if image_folder in unlabelled_folders:
            searched += [(place, tuple(_SIGNS_OF_OBJECTS)) for place in _twins(image_folder) if place != usual[0]]
        by_stem: dict[str, list[str]] = {}
        for place, suffixes in searched:
            for name in sorted(name for name in _names_in(place) if name.lower().endswith(suffixes)):
                by_stem.setdefault(name.rpartition(".")[0], []).append(str(place / name))
        return by_stem

    def label_of(image: str) -> str | None:
        folder, stem, _ = split_path(image)
        files = [*candidates(folder).get(stem, ()), *candidates(folder).get(image[len(folder) + 1 :], ())]
        return next(filter(_may_list_objects, files), None)

    return {image: label for image in images if (label := label_of(image))}


def is_label_place(label: str, image: str) -> bool:
    """Elsewhere a file may as well hold predictions, or labels that were replaced."""
    return Path(label).parent in _usual_places(split_path(image)[0])


def unread_label(label: str, image: str, remedy: str) -> Problem:
    cause = "the image is left out: its labels are in a format or a place that is not read"
    return Problem(label, cause, remedy=remedy, detail=f"for {image}")


def refuse_unread_format(title: str, sources: Sequence[Path], orphans: Sequence[str]) -> None:
    """Where no image has a label file, name what may hold their labels all the same, if anything does."""
    folders = [folder for source in sources for folder in dataset_folders(source if source.is_dir() else source.parent)]
    suspects = [*(suspect for folder in dict.fromkeys(folders) for suspect in _suspects_in(folder)), *orphans]
    if suspects:
        raise DatasetError(
            f"{title}: no image has a YOLO label file. The labels seem to be in {suspects[0]}, in a format or a place "
            f"that is not read with these images. If that is a COCO json, open it. Otherwise: {FORMATS_REMEDY}"
        )


def _suspects_in(folder: Path) -> Iterator[str]:
    for entry in list_folder(folder):
        if entry.name.lower().endswith(_SUFFIXES_OF_TABLES):
            yield entry.path
        elif _FOLDER_OF_LABELS.search(entry.name) and (names := _names_in(Path(entry.path))):
            # YOLO's own folder may hold only the other splits.
            inside = [name for name in names if entry.name != "labels" or name.lower().endswith(_SUFFIXES_OF_TABLES)]
            yield from (str(Path(entry.path, name)) for name in sorted(inside)[:1])


def _usual_places(image_folder: str) -> list[Path]:
    """The folder itself, then its twins in the folders that are known to hold labels."""
    return [Path(image_folder), *_twins(image_folder, ANNOTATION_FOLDERS)]


def _twins(image_folder: str, names: Collection[str] | None = None) -> list[Path]:
    """The folder with its 'images' replaced by each folder beside that, or by each of `names`."""
    if not (around := around_images(image_folder)):
        return []
    parent, below = around
    return [parent / name / below for name in sorted(_names_in(parent)) if names is None or name.lower() in names]


def _names_in(folder: Path) -> list[str]:
    """Quicker than `list_folder`, and a folder that cannot be read has none: it need not be part of the dataset."""
    try:
        return [name for name in os.listdir(folder) if name[0] != "."]  # noqa: PTH208
    except OSError:
        return []


def _may_list_objects(path: str) -> bool:
    try:
        content = read_bytes(path, MAX_LABEL_BYTES)
    except FileFault:
        return True
    return b"\0" in content or _SIGNS_OF_OBJECTS[split_path(path)[2]].search(content) is not None
