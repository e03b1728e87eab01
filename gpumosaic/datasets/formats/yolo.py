"""The reader of YOLO labels, for images given as folders or as lists."""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gpumosaic.datasets.checks.assembly import too_many_boxes
from gpumosaic.datasets.checks.draft import Draft
from gpumosaic.datasets.files import FileFault, is_image, map_files, read_text, split_path, spread_sample, walk
from gpumosaic.datasets.formats.image_lists import read_image_list
from gpumosaic.datasets.formats.other_labels import (
    FORMATS_REMEDY,
    find_other_labels,
    is_label_place,
    refuse_unread_format,
    unread_label,
)
from gpumosaic.datasets.formats.splits import dataset_folders, split_folders, split_named
from gpumosaic.datasets.formats.voc_xml import add_objects, parse_annotation
from gpumosaic.datasets.formats.yolo_guessing import long_rows_of
from gpumosaic.datasets.formats.yolo_pairs import orphan_labels, orphans_near, pair_labels
from gpumosaic.datasets.formats.yolo_rows import add_rows
from gpumosaic.datasets.limits import MAX_BOXES_PER_IMAGE, MAX_LABEL_BYTES
from gpumosaic.datasets.names import NAMES_FILES, read_names
from gpumosaic.datasets.problems import Problem
from gpumosaic.errors import DatasetError
from gpumosaic.images.decoding import probe_image
from gpumosaic.images.headers import ImageError

_FILES_TO_JUDGE = 300


class Listing(NamedTuple):
    """The images of some folders and image lists, each with its label file or None."""

    sources: Sequence[Path]
    files: dict[Path, list[str]]  # all that lie below each source that is a folder
    images: list[str]
    listed: list[str]  # the images as the sources name them
    labels: list[str | None]
    unlabelled_sources: list[Path]


def read_yolo(draft: Draft, sources: Sequence[Path], bases: Sequence[Path] = ()) -> None:
    """Read folders, image lists and images. A relative line of a list may also start from one of `bases`."""
    read_listing(draft, list_images(sources, bases))


def list_images(sources: Sequence[Path], bases: Sequence[Path] = ()) -> Listing:
    files = {source: walk(source) for source in sources if source.is_dir()}
    images: list[str] = []
    listed: list[str] = []
    spans = {}
    for source in sources:
        if source in files or is_image(source.name):
            found = named = list(filter(is_image, files.get(source, [str(source)])))
        else:
            found, named = read_image_list(source, bases)
        if not found:
            raise DatasetError(f"{source}: no image was found. Check the path, or remove it from the dataset.")
        spans[source] = slice(len(images), len(images) + len(found))
        images += found
        listed += named
    labels = pair_labels(images)
    return Listing(
        sources, files, images, listed, labels, [folder for folder in files if not any(labels[spans[folder]])]
    )


def read_listing(draft: Draft, listing: Listing) -> None:
    images, labels, draft.listed = listing.images, listing.labels, listing.listed
    present = [label for label in labels if label]
    if present or not draft.options.unlabelled:
        other_labels = _account_for_unpaired_files(draft, listing)
    else:  # no labels are expected, so none that cannot be read costs its image
        found = find_other_labels(images, ".xml") if draft.names else {}
        other_labels = {image: label for image, label in found.items() if split_path(label)[2] == ".xml"}
    if draft.names is None:
        draft.names = _names_nearby(listing.sources, [*present, *other_labels.values()])
    class_of = {name: index for index, name in enumerate(draft.names or ())} if other_labels else {}
    sample = map(_read_lines, spread_sample(present, _FILES_TO_JUDGE))
    long_rows = long_rows_of(draft, (line for lines in sample if isinstance(lines, list) for line in lines))

    contested = _contested_labels(images, labels)
    contents = map_files(_read_lines, present, "Labels", draft.options.progress)
    for image, label in zip(images, labels, strict=True):
        lines = next(contents) if label else []
        if label in contested:
            cause = "the image is left out: it shares its label file with another image"
            draft.report(Problem(image, cause, remedy="Give each image a stem of its own.", detail=str(label)))
        elif isinstance(lines, Problem):
            draft.report(lines)
        elif not label and image in other_labels:
            _add_other_label(draft, image, other_labels[image], class_of)
        else:
            add_rows(draft, draft.add_image(image, label), lines, long_rows)
    next(contents, None)  # lets the progress bar close


def _account_for_unpaired_files(draft: Draft, listing: Listing) -> dict[str, str]:
    """Report what has no partner. Return the label files of other formats, by image: those are no backgrounds."""
    pairs = list(zip(listing.images, listing.labels, strict=True))
    bare = [image for image, label in pairs if not label]
    bare_folders = {split_path(image)[0] for image in bare}
    taken = {*listing.labels, *map(str, listing.sources)}
    orphans = {orphan for folder, files in listing.files.items() for orphan in orphan_labels(folder, files, taken)}
    if len(listing.files) < len(listing.sources):
        # A misnamed label file matters where a listed image has none.
        orphans.update(orphan for folder in bare_folders for orphan in orphans_near(folder, taken))
    for orphan in sorted(orphans):
        remedy = "Give it the stem of its image, or delete it."
        draft.report(Problem(orphan, "the label file belongs to no image", remedy=remedy))
    if not bare:
        return {}

    unlabelled_folders = bare_folders - {split_path(image)[0] for image, label in pairs if label}
    other_labels = find_other_labels(bare, ".xml", unlabelled_folders)
    if len(bare) == len(pairs) and not other_labels:
        refuse_unread_format(draft.source, listing.sources, sorted(orphans))
    elif not draft.options.unlabelled:
        # Among several folders, one with a misplaced labels folder would pass for backgrounds.
        counts = Counter(split_path(image)[0] for image in bare)
        explained = {split_path(image)[0] for image in other_labels}
        for folder in sorted(filter(os.path.isdir, unlabelled_folders - explained)):
            remedy = "They count as backgrounds. If they are, give one of them an empty label file."
            detail = f"{counts[folder]:,} in all"
            draft.report(Problem(folder, "no image in the folder has a label file", None, remedy, detail))
    return other_labels


def _add_other_label(draft: Draft, image: str, label: str, class_of: dict[str, int]) -> None:
    """A VOC file is read where the classes have names. Any other leaves its image out."""
    if split_path(label)[2] != ".xml" or not is_label_place(label, image):
        draft.report(unread_label(label, image, FORMATS_REMEDY))
    elif isinstance(annotation := parse_annotation(label), Problem):
        draft.report(annotation)
    elif annotation.objects and not class_of:
        remedy = "Its classes go by name: give the names in classes.txt, data.yaml or names=."
        draft.report(unread_label(label, image, remedy))
    else:
        number = draft.add_image(image, label, annotation.size)
        with suppress(ImageError):  # it is reported with the other images
            add_objects(draft, number, annotation, class_of, probe_image(image)[:2])


def _read_lines(label: str) -> list[str] | Problem:
    try:
        lines = read_text(label, MAX_LABEL_BYTES).splitlines()
    except FileFault as fault:
        problem = fault.problem
        return Problem(label, f"the image is left out: {problem.cause}", remedy=problem.remedy)
    if len(lines) > MAX_BOXES_PER_IMAGE and sum(map(bool, lines)) > MAX_BOXES_PER_IMAGE:
        return too_many_boxes(label)
    return lines


def _contested_labels(images: Sequence[str], labels: Sequence[str | None]) -> set[str]:
    """Label files that two different images claim, as a.jpg and a.png do. They can be right for only one."""
    owners: dict[str, str] = {}
    return {
        label for image, label in zip(images, labels, strict=True) if label and owners.setdefault(label, image) != image
    }


def _names_nearby(sources: Sequence[Path], labels: Sequence[str]) -> list[str] | None:
    """The names that a labelling tool left among the labels of any split, or in the dataset's folders above them."""
    places = {source if source.is_dir() else source.parent for source in sources}
    places.update(Path(folder) for folder in {split_path(label)[0] for label in labels})
    places = {folder for place in places for folder in dataset_folders(place)}
    for parent in {place.parent for place in places if split_named(place.name)}:
        places.update(split / inner for split in split_folders(parent) for inner in ("", "labels"))
    files = {str(place / name) for place in places for name in NAMES_FILES if (place / name).is_file()}
    found = {file: names for file in sorted(files.difference(labels)) if (names := read_names(file))}
    if not found:
        return None
    # labelImg appends to the list as it goes, so a shorter list may be the start of a longer one.
    longest = max(found, key=lambda file: len(found[file]))
    for file, names in found.items():
        if names != found[longest][: len(names)]:
            raise DatasetError(f"{file} and {longest} number the classes differently. Make the labels agree.")
    return found[longest]
