"""The words that datasets use for their splits."""

import re
from collections.abc import Iterable
from pathlib import Path

from gpumosaic.datasets.files import list_folder
from gpumosaic.errors import DatasetError

SPELLINGS = {"train": ("train", "training"), "val": ("val", "valid", "validation"), "test": ("test", "testing")}
_SPLIT_OF = {word: split for split, words in SPELLINGS.items() for word in words}
_SPLIT_WORD = re.compile(rf"(?<![a-z])(?:{'|'.join(_SPLIT_OF)})(?![a-z])", re.IGNORECASE)


def spellings(split: str) -> tuple[str, ...]:
    """The names under which a split may be stored, the given one first."""
    return tuple(dict.fromkeys([split, *SPELLINGS.get(_SPLIT_OF.get(split.lower(), ""), ())]))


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


def split_folders(parent: Path) -> list[Path]:
    """The folders in `parent` that are named for a usual split, as train and val2017 are."""
    named = (entry for entry in list_folder(parent) if entry.name.lower().rstrip("0123456789_-") in _SPLIT_OF)
    return [Path(entry.path) for entry in named if entry.is_dir()]


def missing_split(source: str | Path, split: str, present: Iterable[str]) -> DatasetError:
    others = ", ".join(present)
    remedy = f"It has: {others}." if others else "Open the split's own folder or file, without a split."
    return DatasetError(f"{source}: there is no split {split!r}. {remedy}")


def require_split(path: Path, split: str) -> None:
    """A file or folder without splits serves as the default split, or as the one in its name, and as no other."""
    if split != "train" and not speaks_of("/".join(path.parts[-2:]), split):
        raise missing_split(path, split, [])
