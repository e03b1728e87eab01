"""Where the images of a COCO json lie."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from gpumosaic.datasets.checks.draft import Draft
from gpumosaic.datasets.files import first_existing, join, spread_sample, tails
from gpumosaic.datasets.formats.coco_file import Image, as_number
from gpumosaic.datasets.formats.splits import spellings, split_in
from gpumosaic.datasets.problems import Problem, quote
from gpumosaic.errors import DatasetError

_IMAGES_TO_LOCATE = 100


def add_images(draft: Draft, path: Path, images: list[Image]) -> dict[Any, int | None]:
    """Return each id's number in the draft, or None for an image that was reported."""
    entries = [_file_name(image) for image in images]
    name_counts = Counter(entries)
    files = _locate(path, [entry for entry in entries if entry])
    id_counts = Counter(image.id for image in images if isinstance(image.id, int | str))
    image_of: dict[Any, int | None] = dict.fromkeys(id_counts)
    draft.image_ids = []
    for place, (image, entry) in enumerate(zip(images, entries, strict=True), 1):
        if not entry or not isinstance(image.id, int | str):
            fault = "it has no id or no file_name"
        elif id_counts[image.id] > 1:
            fault = "another image has the same id"
        elif name_counts[entry] > 1:
            fault = "another image has the same file_name"
        else:
            size = as_number(image.width) or 0, as_number(image.height) or 0
            image_of[image.id] = draft.add_image(files[entry], stated_size=size)
            draft.image_ids.append(image.id)
            continue
        detail = f"image number {place}: id {quote(image.id)}, {quote(entry, 200)}"
        draft.report(Problem(str(path), f"the image is left out: {fault}", None, "Give each its own.", detail))
    return image_of


def _file_name(image: Image) -> str | None:
    name = image.file_name
    if not isinstance(name, str):
        name = "/".join(image.coco_url.split("/")[-2:]) if isinstance(image.coco_url, str) else ""
    return name if name.isascii() or _can_name_a_file(name) else None


def _can_name_a_file(name: str) -> bool:
    try:
        os.fsencode(name)
    except UnicodeEncodeError:  # json can hold half of a surrogate pair
        return False
    return True


def _locate(path: Path, entries: list[str]) -> dict[str, str]:
    """Each file_name's path. One whose folder is not here was written on another machine, and goes by its end."""
    places = _places(path)
    folder = _best_place(places, entries, lambda entry: [entry])
    base = str(folder or path.parent)
    files = {entry: join(base, entry) for entry in entries}
    is_folder = cache(os.path.isdir)
    nested = (entry for entry in files if "/" in entry or "\\" in entry)
    stale = [entry for entry in nested if not is_folder(files[entry].rpartition(os.sep)[0])] if folder else list(files)
    if moved_to := _best_place(places, stale, _endings):
        moved = {entry: first_existing(join(moved_to, end) for end in _endings(entry)) for entry in stale}
        claims = Counter((files | moved).values())
        files |= {entry: file for entry, file in moved.items() if file and claims[file] == 1}
    elif entries and not folder:
        raise DatasetError(
            f"{path}: the images, such as {entries[0]}, are in none of {', '.join(map(str, places))}. "
            "Put them in one of these folders, or link to them from there."
        )
    return files


def _endings(entry: str) -> list[str]:
    """Label Studio may write the address at which it served the file."""
    return list(dict.fromkeys([*tails(entry), *tails(unquote(entry.rpartition("?d=")[2]))]))


def _places(path: Path) -> list[Path]:
    """The usual folders. A split's own come first, as splits may share file names."""
    here, above = path.parent, path.parent.parent
    subsets = [path.stem.rpartition("_")[2], path.stem.partition("_")[2], path.stem]
    if split := split_in(path.stem):
        subsets += [*spellings(split), *map(str.capitalize, spellings(split))]
    general = [here, here / "images", above / "images", here / "data", above, here / "JPEGImages", above / "JPEGImages"]
    parents = [above, above / "images", here, here / "images"]
    named = [parent / name / inner for name in filter(None, subsets) for parent in parents for inner in ("", "images")]
    return [place for place in dict.fromkeys([*named, *general]) if place.is_dir()]


def _best_place(places: list[Path], entries: list[str], readings: Callable[[str], Sequence[str]]) -> Path | None:
    """The first of the places that hold most of the images, if any holds one."""
    sample = [readings(entry) for entry in spread_sample(entries, _IMAGES_TO_LOCATE)]
    hits = [sum(bool(first_existing(join(place, end) for end in ends)) for ends in sample) for place in places]
    return places[hits.index(max(hits))] if any(hits) else None
