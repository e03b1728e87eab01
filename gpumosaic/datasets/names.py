"""Class names, from a list, a mapping or a text file."""

from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from pathlib import Path

from gpumosaic.arguments import ArgumentError
from gpumosaic.datasets.files import read_text
from gpumosaic.datasets.limits import MAX_CLASSES, MAX_SETTINGS_BYTES
from gpumosaic.datasets.problems import quote
from gpumosaic.errors import DatasetError

Names = Sequence[str] | Mapping[int, str]
NAMES_FILES = ("classes.txt", "classes.names", "obj.names", "_darknet.labels")


def numbered_names(count: int) -> list[str]:
    return [f"class_{index}" for index in range(count)]


def as_names(names: object, source: str | Path) -> list[str]:
    """Names in class order, from a sequence or from a mapping whose keys are 0..n-1."""
    if isinstance(names, Mapping):
        by_key = {str(key): name for key, name in names.items()}
        if missing := [index for index in range(len(names)) if str(index) not in by_key]:
            raise DatasetError(f"{source}: names has no class {missing[0]}. Number them 0..{len(names) - 1}.")
        names = [by_key[str(index)] for index in range(len(names))]
    if isinstance(names, str) or not isinstance(names, Sequence) or not all(isinstance(n, str | int) for n in names):
        raise DatasetError(f"{source}: names must be a list of class names, or a mapping from 0..n-1 to them.")
    if len(names) > MAX_CLASSES:
        raise DatasetError(f"{source}: names is over the limit of {MAX_CLASSES:,} classes.")
    texts = [str(name).strip() for name in names]
    if "" in texts:
        raise DatasetError(f"{source}: the name of class {texts.index('')} is blank. Name it.")
    return texts


def class_numbers(classes: Iterable[str | int], names: list[str]) -> list[int]:
    """The numbers of different classes, each given by its name or its number."""
    if isinstance(classes, str) or not isinstance(classes, Iterable):
        raise ArgumentError("classes", "a list of class names or numbers", classes)
    numbers = []
    for class_ in classes:
        if isinstance(class_, str) and names.count(class_) > 1:
            raise ArgumentError("a class", "given by its number where two have its name", class_)
        if isinstance(class_, str) and class_ in names:
            numbers.append(names.index(class_))
        elif isinstance(class_, Integral) and not isinstance(class_, bool) and 0 <= int(class_) < len(names):
            numbers.append(int(class_))
        else:
            raise ArgumentError("a class", f"one of {quote(names, 200)}, or a number in 0..{len(names) - 1}", class_)
    if not numbers or len(set(numbers)) < len(numbers):
        raise ArgumentError("classes", "one or more classes, each given once", classes)
    return numbers


def read_names(path: str | Path) -> list[str]:
    """One name a line. A blank line between names is refused: tools disagree on whether it is a class."""
    names = [line.strip() for line in read_text(path, MAX_SETTINGS_BYTES).rstrip().splitlines()]
    if "" in names:
        raise DatasetError(f"{path}:{names.index('') + 1}: a class name is blank. Name it, or delete the line.")
    return as_names(names, path)


def settle_names(names: list[str] | None, count: object, key: str, source: Path) -> list[str] | None:
    """Reconcile the names with the class count that the same file gives under `key`; either may be absent."""
    if count is None:
        return names
    if not (isinstance(count, str) and count.isdecimal() and len(count) < 10 and int(count) <= MAX_CLASSES):
        shown = f", not {quote(count)}" if isinstance(count, str) else ""
        raise DatasetError(f"{source}: {key} must be a whole number up to {MAX_CLASSES:,}{shown}.")
    if names is None:
        return numbered_names(int(count))
    if len(names) != int(count):
        raise DatasetError(f"{source}: {key} is {count}, but there are {len(names)} class names. Make them agree.")
    return names
