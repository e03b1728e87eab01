"""The reader of YOLO labels, for images given as folders or as lists."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpumosaic.datasets.checks.assembly import too_many_boxes
from gpumosaic.datasets.checks.draft import Draft
from gpumosaic.datasets.files import (
    IMAGE_FOLDERS,
    FileFault,
    first_existing,
    is_image,
    join,
    map_files,
    read_text,
    split_path,
    walk,
)
from gpumosaic.datasets.formats.splits import split_folders, split_named
from gpumosaic.datasets.formats.yolo_pairs import orphan_labels, orphans_near, pair_labels
from gpumosaic.datasets.formats.yolo_rows import add_rows, recognise_poses
from gpumosaic.datasets.limits import MAX_BOXES_PER_IMAGE, MAX_LABEL_BYTES, MAX_LIST_BYTES
from gpumosaic.datasets.names import NAMES_FILES, read_names
from gpumosaic.datasets.problems import Problem
from gpumosaic.errors import DatasetError

_FILES_TO_JUDGE = 300


def read_yolo(draft: Draft, sources: Sequence[Path], bases: Sequence[Path] = ()) -> None:
    """Read folders and image lists. A relative line of a list may also start from one of `bases`."""
    folders = {source: walk(source) for source in sources if source.is_dir()}
    images: list[str] = []
    for source in sources:
        found = list(filter(is_image, folders[source])) if source in folders else _read_list(source, bases)
        if not found:
            raise DatasetError(f"{source}: no image was found. Check the path, or remove it from the dataset.")
        images += found
    labels, draft.listed = pair_labels(images), images

    taken = {*labels, *map(str, sources)}
    orphans = [orphan for folder, files in folders.items() for orphan in orphan_labels(folder, files, taken)]
    if len(folders) < len(sources):
        # A misnamed label file matters where a listed image has none.
        bare = {split_path(image)[0] for image, label in zip(images, labels, strict=True) if not label}
        orphans += [orphan for folder in bare for orphan in orphans_near(folder, taken)]
    for orphan in sorted(set(orphans)):
        remedy = "Give it the stem of its image, or delete it."
        draft.report(Problem(orphan, "the label file belongs to no image", remedy=remedy))
    if not draft.unlabelled:
        _report_unlabelled_folders(draft, images, labels)
    present = [label for label in labels if label]
    if draft.names is None:
        draft.names = _names_nearby(sources, present)
    if draft.pose is None:
        sample = map(_read_lines, present[:: len(present) // _FILES_TO_JUDGE + 1])
        recognise_poses(draft, (line for lines in sample if isinstance(lines, list) for line in lines))

    contested = _contested_labels(images, labels)
    contents = map_files(_read_lines, present, "Labels", draft.progress)
    for image, label in zip(images, labels, strict=True):
        lines = next(contents) if label else []
        if label in contested:
            cause = "the image is left out: it shares its label file with another image"
            draft.report(Problem(image, cause, remedy="Give each image a stem of its own.", detail=str(label)))
        elif isinstance(lines, Problem):
            draft.report(lines)
        else:
            add_rows(draft, draft.add_image(image, label), lines)
    next(contents, None)  # lets the progress bar close


def locate(entry: str, bases: Sequence[Path]) -> str:
    """Where a path in a darknet file points: the first place that exists, or else the plainest reading."""

    def candidates() -> Iterator[str]:
        yield from (join(base, entry) for base in bases)
        if entry.startswith(("data/", "data\\")):  # CVAT's export names a folder that its archive lacks
            yield from (join(base, entry[len("data/") :]) for base in bases)
        yield join(Path.cwd(), entry)

    return first_existing(candidates()) or join(bases[0], entry)


def _read_list(path: Path, bases: Sequence[Path]) -> list[str]:
    places = list(dict.fromkeys([path.parent, *bases, path.parent.parent]))
    entries = (line.strip().strip('"') for line in read_text(path, MAX_LIST_BYTES).splitlines())
    images = [locate(entry, places) for entry in entries if entry and not entry.startswith("# ")]
    if images and not any(map(is_image, images)):
        raise DatasetError(f"{path}: no line names an image. An image list has one image's path on each line.")
    return images


def _read_lines(label: str) -> list[str] | Problem:
    try:
        lines = read_text(label, MAX_LABEL_BYTES).splitlines()
    except FileFault as fault:
        problem = fault.problem
        return Problem(label, f"the image is left out: {problem.cause}", remedy=problem.remedy)
    if len(lines) > MAX_BOXES_PER_IMAGE and sum(map(bool, lines)) > MAX_BOXES_PER_IMAGE:
        return too_many_boxes(label)
    return lines


def _report_unlabelled_folders(draft: Draft, images: Sequence[str], labels: Sequence[str | None]) -> None:
    """Among several folders, one with a misplaced labels folder would pass for backgrounds."""
    bare = Counter(split_path(image)[0] for image, label in zip(images, labels, strict=True) if not label)
    if bare and any(labels):
        labelled = {split_path(image)[0] for image, label in zip(images, labels, strict=True) if label}
        for folder in sorted(bare.keys() - labelled):
            remedy = "They count as backgrounds. If they are, give one of them an empty label file."
            detail = f"{bare[folder]:,} in all"
            draft.report(Problem(folder, "no image in the folder has a label file", None, remedy, detail))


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
    for place in list(places):
        while place.name.lower() in ("labels", *IMAGE_FOLDERS) or split_named(place.name):
            place = place.parent
            places.add(place)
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
