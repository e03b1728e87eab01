"""Which YOLO label file belongs to which image."""

import os
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from functools import cache
from pathlib import Path

from gpumosaic.datasets.files import IMAGE_FOLDERS, is_image, list_folder, split_path, subfolder, walk
from gpumosaic.datasets.formats.splits import split_named
from gpumosaic.datasets.names import NAMES_FILES

_NOT_LABELS = ("readme", "license", "licence", "notes", "labels.txt", *NAMES_FILES)


def around_images(image_folder: str | Path) -> tuple[Path, Path] | None:
    """What comes before and after the last 'images' (or darknet's 'JPEGImages') of a path."""
    parts = Path(image_folder).parts
    for depth in reversed(range(1, len(parts))):
        if parts[depth].lower() in IMAGE_FOLDERS:
            return Path(*parts[:depth]), Path(*parts[depth + 1 :])
    return None


def labels_folder(image_folder: str | Path) -> Path | None:
    """The folder's twin, where the last 'images' of its path is 'labels'."""
    if not (around := around_images(image_folder)):
        return None
    parent, below = around
    labels = parent / "labels"
    if not labels.is_dir() and os.access(parent, os.R_OK):
        labels = subfolder(parent, "labels") or labels
    return labels / below


def pair_labels(images: Sequence[str]) -> list[str | None]:
    """Each image's label file, or None. Folders are listed once, so a background costs no look-up on disk."""

    @cache
    def listing(folder: str) -> dict[str, str]:
        entries = list_folder(folder or os.sep)
        return {entry.name[:-4]: entry.path for entry in entries if entry.name[-4:].lower() == ".txt"}

    @cache
    def places(image_folder: str) -> tuple[str, ...]:
        twin = labels_folder(image_folder)
        return (str(twin), image_folder) if twin else (image_folder,)

    def exact_match(image: str) -> str | None:
        folder, stem, _ = split_path(image)
        for place in places(folder):
            if label := listing(place).get(stem):
                return label
        return None

    exact = list(map(exact_match, images))
    taken = set(exact)

    @cache
    def leftovers(folder: str) -> dict[str, str]:
        return {_fold(stem): path for stem, path in listing(folder).items() if path not in taken}

    def near_match(image: str) -> str | None:
        """A name that Windows or macOS would take for the same, or one that keeps the image's suffix."""
        folder, stem, suffix = split_path(image)
        for place in places(folder):
            if label := leftovers(place).get(_fold(stem + suffix)):
                return label
            label = leftovers(place).get(_fold(stem))
            if label and not _has_own_image(label, folder, suffix, image):
                return label
        return None

    return [label or near_match(image) for image, label in zip(images, exact, strict=True)]


def _fold(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _has_own_image(label: str, folder: str, suffix: str, image: str) -> bool:
    """An image list may leave out the image that a label is named for."""
    own = Path(folder, split_path(label)[1] + image[len(image) - len(suffix) :])
    return own.exists() and Path(image).exists() and not own.samefile(image)


def orphan_labels(folder: Path, files: Iterable[str], taken: Collection[str | None]) -> list[str]:
    """The label files among an image folder's `files`, or in its twin, that no image took."""
    twin = labels_folder(folder)
    spare = [path for path in (*files, *(walk(twin) if twin else ())) if path not in taken and not is_image(path)]
    return sorted({path for path in spare if _could_be_label(path)})


def _could_be_label(path: str) -> bool:
    _, stem, suffix = split_path(path)
    is_list = split_named(stem) is not None and stem.isalpha()
    return suffix == ".txt" and not is_list and not (stem.lower() + suffix).startswith(_NOT_LABELS)


def orphans_near(image_folder: str, taken: Collection[str | None]) -> list[str]:
    """As `orphan_labels`, for a folder of which a list names only some images: the others keep their labels."""
    beside = [entry.path for entry in list_folder(image_folder)]
    stems = {split_path(path)[1] for path in beside if is_image(path)}
    twin = labels_folder(image_folder)
    files = [*beside, *(entry.path for entry in (list_folder(twin) if twin else ()))]
    return [path for path in files if path not in taken and _could_be_label(path) and split_path(path)[1] not in stems]
