"""The loader's lines in Ultralytics' log, which of several ranks only the first writes."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from ultralytics.utils import LOGGER

from gpumosaic.datasets import DatasetWarning


class Log:
    """Says each thing once, though a run may build its loaders several times."""

    def __init__(self) -> None:
        self._said: set[str] = set()

    def info(self, message: str) -> None:
        if self._is_new(message):
            LOGGER.info(f"gpumosaic: {message}")

    def warning(self, message: str) -> None:
        if self._is_new(message):
            LOGGER.warning(f"gpumosaic: {message}")

    @contextmanager
    def taking_warnings(self) -> Iterator[None]:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", DatasetWarning)
            yield
        for warning in caught or ():
            self.warning(str(warning.message))

    def _is_new(self, message: str) -> bool:
        is_new = message not in self._said
        self._said.add(message)
        return is_new
