"""The words that datasets use for their splits."""

import re
from collections.abc import Collection, Iterable
from itertools import chain
from pathlib import Path

from gpumosaic.datasets.files import IMAGE_FOLDERS, list_folder, subfolder
from gpumosaic.errors import DatasetError

DEFAULT_SPLIT = "train"
SPELLINGS = {"train": ("train", "training"), "val": ("val", "valid", "validation"), "test": ("test", "testing")}
_SPLIT_OF = {word: split for split, words in SPELLINGS.items() for word in words}
_SPLIT_WORD = re.compile(rf"(?<![a-z])(?:{'|'.join(_SPLIT_OF)})(?![a-z])", re.IGNORECASE)


class MissingSplit(DatasetError):
    """The dataset has no split of the name that was asked for."""

    present: tuple[str, ...] = ()  # the splits that it has, as it spells them


def spellings(split: str) -> tuple[str, ...]:
    """The names under which a split may be stored, the given one first."""
    return tuple(dict.fromkeys([split, *SPELLINGS.get(_SPLIT_OF.get(split.lower(), ""), ())]))


def stored_as(split: str, names: Iterable[str]) -> str | None:
    """The one of `names` that is the split, in any spelling and letter case."""
    present = list(names)
    exact = (word for word in spellings(split) if word in present)
    loose = (name for word in spellings(split) for name in present if name.lower() == word.lower())
    return next(chain(exact, loose), None)


def unnamed_split(split: str, names: Collection[str]) -> str | None:
    """CVAT calls the one split of an undivided task "default"."""
    return "default" if list(names) == ["default"] and stored_as(split, [DEFAULT_SPLIT]) else None


def split_in(name: str) -> str | None:
    """The usual split that a name such as instances_val2017.json speaks of."""
    words = _SPLIT_WORD.findall(name)
    return _SPLIT_OF[words[-1].lower()] if words else None


def without_split(name: str) -> str:
    """What the names of one dataset's splits have in common."""
    return _SPLIT_WORD.sub("*", name)


def speaks_of(name: str, split: str) -> bool:
    """Whether a word of the name is the split. A year may follow it."""
    words = "|".join(map(re.escape, spellings(split)))
    return re.search(rf"(?<![a-z])(?:{words})(?![a-z])", name, re.IGNORECASE) is not None


def split_named(name: str) -> str | None:
    """The usual split that is the whole of a name, such as train or val2017."""
    return _SPLIT_OF.get(name.lower().rstrip("0123456789_-"))


def split_folders(parent: Path) -> list[Path]:
    return [Path(entry.path) for entry in list_folder(parent) if entry.is_dir() and split_named(entry.name)]


def dataset_folders(place: Path) -> list[Path]:
    """A folder, and those above it as long as their names show that they are parts of one dataset."""
    is_part = place.name.lower() in ("labels", *IMAGE_FOLDERS) or split_named(place.name)
    return [place, *dataset_folders(place.parent)] if is_part else [place]


def folder_of_split(folders: list[Path], split: str) -> Path:
    """The split's folder among sibling split folders, or beside them under a name of its own."""
    parent = folders[0].parent
    if split and (parent / split).is_dir():
        return parent / split
    if named := subfolder(parent, split.lower()):
        return named
    matching = [folder for folder in folders if speaks_of(folder.name, split)]
    if len(matching) != 1:
        raise missing_split(parent, split, (folder.name for folder in folders))
    return matching[0]


def missing_split(source: str | Path, split: str, present: Iterable[str]) -> MissingSplit:
    others = tuple(present)
    remedy = "Add the split, or open its own folder or file without naming one."
    error = MissingSplit(
        f"{source}: there is no split {split!r}. " + (f"It has: {', '.join(others)}." if others else remedy)
    )
    error.present = others
    return error


def require_split(path: Path, split: str) -> None:
    """A file or folder without splits serves as the default split, or as the one in its name, and as no other."""
    names = [part for part in path.parts if part.lower() != "annotations"][-2:]
    if not stored_as(split, [DEFAULT_SPLIT]) and not speaks_of("/".join(names), split):
        raise missing_split(path, split, [])
