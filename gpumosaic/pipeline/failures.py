"""The record of images that failed while loading."""

import logging
from collections import Counter
from collections.abc import Mapping
from functools import cached_property

import numpy as np

from gpumosaic.datasets import Dataset, Problem
from gpumosaic.errors import DatasetError
from gpumosaic.images.headers import AccessError, ImageError, open_binary
from gpumosaic.sampling.orders import Order

log = logging.getLogger("gpumosaic")

ALWAYS_TOLERATED = 16
TOLERATED_SHARE = 0.1  # of the files tried so far
LONGEST_RUN = 256  # failures with no batch in between
SECOND_CHANCES = 2  # in an epoch, for a file that opens again as soon as it has failed


def _opens(path: str) -> bool:
    try:
        with open_binary(path) as file:
            return bool(file.read(1))
    except (OSError, ValueError):
        return False


class Failures:
    """Counts files, however often the dataset lists them. Damage is remembered; a file that was away may come back."""

    def __init__(self, data: Dataset, order: Order, strict: bool) -> None:
        self._data, self._order, self._strict = data, order, strict
        self._problems: dict[int, Problem] = {}  # by file
        self._away: set[int] = set()
        self._chances_taken: Counter[int] = Counter()
        self._run = 0
        self.bad = np.zeros(len(data), bool)

    @cached_property
    def _file_of(self) -> np.ndarray:
        """For each image, the first that has its path."""
        first: dict[str, int] = {}
        return np.array([first.setdefault(path, index) for index, path in enumerate(self._data.paths)])

    @cached_property
    def _files(self) -> int:
        return len(np.unique(self._file_of[self._order.by_use()]))

    @property
    def problems(self) -> list[Problem]:
        return list(self._problems.copy().values())

    def note_success(self) -> None:
        self._run = 0

    def note(self, errors: Mapping[int, ImageError], tried: np.ndarray | None) -> None:
        """Mark images as bad, or raise if they are no longer few among those `tried`; None stands for all."""
        failed, problem = [], None
        for index, error in sorted(errors.items()):
            file, path = int(self._file_of[index]), self._data.paths[index]
            if isinstance(error, AccessError):
                if self._chances_taken[file] < SECOND_CHANCES and _opens(path):
                    self._chances_taken[file] += 1
                    continue
                self._away.add(file)
            failed.append(file)
            problem = Problem(path, str(error))
            if file not in self._problems:
                self._problems[file] = problem
                self._run += 1
                if not self._strict:
                    log.warning("%s It is left out%s.", problem, " until it is back" if file in self._away else "")
            if self._strict:
                raise DatasetError(str(problem))
        if problem:
            self._refuse_too_many(problem, self._files if tried is None else self._count_files(tried))
            self.bad |= np.isin(self._file_of, failed)

    def _count_files(self, images: np.ndarray) -> int:
        files = np.zeros(len(images), bool)
        files[self._file_of[images]] = True
        return int(files.sum())

    def _refuse_too_many(self, example: Problem, among: int) -> None:
        failed, few = len(self._problems), min(ALWAYS_TOLERATED + TOLERATED_SHARE * among, max(2, self._files // 2))
        if failed > few or failed >= self._files or self._run > LONGEST_RUN:
            raise DatasetError(
                f"{failed} of {among} images could not be read, such as {example} "
                "Is the disk still there? `gpumosaic check --decode` lists them all."
            )

    def returned(self) -> list[int]:
        """The files that were away and open again. Any thread may ask."""
        self._chances_taken = Counter()
        return [file for file in self._away.copy() if _opens(self._data.paths[file])]

    def forgive(self, files: list[int]) -> None:
        self._run = 0
        for file in files:
            self._away.discard(file)
            self._problems.pop(file, None)
        if files:
            self.bad &= ~np.isin(self._file_of, files)
