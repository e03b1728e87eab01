"""What the pipeline asks of a back end."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from typing import Any, Protocol

import numpy as np

from gpumosaic.plan.records import Plan


class Block(Protocol):
    """Images that were asked for together. They keep their memory for as long as the block is held."""

    handles: np.ndarray  # what the renderer needs to find each image; known at once

    def finish(self) -> dict[int, str]:
        """Wait until the images can be rendered. Returns the cause for each dataset index that failed."""


class Backend(ABC):
    """One background thread calls `decode`, `Block.finish` and `prepare`, all inside `working()`."""

    xp: Any  # the array module
    handle_dtype: Any
    chunk_images: int  # how many images to plan at a time
    images_ahead: int  # how many to keep in the decoder's queue
    steps_in_flight: int  # steps that may hold their sources after they were handed over

    @abstractmethod
    def stored_bytes(self) -> np.ndarray:
        """The memory that each dataset image takes in the pool."""

    @abstractmethod
    def cache_room(self) -> int:
        """The device's memory in bytes, or this process's part of it."""

    @abstractmethod
    def working(self) -> AbstractContextManager[Any]: ...

    @abstractmethod
    def decode(self, indices: np.ndarray) -> Block:
        """Start to decode these dataset images."""

    @abstractmethod
    def prepare(self, plan: Plan, size: tuple[int, int], handles: np.ndarray, keep: Any) -> AbstractContextManager[Any]:
        """Do ahead what can be done of one batch. `handles` is shaped as the plan's tiles.

        The consumer enters the result to get the images; arrays that it makes inside are ordered as they are. `keep` is
        held until the device is done with all of that.
        """

    @abstractmethod
    def trim(self) -> None:
        """Return unused memory. The background thread is not running."""

    @abstractmethod
    def close(self) -> None: ...
