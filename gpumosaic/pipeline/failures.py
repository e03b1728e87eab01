"""The record of images that failed while loading."""

import logging

import numpy as np

from gpumosaic.datasets import Dataset, Problem
from gpumosaic.errors import DatasetError

log = logging.getLogger("gpumosaic")

ALWAYS_TOLERATED = 16
TOLERATED_SHARE = 0.1  # of the images tried so far
LONGEST_RUN = 256  # failures with no batch in between


class Failures:
    def __init__(self, data: Dataset, strict: bool) -> None:
        self._data, self._strict = data, strict
        self._by_path: dict[str, Problem] = {}
        self._run = 0
        self.bad = np.zeros(len(data), bool)

    @property
    def problems(self) -> list[Problem]:
        return list(self._by_path.copy().values())

    def note_success(self) -> None:
        self._run = 0

    def note(self, causes: dict[int, str], among: int) -> None:
        """Mark images as bad, or raise if they are no longer a few `among` that many."""
        for index, cause in sorted(causes.items()):
            path = self._data.paths[index]
            if path not in self._by_path:
                self._by_path[path] = Problem(path, cause)
                self._run += 1
                if not self._strict:
                    log.warning("%s It is left out.", self._by_path[path])
        if self._strict:
            raise DatasetError(str(self.problems[0]))
        bad = self.bad.copy()
        bad[list(causes)] = True
        failed = len(self._by_path)
        few = min(ALWAYS_TOLERATED + TOLERATED_SHARE * among, max(2, len(bad) // 2))
        if failed > few or self._run > LONGEST_RUN or bad.all():
            raise DatasetError(
                f"{failed} of {among} images could not be read, such as {self.problems[-1]} "
                "Is the disk still there? `gpumosaic check --decode` lists them all."
            )
        self.bad[:] = bad
