"""Access to a dataset's files, which are only ever read."""

# Paths stay strings here: a pathlib object per file would cost as much as reading the file.
# ruff: noqa: PTH100, PTH111, PTH118

import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from operator import attrgetter
from pathlib import Path
from typing import TypeVar

from tqdm import tqdm

from gpumosaic.datasets.problems import Problem
from gpumosaic.errors import DatasetError
from gpumosaic.images.headers import open_binary

Item = TypeVar("Item")
Result = TypeVar("Result")

# HEIC, DNG and JPEG XL cannot be decoded; they are listed so that they are reported and not passed over.
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".bmp", ".dib", ".webp", ".tif", ".tiff", ".gif", ".avif"}
    | {".jp2", ".pbm", ".pgm", ".ppm", ".pnm", ".pam", ".ras", ".sr", ".heic", ".heif", ".dng", ".jxl"}
)
IMAGE_FOLDERS = ("jpegimages", "images")
ANNOTATION_FOLDERS = ("annotations", "annotation", "xmls", "xml", "labels")
_LITTER_FOLDERS = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN"})
_SNIFFED_BYTES = 1 << 16
_FILES_PER_CHUNK = 256
_SLOW_FILE_SECONDS = 0.0005
_READER_THREADS = 16


class FileFault(DatasetError):
    """One file is unusable. That refuses the dataset, unless a reader can do without the file and notes `problem`."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self.problem = problem


def absolute(path: str | os.PathLike[str]) -> Path:
    """Links are not resolved, since an image's place decides where its labels are."""
    return Path(os.path.abspath(os.path.expanduser(path)))


def split_path(path: str) -> tuple[str, str, str]:
    """The folder, the stem, and the suffix in lower case."""
    folder, _, name = path.rpartition(os.sep)
    stem, dot, suffix = name.rpartition(".")
    return (folder, stem, dot + suffix.lower()) if dot else (folder, name, "")


def is_image(path: str) -> bool:
    return path[path.rfind(".") :].lower() in IMAGE_SUFFIXES


def join(folder: str | Path, entry: str) -> str:
    """The place of a path that was written in a file, perhaps on Windows."""
    entry = entry.replace("\\", "/")
    may_be_absolute = entry.startswith("/") or ":" in entry or str(folder) == os.sep
    # os.path.join alone would take a twentieth of the time of opening a COCO json.
    return os.path.normpath(os.path.join(folder, entry) if may_be_absolute else f"{folder}/{entry}")


def first_existing(candidates: Iterable[str]) -> str | None:
    return next(filter(os.path.exists, candidates), None)


def tails(entry: str) -> list[str]:
    """What is left of a path from another machine as its leading folders are dropped, the longest first."""
    parts = [part for part in entry.replace("\\", "/").split("/") if part not in ("", ".", "..")]
    return ["/".join(parts[start:]) for start in range(len(parts))]


def spread_sample(items: Sequence[Item], most: int) -> Sequence[Item]:
    """Evenly spaced items, since a dataset may change along its length."""
    return items[:: len(items) // most + 1]


def head_holds(path: Path, *words: bytes) -> bool:
    """Whether one of the words is near the start of the file."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(_SNIFFED_BYTES)
    return any(word in head for word in words)


def read_bytes(path: str | Path, limit: int) -> bytes:
    try:
        with open_binary(str(path)) as file:
            length = file.seek(0, os.SEEK_END)
            if length > limit:
                raise FileFault(Problem(str(path), f"the file is over the limit of {limit >> 20:,} MiB"))
            file.seek(0)
            return file.read(length)
    except OSError as error:
        raise FileFault(Problem(str(path), f"the file cannot be read: {error.strerror or error}")) from error


def read_text(path: str | Path, limit: int) -> str:
    fault = None
    try:
        text = read_bytes(path, limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        fault = error
    if fault or "\0" in text:
        raise FileFault(Problem(str(path), "the file is not UTF-8 text", remedy="Save it as UTF-8.")) from fault
    return text


def list_folder(folder: str | Path) -> list[os.DirEntry[str]]:
    """A folder's entries by name, without hidden ones and other litter. A missing folder has none."""
    try:
        with os.scandir(folder) as entries:
            visible = [entry for entry in entries if entry.name[0] != "." and entry.name not in _LITTER_FOLDERS]
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise FileFault(Problem(str(folder), f"the folder cannot be read: {error.strerror}")) from error
    return sorted(visible, key=attrgetter("name"))


def files_in(folder: Path, *suffixes: str) -> list[Path]:
    """The files directly in a folder that have one of the suffixes, in any letter case."""
    return [Path(entry.path) for entry in list_folder(folder) if entry.name.lower().endswith(suffixes)]


def subfolder(folder: Path, *names: str) -> Path | None:
    """The folder within `folder` that has the first possible of the lower-case names, in any letter case."""
    inner = {entry.name.lower(): entry.path for entry in list_folder(folder) if _is_folder(entry)}
    return next((Path(inner[name]) for name in names if name in inner), None)


def walk(root: str | Path) -> list[str]:
    """Every file below a folder, sorted. A folder that links lead to several times is entered once."""
    files = []
    visited = set()
    pending = deque([str(root)])
    while pending:
        folder = pending.popleft()
        real = os.path.realpath(folder)
        if real in visited:
            continue
        visited.add(real)
        for entry in list_folder(folder):
            if not _is_folder(entry):
                files.append(entry.path)
            elif not entry.is_symlink():
                pending.appendleft(entry.path)
            elif not Path(real).is_relative_to(os.path.realpath(entry.path)):  # a link upwards is a loop
                pending.append(entry.path)  # links come last, so that a folder is known by its own name
    return sorted(files)


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link to itself
        return False


def map_files(
    read: Callable[[str], Result], paths: Sequence[str], title: str, progress: bool | None
) -> Iterator[Result]:
    """Yield `read(path)` for each path in order, behind a progress bar (by default only on a terminal).

    Threads hide the latency of a cold or remote disk but slow down warm files, so they start when reading is slow.
    """
    shown = sys.stderr is not None and sys.stderr.isatty() if progress is None else progress
    slow = False
    with (
        ThreadPoolExecutor(_READER_THREADS) as pool,
        tqdm(
            total=len(paths), desc=title, unit=" files", leave=False, delay=0 if progress else 0.5, disable=not shown
        ) as bar,
    ):
        for start in range(0, len(paths), _FILES_PER_CHUNK):
            chunk = paths[start : start + _FILES_PER_CHUNK]
            began = time.perf_counter()
            results = list(pool.map(read, chunk) if slow else map(read, chunk))
            # One chunk in sixteen runs without threads, to see whether they are still needed.
            recheck = start // _FILES_PER_CHUNK % 16 == 15
            slow = not recheck and (slow or time.perf_counter() - began > _SLOW_FILE_SECONDS * len(chunk))
            yield from results
            bar.update(len(chunk))
