"""Darknet's image lists, whose paths may start from several places."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpumosaic.datasets.files import first_existing, is_image, join, read_text, split_path, tails
from gpumosaic.datasets.limits import MAX_LIST_BYTES
from gpumosaic.errors import DatasetError


def locate(entry: str, bases: Sequence[Path]) -> str:
    """Where a path in a darknet file points: the first place that exists, or else the plainest reading."""
    return first_existing(_readings(entry, bases)) or join(bases[0], entry)


def read_image_list(path: Path, bases: Sequence[Path]) -> tuple[list[str], list[str]]:
    """Where the images are, and the paths that identify the list in checkpoints. They differ only for absent images."""
    places = list(dict.fromkeys([path.parent, *bases, path.parent.parent]))
    lines = (line.strip().strip('"') for line in read_text(path, MAX_LIST_BYTES).splitlines())
    entries = [entry for entry in lines if entry and not entry.startswith("# ")]
    if entries and not any(map(is_image, entries)):
        raise DatasetError(f"{path}: no line names an image. An image list has one image's path on each line.")
    found = [first_existing(_readings(entry, places)) for entry in entries]
    if not any(found):
        found = _moved(entries, places)
    pairs = list(zip(found, entries, strict=True))
    images = [image or _likeliest(entry, places) for image, entry in pairs]
    return images, [image or join(places[0], entry) for image, entry in pairs]


def _readings(entry: str, bases: Sequence[Path]) -> Iterator[str]:
    yield from (join(base, entry) for base in bases)
    if entry.startswith(("data/", "data\\")):  # CVAT's export names a folder that its archive lacks
        yield from (join(base, entry[len("data/") :]) for base in bases)
    yield join(Path.cwd(), entry)


def _likeliest(entry: str, bases: Sequence[Path]) -> str:
    """Where an absent image should be: the first reading whose folder exists."""
    in_a_folder = (path for path in _readings(entry, bases) if os.path.isdir(split_path(path)[0]))  # noqa: PTH112
    return next(in_a_folder, join(bases[0], entry))


def _moved(entries: list[str], bases: Sequence[Path]) -> list[str | None]:
    """A list from another machine. Each path keeps its last folder, which may be all that tells splits apart."""
    return [first_existing(join(base, tail) for tail in tails(entry)[:-1] for base in bases) for entry in entries]
